"""The model file: the folds' ensemble, with everything needed to use it and to judge it."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import torch
from torch import Tensor, nn

from amdprog.conversion.baselines import BASELINE_SIZE
from amdprog.conversion.calibration import Calibration, Forecaster
from amdprog.conversion.card import Card
from amdprog.conversion.covariates import Covariate, Range, TableData
from amdprog.conversion.heads.head import Head, Scoring
from amdprog.conversion.heads.survival import SurvivalHead
from amdprog.conversion.inputs import INPUTS, from_table
from amdprog.conversion.inputs.input import InputSettings, ScanData
from amdprog.conversion.likelihood import with_month_zero
from amdprog.conversion.provenance import Provenance
from amdprog.conversion.regression import SurvivalRegression
from amdprog.conversion.stacking import Stack
from amdprog.errors import InputError
from amdprog.networks.weights import load_weights, save_weights
from amdprog.retina.crop import Crop

_KIND = "model"


class UntrainedBaseline(nn.Module):
    """The folds' heads on an encoder with random weights, for `validate` to compare with."""

    def __init__(self, encoder: nn.Module, forecasters: Sequence[Forecaster[Head]]) -> None:
        super().__init__()
        self.encoder = encoder
        self.forecasters = nn.ModuleList(forecasters)

    @torch.no_grad()
    def forward(self, crop: Tensor, months: Tensor) -> Tensor:
        """`crop` is as `Card.input_of` gives it."""
        features = self.encoder(crop)
        return torch.cat([fold(features, months) for fold in self.forecasters]).mean(dim=0)


