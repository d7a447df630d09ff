"""Other models' features of each scan, as more baselines on a study's own folds."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import torch

from amdprog.cohort.keys import read_keyed_table
from amdprog.cohort.problems import count
from amdprog.cohort.sheet import KEYS, snake_case
from amdprog.conversion.cross_validation import cross_validate_regression
from amdprog.conversion.folds import SplitCohort
from amdprog.errors import InputError
from amdprog.evaluation.cohort_tables import among
from amdprog.params import TableParams
from amdprog.progress import console
from amdprog.reporting.results.report import results_folder
from amdprog.stages.evaluate import study_report
from amdprog.study import PREDICTIONS, Study
from amdprog.tables import write_table

# Names that metrics.json and the tables already use.
_TAKEN = (
    "model",
    "all",
    "oracle",
    "measurements",
    "untrained",
    "graded",
    "scan",
    "auc",
    "detection",
    "flag",
    "signs",
)
_MOST_SCANS_NAMED = 5
# A table made from ours may still carry these, which would give away the answer.
_OUTCOMES = (
    "t_minus",
    "t_plus",
    "t_death",
    "diagnosis",
    "graded",
    "conversion_date",
    "first_injection",
)


def score_features(study: Study, given: Sequence[str], out: Path, table: TableParams) -> None:
    """Write into `out` the study's evaluation with these baselines. The study is not changed."""
    paths = name_tables(given)
    written = {name: f"{name}_predictions.csv" for name in paths}
    folder = results_folder(out, inputs=[*paths.values()], beside=[*written.values()])
    cohort = SplitCohort.as_saved(study)
    features = {name: read_features(path, cohort.scans, table) for name, path in paths.items()}
    predictions = {
        name: cross_validate_regression(cohort, torch.tensor(numbers.to_numpy("float32")))[1]
        for name, numbers in features.items()
    }
    report = study_report(study, predictions)
    with folder as scratch:
        report.write(scratch)
        for name, file in written.items():
            write_table(scratch / file, predictions[name])
    report.print_summary(out)


def name_tables(given: Sequence[str]) -> dict[str, Path]:
    """Each is NAME=FILE or FILE. A file alone is `features`; one of several has its own name."""
    paths: dict[str, Path] = {}
    for text in given:
        name, _, file = text.partition("=")
        if not file or Path(text).exists():
            name, file = Path(text).stem if given[1:] else "features", text
        name = snake_case(name)
        if not name or name in (*_TAKEN, *paths):
            raise InputError(
                f"--features {text}: the name {name!r} is taken or empty. "
                f"Give the table a name of its own, as in --features other={file}."
            )
        paths[name] = Path(file)
    return paths


def read_features(path: Path, scans: pd.DataFrame, settings: TableParams) -> pd.DataFrame:
    """The table's numbers, with a row for each of `scans` in their order. Others are ignored."""
    table = read_keyed_table(path, settings, patients=scans["patient"])
    others = table.drop(columns=KEYS)
    numbers = others.select_dtypes("number").dropna(axis=1, how="all")
    numbers = numbers.drop(columns=list(_OUTCOMES), errors="ignore")
    if numbers.columns.empty:
        raise InputError(
            f"{path}: has no column of numbers. Give patient, eye and date, then one column for "
            "each feature."
        )
    table = pd.concat([table[KEYS], numbers], axis=1)[numbers.notna().any(axis=1)]
    if len(missing := scans[~among(scans, table)]):
        named = missing[KEYS].values[:_MOST_SCANS_NAMED]
        first = (f"{patient} {eye} {day:%Y-%m-%d}" for patient, eye, day in named)
        raise InputError(
            f"{path}: has no features for {len(missing):,} of the study's {len(scans):,} scored "
            f"scans, such as {'; '.join(first)}. "
            f"A paired comparison needs them all: add a row for each in {PREDICTIONS}/model.csv."
        )
    unused = ", ".join(others.columns.difference(numbers.columns))
    console.print(
        f"{path.name}: {count(numbers.shape[1], 'feature')}."
        + (f" Columns that are not used: {unused}." if unused else "")
    )
    return scans[KEYS].merge(table, how="left", on=KEYS, validate="1:1").drop(columns=KEYS)
