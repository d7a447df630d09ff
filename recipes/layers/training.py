"""The loss, the optimiser and the steps."""

from collections import deque
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from amdprog.retina.evidence import ROW_UM, ROWS_PER_CELL
from amdprog.retina.lesions import INTRARETINAL, SUBRETINAL
from recipes.layers.bscans import UNKNOWN, BScan
from recipes.layers.network import Network
from recipes.layers.views import view

# (B-scans, rows, columns) of a batch. Small pieces are cheap, and large ones teach context.
BATCHES = ((10, 160, 80), (9, 192, 80), (6, 192, 144), (4, 224, 272), (5, 288, 112))
# Painting a view costs more than learning from it, so each is shown about this many times.
_SHOWINGS = 4
_SPARE_ROWS = 16


@dataclass(frozen=True)
class Pool:
    """B-scans, how often they are drawn, and the two arguments of `view`."""

    bscans: list[BScan]
    share: float
    disease: float
    as_it_is: float = 0.0


def batches(rng: np.random.Generator, pools: list[Pool]):
    """Endless batches of images, surfaces, fluid and kinds, drawn from the latest views."""
    shares = np.array([pool.share for pool in pools])
    latest = {size: deque(maxlen=300) for size in BATCHES}
    while True:
        count, rows, columns = size = BATCHES[rng.integers(len(BATCHES))]
        views = latest[size]
        new = count if len(views) < 100 else rng.binomial(count, 1 / _SHOWINGS)
        for index in rng.choice(len(pools), new, p=shares / shares.sum()):
            pool = pools[index]
            bscan = pool.bscans[rng.integers(len(pool.bscans))]
            views.append(
                view(rng, bscan, (rows + _SPARE_ROWS, columns), pool.disease, pool.as_it_is)
            )
        shown = [_moved(rng, *views[index]) for index in rng.choice(len(views), count, False)]
        yield [torch.from_numpy(np.array(part, np.float32)) for part in zip(*shown, strict=True)]


def _moved(rng, image, surfaces_um, fluid, kinds):
    """A view at another depth and brightness, and perhaps mirrored."""
    top, step = rng.integers(_SPARE_ROWS), rng.choice([-1, 1])
    rows = slice(top, top - _SPARE_ROWS)
    image = image[rows] * rng.uniform(0.8, 1.2) + rng.normal(0, 0.04)
    return [part[:, ::step] for part in (image, surfaces_um - top * ROW_UM, fluid[rows], kinds)]


def loss(outputs, surfaces_um, fluid, kinds):
    scores, offsets, fluid_scores, kind_scores = outputs
    kind = functional.binary_cross_entropy_with_logits(
        kind_scores, kinds.nan_to_num(), weight=kinds.isfinite().float()
    )
    return _surface_loss(scores, offsets, surfaces_um) + _fluid_loss(fluid_scores, fluid) + 3 * kind


def _surface_loss(scores, offsets, surfaces_um):
    """Cross-entropy down each column, and the error of the offsets in the cells at the surface."""
    cells = scores.shape[2]
    places = (surfaces_um[:, :, None] / ROW_UM + 0.5) / ROWS_PER_CELL - 0.5
    # A surface that has left the image is at its edge, so that the verdict can see that.
    places = places.clamp(-0.5, cells - 0.5)
    middle = places.unflatten(3, (-1, 2)).mean(dim=4)
    known, middle = middle.isfinite(), middle.nan_to_num()
    near = middle.floor().long() + torch.arange(2)[:, None]
    shares = (1 - (middle - near).abs()) * known
    near = near.clamp(0, cells - 1)
    entropy = -(shares * scores.log_softmax(dim=2).gather(2, near)).sum()
    near, weights = (part.repeat_interleave(2, dim=3) for part in (near, shares + 0.25 * known))
    errors = functional.smooth_l1_loss(
        offsets.gather(2, near), places.nan_to_num() - near, reduction="none", beta=0.1
    )
    return (entropy + 0.6 * (errors * weights).sum()) / known.numel()


def _fluid_loss(scores, fluid):
    """Cross-entropy summed down each column, and a Dice loss, so that small pockets count too."""
    masks = torch.stack(
        [fluid == INTRARETINAL, fluid == SUBRETINAL, fluid != UNKNOWN], dim=1
    ).float()
    shares, known = ((masks[:, :, ::2] + masks[:, :, 1::2]) / 2).split([2, 1], dim=1)
    entropy = functional.binary_cross_entropy_with_logits(scores, shares, known, reduction="sum")
    found = scores.sigmoid() * known
    both, either = (part.sum(dim=(0, 2, 3)) for part in (found * shares, found + shares))
    dice = (2 * both + 50) / (either + 50)
    return 0.3 * entropy / fluid[:, 0].numel() + 0.25 * (1 - dice).mean()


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

    def step(self, images, surfaces_um, fluid, kinds, rate: float) -> float:
        """`rate` is a share of the highest learning rate."""
        self.network.train().zero_grad()
        value = loss(self.network(images[:, None]), surfaces_um, fluid, kinds)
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
    for step, batch in zip(range(steps), batches(rng, pools), strict=False):
        schedule = min((step + 1) / 50, 1, (steps - step) / (0.6 * steps))
        losses.append(trainer.step(*batch, rate * schedule))
        if (step + 1) % 250 == 0:
            print(f"step {step + 1} of {steps}: loss {np.mean(losses[-250:]):.3f}", flush=True)
