"""What a model's output means: its event, the forecast, and the risk group."""

from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from amdprog.params import GROUPS, Event

if TYPE_CHECKING:
    from torch import Tensor

HEADLINE_MONTHS = 12
Chances = TypeVar("Chances", NDArray[np.float64], "Tensor")
NO_DETECTION = "the model did not learn detection"
"""The reason for every metric that needs a p(0) which is NaN."""


class EventWords(NamedTuple):
    """How the results speak of an `outcome.event`. `before` describes an eye without it."""

    short: str
    name: str
    defined: str
    before: str


EVENT_WORDS: dict[Event, EventWords] = {
    "nAMD": EventWords("nAMD", "neovascular AMD", "neovascular AMD (nAMD)", "dry"),
    "GA": EventWords("GA", "geographic atrophy", "geographic atrophy (GA)", "free of GA"),
    "late": EventWords(
        "late AMD",
        "late AMD",
        "late AMD, the first of neovascular AMD (nAMD) and geographic atrophy (GA)",
        "free of late AMD",
    ),
}


def conditional(now: Chances, later: Chances) -> Chances:
    """(p(t) − p(0)) / (1 − p(0)), of arrays or tensors."""
    return (later - now) / (1 - now)


def forecast(p_0m: ArrayLike, p_later: ArrayLike) -> NDArray[np.float64]:
    """The chance of converting by the later time, for an eye that has not yet.

    It is kept within 0 to 1, and is 1 where p(0) is 1. A model that did not learn detection has
    NaN for p(0), and its p(t) is the forecast already.
    """
    now, later = np.nan_to_num(np.asarray(p_0m, dtype=float)), np.asarray(p_later, dtype=float)
    with np.errstate(all="ignore"):
        chance = np.where(now == 1, 1, conditional(now, later))
    # Equal forecasts must tie in a ranking, and the division leaves p(0) in their last digits.
    digits, exponent = np.frexp(np.clip(chance, 0, 1))
    return np.asarray(np.ldexp(digits.round(12), exponent))


def risk_group(score: ArrayLike, cuts: tuple[float, float]) -> NDArray[np.str_]:
    """A score on a cut belongs to the lower group, as in the paper."""
    return np.array(GROUPS)[np.searchsorted(cuts, np.asarray(score, dtype=float))]
