from dataclasses import replace

import numpy as np
import pytest
import torch

from amdprog.networks.encoder import View
from amdprog.params import CropParams, NetworkParams
from amdprog.pretraining.morph_ssl import Morph, MorphNetwork
from amdprog.pretraining.morphing import Morphing
from amdprog.retina.crop import Crop

CROP = CropParams(bscans=4, rows=16, ascans=24)
EARLIER, LATER = (
    Crop(volume, np.ones(CROP.shape, bool))
    for volume in np.random.default_rng(0).integers(0, 256, (2, *CROP.shape), np.uint8)
)


@pytest.fixture(params=["rms", "l2"])
def network(request):
    torch.manual_seed(0)
    settings = NetworkParams(channels=4, blocks=2, features=4, scaling=request.param)
    return MorphNetwork(settings).eval()


def grey(volume):
    return np.rint((volume + 1) * 127.5)


def test_rho_zero_is_the_earlier_scan_and_so_is_a_morph_to_itself(network):
    morphing = Morphing.between(network, CROP, EARLIER, LATER)
    assert np.array_equal(grey(morphing.volume(0)), EARLIER.volume)
    assert not np.array_equal(grey(morphing.volume(1)), EARLIER.volume)
    still = Morphing.between(network, CROP, EARLIER, EARLIER)
    assert np.array_equal(grey(still.volume(1)), EARLIER.volume)


@pytest.mark.parametrize("rho", [0.1, 0.5, 1.0])
@torch.no_grad()
def test_decoding_interpolated_features_is_linear_in_rho(network, rho):
    first, second = (
        network.encoder(View.of(crop.volume, crop.mask).volume[None]) for crop in (EARLIER, LATER)
    )
    decoded = network.decode(torch.lerp(first, second, rho) - first)
    for ours, papers in zip(
        Morphing.between(network, CROP, EARLIER, LATER).scaled(rho), decoded, strict=True
    ):
        assert (ours - papers).norm() < 1e-3 * papers.norm()


def test_movement_is_in_micrometres_and_points_where_the_tissue_went(network):
    displacement = torch.zeros(1, 3, *CROP.shape)
    displacement[:, 1] = 2 / (CROP.rows - 1)
    lift = Morph(displacement, torch.zeros(1, 1, *CROP.shape))
    morphing = replace(Morphing.between(network, CROP, EARLIER, LATER), whole=lift)
    assert np.array_equal(grey(morphing.volume(1))[:, :-1], EARLIER.volume[:, 1:])
    assert morphing.movement_um()[:, 0, 0, 0] == pytest.approx([0, -CROP.depth_um / CROP.rows, 0])


def test_a_morph_from_both_ends_begins_and_ends_in_the_real_scans(network):
    there, back = (
        Morphing.between(network, CROP, *way) for way in [(EARLIER, LATER), (LATER, EARLIER)]
    )
    first, middle, last = there.frames([0, 0.5, 1], back).volumes
    assert np.array_equal(grey(first), EARLIER.volume)
    assert np.array_equal(grey(last), LATER.volume)
    np.testing.assert_allclose(middle, back.two_way(there, 0.5))


def test_a_frame_in_between_has_less_speckle_than_a_cross_fade(network):
    still = Morphing.between(network, CROP, EARLIER, EARLIER)
    spreads = [still.two_way(still, rho).std() for rho in (0, 0.1, 0.5)]
    assert spreads[0] > spreads[1] > spreads[2]
    assert still.two_way(still, 0.5).mean() == pytest.approx(still.volume(0).mean(), abs=1e-5)
