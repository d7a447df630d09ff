"""Barlow Twins (Zbontar et al. 2021) and VICReg (Bardes et al. 2022), on a 2D ResNet.

The two views that should agree are the same B-scan at two visits.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor, nn

from amdprog.params import AugmentParams, CropParams, Params, PretrainParams, ResNetParams, Schedule
from amdprog.pretraining.method import (
    TRAINING_SETTINGS,
    Method,
    PretextObjective,
    PretrainingResult,
    PretrainingRun,
    Subset,
    ValidationBatches,
    pretrained_with,
    train_encoder,
)
from amdprog.retina.crop import Crop
from amdprog.training.augmentation import RandomGamma
from amdprog.training.distributed import gather_rows, uncompiled
from amdprog.training.steps import Batch
from amdprog.training.storage import mapped_array

Loss = Callable[[Tensor, Tensor], Tensor]
"""Of two (batch, width) embeddings."""

_AREA_SHARES = (0.4, 0.8)
_MAX_ROTATION = math.radians(10)


class BScanEncoder(nn.Module):
    """MONAI's 2D ResNet, which gives one vector for each B-scan."""

    def __init__(self, settings: ResNetParams) -> None:
        super().__init__()
        build = getattr(import_module("monai.networks.nets"), f"resnet{settings.depth}")
        self.resnet = build(
            spatial_dims=2,
            n_input_channels=1,
            conv1_t_stride=2,
            widen_factor=settings.channels / 64,
            feed_forward=False,
            bias_downsample=False,
        )

    def forward(self, volume: Tensor) -> Tensor:
        vectors: Tensor = self.resnet(volume.movedim(2, 1).flatten(0, 1))
        return vectors.view(len(volume), -1, vectors.shape[1]).mT[..., None, None]


@dataclass(frozen=True)
class BScanPairs:
    """`volumes` is (scans, B-scans, rows, A-scans) of registered crops, and `pairs` indexes it."""

    volumes: NDArray[np.uint8]
    pairs: NDArray[np.int64]
    crop: CropParams
    augment: AugmentParams

    @classmethod
    def of(cls, subset: Subset, params: Params, scratch: Path) -> Self:
        """A batch takes one B-scan from each of many scans, so they are unpacked once, to disk."""
        volumes = mapped_array(
            scratch / subset.role, np.uint8, (len(subset.crops), *params.crop.shape)
        )
        for volume, path in zip(volumes, subset.crops, strict=True):
            volume[:] = Crop.load(path).volume[params.crop.centre]
        return cls(volumes, subset.pairs, params.crop, params.augment)

    def __call__(self, rng: np.random.Generator) -> Batch:
        pair, bscan = self.pairs[rng.integers(len(self.pairs))], rng.integers(self.crop.bscans)
        return tuple(self._view(self.volumes[scan, bscan], rng) for scan in pair)

    def _view(self, bscan: NDArray[np.uint8], rng: np.random.Generator) -> Tensor:
        """A turned and enlarged part, perhaps mirrored, with its own contrast, blur and noise."""
        augment, middle = self.augment, (np.array(bscan.shape) - 1) / 2
        side, angle = math.sqrt(rng.uniform(*_AREA_SHARES)), rng.uniform(-1, 1) * _MAX_ROTATION
        cos, sin, mirror = math.cos(angle), math.sin(angle), 1 - 2 * (rng.random() < augment.flip)
        matrix = side * np.array([[cos, -sin * mirror], [sin, cos * mirror]])
        offset = middle * (1 + (1 - side) * rng.uniform(-1, 1, 2)) - matrix @ middle
        grey = ndimage.affine_transform(bscan / 255, matrix, offset, order=1, mode="nearest")
        view = 2 * RandomGamma.draw(augment.contrast, rng)(grey) - 1
        view = ndimage.gaussian_filter(view, rng.uniform(0, augment.blur_voxels))
        return torch.tensor(rng.normal(view, augment.noise), dtype=torch.float32)[None, None]


class TwinsObjective(PretextObjective):
    def __init__(
        self, loss: Loss, resnet: ResNetParams, width: int, batches: ValidationBatches
    ) -> None:
        super().__init__(BScanEncoder(resnet), batches)
        # The libraries change tensors in place through masks, which the compiler cannot follow.
        self.loss = partial(uncompiled, loss)
        self.projector = nn.Sequential(nn.Flatten())
        for inputs in (resnet.features, width):
            self.projector.extend([nn.Linear(inputs, width), nn.BatchNorm1d(width), nn.ReLU()])
        self.projector.append(nn.Linear(width, width, bias=False))

    def forward(self, *views: Tensor) -> dict[str, Tensor]:
        # Both losses are statistics of the whole batch, however many processes share it.
        first, second = (gather_rows(self.projector(self.encoder(x)).float()) for x in views)
        with torch.autocast(first.device.type, enabled=False):
            return {"loss": self.loss(first, second)}


def barlow_loss(first: Tensor, second: Tensor) -> Tensor:
    return cast(Tensor, import_module("monai.losses").BarlowTwinsLoss()(first, second))


def vicreg_loss(first: Tensor, second: Tensor) -> Tensor:
    loss = import_module("pytorch_metric_learning.losses").VICRegLoss()
    return cast(Tensor, loss(first, ref_emb=second))


def _schedule(settings: PretrainParams) -> Schedule:
    return settings.model_copy(update={"batch_size": settings.twins.batch_size})


def _pretrain(run: PretrainingRun, loss: Loss) -> PretrainingResult:
    params, settings = run.study.params, run.study.params.pretrain
    training, validation = (
        BScanPairs.of(subset, params, run.scratch)
        for subset in run.subsets(settings.twins.max_gap_months)
    )
    size = settings.twins.batch_size
    count = math.ceil(settings.validation_pairs * params.crop.bscans / size)
    batches = ValidationBatches(validation, count, size)
    objective = TwinsObjective(loss, params.network.resnet, settings.twins.projector, batches)
    return train_encoder(run, objective, training, _schedule(settings))


def _sentence(settings: PretrainParams, cited: str) -> str:
    months = settings.twins.max_gap_months
    pairs = f"registered pairs of B-scans from visits up to {months:g} months apart"
    return pretrained_with(f"{cited} on {pairs}", _schedule(settings)) + (
        " Each B-scan was cropped, rotated and flipped at random, with its own contrast, blur and "
        "noise."
    )


def _method(label: str, paper: str, loss: Loss) -> Method:
    return Method(
        label=label,
        encoder=lambda network: BScanEncoder(network.resnet),
        features=lambda crop, network: (network.resnet.features, crop.bscans, 1, 1),
        pretrain=partial(_pretrain, loss=loss),
        name_encoder=lambda network: (
            f"A 2D ResNet-{network.resnet.depth} of {network.resnet.channels} base channels"
        ),
        sentence=partial(_sentence, cited=f"{label} ({paper})"),
        settings=(*TRAINING_SETTINGS, "pretrain.twins", "network.resnet"),
        pooling="learnt",
        needs_extra=True,
    )


BARLOW = _method("Barlow Twins", "Zbontar et al. 2021", barlow_loss)
VICREG = _method("VICReg", "Bardes et al. 2022", vicreg_loss)
