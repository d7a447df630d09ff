"""Flattening, area averaging and filters. Positions are in pixels, with centres at whole numbers.

A filter along one axis is a matrix: on small images a product is far quicker than a convolution.
"""

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.sparse import csr_array

Floats = NDArray[np.floating]

Matrix = NDArray[np.float32]
"""(outputs, inputs). It is cached, so it must not be changed."""

_BLOCK_ROWS = 32


def filtered(matrix: Matrix, values: NDArray[np.float32]) -> NDArray[np.float32]:
    """`matrix @ values`, without multiplying the zeros far from the matrix's diagonal."""
    product = np.empty((*values.shape[:-2], len(matrix), values.shape[-1]), np.float32)
    for first in range(0, len(matrix), _BLOCK_ROWS):
        rows = slice(first, first + _BLOCK_ROWS)
        used = np.flatnonzero(matrix[rows].any(axis=0))
        band = slice(used[0], used[-1] + 1)
        np.matmul(matrix[rows, band], values[..., band, :], out=product[..., rows, :])
    return product


def percentile(values: Floats, percent: float) -> float:
    """`np.nanpercentile` of all the values, several times quicker for one B-scan's pixels."""
    ranked = np.sort(values, axis=None)
    last = int(np.count_nonzero(~np.isnan(ranked))) - 1  # NaN sorts last.
    below, share = divmod(last * percent / 100, 1)
    low, high = ranked[int(below)], ranked[min(int(below) + 1, last)]
    return float(low + share * (high - low))


def shift_columns(
    columns: NDArray[np.uint8] | Floats, starts: Floats, rows: int, fill: float
) -> NDArray[np.float32]:
    """Read `rows` rows of each column from its own start, interpolating linearly.

    `columns` is (B-scans, A-scans, depth), `starts` (B-scans, A-scans) and the result
    (B-scans, A-scans, rows). Above and below a column lies `fill`.
    """
    bscans, ascans, depth = columns.shape
    starts = np.clip(starts, -rows - 1, depth)
    whole = np.floor(starts).astype(np.intp)
    above, below = max(0, -whole.min()), max(0, whole.max() + rows + 1 - depth)
    padded = np.full((bscans, ascans, above + depth + below), fill, columns.dtype)
    padded[..., above : above + depth] = columns
    b, a = np.ogrid[:bscans, :ascans]
    windows = sliding_window_view(padded, rows + 1, axis=2)[b, a, whole + above]
    shifted: NDArray[np.float32] = np.subtract(
        windows[..., 1:], windows[..., :-1], dtype=np.float32
    )
    shifted *= (starts - whole).astype(np.float32)[..., None]
    shifted += windows[..., :-1]
    return shifted


def averaging(centres: tuple[Floats, ...], widths: Floats, shape: tuple[int, ...]) -> csr_array:
    """The (boxes, pixels) matrix that averages a raveled image of `shape` over boxes.

    `centres` holds one array for each axis, and `widths` one number. A box is never narrower than
    a pixel, which makes this area averaging where it shrinks an image and linear interpolation
    where it enlarges one. Beyond the image lie its edge values.
    """
    boxes = centres[0].size
    pixels, weights = np.zeros((boxes, 1), np.intp), np.ones((boxes, 1))
    for along, width, size in zip(centres, np.maximum(widths, 1), shape, strict=True):
        start = along.reshape(-1, 1) + 0.5 - width / 2
        touched = np.floor(start).astype(np.intp) + np.arange(int(np.ceil(width)) + 1)
        overlap = np.minimum(touched + 1, start + width) - np.maximum(touched, start)
        pixels = (pixels[..., None] * size + touched.clip(0, size - 1)[:, None]).reshape(boxes, -1)
        weights = (weights[..., None] * overlap.clip(0)[:, None] / width).reshape(boxes, -1)
    return csr_array(
        (weights.ravel(), pixels.ravel(), np.arange(boxes + 1) * pixels.shape[1]),
        shape=(boxes, int(np.prod(shape))),
        dtype=np.float32,
    )


@lru_cache(maxsize=64)
def gaussian(size: int, sigma: float) -> Matrix:
    """A Gaussian blur that averages only what lies within the axis."""
    distances = np.abs(np.arange(size) - np.arange(size)[:, None]) / sigma
    weights = np.exp(-(np.minimum(distances, 3) ** 2) / 2) * (distances < 3)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


@lru_cache(maxsize=64)
def window(size: int, start: float, stop: float) -> Matrix:
    """The mean from `start` to `stop` cells past each cell's centre. The end cells never end."""
    borders = np.r_[-np.inf, np.arange(1, size) - 0.5, np.inf] - np.arange(size)[:, None]
    return np.asarray(np.diff(np.clip(borders, start, stop)) / (stop - start), np.float32)


@lru_cache(maxsize=64)
def resizing(size: int, new_size: int) -> Matrix:
    """Area averaging where it shrinks the axis, and linear interpolation where it enlarges it."""
    step = size / new_size
    centres = (np.arange(new_size) + 0.5) * step - 0.5
    return np.asarray(averaging((centres,), np.array([step]), (size,)).toarray(), np.float32)
