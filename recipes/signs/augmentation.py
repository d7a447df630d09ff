"""Random crops that look as if other scanners had taken them. Batches are (N, 1, rows, columns)."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from amdprog.retina.signs import ROWS, Picture
from recipes.signs.examples import Pool

COLUMNS = 144

_Y = torch.linspace(-1, 1, ROWS).view(1, 1, -1, 1)
_X = torch.linspace(-1, 1, COLUMNS).view(1, 1, 1, -1)


def draw_batch(pools: Sequence[Pool], size: int, rng: Generator) -> tuple[Tensor, Tensor]:
    """Crops and whether each is wet. Every batch holds the pools in about their shares."""
    edges = np.cumsum([pool.share for pool in pools])
    ticks = (np.arange(size) + rng.uniform()) / size * edges[-1]
    chosen = [pools[index] for index in np.searchsorted(edges, ticks)]
    crops = [
        _crop(pool.pictures[rng.integers(len(pool.pictures))], rng.uniform() < pool.anywhere, rng)
        for pool in chosen
    ]
    wet = torch.tensor([pool.wet for pool in chosen], dtype=torch.float32)
    return _cut_off(_scanner(_light(torch.cat(crops)))), wet


def _crop(picture: Picture, anywhere: bool, rng: Generator) -> Tensor:
    """Scaled, flipped, tilted and bent. The mirror beyond each end makes half a disc whole."""
    rows, columns = picture.shape
    middle = rng.uniform(-0.9, 0.9) if anywhere else rng.uniform(-20, 20) / (columns / 2)
    width = rng.choice([-1, 1]) * np.exp(rng.uniform(-0.2, 0.3)) * COLUMNS / columns
    height = np.exp(rng.uniform(-0.22, 0.22)) * ROWS / rows
    shift, tilt, bend, wave = rng.normal(0, [4, 4, 4, 1.5]) / (rows / 2)
    ripple = torch.sin(rng.uniform(2, 6) * _X + rng.uniform(0, 2 * np.pi))
    x = middle + width * _X
    y = height * _Y + (shift + tilt * _X + bend * (_X**2 - 0.33) + wave * ripple)
    grid = torch.stack([x.expand_as(y)[0], y[0]], dim=-1)
    source = torch.from_numpy(picture)[None, None]
    return functional.grid_sample(source, grid, padding_mode="reflection", align_corners=False)


def _uniform(batch: Tensor, low: float, high: float, chance: float = 1.0) -> Tensor:
    """One value for each crop, which is 0 except with the given chance."""
    value, luck = torch.rand(2, len(batch), 1, 1, 1)
    return (low + (high - low) * value) * (luck < chance)


def _light(batch: Tensor) -> Tensor:
    """Uneven signal, a brighter or darker choroid, and vessels with their shadows."""
    batch = batch * (1 + _uniform(batch, -0.25, 0.25) * torch.sin(2 * _X + _uniform(batch, 0, 6.3)))
    batch *= 1 + _uniform(batch, -0.3, 0.3) * torch.tanh(2 * _Y)
    # More light under a weak RPE is common to scars and to dry atrophy.
    patches = torch.sin(_uniform(batch, 1, 7) * _X + _uniform(batch, 0, 6.3)).clamp(min=0)
    streaks = patches * (0.5 + torch.rand(len(batch), 1, 1, COLUMNS)) * _uniform(batch, 0, 1.2, 0.3)
    batch += streaks * torch.sigmoid(20 * (_Y - 0.3)) * batch * (1 - batch).clamp(min=0)
    vessels = sum(
        _uniform(batch, 0.2, 0.7, chance=0.3)
        * torch.exp(
            -(((_X - _uniform(batch, -1, 1)) / _uniform(batch, 0.01, 0.035)) ** 2).clamp(0, 20)
        )
        for _ in range(3)
    )
    under_vessel = torch.sigmoid(25 * (_Y - _uniform(batch, -0.3, 0)))
    return batch * (1 - torch.as_tensor(vessels).clamp(max=0.8) * under_vessel)


def _scanner(batch: Tensor) -> Tensor:
    """Sharpness, grey scale and speckle."""
    blurred = (batch + batch.roll(1, 2) + batch.roll(-1, 2)) / 3
    blurred = (blurred + blurred.roll(1, 3) + blurred.roll(-1, 3)) / 3
    batch = torch.lerp(batch, blurred, _uniform(batch, -0.6, 0.8)).clamp(min=1e-3)
    batch = torch.exp(batch.log() * _uniform(batch, -0.45, 0.4).exp()) * _uniform(batch, 0.85, 1.15)
    speckle = _uniform(batch, 0, 0.1, chance=0.6) * (1 + _uniform(batch, -0.5, 0.8) * batch)
    return (batch + _uniform(batch, -0.06, 0.06) + speckle * torch.randn_like(batch)).clamp(0, 1.5)


def _cut_off(batch: Tensor) -> Tensor:
    """Blank the top, the bottom or a side, as cropping and borders do to some grades more often."""
    slanted = _Y + _uniform(batch, -0.25, 0.25) * _X**2 + _uniform(batch, -0.15, 0.15) * _X
    kept = (slanted > -2 + _uniform(batch, 1.0, 1.45, chance=0.35)) & (
        slanted < 2 - _uniform(batch, 1.0, 1.5, chance=0.35)
    )
    beside = (_X * _uniform(batch, -1, 1).sign()) > 2 - _uniform(batch, 1.0, 1.2, chance=0.15)
    return batch * (kept & ~beside)
