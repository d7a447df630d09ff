"""Fitting a finished model's probabilities to the outcomes of another cohort."""

from copy import deepcopy

import pandas as pd
import torch
from torch import Tensor

from amdprog.conversion.calibration import fit_calibration
from amdprog.conversion.likelihood import Labels
from amdprog.conversion.model import Model

# A floor below which the fit is mostly noise. A dependable one needs about a hundred.
MIN_EYES = 10
# Wide: these eyes are to overrule the model. It only keeps a fit finite.
_PRIOR = 3.0


def too_few(scans: pd.DataFrame) -> str | None:
    """Why these scans cannot recalibrate a forecast, if that is so."""
    ahead = scans[scans["t_minus"] >= 0]
    converting = _eyes(ahead[ahead["t_plus"] < float("inf")])
    staying = _eyes(ahead[ahead["t_minus"] >= 12])
    if min(converting, staying) >= MIN_EYES:
        return None
    return (
        f"recalibration needs {MIN_EYES} eyes that convert after a usable scan, and {MIN_EYES} "
        f"that stay unconverted for 12 months after one; there are {converting} and {staying}"
    )


def refits_detection(model: Model, scans: pd.DataFrame) -> bool:
    """Without scans of converted eyes, a fit would learn that no eye has ever converted."""
    return model.card.detection_learnt and _eyes(scans[scans["t_plus"] == 0]) >= MIN_EYES


def recalibrate(model: Model, scans: pd.DataFrame, raw: Tensor) -> Model:
    """A copy in which this fit replaces any earlier recalibration.

    Args:
        scans: patient, eye, make, hash, t_minus and t_plus.
        raw: (scans, 3): the mean of `Model.fold_curves` at each scan's `interval_months`.
    """
    labels = Labels.of(scans, frozenset(scans["patient"]))
    fitted = fit_calibration(raw, labels, _PRIOR)
    if not refits_detection(model, scans):
        with torch.no_grad():
            fitted.shift[0] = model.recalibration.shift[0]
            fitted.log_slope[0] = model.recalibration.log_slope[0]
    recalibrated = deepcopy(model)
    recalibrated.recalibration = fitted
    provenance = model.card.provenance.including(scans)
    recalibrated.card = model.card.model_copy(
        update={"recalibrated_on_eyes": labels.eyes, "provenance": provenance}
    )
    return recalibrated


def _eyes(scans: pd.DataFrame) -> int:
    return len(scans.drop_duplicates(["patient", "eye"]))
