"""What is measured in a scan: a height in each column, such as that of drusen, summed up over an
area around the fovea, such as a square, a circle or an ETDRS zone."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cache, cached_property
from operator import attrgetter
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from amdprog.retina.fovea import Fovea
from amdprog.retina.maps import CENTRAL_WIDTH_UM, Maps
from amdprog.scans.scan import Flags, Scan, Surface

Shares = NDArray[np.float64]
"""(B-scans, columns): the share of an area that each cell fills. Their sum is at most 1."""

Side = Literal["superior", "nasal", "inferior", "temporal"]
SIDES: tuple[Side, ...] = ("superior", "nasal", "inferior", "temporal")
RINGS_MM = {"inner": (1.0, 3.0), "outer": (3.0, 6.0)}
"""The diameters between which each ring of the ETDRS grid lies."""

# B-scans can lie further apart than a zone's edge may be misplaced, so each is cut into strips.
_STRIP_UM = 40

MIN_DRUSEN_HEIGHT_UM = 15.0
# In a healthy eye the brightest band can be the photoreceptors' tips, up to this far from BM.
MAX_HEALTHY_GAP_UM = 36.0
MAX_FOCUS_WIDTH_UM = 220.0


@dataclass(frozen=True)
class FundusView:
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
    shares: Callable[[FundusView], Shares | None]
    min_covered: float


def ring(inner_mm: float, outer_mm: float, side: Side | None = None, *, min_covered: float) -> Area:
    """Between two diameters, whole or the quarter on one side."""
    size_mm2 = math.pi / 4 * (outer_mm**2 - inner_mm**2) / (4 if side else 1)

    def shares(view: FundusView) -> Shares | None:
        radius_mm, angle = view.polar
        inside = (inner_mm / 2 <= radius_mm) & (radius_mm < outer_mm / 2)
        if side:
            if (middle := view.direction(side)) is None:
                return None
            inside &= (angle - middle + 45) % 360 < 90
        cell_mm2 = view.maps.bscan_um * view.maps.image.lateral_um / 1e6
        return np.asarray(inside.mean(axis=1) * cell_mm2 / size_mm2)

    return Area(size_mm2, shares, min_covered)


# The quality check says whether enough of this one is seen.
CENTRAL_SQUARE = Area(
    (CENTRAL_WIDTH_UM / 1000) ** 2,
    lambda view: view.maps.central_shares(view.fovea.bscan, view.fovea.ascan),
    min_covered=0,
)


def drusen_height_um(maps: Maps) -> Surface:
    """The RPE's rise above the eye's own normal level, where it exceeds the minimum height."""
    gap_um = maps.bm_um - maps.rpe_um
    # The lower quartile is still normal RPE when drusen cover more than half of the scan.
    rise_um = gap_um - np.percentile(gap_um[maps.visible], 25)
    return np.asarray(rise_um * (rise_um > MIN_DRUSEN_HEIGHT_UM) * (gap_um > MAX_HEALTHY_GAP_UM))


def foci_height_um(maps: Maps) -> Surface:
    """How much of each column lies in a small spot about as bright as the RPE, above the RPE."""
    band = maps.image.band(maps.rpe_um, -300, -20).blurred(axial_um=4, lateral_um=10)
    # Layers, even sloping ones, survive an opening that is wider than any focus.
    rows = 2 * round(12 / band.axial_um) + 1
    columns = 2 * round(MAX_FOCUS_WIDTH_UM / 2 / band.lateral_um) + 1
    layers = ndimage.maximum_filter1d(band.values, rows, axis=1)
    layers = ndimage.grey_opening(layers, size=(1, 1, columns))
    # A spot as bright as the RPE has its outline at about half of that brightness.
    spots = band.values > np.maximum(layers + 0.15 + 2.5 * maps.noise, 0.55)
    # Vessels in the inner quarter, and pieces of the ellipsoid zone, are bright spots too.
    top_um = 0.75 * (maps.ilm_um - maps.rpe_um)[:, None]
    foci = spots & (band.depths_um > top_um) & (band.depths_um < -50)
    return np.asarray(foci.sum(axis=1, dtype=np.float32) * band.axial_um)


@dataclass(frozen=True)
class Measurement:
    """In µm it is the mean height, and in mm³ the volume."""

    label: str
    unit: Literal["µm", "mm³"]
    digits: int
    height_um: Callable[[Maps], Surface]
    area: Area

    def text(self, value: float | None) -> str:
        return "not measurable" if value is None else f"{value:.{self.digits}f} {self.unit}"


_thickness_um = attrgetter("thickness_um")


def _measured(*definition: Any) -> Any:
    """A field of `Measurements`, from the arguments of a `Measurement`."""
    return field(default=None, metadata={"measurement": Measurement(*definition)})


def _zone(label: str, diameters_mm: tuple[float, float], side: Side | None = None) -> Any:
    # The usual field of 20° is a little narrower than the grid's 6 mm.
    area = ring(*diameters_mm, side, min_covered=2 / 3)
    return _measured(f"Thickness, {label}", "µm", 0, _thickness_um, area)


def _quadrant(name: str, side: Side) -> Any:
    return _zone(f"{name} {side}", RINGS_MM[name], side)


def _drusen_within(diameter_mm: float) -> Any:
    area = ring(0, diameter_mm, min_covered=0.85)
    return _measured(f"Drusen volume, {diameter_mm} mm circle", "mm³", 3, drusen_height_um, area)


@dataclass(frozen=True)
class Measurements:
    """Each is None where the scan does not allow it. A new one needs only its field here."""

    retinal_thickness_um: float | None = _measured(
        "Retinal thickness", "µm", 0, _thickness_um, CENTRAL_SQUARE
    )
    drusen_volume_mm3: float | None = _measured(
        "Drusen volume", "mm³", 3, drusen_height_um, CENTRAL_SQUARE
    )
    hrf_volume_mm3: float | None = _measured(
        "Foci volume", "mm³", 4, foci_height_um, CENTRAL_SQUARE
    )
    thickness_centre_um: float | None = _zone("central 1 mm", (0, 1))
    thickness_inner_um: float | None = _zone("inner ring", RINGS_MM["inner"])
    thickness_outer_um: float | None = _zone("outer ring", RINGS_MM["outer"])
    thickness_inner_superior_um: float | None = _quadrant("inner", "superior")
    thickness_inner_nasal_um: float | None = _quadrant("inner", "nasal")
    thickness_inner_inferior_um: float | None = _quadrant("inner", "inferior")
    thickness_inner_temporal_um: float | None = _quadrant("inner", "temporal")
    thickness_outer_superior_um: float | None = _quadrant("outer", "superior")
    thickness_outer_nasal_um: float | None = _quadrant("outer", "nasal")
    thickness_outer_inferior_um: float | None = _quadrant("outer", "inferior")
    thickness_outer_temporal_um: float | None = _quadrant("outer", "temporal")
    drusen_volume_3mm_mm3: float | None = _drusen_within(3)
    drusen_volume_5mm_mm3: float | None = _drusen_within(5)


MEASUREMENTS: dict[str, Measurement] = {
    entry.name: entry.metadata["measurement"] for entry in fields(Measurements)
}
CENTRAL = {
    name: MEASUREMENTS[name]
    for name in ("retinal_thickness_um", "drusen_volume_mm3", "hrf_volume_mm3")
}
"""Over the 3 × 3 mm that the networks see. Every usable scan has these, and models take them."""


def measure(view: FundusView, lost: Flags) -> Measurements:
    """What is not visible, such as a deep shadow, counts as the mean of the rest.

    The `lost` B-scans are measured as they were interpolated, but do not count as covered.
    """
    maps = view.maps
    heights_um = cache(lambda of: of(maps))

    def value(measurement: Measurement) -> float | None:
        area = measurement.area
        if (shares := area.shares(view)) is None:
            return None
        weights = shares * maps.visible
        if weights[~lost].sum() <= area.min_covered:
            return None
        mean_um = float(np.average(heights_um(measurement.height_um), weights=weights))
        return mean_um if measurement.unit == "µm" else mean_um * area.size_mm2 / 1000

    return Measurements(**{name: value(entry) for name, entry in MEASUREMENTS.items()})
