"""Several visits of one eye, cropped at the same place."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Self

import numpy as np
from numpy.typing import NDArray

from amdprog.params import DAYS_PER_MONTH, CropParams
from amdprog.preprocessing.alignment import align_scans
from amdprog.preprocessing.prepare import PreparedScan
from amdprog.retina.measurements import CENTRAL

INPUT_VISITS = 3
LAST_INPUT = INPUT_VISITS - 1


@dataclass(frozen=True, eq=False)
class ScanHistory:
    """The visits are in order of date. One that is to be predicted is never the reference.

    Attributes:
        months: (visits,), from any origin.
        volumes: (visits, B-scans, rows, A-scans), as are `masks`.
        measurements: (visits, measurements), in the order of `CENTRAL`.
    """

    months: NDArray[np.float64]
    volumes: NDArray[np.uint8]
    masks: NDArray[np.bool_]
    measurements: NDArray[np.float64]

    @property
    def grey(self) -> NDArray[np.float32]:
        """The volumes, from −1 to 1."""
        return self.volumes.astype(np.float32) / 127.5 - 1

    def __len__(self) -> int:
        return len(self.months)

    def __getitem__(self, visits: slice) -> Self:
        return type(self)(*(getattr(self, field.name)[visits] for field in fields(self)))


@dataclass(frozen=True)
class VisitSequence:
    """Three consecutive visits, and a later one as a history of its own."""

    inputs: ScanHistory
    target: ScanHistory

    @property
    def gaps_months(self) -> NDArray[np.float64]:
        """From each of the four visits to the next. The last is the time ahead."""
        return np.diff([*self.inputs.months, *self.target.months])


def sequences_in(history: ScanHistory, max_gap_months: float) -> list[VisitSequence]:
    """Every three consecutive visits, with each visit that follows them soon enough."""
    found = []
    for end in range(INPUT_VISITS, len(history)):
        inputs = history[end - INPUT_VISITS : end]
        found += [VisitSequence(inputs, history[n : n + 1]) for n in range(end, len(history))]
    return [sequence for sequence in found if sequence.gaps_months.max() <= max_gap_months]


def history_of(scans: Sequence[PreparedScan], settings: CropParams) -> ScanHistory:
    """`scans` are as `by_date` gives them. The last one stays where it is."""
    crops = align_scans(scans[::-1], settings)[::-1]
    days = np.array([scan.date for scan in scans], "datetime64[D]")
    return ScanHistory(
        (days - days[0]).astype(float) / DAYS_PER_MONTH,
        np.stack([crop.volume for crop in crops]),
        np.stack([crop.mask for crop in crops]),
        np.array([attrgetter(*CENTRAL)(scan.retina.measurements) for scan in scans], float),
    )
