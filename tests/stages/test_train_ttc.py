import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from amdprog.cohort.sheet import KEYS
from amdprog.cohort.splits import Fold
from amdprog.conversion import fitting
from amdprog.conversion.covariates import table_data_of
from amdprog.conversion.folds import SplitCohort
from amdprog.conversion.model import Model
from amdprog.errors import InputError
from amdprog.params import GROUPS
from amdprog.preprocessing import prepare as preparing
from amdprog.pretraining.pretrained import Pretrained
from amdprog.retina.crop import Crop
from amdprog.retina.signs import NeovascularSigns
from amdprog.stages import evaluate, pretrain, register, train_ttc
from amdprog.study import MODEL, PREDICTIONS, PREPARED, PRETRAINED, REGISTERED, Study, read_params
from amdprog.tables import read_table, rows_of, write_table
from tests.stages.models import assert_repeats, scan_of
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


def study_with(smoke_study, tmp_path, changes):
    root = copy_study(smoke_study, tmp_path / "study")
    set_params(root, changes)
    return Study(root, read_params(root / "params.yaml"))


def same(first, second):
    return all(map(torch.equal, first.state_dict().values(), second.state_dict().values()))


@pytest.mark.parametrize(("head", "encoder"), SETUPS)
def test_the_model_file_on_a_raw_scan_repeats_its_out_of_fold_prediction(
    smoke_study, tmp_path, head, encoder
):
    study = study_with(smoke_study, tmp_path, {"ttc.head": head, "ttc.encoder": encoder})
    train_ttc.run(study)
    model = Model.load(study.root / MODEL)
    predictions = read_table(study.root / PREDICTIONS / "model.csv")
    scans = rows_of(SplitCohort.of(study).scans)
    records = table_data_of(scans)
    for row in predictions.groupby("fold").nth([0, 1]).itertuples():
        assert_repeats(model, scan_of(study.root, row), row, records[row.Index])
    pretrained = Pretrained.load(study.root / PRETRAINED).encoder
    assert same(model.encoders[0], pretrained) == (encoder == "frozen")
    assert b"SIM00" not in (study.root / MODEL).read_bytes()


@pytest.mark.parametrize(("head", "encoder"), SETUPS)
def test_no_test_patient_reaches_what_their_fold_learns(smoke_study, tmp_path, head, encoder):
    """Scramble the scans and times of fold 1's test patients. Its encoder, centring, weights,
    checkpoint, calibration and thresholds must not move by a bit, while fold 2's do."""
    study = study_with(smoke_study, tmp_path, {"ttc.head": head, "ttc.encoder": encoder})
    train_ttc.run(study)
    before = Model.load(study.root / MODEL)

    folds = SplitCohort.of(study)
    tested = folds.folds[0].test
    for path in folds.scans.loc[folds.scans["patient"].isin(tested), "crop"]:
        crop = Crop.load(path)
        Crop(255 - crop.volume, ~crop.mask, crop.rpe - 1).save(path)
    visits = read_table(study.root / PREPARED / "visits.csv")
    visits.loc[visits["patient"].isin(tested), ["t_minus", "t_plus"]] *= 3
    write_table(study.root / PREPARED / "visits.csv", visits)
    pretrain.run(study)
    train_ttc.run(study)

    after = Model.load(study.root / MODEL)
    assert same(before.encoders[0], after.encoders[0])
    assert same(before.forecasters[0], after.forecasters[0])
    assert all(map(same, before.combinations[:1], after.combinations[:1]))
    assert same(before.baselines[0], after.baselines[0])
    assert not same(before.forecasters[1], after.forecasters[1])
    pretraining = set(read_table(study.root / REGISTERED / "visits.csv")["patient"])
    assert pretraining
    assert pretraining.isdisjoint(folds.scans["patient"])


