"""Pictures as a viewer exports them: the B-scan beside a fundus image, over a strip of text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from amdprog.scans import geometry
from amdprog.scans.display import luma, without_colour
from amdprog.scans.intensity import grey_levels
from amdprog.scans.source import Content, Order, sampled

Grey = NDArray[np.float32]

_SMALLEST_SIDE = 64
_NARROWEST_PANEL = 0.15
_SEAM_REACH = 24
# In grey levels.
_FLAT, _SEAM_STEP, _RETINA_CONTRAST = 6, 15, 40
_STILL_CHANGE, _STILL_RATIO = 1.5, 5
_FEWEST_FOR_MARKER = 5


def bscans_in(pictures: Sequence[NDArray[Any]]) -> Content:
    """The grey B-scans in pictures of one size, each (rows, columns) or (rows, columns, 3)."""
    picks = sampled(len(pictures))
    sample = np.stack([luma(pictures[index]) for index in picks])
    sample = grey_levels(sample).astype(np.float32)
    columns = _panels(sample)
    if columns is None:
        return Content(np.stack([without_colour(picture) for picture in pictures]))
    fundus, bscan = columns
    rows = _rows_without_strips(sample[len(sample) // 2], columns)
    pixels = np.stack([without_colour(picture[rows, bscan]) for picture in pictures])
    note = (
        f"the B-scan ({pixels.shape[2]} × {pixels.shape[1]} pixels) was cut out from beside "
        "a fundus image"
    )
    return Content(pixels, order=_marked_order(sample[:, rows, fundus], picks), notes=(note,))


def _panels(sample: Grey) -> tuple[slice, slice] | None:
    """The columns of the fundus image and of the B-scan, if the pictures show both."""
    if min(sample.shape[1:]) < _SMALLEST_SIDE:
        return None
    picture = sample[len(sample) // 2]
    if len(sample) > 1:
        # One fundus image serves a whole raster, so only the B-scan changes.
        change = np.median(np.abs(np.diff(sample, axis=0)).mean(axis=1), axis=0)
        fundus, bscan = sorted(_sides(picture, change), key=lambda side: change[side].mean())
        still, moving = np.median(change[fundus]), np.median(change[bscan])
        if still < min(_STILL_CHANGE, moving / _STILL_RATIO) and _is_filled(
            picture[:, fundus], 0.3
        ):
            return fundus, bscan
    sides = _sides(picture, np.median(picture, axis=0))
    for fundus, bscan in (sides, sides[::-1]):
        panels = picture[_rows_without_strips(picture, (fundus, bscan))]
        if _looks_like_both(panels, fundus, bscan, seam=sides[0].stop):
            return fundus, bscan
    return None


def _sides(picture: Grey, profile: Grey) -> tuple[slice, slice]:
    """Cut where a profile across the picture steps most, or at a straight edge nearby."""
    width = len(profile)
    margin = int(_NARROWEST_PANEL * width)
    cuts = np.arange(margin, width - margin)
    before = np.cumsum(profile - profile.mean())[cuts - 1]
    rough = int(cuts[np.argmax(before**2 / (cuts * (width - cuts)))])
    near = cuts[np.abs(cuts - rough) <= _SEAM_REACH]
    edge = int(max(near, key=lambda cut: _step(picture, cut)))
    # A follow-up's fundus image is rotated to match the first visit's, and has no such edge.
    seam = edge if _step(picture, edge) > _SEAM_STEP else rough
    return slice(0, seam), slice(seam, width)


def _step(picture: Grey, column: int) -> float:
    """The edge just before a column, in a typical row. A thin line has two sides, and is none."""
    window = picture[:, column - 6 : column + 6]
    sharp = np.abs(window[:, 6] - window[:, 5])
    lasting = np.abs(np.median(window[:, 6:], axis=1) - np.median(window[:, :6], axis=1))
    return float(np.median(np.minimum(sharp, lasting)))


def _looks_like_both(picture: Grey, fundus: slice, bscan: slice, seam: int) -> bool:
    """For want of a second picture: a filled square meets a retina at a straight edge."""
    square, retina = picture[:, fundus], picture[:, bscan]
    return bool(
        0.6 < square.shape[1] / len(picture) < 1.4
        and _step(picture, seam) > _SEAM_STEP
        and _is_filled(square, 0.65)
        and _band_contrast(retina) > max(_RETINA_CONTRAST, 1.3 * _band_contrast(square))
    )


def _is_filled(panel: Grey, share: float) -> bool:
    """Whether this share of it is neither black nor white, and it is no plain border."""
    grey = (panel > 25) & (panel < 235)
    usual = np.abs(panel - np.median(panel)) <= 1
    return bool(grey.mean() > share and usual[grey].mean() < 0.5)


def _band_contrast(panel: Grey) -> float:
    """How far the most striking band of a typical column stands out, be it bright or dark."""
    smooth = ndimage.uniform_filter(panel[:, ::4], (9, 3))
    low, middle, high = np.percentile(smooth, (2, 50, 98), axis=0)
    return float(np.median(np.abs(high + low - 2 * middle)))


def _rows_without_strips(picture: Grey, panels: tuple[slice, slice]) -> slice:
    """A strip runs under or over both panels, in one colour but for its text."""

    def strip(rows: Grey) -> int:
        plain = np.abs(rows - np.median(rows[0])) <= _FLAT
        share = np.min([plain[:, panel].mean(axis=1) for panel in panels], axis=0)
        is_plain, is_image = share > 0.8, share < 0.2
        inner = int(np.argmax(ndimage.minimum_filter1d(is_image, 9, origin=-4)))
        return int(np.flatnonzero(is_plain[:inner]).max(initial=-1)) + 1 if is_plain[0] else 0

    top, bottom = strip(picture), strip(picture[::-1])
    return slice(top, len(picture) - bottom) if top + bottom < len(picture) / 3 else slice(None)


def _marked_order(fundus: Grey, numbers: NDArray[np.intp]) -> Order:
    """From the line or arrow that marks each B-scan on (pictures, rows, columns), if one does."""
    if len(fundus) < _FEWEST_FOR_MARKER:
        return Order()
    marks = ndimage.gaussian_filter(np.abs(fundus - np.median(fundus, axis=0)), (0, 3, 3))
    _, height, width = marks.shape
    marks[:, : height // 12, : width // 6] = 0  # The picture's number.
    places = np.array([np.unravel_index(mark.argmax(), mark.shape) for mark in marks])
    down, right = (_steady_step(numbers, place, least=height / 5) for place in places.T)
    if bool(down) == bool(right):
        return Order()
    return geometry.order_of(1, 0, down) if down else geometry.order_of(0, -1, right)


def _steady_step(numbers: NDArray[np.intp], places: NDArray[np.intp], least: float) -> float:
    """From one picture to the next, for places that move evenly and far enough; else 0."""
    step, start = np.polyfit(numbers, places, 1)
    steady = np.abs(start + step * numbers - places).max() < np.ptp(places) / 20
    return float(step) if steady and np.ptp(places) > least else 0
