"""Whole real volumes, none of which the network was trained on."""

import numpy as np
import pytest

from amdprog.retina.analysis import analyse
from amdprog.scans.read import read_scan
from amdprog.scans.scan import Spacing

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "least", "most"), [("healthy-noisy", 0, 0.005), ("drusen", 0.2, 0.3)]
)
def test_spectralis_exports_pass_with_their_drusen(real_data, name, least, most):
    retina = analyse(read_scan(next((real_data / "xml-exports" / name).glob("*.xml"))))
    assert retina.quality.reasons == ()
    assert least <= retina.measurements.drusen_volume_mm3 < most


def test_two_rasters_of_an_eye_without_a_pit_agree(real_data):
    thickness_um = []
    for name in ("horizontal", "vertical"):
        folder = real_data / f"other-volumes/membrane-{name}"
        retina = analyse(read_scan(folder, spacing=Spacing(3.87, 11.4, 240)))
        assert retina.quality.reasons == ()
        assert retina.fovea.found
        # Model-labelled: the peak of the outer nuclear layer.
        assert np.hypot((retina.fovea.bscan - 12.5) * 240, (retina.fovea.ascan - 384) * 11.4) < 150
        thickness_um.append(retina.measurements.retinal_thickness_um)
    assert thickness_um[0] == pytest.approx(thickness_um[1], rel=0.03)


def test_a_raster_of_the_disc_is_refused_as_one(real_data):
    folder = real_data / "other-volumes/optic-disc"
    retina = analyse(read_scan(folder, spacing=Spacing(3.1, 11.25, 101)))
    (reason,) = retina.quality.reasons
    assert reason == "this is a scan of the optic disc, not a volume of the macula"
    assert not retina.fovea.found
