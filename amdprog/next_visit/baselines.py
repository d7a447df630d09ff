"""The strongest baselines that predict nothing: a blend of scans, smoothed as suits it best."""

from collections.abc import Collection, Iterable
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

from amdprog.next_visit.history import VisitSequence

# In voxels: across the B-scans, in depth, and along a B-scan.
SIGMAS = tuple(product((0, 0.4), (0, 0.4, 0.6), (0, 0.6, 1, 1.5)))
# The weights depend little on the smoothing, so they are fitted at a middling one.
_FITTING_SIGMA = 0, 0.4, 1

Pixels = NDArray[np.float32]
Weights = tuple[float, float, float]
"""Of three visits, the oldest first. They sum to 1."""
EQUAL_WEIGHTS: Weights = 1 / 3, 1 / 3, 1 / 3


def best_weights(sequences: Iterable[VisitSequence]) -> Weights:
    """Those whose smoothed average is nearest to the next visit's retina, by least squares."""
    products = np.zeros((4, 4))
    for sequence in sequences:
        retina = sequence.target.masks[0]
        visits = gaussian_filter(sequence.inputs.volumes.astype(float), (0, *_FITTING_SIGMA))
        grey = np.vstack([visits[:, retina], sequence.target.volumes[:, retina]])
        deviations = grey - grey[:3].mean(axis=0)
        products += deviations @ deviations.T / max(retina.sum(), 1)
    # The visits' deviations sum to 0. With a slight ridge, so does the change from equal weights.
    change = np.linalg.solve(products[:3, :3] + 1e-6 * np.eye(3), products[:3, 3])
    oldest, middle = np.round(change[:2] + 1 / 3, 3).tolist()
    return oldest, middle, round(1 - oldest - middle, 3)


def weighted_average(visits: Pixels, weights: Weights) -> Pixels:
    """`visits` has them along its first axis."""
    return np.tensordot(np.array(weights, visits.dtype), visits, axes=1)


def mse(image: Pixels, truth: Pixels) -> float:
    return float(np.mean(np.square(image - truth), dtype=float))


def smoothed_errors(blend: Pixels, truth: Pixels, scored: NDArray[np.bool_]) -> list[float]:
    """The volume's error at each of `SIGMAS`."""
    return [mse(gaussian_filter(blend, sigma)[scored], truth[scored]) for sigma in SIGMAS]


def best_smoothing(errors: Iterable[list[float]]) -> int:
    """From each example's `smoothed_errors`, the index of the one σ that is best for all of them.

    It is chosen on the examples that are scored, which can only favour the baseline.
    """
    return int(np.mean(list(errors), axis=0).argmin())


def at_best_smoothing(errors: Collection[list[float]]) -> list[float]:
    best = best_smoothing(errors)
    return [example[best] for example in errors]
