"""What screening with the model would do for a prevention trial."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from lifelines.statistics import sample_size_necessary_under_cph

from amdprog.evaluation.bootstrap import Estimate, ratio
from amdprog.evaluation.small_groups import Table, blank, has_rare_outcome, hidden_steps
from amdprog.evaluation.tasks import Task
from amdprog.params import TrialParams

_FROM_RATE = [
    "event_rate",
    "ci_low",
    "ci_high",
    "screened_per_conversion",
    "to_randomise",
    "to_screen",
]
_CUT_OFFS = (0.0, 0.05, 0.10, 0.15, 0.20, 0.25, 0.30, 0.40, 0.50)


def enrichment_table(tasks: Sequence[Task], eyes: pd.DataFrame, trial: TrialParams) -> Table:
    """For each cut-off on the forecast: who passes, how many of them convert, and how many eyes
    must be screened to enrol one, one that converts, or a whole trial. `eyes` has one scan an eye.
    """
    rows = []
    for task in tasks:
        predicted = task.predicted(eyes)
        for cut_off in _CUT_OFFS:
            passing = predicted >= cut_off
            share = float(ratio(passing.sum(), len(passing)))
            reason = task.reason or (None if passing.any() else "no eye passes")
            found = Estimate(None, reason=reason) if reason else task.event_rate(passing)
            rate, low, high = np.array([found.value, found.low, found.high], dtype=float)
            randomised = trial_size(rate, trial)
            rows.append(
                {
                    "months": task.months,
                    "cut_off": cut_off,
                    "eyes": passing.sum(),
                    "share_passing": share,
                    "event_rate": rate,
                    "ci_low": low,
                    "ci_high": high,
                    "screened_per_enrolled": float(ratio(1, share)),
                    "screened_per_conversion": float(ratio(1, share * rate)),
                    "to_randomise": randomised,
                    "to_screen": float(np.ceil(ratio(randomised * len(passing), passing.sum()))),
                    "reason": found.reason,
                }
            )
    table = pd.DataFrame(rows)
    return Table(table, _public(table, tasks, eyes))


def _public(table: pd.DataFrame, tasks: Sequence[Task], eyes: pd.DataFrame) -> pd.DataFrame:
    for task in tasks:
        lines, predicted = (table["months"] == task.months).to_numpy(), task.predicted(eyes)
        hidden = np.zeros(len(table), bool)
        passing = [predicted >= cut_off for cut_off in table["cut_off"][lines]]
        hidden[lines] = hidden_steps(task.resamples.patient, passing)
        table = blank(table, hidden, ["eyes", "share_passing", "screened_per_enrolled"])
        table = blank(table, hidden | (lines & has_rare_outcome(task)), _FROM_RATE)
    return table


def trial_size(event_rate: float, trial: TrialParams) -> float:
    """The eyes in two equal arms, for a two-sided log-rank test at 5% (Freedman 1982).

    `event_rate` is that of the control arm, over the whole trial. Without events there is no size.
    """
    if not event_rate > 0:
        return np.nan
    treated = 1 - (1 - min(event_rate, 1)) ** trial.hazard_ratio
    arms = sample_size_necessary_under_cph(trial.power, 1, treated, event_rate, trial.hazard_ratio)
    return float(sum(arms))
