"""The loss, the optimiser and the steps."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from amdprog.retina.layers import ROW_UM, ROWS_PER_CELL
from recipes.layers.bscans import BScan
from recipes.layers.network import Network
from recipes.layers.views import view

# (B-scans, rows, columns) of a batch. Small pieces are cheap, and large ones teach context.
BATCHES = ((10, 192, 48), (8, 192, 64), (6, 224, 96), (5, 256, 128), (6, 384, 56))


@dataclass(frozen=True)
class Pool:
    """B-scans, how often they are drawn, and how much disease is painted into them."""

    bscans: list[BScan]
    share: float
    disease: float


def batch(rng: np.random.Generator, pools: list[Pool]) -> list[torch.Tensor]:
    count, *shape = BATCHES[rng.integers(len(BATCHES))]
    shares = np.array([pool.share for pool in pools])
    views = []
    for index in rng.choice(len(pools), count, p=shares / shares.sum()):
        pool = pools[index]
        views.append(view(rng, pool.bscans[rng.integers(len(pool.bscans))], shape, pool.disease))
    return [torch.from_numpy(np.array(part, np.float32)) for part in zip(*views, strict=True)]


def loss(outputs, surfaces_um, kinds):
    """Cross-entropy down each column, and the error of the offsets in the cells at the surface."""
    scores, offsets, kind_scores = outputs
    cells = scores.shape[2]
    known = surfaces_um.isfinite()[:, :, None]
    place = (surfaces_um.nan_to_num()[:, :, None] / ROW_UM + 0.5) / ROWS_PER_CELL - 0.5
    # A surface that has left the image is at its edge, so that the verdict can see that.
    place = place.clamp(-0.5, cells - 0.5)
    near = place.floor().long() + torch.arange(2)[:, None]
    shares = (1 - (place - near).abs()) * known
    near = near.clamp(0, cells - 1)
    entropy = -(shares * scores.log_softmax(dim=2).gather(2, near)).sum()
    errors = functional.smooth_l1_loss(
        offsets.gather(2, near), place - near, reduction="none", beta=0.1
    )
    kind = functional.binary_cross_entropy_with_logits(
        kind_scores, kinds.nan_to_num(), weight=kinds.isfinite().float()
    )
    return (entropy + (errors * (shares + 0.25 * known)).sum()) / known.numel() + kind


def _orthogonal(matrix):
    """The Newton-Schulz iteration of Muon (Jordan et al., 2024)."""
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(4):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (-4.775 * gram + 2.0315 * gram @ gram) @ matrix
    return matrix


class Trainer:
    """Muon for the inner convolutions, since it needs fewer steps, and Adam for the rest."""

    def __init__(self, network: Network):
        self.network = network.to(memory_format=torch.channels_last)
        inner = [network.down, network.context, network.narrow, network.up]
        self.momenta = {
            weight: torch.zeros_like(weight)
            for part in inner
            for weight in part.parameters()
            if weight.ndim == 4
        }
        rest = [weight for weight in network.parameters() if weight not in self.momenta]
        self.adam = torch.optim.Adam(rest, betas=(0.9, 0.98), fused=False, foreach=True)

    def step(self, images, surfaces_um, kinds, rate: float) -> float:
        """`rate` is a share of the highest learning rate."""
        self.network.train().zero_grad()
        value = loss(self.network(images[:, None]), surfaces_um, kinds)
        value.backward()
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 3.0)
        self.adam.param_groups[0]["lr"] = 6e-3 * rate
        self.adam.step()
        with torch.no_grad():
            for weight, momentum in self.momenta.items():
                momentum.lerp_(weight.grad, 0.08)
                update = _orthogonal(weight.grad.lerp(momentum, 0.92).flatten(1))
                weight.mul_(1 - 6e-4 * rate).sub_(update.view(weight.shape), alpha=0.02 * rate)
        return value.item()


def train(network: Network, pools: list[Pool], steps: int, rate: float, rng) -> None:
    """The learning rate rises to `rate`, stays there, and falls to 0 over the last 60% of steps."""
    trainer, losses = Trainer(network), []
    for step in range(steps):
        schedule = min((step + 1) / 50, 1, (steps - step) / (0.6 * steps))
        losses.append(trainer.step(*batch(rng, pools), rate * schedule))
        if (step + 1) % 250 == 0:
            print(f"step {step + 1} of {steps}: loss {np.mean(losses[-250:]):.3f}", flush=True)
