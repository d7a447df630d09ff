from dataclasses import replace

import numpy as np
import pytest

from amdprog.retina.signs import (
    AXIAL_UM,
    NeovascularSigns,
    agreed_signs,
    bscan_scores,
    centre_line,
    find_signs,
    network_input,
    rescale,
)
from amdprog.scans.scan import Scan, Spacing
from amdprog.simulation.anatomy import Exudation
from amdprog.simulation.eye import draw_eye
from amdprog.simulation.imaging import COARSE, acquire

SPECTRALIS = Spacing(3.87, 11.4, 120.0)


def simulated(seed, *, wet):
    rng = np.random.default_rng(seed)
    eye = replace(draw_eye(rng), conversion_month=6 if wet else np.inf)
    eye = replace(eye, exudation=Exudation.draw(rng, subtle=False))
    return acquire(eye, 12, COARSE, rng).scan


@pytest.fixture(scope="module")
def wet():
    return simulated(101, wet=True)


@pytest.mark.parametrize("seed", range(100, 104))
def test_an_eye_is_flagged_once_it_has_fluid(seed):
    dry, wet = (find_signs(simulated(seed, wet=wet)) for wet in (False, True))
    assert (dry.flagged, dry.bscans) == (False, ())
    assert wet.flagged
    assert dry.score < 0.2 < 0.9 < wet.score


def test_bscans_are_numbered_from_one_in_the_order_of_the_file(wet):
    pixels = simulated(101, wet=False).pixels.copy()
    pixels[2:4] = wet.pixels[bscan_scores(wet).argmax()]
    scan = replace(wet, pixels=pixels)
    assert find_signs(scan).bscans == (3, 4)
    assert find_signs(replace(scan, bscans_reversed=True)).bscans == (14, 15)


def test_a_single_bscan_has_its_own_score(wet):
    scores = bscan_scores(wet)
    line = Scan(wet.pixels[[scores.argmax()]], replace(wet.spacing, bscan_um=None), "line")
    assert find_signs(line) == NeovascularSigns(pytest.approx(scores.max(), abs=1e-5), True, (1,))


@pytest.mark.parametrize(("bscan_um", "needed"), [(30, 7), (60, 4), (120, 3), (240, 2), (700, 2)])
def test_neighbours_must_agree_over_the_same_distance_at_any_sampling(bscan_um, needed):
    scores = np.full(40, 0.1)
    scores[30] = scores[10 : 9 + needed] = 0.95
    assert agreed_signs(scores, bscan_um) == NeovascularSigns(0.1, False, ())
    scores[9 + needed] = 0.9
    assert agreed_signs(scores, bscan_um) == NeovascularSigns(
        0.9, True, tuple(range(11, 11 + needed))
    )


@pytest.mark.parametrize("shape", [(3, 496, 512), (1, 200, 100), (1, 4, 4), (2, 1, 600)])
def test_pictures_without_a_retina_are_not_flagged(shape):
    rng = np.random.default_rng(0)
    blanks = [np.full(shape, level) for level in (0, 40, 255)]
    for pixels in (*blanks, rng.integers(0, 256, shape), rng.rayleigh(25, shape)):
        signs = find_signs(Scan(pixels.astype(np.uint8), SPECTRALIS))
        assert signs == NeovascularSigns(0.0, False, ())


@pytest.mark.parametrize(
    "change",
    [
        lambda pixels: np.pad(pixels, ((0, 0), (30, 9), (3, 0)), constant_values=255),
        lambda pixels: pixels[:, 15:-5],
        lambda pixels: pixels[..., ::-1],
        lambda pixels: pixels // 2 + 50,
    ],
    ids=["white border", "cropped", "mirrored", "pale"],
)
def test_the_presentation_does_not_change_the_result(wet, change):
    for scan in (wet, simulated(101, wet=False)):
        changed = find_signs(replace(scan, pixels=change(scan.pixels)))
        assert changed.score == pytest.approx(find_signs(scan).score, abs=0.03)


def test_the_centre_line_follows_a_tilted_band_past_a_bright_blob_and_a_border():
    rows, columns = np.indices((496, 512))
    middle = 200 + 0.2 * columns
    bscan = np.where(np.abs(rows - middle) < 30, 150, 20).astype(np.uint8)
    bscan[60:120, 40:80] = 200
    bscan[rows < 50 - 0.1 * columns] = 255
    line = centre_line(rescale(bscan, SPECTRALIS))
    expected_um = np.linspace(200, 302, len(line)) * SPECTRALIS.axial_um
    assert np.abs(line * AXIAL_UM - expected_um).max() < 20
    assert network_input(bscan, SPECTRALIS).shape == (96, 182)


def test_real_dry_volumes_are_not_flagged_and_painted_fluid_is(real_data):
    from benchmarks.signs import dry_volumes, painted_volumes

    dry = dict(dry_volumes(real_data))
    assert [name for name, scan in dry.items() if find_signs(scan).flagged] == []
    painted = painted_volumes(real_data, dry["drusen-volume"])
    assert [name for name, scan in painted if 17 not in find_signs(scan).bscans] == []
