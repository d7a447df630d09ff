"""What the B-scans' places on the fundus tell: the pattern, the step and the order."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from amdprog.errors import InputError
from amdprog.scans.scan import Pattern
from amdprog.scans.source import Order, parse_field

_PARALLEL_COSINE = np.cos(np.radians(10))


@dataclass(frozen=True)
class RasterGeometry:
    """`step` is between B-scans and `length` along one, in the unit of the positions."""

    pattern: Pattern
    step: float | None = None
    length: float | None = None
    order: Order = field(default_factory=Order)


def line_pattern(lines: NDArray[np.float64]) -> Pattern:
    """The pattern of (B-scans, 4) lines: start x, start y, end x, end y."""
    if len(lines) == 1:
        return "line"
    if not _placed(lines):
        return "raster"
    along = lines[:, 2:] - lines[:, :2]
    along /= np.linalg.norm(along, axis=1, keepdims=True)
    return "radial" if np.abs(along @ along[0]).min() < _PARALLEL_COSINE else "raster"


def layout(lines: NDArray[np.float64], *, rounding: float = 0) -> RasterGeometry:
    """The layout of (B-scans, 4) lines on a fundus image whose y grows towards inferior."""
    pattern = line_pattern(lines)
    if not _placed(lines):
        return RasterGeometry(pattern)
    along = lines[0, 2:] - lines[0, :2]
    length = float(np.linalg.norm(along))
    if pattern != "raster":
        return RasterGeometry(pattern, length=length)
    across = np.array([-along[1], along[0]]) / length
    across *= np.sign(across[np.abs(across).argmax()])
    step = even_step((lines[:, :2] + lines[:, 2:]) / 2 @ across, rounding=rounding)
    return RasterGeometry(pattern, abs(step) or None, length, order_of(along[0], along[1], step))


def field_of(lines_mm: NDArray[np.float64]) -> tuple[float, float] | None:
    """A raster's length along a B-scan, and its distance from the first B-scan to the last."""
    if not _placed(lines_mm) or line_pattern(lines_mm) != "raster":
        return None
    start, end, last_start = lines_mm[0, :2], lines_mm[0, 2:], lines_mm[-1, :2]
    return parse_field(math.dist(start, end), math.dist(start, last_start))


def order_of(right: float, down: float, step: float) -> Order:
    """From a B-scan's direction on the fundus image, and the step to the next one.

    The step is positive downwards between horizontal B-scans, and to the right between vertical.
    """
    if abs(right) >= abs(down):
        return Order(bool(step > 0), bool(right < 0), known=bool(step))
    return Order(bool(step < 0), bool(down > 0), vertical=True, known=bool(step))


def even_step(offsets: NDArray[np.float64], *, rounding: float = 0) -> float:
    """The signed step between B-scans at these offsets; 0 if all claim the same place."""
    gaps = np.diff(offsets)
    usual = float(np.median(gaps))
    if np.abs(gaps - usual).max() > max(abs(usual) / 2, rounding):
        raise InputError(
            "its B-scans are not evenly spaced, so some are missing or out of order. "
            "Export the whole volume again."
        )
    return float(gaps.mean())


def _placed(lines: NDArray[np.float64]) -> bool:
    """Converters leave positions zeroed or invalid."""
    return bool((np.abs(lines) < 1e6).all() and (lines[:, 2:] != lines[:, :2]).any(axis=1).all())
