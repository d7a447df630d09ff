"""The numbers behind the ROC, calibration and decision curves, on fixed grids.

The grids keep the tables small and free of any one patient's values. In a wide table a column is
named `<model>_<horizon>m`, and is blank where nothing can be estimated.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from amdprog.evaluation.calibration import calibration_groups, net_benefit
from amdprog.evaluation.discrimination import roc_curve
from amdprog.evaluation.small_groups import (
    Table,
    blank,
    has_rare_outcome,
    hidden_steps,
    is_small,
    merge_small,
)
from amdprog.evaluation.tasks import Task

_FALSE_POSITIVE_RATES = np.r_[0:10:0.5, 10:101:1] / 100
_THRESHOLDS = np.arange(1, 61) / 100
_CALIBRATION_COLUMNS = ["months", "group", "scans", "predicted", "observed", "ci_low", "ci_high"]


def roc_table(tasks: Sequence[Task], models: Mapping[str, pd.DataFrame]) -> Table:
    """Sensitivity, within folds and with unknown outcomes left out, as in the AUC."""
    table = pd.DataFrame({"false_positive_rate": _FALSE_POSITIVE_RATES})
    for name, scans in models.items():
        for task in tasks:
            curve = roc_curve(_FALSE_POSITIVE_RATES, task.outcome, task.predicted(scans), task.fold)
            table[f"{name}_{task.months}m"] = curve
    return Table(table, _without_rare_outcomes(table, tasks))


def calibration_table(tasks: Sequence[Task], scans: pd.DataFrame) -> Table:
    """For each group of similar predictions, their mean and the Kaplan–Meier rate.

    A group is never small, unless the whole task is.
    """
    rows: list[tuple[object, ...]] = []
    hidden = []
    for task in tasks:
        patients = task.resamples.patient
        if has_rare_outcome(task) or is_small(patients, np.ones(len(patients), bool)):
            hidden.append(task.months)
        if task.reason:
            rows.append((task.months, 1, len(task.outcome), *[np.nan] * 4))
            continue
        predicted = task.predicted(scans)
        groups = merge_small(patients, calibration_groups(predicted))
        for number in np.unique(groups):
            chosen = groups == number
            summary = int(number), chosen.sum(), predicted[chosen].mean()
            rate = task.event_rate(chosen)
            rows.append((task.months, *summary, rate.value, rate.low, rate.high))
    table = pd.DataFrame(rows, columns=_CALIBRATION_COLUMNS)
    table = table.astype(dict.fromkeys(_CALIBRATION_COLUMNS[3:], float))
    return Table(table, blank(table, table["months"].isin(hidden), _CALIBRATION_COLUMNS[2:]))


def decision_table(tasks: Sequence[Task], models: Mapping[str, pd.DataFrame]) -> Table:
    """Net benefit. The model `all` flags every scan; flagging none has a benefit of 0."""
    table, public = {"threshold": _THRESHOLDS}, {"threshold": _THRESHOLDS}
    for task in tasks:
        policies = {name: task.predicted(scans) for name, scans in models.items()}
        for name, predicted in {**policies, "all": np.ones(len(task.outcome))}.items():
            column, curve = f"{name}_{task.months}m", np.full(len(_THRESHOLDS), np.nan)
            if not (task.reason or np.isnan(predicted).any()):
                curve = net_benefit(task.to_conversion, task.months, predicted, _THRESHOLDS)
            flagged = list(predicted >= _THRESHOLDS[:, None])
            hidden = hidden_steps(task.resamples.patient, flagged)
            table[column], public[column] = curve, np.where(hidden, np.nan, curve)
    return Table(pd.DataFrame(table), _without_rare_outcomes(pd.DataFrame(public), tasks))


def _without_rare_outcomes(table: pd.DataFrame, tasks: Sequence[Task]) -> pd.DataFrame:
    rare = tuple(f"_{task.months}m" for task in tasks if has_rare_outcome(task))
    return table.assign(**{name: np.nan for name in table if name.endswith(rare)})
