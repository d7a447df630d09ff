"""The innermost loops, each on one B-scan. `convolve` and `correlate` do nearly all the arithmetic.

In a flat, padded image, each tap of each channel lies a fixed distance from the pixel it serves.
Given a table of these `offsets`, a convolution is a matrix product that needs no copy of its input.
Both loops keep four strips of sums in registers. Where fewer than four rows are left, they repeat
the last. They work in whole strips, so each row needs a strip of slack at its end.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from amdprog.networks.cpu.compiling import compiled
from amdprog.networks.cpu.strips import LANES, STRIP, broadcast, load, multiply_add, store, totals

Floats = NDArray[np.float32]
Indices = NDArray[np.uint32]
# Five runs of this many floats stay in the first cache.
_TILE = 1024
_ZERO, _ONE, _TWO = np.float32(0), np.float32(1), np.float32(2)
# Below this, ELU is −1 in float32.
_FLOOR = np.float32(-20)
# exp(z / 16) − 1 = z × the polynomial with these coefficients, from the highest power down.
_SERIES = tuple(np.float32(1 / (16**n * math.factorial(n))) for n in range(6, 0, -1))


@compiled()
def convolve(
    out: Floats,
    start: int | np.intp,
    spans: Indices,
    weights: Floats,
    images: Floats,
    offsets: Indices,
) -> None:
    """out[o, start + p] += Σₖ weights[o, k] × images.flat[offsets[k] + p].

    `spans` has the first and the stop of k for each strip of p.
    """
    last, pitch = len(weights) - 1, out.shape[1]
    for strip in range(len(spans)):
        p = strip * STRIP
        for o0 in range(0, last + 1, 4):
            o1, o2, o3 = min(o0 + 1, last), min(o0 + 2, last), min(o0 + 3, last)
            q = start + p
            q0, q1, q2, q3 = o0 * pitch + q, o1 * pitch + q, o2 * pitch + q, o3 * pitch + q
            s0, s1 = strip_at(out, q0), strip_at(out, q1)
            s2, s3 = strip_at(out, q2), strip_at(out, q3)
            for k in range(spans[strip, 0], spans[strip, 1]):
                pixels = strip_at(images, offsets[k] + p)
                s0 = multiply_add(broadcast(weights[o0, k]), pixels, s0)
                s1 = multiply_add(broadcast(weights[o1, k]), pixels, s1)
                s2 = multiply_add(broadcast(weights[o2, k]), pixels, s2)
                s3 = multiply_add(broadcast(weights[o3, k]), pixels, s3)
            store(out, q0, s0)
            store(out, q1, s1)
            store(out, q2, s2)
            store(out, q3, s3)


@compiled()
def correlate(
    out: Floats, start: int, length: int, gradient: Floats, images: Floats, offsets: Indices
) -> None:
    """out[o, k] += Σₚ gradient[o, start + p] × images.flat[offsets[k] + p]: `convolve`'s gradient
    by its weights. `gradient` is zero after `length`."""
    last, pitch, taps = len(out) - 1, gradient.shape[1], out.shape[1]
    for tile in range(0, length, _TILE):
        for o in range(0, last + 1, 4):
            q0, q1 = o * pitch + start, min(o + 1, last) * pitch + start
            q2, q3 = min(o + 2, last) * pitch + start, min(o + 3, last) * pitch + start
            for k in range(0, taps, 3):
                a, b, c = offsets[k], offsets[min(k + 1, taps - 1)], offsets[min(k + 2, taps - 1)]
                s0 = s1 = s2 = s3 = broadcast(0)
                for p in range(tile, min(tile + _TILE, length), LANES):
                    pixels = load(images, a + p, b + p, c + p)
                    s0 = multiply_add(load(gradient, q0 + p, q0 + p, q0 + p), pixels, s0)
                    s1 = multiply_add(load(gradient, q1 + p, q1 + p, q1 + p), pixels, s1)
                    s2 = multiply_add(load(gradient, q2 + p, q2 + p, q2 + p), pixels, s2)
                    s3 = multiply_add(load(gradient, q3 + p, q3 + p, q3 + p), pixels, s3)
                _add(out, o, k, totals(s0))
                _add(out, o + 1, k, totals(s1))
                _add(out, o + 2, k, totals(s2))
                _add(out, o + 3, k, totals(s3))


@compiled()
def activate(out: Floats, x: Floats, scale: float, shift: float) -> None:
    """ELU of x × scale + shift, to within 2e-7. A call of `expm1` would not be vectorised."""
    for p in range(len(x)):
        z = x[p] * scale + shift
        low = _FLOOR if z < _FLOOR else z
        e = _SERIES[0]
        for n in range(1, len(_SERIES)):
            e = e * low + _SERIES[n]
        e *= low
        for _ in range(4):  # From exp(t) − 1 to exp(2t) − 1.
            e *= e + _TWO
        out[p] = e if z < _ZERO else z


@compiled()
def activate_backward(grad_x: Floats, gradient: Floats, active: Floats, scale: float) -> None:
    """Take `gradient` back through ELU in place, and add what reaches x to `grad_x`."""
    for p in range(len(active)):
        gradient[p] *= active[p] + _ONE if active[p] < _ZERO else _ONE
        grad_x[p] += gradient[p] * scale


@compiled(reorder_sums=True)
def norm_gradient_sums(out: Floats, gradient: Floats, x: Floats, mean: float) -> None:
    """The sums of gradient × (x − mean) and of the gradient alone."""
    along, total = _ZERO, _ZERO
    for p in range(len(x)):
        along += gradient[p] * (x[p] - mean)
        total += gradient[p]
    out[0], out[1] = along, total


@compiled()
def gather(out: Floats, values: Floats, places: Indices, runs: Indices) -> None:
    """out[p] = values[places[p]]. `runs` are those of `places`, as in `Layout`."""
    for n in range(len(runs)):
        for p in range(runs[n, 0], runs[n, 1]):
            out[p] = values[places[p]]
        for p in range(runs[n, 1], runs[n, 2], STRIP):
            store(out, p, strip_at(values, places[p]))


@compiled()
def scatter(out: Floats, values: Floats, places: Indices, runs: Indices) -> None:
    for n in range(len(runs)):
        for p in range(runs[n, 0], runs[n, 1]):
            out[places[p]] = values[p]
        for p in range(runs[n, 1], runs[n, 2], STRIP):
            store(out, places[p], strip_at(values, p))


@compiled()
def scatter_add(out: Floats, values: Floats, places: Indices, runs: Indices) -> None:
    for n in range(len(runs)):
        for p in range(runs[n, 0], runs[n, 1]):
            out[places[p]] += values[p]
        for p in range(runs[n, 1], runs[n, 2], STRIP):
            total = multiply_add(broadcast(_ONE), strip_at(values, p), strip_at(out, places[p]))
            store(out, places[p], total)


@compiled()
def clear(out: Floats) -> None:
    for p in range(len(out)):
        out[p] = _ZERO


@compiled()
def strip_at(array: Floats, place: int) -> Any:
    return load(array, place, place + LANES, place + 2 * LANES)


@compiled()
def _add(out: Floats, row: int, column: int, sums: tuple[float, float, float]) -> None:
    if row < len(out):
        out[row, column] += sums[0]
        if column + 1 < out.shape[1]:
            out[row, column + 1] += sums[1]
        if column + 2 < out.shape[1]:
            out[row, column + 2] += sums[2]
