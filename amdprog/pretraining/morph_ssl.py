"""Morph-SSL (Chakravarty et al. 2023): learn features by morphing a visit into a later one.

The network comes first (section III-A), then the loss (equations 1 to 3), then the training.
"""

import math
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from amdprog.networks.convolutions import Pointwise
from amdprog.networks.encoder import (
    Activation,
    DecoderBlock,
    Encoder,
    View,
    feature_shape,
    project,
    strides,
)
from amdprog.params import NetworkParams, PretrainParams
from amdprog.pretraining.method import (
    VOLUME_SETTINGS,
    Method,
    PretrainingResult,
    PretrainingRun,
    name_own_encoder,
    pretrained_with,
)
from amdprog.training.augmentation import Views, stack
from amdprog.training.steps import Batch, Objective

_AXES = (2, 3, 4)


class Morph(NamedTuple):
    """D and A. D's channels point along B-scan, depth and A-scan, on a grid from −1 to 1."""

    displacement: Tensor
    added: Tensor

    def grid(self) -> Tensor:
        """Where each voxel is sampled from, with D's shape and units."""
        axes = [
            torch.linspace(-1, 1, size, device=self.added.device) for size in self.added.shape[2:]
        ]
        return torch.stack(torch.meshgrid(axes, indexing="ij")) + self.displacement

    def deform(self, volume: Tensor) -> Tensor:
        """Φ(volume; D)."""
        grid = self.grid().flip(1).movedim(1, -1)
        return F.grid_sample(volume, grid, padding_mode="border", align_corners=True)


class MorphNetwork(nn.Module):
    def __init__(self, settings: NetworkParams, encoder: type[Encoder] = Encoder) -> None:
        super().__init__()
        self.encoder = encoder(settings)
        self.deformation = Decoder(settings, outputs=3, starting_rms_gain=0.05)
        self.addition = Decoder(settings, outputs=1, starting_rms_gain=0.1)

    def forward(self, earlier: Tensor, later: Tensor) -> Morph:
        before, after = self.encoder.for_morphing(torch.cat([earlier, later])).chunk(2)
        return self.decode(after - before)

    def decode(self, change: Tensor) -> Morph:
        """The morph for a displacement V in feature space."""
        for_deformation, for_addition = change.chunk(2, dim=1)
        return Morph(self.deformation(for_deformation), self.addition(for_addition))


