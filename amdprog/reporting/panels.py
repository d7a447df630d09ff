"""One still picture of a scan with its overlays. A whole scan goes into a page by `viewer`.

A `Panel` says what to show. It is drawn into a figure by `draw`, and into a page by `embedded` and
the macro in panels.html.
"""

from dataclasses import dataclass
from io import BytesIO
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from amdprog.params import CropParams
from amdprog.reporting.pages import COLOURS, data_uri
from amdprog.retina.analysis import Retina
from amdprog.retina.crop import Crop, field_pitch_um, fovea_position
from amdprog.retina.enface import projection
from amdprog.retina.resample import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.image import AxesImage

_ABOVE_ILM_UM, _BELOW_BM_UM = 120, 280
_CROSS_MM = 0.12
# Width and height on a page. The browser stretches each picture to its frame.
_MOST_PIXELS = 640, 320
_MOST_HEAT_PIXELS = 256, 160
_MOST_POINTS = 128
# Red through to yellow, and clear at the foot so that faint evidence hides nothing.
_HEAT_RGBA = np.column_stack(
    [
        np.interp(np.linspace(0, 1, 48), (0, 0.12, 0.5, 1), channel)
        for channel in ((230, 230, 255, 255), (30, 30, 100, 225), (40, 40, 0, 30), (0, 0, 115, 165))
    ]
).astype(np.uint8)


@dataclass(frozen=True)
class Line:
    """`name` is a key of `COLOURS`. `right` and `down` are shares of the picture's sides."""

    name: str
    right: Floats
    down: Floats


@dataclass(frozen=True)
class Embedded:
    """A panel as a page holds it, which is small enough to keep hundreds.

    Attributes:
        image, heat: Data URIs.
        lines: For each, a colour and its SVG points in percent of the picture's sides.
    """

    title: str
    image: str
    heat: str | None
    lines: tuple[tuple[str, str], ...]
    width_mm: float
    height_mm: float


@dataclass(frozen=True)
class Panel:
    """A picture under its overlays.

    Attributes:
        pixels: (rows, columns) or (rows, columns, RGB), from 0 to 255, with the top row first.
        heat: Saliency from 0 to 1, on any grid that covers the same area.
    """

    pixels: NDArray[Any]
    title: str = ""
    width_mm: float = 1
    height_mm: float = 1
    lines: tuple[Line, ...] = ()
    heat: Floats | None = None

    def draw(self, axes: "Axes") -> "AxesImage":
        """Fill the axes, whose units become mm from the top left. Returns the lowest image."""
        area: Any = {"extent": (0, self.width_mm, self.height_mm, 0), "aspect": "auto"}
        image = axes.imshow(self.pixels, cmap="gray", vmin=0, vmax=255, **area)
        if self.heat is not None:
            axes.imshow(_HEAT_RGBA[_heat_levels(self.heat)], **area)
        for line in self.lines:
            x, y = line.right * self.width_mm, line.down * self.height_mm
            axes.plot(x, y, COLOURS[line.name], lw=0.8, label=line.name, scalex=False, scaley=False)
        axes.set_title(self.title)
        return image

    def embedded(self) -> Embedded:
        heat = None if self.heat is None else heat_png(self.heat)
        lines = tuple((COLOURS[line.name], _points(line)) for line in self.lines)
        return Embedded(self.title, jpeg(self.pixels), heat, lines, self.width_mm, self.height_mm)


def bscan_panel(retina: Retina, bscan: int, label: str = "") -> Panel:
    """A B-scan under its layers.

    Every B-scan of a scan shows the same rows, so that neighbours can be compared.
    """
    rows, spacing, layers = _rows_shown(retina), retina.scan.spacing, retina.layers
    pixels = retina.scan.pixels[bscan, rows]
    depth, ascans = pixels.shape
    surfaces = {"ILM": layers.ilm, "RPE": layers.rpe, "BM": layers.bm}
    return Panel(
        pixels,
        f"{label} {number_in_file(retina, bscan)}".strip(),
        ascans * spacing.lateral_um / 1000,
        depth * spacing.axial_um / 1000,
        tuple(_surface(name, at[bscan] - rows.start, depth) for name, at in surfaces.items()),
    )


def en_face_panel(retina: Retina, settings: CropParams, title: str = "") -> Panel:
    """The outer bands under the vessels' shadows, with the crop's square and the fovea's cross.

    Superior is on top.
    """
    pixels = en_face_grey(retina)
    field_mm = pixels.shape * field_pitch_um(retina.scan) / 1000
    centre = (fovea_position(retina) + 0.5) / pixels.shape
    shapes_mm = [np.array([[-1, -1], [-1, 1], [1, 1], [1, -1], [-1, -1]]) * settings.width_mm / 2]
    if retina.fovea.found:
        shapes_mm.append(np.array([[0, -1], [0, 1], [0, 0], [-1, 0], [1, 0]]) * _CROSS_MM)
    shapes = ((centre + shape_mm / field_mm).T for shape_mm in shapes_mm)
    lines = tuple(Line("crop", right, 1 - up) for up, right in shapes)
    return Panel(pixels[::-1], title, field_mm[1], field_mm[0], lines)


