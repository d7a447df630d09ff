"""The pairs of visits that pretraining morphs between."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from amdprog.params import DAYS_PER_MONTH

if TYPE_CHECKING:
    from pandas import DataFrame


def visit_pairs(visits: "DataFrame", max_gap_months: float) -> NDArray[np.int64]:
    """Positions (pair, earlier and later) of every two visits of one eye within the gap."""
    days = visits["date"].to_numpy("datetime64[D]").astype(np.int64)
    pairs = [np.empty((0, 2), np.int64)]
    for positions in visits.groupby(["patient", "eye"]).indices.values():
        in_order = positions[np.argsort(days[positions], kind="stable")]
        gap_months = (days[in_order] - days[in_order, None]) / DAYS_PER_MONTH
        pairs.append(in_order[np.argwhere((gap_months > 0) & (gap_months <= max_gap_months))])
    return np.concatenate(pairs)
