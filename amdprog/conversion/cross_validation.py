"""Cross-validation: fit a model on each fold, and predict the scans that the fold tests."""

import shutil
from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any, Self

import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from amdprog.cohort.sheet import KEYS
from amdprog.conversion.baselines import cox_forecasts
from amdprog.conversion.calibration import Forecaster, calibrate_regression
from amdprog.conversion.features import FeatureBank, encode_views
from amdprog.conversion.folds import SplitCohort
from amdprog.conversion.head_training import Folders, calibrate_head, fit_end_to_end, fit_head
from amdprog.conversion.heads import HEADS
from amdprog.conversion.heads.head import Head, Scoring
from amdprog.conversion.heads.survival import SURVIVAL, SurvivalHead
from amdprog.conversion.inputs import from_table
from amdprog.conversion.inputs.vectors import InputVectors
from amdprog.conversion.likelihood import FoldLabels, Labels
from amdprog.conversion.regression import SurvivalRegression, fit_regression
from amdprog.conversion.stacking import EncoderLogits, InputFits, Stack, fit_inputs
from amdprog.conversion.teaching import Sample, teach
from amdprog.params import InputName, Params
from amdprog.pretraining.pretrained import Architecture
from amdprog.progress import progress
from amdprog.training.storage import Checkpoint, State

Regressions = list[Forecaster[SurvivalRegression]]


@dataclass(frozen=True)
class Heads:
    """The folds' heads.

    Attributes:
        encoders: One that the folds share, or one for each.
        logits: Each fold's, if the head is a regression.
        curves: Each fold's training curve.
        bank: The features of a frozen encoder that the folds share.
    """

    encoders: list[nn.Module]
    forecasters: list[Forecaster[Head]]
    logits: list[EncoderLogits]
    predictions: pd.DataFrame
    curves: pd.DataFrame
    bank: FeatureBank | None

    def encoder_of(self, position: int) -> nn.Module:
        return self.encoders[position if len(self.encoders) > 1 else 0]


@dataclass(frozen=True)
class Stacks:
    """The folds' stacks, with the fits and the vectors that they were made from."""

    cohort: SplitCohort
    vectors: InputVectors
    fits: list[InputFits]
    stacks: list[Stack]

    @property
    def sizes(self) -> dict[InputName, int]:
        return dict(self.fits[0].sizes)

    @property
    def shares(self) -> dict[InputName, float]:
        """How much of the forecast's spread between training scans comes from each input."""
        spreads = torch.stack([*map(InputFits.forecast_spreads, self.fits, self.stacks)])
        shares = F.normalize(spreads.mean(dim=0), p=1, dim=0)
        return dict(zip(self.sizes, shares.tolist(), strict=True))

    def taught(
        self, heads: Heads, dated: Sequence[Labels | None], vectors: Mapping[InputName, Tensor]
    ) -> Self:
        """After each fold's `dated` scans, which have these `vectors` and have taught `heads`."""
        each = zip(self.fits, heads.logits, dated, strict=True)
        own, settings = self.vectors.plain, self.cohort.params.ttc
        fits = [
            fit.taught(own, encoder, labels, vectors, settings) if labels else fit
            for fit, encoder, labels in progress(each, "Learning from the archive", len(dated))
        ]
        return replace(self, fits=fits, stacks=[fit.stack() for fit in fits])

    @torch.no_grad()
    def predictions(self, given: Collection[str] | None = None) -> pd.DataFrame:
        """Out of fold, with the whole visits table or with only the `given` parts of it."""
        vectors = self.vectors if given is None else self.vectors.with_only(given)
        logits = [
            stack.logits(vectors.plain | {"encoder": fit.encoder.values})
            for fit, stack in zip(self.fits, self.stacks, strict=True)
        ]
        table = predict(self.cohort, [stack.scan for stack in self.stacks], logits)
        if vectors.by_input and (informed := vectors.with_table.numpy()[table.index]).any():
            with_table = predict(self.cohort, [stack.table for stack in self.stacks], logits)
            table[informed] = with_table[informed]
        return table

    def compare_inputs(self) -> pd.DataFrame:
        """The table of inputs.csv: the scan alone, each input alone, and all but each input."""
        names = [*self.sizes]
        choices = {f"only:{name}": [name] for name in names}
        choices |= {f"without:{name}": [n for n in names if n != name] for name in names}
        variants = {"scan": self.predictions(())} if any(map(from_table, names)) else {}
        for variant, chosen in progress(choices.items(), "What each input adds", len(choices)):
            combined = [fit.combine(chosen) for fit in self.fits]
            variants[variant] = predict(self.cohort, combined, [fit.logits for fit in self.fits])
        if "clinical" in names:
            variants["only:clinical"] = self._by_cox(variants["only:clinical"])
        tables = [
            table[[*KEYS, "fold", *table.filter(regex=r"^p_\d+m$")]].assign(variant=variant)
            for variant, table in variants.items()
        ]
        return pd.concat(tables, ignore_index=True)

    def _by_cox(self, predictions: pd.DataFrame) -> pd.DataFrame:
        """Give the clinical data alone the model that a reader expects, if a fold can fit one."""
        table, months = predictions.copy(), self.cohort.params.outcome.months
        covariates = self.vectors.plain["clinical"].double().numpy()
        for fold, rows in zip(self.cohort.labels, self.cohort.test_rows, strict=True):
            if (p := cox_forecasts(covariates, fold.train, months)) is not None:
                now = table.loc[rows, ["p_0m"]].fillna(0).to_numpy()
                table.loc[rows, [f"p_{t}m" for t in months[1:]]] = now + (1 - now) * p[rows, 1:]
        return table


