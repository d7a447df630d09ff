"""Loops over the pixels of one channel of one B-scan."""

import math

import numpy as np

from amdprog.networks.cpu.compiling import compiled
from amdprog.networks.cpu.products import Floats, Places, strip_at
from amdprog.networks.cpu.strips import STRIP, multiply_add, spread, store

_ZERO, _ONE, _TWO = np.float32(0), np.float32(1), np.float32(2)
# Below this, ELU is −1 in float32.
_FLOOR = np.float32(-20)
# exp(z / 16) − 1 = z × the polynomial with these coefficients, from the highest power down.
_SERIES = tuple(np.float32(1 / (16**n * math.factorial(n))) for n in range(6, 0, -1))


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
def deactivate(by_x: Floats, gradient: Floats, active: Floats, scale: float) -> None:
    """Take `gradient` back through ELU in place, and add what reaches x to `by_x`."""
    for p in range(len(active)):
        gradient[p] *= active[p] + _ONE if active[p] < _ZERO else _ONE
        by_x[p] += gradient[p] * scale


@compiled(reorder_sums=True)
def project(out: Floats, gradient: Floats, x: Floats, mean: float) -> None:
    """The sums of gradient × (x − mean) and of the gradient alone."""
    along, total = _ZERO, _ZERO
    for p in range(len(x)):
        along += gradient[p] * (x[p] - mean)
        total += gradient[p]
    out[0], out[1] = along, total


@compiled()
def clear(out: Floats) -> None:
    for p in range(len(out)):
        out[p] = _ZERO


@compiled()
def gather(out: Floats, values: Floats, places: Places, runs: Places) -> None:
    """out[p] = values[places[p]]. `runs` are those of `places`, as in `Layout`."""
    for n in range(len(runs)):
        for p in range(runs[n, 0], runs[n, 1]):
            out[p] = values[places[p]]
        for p in range(runs[n, 1], runs[n, 2], STRIP):
            store(out, p, strip_at(values, places[p]))


@compiled()
def scatter(out: Floats, values: Floats, places: Places, runs: Places) -> None:
    for n in range(len(runs)):
        for p in range(runs[n, 0], runs[n, 1]):
            out[places[p]] = values[p]
        for p in range(runs[n, 1], runs[n, 2], STRIP):
            store(out, places[p], strip_at(values, p))


@compiled()
def scatter_add(out: Floats, values: Floats, places: Places, runs: Places) -> None:
    for n in range(len(runs)):
        for p in range(runs[n, 0], runs[n, 1]):
            out[places[p]] += values[p]
        for p in range(runs[n, 1], runs[n, 2], STRIP):
            total = multiply_add(spread(_ONE), strip_at(values, p), strip_at(out, places[p]))
            store(out, places[p], total)
