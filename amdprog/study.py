"""A study folder: its parameters, and where each stage keeps its outputs."""

import os
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Self

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from amdprog.errors import InputError
from amdprog.files import file_sha256
from amdprog.params import Params
from amdprog.version import __version__

TEMPLATES = Path(__file__).parent / "templates"
# The checkout is a study itself. A wheel carries its dvc.yaml among the templates.
_PACKED_PIPELINE = TEMPLATES / "pipeline.yaml"
NEW_PIPELINE = _PACKED_PIPELINE if _PACKED_PIPELINE.exists() else TEMPLATES.parents[1] / "dvc.yaml"

# Paths within a study. Whatever describes single patients is ignored by Git.
PARAMS = Path("params.yaml")
PIPELINE = Path("dvc.yaml")
EXCLUSIONS = Path("exclusions.txt")
SIMULATED = Path("data/simulated")
ORACLE = SIMULATED / "truth/oracle.csv"
PREPARED = Path("data/prepared")
SHEET_ROWS = PREPARED / "rows.csv"
REGISTERED = Path("data/registered")
PRETRAINING_COHORT = REGISTERED / "cohort.csv"
PREDICTIONS = Path("data/predictions")
PRETRAINED = Path("models/pretrained.safetensors")
MODEL = Path("models/model.safetensors")
NEXT_VISIT_MODEL = Path("models/forecast.safetensors")
NEXT_VISITS = Path("data/forecasts")
REPORTS = Path("reports")
QUALITY_PAGE = REPORTS / "quality.html"
NEXT_VISIT_METRICS = REPORTS / "forecast.json"
NEXT_VISIT_PAGE = REPORTS / "next-visit.html"
COMPARISON = REPORTS / "comparison"
WORK = Path(".work")


@dataclass(frozen=True)
class Study:
    root: Path
    params: Params

    @classmethod
    def find(cls) -> Self:
        """Open the study that holds the working directory."""
        root = _nearest_params()
        if root is None:
            raise InputError(
                f"{Path.cwd()}: no {PARAMS} here or above. "
                "Go to a study folder, or make one with `amdprog init DIR`."
            )
        return cls(root, read_params(root / PARAMS))

    @property
    def work(self) -> Path:
        """A queued experiment runs in a folder that DVC throws away, so it works in the study's."""
        workspace = Path(os.environ.get("DVC_ROOT", self.root))
        return (workspace if (workspace / PARAMS).is_file() else self.root) / WORK

    @property
    def reused_file(self) -> Path | None:
        """The file that `pretrain.from` names."""
        if (named := self.params.pretrain.from_file) is None:
            return None
        if (file := self.root / named).resolve() == (self.root / PRETRAINED).resolve():
            raise InputError(
                f"{self.root / PARAMS}: pretrain.from names {PRETRAINED}, which the stage pretrain "
                "replaces. Copy the file to another place, and name the copy. If DVC has removed "
                f"it, `dvc checkout {PRETRAINED}` brings it back."
            )
        return file

    def require_reused_unchanged(self) -> None:
        """DVC sees `pretrain.from` name another file, but not the named file change."""
        file, taken = self.reused_file, self.root / PRETRAINED
        if file and file.is_file() and taken.is_file() and file_sha256(file) != file_sha256(taken):
            raise InputError(
                f"{file}: pretrain.from names it, but {PRETRAINED} is not a copy of it. Run "
                "`dvc repro`. If the file has changed under the same name, DVC does not see that: "
                "run `dvc repro --force --downstream register`."
            )

    def made_by(self, stage: str, output: Path) -> Path:
        """Where an earlier stage's output lies."""
        if not (path := self.root / output).exists():
            raise InputError(f"{path}: not there yet. Run `dvc repro`, or `amdprog {stage}` first.")
        return path

    def dependencies(self, stage: str) -> list[Path] | None:
        """What dvc.yaml lists for the stage, or None in a study that is run without DVC."""
        if not (pipeline := self.root / PIPELINE).is_file():
            return None
        return [self.root / path for path in YAML().load(pipeline)["stages"][stage]["deps"]]

    def require_watched(self, stage: str) -> None:
        """An older dvc.yaml lacks newer parameters, and DVC would not notice a change to them."""
        if not (pipeline := self.root / PIPELINE).is_file():
            return
        needed = YAML().load(NEW_PIPELINE)["stages"][stage]["params"]
        watched = YAML().load(pipeline)["stages"].get(stage, {}).get("params", needed)
        for name in needed:
            is_set = value_of(self.params, name) != value_of(Params(), name)
            if is_set and name not in watched and name.partition(".")[0] not in watched:
                raise InputError(
                    f"{pipeline}: the stage {stage} depends on {name}, which you have set. "
                    "Add it to that stage's params there."
                )

    def require_installed_version(self) -> None:
        """DVC sees the package only through this parameter, so it must tell the truth."""
        if self.params.amdprog_version != __version__:
            raise InputError(
                f"{self.root / PARAMS}: the study is at amdprog {self.params.amdprog_version}, and "
                f"{__version__} is installed. Set amdprog_version to {__version__}, so that "
                "`dvc repro` computes every result again, or install the study's version."
            )


def enclosing_root() -> Path | None:
    """The study around a command that needs none. Other DVC projects have a params.yaml too."""
    root = _nearest_params()
    return None if root is None or _is_foreign(root / PARAMS) else root


def find_model(given: Path | None) -> Path:
    """The file that was named, else `AMDPROG_MODEL`, else the enclosing study's."""
    if named := given or os.environ.get("AMDPROG_MODEL"):
        return Path(named)
    if root := enclosing_root():
        return root / MODEL
    raise InputError(
        "amdprog ships no conversion model. Name a model file with --model or AMDPROG_MODEL, "
        "or run this in a study where `dvc repro` has trained one. Without a model, "
        "`amdprog measure SCANS --report review.html` measures the scans and shows every B-scan."
    )


def find_encoder(given: Path | None) -> Path:
    """As `find_model`, but in a study that has come no further, its pretrained file."""
    model = find_model(given)
    if given or model.exists() or (root := enclosing_root()) is None:
        return model
    return root / PRETRAINED if model == root / MODEL and (root / PRETRAINED).exists() else model


def value_of(params: Params, name: str) -> object:
    """A parameter or a section by its dotted name in params.yaml, as plain values."""
    return reduce(getitem, name.split("."), params.model_dump())


def _is_foreign(path: Path) -> bool:
    try:
        Params.model_validate(given := YAML(typ="safe").load(path) or {})
    except YAMLError:
        return False
    except ValidationError:
        return not (isinstance(given, dict) and "amdprog_version" in given)
    return False


def _nearest_params() -> Path | None:
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if (folder / PARAMS).is_file()), None)


def read_params(path: Path) -> Params:
    try:
        return Params.model_validate(YAML(typ="safe").load(path) or {})
    except YAMLError as error:
        raise InputError(f"{path}: not valid YAML. Fix it here:\n{error}") from error
    except ValidationError as error:
        raise InputError(f"{path}: {describe(error)}") from error


def describe(error: ValidationError) -> str:
    """Each refused value on a line, under its dotted name."""
    lines = []
    for fault in error.errors():
        name = ".".join(map(str, fault["loc"]))
        cause = fault["msg"].removeprefix("Value error, ")
        if fault["type"] != "value_error":
            cause += f", not {fault['input']!r}."
        lines.append(f"{name}: {cause}" if name else cause)
    return "\n".join(lines)
