from itertools import product

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from amdprog.retina.image import best_path, sample, smooth
from amdprog.retina.resample import gaussian, window

seeds = st.integers(0, 2**32 - 1)


@given(seeds, st.integers(1, 3), st.floats(0, 1))
def test_best_path_matches_exhaustive_search(seed, max_step, cost):
    scores = np.random.default_rng(seed).normal(size=(2, 4, 4)).astype(np.float32)
    paths = np.array(list(product(range(4), repeat=4)))
    paths = paths[np.abs(np.diff(paths)).max(axis=1) <= max_step]
    for score, found in zip(scores, best_path(scores, max_step, cost), strict=True):
        totals = score[paths, range(4)].sum(axis=1) - cost * (np.diff(paths) ** 2).sum(axis=1)
        assert found.tolist() == paths[totals.argmax()].tolist()


@given(seeds, st.integers(4, 30), st.floats(0.5, 10))
def test_smooth_matches_dense_least_squares(seed, size, length):
    surface, weights = np.random.default_rng(seed).uniform(0.1, 1, (2, 3, size)).astype(np.float32)
    penalty = length**3 * np.diff(np.eye(size), 3, axis=0)
    for fit, values, roots in zip(
        smooth(surface, length, weights), surface, np.sqrt(weights), strict=True
    ):
        target = np.r_[roots * values, np.zeros(size - 3)]
        expected = np.linalg.lstsq(np.vstack([np.diag(roots), penalty]), target)[0]
        np.testing.assert_allclose(fit, expected, atol=1e-4)


@given(seeds)
def test_sample_matches_scipy(seed):
    rng = np.random.default_rng(seed)
    image = rng.random((2, 9, 5), np.float32)
    surface = rng.uniform(-2, 11, (2, 5)).astype(np.float32)
    bscan, offset, ascan = np.mgrid[:2, -3:3, :5]
    points = [bscan, surface[:, None] + offset, ascan]
    expected = ndimage.map_coordinates(image, points, order=1, mode="grid-constant")
    np.testing.assert_allclose(sample(image, surface, range(-3, 3)), expected, atol=1e-5)


def test_filter_matrices_match_scipy():
    values = np.random.default_rng(0).random(40)
    boxed = ndimage.uniform_filter1d(values, 5, mode="nearest")
    np.testing.assert_allclose(window(40, -2.5, 2.5) @ values, boxed, atol=1e-6)
    blurred = ndimage.gaussian_filter1d(values, 2.1, radius=6)
    np.testing.assert_allclose((gaussian(40, 2.1) @ values)[6:-6], blurred[6:-6], atol=1e-6)
