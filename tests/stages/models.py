"""Choosing a smoke study's model, and holding its file to its out-of-fold predictions."""

import numpy as np

from amdprog.conversion.inputs.input import ScanData
from amdprog.conversion.likelihood import HORIZONS
from amdprog.files import file_sha256
from amdprog.retina.prepare import prepare
from tests.pretraining.kinetics import write_random_kinetics
from tests.pretraining.test_hub import publish


def settings_for(method, head, encoder, folder):
    """Any weights that the method starts from are written to `folder`."""
    changes = {"pretrain.method": method, "ttc.head": head, "ttc.encoder": encoder}
    if method == "x3d":
        write_random_kinetics(file := folder / "random.pyth", method)
        changes["pretrain.kinetics"] = {"file": str(file), "sha256": file_sha256(file)}
    if method == "hub":
        changes["pretrain.hub.name"] = str(publish(folder / "published"))
    return changes


def scan_of(root, row):
    return root / f"data/simulated/scans/{row.patient}-{row.eye}-{row.date.date()}.nrrd"


def assert_repeats(model, scan, row, record=None):
    """From the raw scan, its fold gives that row of predictions. Returns the folds' mean curve."""
    known = ScanData.of(prepare(scan, model.card.crop), record)
    mean, folds = model.curves(known, model.encode(known.crop), HORIZONS)
    expected = [row.p_0m, row.p_6m, row.p_12m, row.p_18m]
    np.testing.assert_allclose(folds[row.fold - 1], expected, atol=2e-3)
    return mean
