"""Every `pretrain.method`, from the stage to `amdprog risk`."""

import json

import numpy as np
import pytest

from amdprog.conversion.folds import SplitCohort
from amdprog.conversion.model import Model
from amdprog.errors import InputError
from amdprog.files import file_sha256
from amdprog.stages import pretrain
from amdprog.study import MODEL, PREDICTIONS, Study, read_params
from amdprog.tables import read_table
from tests.stages.models import assert_repeats, scan_of, settings_for
from tests.studies import copy_study, set_params


def changed(root, changes):
    set_params(root, changes)
    return Study(root, read_params(root / "params.yaml"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "head", "encoder", "words"),
    [
        ("genesis", "paper", "finetune", "pretrained with Models Genesis"),
        ("interval", "survival", "frozen", "pretrained with time-interval prediction"),
        ("barlow", "paper", "finetune", "ResNet-18 of 2 base channels was pretrained with Barlow"),
        ("vicreg", "survival", "frozen", "batches of 8"),
        ("x3d", "paper", "finetune", "X3D started from the weights in random.pyth"),
        ("hub", "survival", "frozen", "The image encoder published (revision"),
    ],
)
def test_a_rivals_model_repeats_its_predictions_in_risk(
    smoke_study, tmp_path, amdprog, monkeypatch, method, head, encoder, words
):
    root = copy_study(smoke_study, tmp_path / "study")
    monkeypatch.chdir(root)
    changes = settings_for(method, head, encoder, tmp_path)
    set_params(root, changes | {"ttc.untrained_rival": method in ("vicreg", "hub")})
    for stage in ("pretrain", "train-ttc", "evaluate-forecast", "evaluate"):
        outcome = amdprog(stage)
        assert not outcome.failed, outcome.err
    assert words in (root / "reports/index.html").read_text()

    model, row = Model.load(root / MODEL), read_table(root / PREDICTIONS / "model.csv").iloc[0]
    mean = assert_repeats(model, scan := scan_of(root, row), row)
    (eye,) = json.loads(amdprog("risk", scan, "--json", "--force", "--report", "eye.html").out)
    assert eye["probability"]["12"] == pytest.approx(float(mean[2]), abs=1e-3)
    assert "no decoder to morph with" in amdprog("morph", scan, scan).err


def test_a_video_network_needs_its_file_and_notices_another(smoke_study, tmp_path):
    root = copy_study(smoke_study, tmp_path / "study")
    with pytest.raises(InputError, match=r"Fetch I3D_8x8_R50\.pyth"):
        pretrain.run(changed(root, {"pretrain.method": "i3d"}))
    (file := tmp_path / "weights.pyth").write_text("replaced")
    named = {"pretrain.kinetics.file": str(file), "pretrain.kinetics.sha256": "0" * 64}
    with pytest.raises(InputError, match=f"sha256 to {file_sha256(file)}"):
        pretrain.run(changed(root, named))


def test_every_method_trains_on_the_same_third(smoke_study, tmp_path):
    root = copy_study(smoke_study, tmp_path / "study")
    whole = SplitCohort.of(changed(root, {}))
    third = SplitCohort.of(changed(root, {"ttc.train_share": 1 / 3}))
    other = SplitCohort.of(changed(root, {"pretrain.method": "vicreg", "ttc.head": "paper"}))
    assert other.folds == third.folds
    converters = set(whole.scans.loc[np.isfinite(whole.scans["t_plus"]), "patient"])
    for full, part in zip(whole.folds, third.folds, strict=True):
        assert (part.validation, part.test) == (full.validation, full.test)
        assert part.train < full.train
        assert abs(len(part.train) - len(full.train) / 3) <= 1
        assert part.train & converters
        assert part.train - converters
