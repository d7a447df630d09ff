"""A scan averaged down to the resolution that a task needs, addressed in micrometres, and the
tools for surfaces in it: one depth for each A-scan, in arrays of (B-scans, A-scans)."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.linalg.lapack import dpbsv

from amdprog.retina.resample import filtered, gaussian, resizing, window
from amdprog.scans.scan import Scan, Surface

# Compression leaves a white border a little uneven.
_WHITE = 240

Volume = NDArray[np.float32]
"""(B-scans, depth, A-scans)."""


@dataclass(frozen=True)
class ScaledImage:
    """`values` is (B-scans, depth, A-scans), and its cells are blocks of a scan's pixels.

    Surfaces on it are depths in micrometres below the centre of the scan's first row.

    Attributes:
        top_um: The depth of the centre of the first row of cells.
    """

    values: Volume
    axial_um: float
    lateral_um: float
    top_um: float
    ascans_per_column: float

    @classmethod
    def of(cls, scan: Scan, *, lateral_um: float = 20) -> Self:
        """Every row of the scan, in columns about `lateral_um` wide, with white borders black."""
        pixels, spacing = _without_white_fill(scan.pixels), scan.spacing
        width = _block(lateral_um / spacing.lateral_um, pixels.shape[2])
        values = _block_means(pixels, 1, width)
        return cls(values, spacing.axial_um, spacing.lateral_um * width, 0.0, width)

    def reduced(self, *, axial_um: float, lateral_um: float) -> Self:
        height = _block(axial_um / self.axial_um, self.values.shape[1])
        width = _block(lateral_um / self.lateral_um, self.values.shape[2])
        values = _block_means(self.values, height, width)
        return replace(
            self,
            values=values,
            axial_um=self.axial_um * height,
            lateral_um=self.lateral_um * width,
            top_um=self.top_um + self.axial_um * (height - 1) / 2,
            ascans_per_column=self.ascans_per_column * width,
        )

    def resized(self, rows: int, columns: int) -> Self:
        """The same field in this many cells."""
        _, old_rows, old_columns = self.values.shape
        values = self.values
        if columns != old_columns:
            values = filtered(resizing(old_columns, columns), values.mT).mT
        axial_um, width = self.axial_um * old_rows / rows, old_columns / columns
        return replace(
            self,
            values=filtered(resizing(old_rows, rows), values),
            axial_um=axial_um,
            lateral_um=self.lateral_um * width,
            top_um=self.top_um + (axial_um - self.axial_um) / 2,
            ascans_per_column=self.ascans_per_column * width,
        )

    @property
    def ascans(self) -> NDArray[np.float64]:
        """Where each column's centre lies among the scan's A-scans."""
        return np.asarray((np.arange(self.values.shape[2]) + 0.5) * self.ascans_per_column - 0.5)

    @property
    def depths_um(self) -> NDArray[np.float32]:
        """The depth of each row, as a column that broadcasts against the image."""
        rows = np.arange(self.values.shape[1], dtype=np.float32)
        return self.top_um + self.axial_um * rows[:, None]

    def band(self, surface_um: Surface, start_um: float, stop_um: float) -> Self:
        """The image flattened along a surface. Its depths are measured from that surface."""
        offsets = range(round(start_um / self.axial_um), round(stop_um / self.axial_um) + 1)
        values = sample(self.values, (surface_um - self.top_um) / self.axial_um, offsets)
        return replace(self, values=values, top_um=float(offsets[0] * self.axial_um))

    def blurred(self, *, axial_um: float, lateral_um: float) -> Self:
        """Smoothed by a Gaussian with these standard deviations."""
        _, rows, columns = self.values.shape
        values = gaussian(rows, axial_um / self.axial_um) @ self.values
        values = values @ gaussian(columns, lateral_um / self.lateral_um).T
        return replace(self, values=values)

    def mean(self, start_um: float, stop_um: float) -> Volume:
        """For every cell, the mean of the image from `start_um` to `stop_um` below its centre.

        The image's first and last rows go on beyond it.
        """
        rows = self.values.shape[1]
        return window(rows, start_um / self.axial_um, stop_um / self.axial_um) @ self.values

    def mean_along(self, surface_um: Surface, start_um: float, stop_um: float) -> Surface:
        """The mean of each column from `start_um` to `stop_um` below a surface."""
        band = self.band(surface_um, start_um, stop_um)
        start, stop = ((depth - band.top_um) / self.axial_um for depth in (start_um, stop_um))
        return np.asarray(window(band.values.shape[1], start, stop)[0] @ band.values)

    def from_scan(self, rows: Surface) -> Surface:
        """A surface in the scan's rows and A-scans, as depths at its columns."""
        return at_ascans(rows, np.arange(rows.shape[1]), self.ascans) * self.axial_um


