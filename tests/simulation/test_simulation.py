from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import kstest

from amdprog.params import DAYS_PER_MONTH, SimulateParams
from amdprog.retina.lesions import INTRARETINAL, SUBRETINAL
from amdprog.simulation.anatomy import Exudation, dome
from amdprog.simulation.clinic import enrol
from amdprog.simulation.eye import MONTHS, draw_eye
from amdprog.simulation.imaging import COARSE, acquire


@pytest.mark.parametrize("event", ["nAMD", "GA", "late"])
def test_events_follow_the_saved_hazard(event):
    """Given the true hazard, F(T) is uniform; a later event is uniform over the rest."""
    rng = np.random.default_rng(0)
    quantiles = []
    for eye in (draw_eye(rng) for _ in range(150)):
        months = {"nAMD": eye.conversion_month, "GA": eye.atrophy_month}
        month = months.get(event, min(months.values()))
        reached = 1 - np.exp(-np.interp(month, MONTHS, eye.cumulative_hazard(event)))
        quantiles.append(reached if np.isfinite(month) else rng.uniform(reached, 1))
    assert kstest(quantiles, "uniform").pvalue > 0.01


def test_the_clinic_has_irregular_visits_drop_out_death_and_fellow_eyes():
    eyes = enrol(SimulateParams(graded_eyes=400, ungraded_eyes=100), np.random.default_rng(0))
    assert (len(eyes), sum(eye.graded for eye in eyes)) == (500, 400)
    assert len({(eye.patient, eye.side) for eye in eyes}) == 500
    patients = {eye.patient for eye in eyes}
    assert 380 < len(patients) < 450
    gaps = np.concatenate([np.diff(patient.days) for patient in patients]) / DAYS_PER_MONTH
    assert gaps.mean() == pytest.approx(4.2, abs=0.2)
    assert gaps.std() > 1
    assert 0.1 < np.mean([patient.days[-1] < 24 * DAYS_PER_MONTH for patient in patients]) < 0.4
    dead = [patient for patient in patients if patient.death_date]
    after = [(p.death_date - p.first_day).days - p.days[-1] for p in dead]
    assert 10 < sum(days < 365 for days in after) < 60
    assert sum(days > 365 for days in after) > 10
    assert all(patient.visits(np.inf)[-1][0] < patient.death_date for patient in dead)
    assert len({(patient.site, patient.scanner) for patient in patients}) == 4
    months = [month for _, month in eyes[0].patient.visits(conversion_month=2.0)]
    assert months[-2] < 2 <= months[-1]


@pytest.mark.parametrize("sign", [{"dark_cores": 1.0}, {"deposits": 1.0}])
def test_a_sign_raises_the_hazard_and_shows_in_the_pixels_but_in_no_measurement(sign):
    eye = draw_eye(np.random.default_rng(4), severity=1)
    without = replace(eye, signs=replace(eye.signs, dark_cores=0.0, deposits=0.0))
    eye = replace(without, signs=replace(without.signs, **sign))
    plain, shown = (acquire(one, 0, COARSE, np.random.default_rng(0)) for one in (without, eye))
    assert eye.hazard_per_month(0) > 2 * without.hazard_per_month(0)
    assert np.abs(shown.scan.pixels.astype(int) - plain.scan.pixels).max() > 25
    assert shown.measurements == plain.measurements


def test_the_pace_of_drusen_raises_the_hazard_and_shows_only_as_change():
    slow = draw_eye(np.random.default_rng(5), severity=1)
    fast = replace(slow, drusen=replace(slow.drusen, pace=4 * slow.drusen.pace))

    def pixels(eye, month):
        return acquire(eye, month, COARSE, np.random.default_rng(0)).scan.pixels

    assert fast.hazard_per_month(0) == pytest.approx(2 * slow.hazard_per_month(0))
    assert np.array_equal(pixels(slow, 0), pixels(fast, 0))
    assert not np.array_equal(pixels(slow, 6), pixels(fast, 6))


def test_the_true_layers_and_pose_describe_the_pixels():
    rng = np.random.default_rng(1)
    shot = acquire(draw_eye(rng, severity=-1), 0, COARSE, rng)

    def grey(layer, offset):
        rows = np.rint(shot.layers[layer] + offset).astype(int)[:, None]
        return np.take_along_axis(shot.scan.pixels, rows, axis=1).mean()

    assert grey("ilm", -2) < 30 < 80 < grey("ilm", 1)
    assert grey("rpe", 0) > max(grey("rpe", -2), grey("rpe", 2)) + 30
    thickness = shot.layers["bm"] - shot.layers["ilm"]
    bscan, ascan = np.unravel_index(thickness.argmin(), thickness.shape)
    assert np.hypot(*shot.pose @ [(ascan - 47.5) * 0.044, (bscan - 8) * 0.25, 1]) < 0.15


@pytest.mark.parametrize(("subtle", "least_um", "most_um"), [(False, 3, 50), (True, 0.2, 3)])
def test_fluid_comes_at_conversion_and_not_before(subtle, least_um, most_um):
    rng = np.random.default_rng(2)
    eye = replace(draw_eye(rng, severity=2), exudation=Exudation.draw(rng, subtle))
    before, after = (
        acquire(eye, eye.conversion_month + months, COARSE, np.random.default_rng(0))
        for months in (-0.01, 0.01)
    )
    swelling = (
        after.measurements["retinal_thickness_um"] - before.measurements["retinal_thickness_um"]
    )
    assert least_um < swelling < most_um
    assert after.measurements["drusen_volume_mm3"] == pytest.approx(
        before.measurements["drusen_volume_mm3"], rel=0.01
    )


def test_the_true_fluid_is_dark_and_the_true_atrophy_lets_light_through():
    rng = np.random.default_rng(2)
    eye = replace(draw_eye(rng), exudation=Exudation.draw(rng, subtle=False))
    dry, wet = (
        acquire(one, 0, COARSE, np.random.default_rng(0))
        for one in (eye, replace(eye, conversion_month=-1, atrophy_month=-40))
    )
    assert not dry.fluid.any()
    assert not dry.atrophy.any()
    for label in (INTRARETINAL, SUBRETINAL):
        assert np.median(wet.scan.pixels[wet.fluid == label]) < 40
    under = np.rint(wet.layers["bm"] + 3).astype(int)[:, None]
    choroid = np.take_along_axis(wet.scan.pixels, under, axis=1)[:, 0]
    assert choroid[wet.atrophy].mean() > 1.2 * choroid[~wet.atrophy].mean()


def test_drusen_grow_and_regress_and_their_volume_is_a_domes():
    drusen = draw_eye(np.random.default_rng(3), severity=1).drusen
    change = drusen.size(24)[1] - drusen.size(0)[1]
    assert change.max() > 20
    assert change.min() < -20
    x, y = np.meshgrid(*[np.arange(-1, 1, 0.01)] * 2)
    assert dome(x, y, np.zeros((2, 1)), 0.5).sum() * 1e-4 == pytest.approx(0.1 * np.pi, rel=1e-3)
