"""Cross-validation by patient: every model and rival is fitted and tested on the same folds."""

import shutil
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from amdprog.cohort.splits import Fold, assign_roles, make_folds, with_less_training
from amdprog.errors import InputError
from amdprog.networks.architecture import Architecture
from amdprog.networks.forecaster import Forecaster, Head
from amdprog.params import HORIZONS_MONTHS, HeadName, Params
from amdprog.predict.scores import risk_group, risk_score
from amdprog.retina.crop import Crop
from amdprog.stages.crops import read_visits_with_crops
from amdprog.stages.curves import live_curves
from amdprog.stages.training_run import SCRATCH
from amdprog.study import PREPARED, Study
from amdprog.training.checkpoints import Checkpoint, State
from amdprog.training.features import FeatureBank, Rows
from amdprog.training.fold import FoldFitter
from amdprog.training.labels import HORIZONS, Labels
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
    """`encoders` has one that the folds share, or one for each."""

    encoders: list[nn.Module]
    forecasters: list[Forecaster[Head]]
    predictions: pd.DataFrame
    curves: pd.DataFrame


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
        visits = read_visits_with_crops(study, PREPARED, "preprocess")
        visits["role"] = assign_roles(visits, params.split, params.seed)
        tested = visits[visits["role"] == "ttc"]
        scans = tested[tested["graded"] & tested["crop"].notna()].reset_index(drop=True)
        folds = [
            with_less_training(fold, tested, params.ttc.train_share, params.seed)
            for fold in make_folds(tested, params.split, params.seed)
        ]
        for fold in folds:
            if not all(scans["patient"].isin(part).any() for part in vars(fold).values()):
                raise InputError(
                    f"{params.data.visits}: too few graded patients have a usable scan for "
                    f"{len(folds)} folds. See reports/quality.html, or lower split.folds."
                )
        return cls(params, visits, scans, folds)

    def on_encoder(self, start: nn.Module, mode: Mode, places: Places, label: str) -> Fitted:
        """Out-of-fold predictions from an encoder. Folds that an earlier run finished are kept."""
        params = self.params
        encode = partial(
            FeatureBank.compute,
            crops=list(self.scans["crop"]),
            views=Views(params.crop, params.augment),
            seed=params.seed,
            label=label,
        )
        bank = cache(lambda: encode(start, count=params.ttc.views, file=places.scratch / "start"))
        encoders, forecasters, tables, curves = [], [], [], []
        for fitter, test in self._fitters():
            finished = places.finished(fitter)
            if (fold := finished.load()) is None:
                own = places.scratch / f"fold-{fitter.number + 1}"
                encode_own = partial(encode, count=1, file=own / "trained")
                fold = self._fit(places.give_to(fitter), test, start, mode, bank(), encode_own)
                finished.save(fold)
                shutil.rmtree(own, ignore_errors=True)
            head = Architecture.of(params).new_head(params.ttc)
            forecasters.append(Forecaster(head).eval())
            forecasters[-1].load_state_dict(fold["forecaster"])
            if mode != "frozen":
                encoders.append(deepcopy(start))
                encoders[-1].load_state_dict(fold["encoder"])
            tables.append(self._table(fitter, test, fold["p"], forecasters[-1], params.ttc.head))
            curves += fold["curves"]
        shutil.rmtree(places.scratch, ignore_errors=True)
        return Fitted(
            encoders or [start],
            forecasters,
            pd.concat(tables).sort_index(),
            pd.DataFrame(curves, columns=["fold", "step", "loss", "validation_auc"]),
        )

    def on_vectors(self, table: pd.DataFrame) -> pd.DataFrame:
        """Out-of-fold predictions of a survival regression on numbers, one row for each scan."""
        vectors = torch.tensor(table.to_numpy(np.float32))
        tables = []
        for fitter, test in self._fitters():
            forecaster = fitter.on_vectors(vectors)
            p = forecaster(vectors[test], HORIZONS).detach()
            tables.append(self._table(fitter, test, p, forecaster, "survival"))
        return pd.concat(tables).sort_index()

    def splits(self) -> pd.DataFrame:
        """Each patient's role, and their part in each fold."""
        table = self.visits[["patient", "role"]].drop_duplicates()
        for number, fold in enumerate(self.folds, 1):
            parts = {patient: name for name, part in vars(fold).items() for patient in part}
            table[f"fold_{number}"] = table["patient"].map(parts)
        return table

    def plain_crop(self, path: Path) -> Crop:
        stored, centre = Crop.load(path), self.params.crop.centre
        return Crop(stored.volume[centre], stored.mask[centre])

    def _fit(
        self,
        fitter: FoldFitter,
        test: Rows,
        start: nn.Module,
        mode: Mode,
        bank: FeatureBank,
        encode: Callable[[nn.Module], FeatureBank],
    ) -> State:
        fresh = mode == "scratch" and self.params.ttc.head != "survival"
        head = fitter.fresh_head(bank) if fresh else fitter.frozen(bank)
        fold: State = {}
        if mode != "frozen":
            encoder = fitter.end_to_end(start, head, list(self.scans["crop"]))
            fold["encoder"], bank = encoder.state_dict(), encode(encoder)
        forecaster = fitter.settle(head, bank)
        return fold | {
            "forecaster": forecaster.state_dict(),
            "p": bank.predict(forecaster, test, HORIZONS),
            "curves": [
                (fitter.number + 1, epoch.step, epoch.train["loss"], epoch.validation["score"])
                for epoch in fitter.history
            ],
        }

    def _fitters(self) -> list[tuple[FoldFitter, Rows]]:
        part = partial(Labels.of, self.scans)
        return [
            (FoldFitter(self.params, n, part(f.train), part(f.validation)), part(f.test).rows)
            for n, f in enumerate(self.folds)
        ]

    def _table(
        self, fitter: FoldFitter, test: Rows, p: Tensor, forecaster: Forecaster[Any], head: HeadName
    ) -> pd.DataFrame:
        curve = p.numpy().T
        score = risk_score(head, curve[0], curve[-1])
        return self.scans.loc[test, ["patient", "eye", "date"]].assign(
            fold=fitter.number + 1,
            **{f"p_{months}m": at for months, at in zip(HORIZONS_MONTHS, curve, strict=True)},
            risk_score=score,
            risk_group=risk_group(score, self.params.groups.cuts(head)),
            threshold=float(forecaster.threshold),
        )
