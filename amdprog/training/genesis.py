"""Models Genesis (Zhou et al. 2021) as an objective: a U-Net restores a damaged scan."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from amdprog.networks.rivals import contracting_path, unet
from amdprog.params import NetworkParams
from amdprog.training.held_out import HeldOut, PretextObjective
from amdprog.training.loop import Batch
from amdprog.training.views import Views

_CHANCES = {"intensity": 0.9, "shuffle": 0.5, "paint": 0.9, "outward": 0.8}


def damages(shape: Sequence[int]) -> dict[str, Any]:
    """MONAI's transforms, with boxes in proportion to a volume of this shape."""
    monai = import_module("monai.transforms")

    def boxes(least: int, most: int, smallest: float, largest: float) -> dict[str, Any]:
        sizes = [[max(1, round(share * n)) for n in shape] for share in (smallest, largest)]
        return {
            "holes": least,
            "max_holes": most,
            "spatial_size": sizes[0],
            "max_spatial_size": sizes[1],
            "prob": 1.0,
        }

    return {
        "intensity": monai.RandHistogramShift(num_control_points=4, prob=1.0),
        "shuffle": monai.RandCoarseShuffle(**boxes(1000, 1000, 0, 1 / 10)),
        "in-paint": monai.RandCoarseDropout(**boxes(1, 5, 1 / 6, 1 / 3)),
        "out-paint": monai.RandCoarseDropout(**boxes(1, 5, 4 / 7, 6 / 7), dropout_holes=False),
    }


def damage(volume: Tensor, rng: np.random.Generator) -> Tensor:
    """Each kind of damage by chance, and never both kinds of painting."""
    drawn = {name: rng.random() < chance for name, chance in _CHANCES.items()}
    drawn["out-paint" if drawn["outward"] else "in-paint"] = drawn["paint"]
    volume = volume.clone()
    for name, transform in damages(volume.shape[1:]).items():
        if drawn.get(name):
            volume = transform.set_random_state(int(rng.integers(2**32)))(volume).as_tensor()
    return volume


@dataclass(frozen=True)
class DamagedScans:
    crops: Sequence[Path]
    views: Views

    def __call__(self, rng: np.random.Generator) -> Batch:
        (visit,) = self.views.augmented([self.crops[int(rng.integers(len(self.crops)))]], rng)
        return damage(visit.volume, rng), visit.volume


class GenesisObjective(PretextObjective):
    """`unrestored` is the loss of leaving the damage as it is."""

    def __init__(self, settings: NetworkParams, held_out: HeldOut) -> None:
        network = unet(settings)
        super().__init__(contracting_path(network), held_out)
        self.network = network

    def forward(self, damaged: Tensor, original: Tensor) -> dict[str, Tensor]:
        loss = F.mse_loss(self.network(damaged), original)
        return {"loss": loss, "unrestored": torch.mean((damaged - original) ** 2)}
