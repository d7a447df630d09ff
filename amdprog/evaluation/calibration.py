"""Whether predicted chances are the right size, and whether acting on them would pay."""

import numpy as np
from scipy.special import expit, logit

from amdprog.evaluation.bootstrap import Floats, Indices, Weights, ratio, weighted_mean
from amdprog.evaluation.censoring import FollowUp

_EXTREME = 1e-6
_GRID_POINTS = 256
_NEWTON_STEPS = 30
_TOLERANCE = 1e-3  # Of a step. The error after it is about its square.


def brier_score(events: Floats, predicted: Floats, weights: Weights) -> Floats:
    """The mean squared error. With censoring weights it is the score of Graf et al. (1999)."""
    return weighted_mean((events - predicted) ** 2, weights)


def calibration_slope(events: Floats, predicted: Floats, weights: Weights) -> Floats:
    """The slope of a weighted logistic regression of the events on logit(predicted) (Cox 1958).

    It is 1 when calibrated and less when predictions are too extreme. It is NaN when the
    predictions are all the same, or separate the outcomes so that no finite slope fits.
    """
    x = logit(np.clip(predicted, _EXTREME, 1 - _EXTREME))
    if not (x.size and np.ptp(x) >= _EXTREME):
        return np.full(weights.columns, np.nan)
    x -= x.mean()
    observed = np.array([weights.total(events), weights.total(events * x)])
    rate = weighted_mean(events, weights)
    flat = np.array([logit(rate), np.zeros(len(rate))])

    def exact(columns: Indices) -> Floats:
        return _logistic_fit(x, weights.matrix(columns), observed[:, columns], flat[:, columns])

    # Resamples are alike, so all start from the fit to the first, and go on with a grid of x.
    # The grid moves each slope a little, and the first shows by how much: under 1e-4 is left.
    first = exact(np.arange(1))
    slopes: Floats = _logistic_fit(*_on_grid(x, weights), observed, first.repeat(len(rate), 1))[1]
    slopes += first[1] - slopes[0]
    failed_or_steep = np.flatnonzero(~(np.abs(slopes) * np.ptp(x) < _GRID_POINTS / 4))
    slopes[failed_or_steep] = exact(failed_or_steep)[1]
    return slopes


def _on_grid(x: Floats, weights: Weights) -> tuple[Floats, Floats]:
    """Fewer values of x and their weights, with each scan shared between the two nearest."""
    grid = np.unique(x)
    if len(grid) > 2 * _GRID_POINTS:
        even = np.linspace(grid[0], grid[-1], _GRID_POINTS)
        grid = np.union1d(even, grid[:: len(grid) // _GRID_POINTS])
    above = grid.searchsorted(x).clip(min=1)
    share = (grid[above] - x) / (grid[above] - grid[above - 1])
    to_lower = weights.histogram(above - 1, len(grid), share)
    return grid, to_lower + weights.histogram(above, len(grid), 1 - share)


def _logistic_fit(x: Floats, weights: Floats, observed: Floats, start: Floats) -> Floats:
    """Intercept and slope by Newton's method, as (2, resamples). NaN where it does not converge.

    `observed` has the weighted sums of 1 and of x over the events.
    """
    powers = x ** np.arange(3)[:, None]
    fit, converged = start.copy(), np.zeros(start.shape[1], bool)
    for _ in range(_NEWTON_STEPS):
        fitting = ~converged & np.isfinite(fit).all(axis=0)
        if not fitting.any():
            break
        chance = expit(powers[:2].T @ fit[:, fitting])
        expected = weights[:, fitting] * chance
        gradient = observed[:, fitting] - powers[:2] @ expected
        step = _newton_step(gradient, powers @ (expected * (1 - chance)))
        fit[:, fitting] += step
        converged[fitting] = np.abs(step).max(axis=0) < _TOLERANCE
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
    rate = follow_up.event_rate(horizon_months, Weights.of(flagged))
    share = flagged.mean(axis=0)
    return np.where(share > 0, share * (rate - (1 - rate) * thresholds / (1 - thresholds)), 0.0)
