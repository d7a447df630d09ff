"""Whether predicted chances are the right size, and whether acting on them would pay."""

import numpy as np
from scipy.special import expit, logit

from amdprog.evaluation.bootstrap import Floats, Indices, ratio, weighted_mean
from amdprog.evaluation.censoring import FollowUp

_EXTREME = 1e-6
_NEWTON_STEPS = 30
_TOLERANCE = 1e-3  # Of a step. The error after it is about its square.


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
    observed, rate = (powers[:2] * events) @ weights, weighted_mean(events, weights)
    flat = np.array([logit(rate), np.zeros(len(rate))])
    if not (usable := np.isfinite(flat[0])).any():
        return np.full(len(rate), np.nan)
    # Resamples are alike. From the fit to one of them, the first step for all is one product.
    one = [usable.argmax()]
    near = _logistic_fit(powers, observed[:, one], weights[:, one], flat[:, one])
    chance = expit(near[:, 0] @ powers[:2])
    sums = np.vstack([powers[:2] * chance, powers * chance * (1 - chance)]) @ weights
    start = near + _newton_step(observed - sums[:2], sums[2:])
    slopes = _logistic_fit(powers, observed, weights, np.where(usable, start, np.nan))[1]
    if (again := usable & np.isnan(slopes)).any():
        slopes[again] = _logistic_fit(
            powers, observed[:, again], weights[:, again], flat[:, again]
        )[1]
    return np.asarray(slopes)


def _logistic_fit(powers: Floats, observed: Floats, weights: Floats, start: Floats) -> Floats:
    """Intercept and slope by Newton's method, as (2, resamples). NaN where it does not converge.

    `powers` is 1, x and x², as (3, scans). `observed` has the sums of 1 and x over the events.
    """
    fit, converged = start.copy(), np.zeros(start.shape[1], bool)
    for _ in range(_NEWTON_STEPS):
        fitting = ~converged & np.isfinite(fit).all(axis=0)
        if not fitting.any():
            break
        columns = slice(None) if fitting.all() else fitting  # A slice copies nothing.
        one_in = powers[:2].T @ -fit[:, columns]  # In place, this becomes 1 / chance.
        with np.errstate(over="ignore"):
            np.exp(one_in, out=one_in)
        one_in += 1
        expected = weights[:, columns] / one_in
        sums = powers @ expected
        expected /= one_in
        step = _newton_step(observed[:, columns] - sums[:2], sums - powers @ expected)
        fit[:, columns] += step
        converged[columns] = np.abs(step).max(axis=0) < _TOLERANCE
    return np.where(converged, fit, np.nan)


def _newton_step(gradient: Floats, information: Floats) -> Floats:
    (g0, g1), (h0, h1, h2) = gradient, information
    return ratio([h2 * g0 - h1 * g1, h0 * g1 - h1 * g0], h0 * h2 - h1**2)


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
