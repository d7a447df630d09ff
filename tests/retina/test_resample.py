import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.ndimage import map_coordinates

from amdprog.retina.resample import averaging, filtered, percentile, resizing, shift_columns

seeds = st.integers(0, 10_000)


@given(seeds, st.integers(1, 30))
def test_shifting_agrees_with_scipy_within_and_beyond_the_column(seed, rows):
    rng = np.random.default_rng(seed)
    columns = rng.integers(0, 256, (3, 4, 20), dtype=np.uint8)
    starts = rng.uniform(-50, 50, (3, 4))
    b, a, row = np.indices((3, 4, rows))
    expected = map_coordinates(
        columns, [b, a, row + starts[..., None]], float, order=1, mode="grid-constant", cval=7
    )
    assert_allclose(shift_columns(columns, starts, rows, 7), expected, atol=1e-3)


@given(seeds)
def test_narrow_boxes_interpolate_as_scipy_does(seed):
    rng = np.random.default_rng(seed)
    image, places = rng.random((6, 9)), rng.uniform(-3, 12, (2, 40))
    result = averaging(tuple(places), rng.uniform(0.1, 1, 2), image.shape) @ image.ravel()
    assert_allclose(result, map_coordinates(image, places, order=1, mode="nearest"), atol=1e-6)


@given(seeds, st.integers(1, 12), st.integers(1, 15))
def test_wide_boxes_give_the_mean_of_the_area_that_they_cover(seed, rows, columns):
    image = np.random.default_rng(seed).random((12, 15))
    widths = np.array([12 / rows, 15 / columns])
    centres = (np.indices((rows, columns)) + 0.5) * widths[:, None, None] - 0.5
    result = averaging(tuple(centres), widths, image.shape) @ image.ravel()
    blocks = np.kron(image, np.ones((rows, columns))).reshape(rows, 12, columns, 15)
    assert_allclose(result, blocks.mean(axis=(1, 3)).ravel(), atol=1e-6)


@given(seeds, st.integers(1, 100), st.integers(1, 100))
def test_filtering_is_the_product_with_the_whole_matrix(seed, size, new_size):
    values = np.random.default_rng(seed).random((2, size, 3), np.float32)
    matrix = resizing(size, new_size)
    assert_allclose(filtered(matrix, values), matrix @ values, atol=1e-6)


@given(seeds, st.integers(1, 30), st.floats(0, 100))
def test_a_percentile_agrees_with_numpy_and_passes_over_nan(seed, columns, percent):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(2, columns))
    values[0, rng.random(columns) < 0.5] = np.nan
    assert_allclose(percentile(values, percent), np.nanpercentile(values, percent), atol=1e-12)
