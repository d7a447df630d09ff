from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from amdprog.params import CropParams
from amdprog.preprocessing.segmentation import StoredSegmentation
from amdprog.retina.analysis import analyse
from amdprog.retina.crop import crop
from amdprog.retina.measurements import Measurements
from amdprog.retina.prepare import UnusableScanError, prepare
from amdprog.scans.scan import Spacing
from amdprog.scans.write import write_nrrd
from amdprog.simulation.imaging import Protocol
from benchmarks.layers import drusen_volume
from tests.retina.phantoms import simulated_scan

SETTINGS = CropParams(bscans=8, rows=64, ascans=64)
SCAN = simulated_scan(protocol=Protocol((61, 112, 120), Spacing(10, 44, 90), 0.06))
INTACT = analyse(SCAN)
LOSSES = {
    "black": np.zeros_like,
    "white": lambda p: np.full_like(p, 255),
    "noise": lambda p: np.random.default_rng(0).integers(0, 256, p.shape),
    "vitreous": lambda p: np.random.default_rng(0).choice(p[:, :8].ravel(), p.shape),
    "faint": lambda p: p * 0.15,
    "half": lambda p: p * (np.arange(p.shape[2]) < 0.6 * p.shape[2]),
}


def blink(bscans, loss="vitreous", scan=SCAN):
    pixels = scan.pixels.copy()
    pixels[bscans] = LOSSES[loss](pixels[bscans])
    return replace(scan, pixels=pixels)


def dimmed(bscans, gain, offset=0, scan=SCAN):
    pixels = scan.pixels.copy()
    pixels[bscans] = np.maximum(pixels[bscans] * gain + offset, 0)
    return replace(scan, pixels=pixels)


def crop_error(retina, intact=INTACT):
    """The mean change of grey, in the slice of the crop that changes most."""
    first, second = (crop(each, SETTINGS).volume.astype(float) for each in (retina, intact))
    return np.abs(first - second).mean(axis=(1, 2)).max()


def test_an_intact_scan_is_left_alone_and_keeps_its_readers_notes():
    retina = analyse(replace(SCAN, notes=("made grey",)))
    assert retina.scan.pixels is SCAN.pixels
    assert retina.quality.notes == ("made grey",)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_short_gap_is_bridged_and_named(loss):
    scan = blink([36, 37], loss)
    given = scan.pixels.copy()
    retina = analyse(scan)
    assert retina.quality.passed
    assert retina.quality.notes == ("interpolated B-scans 37–38, which a blink or a shadow hid",)
    assert crop_error(retina) < 3 < 6 < crop_error(replace(INTACT, scan=scan))
    known = {name: value for name, value in vars(INTACT.measurements).items() if value is not None}
    measured = {name: getattr(retina.measurements, name) for name in known}
    assert measured == pytest.approx(known, rel=0.06, abs=2e-4)
    assert_array_equal(scan.pixels, given)


@pytest.mark.parametrize(
    ("bscans", "reverse", "named"),
    [
        ([24, 25, 26], False, "B-scans 25–27,"),
        ([24, 25, 26], True, "B-scans 35–37,"),
        ([29, 30], False, "B-scans 30–31,"),
        ([2, 20, 30, 40], False, "B-scans 21, 31 and 41,"),
        (slice(12, 48), False, "B-scans 13–48,"),
    ],
)
def test_too_much_loss_fails_and_is_numbered_as_in_the_file(bscans, reverse, named):
    scan = replace(blink(bscans), bscans_reversed=reverse)
    retina = analyse(scan)
    (reason,) = retina.quality.reasons
    assert f"a blink or a shadow hides {named}" in reason
    assert (retina.measurements == Measurements()) == (retina.lost.sum() > 4)
    assert retina.scan is scan


