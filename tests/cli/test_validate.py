import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import amdprog as package
from amdprog import validation
from amdprog.conversion.model import Model
from amdprog.params import Params, SimulateParams
from amdprog.scans.read import read_scan
from amdprog.scans.write import write_nrrd
from amdprog.stages import simulate
from amdprog.study import SIMULATED, Study

WITH_COVARIATES = Path(__file__).parents[1] / "predict/released/format-3.safetensors"


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    evaluate = validation.evaluate
    monkeypatch.setattr(
        validation, "evaluate", lambda *a, **k: evaluate(*a, **k | {"resamples": 50})
    )


@pytest.fixture
def model(smoke_study):
    return smoke_study / "models/model.safetensors"


def simulated_clinic(root, eyes):
    """Other eyes under the IDs and sites of the smoke study, with absolute paths."""
    settings = SimulateParams(graded_eyes=eyes, ungraded_eyes=3, follow_up_months=24.0)
    simulate.run(Study(root, Params(seed=77, simulate=settings)))
    visits = pd.read_csv(root / SIMULATED / "visits.csv").dropna(subset="scan", ignore_index=True)
    return visits.assign(scan=[str(root / SIMULATED / scan) for scan in visits["scan"]])


@pytest.fixture(scope="module")
def other_clinic(tmp_path_factory):
    return simulated_clinic(tmp_path_factory.mktemp("clinic"), 8)


@pytest.fixture
def validate(amdprog, model, tmp_path):
    def call(visits, *more, model=model, out="out"):
        visits.to_csv(tmp_path / "visits.csv", index=False)
        return amdprog("validate", "--model", model, "--visits=visits.csv", "--out", out, *more)

    return call


def first_patients(visits, number):
    return visits[visits["patient"].isin(visits["patient"].unique()[:number])].assign(site="C")


def test_it_scores_as_risk_does_and_counts_what_failed(validate, other_clinic, model, tmp_path):
    visits = first_patients(other_clinic, 5)
    good = read_scan(tmp_path / visits["scan"][0])
    write_nrrd(tmp_path / "blank.nrrd", replace(good, pixels=0 * good.pixels))
    (tmp_path / "cut.nrrd").write_bytes(b"NRRD0004")
    visits.loc[:2, "scan"] = ["blank.nrrd", "cut.nrrd", None]
    outcome = validate(visits.rename(columns={"patient": "MRN"}), "--column", "patient=MRN")
    assert not outcome.failed, outcome.err

    out = tmp_path / "out"
    scans, predictions = (pd.read_csv(out / f"{name}.csv") for name in ("scans", "predictions"))
    assert list(scans["status"][:4]) == ["failed", "failed", "no scan", "ok"]
    assert "quality" in scans["reason"][0]
    record = json.loads((out / "validation.json").read_text())
    assert (record["failed"], record["scored"]) == (2, len(visits) - 3)
    metrics = json.loads((out / "metrics.json").read_text())
    assert (metrics["scored"]["visits"], metrics["trained_on"]) == (len(predictions), "simulated")
    assert metrics["rivals"].keys() == {"measurements", "scan", "untrained"}
    assert "2 failed" in outcome.out
    assert "2 failed" in (out / "index.html").read_text()
    assert [path.name for path in out.glob(".*")] == [".amdprog-outputs"]

    table = {"columns": {"patient": "MRN"}}
    risks = package.risk(visits="visits.csv", table=table, model=model, months=[0, 6, 12, 18])
    theirs = package.to_frame(risks).query("error.isna()")
    assert theirs["inputs"].str.contains("change").any()
    chances = predictions.filter(regex=r"^p_\d").columns
    plain = theirs["already_converted"].notna().to_numpy()  # Not with signs, nor once converted.
    assert plain.sum() > 16  # So many are prepared in other processes.
    np.testing.assert_allclose(predictions[chances][plain], theirs[chances][plain], atol=1e-6)


def test_a_known_scan_is_refused_under_any_name(validate, other_clinic, smoke_study, tmp_path):
    known = pd.read_csv(smoke_study / SIMULATED / "visits.csv").tail(1)
    shutil.copy(smoke_study / SIMULATED / known["scan"].item(), tmp_path / "copy.nrrd")
    disguised = known.assign(patient="new", scan="copy.nrrd", diagnosis="iAMD", site="C")
    outcome = validate(pd.concat([first_patients(other_clinic, 2), disguised]))
    assert "1 patient of" in outcome.err
    assert "seen a scan of new." in outcome.err
    assert not (tmp_path / "out").exists()


def test_a_known_id_is_refused_with_the_way_out(validate, other_clinic):
    visits = first_patients(other_clinic, 2).drop(columns="site")
    outcome = validate(visits.assign(patient=visits["patient"].str.lower()))
    assert "has the ID of sim0001, sim0002." in outcome.err
    assert "add a column `site`" in outcome.err


