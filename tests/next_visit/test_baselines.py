import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.optimize import minimize

from amdprog.next_visit.baselines import (
    SIGMAS,
    at_best_smoothing,
    best_weights,
    mse,
    smoothed_errors,
    weighted_average,
)
from amdprog.next_visit.history import ScanHistory, sequences_in


def test_smoothing_helps_against_noise_and_not_against_an_exact_copy():
    truth, scored = np.zeros((4, 16, 16), np.float32), np.ones((4, 16, 16), bool)
    noise = np.random.default_rng(0).normal(size=truth.shape).astype(np.float32)
    assert np.argmin(smoothed_errors(noise, truth, scored)) == len(SIGMAS) - 1
    assert smoothed_errors(noise, noise, scored)[0] == 0


def test_one_smoothing_serves_all_examples():
    assert at_best_smoothing([[1, 2, 9], [9, 3, 1]]) == [2, 3]


def sequence_of(volumes, masks):
    (sequence,) = sequences_in(ScanHistory(np.arange(4.0), volumes, masks, np.zeros((4, 3))), 12)
    return sequence


def test_the_best_weights_are_those_that_a_search_finds():
    rng, sequences = np.random.default_rng(0), []
    for share in (0.2, 0.5, 0.9):
        drift = gaussian_filter(rng.normal(0, 60, (4, 2, 16, 16)), (0, 0, 2, 2)).cumsum(axis=0)
        volumes = (128 + drift + rng.normal(0, 20, drift.shape)).clip(0, 255).astype(np.uint8)
        sequences.append(sequence_of(volumes, rng.random(drift.shape) < share))

    def error(older):
        total = 0
        for one in sequences:
            average = weighted_average(one.inputs.grey.astype(float), (*older, 1 - sum(older)))
            retina = one.target.masks[0]
            total += mse(gaussian_filter(average, (0, 0.4, 1))[retina], one.target.grey[0][retina])
        return total

    weights = best_weights(sequences)
    assert weights[:2] == pytest.approx(minimize(error, [0, 0], tol=1e-9).x, abs=1e-3)
    assert sum(weights) == pytest.approx(1)
    assert weights[2] > 0.5


def test_visits_that_do_not_differ_and_no_visits_get_equal_weights():
    volumes = np.tile(np.random.default_rng(0).integers(256, size=(2, 8, 8)), (4, 1, 1, 1))
    for sequences in ([sequence_of(volumes.astype(np.uint8), volumes > 9)], []):
        assert best_weights(sequences) == pytest.approx([1 / 3] * 3, abs=1e-3)
