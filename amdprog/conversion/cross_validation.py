"""Cross-validation by patient: every model and baseline is fitted and tested on the same folds."""

import shutil
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, fields, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from amdprog.cohort.groups import group_of_visit
from amdprog.cohort.outcomes import shows_conversion
from amdprog.cohort.sheet import KEYS
from amdprog.cohort.splits import Fold, is_later, make_folds, with_less_training
from amdprog.conversion.features import FeatureBank, Rows
from amdprog.conversion.fold import FoldFitter
from amdprog.conversion.forecaster import Forecaster, mean_threshold
from amdprog.conversion.heads.head import Head, HeadKind
from amdprog.conversion.heads.kinds import HEADS
from amdprog.conversion.heads.survival import SURVIVAL, SurvivalHead
from amdprog.conversion.labels import Labels
from amdprog.conversion.regression import SurvivalRegression
from amdprog.conversion.scoring import Scoring
from amdprog.dataset.prepared import refuse_if_seen, trained_on, visits_with_roles
from amdprog.errors import InputError
from amdprog.params import Params, TrainedOn
from amdprog.pretraining.pretrained import Architecture, Pretrained
from amdprog.retina.crop import Crop
from amdprog.study import PREDICTIONS, PRETRAINED, Study
from amdprog.tables import read_table
from amdprog.training.checkpoints import Checkpoint, State
from amdprog.training.live import live_curves
from amdprog.training.run import SCRATCH
from amdprog.training.views import Views

Mode = Literal["frozen", "finetune", "scratch"]


@dataclass(frozen=True)
class Places:
    """Where the model called `name` keeps its unfinished work and its live curves."""

    work: Path
    curves: Path
    name: str

    @property
    def scratch(self) -> Path:
        return self.work / SCRATCH / self.name

    def give_to(self, fitter: FoldFitter) -> FoldFitter:
        fold = Path(self.name, f"fold-{fitter.number + 1}")
        return replace(
            fitter,
            work=self.work / fold,
            curves=lambda part: live_curves(self.curves / fold / part),
        )

    def finished(self, fitter: FoldFitter) -> Checkpoint:
        return Checkpoint(self.work / self.name / f"fold-{fitter.number + 1}.pt")


@dataclass(frozen=True)
class Fitted:
    """
    Attributes:
        encoders: One that the folds share, or one for each.
        logits: Each fold's, for every scan, if its head is a regression. They are out of fold
            for its training scans too.
    """

    encoders: list[nn.Module]
    forecasters: list[Forecaster[Head]]
    predictions: pd.DataFrame
    curves: pd.DataFrame
    logits: list[Tensor]