class Decoder(nn.Module):
    """α ‖V‖ D̂ / ‖D̂‖, where the network makes D̂ from the direction γ V / ‖V‖ alone.

    The paper's L2 norm grows with the volume, which leaves a small network with vanishing inputs.
    Under `scaling: rms`, ‖·‖ is the root mean square instead.
    """

    def __init__(self, settings: NetworkParams, outputs: int, starting_rms_gain: float) -> None:
        super().__init__()
        self.rms = settings.scaling == "rms"
        self.log_gamma = nn.Parameter(torch.zeros(()))
        self.log_alpha = nn.Parameter(torch.tensor(math.log(starting_rms_gain if self.rms else 1)))
        width = settings.channels * 2**settings.blocks
        self.layers = nn.ModuleList([Pointwise(settings.features, width, bias=False)])
        for scale in reversed(strides(settings)):
            self.layers.append(DecoderBlock(width, scale))
            width //= 2
        self.layers.extend([Activation(width), Pointwise(width, outputs)])

    def forward(self, change: Tensor) -> Tensor:
        magnitude, direction = self._polar(change)
        *blocks, activation, last = self.layers
        x = self.log_gamma.exp() * direction
        for block in blocks:
            x = block(x)
        _, pattern = self._polar(project(x, activation, last))
        return self.log_alpha.exp() * magnitude * pattern

    def _polar(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each sample's size and direction. Zero has size 0, direction 0 and finite gradients."""
        size = torch.linalg.vector_norm(x.float(), dim=(1, 2, 3, 4), keepdim=True)
        if self.rms:
            size = size / math.sqrt(x[0].numel())
        return size, x / torch.where(size > 0, size, 1)


class Comparator(nn.Module):
    """ψ: a moving average of the encoder's first three layers, which no gradient updates."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.layers = deepcopy(encoder.trunk[:3]).requires_grad_(False)

    @torch.no_grad()
    def update(self, encoder: Encoder, decay: float) -> None:
        for own, source in zip(self.parameters(), encoder.trunk[:3].parameters(), strict=True):
            own.lerp_(source, 1 - decay)

    def forward(self, morphed: Tensor, target: Tensor) -> Tensor:
        """Equation 2."""
        errors = []
        for layer in self.layers.children():
            morphed, target = layer(morphed), layer(target)
            errors.append(F.mse_loss(morphed, target))
        return torch.stack(errors).mean()


def morph_terms(
    morph: Morph, earlier: View, later: View, comparator: Comparator
) -> dict[str, Tensor]:
    """Equation 3's terms before weighting, named as in `MorphLossParams`. Each is a mean."""
    deformed = View(*morph.deform(torch.cat(earlier, dim=1)).chunk(2, dim=1))
    target, moved = later.retina(), deformed.retina()
    added = morph.added * deformed.mask.detach()
    return {
        "deformed": F.mse_loss(moved, target),
        "residual": F.mse_loss(added, target - moved.detach()),
        "perceptual": comparator(moved + added, target),
        "smooth": roughness(morph.displacement),
        "fold": folding(morph.grid()),
        "sparse": morph.added.abs().mean(),
    }


def roughness(displacement: Tensor) -> Tensor:
    """The mean square of D's forward differences, averaged over the three axes."""
    return torch.stack([displacement.diff(dim=axis).square().mean() for axis in _AXES]).mean()


def folding(grid: Tensor) -> Tensor:
    """The mean square of the sampling grid's backward steps, averaged over the three axes."""
    steps = [grid[:, axis - 2, None].diff(dim=axis) for axis in _AXES]
    return torch.stack([step.clamp(max=0).square().mean() for step in steps]).mean()


@dataclass(frozen=True)
class Pairs:
    """Registered crops of one eye, the earlier first."""

    paths: list[tuple[Path, Path]]
    views: Views

    def __call__(self, rng: np.random.Generator) -> Batch:
        earlier, later = self.views.augmented([*self.paths[rng.integers(len(self.paths))]], rng)
        return (*earlier, *later)


class MorphObjective(Objective):
    def __init__(self, network: MorphNetwork, settings: PretrainParams, validation: Pairs) -> None:
        super().__init__()
        self.network = network
        self.comparator = Comparator(network.encoder)
        self.settings = settings
        self.validation = validation

    def forward(self, *batch: Tensor) -> dict[str, Tensor]:
        earlier, later = View(*batch[:2]), View(*batch[2:])
        morph = self.network(earlier.volume, later.volume)
        terms = morph_terms(morph, earlier, later, self.comparator)
        weighted = [weight * terms[name] for name, weight in self.settings.loss]
        return {"loss": torch.stack(weighted).sum(), **terms}

    def after_step(self) -> None:
        self.comparator.update(self.network.encoder, self.settings.comparator_decay)

    def validate(self) -> dict[str, float]:
        """`morph_ratio` is the morph's squared error over that of leaving the scan unchanged."""
        losses, morphed, unchanged = [], [], []
        for pair in self.validation.paths:
            earlier, later = (stack([self.validation.views.plain(p)], self.device) for p in pair)
            terms = self(*earlier, *later)
            losses.append(terms["loss"].item())
            morphed.append(terms["residual"].item())
            unchanged.append(F.mse_loss(earlier.retina(), later.retina()).item())
        loss = fmean(losses)
        return {"score": -loss, "loss": loss, "morph_ratio": fmean(morphed) / fmean(unchanged)}


def _pretrain(run: PretrainingRun) -> PretrainingResult:
    params, settings = run.study.params, run.study.params.pretrain
    training, validation = (subset.paths for subset in run.subsets(settings.max_gap_months))
    network = MorphNetwork(params.network)
    chosen = np.random.default_rng(params.seed).permutation(len(validation))
    held_out = Pairs([validation[n] for n in chosen[: settings.validation_pairs]], run.views)
    objective = MorphObjective(network, settings, held_out)
    best = run.train(objective, Pairs(training, run.views), settings)
    ratio = best.validation["morph_ratio"]
    message = (
        f"Kept step {best.step}. On validation pairs, the morph's error is {ratio:.2f} times "
        "that of leaving the scan unchanged."
    )
    return PretrainingResult(network, {"morph_ratio": round(ratio, 4)}, message)


def _sentence(settings: PretrainParams) -> str:
    pairs = f"registered pairs of visits up to {settings.max_gap_months:g} months apart"
    return pretrained_with(f"Morph-SSL (Chakravarty et al. 2023) on {pairs}", settings)


MORPH = Method(
    label="Morph-SSL",
    encoder=Encoder,
    network=MorphNetwork,
    features=feature_shape,
    pretrain=_pretrain,
    name_encoder=name_own_encoder,
    sentence=_sentence,
    settings=(*VOLUME_SETTINGS, "pretrain.loss", "pretrain.comparator_decay"),
)