@dataclass(frozen=True)
class Fitted:
    """All folds of a model, and of its baseline on an `untrained` encoder."""

    heads: Heads
    untrained: Heads | None
    stacks: Stacks | None

    def predictions(self) -> pd.DataFrame:
        return self.stacks.predictions() if self.stacks else self.heads.predictions


def cross_validate_regression(
    cohort: SplitCohort, vectors: Tensor, dated: Sequence[Sample | None] = ()
) -> tuple[Regressions, pd.DataFrame]:
    """Each fold's survival regression on `vectors` (scans, size), and their predictions.

    `dated` has each fold's model-labelled scans.
    """
    fitted, settings = [], cohort.params.ttc
    for fold, more in zip_longest(cohort.labels, dated):
        regression, own = SurvivalRegression(vectors.shape[1]), vectors[fold.train.rows]
        out_of_fold = fit_regression(regression, own[None], fold.train, settings)
        if more:
            teach(regression, out_of_fold, Sample(fold.train, own), more, settings)
        fitted.append(calibrate_regression(regression, vectors, fold.validation))
    return fitted, predict(cohort, fitted, [vectors] * len(fitted))


def cross_validate_stack(
    cohort: SplitCohort, vectors: InputVectors, encoder: Sequence[EncoderLogits]
) -> Stacks:
    """`encoder` is `Heads.logits`."""
    folds = progress(zip(cohort.labels, encoder, strict=True), "Fitting the inputs", len(encoder))
    fits = [fit_inputs(vectors.by_input, logits, fold, cohort.params.ttc) for fold, logits in folds]
    return Stacks(cohort, vectors, fits, [fit.stack() for fit in fits])


def cross_validate_head(
    cohort: SplitCohort,
    starts: Sequence[nn.Module],
    bank: FeatureBank | None,
    folders: Folders,
    *,
    frozen: bool,
) -> Heads:
    """Fit each fold's head. Folds that an earlier run finished are kept.

    Args:
        starts: The encoder that the folds start from, or one for each.
        bank: Its features. None if each fold has its own encoder.
        frozen: Whether the encoder stays as it is.
    """
    params, kind = cohort.params, HEADS[cohort.params.ttc.head]
    encoders, forecasters, states = list(starts) if frozen else [], [], []
    for fold in cohort.labels:
        start, own = starts[0 if bank else fold.number - 1], folders / f"fold-{fold.number}"
        finished = Checkpoint(own.checkpoints.with_suffix(".pt"))
        if (state := finished.load()) is None:
            features = bank or encode_cohort(cohort, [start], own.scratch / "start")[0]
            finished.save(state := _fit_fold(cohort, fold, start, features, own, frozen=frozen))
            shutil.rmtree(own.scratch, ignore_errors=True)
        states.append(state)
        forecasters.append(Forecaster(kind.build(Architecture.of(params), params.ttc)).eval())
        forecasters[-1].load_state_dict(state["forecaster"])
        if not frozen:
            encoders.append(deepcopy(start))
            encoders[-1].load_state_dict(state["encoder"])
    curves = [point for state in states for point in state["curve"]]
    return Heads(
        encoders,
        forecasters,
        [EncoderLogits(**state["logits"]) for state in states if "logits" in state],
        predictions_table(cohort, forecasters, [state["p"] for state in states]),
        pd.DataFrame(curves, columns=["fold", "step", "loss", "validation_auc"]),
        bank if frozen else None,
    )


