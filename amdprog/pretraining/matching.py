"""Morph-SSL with visit matching, the default pretraining.

Morph-SSL's loss sees only the difference between two visits' features, so nothing keeps a sign that
both visits share. A `BandNetwork` beside its encoder therefore learns to tell which two visits in a
batch are of one eye, by the InfoNCE loss (van den Oord et al. 2018). That needs many eyes at once,
so it takes a few B-scans of each, and has its own schedule.
"""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from amdprog.networks.bands import (
    RETINA_SHARE,
    BandNetwork,
    JoinedEncoder,
    joined_shape,
    straighten,
)
from amdprog.networks.encoder import View
from amdprog.params import NetworkParams, Params, PretrainParams
from amdprog.pretraining.method import (
    Method,
    PretextObjective,
    PretrainingResult,
    PretrainingRun,
    Subset,
    ValidationBatches,
)
from amdprog.pretraining.morph_ssl import MORPH, MorphNetwork
from amdprog.retina.crop import Crop
from amdprog.training.augmentation import RandomGamma
from amdprog.training.steps import Batch
from amdprog.training.storage import mapped_array

_TEMPERATURE = 0.25
# Of the pairs. With the same B-scans, single lesions match. With other B-scans only what is spread
# over the eye does, and no eye can be known by its vessels.
_SAME_PLACE = 0.8
# Thickness, width and the brightness of whole layers would tell the eyes apart by themselves, and
# the network would look no further. So each view gets its own, by up to these shares.
_STRETCH, _ZOOM, _SHADING = 0.2, 0.24, 0.1
_SHADING_KNOTS = 7
_VALIDATION_BATCHES = 8


@dataclass(frozen=True)
class VisitPairs:
    """Draws a few B-scans from each of two visits, and the number of their eye.

    `volumes` is (scans, B-scans, rows, A-scans), straightened. `pairs` indexes it and `eyes`.
    """

    volumes: NDArray[np.uint8]
    pairs: NDArray[np.int64]
    eyes: NDArray[np.int64]
    params: Params

    @classmethod
    def of(cls, subset: Subset, params: Params, scratch: Path) -> Self:
        """A batch takes a little of each of many scans, so they are unpacked once, to disk."""

        def straightened(path: Path) -> Tensor:
            crop = View.with_layers(Crop.load(path), params.crop).volume
            return (straighten(crop[None, :, :, params.crop.centre[1]])[0] + 1) * 127.5

        shape = len(subset.crops), *straightened(subset.crops[0]).shape
        volumes = mapped_array(scratch / subset.role, np.uint8, shape)
        for volume, path in zip(volumes, subset.crops, strict=True):
            volume[:] = straightened(path).round()
        return cls(volumes, subset.pairs, subset.eyes, params)

    def __call__(self, rng: np.random.Generator) -> Batch:
        pair, (_, bscans, _, ascans) = rng.choice(self.pairs), self.volumes.shape
        count, width = self.params.pretrain.matching.bscans, self.params.crop.ascans
        chosen = np.resize(rng.permutation(bscans), (2, count))
        starts = rng.integers(ascans - width + 1, size=2)
        if rng.random() < _SAME_PLACE:
            chosen[1], starts[1] = chosen[0], starts[0]
        views = (
            self._augmented(self.volumes[scan, some, :, start : start + width], rng)
            for scan, some, start in zip(pair, chosen, starts, strict=True)
        )
        return *views, torch.tensor(self.eyes[pair[0]])

    def _augmented(self, bscans: NDArray[np.uint8], rng: np.random.Generator) -> Tensor:
        """Pixels are moved whole, since interpolation would smooth fine textures away."""
        augment, (_, height, width) = self.params.augment, bscans.shape
        over_rpe = np.arange(height) - (rpe := round(RETINA_SHARE * height) - 3)
        rows = rpe + over_rpe * np.where(over_rpe < 0, 1 + rng.uniform(-1, 1) * _STRETCH, 1)
        zoom = (1 - rng.random() * _ZOOM) * (-1 if rng.random() < augment.flip else 1)
        columns = (middle := (width - 1) / 2) + zoom * (np.arange(width) - middle)
        moved = bscans[:, rows.round().clip(0).astype(int)][..., columns.round().astype(int)]
        knots = np.linspace(0, height - 1, _SHADING_KNOTS)
        shading = np.interp(np.arange(height), knots, rng.normal(1, _SHADING, len(knots)))
        greys = RandomGamma.draw(augment.contrast, rng)(np.arange(256) / 255)
        return torch.tensor(2 * greys[moved] * shading[:, None] - 1, dtype=torch.float32)


def matching_loss(first: Tensor, second: Tensor, eyes: Tensor) -> Tensor:
    """InfoNCE in both directions, for embeddings (pairs, features).

    Another pair of the same eye is no wrong answer, so it is left out.
    """
    similarity = F.normalize(first) @ F.normalize(second).T / _TEMPERATURE
    pair = torch.arange(len(eyes), device=eyes.device)
    logits = similarity.masked_fill((eyes[:, None] == eyes) & (pair[:, None] != pair), -torch.inf)
    return (F.cross_entropy(logits, pair) + F.cross_entropy(logits.T, pair)) / 2


class MatchingObjective(PretextObjective):
    encoder: BandNetwork

    def forward(self, *batch: Tensor) -> dict[str, Tensor]:
        *visits, eyes = batch
        first, second = self.encoder.embed(torch.cat(visits)).chunk(2)
        return {"loss": matching_loss(first, second, eyes)}


def _pretrain(run: PretrainingRun) -> PretrainingResult:
    params, morphed = run.study.params, MORPH.pretrain(run)
    network, schedule = MorphNetwork(params.network, JoinedEncoder), params.pretrain.matching
    network.load_state_dict(morphed.network.state_dict(), strict=False)
    training, validation = (
        VisitPairs.of(subset, params, run.scratch)
        for subset in run.subsets(schedule.max_gap_months)
    )
    batches = ValidationBatches(validation, _VALIDATION_BATCHES, schedule.batch_size)
    objective = MatchingObjective(network.get_submodule("encoder.bands"), batches)
    run.second_task("matching").train(objective, training, schedule, small=True)
    return replace(morphed, network=network)


def _name_encoder(network: NetworkParams) -> str:
    return (
        f"{MORPH.name_encoder(network)}, beside a 2-D network of {network.bands.layers} "
        "convolutions on B-scans that were straightened along the RPE,"
    )


def _sentence(settings: PretrainParams) -> str:
    return (
        f"{MORPH.sentence(settings)} The 2-D network's rectified features were averaged within "
        "bands of depth, and it was trained on the same patients to match two visits of one eye by "
        f"a contrastive loss ({settings.matching.describe()})."
    )


MORPH_MATCH = Method(
    label="Morph-SSL with matching",
    encoder=JoinedEncoder,
    network=partial(MorphNetwork, encoder=JoinedEncoder),
    features=joined_shape,
    band_features=lambda network: network.bands.features,
    pretrain=_pretrain,
    name_encoder=_name_encoder,
    sentence=_sentence,
    settings=(*MORPH.settings, "pretrain.matching", "network.bands"),
)
