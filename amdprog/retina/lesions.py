"""Fluid and atrophy, on the scan's own grid."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

INTRARETINAL, SUBRETINAL = 3, 4


@dataclass(frozen=True)
class Lesions:
    """In the order of the scan's pixels.

    Attributes:
        fluid: (B-scans, depth, A-scans) of 0, `INTRARETINAL` and `SUBRETINAL`.
        atrophy: (B-scans, A-scans). Where the RPE is lost, and light enters the choroid.
    """

    fluid: NDArray[np.uint8]
    atrophy: NDArray[np.bool_]

    @classmethod
    def none(cls, shape: tuple[int, ...]) -> Self:
        return cls(np.zeros(shape, np.uint8), np.zeros(shape[::2], bool))
