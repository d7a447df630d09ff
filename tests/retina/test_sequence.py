from dataclasses import replace

import numpy as np
import pytest

from amdprog.retina.analysis import analyse
from amdprog.retina.measurements import Measurements
from amdprog.scans.scan import Spacing
from amdprog.simulation.eye import draw_eye
from amdprog.simulation.imaging import COARSE, Protocol, acquire
from benchmarks.layers import drusen_volume
from tests.retina.banded import Y_MM, mound, phantom, with_pixels
from tests.retina.phantoms import simulated_scan

DENSE = Protocol((37, 112, 110), Spacing(10, 44, 120), 0.06)
SCAN = simulated_scan(protocol=DENSE)
ORDERS = {
    "shuffled": np.random.default_rng(0).permutation(37),
    "alphabetical": sorted(range(37), key=lambda index: str(index + 1)),
    "swapped blocks": np.r_[:9, 18:27, 9:18, 27:37],
}


def refusal(scan, pixels):
    retina = analyse(with_pixels(scan, pixels))
    assert retina.measurements == Measurements()
    (reason,) = retina.quality.reasons
    return reason


def frozen(pixels, run, noise):
    pixels = pixels.astype(float)
    pixels[run] = pixels[run][0] + np.random.default_rng(0).normal(0, noise, pixels[run].shape)
    return pixels


@pytest.mark.parametrize("noise", [0, 8])
@pytest.mark.parametrize("run", [slice(0, 37), slice(17, 20), slice(24, 30)])
def test_frozen_bscans_are_named(run, noise):
    reason = refusal(SCAN, frozen(SCAN.pixels, run, noise))
    assert reason.startswith(f"B-scans {run.start + 1}–{run.stop} repeat one picture")


def test_a_frozen_scan_of_an_eye_that_moves_in_depth_is_refused():
    shifts = np.random.default_rng(0).integers(-5, 6, 37)
    pixels = np.stack([np.roll(SCAN.pixels[18], shift, axis=0) for shift in shifts])
    assert "repeat one picture" in refusal(SCAN, pixels)


def test_a_frozen_run_outside_the_crop_costs_nothing():
    assert analyse(with_pixels(SCAN, frozen(SCAN.pixels, slice(0, 3), 0))).quality.passed


@pytest.mark.parametrize("order", ORDERS)
def test_a_wrong_order_is_refused(order):
    reason = refusal(SCAN, SCAN.pixels[ORDERS[order]])
    assert "the B-scans are out of order" in reason
    assert ("1, 10, 11, 2" in reason) == (order == "alphabetical")
    assert "files" not in reason


@pytest.mark.parametrize(
    "others",
    [[SCAN.pixels], [SCAN.pixels[..., ::-1]], [simulated_scan(1, DENSE).pixels], [SCAN.pixels] * 2],
    ids=["the same eye", "its mirror", "another patient", "three volumes"],
)
def test_volumes_that_are_numbered_on_are_refused(others):
    assert "more than one volume" in refusal(SCAN, np.concatenate([SCAN.pixels, *others]))


@pytest.mark.parametrize("seed", range(6))
def test_a_wet_eye_passes(seed):
    rng = np.random.default_rng(seed)
    quality = analyse(
        acquire(replace(draw_eye(rng), conversion_month=10), 14, COARSE, rng).scan
    ).quality
    assert (quality.reasons, quality.notes) == ((), ())


def test_a_druse_that_ends_where_another_begins_is_no_saccade():
    scan, _ = phantom(lift_um=np.where(Y_MM < 0.9, *(mound(130, 0.4, x, 0.9) for x in (-0.3, 0.3))))
    assert analyse(scan).quality.reasons == ()


@pytest.mark.slow
def test_the_causes_are_named_in_a_real_volume(real_data):
    whole = drusen_volume(real_data)
    assert analyse(whole).quality.passed
    pixels = whole.pixels[::4]
    scan = replace(whole, spacing=Spacing(3.872, 11.182, 119.28))
    for order in ORDERS.values():
        assert "the B-scans are out of order" in refusal(scan, pixels[order])
    assert "B-scans 11–14 repeat" in refusal(scan, frozen(pixels, slice(10, 14), 10))
    assert "more than one volume" in refusal(scan, np.concatenate([pixels, pixels[..., ::-1]]))
