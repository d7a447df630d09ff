"""Thickness, drusen and foci as inputs: on the day, and as they have changed."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from amdprog.conversion.covariates import CHANGE_MONTHS
from amdprog.conversion.inputs.input import Input, InputSettings, ScanData
from amdprog.evaluation.bootstrap import Floats
from amdprog.retina.measurements import CENTRAL

# Over a shorter time than this, a change is mostly the error of measuring.
_SHORT_MONTHS = 3


def evened(measurements: Mapping[str, Any]) -> Floats:
    """Roots even out the volumes' long tails, as is usual for drusen."""
    thickness, drusen, foci = np.array([measurements[name] for name in CENTRAL], float)
    return np.array([thickness, np.cbrt(drusen), np.sqrt(foci)])


def _change(scan: ScanData, _: InputSettings) -> Floats:
    """Each trend and its size, since drusen that grow and drusen that collapse are both signs."""
    if not (visits := scan.table.recent):
        return np.full(2 * len(CENTRAL), np.nan)
    months = -np.array([0, *visits], float)
    months -= months.mean()
    values = np.array([evened(visit) for visit in (scan.measurements, *visits.values())])
    trend = months @ values / (months @ months + _SHORT_MONTHS**2)
    return np.concatenate([trend, np.abs(trend)])


MEASUREMENTS = Input(
    label="Measurements",
    sentence="retinal thickness and the volumes of drusen and of hyper-reflective foci",
    vector=lambda scan, _: evened(scan.measurements),
)
CHANGE = Input(
    label="Change since earlier visits",
    sentence=f"the trend of thickness, drusen and foci over the last {CHANGE_MONTHS} months",
    vector=_change,
)
