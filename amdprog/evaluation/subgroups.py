"""Evaluation by scanner, site, sex and age."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pandas as pd

from amdprog.cohort.outcomes import outcome_at
from amdprog.evaluation.bootstrap import Flags, Resamples
from amdprog.evaluation.metrics import auc_and_calibration
from amdprog.evaluation.small_groups import Table, blank, hidden_parts
from amdprog.evaluation.tasks import Task

_AGE_BANDS = {"under 75": 0, "75 to 84": 75, "85 and over": 85}
_MAX_LEVELS = 12
_NEUTRAL_WORDS = {"site": "Site", "scanner": "Scanner", "sex": "Category"}
_COLUMNS = [
    *("by", "level", "months", "patients", "scans", "converted"),
    *("auc", "auc_ci_low", "auc_ci_high"),
    *("observed_expected", "observed_expected_ci_low", "observed_expected_ci_high", "reason"),
]


class Level(NamedTuple):
    by: str
    name: str
    rows: Flags

    @property
    def label(self) -> str:
        return f"{self.by.capitalize()}: {self.name}"


def with_neutral_labels(scans: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, str]]:
    """Replace what a user typed, which may name a place or a person, by "Site 1" and the like.

    The numbers go from the most scans to the fewest. Also gives the name behind each label.
    """
    names: dict[str, str] = {}
    for by, word in _NEUTRAL_WORDS.items():
        if by in scans:
            counts = (
                scans[by].value_counts().sort_index().sort_values(ascending=False, kind="stable")
            )
            typed = [name for name in counts.index if by != "sex" or name not in ("F", "M")]
            labels = {name: f"{word} {number}" for number, name in enumerate(typed, 1)}
            scans = scans.assign(**{by: [labels.get(name, name) for name in scans[by]]})
            names |= {label: str(name) for name, label in labels.items()}
    return scans, names


def subgroup_table(scans: pd.DataFrame, resamples: Resamples, horizons: Sequence[int]) -> Table:
    """The AUC and observed/expected at each horizon, for each variable that the table has."""
    rows = []
    for by, level, chosen in levels(scans):
        subgroup = scans[chosen]
        for months in horizons:
            task = Task.at(months, subgroup, resamples[chosen])
            auc, calibration = auc_and_calibration(task, task.predicted(subgroup))
            rows.append(
                (
                    *(by, level, months, subgroup["patient"][task.rows].nunique()),
                    *(len(task.outcome), np.sum(task.outcome == 1)),
                    *(auc.value, auc.low, auc.high),
                    *(calibration.value, calibration.low, calibration.high),
                    auc.reason or calibration.reason,
                )
            )
    table = pd.DataFrame(rows, columns=_COLUMNS).astype(dict.fromkeys(_COLUMNS[6:-1], float))
    return Table(table, _public(table, scans))


def _public(table: pd.DataFrame, scans: pd.DataFrame) -> pd.DataFrame:
    dropped, emptied = np.zeros((2, len(table)), bool)
    now = outcome_at(scans, 0)
    for months in table["months"].unique():
        rows = now == 0 if months else ~np.isnan(now)
        outcome = outcome_at(scans, months)
        for level, gone, hidden in hidden_levels(scans, [outcome == 1, outcome == 0], rows):
            line = (table[["by", "level", "months"]] == (level.by, level.name, months)).all(axis=1)
            dropped[line], emptied[line] = gone, hidden
    table = blank(table, emptied, list(table.loc[:, "converted":"observed_expected_ci_high"]))
    # A forecast's scans are those of detection, less the converted ones.
    table = blank(table, emptied & (table["months"] == 0), ["scans"])
    return table[~dropped]


def levels(scans: pd.DataFrame) -> Iterator[Level]:
    """Each variable, level and its rows. The rarest levels of a long list share one entry."""
    for by in ("scanner", "site", "sex", "age"):
        if by not in scans or scans[by].isna().all():
            continue
        values = scans[by]
        if by == "age":
            names = list(_AGE_BANDS)
            values = pd.cut(values, [*_AGE_BANDS.values(), np.inf], right=False, labels=names)
        else:
            names = sorted(values.value_counts().index[:_MAX_LEVELS], key=lambda n: (len(n), n))
        rows = {str(name): values == name for name in names}
        rows["(all others)"] = values.notna() & ~values.isin(names)
        rows["(not given)"] = values.isna()
        yield from (
            Level(by, name, chosen.to_numpy()) for name, chosen in rows.items() if chosen.any()
        )


def hidden_levels(
    scans: pd.DataFrame, outcomes: Sequence[Flags], rows: Flags | bool = True
) -> list[tuple[Level, bool, bool]]:
    """Each level, whether to drop it, and whether to hide how its `rows` divide by outcome."""
    found: list[tuple[Level, bool, bool]] = []
    for _, of_variable in groupby(levels(scans), lambda level: level.by):
        these = list(of_variable)
        parts = [level.rows & rows for level in these]
        dropped, hidden = (hidden_parts(scans["patient"], parts, by) for by in ((), outcomes))
        found += zip(these, dropped, hidden, strict=True)
    return found
