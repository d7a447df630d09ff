import numpy as np
import pytest

from amdprog.retina.layers import Layers
from amdprog.retina.lesions import Lesions
from amdprog.retina.topography import Topography
from amdprog.scans.scan import Scan, Spacing


def topography(lift_um, bscan_um=30, *, atrophy=None, hidden=None):
    """Of maps that are given as functions of µm across and along the B-scans, from the middle."""
    across_um = np.arange(-2000, 2000, bscan_um) if bscan_um else np.zeros(1)
    place = np.meshgrid(across_um, np.arange(-2000, 2000, 11.0), indexing="ij")
    bm, nowhere = np.full(place[0].shape, 900, np.float32), np.zeros(place[0].shape, bool)
    pixels = np.zeros((len(bm), 1, bm.shape[1]), np.uint8)
    return Topography.of(
        Scan(pixels, Spacing(1, 11, bscan_um)),
        Layers(bm - 600, bm - 25 - lift_um(*place), bm),
        Lesions(pixels, atrophy(*place) if atrophy else nowhere),
        ~hidden(*place) if hidden else ~nowhere,
    )


def dome(diameter_um, across_um=0, along_um=0):
    def lift_um(across, along):
        radius = np.hypot(across - across_um, along - along_um) / (diameter_um / 2)
        return 120 * np.sqrt(np.maximum(1 - radius**2, 0))

    return lift_um


@pytest.mark.parametrize("bscan_um", [30, 60, 120, 250, None])
def test_a_mound_is_all_drusen_or_all_detachment_wherever_the_bscans_cut_it(bscan_um):
    for place in np.random.default_rng(0).uniform(-100, 100, (5, 2)):
        druse, detachment = (topography(dome(size, *place), bscan_um) for size in (380, 640))
        assert druse.drusen_um.any()
        assert not druse.detachment_um.any()
        assert detachment.detachment_um.any()
        assert not detachment.drusen_um.any()


def test_a_chain_of_touching_drusen_is_no_detachment():
    chain = topography(lambda *place: np.max([dome(300, 0, x)(*place) for x in (-250, 0, 250)], 0))
    assert not chain.detachment_um.any()


def test_a_detachment_counts_if_it_is_partly_hidden_but_not_if_wholly():
    whole = topography(dome(1000)).detachment_um
    partly = topography(dome(1000), hidden=lambda *place: np.hypot(*place) < 350)
    np.testing.assert_array_equal(partly.detachment_um, whole)
    assert not topography(dome(1000), hidden=lambda *p: np.hypot(*p) < 600).elevation_um.any()


@pytest.mark.parametrize("lift_um", [-25, 60])
def test_atrophy_gives_no_drusen_in_it_or_around_it(lift_um):
    """The RPE is thick in this eye. In the atrophy it is put on BM, or on what is left above."""

    def lost(across, along):
        return np.hypot(across, along) < 1700

    found = topography(lambda *place: np.where(lost(*place), lift_um, 14), atrophy=lost)
    assert not found.elevation_um.any()
