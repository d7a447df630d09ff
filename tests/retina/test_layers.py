from dataclasses import replace

import numpy as np
import pytest

from amdprog.retina.analysis import analyse
from amdprog.retina.layers import NAMES
from amdprog.retina.lesions import INTRARETINAL, SUBRETINAL
from amdprog.scans.read import read_scan
from amdprog.scans.scan import Spacing
from amdprog.simulation.anatomy import Exudation
from amdprog.simulation.eye import draw_eye
from amdprog.simulation.imaging import COARSE, acquire
from benchmarks.layers import REAL_FIGURES, drusen_volume, own_layers
from tests.retina.banded import DEPTH_UM, SPACING, X_MM, mound, phantom, with_disc, with_pixels


def assert_found(scan, truth):
    found = own_layers(scan)
    for name in NAMES:
        error_um = np.abs(getattr(found, name) - getattr(truth, name)) * SPACING.axial_um
        assert error_um.mean() < 5, name
        assert error_um.mean(axis=1).max() < 12, name


EYES = {
    "healthy": {},
    "drusen": {"lift_um": mound(70, 0.3, -0.8) + mound(50, 0.2, 0.3, 0.4) + mound(90, 0.4, 1.0)},
    "a wide detachment": {"lift_um": mound(200, 1.5)},
    "fluid over a detachment": {"lift_um": mound(80, 0.7), "fluid_um": mound(120, 1.1)},
    "bright, thick nerve fibres": {"fibres": (110, 250)},
    "a bright ellipsoid zone": {"ellipsoid": 255},
    "steep tilt": {"shift_um": 130 * X_MM - 60},
    "a dome-shaped macula": {"shift_um": 30 * X_MM**2},
    "jumps between B-scans": {"shift_um": np.random.default_rng(0).uniform(-150, 150, (21, 1))},
    "low signal": {"noise": 40},
}


@pytest.mark.parametrize("eye", EYES)
def test_layers_hold_in(eye):
    assert_found(*phantom(**EYES[eye]))


def test_a_vitreous_membrane_does_not_capture_the_ilm():
    scan, truth = phantom()
    membrane = np.abs(DEPTH_UM - (290 + 15 * X_MM[:, None])) < 6
    assert_found(with_pixels(scan, np.where(membrane, 170, scan.pixels)), truth)


def test_a_vitreous_as_bright_as_the_inner_retina_does_not_capture_the_ilm():
    scan, truth = phantom()
    noise = np.random.default_rng(0).uniform(0, 2, scan.pixels.shape) * (95 - DEPTH_UM / 15)
    vitreous = SPACING.axial_um * truth.ilm[:, None] > DEPTH_UM
    assert_found(with_pixels(scan, np.where(vitreous, noise, scan.pixels)), truth)


def test_the_rpe_is_the_lowest_of_three_sharp_bands():
    scan, truth = phantom()
    tips = np.abs(DEPTH_UM - SPACING.axial_um * truth.rpe[:, None] + 26) < 7
    assert_found(with_pixels(scan, np.where(tips, 240, scan.pixels)), truth)


def test_a_disc_at_the_edge_does_not_drag_bm_down():
    scan, truth = phantom()
    found = own_layers(with_disc(scan, x=2.2))
    assert np.abs(found.bm - truth.bm)[X_MM < 1.2].max() * SPACING.axial_um < 8


@pytest.mark.parametrize("fill", [0, 245, 255])
def test_filled_borders_capture_nothing(fill):
    scan, truth = phantom()
    border = (200 + 40 * X_MM[:, None] > DEPTH_UM) | (950 + 40 * X_MM[:, None] < DEPTH_UM)
    assert_found(with_pixels(scan, np.where(border, fill, 0.6 * scan.pixels + 60)), truth)


def test_a_dim_side_keeps_its_layers():
    scan, truth = phantom()
    assert_found(with_pixels(scan, 20 + (scan.pixels - 20.0) * np.linspace(0.3, 1, 140)), truth)


def test_one_bscan_is_enough():
    scan, truth = phantom(lift_um=mound(80, 0.5))
    single = replace(scan, pixels=scan.pixels[10:11], spacing=Spacing(5.0, 30.0, None))
    assert np.abs(own_layers(single).bm[0] - truth.bm[10]).mean() < 1


def test_the_layers_move_exactly_with_the_image():
    scan, _ = phantom(**EYES["drusen"])
    found, jumps = own_layers(scan), np.random.default_rng(0).integers(-20, 21, 21)
    jumped = [np.roll(bscan, rows, axis=0) for bscan, rows in zip(scan.pixels, jumps, strict=True)]
    moved = own_layers(with_pixels(scan, np.array(jumped)[..., ::-1]))
    for name in NAMES:
        back = getattr(moved, name)[:, ::-1] - jumps[:, None]
        assert np.median(np.abs(back - getattr(found, name))) < 0.01, name


def simulated(seed, **changes):
    rng = np.random.default_rng(seed)
    eye = replace(draw_eye(rng), **{"conversion_month": np.inf, "atrophy_month": np.inf} | changes)
    truth = acquire(eye, 12, COARSE, rng)
    return analyse(truth.scan).lesions, truth


def dice(found, true):
    return 2 * (found & true).sum() / (found.sum() + true.sum())


def test_each_kind_of_fluid_is_found_where_it_is():
    exudation = Exudation.draw(np.random.default_rng(4), subtle=False)
    found, truth = simulated(0, conversion_month=6, exudation=exudation)
    for kind in (INTRARETINAL, SUBRETINAL):
        assert dice(found.fluid == kind, truth.fluid == kind) > 0.7
    assert not found.atrophy.any()


@pytest.mark.parametrize("seed", range(3))
def test_atrophy_is_found_and_neither_it_nor_drusen_is_fluid(seed):
    found, truth = simulated(seed, atrophy_month=-30)
    assert dice(found.atrophy, truth.atrophy) > 0.8
    assert not found.fluid.any()


@pytest.mark.slow
@pytest.mark.parametrize("figures", REAL_FIGURES)
def test_real_scans_stay_within_the_limits(real_data, figures):
    assert [row for row in figures(real_data) if not row.holds] == []


@pytest.mark.slow
def test_unlabelled_real_bscans_agree_with_their_neighbours(real_data):
    scan = drusen_volume(real_data)
    layers = own_layers(scan)
    steps_um = np.abs(np.diff(layers.bm - layers.ilm, axis=0)) * scan.spacing.axial_um
    assert steps_um.mean(axis=1).max() < 12


@pytest.mark.parametrize(
    ("name", "limit_px"),
    [
        ("line-scan.vol", 1.5),
        pytest.param("circle-scan.vol", 1.5, marks=pytest.mark.xfail(reason="a known failure")),
        ("circle-scan.vol", 2.7),
    ],
)
def test_bm_agrees_with_a_spectralis(real_data, name, limit_px):
    scan = read_scan(real_data / "vendor-files" / name)
    assert np.nanmean(np.abs(own_layers(scan).bm - scan.layers["bm"])) < limit_px
