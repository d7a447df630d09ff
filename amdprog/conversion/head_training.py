"""Fit one fold's head, on a frozen encoder's features or together with the encoder."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from amdprog.conversion.calibration import Forecaster, fit_forecaster, validation_months
from amdprog.conversion.features import FeatureBank, retina_share
from amdprog.conversion.heads import HEADS
from amdprog.conversion.heads.head import Head
from amdprog.conversion.heads.survival import SurvivalHead
from amdprog.conversion.likelihood import (
    HORIZONS,
    FoldLabels,
    Labels,
    interval_loss,
    interval_months,
)
from amdprog.conversion.regression import fit_in_blocks
from amdprog.params import Params
from amdprog.pretraining.pretrained import Architecture
from amdprog.training.augmentation import Views, stack
from amdprog.training.loop import Epoch, seeded, train
from amdprog.training.stage import SCRATCH, live_curves
from amdprog.training.steps import Batch, Examples, Objective


@dataclass(frozen=True)
class Folders:
    """Where unfinished work goes: checkpoints, large files that can be made again, live curves."""

    checkpoints: Path
    scratch: Path
    curves: Path

    @classmethod
    def of(cls, work: Path, curves: Path) -> "Folders":
        return cls(work, work / SCRATCH, curves)

    def __truediv__(self, name: str) -> "Folders":
        return Folders(self.checkpoints / name, self.scratch / name, self.curves / name)


@dataclass(frozen=True)
class FittedHead:
    """
    Attributes:
        history: The training curve.
        out_of_fold: A regression's logits for the training scans, each from a fit without its
            patient. No other head has them, and neither has one whose encoder was trained on.
    """

    head: Head
    history: list[Epoch]
    out_of_fold: Tensor | None = None


def fit_head(bank: FeatureBank, fold: FoldLabels, params: Params, folders: Folders) -> FittedHead:
    """Fit a new head to a frozen encoder's features."""
    head = new_head(bank, fold, params)
    if isinstance(head, SurvivalHead):
        return _fit_by_regression(head, bank, fold, params)
    objective = FrozenObjective(head, StoredExamples(bank, fold.validation))
    return FittedHead(
        head, _train(objective, StoredExamples(bank, fold.train), fold, params, folders)
    )


def fit_end_to_end(
    start: nn.Module,
    bank: FeatureBank,
    crops: Sequence[Path],
    fold: FoldLabels,
    params: Params,
    folders: Folders,
) -> tuple[nn.Module, FittedHead]:
    """Train a new head together with a copy of the encoder `start`, whose features are `bank`."""
    if params.ttc.encoder == "scratch" and not HEADS[params.ttc.head].likelihood:
        head = new_head(bank, fold, params)
    else:
        head = fit_head(bank, fold, params, folders).head
    views = Architecture.of(params).views(params.augment)
    objective = EndToEndObjective(
        deepcopy(start), head, CropExamples(crops, views, fold.validation)
    )
    history = _train(objective, CropExamples(crops, views, fold.train), fold, params, folders)
    return objective.encoder, FittedHead(head, history)


def calibrate_head(
    head: Head, bank: FeatureBank, fold: FoldLabels, params: Params
) -> Forecaster[Head]:
    p = bank.predict(head, fold.validation.rows, validation_months(fold.validation))
    return fit_forecaster(head, p, fold.validation, calibrate=HEADS[params.ttc.head].likelihood)


def new_head(bank: FeatureBank, fold: FoldLabels, params: Params) -> Head:
    """With random weights, and centred on the training scans' features."""
    kind = HEADS[params.ttc.head]
    with seeded(_seed(fold, params)):
        head = kind.build(Architecture.of(params), params.ttc)
    if kind.likelihood or params.ttc.centre:
        head.centre = bank.mean(fold.train.rows)
    return head


