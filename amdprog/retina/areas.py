"""The areas around the fovea that are measured: a square, circles, and the ETDRS zones."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from amdprog.retina.fovea import Fovea
from amdprog.retina.maps import CENTRAL_WIDTH_UM, Maps
from amdprog.scans.scan import Scan

Shares = NDArray[np.float64]
"""(B-scans, columns): the share of an area that each cell fills. Their sum is at most 1."""

Side = Literal["superior", "nasal", "inferior", "temporal"]
SIDES: tuple[Side, ...] = ("superior", "nasal", "inferior", "temporal")
RINGS_MM = {"inner": (1.0, 3.0), "outer": (3.0, 6.0)}
"""The diameters between which each ring of the ETDRS grid lies."""

# B-scans can lie further apart than a zone's edge may be misplaced, so each is cut into strips.
_STRIP_UM = 40


@dataclass(frozen=True)
class Field:
    """A scan seen from the front, as the fundus image shows it."""

    scan: Scan
    maps: Maps
    fovea: Fovea

    @cached_property
    def polar(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """(B-scans, strips, columns): mm from the fovea, and degrees up from the right."""
        across, along = self.maps.offsets_um(self.fovea.bscan, self.fovea.ascan)
        count = math.ceil(self.maps.bscan_um / _STRIP_UM)
        strips = ((np.arange(count) + 0.5) / count - 0.5) * self.maps.bscan_um
        across = (across + strips)[..., None]
        up, right = (along, across) if self.scan.vertical else (across, along)
        return np.hypot(up, right) / 1000, np.degrees(np.arctan2(up, right))

    def direction(self, side: Side) -> float | None:
        """In degrees, or None if the file does not tell where that side is."""
        if side in ("superior", "inferior"):
            return (90 if side == "superior" else -90) if self.scan.order_known else None
        scan = self.scan
        if scan.eye is None or scan.may_be_mirrored or (scan.vertical and not scan.order_known):
            return None
        return 0 if (side == "nasal") == (self.scan.eye == "OD") else 180


@dataclass(frozen=True)
class Area:
    """
    Attributes:
        shares: None if the scan does not tell where the area lies.
        min_covered: Of a scan that shows less of the area than this, nothing is measured.
    """

    size_mm2: float
    shares: Callable[[Field], Shares | None]
    min_covered: float


def ring(inner_mm: float, outer_mm: float, side: Side | None = None, *, min_covered: float) -> Area:
    """Between two diameters, whole or the quarter on one side."""
    size_mm2 = math.pi / 4 * (outer_mm**2 - inner_mm**2) / (4 if side else 1)

    def shares(field: Field) -> Shares | None:
        radius_mm, angle = field.polar
        inside = (inner_mm / 2 <= radius_mm) & (radius_mm < outer_mm / 2)
        if side:
            if (middle := field.direction(side)) is None:
                return None
            inside &= (angle - middle + 45) % 360 < 90
        cell_mm2 = field.maps.bscan_um * field.maps.grid.lateral_um / 1e6
        return np.asarray(inside.mean(axis=1) * cell_mm2 / size_mm2)

    return Area(size_mm2, shares, min_covered)


# The quality check says whether enough of this one is seen.
CENTRAL_SQUARE = Area(
    (CENTRAL_WIDTH_UM / 1000) ** 2,
    lambda field: field.maps.central_shares(field.fovea.bscan, field.fovea.ascan),
    min_covered=0,
)
