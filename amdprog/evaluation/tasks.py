"""The questions that a model is scored on: detection at month 0, and a forecast at later ones.

A table of scans has `patient`, `t_minus`, `t_plus` and the cumulative probabilities `p_<t>m`.
It may have `fold`, `site` and `scanner`. A month that the model does not answer is blank
throughout, as `p_0m` is if it did not learn detection.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import pandas as pd

from amdprog.cohort.outcomes import outcome_at
from amdprog.evaluation.bootstrap import Estimate, Flags, Floats, Indices, Resamples, estimate
from amdprog.evaluation.censoring import FollowUp
from amdprog.evaluation.discrimination import weighted_auc
from amdprog.evaluation.risks import NO_DETECTION, forecast

SITE_AND_SCANNER = ("site", "scanner")
_CHANCE = re.compile(r"p_(0|[1-9]\d*)m")
# Of each outcome. With fewer, the bootstrap's percentiles are too narrow.
_MIN_PATIENTS_WITHIN_SITES = 5


@dataclass(frozen=True)
class Task:
    """`rows` picks the task's scans from the table, and every other field is of those scans.

    Attributes:
        fold: Scans are ranked only against those with the same number.
        site: A number for each site and scanner. None if the table has only one.
        answered: Whether the model predicts for this month.
        truth: Each scan's true chance, which only a simulator knows.
    """

    months: int
    rows: Flags
    outcome: Floats
    to_conversion: FollowUp
    to_diagnosis: FollowUp
    resamples: Resamples
    fold: Indices
    site: Indices | None
    answered: bool
    truth: Floats | None = None

    @classmethod
    def at(cls, months: int, scans: pd.DataFrame, resamples: Resamples) -> Self:
        now = outcome_at(scans, 0)
        if months == 0:
            rows = ~np.isnan(now)
            to_conversion = to_diagnosis = FollowUp(np.zeros(rows.sum()), now[rows] == 1)
        else:
            rows = now == 0
            t_minus, t_plus = (scans[name].to_numpy(float)[rows] for name in ("t_minus", "t_plus"))
            to_conversion = FollowUp.to_conversion(t_minus, t_plus)
            to_diagnosis = FollowUp.to_diagnosis(t_minus, t_plus)
        site = strata(scans, SITE_AND_SCANNER)
        return cls(
            months,
            rows,
            outcome_at(scans, months)[rows],
            to_conversion,
            to_diagnosis,
            resamples[rows],
            fold=_folds(scans)[rows],
            site=site[rows] if site.any() else None,
            answered=answers(scans, months),
        )

    def of_model(self, *models: pd.DataFrame) -> Self:
        """The same task for other models' predictions of these scans."""
        return replace(self, answered=all(answers(model, self.months) for model in models))

    def predicted(self, scans: pd.DataFrame) -> Floats:
        """p(0) for detection, and the chance for an unconverted eye at a later month."""
        now, later = (scans[f"p_{t}m"].to_numpy(float)[self.rows] for t in (0, self.months))
        if not self.months:
            return np.asarray(now)
        return np.where(np.isnan(later), np.nan, forecast(now, later))

    @property
    def reason(self) -> str | None:
        """Why nothing can be estimated, if that is so."""
        if not self.answered:
            return no_answer(self.months)
        return missing_class(self.outcome, self.months)

    def auc_reason(self, *, within_sites: bool = False) -> str:
        """Why an AUC is missing, when it is."""
        if not within_sites:
            return self.reason or "no fold has patients of both outcomes"
        where = " in one fold" if self.fold.any() else ""
        return self.reason or f"no site and scanner has scans of both outcomes{where}"

    def auc_draws(self, predicted: Floats, *, within_sites: bool = False) -> Floats:
        """The AUC with unknown outcomes left out, from pairs of scans in one fold.

        `within_sites`, the pairs also share a site and scanner, so a model gains nothing by
        recognising those. When a few patients carry such pairs, there is no interval.
        """
        stratum = self.fold
        if within_sites and self.site is not None:
            stratum = stratum * (self.site.max(initial=0) + 1) + self.site
        draws = self.resamples.apply(
            partial(weighted_auc, self.outcome, predicted, stratum=stratum)
        )
        if within_sites:
            sides = self.outcome == 0, self.outcome == 1
            paired = np.isin(stratum, np.intersect1d(*(stratum[side] for side in sides)))
            patients = (np.unique(self.resamples.patient[paired & side]) for side in sides)
            if min(map(len, patients)) < _MIN_PATIENTS_WITHIN_SITES:
                draws[1:] = np.nan
        return draws

    def auc(self, predicted: Floats, *, within_sites: bool = False) -> Estimate:
        draws = self.auc_draws(predicted, within_sites=within_sites)
        return estimate(draws, self.auc_reason(within_sites=within_sites))

    def event_rate(self, chosen: Flags) -> Estimate:
        """The chosen scans' Kaplan–Meier rate and its interval.

        Resampling cannot widen a rate of 0 or 1, so such a rate has no interval.
        """
        statistic = partial(self.to_conversion[chosen].event_rate, self.months)
        draws = self.resamples[chosen].apply(statistic)
        rate = estimate(draws, f"none of these eyes was followed for {self.months} months")
        if rate.value is not None and min(rate.value, 1 - rate.value) < 1e-9:
            return Estimate(rate.value, reason="no interval, as all had the same outcome")
        return rate


def forecast_auc(scans: pd.DataFrame, months: int, *, resamples: int, seed: int) -> Estimate:
    """The headline by itself, for a model to carry with it: as in metrics.json for these scans.

    It is `auc_<months>m`, or `within_auc_<months>m` if there are several sites or scanners.
    """
    task = Task.at(months, scans, Resamples.draw(scans["patient"], resamples=resamples, seed=seed))
    return task.auc(task.predicted(scans), within_sites=task.site is not None)


def strata(scans: pd.DataFrame, columns: Sequence[str]) -> Indices:
    """Number each scan's combination of these columns from 0. A blank is a value of its own."""
    given = [name for name in columns if name in scans]
    if not given:
        return np.zeros(len(scans), np.intp)
    return np.asarray(scans[given].astype(object).groupby(given, dropna=False).ngroup(), np.intp)


def _folds(scans: pd.DataFrame) -> Indices:
    """Folds of one patient each give no pairs, since an eye's later scans are always the cases."""
    fold = strata(scans, ["fold"])
    if fold.any() and scans["patient"].groupby(fold).nunique().max() == 1:
        return np.arange(len(scans))
    return fold


def detects(scans: pd.DataFrame) -> bool:
    """Whether these predictions come from a model that learnt detection."""
    return answers(scans, 0)


def answers(scans: pd.DataFrame, months: int) -> bool:
    return bool(scans[f"p_{months}m"].notna().any())


def chance_columns(months: Sequence[int]) -> list[str]:
    return [f"p_{month}m" for month in months]


def months_of(table: pd.DataFrame) -> list[int]:
    """The n of its columns `p_<n>m`, in order."""
    return sorted(int(found[1]) for name in table if (found := _CHANCE.fullmatch(name)))


def no_answer(months: int) -> str:
    return f"the model gives no forecast for {months} months" if months else NO_DETECTION


def missing_class(outcome: Floats, months: int) -> str | None:
    if not np.any(outcome == 1):
        if months == 0:
            return "no scan is of a converted eye"
        return f"no eye is known to convert within {months} months of a scan"
    if not np.any(outcome == 0):
        if months == 0:
            return "no scan is of an unconverted eye"
        return f"no eye is known to stay unconverted for {months} months after a scan"
    return None
