"""An encoder that is pretrained without grades, and one that is taken from a file."""

import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch

from amdprog.conversion.description import card_facts
from amdprog.conversion.model import Model
from amdprog.pretraining.pretrained import Pretrained
from amdprog.stages import (
    evaluate,
    evaluate_forecast,
    pretrain,
    register,
    train_forecast,
    train_ttc,
)
from amdprog.study import MODEL, PREDICTIONS, PREPARED, PRETRAINED, Study, read_params
from amdprog.tables import read_table, write_table
from tests.stages.clinic import write_clinic
from tests.studies import copy_study, run, set_params, stages_run

OLD = Path(__file__).parent / "released/pretrained.safetensors"
QUICK = {"ttc.untrained_rival": False, "ttc.views": 1, "evaluate.resamples": 20}


def reusing(root, file, changes, *later_stages):
    set_params(root, QUICK | {"pretrain.from": str(file)} | changes)
    study = Study(root, read_params(root / "params.yaml"))
    for stage in (register, pretrain, train_ttc, *later_stages):
        stage.run(study)
    assert (root / PRETRAINED).read_bytes() == (root / file).read_bytes()
    return set(read_table(root / PREDICTIONS / "model.csv")["patient"])


@pytest.mark.slow
def test_an_archive_with_no_grades_is_pretrained_on_and_a_copy_is_reused(tmp_path):
    write_clinic(clinic := tmp_path / "clinic")
    sheet = pd.read_csv(table := clinic / "visits.csv")
    sheet.dropna(subset="scan").drop(columns="diagnosis").to_csv(table, index=False)
    run(tmp_path, "amdprog", "init", study := tmp_path / "s", "--profile=smoke", "--visits", table)
    assert "dvc repro pretrain" in run(study, "amdprog", "check").stdout
    stopped = run(study, "dvc", "repro", "train-ttc", check=False)
    assert stages_run(stopped) == ["preprocess", "register", "pretrain", "train-ttc"]
    assert "too few events: no eye outside pretraining is graded" in stopped.stderr

    own = (study / PRETRAINED).read_bytes()
    set_params(study, {"pretrain.from": PRETRAINED.as_posix()})
    refused = run(study, "dvc", "repro", "pretrain", check=False).stderr
    assert "Copy the file to another place" in " ".join(refused.split())
    assert (study / PRETRAINED).read_bytes() == own

    (copy := tmp_path / "encoder.safetensors").write_bytes(own)
    set_params(study, {"pretrain.from": str(copy)})
    assert "trained nothing" in " ".join(run(study, "dvc", "repro", "pretrain").stderr.split())
    assert json.loads(run(study, "dvc", "status", "--json", "pretrain").stdout) == {}
    changed = Pretrained.load(copy)
    replace(changed, card=changed.card.model_copy(update={"scans": []})).save(copy)
    assert "dvc repro --force" in run(study, "amdprog", "check").stdout


def test_a_patient_whom_the_encoder_has_seen_only_trains(smoke_study, tmp_path, capsys):
    root = copy_study(smoke_study, tmp_path / "study")
    before = set(read_table(root / PREDICTIONS / "model.csv")["patient"])
    visits = read_table(root / PREPARED / "visits.csv")
    write_table(root / PREPARED / "visits.csv", visits.assign(simulated=False))
    leak = visits[visits["patient"].isin(before) & (visits["status"] == "ok")].iloc[-1]
    own = Pretrained.load(root / PRETRAINED)
    changes = {"scans": [*own.card.scans, leak["hash"], "0" * 64], "training": "took 7 steps."}
    replace(own, card=own.card.model_copy(update=changes)).save(root / "encoder.safetensors")

    tested = reusing(root, "encoder.safetensors", {}, evaluate)
    graded = set(visits["patient"][visits["graded"]])
    seen = graded & set(visits["patient"][visits["hash"].isin(changes["scans"])])
    assert leak["patient"] in seen
    assert tested == graded - seen
    splits = read_table(root / PREDICTIONS / "splits.csv").set_index("patient")
    assert (splits.loc[list(seen)].filter(like="fold_") == "train").all(axis=None)
    assert f"So {len(seen)} graded patient" in " ".join(capsys.readouterr().err.split())
    methods = " ".join((root / "reports/methods.md").read_text().split())
    for words in ("took 7 steps.", "no further pretraining", "For 1 scan from outside the cohort"):
        assert words in methods
    card = Model.load(root / MODEL).card
    assert "clinical eyes" in card_facts(card)["Trained on"]
    metrics = json.loads((root / "reports/metrics.json").read_text())
    assert card.trained_on == metrics["trained_on"] == "simulated"
    assert (metrics["scored"]["patients"], card.patients) == (len(tested), len(graded))


@pytest.mark.slow
def test_a_file_without_hashes_is_used_and_the_doubt_is_stated(smoke_study, tmp_path):
    root = copy_study(smoke_study, tmp_path / "study")
    reusing(root, OLD, {"pretrain.method": "morph"}, evaluate, train_forecast, evaluate_forecast)
    assert "may have seen test patients" in (root / "reports/methods.md").read_text()
    assert "may have seen test patients" in card_facts(Model.load(root / MODEL).card)["Encoder"]


@pytest.mark.slow
def test_an_encoder_from_elsewhere_serves_every_site_and_needs_no_ungraded_patient(
    smoke_study, tmp_path
):
    root = copy_study(smoke_study, tmp_path / "study")
    visits = read_table(root / PREPARED / "visits.csv")
    graded = visits["patient"].isin(visits["patient"][visits["graded"]])
    for name in ("visits.csv", "rows.csv"):
        write_table(root / PREPARED / name, read_table(root / PREPARED / name)[graded])
    own = Pretrained.load(root / PRETRAINED)
    replace(own, card=own.card.model_copy(update={"scans": ["0" * 64]})).save(root / "other")
    stages = evaluate, train_forecast, evaluate_forecast
    assert reusing(root, "other", {"split.by": "site"}, *stages) == set(visits["patient"][graded])


@pytest.mark.slow
def test_a_study_split_by_site_reuses_each_folds_own_encoder(smoke_study, tmp_path):
    root = copy_study(smoke_study, tmp_path / "study")
    set_params(root, {"split.by": "site", "split.set_aside": 0.3})
    for stage in (register, pretrain):
        stage.run(Study(root, read_params(root / "params.yaml")))
    reusing(root, (root / PRETRAINED).rename(root / "kept"), {})
    visits, splits = map(
        read_table, (root / PREPARED / "visits.csv", root / PREDICTIONS / "splits.csv")
    )
    for _, parts in splits.set_index("patient").filter(like="fold_").items():
        sites = visits["site"].groupby(visits["patient"].map(parts)).agg(set)
        assert sites["train"] == sites["validation"] != sites["test"]
    encoders = Model.load(root / MODEL).encoders, Pretrained.load(root / "kept").fold_encoders
    for ours, theirs in zip(*encoders, strict=True):
        assert all(map(torch.equal, ours.parameters(), theirs.parameters()))
