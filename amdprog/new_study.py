"""A new study folder: settings and a pipeline under Git and DVC, with no code."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

import pandas as pd
from ruamel.yaml import YAML

from amdprog.cohort.paths import dvc_problems, linked_folders
from amdprog.cohort.problems import Problem
from amdprog.cohort.visits import read_visits
from amdprog.errors import InputError
from amdprog.files import atomic, write_text
from amdprog.params import TableParams
from amdprog.profiles import params_text, yaml_text
from amdprog.study import EXCLUSIONS, NEW_PIPELINE, PARAMS, PIPELINE, TEMPLATES, Study, read_params

_COPIED = {
    "gitignore": ".gitignore",
    "dvcignore": ".dvcignore",
    "dvc-config": ".dvc/config",
    "dvc-gitignore": ".dvc/.gitignore",
    "exclusions.txt": EXCLUSIONS.name,
}


def create_study(
    folder: Path, profile: str, visits: Path | None, table: TableParams
) -> list[Problem]:
    """Make the study, and return what DVC would miss or stop at."""
    if visits is None and profile in ("full", "paper"):
        raise InputError(
            f"The {profile} profile is for a cohort of your own. Name its table with --visits, "
            "or try simulated eyes with --profile demo."
        )
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder}: it exists and is not empty. Name a new folder.")
    if not shutil.which("git"):
        raise InputError("DVC needs Git, which is not installed. Install Git and try again.")
    root = folder.resolve()
    changes: dict[str, Any] = {"table": table.model_dump(exclude_defaults=True)}
    others: list[Path] = []
    files = read_visits(visits, table) if visits else None
    if visits:
        # Absolute, since a queued experiment runs in a folder of its own.
        scans, others = _folders(visits, files, root)
        changes["data"] = {"visits": str(visits.absolute()), "scans": str(scans)}

    # An empty folder may be the user's working directory, so it is filled and not replaced.
    for template, name in _COPIED.items():
        with atomic(root / name) as scratch:
            shutil.copyfile(TEMPLATES / template, scratch)
    write_text(root / PARAMS, _params_text(profile, changes, simulated=visits is None))
    write_text(root / PIPELINE, _pipeline_text(others, simulated=visits is None))
    _commit(root)
    return [] if files is None else dvc_problems(files, Study(root, read_params(root / PARAMS)))


def _params_text(profile: str, changes: dict[str, Any], *, simulated: bool) -> str:
    params = YAML().load(params_text(profile, changes))
    if not simulated:
        del params["simulate"]
    return yaml_text(params)


def _pipeline_text(others: list[Path], *, simulated: bool) -> str:
    """The checkout's pipeline, with `amdprog_version` left to stand for the code."""
    pipeline = YAML().load(NEW_PIPELINE)
    dropped = ("amdprog/",) if simulated else ("amdprog/", "data/simulated/")
    if not simulated:
        del pipeline["stages"]["simulate"]
    for stage in pipeline["stages"].values():
        stage["deps"] = [path for path in stage["deps"] if not path.startswith(dropped)]
    pipeline["stages"]["preprocess"]["deps"] += map(str, others)
    return yaml_text(pipeline)


def _folders(visits: Path, files: pd.DataFrame, root: Path) -> tuple[Path, list[Path]]:
    """For DVC: the smallest folder that holds every scan, and those of layers and links."""
    if files["scan"].isna().all():
        raise InputError(f"{visits}: it names no scan. Fill in its scan column.")
    folders = sorted({Path(file).parent for file in files["scan"].dropna()})
    try:
        scans = Path(os.path.commonpath(folders))
    except ValueError as error:
        raise InputError(
            f"{visits}: its scans are on several drives or shares, as in {folders[0]} and "
            f"{folders[-1]}, and DVC watches one folder of scans. Put them on one drive, and "
            "write that drive in the same way in every row."
        ) from error
    if root.is_relative_to(scans.resolve()):
        raise InputError(
            f"{root}: it would lie inside {scans}, the folder of the scans, and DVC would take "
            "the study's outputs for new scans. Make the study outside that folder."
        )
    layers = {
        file if root.is_relative_to(file.parent.resolve()) else file.parent
        for file in map(Path, files["layers"].dropna())
        if not file.is_relative_to(scans)
    }
    return scans, sorted({*layers, *linked_folders(files, scans, root)})


def git_knows_the_user(folder: Path) -> bool:
    """DVC commits each experiment under the name and address in Git's settings."""
    return all(
        os.environ.get(f"GIT_COMMITTER_{key.upper()}")
        or subprocess.run(["git", "config", f"user.{key}"], cwd=folder, capture_output=True).stdout
        for key in ("name", "email")
    )


def _commit(root: Path) -> None:
    """`dvc exp run` needs a first commit, whether or not Git knows the user."""
    author = ("-c", "user.name=amdprog", "-c", "user.email=amdprog@localhost")
    for command in (
        ("init", "--quiet"),
        ("add", "--all"),
        (*author, "commit", "--quiet", "--no-gpg-sign", "--message", "Start the study"),
    ):
        done = subprocess.run(
            ["git", *command], cwd=root, capture_output=True, encoding="utf-8", errors="replace"
        )
        if done.returncode:
            raise InputError(f"{root}: Git failed. Fix this, and commit:\n{done.stderr.strip()}")
