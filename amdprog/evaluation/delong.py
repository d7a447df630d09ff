"""DeLong's test, which the Morph-SSL paper uses. It takes every scan as independent."""

import math

import numpy as np
from numpy.typing import ArrayLike

from amdprog.evaluation.discrimination import weight_below
from amdprog.evaluation.resampling import Floats


def delong_p_value(
    outcome: Floats, first: Floats, second: Floats, fold: ArrayLike = 0
) -> float | None:
    """Two-sided, for equal AUCs of two scores on the same scans (DeLong et al. 1988).

    Given each scan's `fold`, it is for equal means of the folds' AUCs. A fold needs two scans of
    each class. None if no fold has them, or when the difference has no variance.
    """
    difference = variance = 0.0
    for name in np.unique(fold):
        cases, controls = ((outcome == side) & np.equal(fold, name) for side in (1, 0))
        if min(cases.sum(), controls.sum()) >= 2:
            of_cases, of_controls = (
                _placements(first[these], first[those]) - _placements(second[these], second[those])
                for these, those in ((cases, controls), (controls, cases))
            )
            difference += of_cases.mean()
            variance += sum(part.var(ddof=1) / len(part) for part in (of_cases, of_controls))
    return math.erfc(abs(difference) / math.sqrt(2 * variance)) if variance > 0 else None


def _placements(scores: Floats, others: Floats) -> Floats:
    """The share of the other class that each score exceeds."""
    return weight_below(scores, others, np.ones((len(others), 1)))[:, 0] / len(others)
