from copy import deepcopy

import numpy as np
import pytest
import torch
from scipy.ndimage import map_coordinates
from torch.testing import assert_close

from amdprog.conversion.heads.paper import PaperHead
from amdprog.networks import fused
from amdprog.networks.encoder import Encoder, View, feature_shape
from amdprog.params import CropParams, MorphLossParams, NetworkParams, TtcParams
from amdprog.pretraining.morph_ssl import (
    Comparator,
    Morph,
    MorphNetwork,
    folding,
    morph_terms,
    roughness,
)
from benchmarks import plain

SMALL = NetworkParams(channels=4, blocks=3, features=4)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def count(*modules):
    return sum(weight.numel() for module in modules for weight in module.parameters())


def visit(batch=2, shape=(4, 16, 24)):
    return View(torch.rand(batch, 1, *shape) * 2 - 1, (torch.rand(batch, 1, *shape) > 0.3).float())


def test_the_papers_parameter_counts():
    network = MorphNetwork(NetworkParams())
    assert count(network.encoder) == 3_757_616
    assert count(network.deformation, network.addition) == 907_720
    assert count(PaperHead(feature_shape(CropParams(), NetworkParams()), TtcParams())) == 1_184_772


def test_the_papers_feature_map():
    with torch.no_grad():
        features = Encoder(NetworkParams())(torch.rand(1, 1, 32, 192, 192))
    assert features.shape[1:] == feature_shape(CropParams(), NetworkParams()) == (128, 16, 12, 12)


@pytest.mark.parametrize(
    "settings", [SMALL, NetworkParams(channels=16, blocks=4, features=8, scaling="l2")]
)
@pytest.mark.parametrize("path", ["fused", "as on a GPU"])
def test_outputs_loss_and_gradients_match_the_plain_network(settings, path, monkeypatch):
    if path == "as on a GPU":
        monkeypatch.setattr(fused, "supports", lambda x: False)
    network = MorphNetwork(settings)
    with torch.no_grad():  # Norms start as the identity, which would hide a swapped pair.
        for weight in network.parameters():
            weight += 0.2 * torch.randn_like(weight) * (weight.ndim < 2)
    sizes = settings.channels, settings.blocks, settings.features
    oracle = plain.copy_weights(network, plain.MorphNetwork(*sizes, settings.scaling))
    earlier, later = visit(), visit()

    morph = network(earlier.volume, later.volume)
    assert_close(tuple(morph), oracle(earlier.volume, later.volume), atol=1e-4, rtol=1e-4)
    terms = morph_terms(morph, earlier, later, Comparator(network.encoder))
    loss = sum(weight * terms[name] for name, weight in MorphLossParams())
    comparator = deepcopy(oracle.encoder.trunk[:3]).requires_grad_(False)
    expected = plain.morph_loss(oracle, comparator, *earlier, *later)
    assert_close(loss, expected, atol=0, rtol=1e-4)

    ours = torch.autograd.grad(loss, [*network.parameters()])
    theirs = torch.autograd.grad(expected, [*oracle.parameters()])
    ours, theirs = (torch.cat([part.flatten() for part in parts]) for parts in (ours, theirs))
    assert (ours - theirs).abs().max() < 1e-4 * theirs.abs().max()


@pytest.mark.parametrize("scaling", ["rms", "l2"])
@pytest.mark.parametrize("batch", [1, 3])
def test_identical_scans_give_the_identity_and_finite_gradients(scaling, batch):
    network = MorphNetwork(SMALL.model_copy(update={"scaling": scaling}))
    scan = visit(batch)
    morph = network(scan.volume, scan.volume)
    assert not morph.displacement.any()
    assert not morph.added.any()
    assert_close(morph.deform(scan.volume), scan.volume)
    sum(morph_terms(morph, scan, scan, Comparator(network.encoder)).values()).backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters())


def test_the_morphs_size_is_alpha_times_the_distance_and_its_pattern_ignores_it():
    network = MorphNetwork(SMALL.model_copy(update={"scaling": "l2"}))
    network.deformation.log_alpha.data.fill_(np.log(3))
    change = torch.randn(1, 8, 2, 4, 4)
    whole, third = network.decode(change), network.decode(change / 3)
    assert_close(whole.displacement.norm(), 3 * change[:, :4].norm())
    assert_close(whole.added.norm(), change[:, 4:].norm())
    assert_close(tuple(3 * part for part in third), tuple(whole), atol=1e-4, rtol=1e-4)


def test_deformation_matches_scipy():
    shape = (4, 9, 13)
    volume, displacement = torch.rand(1, 1, *shape), 0.3 * torch.randn(1, 3, *shape)
    voxels = displacement[0].numpy() * (np.reshape(shape, (3, 1, 1, 1)) - 1) / 2
    expected = map_coordinates(volume[0, 0], np.indices(shape) + voxels, order=1, mode="nearest")
    moved = Morph(displacement, torch.zeros_like(volume)).deform(volume)
    assert_close(moved[0, 0].numpy(), expected, atol=1e-5, rtol=0)


def test_equation_1_by_hand_and_the_residual_never_trains_the_deformation():
    ones = torch.ones(1, 1, 2, 4, 4)
    upper = ones.clone()
    upper[:, :, :, 2:] = 0
    morph = Morph(torch.zeros(1, 3, 2, 4, 4, requires_grad=True), (0.1 * ones).requires_grad_())
    terms = morph_terms(
        morph, View(0.2 * ones, upper), View(0.7 * ones, upper), Comparator(Encoder(SMALL))
    )
    assert terms["deformed"].item() == pytest.approx(0.5**2 / 2)
    assert terms["residual"].item() == pytest.approx(0.4**2 / 2)
    assert terms["sparse"].item() == pytest.approx(0.1)
    assert torch.autograd.grad(terms["residual"], morph.displacement, allow_unused=True) == (None,)


def test_smoothness_and_folding_by_hand():
    displacement = torch.zeros(1, 3, 2, 3, 2)
    displacement[0, 1, :, 1] = 1.5  # The depth grid −1, 0, 1 becomes −1, 1.5, 1.
    morph = Morph(displacement, torch.zeros(1, 1, 2, 3, 2))
    assert roughness(displacement).item() == pytest.approx(1.5**2 / 3 / 3)
    assert folding(morph.grid()).item() == pytest.approx(0.5**2 / 2 / 3)
    assert folding(morph._replace(displacement=displacement / 2).grid()) == 0


def test_the_comparator_is_a_moving_average():
    encoder = Encoder(SMALL)
    comparator = Comparator(encoder)
    before = [weight.clone() for weight in comparator.parameters()]
    with torch.no_grad():
        for weight in encoder.parameters():
            weight += 1
    comparator.update(encoder, 0.99)
    assert_close([*comparator.parameters()], [weight + 0.01 for weight in before])
    assert not any(weight.requires_grad for weight in comparator.parameters())
