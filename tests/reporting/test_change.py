import datetime
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import linregress

from amdprog.reporting.review.change import Course, change_um, placements
from amdprog.reporting.viewer import View
from amdprog.retina.analysis import analyse
from amdprog.retina.enface import en_face
from amdprog.retina.measurements import MEASUREMENTS
from amdprog.simulation.eye import draw_eye
from amdprog.simulation.imaging import COARSE, acquire
from tests.retina.phantoms import simulated_retina


def test_visits_are_placed_where_the_simulator_had_them_whatever_their_foveas():
    eye, rng = draw_eye(np.random.default_rng(1)), np.random.default_rng(2)
    taken = [acquire(eye, month, COARSE, rng) for month in (0, 3)]
    first, second = (analyse(one.scan) for one in taken)
    second = replace(second, fovea=replace(second.fovea, bscan=second.fovea.bscan + 1, ascan=40))
    fronts = [None, en_face(first), en_face(simulated_retina()), en_face(second)]
    failed, reference, stranger, placement = placements(fronts)
    assert failed is stranger is None
    np.testing.assert_array_equal(reference, np.eye(3))

    shares = np.array([[0.2, 0.8, 0.5], [0.2, 0.3, 0.8], [1, 1, 1]])
    in_first = np.linalg.solve(View.of(first).field, placement @ View.of(second).field @ shares)
    from_centre_mm = np.array(
        [[96 * 0.044, 0, -48 * 0.044], [0, 17 * 0.25, -8.5 * 0.25], [0, 0, 1]]
    )
    tissue_mm = [
        one.pose @ from_centre_mm @ at for one, at in zip(taken, (in_first, shares), strict=True)
    ]
    # Half of the step between B-scans.
    np.testing.assert_allclose(*tissue_mm, atol=0.125)


def test_the_change_is_what_grew_and_not_what_moved():
    earlier = View.of(simulated_retina())
    heights = np.roll(earlier.heights_um["thickness"].astype(float), 12, axis=1)
    heights[12:15, 60:80] += 40
    back = np.array([[1, 0, -12 * 0.044], [0, 1, 0], [0, 0, 1]])
    later = replace(earlier, heights_um={"thickness": heights}, placement=back)
    change = change_um(earlier, later, ["thickness"])
    assert np.isnan(change[:, :19]).all()
    assert change[127, 116] == pytest.approx(40, abs=1)
    assert np.abs(change[:100, 22:]).max() < 1


def course(days, values):
    dates = [
        day if day is None else datetime.date(2020, 1, 1) + datetime.timedelta(day) for day in days
    ]
    return Course(MEASUREMENTS["drusen_volume_mm3"], dates, values)


@pytest.mark.parametrize("seed", range(3))
def test_the_rate_is_the_least_squares_slope_of_what_was_measured(seed):
    rng = np.random.default_rng(seed)
    days, values = np.sort(rng.integers(9, 2000, 5)).tolist(), rng.random(5).tolist()
    found = course([None, 0, *days], [9.0, None, *values])
    assert found.per_year == pytest.approx(365.25 * linregress(days, values).slope)
    assert 0 <= np.min(found.sparkline).round(9) <= np.max(found.sparkline).round(9) <= 1


def test_there_is_no_rate_without_time_to_change():
    for days, values in (([0, 27], [1, 2]), ([0, 0], [1, 2]), ([0, 90], [1, None]), ([None], [1])):
        assert course(days, values).per_year is None
    assert course([0, 28], [0.0, 0.0]).per_year == 0
