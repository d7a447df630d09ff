"""Why an eye got its forecast: how much came from each source, and from where in the image.

A fold's log odds are linear in its inputs, through the stack and the calibration, so each input
has an exact share of how far they lie from those of the average training eye. That eye has every
input at its training mean, as a missing value does, so what is missing has no share.

The ensemble averages chances, not log odds. `_fold_weights` carries the shares through that step.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from scipy.special import expit, exprel, logit
from torch import Tensor
from torch.nn import functional as F

from amdprog.conversion.calibration import Forecaster
from amdprog.conversion.covariates import covariate_words
from amdprog.conversion.heads.survival import SurvivalHead
from amdprog.conversion.inputs import INPUTS, from_table
from amdprog.conversion.inputs.input import ScanData
from amdprog.conversion.likelihood import TINY, with_month_zero
from amdprog.conversion.model import Model
from amdprog.conversion.regression import SurvivalRegression
from amdprog.conversion.stacking import Stack
from amdprog.evaluation.bootstrap import Floats
from amdprog.evaluation.risks import conditional
from amdprog.networks.bands import JoinedEncoder
from amdprog.params import CropParams, InputName
from amdprog.retina.crop import Crop

MONTHS = 12
# The two logits of every regression: of p(0), and of the forecast.
DETECTION, FORECAST = 0, 1
# A map is at its brightest where this much tissue multiplies the odds by this much.
MAP_TISSUE_MM3, MAP_ODDS_RATIO = 0.1, 2.0
# Of the band network's map: as many rows as its bands need, and this many A-scans to a column.
_FINE_ROWS, _FINE_STEP = 16, 4


@dataclass(frozen=True)
class Explanation:
    """The odds of `average_eye`, multiplied by each source's odds ratio, are those of `this_eye`.

    Attributes:
        average_eye, this_eye: The chance of converting within `months`, if still dry.
        image: From all that the model reads in the scan itself.
        earlier_visits: None if the model had none, or does not use them.
        covariates: By name, for those that the model had.
    """

    months: int
    average_eye: float
    this_eye: float
    image: float
    earlier_visits: float | None
    covariates: dict[str, float]

    @property
    def odds_ratios(self) -> list[tuple[str, float]]:
        """Each source in words, with its odds ratio."""
        sources = [("the image", self.image), ("earlier visits", self.earlier_visits)]
        sources += [(covariate_words(name), ratio) for name, ratio in self.covariates.items()]
        return [(words, ratio) for words, ratio in sources if ratio is not None]


@dataclass(frozen=True)
class MapPart:
    """The part of one answer that a map can show, which is the encoder's.

    Attributes:
        answer: `DETECTION` or `FORECAST`.
        weights: (folds, 2): what each of a head's two logits counts in that answer's log odds.
        encoder, image: The odds ratio that the map adds up to, and that of the whole image.
        unmapped: The image's other inputs.
    """

    answer: int
    weights: Floats
    encoder: float
    image: float
    unmapped: list[InputName]

    @property
    def of_detection(self) -> bool:
        return self.answer == DETECTION

    @property
    def scale(self) -> str:
        return f"× {MAP_ODDS_RATIO:g} per {MAP_TISSUE_MM3:g} mm³"


@dataclass(frozen=True)
class FoldShares:
    """One fold's calibrated log odds, taken apart. What is left of them is the image's.

    Attributes:
        average: The average training eye's two log odds: of p(0), and of the forecast at `MONTHS`.
        encoder_weights: (2, 2): what the head's logits count in each of the two.
        encoder: Its share of each, which is a part of the image's.
        earlier_visits, covariates: Their shares of the forecast. They do not enter p(0).
    """

    average: Floats
    encoder_weights: Floats
    encoder: Floats
    earlier_visits: float
    covariates: dict[str, float]


def explain(
    model: Model, scan: ScanData, features: list[Tensor], curves: Floats, answer: int = FORECAST
) -> tuple[Explanation | None, MapPart | None]:
    """The forecast by source, and what a map of `answer` needs.

    `curves` is (folds, 2), from `Model.fold_curves` at `MONTHS`. A head that is not linear has no
    `MapPart`, and in a file that does not record the average eye it has no `Explanation` either.
    """
    if not isinstance(model.heads[0], SurvivalHead):
        return _of_image_alone(model, curves), None
    folds = [fold_shares(model, n, scan, own) for n, own in enumerate(features)]
    average = np.stack([fold.average for fold in folds])
    before = _ensemble(model, _chances(average))
    after = _ensemble(model, curves)
    slopes = np.exp(_array(model.recalibration.log_slope))
    weights = slopes * _fold_weights(curves, average)

    def combined(shares: list[float]) -> float:
        return float(np.exp(weights[:, FORECAST] @ shares))

    given = model.inputs_in(scan.table)
    earlier = combined([fold.earlier_visits for fold in folds])
    covariates = {
        name: combined([fold.covariates[name] for fold in folds])
        for name in model.card.covariate_names
        if name in given
    }
    image = np.exp(after - before)
    image[FORECAST] /= earlier * np.prod([*covariates.values()])
    explanation = Explanation(
        months=MONTHS,
        average_eye=float(expit(before[FORECAST])),
        this_eye=float(expit(after[FORECAST])),
        image=float(image[FORECAST]),
        earlier_visits=earlier if "change" in model.card.inputs and scan.table.recent else None,
        covariates=covariates,
    )
    return explanation, MapPart(
        answer,
        weights[:, [answer]] * np.stack([fold.encoder_weights[answer] for fold in folds]),
        float(np.exp(weights[:, answer] @ [fold.encoder[answer] for fold in folds])),
        float(image[answer]),
        [name for name in model.card.inputs if name != "encoder" and not from_table(name)],
    )


@torch.no_grad()
def fold_shares(model: Model, fold: int, scan: ScanData, features: Tensor) -> FoldShares:
    """For a model with the survival head. `fold` counts from 0, and `features` are that fold's."""
    head, months = model.heads[fold], features.new_tensor([0, MONTHS], dtype=torch.float64)
    assert isinstance(head, SurvivalHead)
    own, by_column = head.regression, dict[InputName, Floats]()
    if model.stacks:
        stack = model.stacks[fold]
        forecaster = stack.table if model.uses_table(scan.table) else stack.scan
        regressions = cast(Mapping[InputName, SurvivalRegression], stack.regressions)
        means = {name: regression.mean[None] for name, regression in regressions.items()}
        average = forecaster(stack.logits(means | {"encoder": own.bias[None]}), months)
        weights = _input_weights(stack, forecaster)
        for name in filter(from_table, stack.names):
            vector = features.new_tensor(INPUTS[name].vector(scan, model.input_settings))
            terms = regressions[name].weight * regressions[name].standardise(vector)
            by_column[name] = weights[name][FORECAST] @ _array(terms)
    else:
        calibration = model.folds[fold].calibration
        average = calibration(own(own.mean[None], with_month_zero(months)), months)
        weights = {"encoder": np.diag(_array(calibration.log_slope.exp()))}
    of_encoder = weights.get("encoder", np.zeros((2, 2)))
    covariates = model.card.covariates
    columns = np.split(by_column.get("clinical", []), np.cumsum([one.size for one in covariates]))
    return FoldShares(
        average=_log_odds(_array(average))[0],
        encoder_weights=of_encoder,
        encoder=of_encoder @ _array(head.logits(features)[0] - own.bias),
        earlier_visits=float(np.sum(by_column.get("change", 0))),
        covariates={c.name: float(x.sum()) for c, x in zip(covariates, columns, strict=False)},
    )


