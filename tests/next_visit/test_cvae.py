from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.ndimage import map_coordinates
from torch.distributions import Normal, kl_divergence

from amdprog.next_visit.cvae import Cvae, CvaeObjective, Patches, Posterior, flow_rows, shift_rows
from amdprog.next_visit.history import ScanHistory, sequences_in
from amdprog.next_visit.model import NextVisitCard, NextVisitModel, as_images
from amdprog.next_visit.regressor import Regressor
from amdprog.params import CropParams, CvaeParams, NextVisitParams, RegressorParams
from amdprog.training.loop import seeded, train


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def test_the_kl_term_and_the_samples_are_a_gaussians():
    posterior = Posterior(*torch.randn(2, 50))
    normal = Normal(posterior.mean, posterior.log_variance.exp().sqrt())
    torch.testing.assert_close(posterior.kl(), kl_divergence(normal, Normal(0, 1)))
    torch.testing.assert_close(posterior.sample(torch.ones(50)), normal.mean + normal.stddev)


def test_shifting_rows_is_linear_interpolation():
    image, rows = torch.rand(1, 1, 12, 5), 4 * torch.randn(1, 1, 12, 5)
    y, x = np.indices((12, 5))
    expected = map_coordinates(image[0, 0], [y + rows[0, 0].numpy(), x], order=1, mode="nearest")
    np.testing.assert_allclose(shift_rows(image, rows)[0, 0], expected, atol=1e-5)


def test_the_flow_finds_a_shift_and_is_still_where_nothing_shows():
    before = torch.sin(torch.arange(40.0) / 2)[:, None].expand(1, 1, 40, 8)
    after = shift_rows(before, torch.full_like(before, 0.6))
    assert flow_rows(before, after)[..., 10:30, 2:6].numpy() == pytest.approx(0.6, abs=0.05)
    assert not flow_rows(0 * before, 0 * before + 1).any()


@pytest.mark.parametrize("size", [(170, 170), (192, 192), (9, 31)])
def test_the_papers_size_and_any_other_start_as_the_mean_of_the_inputs(size):
    network, images = Cvae(NextVisitParams().network), torch.rand(1, 3, *size)
    code = network.encode(images, torch.ones(1, 2))
    z = network.prior(code)
    assert network.posterior(code, images[:, :1], torch.ones(1)).mean.shape == z.shape
    torch.testing.assert_close(network.decode(code, z, torch.ones(1)), images.mean(1, keepdim=True))


def test_a_saved_model_starts_from_the_weighted_average_in_its_card(tmp_path):
    settings = {"crop": CropParams(), "forecast": NextVisitParams(network={"channels": 4})}
    card = NextVisitCard(trained_on="simulated", visit_weights=(0.1, 0.3, 0.6), **settings)
    NextVisitModel(card).save(tmp_path / "forecast.safetensors")
    model = NextVisitModel.load(tmp_path / "forecast.safetensors")
    inputs = rising_band(np.random.default_rng(0), 3)
    expected = np.average(inputs.grey, axis=0, weights=[1, 3, 6])
    np.testing.assert_allclose(model.central(model.encode(inputs), 6)[:, 0], expected, atol=1e-6)


def test_a_released_file_draws_what_it_drew():
    model = NextVisitModel.load(Path(__file__).parents[1] / "stages/released/forecast.safetensors")
    volumes = (np.arange(3 * 2 * 16 * 16).reshape(3, 2, 16, 16) ** 2 % 251).astype(np.uint8)
    inputs = ScanHistory(np.array([0.0, 3, 7]), volumes, volumes > 0, np.zeros((3, 3)))
    drawn = model.sample(model.encode(inputs), 6)[0, 0, 8, :4].tolist()
    assert drawn == pytest.approx([-0.072505, 0.133516, -0.302991, -0.070759], abs=1e-5)


def test_the_image_depends_on_z_and_on_every_time():
    network = Cvae(CvaeParams(channels=4, levels=2, latent=1))
    torch.nn.init.normal_(network.fields.weight, std=0.1)
    images, z = torch.rand(1, 3, 16, 16), torch.randn(1, 1, 4, 4)

    def drawn(gaps=(3.0, 3.0), ahead=6.0, z=z):
        return network.decode(
            network.encode(images, torch.tensor([gaps])), z, torch.tensor([ahead])
        )

    assert torch.equal(drawn(), drawn())
    for other in (drawn(gaps=(1.0, 3.0)), drawn(gaps=(3.0, 1.0)), drawn(ahead=9.0), drawn(z=-z)):
        assert not torch.allclose(other, drawn(), atol=1e-4)