@dataclass(frozen=True)
class CrossValidation:
    """`visits` is the whole cohort, and `scans` its usable scans of graded eyes in the folds."""

    params: Params
    visits: pd.DataFrame
    scans: pd.DataFrame
    folds: list[Fold]

    @classmethod
    def of(cls, study: Study) -> Self:
        params = study.params
        visits = visits_with_roles(study)
        tested = visits[(visits["role"] == "ttc") & visits["graded"]]
        folds = [
            with_less_training(fold, tested, params.ttc.train_share, params.seed)
            for fold in make_folds(tested, params.split, params.seed)
        ]
        return cls._checked(params, visits, folds)

    @classmethod
    def as_saved(cls, study: Study) -> Self:
        """The folds that the study's model was trained on, whatever params.yaml says by now."""
        saved = read_table(study.made_by("train-ttc", PREDICTIONS / "splits.csv"))
        folds = [
            Fold(*(frozenset(saved["patient"][parts == part.name]) for part in fields(Fold)))
            for _, parts in saved.filter(like="fold_").items()
        ]
        return cls._checked(study.params, visits_with_roles(study), folds)

    @classmethod
    def _checked(cls, params: Params, visits: pd.DataFrame, folds: list[Fold]) -> Self:
        patients = frozenset().union(*(part for fold in folds for part in vars(fold).values()))
        scans = visits[
            visits["patient"].isin(patients) & visits["graded"] & visits["crop"].notna()
        ].reset_index(drop=True)
        for fold in folds:
            if not all(scans["patient"].isin(part).any() for part in vars(fold).values()):
                raise InputError(
                    f"{params.data.visits}: too few graded patients have a usable scan for "
                    f"{len(folds)} folds. See reports/quality.html, or lower split.folds."
                )
        return cls(params, visits, scans, folds)

    def pretrained_encoders(self, pretrained: Pretrained) -> nn.Module | list[nn.Module]:
        """The one that the folds share, or with `split.by` one for each."""
        by, seen = self.params.split.by, pretrained.card.fold_scans
        if by == "patient":
            return pretrained.encoder
        if len(seen) != len(self.folds):
            raise InputError(f"{PRETRAINED}: made for another split.by. Run `dvc repro`.")
        groups = group_of_visit(self.visits, by)
        for fold, scans in zip(self.folds, seen, strict=True):
            tested = groups[self.visits["patient"].isin(fold.test)].dropna()
            refuse_if_seen(self.visits[groups.isin(tested)], scans, PRETRAINED)
        return pretrained.fold_encoders

    def on_encoder(
        self, starts: nn.Module | list[nn.Module], mode: Mode, places: Places, label: str
    ) -> Fitted:
        """Out-of-fold predictions from an encoder, or from one for each fold.

        Folds that an earlier run finished are kept.
        """
        params, kind = self.params, HEADS[self.params.ttc.head]
        encode = partial(
            FeatureBank.compute,
            crops=list(self.scans["crop"]),
            views=Views(params.crop, params.augment),
            seed=params.seed,
            label=label,
        )
        views = partial(encode, count=params.ttc.views)
        shared = cache(lambda start: views(start, file=places.scratch / "start"))
        encoders, forecasters, tested, curves, logits = [], [], [], [], []
        for fitter, test in zip(self.fitters, self._tests, strict=True):
            start = starts[fitter.number] if isinstance(starts, list) else starts
            finished = places.finished(fitter)
            if (fold := finished.load()) is None:
                own = places.scratch / f"fold-{fitter.number + 1}"
                encode_own = partial(encode, count=1, file=own / "trained")
                bank = shared(start) if start is starts else views(start, file=own / "start")
                fold = self._fit(places.give_to(fitter), test, start, mode, bank, encode_own)
                finished.save(fold)
                shutil.rmtree(own, ignore_errors=True)
            head = kind.build(Architecture.of(params), params.ttc)
            forecasters.append(Forecaster(head).eval())
            forecasters[-1].load_state_dict(fold["forecaster"])
            if mode != "frozen":
                encoders.append(deepcopy(start))
                encoders[-1].load_state_dict(fold["encoder"])
            elif start is not starts:
                encoders.append(start)
            tested.append(fold["p"])
            logits += fold["logits"]
            curves += fold["curves"]
        shutil.rmtree(places.scratch, ignore_errors=True)
        return Fitted(
            encoders or [start],
            forecasters,
            self._table(tested, forecasters, kind),
            pd.DataFrame(curves, columns=["fold", "step", "loss", "validation_auc"]),
            logits,
        )

    def on_vectors(self, table: pd.DataFrame) -> pd.DataFrame:
        """Out-of-fold predictions of a survival regression on numbers, one row for each scan."""
        return self.fit_vectors(torch.tensor(table.to_numpy(np.float32)))[1]

    def fit_vectors(
        self, vectors: Tensor
    ) -> tuple[list[Forecaster[SurvivalRegression]], pd.DataFrame]:
        """Each fold's regression, and their out-of-fold predictions."""
        fitted = [fitter.on_vectors(vectors) for fitter in self.fitters]
        return fitted, self.predictions([(fold, vectors) for fold in fitted])

    def predictions(
        self, models: list[tuple[Forecaster[SurvivalRegression], Tensor]]
    ) -> pd.DataFrame:
        """From each fold's model, and its input for every scan."""
        tested = [
            model(inputs[test], self._months).detach()
            for (model, inputs), test in zip(models, self._tests, strict=True)
        ]
        return self._table(tested, [model for model, _ in models], SURVIVAL)

    @property
    def tested(self) -> pd.DataFrame:
        """Every visit of the patients in the folds, ungraded eyes too, and of the test period."""
        in_folds = self.visits["patient"].isin(self.scans["patient"])
        return self.visits[in_folds | is_later(self.visits, self.params.split)]

    @property
    def trained_on(self) -> TrainedOn:
        return trained_on(self.visits[self.visits["crop"].notna()])

    @property
    def learns_detection(self) -> bool:
        """A fold that has seen no converted scan would call every eye dry."""
        converted = set(self.scans.loc[self.scans["t_plus"] == 0, "patient"])
        return shows_conversion(self.scans) and all(converted & fold.train for fold in self.folds)

    def splits(self) -> pd.DataFrame:
        """Each patient's role, and their part in each fold."""
        table = self.visits[["patient", "role"]].drop_duplicates()
        for number, fold in enumerate(self.folds, 1):
            parts = {patient: name for name, part in vars(fold).items() for patient in part}
            table[f"fold_{number}"] = table["patient"].map(parts)
        return table

    def plain_crop(self, path: Path) -> Crop:
        return Crop.load(path).centre(self.params.crop)

    def _fit(
        self,
        fitter: FoldFitter,
        test: Rows,
        start: nn.Module,
        mode: Mode,
        bank: FeatureBank,
        encode: Callable[[nn.Module], FeatureBank],
    ) -> State:
        head = fitter.head(bank, fitted=mode != "scratch")
        fold: State = {}
        if mode != "frozen":
            encoder = fitter.end_to_end(start, head, list(self.scans["crop"]))
            fold["encoder"], bank = encoder.state_dict(), encode(encoder)
        forecaster = fitter.settle(head, bank)
        logits = []
        if isinstance(head, SurvivalHead):
            logits.append(bank.map(head.logits, np.arange(len(self.scans))))
            (logits[0][fitter.train.rows],) = fitter.out_of_fold
        return fold | {
            "logits": logits,
            "forecaster": forecaster.state_dict(),
            "p": bank.predict(forecaster, test, self._months),
            "curves": [
                (fitter.number + 1, epoch.step, epoch.train["loss"], epoch.validation["score"])
                for epoch in fitter.history
            ],
        }

    @property
    def fitters(self) -> list[FoldFitter]:
        part = partial(Labels.of, self.scans)
        return [
            FoldFitter(
                self.params, number, len(self.folds), part(fold.train), part(fold.validation)
            )
            for number, fold in enumerate(self.folds)
        ]

    @property
    def _tests(self) -> list[Rows]:
        return [np.flatnonzero(self.scans["patient"].isin(fold.test)) for fold in self.folds]

    @property
    def _months(self) -> Tensor:
        return torch.tensor(self.params.outcome.months, dtype=torch.float64)

    def _table(
        self, tested: list[Tensor], forecasters: list[Forecaster[Any]], kind: HeadKind
    ) -> pd.DataFrame:
        """Each fold's curves for its test scans, under the rules that the model file will have."""
        threshold = mean_threshold(forecasters) if self.learns_detection else None
        scoring = Scoring(
            kind, kind.cuts(self.params.groups), threshold, self.params.outcome.months
        )
        tables = [
            self.scans.loc[test, KEYS].assign(
                fold=number,
                **scoring.summarise(p.numpy()),
                threshold=float(forecaster.threshold),
                trained_on=self.trained_on,
            )
            for number, (test, p, forecaster) in enumerate(
                zip(self._tests, tested, forecasters, strict=True), 1
            )
        ]
        return pd.concat(tables).sort_index()