@torch.no_grad()
def _fit_by_regression(
    head: SurvivalHead, bank: FeatureBank, fold: FoldLabels, params: Params
) -> FittedHead:
    views = torch.stack([bank.map(head.summarise, fold.train.rows, n) for n in range(bank.views)])
    out_of_fold = fit_in_blocks(head.regression, views, head.blocks, fold.train, params.ttc)
    bounds = fold.train.t_minus, fold.train.t_plus
    loss = interval_loss(head.regression(views[0], interval_months(*bounds)), *bounds)
    score = fold.validation.mean_auc(bank.predict(head, fold.validation.rows, HORIZONS))
    return FittedHead(head, [Epoch(1, {"loss": loss.item()}, {"score": score})], out_of_fold)


def _train(
    objective: Objective, examples: Examples, fold: FoldLabels, params: Params, folders: Folders
) -> list[Epoch]:
    """Train by gradient descent, keep the best epoch's weights, and return every epoch."""
    frozen, history = isinstance(objective, FrozenObjective), []
    name, label = ("head", "Head") if frozen else ("end-to-end", "Encoder and head")
    with live_curves(folders.curves / name) as log:

        def on_epoch(epoch: Epoch) -> None:
            history.append(epoch)
            log(epoch)

        train(
            objective,
            examples,
            params.ttc if frozen else params.ttc.end_to_end,
            seed=_seed(fold, params),
            label=f"{label}, fold {fold.number} of {fold.count}",
            max_cpu_hours=params.max_cpu_hours / fold.count,
            on_epoch=on_epoch,
            checkpoint=folders.checkpoints / f"{name}.pt",
            small=frozen,
        )
    objective.cpu()
    return history


def _seed(fold: FoldLabels, params: Params) -> int:
    return int(np.random.SeedSequence([params.seed, fold.number - 1]).generate_state(1)[0])


@dataclass(frozen=True)
class StoredExamples:
    bank: FeatureBank
    labels: Labels

    def __call__(self, rng: np.random.Generator) -> Batch:
        view, n = int(rng.integers(self.bank.views)), int(rng.integers(len(self.labels.rows)))
        features, retina = self.bank.example(view, self.labels.rows[n])
        return features, retina, self.labels.t_minus[n], self.labels.t_plus[n]


class FrozenObjective(Objective):
    def __init__(self, head: Head, validation: StoredExamples) -> None:
        super().__init__()
        self.head = head
        self.validation = validation

    def forward(self, *batch: Tensor) -> dict[str, Tensor]:
        return {"loss": self.head.loss(*batch)}

    def validate(self) -> dict[str, float]:
        bank, labels = self.validation.bank, self.validation.labels
        return {"score": labels.mean_auc(bank.predict(self.head, labels.rows, HORIZONS))}


@dataclass(frozen=True)
class CropExamples:
    crops: Sequence[Path]
    views: Views
    labels: Labels

    def __call__(self, rng: np.random.Generator) -> Batch:
        n = int(rng.integers(len(self.labels.rows)))
        (visit,) = self.views.augmented([self.crops[self.labels.rows[n]]], rng)
        return *visit, self.labels.t_minus[n], self.labels.t_plus[n]


class EndToEndObjective(Objective):
    def __init__(self, encoder: nn.Module, head: Head, validation: CropExamples) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = head
        self.validation = validation

    def forward(self, *batch: Tensor) -> dict[str, Tensor]:
        volume, mask, t_minus, t_plus = batch
        features = self.encoder(volume).float()
        with torch.autocast(features.device.type, enabled=False):
            return {"loss": self.head.loss(features, retina_share(mask, features), t_minus, t_plus)}

    def validate(self) -> dict[str, float]:
        part, months = self.validation, HORIZONS.to(self.device)
        visits = (stack([part.views.plain(part.crops[n])], self.device) for n in part.labels.rows)
        p = torch.cat([self.head(self.encoder(visit.volume), months) for visit in visits])
        return {"score": part.labels.mean_auc(p.cpu())}