def at_ascans(
    surface: Surface, ascans: NDArray[np.number], new_ascans: NDArray[np.number]
) -> Surface:
    """A surface known at `ascans`, interpolated linearly to `new_ascans`."""
    positions = np.interp(new_ascans.astype(float), ascans.astype(float), np.arange(len(ascans)))
    left = positions.astype(int)
    right = np.minimum(left + 1, len(ascans) - 1)
    share = (positions - left).astype(np.float32)
    return np.asarray(surface[:, left] + share * (surface[:, right] - surface[:, left]))


def _block(ratio: float, size: int) -> int:
    return min(max(round(ratio), 1), size)


def _block_means(values: NDArray[np.uint8] | Volume, height: int, width: int) -> Volume:
    bscans, rows, columns = values.shape[0], values.shape[1] // height, values.shape[2] // width
    total = np.zeros((bscans, rows, columns), np.float32)
    for row in range(height):
        for column in range(width):
            total += values[:, row : rows * height : height, column : columns * width : width]
    total /= height * width
    return total


def _without_white_fill(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Some exports are white where the device has no data, which would outshine any layer."""
    for _ in ("top", "bottom"):
        if (pixels[:, 0] >= _WHITE).any():
            pixels = pixels * ~np.logical_and.accumulate(pixels >= _WHITE, axis=1)
        pixels = pixels[:, ::-1]
    return pixels


def best_path(score: Volume, max_step: int, step_cost: float) -> NDArray[np.intp]:
    """In each B-scan, the left-to-right path with the highest total score (Viterbi).

    A step of `n` rows between neighbouring A-scans costs `step_cost * n**2`, up to `max_step` rows.
    """
    bscans, rows, ascans = score.shape
    costs = (step_cost * np.arange(-max_step, max_step + 1) ** 2).astype(np.float32)
    padded = np.full((ascans, rows + 2 * max_step, bscans), -np.inf, np.float32)
    totals = padded[:, max_step : max_step + rows]
    totals[:] = score.T
    # (A-scans, steps, rows, B-scans): a view, so it follows the totals as they grow.
    sources = np.moveaxis(sliding_window_view(padded, len(costs), axis=1), -1, 1)
    options = np.empty(sources.shape[1:], np.float32)
    for total, source in zip(totals[1:], sources[:-1], strict=True):
        total += np.maximum.reduce(np.subtract(source, costs[:, None, None], out=options))

    # Walk back by flat indices into each A-scan's padded (rows, B-scans) plane.
    steps = np.arange(-max_step, max_step + 1) * bscans
    path = [padded[-1].argmax(axis=0) * bscans + np.arange(bscans)]
    for plane in padded[-2::-1]:
        best = (plane.take(path[-1][:, None] + steps) - costs).argmax(axis=1)
        path.append(path[-1] + steps[best])
    return np.asarray(np.array(path[::-1]).T // bscans - max_step)


def smooth(surface: Surface, length: float, weights: Surface | None = None) -> Surface:
    """Whittaker smoothing along each B-scan. It keeps a parabola, such as the curve of the eye.

    Minimises `sum(weights * (fit - surface)**2) + length**6 * sum(diff(fit, 3)**2)`, which halves
    a ripple whose wavelength is `2 * pi * length` A-scans.
    """
    bscans, ascans = surface.shape
    if ascans < 4:
        return surface
    trust = np.ones(surface.shape) if weights is None else np.maximum(weights, 1e-4, dtype=float)
    # All B-scans make one banded system, in which nothing links the end of one to the next.
    bands = np.tile(length**6 * _roughness_bands(ascans), (bscans, 1))
    bands[:, 0] += trust.ravel()
    _, fit, _ = dpbsv(bands.T, (trust * surface).ravel(), lower=True, overwrite_ab=True)
    return np.asarray(fit, np.float32).reshape(surface.shape)


@lru_cache(maxsize=16)
def _roughness_bands(size: int) -> NDArray[np.float64]:
    """The lower diagonals of `D.T @ D`, as (size, 4), where `D` takes third differences."""
    differences = np.diff(np.eye(size), 3, axis=0)
    product = differences.T @ differences
    return np.stack([np.pad(product.diagonal(-lag), (0, lag)) for lag in range(4)], axis=1)


def sample(values: Volume, surface: Surface, offsets: range) -> Volume:
    """The image at whole-row `offsets` from a surface: (B-scans, offsets, A-scans).

    Rows are interpolated linearly, and the image is black beyond its first and last.
    """
    bscans, rows, ascans = values.shape
    top = np.floor(surface)
    tops, steps = top.astype(np.intp)[:, None], np.arange(offsets.start, offsets.stop + 1)[:, None]
    starts = (np.arange(bscans)[:, None, None] * rows + tops) * ascans + np.arange(ascans)
    taken = values.take(starts + steps * ascans, mode="clip")
    if tops.min() + offsets.start < 0 or tops.max() + offsets.stop >= rows:
        taken *= (tops >= -steps) & (tops < rows - steps)
    band: Volume = np.diff(taken, axis=1)
    band *= (surface - top)[:, None].astype(np.float32)
    band += taken[:, :-1]
    return band
