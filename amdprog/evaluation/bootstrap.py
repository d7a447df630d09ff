"""Confidence intervals and tests by a bootstrap of patients, whose scans are not independent.

This is the cluster bootstrap (Field and Welsh 2007). A resample is a column of weights, each scan
counting as often as its patient was drawn. Every statistic in this package takes `Weights` and
gives one value a column.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]

_TAIL = 0.025
_BLOCK_CELLS = 2**23
_MIN_BLOCK_COLUMNS = 64


@dataclass(frozen=True)
class Estimate:
    """A metric and its 95% interval. `reason` says why either of them is None."""

    value: float | None
    low: float | None = None
    high: float | None = None
    reason: str | None = None


@dataclass(frozen=True)
class Weights:
    """How much each scan counts in each resample: `table` is (rows, resamples), and `row` (scans,).

    A patient's scans share a row, so a sum over the scans is a far shorter one over patients.
    """

    table: Floats
    row: Indices

    @classmethod
    def of(cls, matrix: Floats) -> Self:
        return cls(matrix, np.arange(len(matrix)))

    @classmethod
    def equal(cls, scans: int) -> Self:
        """The data as they are, in one column."""
        return cls(np.ones((1, 1)), np.zeros(scans, np.intp))

    @property
    def columns(self) -> int:
        return int(self.table.shape[1])

    def matrix(self, columns: Indices | slice = slice(None)) -> Floats:
        """(scans, resamples)."""
        return self.table[:, columns][self.row]

    def total(self, values: Floats | Flags) -> Floats:
        """The weighted sum of a value for each scan: (resamples,)."""
        return np.asarray(np.bincount(self.row, values, len(self.table)) @ self.table)

    def histogram(self, bins: Indices, size: int, shares: Floats | Flags) -> Floats:
        """The weight in each of `size` bins, to which each scan gives a share of its own.

        This (size, resamples) matrix is all that most statistics need of the weights.
        """
        from scipy.sparse import csr_array  # Slow to import, and scoring a scan has no need of it.

        given = np.flatnonzero(shares)
        cells = shares[given].astype(float), (bins[given], self.row[given])
        return np.asarray(csr_array(cells, (size, len(self.table))) @ self.table)

    def scaled(self, factors: Floats, group: Indices) -> Self:
        """Each scan's weights times `factors[group]`, where `factors` is (groups, resamples)."""
        pairs, row = np.unique(group * len(self.table) + self.row, return_inverse=True)
        groups, rows = np.divmod(pairs, len(self.table))
        return type(self)(factors[groups] * self.table[rows], row)


@dataclass(frozen=True)
class Resamples:
    """`counts` is (patients, 1 + resamples), the data as they are first; `patient` indexes it."""

    counts: NDArray[np.uint8]
    patient: Indices

    @classmethod
    def draw(cls, patients: ArrayLike, *, resamples: int, seed: int) -> Self:
        """Draw for these scans' patients. The draws do not depend on the order of the scans."""
        names, patient = np.unique(np.asarray(patients, dtype=str), return_inverse=True)
        rng, size = np.random.default_rng(seed), len(names)
        counts = np.ones((size, 1 + resamples), dtype=np.uint8)
        for column in counts.T[1:]:
            column[:] = np.bincount(rng.integers(size, size=size), minlength=size)
        return cls(counts, patient)

    def __getitem__(self, scans: NDArray[Any]) -> Self:
        """The same resamples, for some of the scans."""
        return replace(self, patient=self.patient[scans])

    def apply(self, statistic: Callable[[Weights], Floats]) -> Floats:
        """The statistic's draws, along the last axis, a block at a time to bound the memory."""
        step = max(_MIN_BLOCK_COLUMNS, _BLOCK_CELLS // max(len(self.patient), 1))
        patients, row = np.unique(self.patient, return_inverse=True)
        starts = range(0, self.counts.shape[1], step)
        blocks = (self.counts[patients, start : start + step].astype(float) for start in starts)
        return np.concatenate([statistic(Weights(block, row)) for block in blocks], axis=-1)


def estimate(draws: Floats, reason: str | None = None) -> Estimate:
    """The first draw, with the percentile interval of the rest. `reason` explains a NaN.

    If more resamples are undefined than fit in one tail, a few patients carry the metric, and
    the defined ones would give too narrow an interval.
    """
    value, resampled = float(draws[0]), draws[1:]
    if not np.isfinite(value):
        return Estimate(None, reason=reason or "these scans do not determine it")
    defined = np.isfinite(resampled)
    if np.mean(~defined) > _TAIL:
        return Estimate(value, reason="too few patients for an interval")
    low, high = np.quantile(resampled[defined], [_TAIL, 1 - _TAIL])
    return Estimate(value, float(low), float(high))


def all_or_none(rate: float, patients: int) -> Estimate:
    """A rate of 0 or 1, which no resample changes, with the Clopper–Pearson (1934) interval."""
    bound = _TAIL ** (1 / patients)
    return Estimate(1.0, bound, 1.0) if rate else Estimate(0.0, 0.0, 1 - bound)


def p_value(differences: Floats) -> float | None:
    """Two-sided, for no difference: the smallest level whose percentile interval leaves out 0.

    It is never under 2 / (resamples + 1) (Davison and Hinkley 1997).
    """
    if estimate(differences).low is None:
        return None
    resampled = differences[1:][np.isfinite(differences[1:])]
    rarer_side = min(np.sum(resampled <= 0), np.sum(resampled >= 0))
    return min(1.0, 2 * (int(rarer_side) + 1) / (len(resampled) + 1))


def ratio(above: ArrayLike, below: ArrayLike) -> Floats:
    """A quotient that is NaN, without a warning, where the divisor is 0."""
    quotient: Floats = np.asarray(above) / np.where(np.equal(below, 0), np.nan, below)
    return quotient


def weighted_mean(values: Floats, weights: Weights) -> Floats:
    return ratio(weights.total(values), weights.total(np.ones(len(values))))
