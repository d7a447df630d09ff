"""The training loop, which takes minutes on one core."""

from collections.abc import Sequence

import numpy as np
import torch
from rich.progress import track
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from recipes.signs.augmentation import draw_batch
from recipes.signs.examples import Pool
from recipes.signs.network import BothWays, SignsNetwork

STEPS, BATCH = 5000, 32
_FILTER_RATE, _OTHER_RATE, _MOMENTUM = 0.035, 0.005, 0.9
_LABEL_NOISE = 0.03


def train(pools: Sequence[Pool], steps: int = STEPS, seed: int = 0) -> nn.Module:
    """A network from random weights, ready to score."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    network = SignsNetwork()
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    average = AveragedModel(
        network, multi_avg_fn=get_ema_multi_avg_fn(1 - 15 / max(steps, 30)), use_buffers=True
    )
    filters = [weight for weight in network.parameters() if weight.ndim == 4]
    velocities = [torch.zeros_like(weight) for weight in filters]
    others = torch.optim.AdamW([weight for weight in network.parameters() if weight.ndim < 4])

    for step in track(range(steps), "Training the signs network"):
        pace = min((step + 1) / 30, 1 - step / steps)
        pictures, wet = draw_batch(pools, BATCH, rng)
        targets = _LABEL_NOISE + (1 - 2 * _LABEL_NOISE) * wet
        network.zero_grad()
        functional.binary_cross_entropy_with_logits(network(pictures), targets).backward()
        others.param_groups[0]["lr"] = _OTHER_RATE * pace
        others.step()
        for weight, velocity in zip(filters, velocities, strict=True):
            _muon_step(weight, velocity, _FILTER_RATE * pace)
        average.update_parameters(network)
    network.load_state_dict(average.module.state_dict())
    return BothWays(network).eval()


@torch.no_grad()
def _muon_step(weight: Tensor, velocity: Tensor, rate: float) -> None:
    """Muon (Jordan et al., 2024): momentum, with the update's singular values all brought near 1.

    torch's own takes no convolutions, and works in bfloat16, which most CPUs are slow at. The
    filters keep their norm, so that `rate` is the relative size of the step.
    """
    assert weight.grad is not None
    velocity.mul_(_MOMENTUM).add_(weight.grad)
    update = (weight.grad + _MOMENTUM * velocity).flatten(1)
    update = update / (update.norm() + 1e-12)
    for _ in range(5):
        gram = update @ update.T
        update = 3.4445 * update + (2.0315 * gram @ gram - 4.775 * gram) @ update
    norm = weight.norm()
    weight -= rate * norm / (update.norm() + 1e-12) * update.view(weight.shape)
    weight *= norm / weight.norm()
