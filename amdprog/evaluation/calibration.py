"""Whether predicted chances are the right size, and whether acting on them would pay."""

import numpy as np
from scipy.special import logit

from amdprog.evaluation.bootstrap import Floats, Indices, ratio, weighted_mean
from amdprog.evaluation.censoring import FollowUp

_EXTREME = 1e-6
_NEWTON_STEPS = 30
_TOLERANCE = 1e-4  # Of a step. The error after it is about its square.


def brier_score(events: Floats, predicted: Floats, weights: Floats) -> Floats:
    """The mean squared error. With censoring weights it is the score of Graf et al. (1999)."""
    return weighted_mean((events - predicted) ** 2, weights)


def calibration_slope(events: Floats, predicted: Floats, weights: Floats) -> Floats:
    """The slope of a weighted logistic regression of the events on logit(predicted) (Cox 1958).

    It is 1 when calibrated and less when predictions are too extreme. It is NaN when the
    predictions are all the same, or separate the outcomes so that no finite slope fits.
    """
    x = logit(np.clip(predicted, _EXTREME, 1 - _EXTREME))
    if not x.size or np.ptp(x) < _EXTREME:
        return np.full(weights.shape[1], np.nan)
    powers = (x - x.mean()) ** np.arange(3)[:, None]
    start = np.array([logit(weighted_mean(events, weights)), np.zeros(weights.shape[1])])
    # Resamples are alike, so the fit to all together saves most of the steps.
    usable = np.isfinite(start[0])
    pooled = weights.sum(axis=1, where=usable, keepdims=True)
    rough = np.array([logit(weighted_mean(events, pooled)), [0]])
    near = np.where(usable, _logistic_fit(powers, events, pooled, rough), np.nan)
    slopes = _logistic_fit(powers, events, weights, near)[1]
    if (again := usable & np.isnan(slopes)).any():
        slopes[again] = _logistic_fit(powers, events, weights[:, again], start[:, again])[1]
    return np.asarray(slopes)


def _logistic_fit(powers: Floats, events: Floats, weights: Floats, start: Floats) -> Floats:
    """Intercept and slope by Newton's method, as (2, resamples). NaN where it does not converge.

    `powers` is 1, x and x², as (3, scans).
    """
    fit, converged = start.copy(), np.zeros(start.shape[1], bool)
    observed = (powers[:2] * events) @ weights
    for _ in range(_NEWTON_STEPS):
        fitting = ~converged & np.isfinite(fit).all(axis=0)
        if not fitting.any():
            break
        columns = slice(None) if fitting.all() else fitting  # A slice copies nothing.
        with np.errstate(over="ignore"):
            chance = 1 / (1 + np.exp(powers[:2].T @ -fit[:, columns]))
        expected = weights[:, columns] * chance
        g0, g1 = observed[:, columns] - powers[:2] @ expected
        h0, h1, h2 = powers @ (expected * (1 - chance))
        step = ratio([h2 * g0 - h1 * g1, h0 * g1 - h1 * g0], h0 * h2 - h1**2)
        fit[:, columns] += step
        converged[columns] = np.abs(step).max(axis=0) < _TOLERANCE
    return np.where(converged, fit, np.nan)


def calibration_groups(predicted: Floats) -> Indices:
    """Number the scans, from low to high, into groups that expect equally many conversions.

    Groups of equal size would put nearly every conversion of a good detector in the last one.
    """
    ranked = np.sort(predicted)
    expected = np.cumsum(ranked)
    groups = 5 if expected[-1] < 500 else 10
    edges = ranked[expected.searchsorted(expected[-1] * np.arange(1, groups) / groups)]
    return np.unique(edges.searchsorted(predicted), return_inverse=True)[1] + 1


def net_benefit(
    follow_up: FollowUp, horizon_months: float, predicted: Floats, thresholds: Floats
) -> Floats:
    """Conversions caught per scan, less false alarms weighted by the odds of each threshold.

    The rate among flagged scans is their own Kaplan–Meier estimate (Vickers et al. 2008).
    """
    flagged = (predicted[:, None] >= thresholds).astype(float)
    rate, share = follow_up.event_rate(horizon_months, flagged), flagged.mean(axis=0)
    return np.where(share > 0, share * (rate - (1 - rate) * thresholds / (1 - thresholds)), 0.0)
