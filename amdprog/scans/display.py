"""Whether a general-purpose file holds B-scans as a scanner displays them.

A vendor's format says what its numbers mean. A TIFF, NIfTI or DICOM holds whatever a script or
a viewer put there, so only the values can tell.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from amdprog.errors import InputError
from amdprog.scans.axes import may_be_reoriented
from amdprog.scans.intensity import grey_levels, heidelberg_display, negative
from amdprog.scans.source import Content, sampled

# On a logarithmic scale the whole retina is bright: 250 µm and more of each A-scan. In linear
# values only the RPE and the nerve fibres are: about 50 µm, or 100 µm as amplitudes.
# One B-scan varies more than a volume's median does, so it gets more of the doubt.
_BRIGHT_FROM_PEAK = 0.3
_LINEAR_BELOW_UM, _LINEAR_BELOW_UM_SINGLE, _LINEAR_BELOW_SHARE = 125, 75, 0.1
# Spectralis reflectivities: the range of the RPE's, and the most for the background.
_HEIDELBERG_PEAK, _HEIDELBERG_BACKGROUND = (0.1, 1), 0.002

# With coarser steps, the RPE itself is a thin bright line, and the gap above it a dark one.
_LINES_SHOW_UP_TO_UM = 5
_WHITE, _LINE_CONTRAST, _LINE_ROWS = 220, 40, 4
_LINE_SPAN, _LINE_SPAN_SINGLE = 0.2, 0.4

# A dark line lies this far, and this share, below what is above and under it.
_DARK_CONTRAST, _DARK_SHARE = 60, 0.55
# A slit of fluid can look the same in part of a B-scan.
_DARK_SPAN, _DARK_SPAN_SINGLE = 0.3, 0.55
_FLAT_CONTRAST = 20
# In columns: runs that speckle does not make. Noise that is clipped at black makes the longest.
_DARK_RUN, _FLAT_RUN, _BLACK_RUN = 24, 8, 48

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# In grey levels: how far from grey a tint may take black and white, and a pixel from the tint.
_TINT_AT_BLACK, _TINT_AT_WHITE, _NOISE = 25, 70, 14
_NEARLY_WHITE = 195
_SCALE_SHARE_OF_PIXELS, _LINES_SHARE_OF_ASCANS = 0.08, 0.05

_MOST_LABELS = 20
# As shares of the span from the darkest tissue to white.
_NEGATIVE_CONTRAST, _NEGATIVE_DARK, _NEGATIVE_MIDDLE = 0.25, 0.17, 0.6
_BAND_FROM_PEAK, _OUTSIDE_UM, _UPSIDE_DOWN_SHARE = 0.4, (20, 100), 0.7

_INVERTED = "the B-scans were dark on white, and were inverted"
_TURNED = "the header and the image show that the bottom row is stored first, so it was turned"


def as_displayed(content: Content, axial_um: float) -> Content:
    """The content in 8-bit grey levels, converted if that can be done exactly, else refused."""
    if content.from_device:
        return replace(content, pixels=grey_levels(content.pixels))
    single = len(content.pixels) == 1
    if _is_mask(_sample(content)):
        raise InputError(
            "it holds a few whole numbers in large patches, so it is a segmentation mask and not "
            "a scan. Give the B-scans that the mask was drawn on."
        )
    if np.mean([_is_dark_on_white(bscan) for bscan in _sample(content)]) > 0.5:
        content = _changed(content, negative(content.pixels), _INVERTED)
    if may_be_reoriented(content) and _is_upside_down(_sample(content), axial_um):
        bscans, depth, ascans = content.placements
        content = replace(content, placements=(bscans, depth.flipped(), ascans))
        content = _changed(content, content.pixels[:, ::-1], _TURNED)
    sample = _sample(content)

    background, peak, share = np.median([_brightness(bscan) for bscan in sample], axis=0)
    limit_um = _LINEAR_BELOW_UM_SINGLE if single else _LINEAR_BELOW_UM
    if 0 < share < min(_LINEAR_BELOW_SHARE, limit_um / (sample.shape[1] * axial_um)):
        least, most = _HEIDELBERG_PEAK
        if 0 <= background < _HEIDELBERG_BACKGROUND and least <= peak <= most and _fits(sample):
            pixels = np.stack([heidelberg_display(bscan.astype("f4")) for bscan in content.pixels])
            note = "linear values were put on the logarithmic grey scale of Spectralis exports"
            return _changed(content, pixels, note)
        raise InputError(
            "its pixels look like linear values or blood flow: only a thin band is bright, not the "
            "whole retina. Save the structural B-scans on the logarithmic grey scale that the "
            "scanner displays, or give the scanner's own export."
        )

    pixels = grey_levels(content.pixels)
    _refuse_drawn_lines(pixels[sampled(len(pixels))], axial_um)
    return replace(content, pixels=pixels)


def _changed(content: Content, pixels: NDArray[Any], note: str) -> Content:
    return replace(content, pixels=pixels, notes=(*content.notes, note))


def _sample(content: Content) -> NDArray[np.float64]:
    """Every fourth A-scan of a few B-scans, with missing values as 0."""
    sample = content.pixels[sampled(len(content.pixels)), :, ::4].astype(np.float64)
    return np.where(np.abs(sample) < 1e30, sample, 0)


def _is_mask(sample: NDArray[np.float64]) -> bool:
    labels = sample.min() >= 0 and 0 < sample.max() <= _MOST_LABELS and not (sample % 1).any()
    return bool(labels and (sample[:, 1:] == sample[:, :-1]).mean() > 0.9)


def _is_dark_on_white(bscan: NDArray[np.float64]) -> bool:
    """A B-scan has a large dark vitreous even within a white border. Its negative has none."""
    smooth = ndimage.uniform_filter(bscan, (3, 5))
    darkest, dark, middle, white = np.percentile(smooth, (0.5, 10, 50, 99))
    span, top = white - darkest, np.median(smooth[: len(smooth) // 8 + 1])
    return bool(
        span > _NEGATIVE_CONTRAST * abs(white)
        and dark - darkest > _NEGATIVE_DARK * span
        and min(middle, top) - darkest > _NEGATIVE_MIDDLE * span
    )


def _is_upside_down(sample: NDArray[np.float64], axial_um: float) -> bool:
    """The retina's bright band ends at once towards the vitreous, and fades through the choroid."""
    near, far = (max(round(reach_um / axial_um), 1) for reach_um in _OUTSIDE_UM)
    smooth = ndimage.uniform_filter(sample, (1, near, 5))
    level = smooth - np.percentile(smooth, 10, axis=1, keepdims=True)
    rows = np.arange(sample.shape[1])[:, None]
    bright = level > _BAND_FROM_PEAK * level.max(axis=1, keepdims=True)

    def fading(way: int) -> NDArray[np.float64]:
        """How much brighter it is just outside the band than far from it."""
        distance = bright[:, ::way].argmax(axis=1, keepdims=True) - rows
        beside, beyond = (distance >= near) & (distance <= far), distance > far
        means = [
            (level[:, ::way] * part).sum(axis=1) / part.sum(axis=1) for part in (beside, beyond)
        ]
        return np.asarray(means[0] - means[1])

    with np.errstate(invalid="ignore"):  # An A-scan with no room on one side counts as upright.
        return bool((fading(1) > fading(-1)).mean() > _UPSIDE_DOWN_SHARE)


