import numpy as np
import pandas as pd
import pytest
import torch

from amdprog.predict.model import Model
from amdprog.predict.pretrained import load_pretrained
from amdprog.retina.crop import Crop
from amdprog.retina.prepare import prepare
from amdprog.stages import pretrain, train_ttc
from amdprog.stages.folds import CrossValidation
from amdprog.study import MODEL, PREDICTIONS, PREPARED, PRETRAINED, REGISTERED, Study, read_params
from amdprog.tables import read_table, write_table
from amdprog.training.labels import HORIZONS
from tests.studies import copy_study, set_params

SETUPS = [
    ("survival", "frozen"),
    ("paper", "frozen"),
    *(
        pytest.param(head, encoder, marks=pytest.mark.slow)
        for head in ("survival", "paper")
        for encoder in ("finetune", "scratch")
    ),
]


def study_with(smoke_study, tmp_path, head, encoder):
    root = copy_study(smoke_study, tmp_path / "study")
    set_params(root, {"ttc.head": head, "ttc.encoder": encoder})
    return Study(root, read_params(root / "params.yaml"))


def same(first, second):
    return all(map(torch.equal, first.state_dict().values(), second.state_dict().values()))


@pytest.mark.parametrize(("head", "encoder"), SETUPS)
def test_the_model_file_on_a_raw_scan_repeats_its_out_of_fold_prediction(
    smoke_study, tmp_path, head, encoder
):
    study = study_with(smoke_study, tmp_path, head, encoder)
    train_ttc.run(study)
    model = Model.load(study.root / MODEL)
    predictions = read_table(study.root / PREDICTIONS / "model.csv")
    for row in predictions.drop_duplicates("fold").itertuples():
        name = f"{row.patient}-{row.eye}-{row.date.date()}.nrrd"
        crop = prepare(study.root / "data/simulated/scans" / name, model.card.crop).crop
        _, folds = model.curves(model.encode(crop), HORIZONS)
        expected = [row.p_0m, row.p_6m, row.p_12m, row.p_18m]
        np.testing.assert_allclose(folds[row.fold - 1], expected, atol=2e-3)
    pretrained = load_pretrained(study.root / PRETRAINED).encoder
    assert same(model.encoders[0], pretrained) == (encoder == "frozen")
    assert b"SIM00" not in (study.root / MODEL).read_bytes()


@pytest.mark.parametrize(("head", "encoder"), SETUPS)
def test_no_test_patient_reaches_what_their_fold_learns(smoke_study, tmp_path, head, encoder):
    """Scramble the scans and times of fold 1's test patients. Its encoder, centring, weights,
    checkpoint, calibration and thresholds must not move by a bit, while fold 2's do."""
    study = study_with(smoke_study, tmp_path, head, encoder)
    train_ttc.run(study)
    before = Model.load(study.root / MODEL)

    folds = CrossValidation.of(study)
    tested = folds.folds[0].test
    for path in folds.scans.loc[folds.scans["patient"].isin(tested), "crop"]:
        crop = Crop.load(path)
        Crop(255 - crop.volume, ~crop.mask).save(path)
    visits = read_table(study.root / PREPARED / "visits.csv")
    visits.loc[visits["patient"].isin(tested), ["t_minus", "t_plus"]] *= 3
    write_table(study.root / PREPARED / "visits.csv", visits)
    pretrain.run(study)
    train_ttc.run(study)

    after = Model.load(study.root / MODEL)
    assert same(before.encoders[0], after.encoders[0])
    assert same(before.forecasters[0], after.forecasters[0])
    assert not same(before.forecasters[1], after.forecasters[1])
    pretraining = set(read_table(study.root / REGISTERED / "visits.csv")["patient"])
    assert pretraining
    assert pretraining.isdisjoint(folds.scans["patient"])


def test_the_model_and_its_rivals_are_tested_on_the_same_scans_and_folds(smoke_study):
    model, *rivals = (
        read_table(smoke_study / PREDICTIONS / f"{name}.csv")
        for name in ("model", "untrained", "measurements")
    )
    keys = ["patient", "eye", "date", "fold"]
    assert model.groupby("patient")["fold"].nunique().max() == 1
    for rival in rivals:
        pd.testing.assert_frame_equal(model[keys], rival[keys])
        assert not np.allclose(model["p_12m"], rival["p_12m"])
