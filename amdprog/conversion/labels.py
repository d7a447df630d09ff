"""The scans of one part of a fold, with what is known of their conversion."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from amdprog.evaluation.discrimination import auc
from amdprog.params import HORIZONS_MONTHS

if TYPE_CHECKING:
    from pandas import DataFrame

HORIZONS = torch.tensor(HORIZONS_MONTHS, dtype=torch.float64)
INNER_FOLDS = 4


@dataclass(frozen=True)
class Labels:
    """
    Attributes:
        rows: Positions in the table of all scans.
        outcomes: (scans, `HORIZONS`).
        parts: Each scan's fold in a cross-validation among these patients.
    """

    rows: NDArray[np.intp]
    t_minus: Tensor
    t_plus: Tensor
    outcomes: NDArray[np.float64]
    eyes: int
    parts: NDArray[np.intp]

    @classmethod
    def of(cls, scans: "DataFrame", patients: frozenset[str]) -> Self:
        from amdprog.cohort.outcomes import outcome_at  # It loads pandas, which `risk` avoids.

        rows = np.flatnonzero(scans["patient"].isin(patients))
        part = scans.iloc[rows]
        return cls(
            rows,
            torch.tensor(part["t_minus"].to_numpy(float)),
            torch.tensor(part["t_plus"].to_numpy(float)),
            np.column_stack([outcome_at(part, months) for months in HORIZONS_MONTHS]),
            part.groupby(["patient", "eye"]).ngroups,
            _parts(part),
        )

    def mean_auc(self, p: Tensor) -> float:
        """The paper's criterion for a checkpoint, over the horizons that have both outcomes."""
        aucs = np.array([auc(*pair) for pair in zip(self.outcomes.T, p.numpy().T, strict=True)])
        return float("nan") if np.isnan(aucs).all() else float(np.nanmean(aucs))


def _parts(scans: "DataFrame") -> NDArray[np.intp]:
    """Patients are dealt out in the order of their longest time to conversion, which stratifies."""
    waits = scans["t_plus"].groupby(scans["patient"]).transform("max")
    return np.asarray(scans.groupby([waits, scans["patient"]]).ngroup() % INNER_FOLDS)