@torch.no_grad()
def log_odds_map(model: Model, crop: Crop, features: list[Tensor], weights: Floats) -> Floats:
    """Log odds per mm³ on the crop's grid, which add up to the encoder's share of an answer.

    `weights` are as in a `MapPart`. The band network's features are taken again on a finer grid.
    """
    settings, volume = model.card.crop, model.card.input_of(crop).to(features[0].device)
    grid = settings.bscans, _FINE_ROWS, max(settings.ascans // _FINE_STEP, 1)
    fine = [one.bands(volume, grid) for one in model.encoders if isinstance(one, JoinedEncoder)]
    total = np.zeros(settings.shape)
    for fold, (head, own) in enumerate(zip(model.heads, features, strict=True)):
        assert isinstance(head, SurvivalHead)
        coarse, weight = head.evidence(own)[0], own.new_tensor(weights[fold])
        if fine:
            coarse -= head.band_evidence(own[:, -head.band_features :])[0]
            sharp = head.band_evidence(fine[fold % len(fine)])[0]
            total += _enlarged(torch.tensordot(weight, sharp, 1), settings)
        total += _enlarged(torch.tensordot(weight, coarse, 1), settings)
    return total / (settings.width_mm**2 * settings.depth_um / 1000)


@torch.no_grad()
def heat_map(model: Model, crop: Crop, features: list[Tensor], part: MapPart | None) -> Floats:
    """Where the image raised the risk, from 0 to 1 on the crop's grid, on one scale for all eyes.

    Without a `part` it is the head's own saliency, which has no such scale and peaks at 1.
    """
    if part:
        return _heat(log_odds_map(model, crop, features, part.weights))
    maps = [head.saliency(own) for head, own in zip(model.heads, features, strict=True)]
    return _peak_at_one(torch.cat(maps).mean(dim=0), model.card.crop)


@torch.no_grad()
def fold_heat_map(model: Model, fold: int, scan: ScanData, answer: int) -> Floats:
    """As `heat_map`, by one fold alone, which counts from 0."""
    features, head = model.encode(scan.crop), model.heads[fold]
    if not isinstance(head, SurvivalHead):
        return _peak_at_one(head.saliency(features[fold])[0], model.card.crop)
    weights = np.zeros((len(features), 2))
    weights[fold] = fold_shares(model, fold, scan, features[fold]).encoder_weights[answer]
    return _heat(log_odds_map(model, scan.crop, features, weights))


def _of_image_alone(model: Model, curves: Floats) -> Explanation | None:
    if model.card.average_forecast is None:
        return None
    before = _ensemble(model, np.array([[0, model.card.average_forecast]]))[FORECAST]
    after = _ensemble(model, curves)[FORECAST]
    chances = float(expit(before)), float(expit(after))
    return Explanation(MONTHS, *chances, float(np.exp(after - before)), None, {})


def _input_weights(
    stack: Stack, forecaster: Forecaster[SurvivalRegression]
) -> dict[InputName, Floats]:
    """For each input, (2, 2): what its two logits count in each of the calibrated log odds."""
    regression, slopes = forecaster.head, forecaster.calibration.log_slope.exp()
    weights = _array(slopes[:, None] * regression.weight * regression.scale)
    return dict(zip(stack.names, np.hsplit(weights, len(stack.names)), strict=True))


def _fold_weights(curves: Floats, average: Floats) -> Floats:
    """(folds, 2): what a change in each fold's log odds counts in the ensemble's.

    This is the rescale rule of Shrikumar et al. (2017): each sigmoid is replaced by its secant
    from the average eye to this one, so the weighted changes add up exactly. In the forecast, a
    fold counts as far as it holds the eye to be dry.
    """
    own, dry = _log_odds(curves), 1 - curves[:, 0]
    shares = np.column_stack([np.full(len(dry), 1 / len(dry)), dry / dry.sum()])
    ends = (logit((shares * expit(x)).sum(axis=0)) for x in (average, own))
    return np.asarray(shares * _secant(average, own) / _secant(*ends))


def _secant(start: Floats, end: Floats) -> Floats:
    """(σ(end) − σ(start)) / (end − start), in a form that holds where they meet."""
    slope: Floats = expit(end) * expit(-start) * exprel(start - end)
    return slope


def _ensemble(model: Model, curves: Floats) -> Floats:
    """The model's two log odds, from the folds' curves (folds, 2)."""
    shift, log_slope = model.recalibration.shift, model.recalibration.log_slope
    return np.asarray(
        _array(shift) + np.exp(_array(log_slope)) * _log_odds(curves.mean(0, keepdims=True))[0]
    )


def _log_odds(curves: Floats) -> Floats:
    """Of p(0) and of the forecast, from p at month 0 and later. Both are (folds, 2)."""
    now, later = curves.T
    chances = np.column_stack([now, conditional(now, later)])
    return np.asarray(logit(chances.clip(TINY, 1 - TINY)))


def _chances(log_odds: Floats) -> Floats:
    """The inverse of `_log_odds`."""
    now, later = expit(log_odds).T
    return np.column_stack([now, now + (1 - now) * later])


def _heat(log_odds_per_mm3: Floats) -> Floats:
    return np.asarray(log_odds_per_mm3 * MAP_TISSUE_MM3 / np.log(MAP_ODDS_RATIO)).clip(0, 1)


def _peak_at_one(saliency: Tensor, crop: CropParams) -> Floats:
    large = _enlarged(saliency, crop)
    return large / max(large.max(), TINY)


def _enlarged(values: Tensor, crop: CropParams) -> Floats:
    return _array(F.interpolate(values[None, None], crop.shape, mode="trilinear")[0, 0])


def _array(values: Tensor) -> Floats:
    return values.detach().cpu().double().numpy()
