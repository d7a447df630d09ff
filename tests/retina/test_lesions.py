import pickle
from dataclasses import asdict, replace

import numpy as np
import pytest

from amdprog.preprocessing.segmentation import StoredSegmentation
from amdprog.retina import analysis
from amdprog.retina.layers import segment
from amdprog.retina.lesions import INTRARETINAL, SUBRETINAL, Lesions
from amdprog.retina.prepare import as_horizontal
from amdprog.scans.scan import Spacing
from tests.retina.banded import DEPTH_UM, X_MM, Y_MM, mound, phantom, with_pixels

SCAN, TRUTH = phantom()
CELL_MM2 = 0.03 * 0.2


def analysed(scan, lesions):
    """As if the network had seen these lesions."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(analysis, "segment", lambda *args: replace(segment(*args), lesions=lesions))
        return analysis.analyse(scan)


def known_lesions():
    """A pool of 0.0628 mm³, a cyst of 0.0072 mm³, and 0.6 × 1 mm of atrophy."""
    above_um = 5 * TRUTH.rpe[:, None] - DEPTH_UM - 20
    fluid = np.uint8(SUBRETINAL) * ((above_um > 0) & (above_um < mound(40, 1.0)[:, None]))
    cyst = (np.abs(X_MM - 1.8) < 0.15) & (np.abs(Y_MM) < 0.3)
    fluid[cyst[:, None] & (above_um > 100) & (above_um <= 140)] = INTRARETINAL
    return Lesions(fluid, (np.abs(X_MM + 1.5) < 0.3) & (np.abs(Y_MM) < 0.5))


@pytest.mark.parametrize("blink", [False, True])
def test_lesions_of_known_size_are_measured_also_across_a_blink(blink):
    lesions, pixels = known_lesions(), SCAN.pixels.copy()
    if blink:
        pixels[8], lesions.fluid[8], lesions.atrophy[8] = 0, INTRARETINAL, True
    retina = analysed(replace(SCAN, pixels=pixels), lesions)
    assert retina.lost.any() == blink
    found = retina.measurements
    assert found.subretinal_fluid_mm3 == pytest.approx(0.04 * np.pi / 2, rel=0.1 if blink else 0.02)
    assert found.intraretinal_fluid_mm3 == pytest.approx(0.3 * 0.6 * 0.04, rel=0.01)
    assert found.atrophy_area_mm2 == pytest.approx(0.6, rel=0.21 if blink else 0.01)


def test_fluid_outside_the_retina_and_narrow_atrophy_are_dropped():
    lesions = Lesions.none(SCAN.pixels.shape)
    lesions.fluid[:, :20] = lesions.fluid[:, -20:] = SUBRETINAL
    lesions.atrophy[2:12, 10:18] = True
    lesions.atrophy[5, 60:69] = lesions.atrophy[6, 62:64] = True
    retina = analysed(SCAN, lesions)
    assert not retina.lesions.fluid.any()
    assert retina.measurements.atrophy_area_mm2 == pytest.approx(11 * CELL_MM2)


def test_lesions_are_stored_whole_and_turn_with_a_vertical_raster(tmp_path):
    scan = replace(SCAN, vertical=True)
    retina = analysed(scan, known_lesions())
    StoredSegmentation.of(retina).save(tmp_path / "stored.npz")
    restored = StoredSegmentation.load(tmp_path / "stored.npz").restore(scan)
    np.testing.assert_equal(asdict(restored), asdict(retina))
    np.testing.assert_equal(vars(pickle.loads(pickle.dumps(retina.lesions))), vars(retina.lesions))
    turned = as_horizontal(restored)
    assert turned.lesions.fluid.shape == turned.scan.pixels.shape
    np.testing.assert_array_equal(
        turned.topography.subretinal_um.T, retina.topography.subretinal_um
    )
    np.testing.assert_array_equal(turned.topography.atrophy.T, retina.topography.atrophy)


def test_a_single_bscan_has_cross_sections_and_no_volumes():
    lesions = known_lesions()
    line = replace(SCAN, pixels=SCAN.pixels[10:11], spacing=Spacing(5.0, 30.0, None))
    retina = analysed(line, Lesions(lesions.fluid[10:11], lesions.atrophy[10:11]))
    assert set(asdict(retina.measurements).values()) == {None}
    found = retina.bscan_measurements
    assert found.bscan_subretinal_fluid_mm2 == pytest.approx(0.04 * 4 / 3, rel=0.03)
    assert found.bscan_intraretinal_fluid_mm2 == pytest.approx(0.3 * 0.04)
    assert found.bscan_atrophy_width_um == 600
    assert found.bscan_thickness_um == pytest.approx(
        5 * (TRUTH.bm - TRUTH.ilm)[10].mean(), rel=0.02
    )
    assert analysis.analyse(replace(line, pixels=line.pixels * 0)).bscan_measurements is None


def test_a_cyst_far_from_the_centre_is_not_the_fovea():
    scan, truth = phantom(pit=None, shift_um=30 * Y_MM)
    below_ilm_um = DEPTH_UM - 5 * truth.ilm[:, None]
    cyst = np.abs(below_ilm_um - 100) < mound(85, 0.4, 1.2, 0.8)[:, None]
    scan, none = with_pixels(scan, np.where(cyst, 25, scan.pixels)), Lesions.none(cyst.shape)
    assert analysed(scan, none).fovea.found
    assert not analysed(scan, replace(none, fluid=cyst * np.uint8(INTRARETINAL))).fovea.found
