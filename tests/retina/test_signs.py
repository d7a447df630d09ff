from dataclasses import replace

import numpy as np
import pytest

from amdprog.retina.analysis import analyse
from amdprog.retina.signs import (
    AXIAL_UM,
    CUT,
    Finding,
    NeovascularSigns,
    agreed_signs,
    bscan_scores,
    centre_line,
    classifier_signs,
    find_signs,
    network_input,
    rescale,
    with_lesions,
)
from amdprog.scans.scan import Scan, Spacing
from amdprog.simulation.anatomy import Exudation
from amdprog.simulation.eye import draw_eye
from amdprog.simulation.imaging import COARSE, acquire
from benchmarks import real_scans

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
    assert "subretinal fluid" in wet.kinds
    assert dry.score < 0.2 < 0.9 < wet.score


def test_bscans_are_numbered_from_one_in_the_order_of_the_file(wet):
    pixels = simulated(101, wet=False).pixels.copy()
    pixels[2:4] = wet.pixels[bscan_scores(wet).argmax()]
    scan = replace(wet, pixels=pixels)
    for reverse, numbers in ((False, (3, 4)), (True, (14, 15))):
        signs = find_signs(replace(scan, bscans_reversed=reverse))
        assert signs.bscans == numbers
        assert Finding("subretinal fluid", numbers) in signs.seen


def test_an_inverted_scan_is_turned_before_it_is_judged(wet):
    assert find_signs(replace(wet, pixels=wet.pixels[:, ::-1])) == find_signs(wet)


def test_the_description_says_what_was_seen_and_where():
    seen = Finding("cysts", (4,)), Finding("subretinal fluid", (3, 4, 5))
    assert NeovascularSigns(0.9, True, (3, 4, 5)).describe() == "FOUND in B-scans 3–5"
    assert NeovascularSigns(0.9, True, (3, 4, 5), seen).describe() == (
        "FOUND in B-scans 3–5: cysts (B-scan 4), subretinal fluid"
    )


def test_fluid_raises_a_score_and_dry_atrophy_lowers_it(wet):
    assert with_lesions(np.full(17, 0.01), analyse(wet)).max() > CUT

    rng = np.random.default_rng(0)
    eye = replace(draw_eye(rng, severity=-2), conversion_month=np.inf, atrophy_month=-30)
    retina = analyse(acquire(eye, 12, COARSE, rng).scan)
    scores, atrophic = with_lesions(np.full(17, 0.95), retina), retina.lesions.atrophy.any(axis=1)
    assert np.median(scores[atrophic]) < CUT
    assert scores[~atrophic] == pytest.approx(0.95)


def test_a_single_bscan_has_its_own_score(wet):
    scores = bscan_scores(wet)
    line = Scan(wet.pixels[[scores.argmax()]], replace(wet.spacing, bscan_um=None), "line")
    assert classifier_signs(line) == NeovascularSigns(
        pytest.approx(scores.max(), abs=1e-5), True, (1,)
    )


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
        assert find_signs(Scan(pixels.astype(np.uint8), SPECTRALIS)) == NeovascularSigns(
            0.0, False, ()
        )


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
        changed = classifier_signs(replace(scan, pixels=change(scan.pixels)))
        assert changed.score == pytest.approx(classifier_signs(scan).score, abs=0.03)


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
    from benchmarks.signs import painted_volumes

    dry = dict(real_scans.dry_volumes(real_data))
    assert [name for name, scan in dry.items() if find_signs(scan).flagged] == []
    painted = painted_volumes(real_data, dry["drusen-volume"])
    assert [name for name, scan in painted if 17 not in find_signs(scan).bscans] == []


def test_real_cysts_are_named_and_dry_atrophy_is_seldom_flagged(real_data):
    assert find_signs(real_scans.bscan(real_data / "bscans-mixed/019.png")).kinds == ("cysts",)
    atrophic = [scan for scan, true in real_scans.atrophy_labels(real_data) if true.any()]
    assert np.mean([find_signs(scan).flagged for scan in atrophic]) <= 0.2