def test_ids_are_checked_only_where_the_training_study_is_at_hand(
    validate, other_clinic, model, smoke_study, tmp_path
):
    visits = first_patients(other_clinic, 2).drop(columns="site")
    alone = shutil.copyfile(model, tmp_path / "alone.safetensors")
    assert "has the ID of SIM0001" in validate(visits, "--study", smoke_study, model=alone).err
    assert "none of the model's training scans" in validate(visits, "--study=.", model=alone).err
    assert "IDs were not checked" in validate(visits, model=alone).out
    table = pd.read_csv(tmp_path / "out/predictions.csv").assign(comment="seen")
    table.to_csv(tmp_path / "out/predictions.csv", index=False)
    assert "would be lost" in validate(visits, model=alone).err


def test_what_cannot_work_is_refused_before_any_scan_is_scored(
    validate, other_clinic, model, tmp_path
):
    visits, before = first_patients(other_clinic, 2), model.read_bytes()
    (tmp_path / "taken.safetensors").touch()
    for cause, outcome in {
        "would change the input": validate(visits, "--recalibrated", model),
        "it exists": validate(visits, "--recalibrated", "taken.safetensors"),
        "needs 10 eyes that convert": validate(visits, "--recalibrated", "new.safetensors"),
        "no graded eye": validate(visits.assign(diagnosis=None)),
        "duplicate scan": validate(visits.assign(scan=visits["scan"][0])),
        "spacing needs both": validate(visits.assign(axial_um=10)),
        "is a file": validate(visits, out="taken.safetensors"),
    }.items():
        assert cause in outcome.err
    assert model.read_bytes() == before
    assert {path.name for path in tmp_path.iterdir()} == {"visits.csv", "taken.safetensors"}


def test_a_covariate_in_another_unit_is_refused_and_a_missing_one_is_named(validate, other_clinic):
    visits = first_patients(other_clinic, 2).drop(columns="smoking", errors="ignore")
    refused = validate(visits.assign(smoking=40), model=WITH_COVARIATES)
    assert "row 2: a covariate is unlike those in training (its smoking is 40" in refused.err
    shown = " ".join(validate(visits, model=WITH_COVARIATES).out.split())
    assert f"the model would use: smoking for {len(visits)} scans" in shown


def test_no_earlier_result_stays_beside_a_run_that_scored_nothing(validate, other_clinic, tmp_path):
    visits = first_patients(other_clinic, 1).head(1).assign(diagnosis="iAMD")
    assert not validate(first_patients(other_clinic, 2)).failed
    good = read_scan(tmp_path / visits["scan"][0])
    write_nrrd(tmp_path / "blank.nrrd", replace(good, pixels=0 * good.pixels))
    assert "no scan is usable" in validate(visits.assign(scan="blank.nrrd")).err
    assert [path.name for path in (tmp_path / "out").rglob("[!.]*.*")] == ["scans.csv"]


def test_the_table_is_never_replaced_by_a_result(amdprog, model, tmp_path):
    (tmp_path / "scans.csv").write_text("mine")
    outcome = amdprog("validate", "--model", model, "--visits", "scans.csv", "--out", ".")
    assert "would change the input scans.csv" in outcome.err


@pytest.mark.slow
def test_recalibration_mends_a_spoilt_model(validate, model, tmp_path):
    spoilt = Model.load(model)
    with torch.no_grad():
        for fold in spoilt.combinations:
            fold.scan.calibration.shift += 2.5
            fold.table.calibration.shift += 2.5
    spoilt.save(tmp_path / "spoilt")
    visits = simulated_clinic(tmp_path, 44).assign(site="C")
    outcome = validate(visits, "--recalibrated", "new.safetensors", model="spoilt")
    assert not outcome.failed, outcome.err
    assert "before this recalibration" in (tmp_path / "out/index.html").read_text()
    mended = Model.load(tmp_path / "new.safetensors")
    assert (mended.card.trained_on, mended.card.recalibrated_on_eyes) == ("simulated", 44)
    assert "seen a scan" in validate(visits, model="new.safetensors").err

    # Only to see the fit at work on the same eyes, the model is made to forget them.
    mended.card = mended.card.model_copy(update={"provenance": spoilt.card.provenance})
    mended.save(tmp_path / "forgetful")
    validate(visits, model="forgetful", out="after")
    before, after = (
        json.loads((tmp_path / out / "metrics.json").read_text())["forecast"]
        for out in ("out", "after")
    )
    assert before["observed_expected_12m"] < 0.6
    assert 0.8 < after["observed_expected_12m"] < 1.25
    assert after["brier_12m"] < before["brier_12m"]


@pytest.mark.slow
def test_a_clinical_model_is_not_recalibrated_on_simulated_scans(
    validate, other_clinic, model, tmp_path, monkeypatch
):
    monkeypatch.setattr("amdprog.conversion.recalibration.MIN_EYES", 0)
    clinical = Model.load(model)
    clinical.card = clinical.card.model_copy(update={"trained_on": "clinical"})
    clinical.save(tmp_path / "clinical")
    outcome = validate(
        first_patients(other_clinic, 2), "--recalibrated=new.safetensors", model="clinical"
    )
    assert "cannot be recalibrated on simulated scans" in outcome.err
    assert "Simulated data" in (tmp_path / "out/index.html").read_text()
    assert not (tmp_path / "new.safetensors").exists()