class Model(nn.Module):
    """The folds share a frozen encoder, and each has its own where the encoder was trained on.

    A fold's forecaster reads the encoder alone. Where the fold has a stack, that answers.
    """

    def __init__(
        self,
        card: Card,
        encoders: Sequence[nn.Module],
        forecasters: Sequence[Forecaster[Head]],
        stacks: Sequence[Stack] = (),
        baselines: Sequence[Forecaster[SurvivalRegression]] = (),
        untrained_baseline: UntrainedBaseline | None = None,
    ) -> None:
        super().__init__()
        self.card = card
        self.encoders = nn.ModuleList(encoders)
        self.forecasters = nn.ModuleList(forecasters)
        self.combinations = nn.ModuleList(stacks)  # Their name in the file.
        self.baselines = nn.ModuleList(baselines)
        self.untrained_baseline = untrained_baseline
        self.recalibration = Calibration()

    @classmethod
    def untrained(cls, card: Card) -> Self:
        shared = card.ttc.encoder == "frozen" and card.split_by == "patient"
        encoders, folds = 1 if shared else card.folds, range(card.folds)

        def heads() -> list[Forecaster[Head]]:
            return [Forecaster(card.head.build(card, card.ttc)) for _ in folds]

        return cls(
            card,
            [card.new_encoder() for _ in range(encoders)],
            heads(),
            [Stack(card.inputs) for _ in folds if card.inputs],
            [Forecaster(SurvivalRegression(BASELINE_SIZE)) for _ in folds if card.has_baseline],
            UntrainedBaseline(card.new_encoder(), heads()) if card.has_untrained else None,
        )

    @classmethod
    def load(cls, path: Path, *, untrained_baseline: bool = True) -> Self:
        """Only `validate` needs the baseline on an untrained encoder, which is slow to build."""
        changes = {} if untrained_baseline else {"has_untrained": False}
        _, model = load_weights(
            path,
            _KIND,
            Card,
            lambda card: cls.untrained(card.model_copy(update=changes)),
            _upgrade,
            without=() if untrained_baseline else ("untrained_baseline.",),
        )
        return model

    @classmethod
    def for_scoring(cls, path: Path, *, untrained_baseline: bool = True) -> Self:
        model = cls.load(path, untrained_baseline=untrained_baseline)
        if not model.heads[0].monotone:
            raise InputError(
                f"{path}: its {model.card.ttc.head} head is for comparison only, as its risk can "
                "fall with time. Name a model with the survival head or the paper's."
            )
        return model

    def save(self, path: Path) -> None:
        save_weights(path, _KIND, self.card, self)

    @property
    def scoring(self) -> Scoring:
        """The flag's threshold is the folds' mean, carried through any recalibration."""
        card, thresholds = self.card, [float(fold.converted_threshold) for fold in self.answering]
        mean = torch.tensor(fmean(thresholds), dtype=torch.float64)
        threshold = float(self.recalibration(mean.expand(1, 2), mean.new_zeros(1)).detach())
        flags_from = threshold if card.detection_learnt else None
        months = tuple(month for month in card.outcome.months if month <= card.longest_months)
        return Scoring(card.head, card.group_cuts, flags_from, months)

    @property
    def folds(self) -> list[Forecaster[Head]]:
        return [fold for fold in self.forecasters if isinstance(fold, Forecaster)]

    @property
    def stacks(self) -> list[Stack]:
        return [fold for fold in self.combinations if isinstance(fold, Stack)]

    @property
    def heads(self) -> list[Head]:
        return [fold.head for fold in self.folds]

    @property
    def answering(self) -> list[Forecaster[Any]]:
        """Each fold's forecaster that has the model's thresholds."""
        return [fold.table for fold in self.stacks] or list(self.folds)

    @property
    def input_settings(self) -> InputSettings:
        return InputSettings(self.card.crop, self.card.covariates, self.card.contrast)

    def uses_table(self, table: TableData) -> bool:
        """Whether this data has anything that the model reads."""
        return self.inputs_in(table) != self.inputs_in(TableData())

    def inputs_in(self, table: TableData) -> list[str]:
        """The names of the inputs and covariates that the model has for a scan with this data."""
        card = self.card
        names: list[str] = [name for name in card.inputs if not from_table(name)]
        if "change" in card.inputs and table.recent:
            names.append("change")
        names += [c.name for c in card.covariates if c.is_given(table.clinical)]
        return names or ["encoder"]

    @torch.no_grad()
    def encode(self, crop: Crop) -> list[Tensor]:
        """Each fold's features of a plain crop."""
        volume = self.card.input_of(crop).to(self.recalibration.shift.device)
        features = [encoder(volume) for encoder in self.encoders]
        return features * (len(self.forecasters) // len(features))

    @torch.no_grad()
    def fold_curves(self, scan: ScanData, features: list[Tensor], months: Tensor) -> Tensor:
        """(folds, times) before recalibration, at `with_month_zero(months)`."""
        months, folds = with_month_zero(months).to(features[0].device), self.folds
        if not self.combinations:
            return torch.cat([fold(x, months) for fold, x in zip(folds, features, strict=True)])
        vectors = {
            name: features[0].new_tensor(INPUTS[name].vector(scan, self.input_settings))[None]
            for name in self.card.inputs
            if name in INPUTS
        }
        with_table = self.uses_table(scan.table)
        curves = []
        for fold, stack, x in zip(folds, self.stacks, features, strict=True):
            assert isinstance(fold.head, SurvivalHead)
            logits = stack.logits(vectors | {"encoder": fold.head.logits(x)})
            curves.append((stack.table if with_table else stack.scan)(logits, months))
        return torch.cat(curves)

    def curves(
        self, scan: ScanData, features: list[Tensor], months: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The ensemble's p(t) as (times,), and each fold's as (folds, times)."""
        return self.ensemble(self.fold_curves(scan, features, months), months)

    @torch.no_grad()
    def ensemble(self, fold_curves: Tensor, months: Tensor) -> tuple[Tensor, Tensor]:
        """`curves`, from what `fold_curves` gave for these months."""
        both = torch.cat([fold_curves.mean(dim=0, keepdim=True), fold_curves])
        both = self.recalibration(both, months.to(both.device)).cpu()
        return both[0], both[1:]


def _upgrade(card: dict[str, Any], tensors: dict[str, Tensor]) -> dict[str, Any]:
    """Today's card, from that of an earlier format."""
    if "detection_learnt" in card:
        return _from_format_3(card, tensors)
    return _from_format_2(card, tensors)


def _from_format_3(card: dict[str, Any], tensors: dict[str, Tensor]) -> dict[str, Any]:
    """These files have no range for a covariate, but each fold standardises it."""
    if "clinical" not in card.get("inputs", ()):
        return card
    folds = [f"combinations.{fold}.regressions.clinical" for fold in range(card["folds"])]
    means = torch.stack([tensors[f"{fold}.mean"] for fold in folds]).double()
    scales = torch.stack([tensors[f"{fold}.scale"] for fold in folds]).double()
    variances = 1 / (scales.square() * scales.count_nonzero(dim=1)[:, None])
    covariates, column = [], 0
    for covariate in map(Covariate.model_validate, card["covariates"]):
        used = scales[:, column] > 0
        if not covariate.levels and used.any():
            mean, variance = means[used, column], variances[used, column]
            sd = (variance.mean() + mean.var(correction=0)).sqrt()
            found = Range.of_moments(float(mean.mean()), float(sd))
            covariates.append(covariate.model_copy(update={"range": found}))
        else:
            covariates.append(covariate)
        column += covariate.size
    return card | {"covariates": covariates}


def _from_format_2(card: dict[str, Any], tensors: dict[str, Tensor]) -> dict[str, Any]:
    """These files do not say whether they learnt detection, but their weights show it."""
    folds = [f"forecasters.{fold}" for fold in range(card["folds"])]
    if card["ttc"]["head"] == "survival":
        # With no converted scan to tell from the rest, the prior holds these weights at 0.
        learnt = all(tensors[f"{fold}.head.regression.weight"][0].norm() > 1 for fold in folds)
    else:
        learnt = any(tensors[f"{fold}.converted_threshold"] != 0.5 for fold in folds)
    provenance = Provenance.from_format_2(card["provenance"])
    return card | {"detection_learnt": learnt, "provenance": provenance}