def _brightness(bscan: NDArray[np.float64]) -> tuple[float, float, float]:
    """The background, a typical A-scan's peak, and the share of pixels that are bright."""
    background, peak = np.percentile(bscan, 25), np.median(bscan.max(axis=0))
    share = (bscan > background + _BRIGHT_FROM_PEAK * (peak - background)).mean()
    return float(background), float(peak), float(share)


def _fits(reflectivity: NDArray[np.float64]) -> bool:
    """Heidelberg's values end at 1, and are fine enough to hold the vitreous's faint signal."""
    faint = (reflectivity > 0) & (reflectivity < _HEIDELBERG_BACKGROUND)
    beyond = (reflectivity > 1.001) & (reflectivity < 1.99)
    return bool(faint.mean() > 0.05 and not beyond.any() and np.percentile(reflectivity, 90) < 0.1)


def _refuse_drawn_lines(sample: NDArray[np.uint8], axial_um: float) -> None:
    def second_widest(span: Callable[[NDArray[np.uint8]], float]) -> float:
        """A grader may have drawn on only a part of the volume."""
        return min(sorted(map(span, sample))[-2:])

    single = len(sample) == 1
    if axial_um <= _LINES_SHOW_UP_TO_UM:
        if second_widest(_dark_line_span) > (_DARK_SPAN_SINGLE if single else _DARK_SPAN):
            raise _drawn_lines("black")
        # The median, as a few B-scans of a bright scan have a white RPE.
        white = np.median([_white_line_span(bscan) for bscan in sample])
        if white > (_LINE_SPAN_SINGLE if single else _LINE_SPAN):
            raise _drawn_lines("white")
    if second_widest(_flat_line_span) > _LINE_SPAN:
        raise _drawn_lines("grey or black")


def _white_line_span(bscan: NDArray[np.uint8]) -> float:
    """The share of the width that the longest thin white line crosses. A frame is straight."""
    ridge = bscan - _opening(bscan)
    spans = (
        columns.stop - columns.start
        for rows, columns in _runs((bscan >= _WHITE) & (ridge >= _LINE_CONTRAST), _LINE_ROWS)
        if rows.stop - rows.start > _LINE_ROWS and rows.start > 0 and rows.stop < len(bscan)
    )
    return float(max(spans, default=0) / bscan.shape[1])


def _dark_line_span(bscan: NDArray[np.uint8]) -> float:
    """The share of the width under thin dark lines in bright tissue."""
    around = ~_opening(~bscan)
    dark = (around - bscan >= _DARK_CONTRAST) & (bscan <= _DARK_SHARE * around)
    return _share_crossed(dark, _DARK_RUN)


