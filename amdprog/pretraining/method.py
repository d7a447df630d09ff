"""What a pretraining method is, what it is given to work with, and what several share."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray
from torch import nn
from torch.utils.data import default_collate

from amdprog.cohort.pairs import visit_pairs
from amdprog.errors import InputError, require_extra
from amdprog.networks.encoder import Pooling, Shape
from amdprog.params import (
    DAYS_PER_MONTH,
    CropParams,
    HubModel,
    NetworkParams,
    PretrainParams,
    Schedule,
)
from amdprog.study import REGISTERED, Study
from amdprog.training.augmentation import Views
from amdprog.training.loop import Epoch, train
from amdprog.training.stage import SCRATCH
from amdprog.training.steps import Examples, Objective

if TYPE_CHECKING:
    from pandas import DataFrame

# What every method reads that trains on the study's scans.
TRAINING_SETTINGS = tuple(
    f"pretrain.{name}"
    for name in (*Schedule.model_fields, "validation_pairs")
    if name != "batch_size"
)
VOLUME_SETTINGS = (*TRAINING_SETTINGS, "pretrain.batch_size", "pretrain.max_gap_months")


@dataclass(frozen=True)
class Subset:
    """The visits of the patients with one role. `pairs` holds their positions, earlier first."""

    role: str
    crops: list[Path]
    eyes: NDArray[np.int64]
    pairs: NDArray[np.int64]
    gaps_months: list[float]

    @classmethod
    def of(cls, visits: "DataFrame", role: str, max_gap_months: float) -> Self:
        visits = visits[visits["role"] == role]
        crops, pairs = visits["crop"].to_numpy(), visit_pairs(visits, max_gap_months)
        # Rows that name the same scan have nothing to teach.
        pairs = pairs[crops[pairs[:, 0]] != crops[pairs[:, 1]]]
        if not len(pairs):
            raise InputError(
                f"{REGISTERED}: no {role} patient has two aligned scans within {max_gap_months:g} "
                "months. Look at reports/quality.html, and add eyes or raise "
                "split.pretrain_validation."
            )
        days = np.diff(visits["date"].to_numpy()[pairs]) / np.timedelta64(1, "D")
        eyes = visits.groupby(["patient", "eye"]).ngroup().to_numpy()
        return cls(role, list(crops), eyes, pairs, list(days[:, 0] / DAYS_PER_MONTH))

    @property
    def paths(self) -> list[tuple[Path, Path]]:
        return [(self.crops[earlier], self.crops[later]) for earlier, later in self.pairs]


@dataclass(frozen=True)
class PretrainingRun:
    """One pretraining.

    Attributes:
        visits: The registered visits, with `role` and `crop`.
        work: The stage's folder for unfinished work, in which this run's files have its `name`.
    """

    study: Study
    visits: "DataFrame"
    work: Path
    name: str
    label: str
    on_epoch: Callable[[Epoch], None] = lambda epoch: None

    def train(
        self, objective: Objective, examples: Examples, schedule: Schedule, *, small: bool = False
    ) -> Epoch:
        """Run the loop, and leave the objective at its best epoch."""
        return train(
            objective,
            examples,
            schedule,
            seed=self.study.params.seed,
            label=self.label,
            max_cpu_hours=self.study.params.max_cpu_hours,
            on_epoch=self.on_epoch,
            checkpoint=self.work / f"{self.name}.pt",
            small=small,
        )

    def second_task(self, name: str) -> "PretrainingRun":
        """With its own checkpoint, and no live curves."""
        label = f"{self.label}, {name}"
        return PretrainingRun(self.study, self.visits, self.work, f"{self.name}-{name}", label)

    @property
    def scratch(self) -> Path:
        """A folder for large files."""
        return self.work / SCRATCH / self.name

    @property
    def views(self) -> Views:
        return Views(self.study.params.crop, self.study.params.augment)

    def subsets(self, max_gap_months: float) -> tuple[Subset, Subset]:
        """The training and the validation patients."""
        return (
            Subset.of(self.visits, "pretrain-train", max_gap_months),
            Subset.of(self.visits, "pretrain-validation", max_gap_months),
        )


@dataclass(frozen=True)
class PretrainingResult:
    """The network to keep, its metrics for `dvc exp show`, and a line for the terminal.

    `hub` describes a network whose form the parameters do not give.
    """

    network: nn.Module
    metrics: dict[str, float]
    message: str
    hub: HubModel | None = None


@dataclass(frozen=True, kw_only=True)
class Method:
    """An entry of `METHODS`.

    Attributes:
        encoder: Builds one with random weights. It maps (batch, 1, B-scan, depth, A-scan) to
            (batch, *features).
        network: Builds what `pretrain` keeps, if that is more than the encoder.
        band_features: How many of the last channels are a `BandNetwork`'s. Only their mean over
            the crop has a meaning, and such an encoder takes a crop with its layers.
        name_encoder: The encoder in words, as the subject of `sentence`.
        sentence: The rest of its sentence in the methods text.
        settings: The parameters that it reads, of those that some method does not.
    """

    label: str
    encoder: Callable[[NetworkParams], nn.Module]
    features: Callable[[CropParams, NetworkParams], Shape]
    pretrain: Callable[[PretrainingRun], PretrainingResult]
    name_encoder: Callable[[NetworkParams], str]
    sentence: Callable[[PretrainParams], str]
    settings: tuple[str, ...]
    network: Callable[[NetworkParams], nn.Module] | None = None
    band_features: Callable[[NetworkParams], int] = lambda network: 0
    pooling: Pooling | None = None
    needs_extra: bool = False

    def require_libraries(self) -> None:
        if self.needs_extra:
            require_extra("rivals", self.label)


class EncoderOnly(nn.Module):
    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder


@dataclass(frozen=True)
class ValidationBatches:
    """The same batches of examples every time."""

    examples: Examples
    count: int
    batch_size: int = 1


class PretextObjective(Objective):
    """A task whose only purpose is to train `encoder`."""

    def __init__(self, encoder: nn.Module, validation: ValidationBatches) -> None:
        super().__init__()
        self.encoder = encoder
        self.validation = validation

    def validate(self) -> dict[str, float]:
        rng, batches, found = np.random.default_rng(0), self.validation, []
        for _ in range(batches.count):
            batch = default_collate([batches.examples(rng) for _ in range(batches.batch_size)])
            found.append(self(*(part.to(self.device) for part in batch)))
        means = {name: fmean(terms[name].item() for terms in found) for name in found[0]}
        return {"score": -means["loss"], **means}


def train_encoder(
    run: PretrainingRun, objective: PretextObjective, examples: Examples, schedule: Schedule
) -> PretrainingResult:
    best = run.train(objective, examples, schedule)
    loss = best.validation["loss"]
    message = f"Kept step {best.step}, with a validation loss of {loss:.4g}."
    return PretrainingResult(
        EncoderOnly(objective.encoder), {"validation_loss": round(loss, 4)}, message
    )


def name_own_encoder(network: NetworkParams) -> str:
    return f"An encoder of {network.blocks} blocks and {network.channels} base channels"


def pretrained_with(task: str, schedule: Schedule) -> str:
    return f"was pretrained with {task}, from patients who were not scored ({schedule.describe()})."
