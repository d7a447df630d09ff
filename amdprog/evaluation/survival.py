"""What became of the eyes, each from its first unconverted scan: survival by risk group, and
cumulative incidence with death as a competing event."""

from typing import Any

import numpy as np
import pandas as pd
from lifelines import KaplanMeierFitter
from lifelines.statistics import multivariate_logrank_test
from numpy.typing import NDArray

from amdprog.evaluation.bootstrap import Flags, Floats, Resamples, Weights, estimate
from amdprog.evaluation.censoring import FollowUp, hazards
from amdprog.evaluation.small_groups import Table, blank, hidden_parts, hidden_steps
from amdprog.params import DAYS_PER_MONTH, GROUPS

DEATH_WINDOW_MONTHS = 12
"""How long after an eye's last visit its patient is followed for death. By then it may well have
converted unseen, and a clinic that uses no registry no longer hears of deaths."""
_CURVE_HALF_YEARS = 3, 10
# A monthly step is mostly one patient's.
_PUBLIC_STEP_MONTHS = 6
_TURNBULL_STEPS, _TURNBULL_TOLERANCE = 5000, 1e-8


def first_unconverted(scans: pd.DataFrame) -> pd.DataFrame:
    """One scan an eye, earliest first. No later event has a part in the choice."""
    unconverted = scans[scans["t_minus"] >= 0]
    return unconverted.sort_values(["date", "eye", "patient"]).drop_duplicates(["patient", "eye"])


def survival_table(eyes: pd.DataFrame) -> Table:
    """By month: each group's Kaplan–Meier curve, its band, the eyes at risk and Turnbull's curve.

    The table ends with follow-up, or at five years. A curve is blank past its group's follow-up.
    """
    months, follow_up = _months(eyes), _to_diagnosis(eyes)
    table, groups = pd.DataFrame({"month": months}), {}
    for name in GROUPS:
        groups[name] = group = (eyes["risk_group"] == name).to_numpy()
        curves = _curves(eyes[group], months) if group.any() else (*[np.nan] * 3, 0, np.nan)
        parts = ("", "_ci_low", "_ci_high", "_at_risk", "_turnbull")
        table = table.assign(**dict(zip((name + part for part in parts), curves, strict=True)))

    public, patients = _half_yearly(table), eyes["patient"].to_numpy()
    for name, too_small in zip(GROUPS, hidden_parts(patients, [*groups.values()]), strict=True):
        group = follow_up[groups[name]]
        at_risk = [group.months >= month for month in public["month"]]
        hidden = too_small | hidden_steps(patients[groups[name]], at_risk, group.converted)
        public = blank(public, hidden, [column for column in public if column.startswith(name)])
    return Table(table, public)


def _curves(group: pd.DataFrame, months: Floats) -> tuple[Any, ...]:
    """Kaplan–Meier (1958), with the log–log band from Greenwood's variance."""
    follow_up = _to_diagnosis(group)
    fitted = KaplanMeierFitter().fit(follow_up.months, follow_up.converted)
    steps = pd.concat([fitted.survival_function_, fitted.confidence_interval_], axis=1)
    survival, low, high = steps.reindex(months.astype(float), method="ffill").to_numpy().T
    at_risk = (follow_up.months[:, None] >= months).sum(axis=0)
    # Greenwood's variance is 0 at either end of the scale, which is not certainty.
    banded = (at_risk > 0) & (survival > 0) & (survival < 1)
    return (
        np.where((at_risk > 0) | (survival == 0), survival, np.nan),
        np.where(banded, low, np.nan),
        np.where(banded, high, np.nan),
        at_risk,
        turnbull_survival(group["t_minus"].to_numpy(), group["t_plus"].to_numpy(), months),
    )


def turnbull_survival(t_minus: Floats, t_plus: Floats, months: Floats) -> Floats:
    """Turnbull's (1976) chance of staying unconverted, from the intervals (t_minus, t_plus].

    The likelihood places mass in the innermost intervals but not within them, so the curve is
    drawn straight across each. It is NaN past the end of follow-up.
    """
    starts, ends = _innermost(t_minus, t_plus)
    first, last = starts.searchsorted(t_minus), ends.searchsorted(t_plus, "right")
    (first, last), eyes = np.unique([first, last], axis=1, return_counts=True)
    size = len(starts)
    mass, total = np.full(size, 1 / size), np.zeros(size + 1)
    for _ in range(_TURNBULL_STEPS):
        mass.cumsum(out=total[1:])
        share = eyes / len(t_minus) / (total[last] - total[first])
        opened = np.bincount(first, share, size + 1) - np.bincount(last, share, size + 1)
        previous, mass = mass, mass * opened.cumsum()[:-1]
        if np.abs(mass - previous).max() < _TURNBULL_TOLERANCE:
            break
    after = 1 - np.cumsum(mass)
    corners, heights = np.c_[starts, ends].ravel(), np.c_[after + mass, after].ravel()
    bounded = np.isfinite(corners)
    beyond = 0.0 if bounded.all() else np.nan
    return np.asarray(np.interp(months, corners[bounded], heights[bounded], right=beyond))


