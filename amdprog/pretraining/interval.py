"""Time-interval prediction (Rivail et al. 2019), on Morph-SSL's encoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from amdprog.networks.encoder import Encoder, feature_shape
from amdprog.params import NetworkParams, PretrainParams, Schedule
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

MAX_RATE = 4e-4
"""Much above this, the encoder soon gives every scan the same features, and learns no more."""
# A mean over places of small differences starts far smaller than the years that it must reach.
_GAIN = 10


@dataclass(frozen=True)
class TimedPairs:
    """Two visits in either order, and the time from the first to the second in years."""

    paths: Sequence[tuple[Path, Path]]
    gaps_months: Sequence[float]
    views: Views

    def __call__(self, rng: np.random.Generator) -> Batch:
        n, order = int(rng.integers(len(self.paths))), int(rng.choice([1, -1]))
        first, second = self.views.augmented([*self.paths[n]], rng)[::order]
        return first.volume, second.volume, torch.tensor(order * float(self.gaps_months[n]) / 12)


class IntervalObjective(PretextObjective):
    """One encoder sees both visits. `guessing` is the loss of always answering 0."""

    def __init__(self, settings: NetworkParams, batches: ValidationBatches) -> None:
        super().__init__(Encoder(settings), batches)
        width = 4 * settings.features
        self.clock = nn.Sequential(nn.Linear(width, width), nn.ELU(), nn.Linear(width, 1))

    def years_between(self, first: Tensor, second: Tensor) -> Tensor:
        """A mean over places. Swapping the visits negates it, so no weight has to learn that."""
        a, b = self.encoder(torch.cat([first, second])).float().movedim(1, -1).chunk(2)
        forward, backward = (self.clock(torch.cat(both, dim=-1)) for both in ((a, b), (b, a)))
        years: Tensor = (forward.float() - backward.float()).flatten(1).mean(dim=1)
        return _GAIN * years

    def forward(self, first: Tensor, second: Tensor, years: Tensor) -> dict[str, Tensor]:
        loss = F.mse_loss(self.years_between(first, second), years)
        return {"loss": loss, "guessing": years.square().mean()}


def _schedule(settings: PretrainParams) -> Schedule:
    share = min(1, MAX_RATE / settings.max_rate)
    rates = {"min_rate": share * settings.min_rate, "max_rate": share * settings.max_rate}
    return settings.model_copy(update=rates)


def _pretrain(run: PretrainingRun) -> PretrainingResult:
    params, settings = run.study.params, run.study.params.pretrain
    training, validation = (
        TimedPairs(subset.paths, subset.gaps_months, run.views)
        for subset in run.subsets(settings.max_gap_months)
    )
    objective = IntervalObjective(
        params.network, ValidationBatches(validation, settings.validation_pairs)
    )
    return train_encoder(run, objective, training, _schedule(settings))


def _sentence(settings: PretrainParams) -> str:
    pairs = f"registered pairs of visits up to {settings.max_gap_months:g} months apart"
    return pretrained_with(
        f"time-interval prediction (Rivail et al. 2019) on {pairs}", _schedule(settings)
    )


INTERVAL = Method(
    label="Time-interval prediction",
    encoder=Encoder,
    features=feature_shape,
    pretrain=_pretrain,
    name_encoder=name_own_encoder,
    sentence=_sentence,
    settings=VOLUME_SETTINGS,
)
