"""From a cohort and a pretrained encoder to a model, cross-validated beside its baselines."""

from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from amdprog.conversion.baseline import baseline_vectors
from amdprog.conversion.card import Card, Detection, Performance
from amdprog.conversion.cross_validation import CrossValidation, Places
from amdprog.conversion.heads.kinds import HEADS
from amdprog.conversion.inputs.kinds import from_table
from amdprog.conversion.inputs.vectors import Vectors
from amdprog.conversion.model import Model, UntrainedBaseline, spread_over_crop
from amdprog.conversion.provenance import Provenance
from amdprog.conversion.stacking import Stacked
from amdprog.evaluation.headline import forecast_auc
from amdprog.evaluation.resampling import Estimate
from amdprog.evaluation.risks import forecast
from amdprog.params import MAX_MONTHS, InputName
from amdprog.pretraining.pretrained import Pretrained
from amdprog.training.loop import seeded

_EXAMPLES_OF_EACH_KIND = 2
# A horizon needs this many eyes that were followed for this share of it.
FOLLOWED_EYES, FOLLOWED_SHARE = 10, 0.9


@dataclass(frozen=True)
class Trained:
    """
    Attributes:
        predictions: Out of fold, of the "model", of each baseline, and by choice of "inputs".
        curves: Each fold's training curve.
        examples: Crops with their saliency, as arrays by name.
        shares: Of each input in the forecast.
    """

    model: Model
    predictions: dict[str, pd.DataFrame]
    curves: pd.DataFrame
    examples: dict[str, Any]
    shares: dict[InputName, float]


def fit_model(folds: CrossValidation, pretrained: Pretrained, work: Path, curves: Path) -> Trained:
    """Checkpoints go into the folder `work`, and live curves into `curves`."""
    settings, tables = folds.params.ttc, {}
    with seeded(folds.params.seed):
        untrained = pretrained.card.new_encoder()
    start = untrained if settings.encoder == "scratch" else folds.pretrained_encoders(pretrained)
    baselines, tables["measurements"] = folds.fit_vectors(baseline_vectors(folds.scans))
    kept = None
    if settings.untrained_rival:
        places = Places(work, curves, "untrained")
        baseline = folds.on_encoder(untrained, "frozen", places, "Encoding scans, untrained")
        tables["untrained"] = baseline.predictions
        kept = UntrainedBaseline(deepcopy(untrained), baseline.forecasters)
    places = Places(work, curves, "model")
    fitted = folds.on_encoder(start, settings.encoder, places, "Encoding scans")
    tables["model"], combinations, shares = fitted.predictions, [], {}
    if fitted.logits and {*settings.inputs} != {"encoder"}:
        vectors = Vectors.of(folds)
        stacked = Stacked.of(folds, fitted.logits, vectors)
        tables |= {"model": stacked.predictions["table"], "inputs": stacked.comparison()}
        combinations, shares = stacked.combinations, stacked.shares
        card = _card(folds, stacked.predictions["scan"])
        inputs: dict[str, Any] = {"inputs": stacked.sizes, "covariates": vectors.design.covariates}
        inputs["contrast"] = vectors.design.contrast
        if any(map(from_table, stacked.sizes)):
            inputs["table_performance"] = _performance(folds, tables["model"])
        card = card.model_copy(update=inputs)
    else:
        card = _card(folds, fitted.predictions)
    model = Model(card, fitted.encoders, fitted.forecasters, combinations, baselines, kept)
    model.cpu().eval()
    return Trained(model, tables, fitted.curves, _examples(model, folds, tables["model"]), shares)


def longest_months(scans: pd.DataFrame, wanted: int) -> int:
    """Past 18 months, a model answers only as far as it has seen eyes stay unconverted."""
    followed = scans.groupby(["patient", "eye"])["t_minus"].max().nlargest(FOLLOWED_EYES)
    seen = followed.iloc[-1] / FOLLOWED_SHARE if len(followed) == FOLLOWED_EYES else 0
    return int(max(MAX_MONTHS, min(wanted, seen)))


def _auc(folds: CrossValidation, predictions: pd.DataFrame, months: int) -> Estimate:
    scored = predictions.join(folds.scans[["t_minus", "t_plus", "site", "scanner"]])
    params = folds.params
    return forecast_auc(scored, months, resamples=params.evaluate.resamples, seed=params.seed)


def _performance(folds: CrossValidation, predictions: pd.DataFrame) -> Performance:
    auc = _auc(folds, predictions, 12)
    return Performance(auc_12m=auc.value, low=auc.low, high=auc.high)


def _card(folds: CrossValidation, predictions: pd.DataFrame) -> Card:
    params, scans, detection = folds.params, folds.scans, None
    if folds.learns_detection:
        found, flagged = _auc(folds, predictions, 0), predictions["may_have_converted"]
        tested = scans.loc[predictions.index]
        detection = Detection(
            auc=found.value,
            low=found.low,
            high=found.high,
            sensitivity=flagged[tested["t_plus"] == 0].mean(),
            specificity=1 - flagged[tested["t_minus"] >= 0].mean(),
        )
    seen = folds.visits[folds.visits["crop"].notna()]
    return Card.of(
        params,
        trained_on=folds.trained_on,
        ttc=params.ttc,
        outcome=params.outcome,
        longest_months=longest_months(scans, params.outcome.months[-1]),
        has_baseline=True,
        has_untrained=params.ttc.untrained_rival,
        folds=len(folds.folds),
        split_by=params.split.by,
        group_cuts=HEADS[params.ttc.head].cuts(params.groups),
        patients=scans["patient"].nunique(),
        eyes=scans.groupby(["patient", "eye"]).ngroups,
        scans=len(scans),
        performance=_performance(folds, predictions),
        detection_learnt=folds.learns_detection,
        detection=detection,
        provenance=Provenance.of(seen, scans, map(folds.plain_crop, scans["crop"]), params.crop),
    )


def _examples(model: Model, folds: CrossValidation, predictions: pd.DataFrame) -> dict[str, Any]:
    """The first few converted, soon converting and stable eyes, each by the fold that tests it."""
    scans = folds.scans.join(predictions[["fold", "p_0m", "p_12m"]], how="inner")
    kinds = scans["t_plus"] == 0, scans["t_plus"].between(0, 6, "right"), scans["t_minus"] >= 18
    chosen = pd.concat(
        scans[kind].drop_duplicates("patient").head(_EXAMPLES_OF_EACH_KIND) for kind in kinds
    )
    crops = [folds.plain_crop(path) for path in chosen["crop"]]
    maps = [
        model.heads[fold - 1].saliency(model.encode(crop)[fold - 1])[0].detach()
        for crop, fold in zip(crops, chosen["fold"], strict=True)
    ]
    return {
        "volume": [crop.volume for crop in crops],
        "saliency": [spread_over_crop(small, model.card.crop).numpy() for small in maps],
        "t_plus": chosen["t_plus"],
        "p_0m": chosen["p_0m"],
        "forecast_12m": forecast(chosen["p_0m"], chosen["p_12m"]),
    }
