"""Follows docs/training.md command by command, on a clinic's mix of formats."""

import json
import re
import shlex
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from amdprog.cohort.sheet import KEYS
from amdprog.scans.read import read_scan
from amdprog.tables import read_table
from tests.reporting.browser import open_page
from tests.scans.writers import WRITERS
from tests.studies import run, stages_run

pytestmark = pytest.mark.slow
PAGE = Path(__file__).parents[1] / "docs/training.md"
PLANTED = "QZX7731"
FORMATS = ("vol", "dicom", "fda", "xml", "dicom-series")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def outcomes(visits):
    """For each graded eye, the dates of its visits with nAMD."""
    eyes = visits.dropna(subset="diagnosis").groupby(KEYS[:2])
    return {eye: list(own.loc[own["diagnosis"] == "nAMD", "date"]) for eye, own in eyes}


def grade(page, visits):
    """As a grader who knows these true grades, and cannot tell where there are none."""
    if visits["diagnosis"].isna().all():
        keys = ["c"]
    elif visits["diagnosis"].iloc[-1] == "nAMD":
        keys = [*["ArrowRight"] * len(visits), "m"]
    else:
        keys = ["n"]
    for key in keys:
        page.keyboard.press(key)


def test_from_a_folder_of_exports_to_a_model(smoke_study, tmp_path):
    source = smoke_study / "data/simulated"
    truth = read_table(source / "visits.csv").dropna(subset="scan")
    truth["patient"] = truth["patient"].str.replace("SIM", PLANTED)
    formats = {p: FORMATS[n % len(FORMATS)] for n, p in enumerate(truth["patient"].unique())}
    for n, visit in enumerate(truth.itertuples()):
        scan = replace(read_scan(source / visit.scan), patient_id=visit.patient, simulated=False)
        WRITERS[formats[visit.patient]](tmp_path / "exports" / visit.patient / str(n), scan)
    exports = contents(tmp_path / "exports")

    # The clinic has graded two thirds of its patients.
    patients = truth["patient"].unique()
    in_workbook = truth["diagnosis"].notna() & ~truth["patient"].isin(patients[::3])
    truth.loc[in_workbook, [*KEYS, "diagnosis"]].to_excel(tmp_path / "grades.xlsx", index=False)

    blocks = re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL)
    commands = map(shlex.split, blocks[0].splitlines())
    index, check, init, cd, preprocess, suggest, index_again, repro, risk = commands
    run(tmp_path, *index)
    run(tmp_path, *check)
    run(tmp_path, *[word.replace("demo", "smoke") for word in init])
    study = tmp_path / cd[1]
    assert stages_run(run(study, *preprocess)) == ["preprocess"]
    run(study, *suggest)
    assert PLANTED not in re.sub(r"base64,[^\"]*", "", (tmp_path / "queue.html").read_text())
    with open_page(tmp_path / "queue.html") as page:
        for eye in read_table(tmp_path / "queue.csv").itertuples():
            grade(page, truth[(truth["patient"] == eye.patient) & (truth["eye"] == eye.eye)])
        with page.expect_download() as saved:
            page.keyboard.press("s")
        saved.value.save_as(study / index_again[-1])
    run(study, *index_again)
    table = read_table(tmp_path / "visits.csv")
    assert len(table) == len(truth)
    assert outcomes(table) == outcomes(truth)

    trained = run(study, *repro)
    assert f"{len(truth)} were done in an earlier run" in trained.stderr
    assert "flagged eyes" not in trained.stderr
    assert json.loads((study / "reports/metrics.json").read_text())["trained_on"] == "clinical"

    # The smoke model may well decline every scan, for not beating chance.
    run(study, *risk, "--force", check=False)
    risks = pd.read_csv(study / "risks.csv")
    assert len(risks) == len(truth)
    assert risks["p_12m"].notna().mean() > 0.95

    run(study, "git", "add", "--all")
    run(study, "git", "commit", "--message", "Baseline")
    run(study, "dvc", "exp", "run", "-S", "ttc.head=paper")
    assert "refs/exps/" in run(study, "git", "for-each-ref").stdout
    objects = run(study, "git", "cat-file", "--batch-all-objects", "--batch").stdout
    assert "forecast" in objects
    assert PLANTED not in objects
    assert not any(PLANTED.encode() in file for file in contents(study / "models").values())
    assert PLANTED in (study / "data/predictions/model.csv").read_text()
    assert contents(tmp_path / "exports") == exports
