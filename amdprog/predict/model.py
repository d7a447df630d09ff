"""The model file: the folds' ensemble, with everything needed to use it and to judge it."""

import os
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from amdprog import __version__
from amdprog.errors import InputError
from amdprog.networks.architecture import Architecture
from amdprog.networks.forecaster import Calibration, Forecaster, Head, with_month_zero
from amdprog.networks.visit import Visit
from amdprog.params import CropParams, Section, TrainedOn, TtcParams
from amdprog.predict.provenance import Provenance
from amdprog.predict.weights import load_weights, save_weights
from amdprog.retina.crop import Crop
from amdprog.study import MODEL, enclosing_root

_KIND = "model"


class Performance(Section):
    """The out-of-fold 12-month forecast AUC with its 95% interval; None where not estimable."""

    auc_12m: float | None
    low: float | None
    high: float | None

    @property
    def beats_chance(self) -> bool:
        return self.low is not None and self.low > 0.5

    def describe(self, trained_on: TrainedOn) -> str:
        figure = "not estimable" if self.auc_12m is None else f"{self.auc_12m:.2f}"
        if self.low is not None:
            figure += f" (95% interval {self.low:.2f} to {self.high:.2f})"
        return f"The model's 12-month AUC on {trained_on} test eyes: {figure}."


class Card(Architecture):
    amdprog_version: str = __version__
    trained_on: TrainedOn
    ttc: TtcParams
    folds: int
    group_cuts: tuple[float, float]
    patients: int
    eyes: int
    scans: int
    performance: Performance
    provenance: Provenance
    recalibrated_on_eyes: int | None = None


class Model(nn.Module):
    """The folds share a frozen encoder, and each has its own where the encoder was trained on."""

    def __init__(
        self, card: Card, encoders: list[nn.Module], forecasters: list[Forecaster[Head]]
    ) -> None:
        super().__init__()
        self.card = card
        self.encoders = nn.ModuleList(encoders)
        self.forecasters = nn.ModuleList(forecasters)
        self.recalibration = Calibration()

    @classmethod
    def untrained(cls, card: Card) -> Self:
        encoders = 1 if card.ttc.encoder == "frozen" else card.folds
        return cls(
            card,
            [card.new_encoder() for _ in range(encoders)],
            [Forecaster(card.new_head(card.ttc)) for _ in range(card.folds)],
        )

    @classmethod
    def load(cls, path: Path) -> Self:
        model = load_weights(path, _KIND, Card, cls.untrained)
        if model.card.ttc.head == "multilabel":
            raise InputError(
                f"{path}: its multi-label head is for comparison only, as its risk can fall with "
                "time. Name a model that was trained with ttc.head: survival or paper."
            )
        return model

    def save(self, path: Path) -> None:
        save_weights(path, _KIND, self.card, self)

    @property
    def converted_threshold(self) -> float:
        """The folds' mean, carried through any recalibration so that it flags the same scans."""
        mean = torch.stack([fold.converted_threshold for fold in self._folds()]).mean()
        return float(self.recalibration(mean.expand(1, 2), mean.new_zeros(1)).detach())

    @torch.no_grad()
    def encode(self, crop: Crop) -> list[Tensor]:
        """Each fold's features of a plain crop."""
        volume = Visit.of(crop.volume, crop.mask).volume[None].to(self.recalibration.shift.device)
        features = [encoder(volume) for encoder in self.encoders]
        return features * (len(self.forecasters) // len(features))

    @torch.no_grad()
    def fold_curves(self, features: list[Tensor], months: Tensor) -> Tensor:
        """(folds, times) before recalibration, at `with_month_zero(months)`."""
        months = with_month_zero(months).to(features[0].device)
        return torch.cat([fold(x, months) for fold, x in zip(self._folds(), features, strict=True)])

    @torch.no_grad()
    def curves(self, features: list[Tensor], months: Tensor) -> tuple[Tensor, Tensor]:
        """The ensemble's p(t) as (times,), and each fold's as (folds, times)."""
        folds = self.fold_curves(features, months)
        both = torch.cat([folds.mean(dim=0, keepdim=True), folds])
        both = self.recalibration(both, months.to(both.device)).cpu()
        return both[0], both[1:]

    @torch.no_grad()
    def saliency(self, features: list[Tensor]) -> Tensor:
        """The folds' mean map over the crop, from 0 to 1."""
        maps = [fold.head.saliency(x) for fold, x in zip(self._folds(), features, strict=True)]
        return spread_over_crop(torch.cat(maps).mean(dim=0), self.card.crop).cpu()

    def _folds(self) -> list[Forecaster[Head]]:
        return [fold for fold in self.forecasters if isinstance(fold, Forecaster)]


def spread_over_crop(saliency: Tensor, crop: CropParams) -> Tensor:
    """Enlarge a head's map to the crop, with its peak at 1."""
    large = F.interpolate(saliency[None, None], crop.shape, mode="trilinear")[0, 0]
    return large / large.max().clamp(min=1e-12)


def find_model(given: Path | None) -> Path:
    """The file that was named, else `AMDPROG_MODEL`, else the enclosing study's."""
    if named := given or os.environ.get("AMDPROG_MODEL"):
        return Path(named)
    if root := enclosing_root():
        return root / MODEL
    raise InputError(
        "No model: amdprog ships without weights. Name a model file with --model or AMDPROG_MODEL, "
        "or run this in a study where `dvc repro` has trained one."
    )
