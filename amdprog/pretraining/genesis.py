"""Models Genesis (Zhou et al. 2021): a U-Net restores a damaged scan."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from amdprog.networks.encoder import Shape, feature_shape, strides
from amdprog.params import CropParams, NetworkParams
from amdprog.pretraining.method import (
    VOLUME_SETTINGS,
    Method,
    PretextObjective,
    PretrainingResult,
    PretrainingRun,
    ValidationBatches,
    name_own_encoder,
    pretrained_with,
    train_encoder,
)
from amdprog.training.augmentation import Views
from amdprog.training.steps import Batch

_CHANCES = {"intensity": 0.9, "shuffle": 0.5, "paint": 0.9, "outward": 0.8}


def unet(settings: NetworkParams) -> Any:
    """MONAI's U-Net, as wide and as deep as Morph-SSL's encoder, and with its layer norm."""
    steps = strides(settings)
    return import_module("monai.networks.nets").DynUNet(
        spatial_dims=3,
        in_channels=1,
        out_channels=1,
        kernel_size=[3] * settings.blocks,
        strides=[1, *steps],
        upsample_kernel_size=steps,
        filters=[settings.channels * 2 ** (level + 1) for level in range(settings.blocks)],
        norm_name=("group", {"num_groups": 1}),
    )


def contracting_path(network: Any) -> nn.Module:
    """The half of a `unet` that is its encoder. The two share their weights."""
    return nn.Sequential(network.input_block, *network.downsamples, network.bottleneck)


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

    def __init__(self, settings: NetworkParams, batches: ValidationBatches) -> None:
        network = unet(settings)
        super().__init__(contracting_path(network), batches)
        self.network = network

    def forward(self, damaged: Tensor, original: Tensor) -> dict[str, Tensor]:
        loss = F.mse_loss(self.network(damaged), original)
        return {"loss": loss, "unrestored": torch.mean((damaged - original) ** 2)}


def _features(crop: CropParams, network: NetworkParams) -> Shape:
    _, bscans, rows, ascans = feature_shape(crop, network)
    return network.channels * 2**network.blocks, bscans, rows, ascans


def _pretrain(run: PretrainingRun) -> PretrainingResult:
    params, settings = run.study.params, run.study.params.pretrain
    training, validation = (
        DamagedScans(subset.crops, run.views) for subset in run.subsets(settings.max_gap_months)
    )
    objective = GenesisObjective(
        params.network, ValidationBatches(validation, settings.validation_pairs)
    )
    return train_encoder(run, objective, training, settings)


GENESIS = Method(
    label="Models Genesis",
    encoder=lambda network: contracting_path(unet(network)),
    features=_features,
    pretrain=_pretrain,
    name_encoder=lambda network: name_own_encoder(network).replace("An", "A 3D U-Net's"),
    sentence=lambda settings: pretrained_with(
        "Models Genesis (Zhou et al. 2021) on single scans", settings
    ),
    settings=VOLUME_SETTINGS,
    needs_extra=True,
)
