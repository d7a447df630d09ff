import numpy as np
import pandas as pd

from amdprog.next_visit.baselines import SIGMAS, at_best_smoothing, smoothed_errors


def test_smoothing_helps_against_noise_and_not_against_an_exact_copy():
    truth, scored = np.zeros((4, 16, 16), np.float32), np.ones((4, 16, 16), bool)
    noise = np.random.default_rng(0).normal(size=truth.shape).astype(np.float32)
    assert np.argmin(smoothed_errors(noise, truth, scored)) == len(SIGMAS) - 1
    assert smoothed_errors(noise, noise, scored)[0] == 0


def test_one_smoothing_serves_all_examples():
    assert at_best_smoothing(pd.Series([[1, 2, 9], [9, 3, 1]])).tolist() == [2, 3]
