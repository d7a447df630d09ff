"""The strongest baselines that predict nothing: a blend of scans, smoothed as suits it best."""

from itertools import product

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

# In voxels: across the B-scans, in depth, and along a B-scan.
SIGMAS = tuple(product((0, 0.4), (0, 0.4, 0.6), (0, 0.6, 1, 1.5)))
Pixels = NDArray[np.float32]


def mse(image: Pixels, truth: Pixels) -> float:
    return float(np.mean(np.square(image - truth), dtype=float))


def smoothed_errors(blend: Pixels, truth: Pixels, scored: NDArray[np.bool_]) -> list[float]:
    """The volume's error at each of `SIGMAS`."""
    return [mse(gaussian_filter(blend, sigma)[scored], truth[scored]) for sigma in SIGMAS]


def at_best_smoothing(errors: pd.Series) -> NDArray[np.float64]:
    """From each example's `smoothed_errors`, those at the one σ that is best for all of them.

    It is chosen on the examples that are scored, which can only favour the baseline.
    """
    table = np.array(list(errors))
    return np.asarray(table[:, table.mean(axis=0).argmin()])
