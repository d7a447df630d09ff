"""A scan as a page holds it: its B-scans under their outlines, and its maps."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from contourpy import contour_generator
from numpy.typing import NDArray

from amdprog.reporting.panels import heat_png, jpeg
from amdprog.reporting.viewer.maps import Map, Zone, field_of, maps_of
from amdprog.retina.analysis import Retina
from amdprog.retina.lesions import INTRARETINAL, SUBRETINAL
from amdprog.retina.resample import Floats
from amdprog.retina.signs import NeovascularSigns
from amdprog.scans.scan import runs

# A frame has one shape for all scans, and stretches the depth about as devices do.
_FRAME = 2000, 1200
_STRETCH = 3
_ABOVE_ILM_UM, _BELOW_BM_UM = 120, 280
_ATROPHY_BAR_UM = 30, 55
# Atrophy has no height. A map gives it the strength of colour that this one has.
_ATROPHY_AS_UM = 100.0
_MOST_PIXELS = 1024, 640
_MOST_POINTS = 256
_GRID_MM = 1.6
_SIDES = {"OD": "TN", "OS": "NT", None: ""}


@dataclass(frozen=True)
class BScan:
    """
    Attributes:
        number: As the file counts, from 1.
        across: Its place in the maps' images, as a share of their height.
        image, heat: Data URIs.
        layers, lesions: SVG paths in the frame, by their names in `COLOURS`.
        marks: Whichever apply of `signs`, `suspect` and `interpolated`.
    """

    number: int
    across: float
    image: str
    heat: str | None
    layers: dict[str, str]
    lesions: dict[str, str]
    marks: list[str]


@dataclass(frozen=True)
class View:
    """
    Attributes:
        bscans: In the file's order, which has `count` of them.
        start: The place in `bscans` of the one to show first.
        width_mm, height_mm: Of what a B-scan's picture shows.
        maps: Empty unless the B-scans lie side by side. `field` is theirs.
        heights_um: What the maps show, by name.
        sides: The letters for nasal and temporal at the maps' left and right, if they are known.
        placement: (3, 3). Takes mm from this scan's fovea to mm from that of an earlier visit.
    """

    bscans: list[BScan]
    count: int
    start: int
    width_mm: float
    height_mm: float
    maps: list[Map]
    field: Floats
    heights_um: Mapping[str, Floats]
    fovea_found: bool
    sides: str
    placement: Floats

    @classmethod
    def of(
        cls,
        retina: Retina,
        signs: NeovascularSigns | None = None,
        *,
        suspects: Sequence[int] = (),
        saliency: Floats | None = None,
        most: int | None = None,
        keep: Sequence[int] = (),
    ) -> Self:
        """
        Args:
            suspects: B-scans that may be faulty, as the file counts them.
            saliency: From 0 to 1, with the shape of the scan's pixels.
            most: Keep no more B-scans than this, and among them those that matter most.
            keep: Others that matter, as the file counts them.
        """
        scan, heights_um, rows = retina.scan, _heights_um(retina), _rows_shown(retina)
        count, _, ascans = scan.pixels.shape
        numbers = np.arange(1, count + 1)[:: -1 if scan.bscans_reversed else 1]
        marks = {
            "signs": np.isin(numbers, signs.bscans if signs else ()),
            "suspect": np.isin(numbers, suspects),
            "interpolated": retina.lost & retina.visible.any(axis=1),
        }
        front_heat = None if saliency is None else saliency.max(axis=1)
        start = _most_telling(retina, marks, heights_um, front_heat)
        first = [start, *np.flatnonzero(np.isin(numbers, keep)).tolist()]
        kept = _kept(first, marks["signs"] | marks["suspect"], most or count)
        kept.sort(key=numbers.__getitem__)
        bscans = [
            BScan(
                int(numbers[n]),
                (n + 0.5) / count,
                jpeg(scan.pixels[n, rows], _MOST_PIXELS),
                None if saliency is None else heat_png(saliency[n, rows]),
                *_outlines(retina, heights_um, n, rows),
                [name for name, marked in marks.items() if marked[n]],
            )
            for n in kept
        ]
        return cls(
            bscans,
            count,
            kept.index(start),
            ascans * scan.spacing.lateral_um / 1000,
            (rows.stop - rows.start) * scan.spacing.axial_um / 1000,
            maps_of(retina, heights_um, front_heat) if scan.has_field else [],
            field_of(retina),
            {name: height.astype(np.float16) for name, height in heights_um.items()},
            retina.fovea.found,
            _SIDES[scan.eye if retina.measurements.thickness_inner_nasal_um else None],
            np.eye(3),
        )

    @property
    def zones(self) -> list[Zone]:
        return [zone for shown in self.maps for zone in shown.zones]

    @property
    def size(self) -> int:
        """About how many bytes of a page it takes."""
        return len(repr((self.bscans, self.maps)))

    @property
    def placed_field(self) -> Floats:
        return self.placement @ self.field

    @property
    def square_mm(self) -> tuple[float, float, float]:
        """The left, top and side of a square that holds the field and the inner ETDRS ring."""
        corners = (self.placed_field @ [[0, 0, 1, 1], [0, 1, 0, 1], [1, 1, 1, 1]])[:2]
        low, high = corners.min(axis=1, initial=-_GRID_MM), corners.max(axis=1, initial=_GRID_MM)
        side = float((high - low).max())
        left, top = (low + high - side) / 2
        return float(left), float(top), side


def _heights_um(retina: Retina) -> dict[str, Floats]:
    maps = retina.topography
    return {
        "thickness": maps.thickness_um,
        "drusen": maps.drusen_um,
        "detachment": maps.detachment_um,
        "atrophy": maps.atrophy * _ATROPHY_AS_UM,
        "intraretinal": maps.intraretinal_um,
        "subretinal": maps.subretinal_um,
    }


def _rows_shown(retina: Retina) -> slice:
    """The same in every B-scan. All, if the layers may not be where the retina is."""
    (_, depth, ascans), spacing = retina.scan.pixels.shape, retina.scan.spacing
    if not (retina.quality.passed or retina.bscan_measurements):
        return slice(0, depth)
    top = retina.layers.ilm.min() - _ABOVE_ILM_UM / spacing.axial_um
    bottom = retina.layers.bm.max() + _BELOW_BM_UM / spacing.axial_um
    usual = ascans * spacing.lateral_um * _FRAME[1] / _FRAME[0] / _STRETCH / spacing.axial_um
    rows = min(round(max(bottom - top, usual)), depth)
    first = int(np.clip((top + bottom - rows) / 2, 0, depth - rows))
    return slice(first, first + rows)


def _most_telling(
    retina: Retina,
    marks: Mapping[str, NDArray[np.bool_]],
    heights_um: Mapping[str, Floats],
    front_heat: Floats | None,
) -> int:
    """The B-scan with signs and most fluid, else a suspect, the most salient, or the fovea's."""
    if (flagged := np.flatnonzero(marks["signs"])).size:
        fluid = (heights_um["intraretinal"] + heights_um["subretinal"])[flagged].sum(axis=1)
        return int(flagged[fluid.argmax() if fluid.any() else len(flagged) // 2])
    if marks["suspect"].any():
        return int(marks["suspect"].argmax())
    if front_heat is not None and front_heat.any():
        # A high power, so that one bright spot outweighs a faint wash.
        return int((front_heat**4).sum(axis=1).argmax())
    return int(np.clip(round(retina.fovea.bscan), 0, len(retina.scan.pixels) - 1))


def _kept(first: Sequence[int], marked: NDArray[np.bool_], most: int) -> list[int]:
    """The `first`, the ends of the marked runs with their neighbours, and an even spread."""
    count = len(marked)
    ends = [n for run in runs(marked) for n in (run.start - 1, run.start, run.stop - 1, run.stop)]
    chosen = list(dict.fromkeys([*first, *(n for n in ends if 0 <= n < count)]))[:most]
    others = np.setdiff1d(range(count), chosen)
    places = np.linspace(0, len(others) - 1, min(most - len(chosen), len(others)))
    return chosen + [int(others[round(place)]) for place in places]


def _outlines(
    retina: Retina, heights_um: Mapping[str, Floats], bscan: int, rows: slice
) -> tuple[dict[str, str], dict[str, str]]:
    """The layers and the lesions of one B-scan."""
    ilm, rpe, bm = (
        surface[bscan] for surface in (retina.layers.ilm, retina.layers.rpe, retina.layers.bm)
    )
    corner = np.array([0, rows.start]) - 0.5
    scale = np.divide(_FRAME, (len(bm), rows.stop - rows.start))

    def path(lines: Iterable[Floats], end: str = "z") -> str:
        """Each line is (points, 2), in A-scans and rows."""
        return "".join(_svg_line((line - corner) * scale) + end for line in lines)

    def along(surface: Floats, ascans: range = range(len(bm))) -> Floats:
        return np.column_stack([ascans, surface[ascans]])

    def bands(name: str, top: Floats, bottom: Floats) -> Iterator[Floats]:
        for run in runs(heights_um[name][bscan] > 0):
            yield np.concatenate([along(top, run), along(bottom, run)[::-1]])

    def pools(name: str, label: int) -> Iterable[Floats]:
        if not heights_um[name][bscan].any():
            return ()
        inside = np.pad(retina.lesions.fluid[bscan] == label, 1)
        return [np.asarray(line) - 1 for line in contour_generator(z=inside).lines(0.5)]

    bar = (bm + depth_um / retina.scan.spacing.axial_um for depth_um in _ATROPHY_BAR_UM)
    lesions = {
        "drusen": path(bands("drusen", rpe, bm)),
        "detachment": path(bands("detachment", rpe, bm)),
        "atrophy": path(bands("atrophy", *bar)),
        "intraretinal": path(pools("intraretinal", INTRARETINAL)),
        "subretinal": path(pools("subretinal", SUBRETINAL)),
    }
    layers = {"ILM": ilm, "RPE": rpe, "BM": bm}
    return (
        {name: path([along(surface)], end="") for name, surface in layers.items()},
        {name: outline for name, outline in lesions.items() if outline},
    )


def _svg_line(points: Floats) -> str:
    """In whole steps from point to point, which take the fewest characters."""
    shown = np.linspace(0, len(points) - 1, min(len(points), _MOST_POINTS)).round().astype(int)
    x, y, *steps = np.diff(np.rint(points[shown]).astype(int), axis=0, prepend=0).ravel().tolist()
    return f"M{x} {y}l{' '.join(map(str, steps))}".replace(" -", "-")
