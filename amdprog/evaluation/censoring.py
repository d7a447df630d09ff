"""Censored follow-up: the Kaplan–Meier estimate, and weights that make up for the lost.

An eye that converts early has a known outcome however soon it would have dropped out, so merely
leaving out unknown outcomes overstates every event rate.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from amdprog.evaluation.bootstrap import Flags, Floats, Weights, ratio


@dataclass(frozen=True)
class FollowUp:
    """For each scan, the months until its eye converted or was last seen unconverted."""

    months: Floats
    converted: Flags

    @classmethod
    def to_diagnosis(cls, t_minus: ArrayLike, t_plus: ArrayLike) -> Self:
        """Conversion counts at the first nAMD visit, which is always somewhat late."""
        t_minus, t_plus = np.asarray(t_minus, dtype=float), np.asarray(t_plus, dtype=float)
        converted = np.isfinite(t_plus)
        return cls(np.where(converted, t_plus, t_minus), converted)

    @classmethod
    def to_conversion(cls, t_minus: Floats, t_plus: Floats) -> Self:
        """Conversion counts halfway between the last iAMD visit and the first nAMD visit."""
        return cls.to_diagnosis(t_minus, (t_minus + t_plus) / 2)

    def __getitem__(self, scans: NDArray[Any]) -> Self:
        return type(self)(self.months[scans], self.converted[scans])

    def events(self, horizon_months: float) -> Floats:
        """1 if converted by then and 0 otherwise. Sound only with `censoring_weights`."""
        return (self.converted & (self.months <= horizon_months)).astype(float)

    def event_rate(self, horizon_months: float, weights: Weights) -> Floats:
        """One minus the Kaplan–Meier (1958) estimate at the horizon. NaN past all follow-up."""
        times = np.unique(self.months[self.events(horizon_months) == 1])
        survival = np.prod(1 - hazards(self.months, self.converted, times, weights), axis=0)
        followed = weights.total(self.months >= horizon_months) > 0
        return np.where(followed | (survival == 0), 1 - survival, np.nan)

    def censoring_weights(self, horizon_months: float, weights: Weights) -> Weights:
        """Inverse probability of censoring weights, by reverse Kaplan–Meier.

        A scan lost before the horizon hands its weight to those followed for longer, so each
        column keeps its sum (Efron 1967). A column in which nobody is left to take it is NaN.
        """
        lost = ~self.converted & (self.months < horizon_months)
        times = np.unique(self.months[lost])
        # A conversion on the day of a loss comes before it.
        months = np.where(self.converted, np.nextafter(self.months, -np.inf), self.months)
        staying = np.cumprod(1 - hazards(months, lost, times, weights), axis=0)
        ones = np.ones((1, weights.columns))
        factors = np.vstack([ones, ratio(1, staying), 0 * ones])
        factors[:, np.isnan(factors[-2])] = np.nan
        return weights.scaled(factors, np.where(lost, -1, times.searchsorted(months, "right")))


def hazards(months: Floats, event: Flags, times: Floats, weights: Weights) -> Floats:
    """At each of the sorted `times`, the share of those at risk who have the event then.

    These are the steps of the Nelson–Aalen estimate, as (times, resamples). A scan is at risk up
    to and including its `months`. With nobody at risk, the step is 0.
    """
    reached, size = times.searchsorted(months, "right"), len(times) + 1
    leaving = weights.histogram(reached, size, reached > 0)[1:]
    events = weights.histogram(reached, size, event & np.isin(months, times))[1:]
    at_risk = np.cumsum(leaving[::-1], axis=0)[::-1]
    return np.asarray(events / np.where(at_risk > 0, at_risk, 1))
