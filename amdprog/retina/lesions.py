"""Fluid and atrophy, on the scan's own grid."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from amdprog.retina.resample import shift_columns
from amdprog.scans.scan import Flags, Surface

INTRARETINAL, SUBRETINAL = 3, 4
# Sadda et al., Classification of Atrophy Report 3, Ophthalmology 2018;125:537.
MIN_ATROPHY_UM = 250.0

Columns = NDArray[np.bool_]
"""(B-scans, A-scans)."""


@dataclass(frozen=True)
class Lesions:
    """In the order of the scan's pixels.

    Attributes:
        fluid: (B-scans, depth, A-scans) of 0, `INTRARETINAL` and `SUBRETINAL`. Only its `wet`
            B-scans are ever written, so that the others take no memory.
        atrophy: Where the RPE is lost, and light enters the choroid.
    """

    fluid: NDArray[np.uint8]
    atrophy: Columns

    @classmethod
    def none(cls, shape: tuple[int, ...]) -> Self:
        return cls(np.zeros(shape, np.uint8), np.zeros(shape[::2], bool))

    @classmethod
    def unpacked(cls, wet: NDArray[np.intp], fluid: NDArray[np.uint8], atrophy: Columns) -> Self:
        whole = np.zeros((len(atrophy), *fluid.shape[1:]), np.uint8)
        whole[wet] = fluid
        return cls(whole, atrophy)

    def packed(self) -> dict[str, Any]:
        """For a file or another process: of the fluid, only the B-scans that have some."""
        return {"wet": (wet := self.wet), "fluid": self.fluid[wet], "atrophy": self.atrophy}

    def __reduce__(self) -> tuple[Any, ...]:
        return self.unpacked, tuple(self.packed().values())

    @property
    def wet(self) -> NDArray[np.intp]:
        """The B-scans that have fluid."""
        return np.flatnonzero(self.fluid.max(axis=(1, 2)))

    def fluid_rows(self, kind: int) -> Surface:
        """How many pixels of each A-scan hold this kind of fluid."""
        rows = np.zeros(self.atrophy.shape, np.float32)
        for bscan in self.wet:
            rows[bscan] = (self.fluid[bscan] == kind).sum(axis=0)
        return rows

    def plausible(self, ilm: Surface, rpe: Surface, macula: Columns, lateral_um: float) -> Self:
        """Within `macula`, the fluid from ILM to RPE, and each atrophy that is wide enough."""
        fluid, rows = np.zeros(self.fluid.shape, np.uint8), np.arange(self.fluid.shape[1])[:, None]
        for bscan in self.wet:
            inside = (rows >= ilm[bscan]) & (rows < rpe[bscan]) & macula[bscan]
            fluid[bscan] = self.fluid[bscan] * inside
        atrophy = self.atrophy & macula
        wide = ndimage.binary_erosion(atrophy, np.ones((1, math.ceil(MIN_ATROPHY_UM / lateral_um))))
        return type(self)(fluid, ndimage.binary_propagation(wide, mask=atrophy))

    def bridged(self, lost: Flags, bm: Surface) -> Self:
        """Each lost B-scan with the lesions of the nearest intact one, aligned on their BM."""
        intact, rows = np.flatnonzero(~lost), self.fluid.shape[1]
        nearest = intact[np.abs(np.arange(len(lost))[:, None] - intact).argmin(axis=1)]
        fluid = np.zeros(self.fluid.shape, np.uint8)
        for bscan in np.flatnonzero(np.isin(nearest, self.wet)):
            shifts = np.rint(bm[nearest[bscan]] - bm[bscan])
            fluid[bscan] = shift_columns(self.fluid[nearest[bscan]].T[None], shifts[None], rows, 0)[
                0
            ].T
        return type(self)(fluid, self.atrophy[nearest])
