"""Barlow Twins (Zbontar et al. 2021) and VICReg (Bardes et al. 2022) as objectives.

The two views that should agree are the same B-scan at two visits.
"""

import math
from dataclasses import dataclass
from importlib import import_module
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor, nn

from amdprog.networks.rivals import BScanEncoder
from amdprog.params import AugmentParams, CropParams, Method, ResNetParams
from amdprog.training import processes
from amdprog.training.held_out import HeldOut, PretextObjective
from amdprog.training.loop import Batch

_AREA_SHARES = (0.4, 0.8)
_MAX_ROTATION = math.radians(10)


@dataclass(frozen=True)
class BScanPairs:
    """`volumes` is (scans, B-scans, rows, A-scans) of registered crops, and `pairs` indexes it."""

    volumes: NDArray[np.uint8]
    pairs: NDArray[np.int64]
    crop: CropParams
    augment: AugmentParams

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
        gain, gamma = np.exp(rng.uniform(-1, 1, 2) * augment.contrast)
        view = 2 * np.minimum(gain * grey**gamma, 1) - 1
        view = ndimage.gaussian_filter(view, rng.uniform(0, augment.blur_voxels))
        return torch.tensor(rng.normal(view, augment.noise), dtype=torch.float32)[None, None]


class TwinsObjective(PretextObjective):
    def __init__(self, method: Method, resnet: ResNetParams, width: int, held_out: HeldOut) -> None:
        super().__init__(BScanEncoder(resnet), held_out)
        self.method = method
        self.projector = nn.Sequential(nn.Flatten())
        for inputs in (resnet.features, width):
            self.projector.extend([nn.Linear(inputs, width), nn.BatchNorm1d(width), nn.ReLU()])
        self.projector.append(nn.Linear(width, width, bias=False))

    def forward(self, *views: Tensor) -> dict[str, Tensor]:
        # Both losses are statistics of the whole batch, however many processes share it.
        first, second = (processes.gathered(self.projector(self.encoder(x)).float()) for x in views)
        with torch.autocast(first.device.type, enabled=False):
            return {"loss": twin_loss(self.method, first, second)}


@torch.compiler.disable  # type: ignore[untyped-decorator]
def twin_loss(method: Method, first: Tensor, second: Tensor) -> Tensor:
    """Of two (batch, width) embeddings, with the weights of the method's own paper.

    The libraries change tensors in place through masks, which torch's compiler cannot follow.
    """
    if method == "barlow":
        return cast(Tensor, import_module("monai.losses").BarlowTwinsLoss()(first, second))
    vicreg = import_module("pytorch_metric_learning.losses").VICRegLoss()
    return cast(Tensor, vicreg(first, ref_emb=second))