def en_face_grey(retina: Retina) -> Floats:
    """(B-scans, A-scans), from 0 to 255."""
    grey = projection(retina, retina.layers.rpe, (-50.0, 20.0))
    low, high = np.percentile(grey, [0.5, 99.9])
    return np.asarray(255 * np.clip((grey - low) / max(high - low, 1), 0, 1))


def crop_panel(crop: Crop, bscan: int, settings: CropParams) -> Panel:
    """A slice of the crop, with the upper and the lower edge of its mask."""
    mask, rows = crop.mask[bscan], crop.mask.shape[1]
    top, bottom = mask.argmax(axis=0), rows - mask[::-1].argmax(axis=0)
    edges = (np.where(mask.any(axis=0), edge, rows) - 0.5 for edge in (top, bottom))
    return Panel(
        crop.volume[bscan],
        f"Crop and mask: slice {bscan + 1} of {len(crop.volume)}",
        settings.width_mm,
        settings.depth_um / 1000,
        tuple(_surface("crop", edge, rows) for edge in edges),
    )


def least_regular_bscan(retina: Retina) -> int:
    """The B-scan whose layers stand out most from both neighbours', as a faulty one's do."""
    layers = retina.layers
    heights = np.pad(
        [layers.bm - layers.ilm, layers.bm - layers.rpe], ((0, 0), (1, 1), (0, 0)), "edge"
    )
    median = np.median([heights[:, :-2], heights[:, 1:-1], heights[:, 2:]], axis=0)
    return int(np.square(heights[:, 1:-1] - median).mean(axis=(0, 2)).argmax())


def number_in_file(retina: Retina, bscan: int) -> str:
    """A B-scan's place as the user's own viewer counts it."""
    count = len(retina.scan.pixels)
    return f"{count - bscan if retina.scan.bscans_reversed else bscan + 1} of {count}"


def bscan_numbered(retina: Retina, number: int) -> int:
    """The index of the B-scan that has this number in the file."""
    return len(retina.scan.pixels) - number if retina.scan.bscans_reversed else number - 1


def _rows_shown(retina: Retina) -> slice:
    """All, if the scan failed: its layers may then not be where the retina is."""
    if not retina.quality.passed:
        return slice(0, None)
    layers, axial_um = retina.layers, retina.scan.spacing.axial_um
    top = int(layers.ilm.min() - _ABOVE_ILM_UM / axial_um)
    return slice(max(top, 0), int(layers.bm.max() + _BELOW_BM_UM / axial_um))


def _surface(name: str, rows: Floats, depth: int) -> Line:
    return Line(name, (np.arange(len(rows)) + 0.5) / len(rows), (rows + 0.5) / depth)


def _points(line: Line) -> str:
    shown = np.unique(np.linspace(0, len(line.right) - 1, _MOST_POINTS).round().astype(int))
    return " ".join(f"{100 * line.right[n]:.1f},{100 * line.down[n]:.1f}" for n in shown)


def _shrunk(values: NDArray[Any], most: tuple[int, int]) -> Image.Image:
    image = Image.fromarray(np.ascontiguousarray(values))
    size = min(image.width, most[0]), min(image.height, most[1])
    return image.resize(size, Image.Resampling.BILINEAR)


def jpeg(pixels: NDArray[Any], most: tuple[int, int] = _MOST_PIXELS) -> str:
    content, image = BytesIO(), _shrunk(pixels.clip(0, 255).astype(np.uint8), most)
    # A coarse scan is much enlarged, and JPEG's ripples with it.
    quality = 95 if image.width < _MOST_PIXELS[0] / 2 else 78
    image.save(content, "JPEG", quality=quality, subsampling=0, optimize=True)
    return data_uri(content.getvalue(), "image/jpeg")


def _heat_levels(heat: Floats) -> NDArray[np.uint8]:
    shares = np.asarray(_shrunk(heat.astype(np.float32), _MOST_HEAT_PIXELS)).clip(0, 1)
    levels: NDArray[np.uint8] = np.rint(shares * (len(_HEAT_RGBA) - 1)).astype(np.uint8)
    return levels


def heat_png(heat: Floats) -> str:
    content, image = BytesIO(), Image.fromarray(_heat_levels(heat))
    image.putpalette(_HEAT_RGBA.tobytes(), "RGBA")
    image.save(content, "PNG")
    return data_uri(content.getvalue())
