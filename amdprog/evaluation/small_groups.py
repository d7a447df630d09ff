"""What the results files leave out, so that they describe no group of a few patients.

Git tracks those files. A group is a set of rows, given as a mask beside each row's patient.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from amdprog.evaluation.bootstrap import Flags, Indices
from amdprog.evaluation.tasks import Task

MIN_PATIENTS = 5
HIDDEN = f"left out of this file, to protect groups of fewer than {MIN_PATIENTS} patients"
# These compare all the scans, and give away neither the size of a class nor its predictions.
_OF_WHOLE_COHORT = ("auc", "balanced_accuracy", "concordance", "model_lead", "delong", "folds")


class Table(NamedTuple):
    """A table of results: `whole` for the page, and `public` without its small groups."""

    whole: pd.DataFrame
    public: pd.DataFrame


def is_small(patients: ArrayLike, *groups: Flags) -> bool:
    """Whether any of the groups is. An empty group describes nobody."""
    return any(0 < len(pd.unique(np.asarray(patients)[group])) < MIN_PATIENTS for group in groups)


def has_rare_outcome(task: Task) -> bool:
    return is_small(task.resamples.patient, task.outcome == 1, task.outcome == 0)


def merge_small(patients: ArrayLike, groups: Indices) -> Indices:
    """Join each small one of the groups 1, 2, … to the one before, or the first to the second."""
    for number in range(groups.max(), 0, -1):
        if is_small(patients, groups == number):
            groups = np.where(groups >= max(number, 2), groups - 1, groups)
    return groups


def hidden_parts(patients: ArrayLike, parts: Sequence[Flags], by: Sequence[Flags] = ()) -> Flags:
    """Which parts of a known total to hide: the small ones, and then the next smallest, until
    subtraction from the total gives no small group either.

    With `by`, the parts are the rows of a table and `by` its columns, and every cell counts.
    """

    def small(rows: Flags) -> bool:
        return is_small(patients, rows, *(rows & column for column in by))

    hidden = np.array([small(part) for part in parts], dtype=bool)
    for number in np.argsort([part.sum() for part in parts], kind="stable"):
        together = np.any(np.array(parts)[hidden], axis=0)
        if not hidden.any() or not small(together):
            break
        hidden[number] |= parts[number].any()
    return hidden


def hidden_steps(patients: ArrayLike, steps: Sequence[Flags], *counted: Flags) -> Flags:
    """Which of these ever smaller groups to hide: the small ones, and those that differ by a
    small group from the last one shown, or at first from all rows.

    `counted` marks rows whose number within each difference is given away too.
    """
    hidden, shown = [], np.ones(len(np.asarray(patients)), bool)
    for step in steps:
        gone = shown & ~step
        hidden.append(is_small(patients, step, gone, *(gone & rows for rows in counted)))
        shown = shown if hidden[-1] else step
    return np.array(hidden, dtype=bool)


def blank(table: pd.DataFrame, rows: Flags, columns: Sequence[str]) -> pd.DataFrame:
    """Empty these cells. A table with a `reason` column says why."""
    # NaN would turn a column of counts into floats.
    blanks = {name: "" if table[name].dtype.kind in "iO" else np.nan for name in columns}
    table = table.assign(**{name: table[name].mask(rows, empty) for name, empty in blanks.items()})
    if "reason" in table:
        table["reason"] = table["reason"].astype(object).mask(rows, HIDDEN)
    return table


def public_metrics(whole: dict[str, Any], rare: Collection[int]) -> dict[str, Any]:
    """At the horizons that have a rare outcome, only the AUCs and the like remain."""

    def is_hidden(section: str, key: str) -> bool:
        if section in ("detection", "flag", "signs"):
            at_rare = 0 in rare
        else:
            at_rare = any(f"_{months}m" in key for months in rare)
        return at_rare and not any(word in key for word in _OF_WHOLE_COHORT)

    def without(name: str, section: dict[str, Any]) -> dict[str, Any]:
        kept: dict[str, Any] = {}
        for key, value in section.items():
            if isinstance(value, dict):
                kept[key] = without(key, value)
            elif value is None or not is_hidden(name, key) or key.endswith("_reason"):
                kept.setdefault(key, value)
            else:
                kept |= {key: None, key.removesuffix("_ci") + "_reason": HIDDEN}
        return kept

    return without("", whole)