def test_the_model_and_its_baselines_are_tested_on_the_same_scans_and_folds(smoke_study):
    model, *baselines = (
        read_table(smoke_study / PREDICTIONS / f"{name}.csv")
        for name in ("model", "untrained", "measurements")
    )
    keys = ["patient", "eye", "date", "fold"]
    assert model.groupby("patient")["fold"].nunique().max() == 1
    for baseline in baselines:
        pd.testing.assert_frame_equal(model[keys], baseline[keys])
        assert not np.allclose(model["p_12m"], baseline["p_12m"])


def test_a_new_seed_never_tests_a_pretraining_patient(smoke_study, tmp_path):
    study = study_with(smoke_study, tmp_path, {"seed": 3, "split.min_pretrain_patients": 12})
    register.run(study)
    pretrain.run(study)
    pretrained_on = set(read_table(study.root / REGISTERED / "visits.csv")["patient"])
    set_params(study.root, {"seed": 4})
    study = Study(study.root, read_params(study.root / "params.yaml"))
    train_ttc.run(study)
    assert pretrained_on.isdisjoint(read_table(study.root / PREDICTIONS / "model.csv")["patient"])
    register.run(study)
    with pytest.raises(InputError, match=r"learnt from \d+ patients? that it would now be tested"):
        train_ttc.run(study)


def test_a_model_file_is_the_same_whatever_the_ids_and_sites_are(smoke_study, tmp_path):
    """The IDs keep their order and their folds, so that only their spelling differs."""
    study = study_with(smoke_study, tmp_path, {})
    folds = SplitCohort.of(study)
    predictions = read_table(study.root / PREDICTIONS / "model.csv")
    renamed = {
        name: table.assign(patient=table["patient"] + "X", site=table["site"] + "X")
        for name, table in (("visits", folds.visits), ("scans", folds.scans))
    }
    card = fitting._card(folds, predictions)
    assert card.provenance == Model.load(study.root / MODEL).card.provenance
    fold_parts = [
        Fold(*({f"{p}X" for p in part} for part in vars(f).values())) for f in folds.folds
    ]
    assert fitting._card(replace(folds, folds=fold_parts, **renamed), predictions) == card


def test_each_fold_flags_from_its_own_threshold_and_the_model_from_their_mean(smoke_study):
    model, table = (
        Model.load(smoke_study / MODEL),
        read_table(smoke_study / PREDICTIONS / "model.csv"),
    )
    thresholds = np.array([float(fold.converted_threshold) for fold in model.answering])
    assert table["may_have_converted"].equals(table["p_0m"] >= thresholds[table["fold"] - 1])
    assert model.scoring.converted_from == pytest.approx(thresholds.mean())
    scans = table.merge(read_table(smoke_study / PREPARED / "visits.csv"), on=KEYS)
    flagged = scans.groupby(scans["diagnosis"] == "nAMD")["may_have_converted"].mean()
    detection = model.card.detection
    assert (detection.sensitivity, 1 - detection.specificity) == pytest.approx(
        (flagged[True], flagged[False])
    )


@pytest.mark.parametrize("head", ["survival", "paper"])
def test_without_converted_scans_no_output_calls_an_eye_dry(
    smoke_study, tmp_path, amdprog, head, monkeypatch
):
    study = study_with(smoke_study, tmp_path, {"ttc.head": head})
    visits = read_table(study.root / PREPARED / "visits.csv")
    wet = visits["t_plus"] == 0
    scan = study.root / "data/simulated/scans" / visits.loc[wet, "scan"].dropna().iloc[0]
    visits.loc[wet, ["key", "status"]] = None, "no scan"
    write_table(study.root / PREPARED / "visits.csv", visits)
    train_ttc.run(study)
    evaluate.run(study)
    assert read_table(study.root / PREDICTIONS / "model.csv")["p_0m"].isna().all()
    metrics = json.loads((study.root / "reports/metrics.json").read_text())
    assert metrics["detection"]["auc"] is None
    assert metrics["forecast"]["auc_12m"] > 0

    # As if the detector of signs had missed it too.
    monkeypatch.setattr(preparing, "find_signs", lambda *_: NeovascularSigns(0, False, ()))
    command = "risk", scan, "--model", study.root / MODEL
    (item,) = json.loads(amdprog(*command, "--json", "--csv=r.csv", "--report=r.html").out)
    assert (item["already_converted"], item["curve"][0]) == (None, 0)
    assert item["risk_group"] in GROUPS
    assert pd.read_csv("r.csv")["already_converted"].isna().all()
    terminal = " ".join(amdprog(*command).out.replace("│", "").split())
    for text in (item["notice"], Path("r.csv").read_text(), Path("r.html").read_text(), terminal):
        assert "cannot tell whether an eye has already converted" in text
    assert "Already converted unknown" in terminal


