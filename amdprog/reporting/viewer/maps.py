"""The viewer's maps. They lie as the fundus image does: in mm from the fovea, right and down."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO

import numpy as np
from PIL import Image, ImageColor

from amdprog.reporting.pages import COLOURS, data_uri
from amdprog.reporting.panels import en_face_grey, heat_png, jpeg
from amdprog.retina.analysis import Retina
from amdprog.retina.measurements import RINGS_MM, SIDES, Measurements
from amdprog.retina.resample import Floats
from amdprog.scans.scan import Eye

Zone = tuple[complex, float]
"""A place in mm, as right + down × i, and the number to write there."""

# Scales are fixed, so that any two visits can be compared.
_THICKNESS_UM = 150, 550
_THICKNESS_COLOURS = "#1b1464", "#1673b8", "#25a865", "#e8d52a", "#e8590c", "#c2185b", "#ffffff"
_FULL_COLOUR_UM = 150
_FAINTEST = 0.3
_BLANK = "#14181c"
_MOST_PIXELS = 384, 384


@dataclass(frozen=True)
class Map:
    """
    Attributes:
        image, heat: Data URIs, with a row for each B-scan.
        field: (3, 3). Takes a place in the image, as shares of its width and height, to mm.
        colours, ends: Its key: a run of colours, and what the two ends mean.
        empty: Whether it is a map of lesions, and there are none.
    """

    title: str
    image: str
    field: Floats
    colours: Sequence[str] = ()
    ends: tuple[str, str] | None = None
    zones: Sequence[Zone] = ()
    heat: str | None = None
    empty: bool = False


def field_of(retina: Retina) -> Floats:
    """As `Map.field`, for a map of the whole scan."""
    scan, fovea = retina.scan, retina.fovea
    bscans, _, ascans = scan.pixels.shape
    along = np.array([ascans, 0, -fovea.ascan - 0.5]) * scan.spacing.lateral_um / 1000
    across = np.array([0, bscans, -fovea.bscan - 0.5]) * (scan.spacing.bscan_um or 0) / 1000
    right, up = (across, along) if scan.vertical else (along, across)
    return np.array([right, -up, [0, 0, 1]])


def maps_of(retina: Retina, heights_um: Mapping[str, Floats], heat: Floats | None) -> list[Map]:
    """`heat` is (B-scans, A-scans), as each of the heights is."""
    field, passed = field_of(retina), retina.quality.passed
    front = jpeg(en_face_grey(retina), _MOST_PIXELS)
    title = (
        "En face" if retina.scan.order_known else "En face. The file does not say which way is up"
    )
    low, high = _THICKNESS_UM

    def lesions(words: str, *names: str) -> Map:
        image = _tinted({name: heights_um[name] for name in names})
        colours = _BLANK, COLOURS[names[0]]
        empty = passed and not any(heights_um[name].any() for name in names)
        return Map(words, image, field, colours, ("0", f"{_FULL_COLOUR_UM}"), empty=empty)

    return [
        Map(title, front, field, heat=None if heat is None else heat_png(heat)),
        Map(
            "Thickness, µm",
            shaded(heights_um["thickness"], _THICKNESS_UM, _THICKNESS_COLOURS),
            field,
            _THICKNESS_COLOURS,
            (f"{low}", f"{high}"),
            etdrs_zones(retina.measurements, retina.scan.eye) if passed else (),
        ),
        lesions("Drusen, µm", "drusen", "detachment", "atrophy"),
        lesions("Fluid, µm", "subretinal", "intraretinal"),
    ]


def etdrs_zones(measurements: Measurements, eye: Eye | None) -> list[Zone]:
    """The thickness in each zone that has one. A ring without any sides gives its mean."""
    nasal = -1 if eye == "OS" else 1
    towards = {"superior": -1j, "nasal": nasal, "inferior": 1j, "temporal": -nasal}
    zones = [(0j, measurements.thickness_centre_um)]
    for ring, diameters_mm in RINGS_MM.items():
        middle_mm = sum(diameters_mm) / 4
        sides = [
            (middle_mm * towards[side], getattr(measurements, f"thickness_{ring}_{side}_um"))
            for side in SIDES
        ]
        whole = [(middle_mm * (1 - 1j) / 2**0.5, getattr(measurements, f"thickness_{ring}_um"))]
        zones += sides if any(value for _, value in sides) else whole
    return [(place, value) for place, value in zones if value is not None]


def shaded(values: Floats, limits: tuple[float, float], colours: Sequence[str]) -> str:
    """A picture with the colours spread evenly between the limits, and clear where it has NaN."""
    count = 63
    stops = np.transpose([ImageColor.getrgb(colour) for colour in colours])
    levels = np.linspace(0, len(colours) - 1, count)
    palette = np.transpose([np.interp(levels, range(len(colours)), stop) for stop in stops])
    indices = np.nan_to_num(np.interp(values, limits, (0, count - 1)), nan=count)
    image = Image.fromarray(np.rint(indices).astype(np.uint8))
    image.putpalette(palette.astype(np.uint8).tobytes() + bytes(3))
    image.info["transparency"] = count
    return _png(image)


def _tinted(heights_um: Mapping[str, Floats]) -> str:
    """Each place in the colour of its highest lesion. Even the lowest can be seen."""
    stack = np.array(list(heights_um.values()))
    highest_um = stack.max(axis=0)
    strength = np.interp(highest_um, (0, _FULL_COLOUR_UM), (_FAINTEST, 1)).round(1) * (
        highest_um > 0
    )
    colours = np.array([ImageColor.getrgb(COLOURS[name]) for name in heights_um])
    blank = np.array(ImageColor.getrgb(_BLANK))
    pixels = blank + (colours[stack.argmax(axis=0)] - blank) * strength[..., None]
    return _png(Image.fromarray(pixels.astype(np.uint8)))


def _png(image: Image.Image) -> str:
    content = BytesIO()
    image.save(content, "PNG")
    return data_uri(content.getvalue())