def encode_cohort(
    cohort: SplitCohort, encoders: Sequence[nn.Module], file: Path
) -> list[FeatureBank]:
    return encode_scans(cohort.scans, cohort.params, encoders, file, views=cohort.params.ttc.views)


def encode_scans(
    scans: pd.DataFrame, params: Params, encoders: Sequence[nn.Module], file: Path, *, views: int
) -> list[FeatureBank]:
    crops, drawn = list(scans["crop"]), Architecture.of(params).views(params.augment)
    return encode_views(encoders, crops, drawn, count=views, seed=params.seed, file=file)


def _fit_fold(
    cohort: SplitCohort,
    fold: FoldLabels,
    start: nn.Module,
    bank: FeatureBank,
    folders: Folders,
    *,
    frozen: bool,
) -> State:
    """All that is kept of one fold, in a form that a checkpoint can hold."""
    params, state = cohort.params, State()
    if frozen:
        fitted = fit_head(bank, fold, params, folders)
    else:
        crops = list(cohort.scans["crop"])
        encoder, fitted = fit_end_to_end(start, bank, crops, fold, params, folders)
        (bank,) = encode_scans(
            cohort.scans, params, [encoder], folders.scratch / "trained", views=1
        )
        state["encoder"] = encoder.state_dict()
    if isinstance(head := fitted.head, SurvivalHead):
        logits = bank.map(head.logits, cohort.scans.index.to_numpy())
        if fitted.out_of_fold is not None:
            logits[fold.train.rows] = fitted.out_of_fold
        log_slope = head.regression.log_slope.item()
        # Band features see most of what the other image inputs do. Other encoders may not.
        expected, out_of_fold = float(head.band_features > 0), fitted.out_of_fold is not None
        state["logits"] = asdict(EncoderLogits(logits, out_of_fold, log_slope, expected))
    forecaster = calibrate_head(head, bank, fold, params)
    return state | {
        "forecaster": forecaster.state_dict(),
        "p": bank.predict(forecaster, cohort.test_rows[fold.number - 1], cohort.months),
        "curve": [
            (fold.number, epoch.step, epoch.train["loss"], epoch.validation["score"])
            for epoch in fitted.history
        ],
    }


@torch.no_grad()
def predict(cohort: SplitCohort, models: Regressions, inputs: Sequence[Tensor]) -> pd.DataFrame:
    """Out-of-fold predictions, from each fold's regression and its input for all scans."""
    each = zip(models, inputs, cohort.test_rows, strict=True)
    curves = [model(vectors[rows], cohort.months) for model, vectors, rows in each]
    return predictions_table(cohort, models, curves)


def predictions_table(
    cohort: SplitCohort, models: Sequence[Forecaster[Any]], curves: list[Tensor]
) -> pd.DataFrame:
    """The table of predictions, from each fold's curves for its test scans.

    Each fold flags from its own threshold. The model file's is the folds' mean, but the other folds
    chose theirs on patients whom this one tests.
    """
    params, tables = cohort.params, []
    for fold, rows, model, p in zip(cohort.labels, cohort.test_rows, models, curves, strict=True):
        kind = HEADS[params.ttc.head] if isinstance(model.head, Head) else SURVIVAL
        flag_from = float(model.converted_threshold) if cohort.learns_detection else None
        scoring = Scoring(kind, kind.cuts(params.groups), flag_from, params.outcome.months)
        table = cohort.scans.loc[rows, KEYS].assign(
            fold=fold.number, **scoring.summarise(p.numpy())
        )
        tables.append(table.assign(threshold=float(model.threshold), trained_on=cohort.trained_on))
    return pd.concat(tables).sort_index()
