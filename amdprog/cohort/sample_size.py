"""How many conversions a forecast needs, by the criteria for a time-to-event outcome.

Riley RD, Snell KIE, Ensor J, et al. (2019). Minimum sample size for developing a multivariable
prediction model: part II. Stat Med 38:1276-1296.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from amdprog.cohort.problems import count

_SHRINKAGE, _MAX_OPTIMISM, _RISK_MARGIN, _Z_95 = 0.9, 0.05, 0.05, 1.96
_HORIZON_MONTHS = 12
# What Riley et al. (BMJ 2020;368:m441) suggest when no earlier model tells what to expect.
_NAGELKERKE_R2 = 0.15
# The rule is for unpenalised regression, and has no count for penalised image features. These
# stand for a small model of the image, so the answer is a lower limit.
_IMAGE_PARAMETERS = 3


def max_r2(event_share: float) -> float:
    """The largest Cox-Snell R² that is possible when this share of the sample has the event."""
    return 1 - math.exp(2 * event_share * (math.log(event_share) - 1))


def riley_sizes(
    *, parameters: int, r2: float, rate: float, mean_follow_up: float, horizon: float
) -> tuple[int, int, int]:
    """The sample size by each criterion. The largest is needed.

    They ask for a shrinkage factor of 0.9, an optimism in Nagelkerke's R² of at most 0.05, and the
    overall risk at `horizon` within 0.05, for a constant hazard. `r2` is the Cox-Snell R² that is
    expected, and `rate` is in events for each unit of `mean_follow_up` and `horizon`.
    """

    def size_for(shrinkage: float) -> int:
        return math.ceil(parameters / ((shrinkage - 1) * math.log(1 - r2 / shrinkage)))

    least_survival = math.exp(-rate * horizon) - _RISK_MARGIN
    highest_rate = -math.log(least_survival) / horizon if least_survival > 0 else math.inf
    total_follow_up = rate * (_Z_95 / (highest_rate - rate)) ** 2
    return (
        size_for(_SHRINKAGE),
        size_for(r2 / (r2 + _MAX_OPTIMISM * max_r2(rate * mean_follow_up))),
        math.ceil(total_follow_up / mean_follow_up),
    )


@dataclass(frozen=True)
class SampleSize:
    """What a cohort has, and what it needs at its own rate of conversion and follow-up.

    Each eye counts once, from its first visit, and as if it were independent of its fellow.
    """

    eyes: int
    conversions: int
    parameters: int
    needed_eyes: int

    @classmethod
    def of(cls, visits: pd.DataFrame, covariates: int) -> Self | None:
        """From the visits that a model learns from. With no conversion, there is no rate to use."""
        at_risk = visits[visits["graded"] & (visits["t_plus"] > 0) & (visits["t_minus"] >= 0)]
        eyes = at_risk.sort_values("date").drop_duplicates(["patient", "eye"])
        converted = np.isfinite(eyes["t_plus"])
        if not converted.any():
            return None
        months = eyes["t_plus"].where(converted, eyes["t_minus"])
        sizes = riley_sizes(
            parameters=(parameters := _IMAGE_PARAMETERS + covariates),
            r2=_NAGELKERKE_R2 * max_r2(converted.mean()),
            rate=converted.sum() / months.sum(),
            mean_follow_up=months.mean(),
            horizon=_HORIZON_MONTHS,
        )
        return cls(len(eyes), int(converted.sum()), parameters, max(sizes))

    @property
    def needed_conversions(self) -> int:
        return math.ceil(self.needed_eyes * self.conversions / self.eyes)

    @property
    def is_enough(self) -> bool:
        return self.eyes >= self.needed_eyes

    def describe(self) -> str:
        return (
            f"By the criteria of Riley et al. (2019), a model of {self.parameters} parameters with "
            f"a Nagelkerke R² of {_NAGELKERKE_R2} needs at least "
            f"{count(self.needed_conversions, 'conversion')} in {self.needed_eyes:,} eyes, at this "
            f"cohort's rate of conversion and follow-up. The data for developing the model hold "
            f"{count(self.conversions, 'conversion')} in {count(self.eyes, 'eye')} at risk"
        )