def _flat_line_span(bscan: NDArray[np.uint8]) -> float:
    """The same for thin lines of exactly one grey level, wherever they lie."""
    ridge, valley = bscan - _opening(bscan), ~bscan - _opening(~bscan)
    thin = (np.maximum(ridge, valley) >= _FLAT_CONTRAST) & (bscan < _WHITE)
    repeated = thin[:, 1:] & thin[:, :-1] & (bscan[:, 1:] == bscan[:, :-1])
    counts = np.bincount(bscan[:, 1:][repeated], minlength=256)
    grey = 1 + np.argmax((counts - ndimage.median_filter(counts, 9))[1:])
    return max(
        _share_crossed(thin & (bscan == grey), _FLAT_RUN),
        _share_crossed(thin & (bscan == 0), _BLACK_RUN),
    )


def _share_crossed(marked: NDArray[np.bool_], shortest: int) -> float:
    """The share of columns that a long run of marks crosses. A frame or a ruler is none."""
    crossed = np.zeros(marked.shape[1], bool)
    for rows, columns in _runs(marked, shortest):
        length = columns.stop - columns.start
        is_ruled = rows.stop - rows.start <= _LINE_ROWS and length > _LINE_SPAN * len(crossed)
        if length >= shortest and not is_ruled and rows.start > 0 and rows.stop < len(marked):
            crossed[columns] = True
    return float(crossed.mean())


def _opening(bscan: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """The B-scan without thin bright lines, as by `ndimage.grey_opening` but ten times quicker."""
    rows, reach = len(bscan), _LINE_ROWS // 2
    for extreme in (np.minimum, np.maximum):
        padded = bscan[np.arange(-reach, rows + reach).clip(0, rows - 1)]
        bscan = reduce(extreme, (padded[row : row + rows] for row in range(_LINE_ROWS + 1)))
    return bscan


def _runs(marked: NDArray[np.bool_], fewest: int) -> list[tuple[slice, ...]]:
    """The rows and columns of each connected run that has at least so many marks."""
    labels, _ = ndimage.label(marked, np.ones((3, 3)))
    large = np.flatnonzero(np.bincount(labels[marked]) >= fewest)
    boxes = ndimage.find_objects(labels, large[-1]) if large.size else []
    return [boxes[label - 1] for label in large]


def luma(picture: NDArray[Any]) -> NDArray[Any]:
    """A picture's brightness, whatever its colours."""
    return picture if picture.ndim == 2 else (picture @ _LUMA + 0.5).astype(np.uint8)


def without_colour(rgb: NDArray[Any]) -> NDArray[Any]:
    """(depth, A-scans) grey levels from 8-bit (depth, A-scans, 3). A grey picture is kept.

    Raises:
        InputError: If the colour carries the signal, or hides some of the retina.
    """
    if rgb.ndim == 2:
        return rgb
    red, green, blue = np.moveaxis(rgb, -1, 0)
    if np.array_equal(red, green) and np.array_equal(red, blue):
        return rgb[..., 0]
    grey: NDArray[np.float32] = rgb @ _LUMA
    chroma = np.stack([red - grey, blue - grey], axis=-1)

    # A tint grows evenly with brightness. Averaging along the rows removes noise, and not lines.
    centred = grey - grey.mean()
    slope = np.tensordot(centred, chroma, 2) / max(float(np.square(centred).sum()), 1)
    black = chroma.mean(axis=(0, 1)) - slope * grey.mean()
    rest = ndimage.uniform_filter1d(chroma - black - grey[..., None] * slope, 5, axis=1)
    marked = np.linalg.norm(rest, axis=-1) > _NOISE
    marked &= rgb.min(axis=-1) < _NEARLY_WHITE  # There a tint is clipped, and so uneven.
    if (
        marked.mean() > _SCALE_SHARE_OF_PIXELS
        or np.linalg.norm(black) > _TINT_AT_BLACK
        or np.linalg.norm(black + 255 * slope) > _TINT_AT_WHITE
    ):
        raise InputError(
            "its pictures are in false colour, or have colour laid over them. "
            "Export the B-scans in grey scale, with nothing drawn on them."
        )
    if (marked & _near_tissue(grey, marked)).any(axis=0).mean() > _LINES_SHARE_OF_ASCANS:
        raise _drawn_lines("coloured")
    return (grey + 0.5).astype(np.uint8)


def _drawn_lines(kind: str) -> InputError:
    return InputError(
        f"its pictures have {kind} lines or marks drawn on them, such as a segmentation. "
        "Export the B-scans alone, in grey scale, with nothing drawn on them."
    )


def _near_tissue(grey: NDArray[np.float32], marked: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """A label or a scale bar on the dark background hides nothing."""
    background = np.percentile(grey, 25)
    around = ndimage.uniform_filter1d(
        np.where(marked, background, grey), len(grey) // 10 | 1, axis=0
    )
    near: NDArray[np.bool_] = around - background > 0.25 * (np.percentile(around, 99) - background)
    return near
