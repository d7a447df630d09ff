"""`amdprog compare`: run a set of the paper's experiments, and write their tables."""

import os
import subprocess
import sys
from collections.abc import Collection, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
from joblib import cpu_count

from amdprog.compare.queue import Experiments
from amdprog.compare.rows import ComparisonRow, Setup, rows
from amdprog.errors import InputError
from amdprog.evaluation.comparisons import compare_predictions
from amdprog.files import file_sha256
from amdprog.pretraining.pretrained import METHODS
from amdprog.pretraining.video import ZOO_FILES, read_kinetics
from amdprog.progress import console
from amdprog.reporting.results.comparison import write_comparison
from amdprog.runtime.keys import STAGE_CODE, digest, stage_key
from amdprog.runtime.machine import GPU_LOCKS
from amdprog.study import COMPARISON, PREDICTIONS, PREPARED, Study, value_of


def compare(
    study: Study,
    sets: Collection[str],
    kinetics: Mapping[str, Path],
    jobs: int,
    hub: str | None = None,
) -> None:
    """The tables take in every row that has been run on these settings and data, in any call."""
    hub = hub or study.params.pretrain.hub.name
    if "hub" in sets and not hub:
        raise InputError("Name a published encoder, as in --hub facebook/dinov2-small.")
    if hub and (folder := Path(hub)).is_dir():  # An experiment runs in another folder.
        hub = folder.resolve().as_posix()
    every = [_with_encoder(_with_weights(row, kinetics), hub) for row in rows(study.params.seed)]
    chosen = _runnable([row for row in every if row.sets & {*sets}], kinetics, sets)
    _finish_study(study)

    if jobs > 1:
        os.environ.setdefault("OMP_NUM_THREADS", str(max(1, cpu_count() // jobs)))
        os.environ[GPU_LOCKS] = str(study.work / "gpus")
    plan = _Plan.of(study)
    setups = {plan.name(setup): setup for row in chosen for setup in (row.reference, row.setup)}
    with closing(Experiments(study.root)) as experiments:
        for wave in (_one_per_pretraining(setups), setups):
            experiments.run({name: plan.changes(setups[name]) for name in wave}, jobs)
        finished = set(experiments.finished())
        ready = [row for row in every if {*map(plan.name, (row.setup, row.reference))} <= finished]
        metrics = _lines(ready, plan, experiments)
    if ready:
        write_comparison(study, metrics)
        _run(study, "dvc", "repro", "--quiet", "--force", "--single-item", "evaluate")
        console.print(f"Wrote {COMPARISON}/tables.md, with CSV files beside it.")
    if failed := [name for name in setups if name not in finished]:
        raise InputError(
            f"{', '.join(failed)}: failed. `dvc queue logs {failed[0]}` says why. "
            "Fix that, and run the same command to resume."
        )


@dataclass(frozen=True)
class _Plan:
    """`state` stands for the study's settings, data and code."""

    study: Study
    state: str

    @classmethod
    def of(cls, study: Study) -> "_Plan":
        data = file_sha256(study.made_by("preprocess", PREPARED / "visits.csv"))
        code = [stage_key(stage) for stage in STAGE_CODE]
        return cls(study, digest(study.params.model_dump(mode="json"), data, code))

    def name(self, setup: Setup) -> str:
        """An experiment of this name is that of `setup`, and is not out of date."""
        return f"{setup.name}-{digest(self.state, setup.settings)[:6]}"

    def changes(self, setup: Setup) -> dict[str, object]:
        """Only real changes, since to DVC even spelling out a default is one."""
        settings = {**setup.settings, "pretrain.from": None}  # Each row pretrains in its own way.
        return {
            key: value
            for key, value in settings.items()
            if value != value_of(self.study.params, key)
        }


def _one_per_pretraining(setups: Mapping[str, Setup]) -> list[str]:
    """These go first, so that parallel jobs do not repeat that stage."""
    first: dict[object, str] = {}
    for name, setup in setups.items():
        first.setdefault((setup.method, setup.changes.get("seed")), name)
    return list(first.values())


def _with_weights(row: ComparisonRow, kinetics: Mapping[str, Path]) -> ComparisonRow:
    if (file := kinetics.get(row.setup.method)) is None:
        return row
    changes = {
        "pretrain.kinetics.file": file.resolve().as_posix(),
        "pretrain.kinetics.sha256": file_sha256(file),
    }
    return replace(row, setup=replace(row.setup, changes=changes))


def _with_encoder(row: ComparisonRow, name: str | None) -> ComparisonRow:
    if row.setup.method != "hub" or not name:
        return row
    setup = replace(row.setup, changes={**row.setup.changes, "pretrain.hub.name": name})
    return replace(row, label=Path(name).name, setup=setup)


def _runnable(
    chosen: list[ComparisonRow], kinetics: Mapping[str, Path], sets: Collection[str]
) -> list[ComparisonRow]:
    """Refuse now what would fail hours into the queue."""
    if "video" in sets and not kinetics:
        raise InputError("The video networks start from Kinetics weights. Give --i3d or --x3d.")
    lacking = {row.setup.method for row in chosen} & {*ZOO_FILES} - {*kinetics}
    chosen = [row for row in chosen if row.setup.method not in lacking]
    for row in chosen:
        METHODS[method := row.setup.method].require_libraries()
        if method in kinetics:
            read_kinetics(kinetics[method], method)
    for method in sorted(lacking):
        console.print(f"Leaving out {method}: name its Kinetics weights with --{method}.")
    return chosen


def _lines(ready: list[ComparisonRow], plan: _Plan, experiments: Experiments) -> pd.DataFrame:
    read, params = cache(experiments.table), plan.study.params
    lines = []
    for row in ready:
        name, reference = plan.name(row.setup), plan.name(row.reference)
        is_reference = (name, row.predictions) == (reference, "model")
        visits = read(name, PREPARED / "visits.csv")
        metrics = compare_predictions(
            visits,
            read(name, PREDICTIONS / f"{row.predictions}.csv"),
            None if is_reference else read(reference, PREDICTIONS / "model.csv"),
            resamples=params.evaluate.resamples,
            seed=params.seed,
        )
        about: dict[str, Any] = {"table": row.table, "section": row.section, "row": row.label}
        about |= {"experiment": name, "reference": None if is_reference else reference}
        about["trained_on"] = "simulated" if visits["simulated"].any() else "clinical"
        lines += [about | line for line in metrics]
    return pd.DataFrame(lines)


def _finish_study(study: Study) -> None:
    """The experiments start from its finished stages."""
    # DVC starts `dvc`, and the stages `python`, by name.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    _run(study, "dvc", "repro")
    # Results that came through `dvc pull` are not yet in DVC's record of finished runs.
    _run(study, "dvc", "commit", "--quiet", "--force")


def _run(study: Study, *command: str) -> None:
    if subprocess.run(command, cwd=study.root).returncode:
        raise InputError(
            f"`{' '.join(command[:2])}` failed. Fix what it says above, and run the same command."
        )
