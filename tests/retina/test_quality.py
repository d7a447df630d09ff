import json
from dataclasses import asdict, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from amdprog.retina import analysis
from amdprog.retina.analysis import analyse
from amdprog.retina.layers import segment
from amdprog.retina.measurements import Measurements
from amdprog.retina.signs import find_signs
from amdprog.scans.read import read_scan
from amdprog.scans.scan import Scan, Spacing
from amdprog.simulation.eye import draw_eye
from amdprog.simulation.imaging import COARSE, Protocol, acquire
from benchmarks.layers import drusen_volume
from tests.retina.banded import X_MM, Y_MM, mound, phantom, with_disc, with_pixels
from tests.retina.phantoms import simulated_scan

SCAN, _ = phantom()


def image(change):
    return lambda scan: with_pixels(scan, change(scan.pixels))


def axial(factor):
    return lambda scan: replace(
        scan, spacing=replace(scan.spacing, axial_um=scan.spacing.axial_um * factor)
    )


def long_blink(pixels):
    middle = np.abs(np.linspace(-1, 1, len(pixels))) < 0.2
    return pixels * ~middle[:, None, None]


FAULTS = {
    "blank": (image(np.zeros_like), "signal is too weak"),
    "noise": (image(lambda p: np.random.default_rng(0).integers(0, 256, p.shape)), "too weak"),
    "upside down": (image(lambda p: p[:, ::-1]), "upside down"),
    "cut at the top": (image(lambda p: p[:, int(0.41 * p.shape[1]) :]), "cuts off"),
    "cut at the bottom": (image(lambda p: p[:, : p.shape[1] // 2]), "cuts off"),
    "spacing too small": (axial(0.4), "check the axial spacing"),
    "spacing too large": (axial(2.2), "check the axial spacing"),
    "a long blink": (image(long_blink), "a blink"),
    "a narrow field": (image(lambda p: p[..., p.shape[2] // 3 : -p.shape[2] // 3]), "covers only"),
    "one B-scan": (image(lambda p: p[:1]), "a single B-scan"),
    "a circle": (lambda scan: replace(scan, pattern="circle"), "a circle scan"),
}


def assert_fails(scan, reason):
    retina = analyse(scan)
    assert not retina.quality.passed
    assert retina.quality.score < 0.5
    assert reason in "; ".join(retina.quality.reasons)
    return retina


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_and_nothing_is_measured(fault):
    spoil, reason = FAULTS[fault]
    assert assert_fails(spoil(SCAN), reason).measurements == Measurements()


@pytest.mark.slow
def test_faults_are_named_in_a_real_volume(real_data):
    whole = drusen_volume(real_data)
    scan = Scan(whole.pixels[::4], replace(whole.spacing, bscan_um=4 * 29.82))
    assert analyse(scan).quality.passed
    for spoil, reason in FAULTS.values():
        assert_fails(spoil(scan), reason)


def test_an_optic_disc_is_not_taken_for_a_fovea():
    scan, _ = phantom(pit=None, fibres=(100, 200))
    assert not assert_fails(with_disc(scan), "this is a scan of the optic disc").fovea.found


def test_layers_that_a_second_estimate_does_not_bear_out_fail(monkeypatch):
    def too_deep(scan, image):
        found = segment(scan, image)
        return replace(found, layers=replace(found.layers, bm=found.layers.bm + 12 * (X_MM > 0.5)))

    assert analyse(SCAN).quality.disagreement == 0
    monkeypatch.setattr(analysis, "segment", too_deep)
    retina = assert_fails(SCAN, "two estimates disagree in 33%")
    assert retina.measurements == Measurements()


@pytest.mark.parametrize("bscan", [6, 9, 11])
def test_one_badly_segmented_bscan_of_19_is_not_motion(monkeypatch, bscan):
    def ilm_in_the_vitreous(scan, image):
        found = segment(scan, image)
        found.layers.ilm[bscan] -= 60 * np.abs(np.sin(2 * X_MM[0]))
        return found

    monkeypatch.setattr(analysis, "segment", ilm_in_the_vitreous)
    assert analyse(replace(SCAN, pixels=SCAN.pixels[1:-1])).quality.reasons == ()


def test_a_real_optic_disc_is_refused(real_data):
    """The volume is a real line scan, turned about the end that lies in the disc."""
    line = read_scan(real_data / "vendor-files/line-scan.vol")
    ascans = 767 - (np.hypot(X_MM, Y_MM) * 1000 / line.spacing.lateral_um).astype(int)
    pixels = line.pixels[0][:, ascans].swapaxes(0, 1)
    assert_fails(Scan(pixels, Spacing(line.spacing.axial_um, 30.0, 200.0)), "optic disc")


def test_a_saccade_fails():
    pixels = SCAN.pixels.copy()
    pixels[10:] = np.roll(pixels[10:], 17, axis=2)
    assert_fails(replace(SCAN, pixels=pixels), "moved sideways by 0.5 mm")


@pytest.mark.parametrize("fault", ["blank", "noise", "upside down", "one B-scan", "a circle"])
def test_what_shows_no_macula_cannot_be_kept(fault):
    quality = analyse(FAULTS[fault][0](SCAN), keep=True).quality
    assert (quality.passed, quality.kept) == (False, False)


def test_only_a_refused_scan_counts_as_kept():
    assert analyse(SCAN, keep=True).quality == analyse(SCAN).quality


@pytest.mark.parametrize("lesion", [{"detachment_um": 280}, {"fluid_um": 280}])
def test_a_retina_that_swells_to_fill_the_image_passes(lesion):
    rng = np.random.default_rng(0)
    eye = draw_eye(rng)
    sizes = {"radius_mm": 1.8, "detachment_um": 30, "fluid_um": 30} | lesion
    eye = replace(eye, conversion_month=0, exudation=replace(eye.exudation, **sizes))
    quality = analyse(acquire(eye, 12, COARSE, rng).scan).quality
    assert (quality.reasons, quality.notes) == ((), ())


def test_jumbled_bscans_fail():
    scan, _ = phantom(lift_um=mound(150, 1.0, 0.5, 0.5))
    jumbled = np.random.default_rng(0).permutation(scan.pixels)
    assert_fails(replace(scan, pixels=jumbled), "out of order")


def test_jumps_in_depth_do_no_harm():
    scan, _ = phantom(shift_um=np.random.default_rng(0).uniform(-100, 100, (21, 1)))
    assert analyse(scan).quality.passed


def test_the_score_ranks_by_noise():
    scores = [analyse(phantom(noise=noise)[0]).quality.score for noise in (10, 25, 90)]
    assert scores[0] > scores[1] > 0.5 > scores[2]


@given(
    shape=st.tuples(st.integers(1, 4), st.integers(1, 60), st.integers(1, 40)),
    spacing=st.builds(
        Spacing, st.floats(0.5, 50), st.floats(1, 200), st.none() | st.floats(1, 2e3)
    ),
    greys=st.sampled_from([(0,), (255,), (0, 255), tuple(range(256))]),
)
@pytest.mark.filterwarnings("error")
def test_any_image_gets_ordered_layers_and_a_failed_verdict(shape, spacing, greys):
    pixels = np.random.default_rng(0).choice(greys, shape).astype(np.uint8)
    retina = analyse(Scan(pixels, spacing))
    surfaces = np.array([retina.layers.ilm, retina.layers.rpe, retina.layers.bm])
    assert surfaces.shape == (3, shape[0], shape[2])
    assert (np.diff(surfaces, axis=0, prepend=0, append=shape[1] - 1) >= -1e-4).all()
    assert not retina.quality.passed
    assert json.loads(json.dumps(asdict(retina.quality), allow_nan=False))["reasons"]


def test_lesions_do_not_rank_a_scan_as_poor_and_noise_does():
    lesions = mound(150, 0.3) + mound(120, 0.25, 0.8, 0.6) + mound(120, 0.25, -0.7, -0.8)
    healthy, sick, noisy = (
        analyse(phantom(**options)[0]).quality
        for options in ({}, {"lift_um": lesions}, {"noise": 25})
    )
    assert sick.roughness_um > healthy.roughness_um + 1
    assert noisy.score + 0.1 < healthy.score == pytest.approx(sick.score, abs=0.05)
    expected = f"signal to noise is {noisy.signal_to_noise:.0f}; at least 8 passes"
    assert noisy.weakest_check == expected


@pytest.mark.parametrize(("factor", "shape"), [(2, "as tall as"), (0.5, "as wide as")])
def test_the_spacing_of_a_denser_or_sparser_scan_is_refused(factor, shape):
    scan = simulated_scan(0, Protocol((49, 112, 136), Spacing(10, 44, 125), speckle=0.06))
    stretched = replace(scan, spacing=Spacing(10, 44, 125 * factor), spacing_given=True)
    retina = assert_fails(stretched, "its spacing seems wrong")
    assert shape in retina.quality.reasons[0]
    assert retina.measurements == Measurements()
    signs = find_signs(stretched, retina)
    assert signs.score == find_signs(scan).score
    truly_oblong = scan.pixels[:, :, 28:-28] if factor > 1 else scan.pixels[11:-11]
    assert analyse(replace(scan, pixels=truly_oblong, layers={}, spacing_given=True)).quality.passed


def test_a_nasal_side_in_doubt_is_not_measured():
    sure, unsure = (
        analyse(replace(SCAN, eye="OD", may_be_mirrored=doubt)).measurements
        for doubt in (False, True)
    )
    assert sure.thickness_inner_nasal_um
    assert unsure.thickness_inner_nasal_um is unsure.thickness_inner_temporal_um is None
    assert unsure.thickness_inner_um == sure.thickness_inner_um
