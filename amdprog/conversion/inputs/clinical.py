"""The table's covariates, and the state of the fellow eye."""

import numpy as np

from amdprog.conversion.inputs.input import Input, InputSettings, ScanData
from amdprog.evaluation.resampling import Floats


def _clinical(known: ScanData, design: InputSettings) -> Floats:
    return np.concatenate([[], *(one.encode(known.table.clinical) for one in design.covariates)])


CLINICAL = Input(
    label="Clinical data",
    sentence="the clinical covariates",
    vector=_clinical,
)