def test_the_card_knows_a_covariates_range_and_its_auc_without_it(smoke_study, tmp_path):
    study = study_with(smoke_study, tmp_path, {"ttc.untrained_rival": False})
    visits = read_table(study.root / PREPARED / "visits.csv")
    rng = np.random.default_rng(0)
    letters = np.where(visits["t_plus"] <= 12, 62, 82) + rng.normal(0, 3, len(visits))
    visits["covariate:acuity"] = [f"{value:.6f}" for value in letters]
    visits["covariate:height"] = [f"{value:.0f}" for value in rng.normal(170, 9, len(visits))]
    write_table(study.root / PREPARED / "visits.csv", visits)
    train_ttc.run(study)
    card = Model.load(study.root / MODEL).card
    text = card.model_dump_json()
    assert not any(value[:6] in text for value in visits["covariate:acuity"])
    outside = [card.check_covariates({"acuity": x}).outside for x in ("85", "60", "0.0", "999")]
    assert list(map(bool, outside)) == [False, False, True, True]
    assert card.performance_for(["acuity", "height"]).auc_12m > 0.9
    assert not card.performance_for(["change", "height"]).beats_chance


def test_a_covariate_that_holds_the_signal_is_used_where_a_table_gives_it(
    smoke_study, tmp_path, amdprog
):
    changes = {"outcome.horizons_months": [12, 20], "ttc.untrained_rival": False}
    study = study_with(smoke_study, tmp_path, changes)
    visits = read_table(study.root / PREPARED / "visits.csv")
    visits["covariate:gene"] = np.where(visits["t_plus"] <= 12, "risk", "plain")
    write_table(study.root / PREPARED / "visits.csv", visits)
    train_ttc.run(study)
    card = Model.load(study.root / MODEL).card
    assert card.table_performance.auc_12m > max(0.9, card.performance.auc_12m)
    assert card.performance_for(["gene"]).auc_12m > 0.9
    assert card.performance_for({*card.table_inputs} - {"gene"}).auc_12m < 0.9
    assert "p_20m" in read_table(study.root / PREDICTIONS / "model.csv")

    eye = visits[visits["patient"] == visits["patient"][0]].dropna(subset="key").head(2)
    eye["scan"] = [study.root / "data/simulated/scans" / name for name in eye["scan"]]
    found = {}
    for gene in ("risk", "plain", ""):
        eye[[*KEYS, "scan"]].assign(Gene=gene).to_csv("v.csv", index=False)
        outcome = amdprog("risk", "--visits=v.csv", "--json", "--model", study.root / MODEL)
        found[gene] = json.loads(outcome.out)
    image = ["encoder", "rpe_profile", "biomarkers", "signs", "measurements"]
    assert [item["inputs"] for item in found[""]] == [image, [*image, "change"]]
    risky, plain = found["risk"][0], found["plain"][0]
    assert risky["inputs"] == [*image, "gene"]
    assert risky["risk_score"] > 1.5 * plain["risk_score"]
    assert risky["already_converted"] == pytest.approx(found[""][0]["already_converted"], 1e-3)