@pytest.mark.parametrize(
    ("bscans", "gain", "offset"),
    [
        (slice(36, 37), 0.55, 0),
        (slice(20, 40), 0.88, 0),
        (slice(0, 35), 0.3, 0),
        (slice(0, 61, 2), 0.75, 0),
        (slice(26, 33), 1.0, -25),
    ],
)
def test_dim_bscans_are_brightened_and_not_interpolated(bscans, gain, offset):
    scan = dimmed(bscans, gain, offset)
    retina = analyse(scan)
    assert retina.quality.passed
    assert not retina.lost.any()
    assert crop_error(retina) < min(4, crop_error(replace(INTACT, scan=scan)) / 2)


def test_a_long_dim_band_is_brightened_and_a_short_blink_beside_it_bridged(tmp_path):
    scan = blink([40], scan=dimmed(slice(26, 33), 0.6))
    retina = analyse(scan)
    assert retina.quality.passed
    assert retina.quality.notes == (
        "brightened the dim B-scans 27–33",
        "interpolated B-scan 41, which a blink or a shadow hid",
    )
    assert crop_error(retina) < 3 < 6 < crop_error(replace(INTACT, scan=scan))
    StoredSegmentation.of(retina).save(tmp_path / "stored.npz")
    again = StoredSegmentation.load(tmp_path / "stored.npz").restore(scan)
    assert_array_equal(again.scan.pixels, retina.scan.pixels)


@pytest.mark.parametrize(
    "loss",
    [
        *LOSSES.values(),
        lambda p: p * 0.2,
        lambda p: np.maximum(p - 100.0, 0),
        lambda p: p * np.where(np.arange(p.shape[2]) < 0.7 * p.shape[2], 0.45, 1),
        lambda p: p * 0.2 + np.random.default_rng(0).integers(0, 60, p.shape),
    ],
)
def test_a_long_band_that_is_more_than_dim_is_refused(loss):
    pixels = SCAN.pixels.copy()
    pixels[26:33] = loss(pixels[26:33])
    retina = analyse(replace(SCAN, pixels=pixels))
    assert "a blink or a shadow hides B-scans 27–33" in retina.quality.reasons[0]
    assert retina.scan.pixels is pixels


def test_one_bscan_of_a_sparse_raster_is_too_much():
    assert "hides B-scan 7," in analyse(blink([6], scan=simulated_scan())).quality.reasons[0]


@pytest.mark.parametrize("bscans", [slice(0, 10), slice(50, 58)])
def test_a_long_gap_outside_the_crop_costs_nothing(bscans):
    retina = analyse(blink(bscans))
    assert retina.quality.passed
    assert crop_error(retina) < 1


def test_a_loss_beside_the_crop_is_left_alone():
    pixels = SCAN.pixels.copy()
    pixels[25:35, :, :15] = 0
    quality = analyse(replace(SCAN, pixels=pixels)).quality
    assert (quality.passed, quality.notes) == (True, ())


def test_preparing_bridges_too_and_minds_a_wider_crop(tmp_path):
    write_nrrd(tmp_path / "eye.nrrd", blink([*range(11), 30]))
    prepared = prepare(tmp_path / "eye.nrrd", SETTINGS)
    assert np.abs(prepared.crop.volume - crop(INTACT, SETTINGS).volume.astype(float)).mean() < 1
    with pytest.raises(UnusableScanError, match="hides B-scans 1–11 and 31"):
        prepare(tmp_path / "eye.nrrd", CropParams(width_mm=4.5))


def test_a_blink_through_a_real_fovea_is_bridged(real_data):
    whole = drusen_volume(real_data)
    scan = replace(whole, pixels=whole.pixels[::3], spacing=Spacing(3.872, 11.182, 89.46))
    retina, intact = analyse(blink([24], scan=scan)), analyse(scan)
    assert retina.quality.passed
    assert not intact.lost.any()
    unbridged = replace(intact, scan=blink([24], scan=scan))
    assert crop_error(retina, intact) < min(4, crop_error(unbridged, intact) / 5)
