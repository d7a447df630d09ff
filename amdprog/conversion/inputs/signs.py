"""What the shipped network for signs of neovascular AMD, which knows real eyes, sees in a crop."""

import math

import numpy as np

from amdprog.conversion.inputs.input import Input, InputSettings, ScanData
from amdprog.evaluation.bootstrap import Floats
from amdprog.retina import shipped
from amdprog.retina.resample import averaging
from amdprog.retina.signs import AXIAL_UM, LATERAL_UM, ROWS

# About where Bruch's membrane lies in the pictures that the network learnt from.
_BM_ROW = 63
_MAX_BSCANS = 8


def _signs(scan: ScanData, settings: InputSettings) -> Floats:
    """The logit and the features: each one's mean over the B-scans, and its highest value."""
    crop = settings.crop
    _, row_um, column_um = crop.voxel_um()
    rows = crop.rows - 0.5 + ((np.arange(ROWS) - _BM_ROW) * AXIAL_UM - crop.below_bm_um) / row_um
    columns = np.arange(0, crop.ascans - 1, LATERAL_UM / column_um)
    down = averaging((rows,), np.array([AXIAL_UM / row_um]), (crop.rows,))
    along = averaging((columns,), np.array([LATERAL_UM / column_um]), (crop.ascans,))
    bscans = settings.grey(scan.crop)[:: math.ceil(crop.bscans / _MAX_BSCANS)]
    pictures = np.stack([(along @ (down @ bscan).T).T for bscan in bscans])[:, None]
    features = np.column_stack(shipped.run("signs", pictures.astype(np.float32))).astype(float)
    return np.concatenate([features.mean(axis=0), features.max(axis=0)])


SIGNS = Input(
    label="Network trained on real scans",
    sentence="the features of a network that was trained on real graded B-scans",
    vector=_signs,
)