def test_the_regressor_normalises_itself_and_bears_a_constant_feature():
    network = Regressor(20, 3, RegressorParams(hidden=256))
    features = 300 + 40 * torch.randn(2000, 20)
    features[:, 0] = 1
    network.standardise(features, torch.randn(2000, 3))
    hidden = network.layers((features - network.centre) / network.spread)
    assert (hidden.mean().item(), hidden.std().item()) == pytest.approx((0, 1), abs=0.06)
    assert not network(features).any()


ROWS = np.arange(16)[:, None]


def rising_band(rng, visits=7):
    """A bright band whose left half rises at the eye's own speed and jitters; the right stays."""
    months = np.cumsum(rng.uniform(1, 5, visits))
    height = rng.uniform(0, 0.25) * months + rng.normal(0, 0.3, visits)
    row = 12 - height[:, None, None, None] * (np.arange(16) < 8)
    grey = 40 + 160 * np.exp(-((ROWS - row) ** 2) / 6) + rng.normal(0, 3, (visits, 1, 16, 16))
    return ScanHistory(months, grey.astype(np.uint8), grey > 0, np.zeros((visits, 3)))


def test_sequences_take_three_visits_in_a_row_and_any_later_one_in_reach():
    history = rising_band(np.random.default_rng(0), 6)
    history.months[:] = [0, 1, 3, 6, 10, 30]
    found = [list(sequence.gaps_months) for sequence in sequences_in(history, 12)]
    assert found == [[1, 2, 3], [1, 2, 7], [2, 3, 4]]
    assert sequences_in(history[:3], 12) == []


def test_a_patch_is_cut_and_flipped_alike_in_all_visits_and_the_mask():
    rng = np.random.default_rng(0)
    volumes = (
        rng.integers(0, 200, (3, 12, 20), np.uint8)
        + np.arange(4, dtype=np.uint8)[:, None, None, None]
    )
    history = ScanHistory(np.arange(4.0), volumes, volumes > 100, np.zeros((4, 3)))
    for size, shape in ((10, (10, 10)), (170, (12, 20))):
        for _ in range(8):
            images, mask, _ = Patches(sequences_in(history, 12), size)(rng)
            grey = ((images + 1) * 127.5).round()
            assert images.shape == (4, *shape)
            assert (grey.diff(dim=0) == 1).all()
            assert torch.equal(mask[0].bool(), grey[3] > 100)


@pytest.mark.slow
def test_the_model_learns_change_time_and_where_it_is_unsure():
    rng = np.random.default_rng(0)
    training, validation, test = (
        [sequence for _ in range(eyes) for sequence in sequences_in(rising_band(rng), 12)]
        for eyes in (60, 8, 8)
    )
    settings = NextVisitParams(
        network={"channels": 8, "levels": 2, "latent": 1},
        epochs=3,
        steps_per_epoch=150,
        max_rate=8e-3,
        validation_patches=64,
    )
    with seeded(0):
        model = NextVisitModel(
            NextVisitCard(trained_on="simulated", crop=CropParams(), forecast=settings)
        )
        objective = CvaeObjective(model.cvae, settings, Patches(validation, 16))
        train(objective, Patches(training, 16), settings, seed=0, label="Training")

    errors, changes, spreads = [], [], []
    for sequence in test:
        code, truth = model.encode(sequence.inputs), as_images(sequence.target)[0, 0]
        samples, inputs = model.sample(code, sequence.gaps_months[-1])[0], code.images[0]
        errors.append(
            [(x - truth).square().mean() for x in (samples.mean(0), inputs[2], inputs.mean(0))]
        )
        changes.append(
            [(model.sample(code, t)[0].mean(0) - inputs[2]).square().mean() for t in (3, 6, 12)]
        )
        spreads.append([half.mean() for half in samples.std(0).chunk(2, dim=1)])
    ours, *baselines = np.mean(errors, axis=0)
    assert ours < 0.6 * min(baselines)
    assert (np.diff(np.mean(changes, axis=0)) > 0).all()
    moving, still = np.mean(spreads, axis=0)
    assert moving > 2 * still
