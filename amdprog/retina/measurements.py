"""What is measured in a scan: a map, such as the height of drusen, summed up over the whole scan
or over an area around the fovea, such as a square, a circle or an ETDRS zone."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from amdprog.retina.fovea import Fovea
from amdprog.retina.maps import CENTRAL_WIDTH_UM, Maps, at_columns
from amdprog.retina.topography import Topography, rpe_elevation_um
from amdprog.scans.scan import Flags, Scan, Surface

Shares = NDArray[np.float64]
"""(B-scans, columns): the share of an area that each cell fills. Their sum is at most 1."""

Side = Literal["superior", "nasal", "inferior", "temporal"]
SIDES: tuple[Side, ...] = ("superior", "nasal", "inferior", "temporal")
RINGS_MM = {"inner": (1.0, 3.0), "outer": (3.0, 6.0)}
"""The diameters between which each ring of the ETDRS grid lies."""

# B-scans can lie further apart than a zone's edge may be misplaced, so each is cut into strips.
_STRIP_UM = 40

MAX_FOCUS_WIDTH_UM = 220.0


@dataclass(frozen=True)
class FundusView:
    """A scan seen from the front, as the fundus image shows it.

    The `lost` B-scans are measured as they were interpolated, but do not count as covered.
    """

    scan: Scan
    maps: Maps
    topography: Topography
    fovea: Fovea
    lost: Flags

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

    def mean(self, view: FundusView, values: Surface, visible: NDArray[np.bool_]) -> float | None:
        """What is not visible, such as a deep shadow, counts as the mean of the rest."""
        if (shares := self.shares(view)) is None:
            return None
        weights = shares * visible
        if weights[~view.lost].sum() <= self.min_covered:
            return None
        return float(np.average(values, weights=weights))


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
    """Every elevation of the RPE, a detachment too, as models have always read it."""
    return rpe_elevation_um(maps.bm_um - maps.rpe_um, maps.visible, maps.atrophy)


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


Value = Callable[[FundusView], float | None]


@dataclass(frozen=True)
class Measurement:
    label: str
    unit: Literal["µm", "mm²", "mm³"]
    digits: int
    value: Value

    def text(self, value: float | None) -> str:
        return "not measurable" if value is None else f"{value:.{self.digits}f} {self.unit}"


def _measured(*definition: Any) -> Any:
    """A field of `Measurements`, from the arguments of a `Measurement`."""
    return field(default=None, metadata={"measurement": Measurement(*definition)})


def _times(factor: float, value: float | None) -> float | None:
    return None if value is None else factor * value


def _thickness(label: str, area: Area) -> Any:
    def mean_um(view: FundusView) -> float | None:
        return area.mean(view, view.maps.thickness_um, view.maps.visible)

    return _measured(label, "µm", 0, mean_um)


def _zone(label: str, diameters_mm: tuple[float, float], side: Side | None = None) -> Any:
    # The usual field of 20° is a little narrower than the grid's 6 mm.
    return _thickness(f"Thickness, {label}", ring(*diameters_mm, side, min_covered=2 / 3))


def _quadrant(name: str, side: Side) -> Any:
    return _zone(f"{name} {side}", RINGS_MM[name], side)


def _central_volume(label: str, digits: int, height_um: Callable[[Maps], Surface]) -> Any:
    def volume_mm3(view: FundusView) -> float | None:
        mean_um = CENTRAL_SQUARE.mean(view, height_um(view.maps), view.maps.visible)
        return _times(CENTRAL_SQUARE.size_mm2 / 1000, mean_um)

    return _measured(label, "mm³", digits, volume_mm3)


def _drusen(what: Literal["volume", "area"], diameter_mm: float) -> Any:
    circle = ring(0, diameter_mm, min_covered=0.85)

    def total(view: FundusView) -> float | None:
        heights_um, image = view.topography.drusen_um, view.maps.image
        values = at_columns(image, heights_um / 1000 if what == "volume" else heights_um > 0)
        visible = at_columns(image, view.topography.visible) > 0.5
        return _times(circle.size_mm2, circle.mean(view, values, visible))

    label = f"Drusen {what}, {diameter_mm} mm circle"
    return _measured(label, "mm³" if what == "volume" else "mm²", 3, total)


def _cell_mm2(view: FundusView) -> float:
    return view.scan.spacing.lateral_um * view.maps.bscan_um / 1e6


def _whole_volume(label: str, name: str) -> Any:
    def volume_mm3(view: FundusView) -> float:
        return float(getattr(view.topography, name).sum(dtype=float)) / 1000 * _cell_mm2(view)

    return _measured(label, "mm³", 3, volume_mm3)


def _highest_elevation() -> Any:
    return _measured(
        "Highest RPE elevation", "µm", 0, lambda view: float(view.topography.elevation_um.max())
    )


@dataclass(frozen=True)
class Measurements:
    """Each is None where the scan does not allow it. A new one needs only its field here."""

    retinal_thickness_um: float | None = _thickness("Retinal thickness", CENTRAL_SQUARE)
    drusen_volume_mm3: float | None = _central_volume("Drusen volume", 3, drusen_height_um)
    hrf_volume_mm3: float | None = _central_volume("Foci volume", 4, foci_height_um)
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
    drusen_volume_3mm_mm3: float | None = _drusen("volume", 3)
    drusen_volume_5mm_mm3: float | None = _drusen("volume", 5)
    drusen_area_3mm_mm2: float | None = _drusen("area", 3)
    drusen_area_5mm_mm2: float | None = _drusen("area", 5)
    detachment_volume_mm3: float | None = _whole_volume("RPE detachment", "detachment_um")
    rpe_elevation_max_um: float | None = _highest_elevation()
    intraretinal_fluid_mm3: float | None = _whole_volume("Intraretinal fluid", "intraretinal_um")
    subretinal_fluid_mm3: float | None = _whole_volume("Subretinal fluid", "subretinal_um")
    atrophy_area_mm2: float | None = _measured(
        "Atrophy area", "mm²", 2, lambda view: int(view.topography.atrophy.sum()) * _cell_mm2(view)
    )


def _section(label: str, name: str) -> Any:
    def area_mm2(view: FundusView) -> float:
        return float(getattr(view.topography, name).sum()) * view.scan.spacing.lateral_um / 1e6

    return _measured(f"{label} in the B-scan", "mm²", 4, area_mm2)


def _mean_thickness_um(view: FundusView) -> float:
    return float(np.average(view.maps.thickness_um, weights=view.maps.visible))


def _atrophy_width_um(view: FundusView) -> float:
    return int(view.topography.atrophy.sum()) * view.scan.spacing.lateral_um


@dataclass(frozen=True)
class BScanMeasurements:
    """Of a single B-scan, over its whole width: lengths and cross-sections, but no volumes."""

    bscan_thickness_um: float | None = _measured("Mean thickness", "µm", 0, _mean_thickness_um)
    bscan_drusen_mm2: float | None = _section("Drusen", "drusen_um")
    bscan_detachment_mm2: float | None = _section("RPE detachment", "detachment_um")
    bscan_rpe_elevation_max_um: float | None = _highest_elevation()
    bscan_intraretinal_fluid_mm2: float | None = _section("Intraretinal fluid", "intraretinal_um")
    bscan_subretinal_fluid_mm2: float | None = _section("Subretinal fluid", "subretinal_um")
    bscan_atrophy_width_um: float | None = _measured("Atrophy width", "µm", 0, _atrophy_width_um)


MEASUREMENTS: dict[str, Measurement] = {
    entry.name: entry.metadata["measurement"] for entry in fields(Measurements)
}
BSCAN_MEASUREMENTS: dict[str, Measurement] = {
    entry.name: entry.metadata["measurement"] for entry in fields(BScanMeasurements)
}
CENTRAL = {
    name: MEASUREMENTS[name]
    for name in ("retinal_thickness_um", "drusen_volume_mm3", "hrf_volume_mm3")
}
"""Over the 3 × 3 mm that the networks see. Every usable scan has these, and models take them."""
LESIONS = {
    name: MEASUREMENTS[name]
    for name in (
        *("intraretinal_fluid_mm3", "subretinal_fluid_mm3"),
        *("detachment_volume_mm3", "atrophy_area_mm2"),
    )
}
"""Over the whole scan. They are 0 in most eyes."""


def measure(view: FundusView) -> Measurements:
    return Measurements(**{name: entry.value(view) for name, entry in MEASUREMENTS.items()})


def measure_bscan(view: FundusView) -> BScanMeasurements:
    return BScanMeasurements(*(entry.value(view) for entry in BSCAN_MEASUREMENTS.values()))
