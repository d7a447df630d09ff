"""A study's graded scans, split by patient. Every model and baseline uses the same folds."""

from copy import deepcopy
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from amdprog.cohort.outcomes import shows_conversion
from amdprog.cohort.splits import (
    Fold,
    group_of_visit,
    is_later,
    make_folds,
    with_less_training,
    with_more_training,
)
from amdprog.conversion.likelihood import FoldLabels, Labels
from amdprog.errors import InputError
from amdprog.params import Params, TrainedOn
from amdprog.preprocessing.study_data import refuse_if_seen, trained_on, visits_with_roles
from amdprog.pretraining.pretrained import Origin, Pretrained
from amdprog.retina.crop import Crop
from amdprog.study import PREDICTIONS, PRETRAINED, Study
from amdprog.tables import read_table

_DATABLE = "survival", "nAMD"


@dataclass(frozen=True)
class SplitCohort:
    """`visits` is the whole cohort, and `scans` its usable scans of graded eyes in the folds.

    `origin` is that of the encoder that the model starts from, if another study pretrained it.
    """

    params: Params
    visits: pd.DataFrame
    scans: pd.DataFrame
    folds: list[Fold]
    origin: Origin | None = None

    @classmethod
    def of(cls, study: Study) -> Self:
        params = study.params
        visits = visits_with_roles(study)
        graded = visits[visits["graded"]]
        folds = make_folds(graded[graded["role"] == "ttc"], params.split, params.seed)
        if params.pretrain.from_file:
            # Eyes are often graded after an encoder has seen them. They cannot test, but can teach.
            folds = [with_more_training(fold, visits, params.split) for fold in folds]
        share = params.ttc.train_share
        folds = [with_less_training(fold, graded, share, params.seed) for fold in folds]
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

    def pretrained_encoders(self, pretrained: Pretrained) -> list[nn.Module]:
        """The one that the folds share, or with `split.by` one for each."""
        by = self.params.split.by
        seen: tuple[list[str] | None, ...] = pretrained.card.fold_scans
        if by == "patient":
            return [pretrained.encoder]
        encoders = pretrained.fold_encoders
        if self.params.pretrain.from_file and len(seen) != len(self.folds):
            seen = (pretrained.card.scans,) * len(self.folds)
            encoders = [deepcopy(pretrained.encoder) for _ in self.folds]
        if len(seen) != len(self.folds):
            raise InputError(f"{PRETRAINED}: made for another split.by. Run `dvc repro`.")
        groups = group_of_visit(self.visits, by)
        for fold, scans in zip(self.folds, seen, strict=True):
            tested = groups[self.visits["patient"].isin(fold.test)].dropna()
            refuse_if_seen(self.visits[groups.isin(tested)], scans, PRETRAINED)
        return encoders

    @cached_property
    def labels(self) -> list[FoldLabels]:
        """What each fold may learn from."""
        scans, count = self.scans, len(self.folds)
        return [
            FoldLabels(
                number, count, Labels.of(scans, fold.train), Labels.of(scans, fold.validation)
            )
            for number, fold in enumerate(self.folds, 1)
        ]

    @cached_property
    def test_rows(self) -> list[NDArray[np.intp]]:
        """The positions in `scans` that each fold is tested on."""
        return [np.flatnonzero(self.scans["patient"].isin(fold.test)) for fold in self.folds]

    @property
    def months(self) -> Tensor:
        """The times of a table of predictions."""
        return torch.tensor(self.params.outcome.months, dtype=torch.float64)

    @cached_property
    def ungraded(self) -> pd.DataFrame:
        """The visits of the eyes that a model may date, to learn from them.

        Only conversion to nAMD can be dated, and only the survival head can weigh such dates.
        """
        visits, params = self.visits, self.params
        wanted = params.ttc.ungraded and (params.ttc.head, params.outcome.event) == _DATABLE
        has_grade = visits["graded"] | visits["diagnosis"].notna()
        seen = has_grade.groupby([visits["patient"], visits["eye"]]).transform("any")
        return visits[wanted & ~seen & (visits["role"] != "ttc")]

    @property
    def pretraining_scans(self) -> pd.DataFrame:
        return self.visits[(self.visits["role"] != "ttc") & self.visits["crop"].notna()]

    @property
    def tested(self) -> pd.DataFrame:
        """Every visit of the patients in the folds, ungraded eyes too, and of the test period.

        Those with a pretraining role only ever train, and are not among them.
        """
        in_folds = self.visits["patient"].isin(self.scans["patient"][self.scans["role"] == "ttc"])
        return self.visits[in_folds | is_later(self.visits, self.params.split)]

    @cached_property
    def trained_on(self) -> TrainedOn:
        if self.origin and self.origin.trained_on == "simulated":
            return "simulated"
        return trained_on(self.visits[self.visits["crop"].notna()])

    @cached_property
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
