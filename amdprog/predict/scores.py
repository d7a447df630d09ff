"""From a curve p(t) to the one score and the group that sum it up."""

import numpy as np
from numpy.typing import NDArray

from amdprog.params import GROUPS, HeadName

MAY_HAVE_CONVERTED = "may have converted"
Floats = NDArray[np.float64]


def forecast(p_0m: Floats, p_later: Floats) -> Floats:
    """The chance of converting by the later time, for an eye that has not yet."""
    return (p_later - p_0m) / (1 - p_0m)


def risk_score(head: HeadName, p_0m: Floats, p_18m: Floats) -> Floats:
    """The paper's r (section IV-B), which is exactly 2 p(0), or the 18-month forecast."""
    return np.minimum(2 * p_0m, 1) if head == "paper" else forecast(p_0m, p_18m)


def risk_group(score: Floats, cuts: tuple[float, float]) -> NDArray[np.str_]:
    """A score on a cut belongs to the lower group, as in the paper."""
    return np.array(GROUPS)[np.searchsorted(cuts, score)]