def _innermost(t_minus: Floats, t_plus: Floats) -> tuple[Floats, Floats]:
    """Each start that an end follows directly. At a tie the end comes first: starts are open."""
    points = np.r_[t_plus, t_minus]
    order = np.argsort(points, kind="stable")
    is_start = order >= len(t_plus)
    at = np.flatnonzero(is_start[:-1] & ~is_start[1:])
    return points[order[at]], points[order[at + 1]]


def log_rank(eyes: pd.DataFrame) -> dict[str, Any]:
    """The log-rank test (Mantel 1966) across groups, on each patient's first-scanned eye."""
    eyes = eyes.drop_duplicates("patient")
    follow_up = _to_diagnosis(eyes)
    # A group that is gone before the first conversion would add only a degree of freedom.
    tested = follow_up.months >= follow_up.months[follow_up.converted].min(initial=np.inf)
    groups, follow_up = eyes["risk_group"].to_numpy()[tested], follow_up[tested]
    found = {"log_rank_eyes": len(eyes), "log_rank_p": None}
    if not follow_up.converted.any():
        return found | {"log_rank_p_reason": "none of these eyes converted"}
    if len(set(groups)) < 2:
        return found | {"log_rank_p_reason": "the eyes at risk are all in one group"}
    test = multivariate_logrank_test(follow_up.months, groups, follow_up.converted)
    return {"log_rank_eyes": len(eyes), "log_rank_p": float(test.p_value)}


def incidence_table(eyes: pd.DataFrame, resamples: Resamples) -> Table | None:
    """By month, the share that converted by each estimator, and the share that died first.

    The table ends with the last visit of any eye. Without deaths there is none.
    """
    seen, (alive_months, died) = _to_diagnosis(eyes), follow_up_for_death(eyes)
    if not died.any():
        return None
    months = _months(eyes)
    months = months[months <= seen.months.max()]
    converted, dead = resamples.apply(
        lambda weights: cumulative_incidence(seen, alive_months, died, months, weights)
    )
    # Resampling cannot widen an incidence of 0.
    intervals = [(e.low, e.high) if e.value else (None, None) for e in map(estimate, converted)]
    low, high = np.array(intervals, dtype=float).T
    table = pd.DataFrame(
        {
            "month": months,
            "at_risk": (seen.months[:, None] >= months).sum(axis=0),
            "kaplan_meier": [seen.event_rate(t, Weights.equal(len(eyes)))[0] for t in months],
            "aalen_johansen": converted[:, 0],
            "ci_low": low,
            "ci_high": high,
            "death": dead[:, 0],
        }
    )
    public = _half_yearly(table)
    hidden = np.zeros(len(public), bool)
    for until, event in ((seen.months, seen.converted), (alive_months, died)):
        at_risk = [until >= month for month in public["month"]]
        hidden |= hidden_steps(eyes["patient"], at_risk, event)
    return Table(table, blank(public, hidden, list(table.columns[1:])))


def follow_up_for_death(eyes: pd.DataFrame) -> tuple[Floats, Flags]:
    """The months for which each eye was at risk of its patient dying first, and who did.

    A death always comes after the last visit. So every unconverted eye stays at risk for the same
    time after its last visit, whether or not its patient died, but not past the last date in the
    data. If only those who died stayed at risk, death would soon seem certain.
    """
    seen = _to_diagnosis(eyes)
    death = eyes.reindex(columns=["t_death"])["t_death"].to_numpy(float)
    start = ((eyes["date"] - eyes["date"].min()).dt.days / DAYS_PER_MONTH).to_numpy(float)
    last_known = np.fmax(seen.months, death)
    data_end = np.maximum((start + last_known).max(initial=0) - start, last_known)
    watched = np.minimum(seen.months + DEATH_WINDOW_MONTHS, data_end)
    died = ~seen.converted & (death <= watched)
    return np.select([seen.converted, died], [seen.months, death], watched), died


def cumulative_incidence(
    seen: FollowUp, alive_months: Floats, died: Flags, months: Floats, weights: Weights
) -> Floats:
    """Of conversion and of death before it, by Aalen and Johansen (1978): (2, months, resamples).

    Each cause's hazard comes from the eyes in which it could have been seen: conversion up to the
    last visit, and death for `alive_months`. On the same day, conversion comes first.
    """
    times = np.union1d(seen.months[seen.converted], alive_months[died])
    converting = hazards(seen.months, seen.converted, times, weights)
    until = np.where(seen.converted, np.nextafter(alive_months, -np.inf), alive_months)
    dying = (1 - converting) * hazards(until, died, times, weights)
    free = np.cumprod(np.vstack([np.ones(weights.columns), 1 - converting - dying]), axis=0)
    steps = np.pad(free[:-1] * np.array([converting, dying]), ((0, 0), (1, 0), (0, 0)))
    return np.asarray(steps.cumsum(axis=1)[:, times.searchsorted(months, "right")])


def _months(eyes: pd.DataFrame) -> NDArray[Any]:
    half_years = np.clip(np.ceil(_to_diagnosis(eyes).months.max(initial=0) / 6), *_CURVE_HALF_YEARS)
    return np.arange(6 * int(half_years) + 1)


def _half_yearly(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["month"] % _PUBLIC_STEP_MONTHS == 0].assign(reason=None)


def _to_diagnosis(eyes: pd.DataFrame) -> FollowUp:
    return FollowUp.to_diagnosis(eyes["t_minus"], eyes["t_plus"])
