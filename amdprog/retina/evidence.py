"""What the network for layers and lesions sees in each B-scan.

`weights/layers.md` says how it was trained. A network that strides answers a little differently
when its input is moved or mirrored. So it is shown a window that moves with the retina, and always
the same way round.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.sparse import csr_array
from scipy.special import expit

from amdprog.retina import shipped
from amdprog.retina.image import ScaledImage, Volume
from amdprog.retina.resample import averaging, resizing
from amdprog.scans.scan import Surface

ROW_UM, COLUMN_UM = 4.0, 22.0
ROWS_PER_CELL, COLUMNS_PER_CELL = 4, 2
# The network halves its cells three times.
_BLOCK = 8
_STRIP_UM = 350
# The score of whatever lies outside the window.
_IMPOSSIBLE = -30.0

Network = Callable[[NDArray[np.float32]], list[NDArray[np.float32]]]
SHIPPED: Network = partial(shipped.run, "layers")


@dataclass(frozen=True)
class Evidence:
    """The network's answer. Its columns are about 22 µm wide, and its cells 16 × 44 µm.

    Attributes:
        tops_um: (B-scans,). The depth of the upper edge of each window.
        cell_um, column_um: The height of a cell, and the width of a column.
        ascans: (columns,). Where each column's centre lies among the scan's A-scans.
        scores: (ILM, RPE or BM; B-scans; cells; cells across). The log of the chance that the
            surface lies in the cell, less that of the likeliest cell above or below.
        offsets: (ILM, RPE or BM; B-scans; cells; columns). How many cells below the cell's centre
            the surface lies, if it is near.
        fluid: (intraretinal or subretinal; B-scans; half cells; columns). Log odds.
        disc, inverted, atrophy: (B-scans, columns). The chance that the column is on the optic
            disc, that it is upside down, and that it is atrophic.
    """

    tops_um: NDArray[np.float32]
    cell_um: float
    column_um: float
    ascans: NDArray[np.float64]
    scores: NDArray[np.float32]
    offsets: NDArray[np.float32]
    fluid: NDArray[np.float32]
    disc: Surface
    inverted: Surface
    atrophy: Surface

    @classmethod
    def of(cls, image: ScaledImage, network: Network = SHIPPED, *, second: bool = False) -> Self:
        """A `second` look is at the mirror image, in larger cells, so that it errs elsewhere."""
        zoom, (_, _, width) = 1.25 if second else 1.0, image.values.shape
        row_um, block = zoom * ROW_UM, _BLOCK * COLUMNS_PER_CELL
        columns = block * max(round(width * image.lateral_um / (zoom * COLUMN_UM) / block), 1)
        starts, stops = _windows(image)
        block = _BLOCK * ROWS_PER_CELL
        heights = block * np.ceil((stops - starts) * image.axial_um / row_um / block).astype(int)

        count, cells = len(starts), heights.max() // ROWS_PER_CELL
        scores = np.full((3, count, cells, columns // COLUMNS_PER_CELL), _IMPOSSIBLE, np.float32)
        offsets = np.zeros((3, count, cells, columns), np.float32)
        fluid = np.full((2, count, 2 * cells, columns), _IMPOSSIBLE, np.float32)
        kinds = np.zeros((3, count, columns), np.float32)
        # One B-scan at a time is as quick, and needs little memory.
        for index, (start, rows) in enumerate(zip(starts, heights, strict=True)):
            window = _window(image.values[index], start, rows, row_um / image.axial_um, columns)
            step = -1 if _leans_left(window) != second else 1
            answer = [part[0, ..., ::step] for part in network(window[None, None, :, ::step])]
            answer[0] -= answer[0].max(axis=1, keepdims=True)
            for whole, part in zip((scores, offsets, fluid, kinds), answer, strict=True):
                whole[:, index, : part.shape[1]] = part

        tops_um = image.top_um + (starts - 0.5) * image.axial_um
        ascans = (np.arange(columns) + 0.5) * image.ascans_per_column * width / columns - 0.5
        grid = ROWS_PER_CELL * row_um, image.lateral_um * width / columns, ascans
        return cls(tops_um.astype(np.float32), *grid, scores, offsets, fluid, *expit(kinds))


def _windows(image: ScaledImage) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The rows between which each B-scan's retina lies, with margins. A start may be negative."""
    _, rows, width = image.values.shape
    strips = resizing(width, max(round(width * image.lateral_um / _STRIP_UM), 1))
    size = 2 * round(25 / image.axial_um) + 1
    profiles = ndimage.uniform_filter1d(image.values @ strips.T, size, axis=1)
    dark, _ = _levels(profiles)
    profiles -= dark[:, None, None]
    peaks = profiles.max(axis=1, keepdims=True)
    # A strip in shadow holds only noise.
    peaks = np.maximum(peaks, 0.7 * np.median(peaks, axis=2, keepdims=True))
    tissue, bright = ((profiles >= share * peaks).any(axis=2) for share in (0.3, 0.65))
    first, last = tissue.argmax(axis=1), rows - bright[:, ::-1].argmax(axis=1)
    starts = first - round(90 / image.axial_um)
    stops = np.maximum(last + round(150 / image.axial_um), starts + round(600 / image.axial_um))
    return starts, np.minimum(stops, rows)


def _window(bscan: Volume, start: int, rows: int, step: float, columns: int) -> Volume:
    """`rows` rows of `step` pixels from the row `start`, normalised. Beyond the image it is 0."""
    down = _rows(rows, step)
    above, inside = max(-start, 0), bscan[max(start, 0) : start + down.shape[1]]
    if inside.shape[1] != columns:
        inside = np.ascontiguousarray((_columns(inside.shape[1], columns) @ inside.T).T)
    window = np.zeros((down.shape[1], columns), np.float32)
    window[above : above + len(inside)] = normalised(inside[None])[0]
    return np.asarray(down @ window)


@lru_cache(maxsize=64)
def _rows(rows: int, step: float) -> csr_array:
    centres = (np.arange(rows) + 0.5) * step - 0.5
    return averaging((centres,), np.array([step]), (int(np.ceil(rows * step)),))


@lru_cache(maxsize=16)
def _columns(width: int, columns: int) -> csr_array:
    return csr_array(resizing(width, columns))


def _leans_left(window: Volume) -> bool:
    """Any property that a mirror reverses would do."""
    half = window.shape[1] // 2
    return bool(window[:, :half].sum() > window[:, half:].sum())


def _levels(images: Volume) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The grey of each B-scan's background, and of its brightest layer."""
    ranked = np.sort(images[:, ::3].reshape(len(images), -1), axis=1)
    # Pure black may be padding, which is darker than the scanner's noise.
    black = np.minimum((ranked <= 0).sum(axis=1), ranked.shape[1] // 2)
    dark = ranked[np.arange(len(images)), black + (ranked.shape[1] - black) // 8]
    return dark, ranked[:, int(0.99 * ranked.shape[1])]


def normalised(images: Volume) -> Volume:
    """Each B-scan from 0 in its background to 1 in its brightest layer."""
    dark, bright = (level[:, None, None] for level in _levels(images))
    return np.asarray(np.clip((images - dark) / np.maximum(bright - dark, 4), -0.2, 1.5))
