"""Follows docs/training.md command by command, on a clinic's mix of formats."""

import json
import re
import shlex
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from amdprog.scans.read import read_scan
from amdprog.tables import read_table
from tests.scans.writers import WRITERS
from tests.studies import run, stages_run

pytestmark = pytest.mark.slow
PAGE = Path(__file__).parents[1] / "docs/training.md"
PLANTED = "QZX7731"
FORMATS = ("vol", "dicom", "fda", "xml", "dicom-series")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_from_a_folder_of_exports_to_a_model(smoke_study, tmp_path):
    source = smoke_study / "data/simulated"
    truth = read_table(source / "visits.csv").dropna(subset="scan")
    truth["patient"] = truth["patient"].str.replace("SIM", PLANTED)
    formats = {p: FORMATS[n % len(FORMATS)] for n, p in enumerate(truth["patient"].unique())}
    for n, visit in enumerate(truth.itertuples()):
        scan = replace(read_scan(source / visit.scan), patient_id=visit.patient, simulated=False)
        WRITERS[formats[visit.patient]](tmp_path / "exports" / visit.patient / str(n), scan)
    exports = contents(tmp_path / "exports")

    blocks = re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL)
    index, check, init, cd, repro, risk = map(shlex.split, blocks[0].splitlines())
    run(tmp_path, *index)
    draft = read_table(tmp_path / "visits.csv").drop(columns="diagnosis")
    table = draft.merge(truth[["patient", "eye", "date", "diagnosis"]], validate="one_to_one")
    assert len(table) == len(truth)
    late = table.index[table["diagnosis"] == "iAMD"][:3]
    first = table.assign(scan=table["scan"].mask(table.index.isin(late)))
    first.to_csv(tmp_path / "visits.csv", sep=";", index=False)
    run(tmp_path, *check)
    run(tmp_path, *[word.replace("demo", "smoke") for word in init])
    study = tmp_path / cd[1]
    assert stages_run(run(study, *repro))[0] == "preprocess"
    assert json.loads((study / "reports/metrics.json").read_text())["trained_on"] == "clinical"

    # The smoke model may well decline every scan, for not beating chance.
    run(study, *risk, "--force", check=False)
    risks = pd.read_csv(study / "risks.csv")
    assert len(risks) == len(truth)
    assert risks["p_12m"].notna().mean() > 0.95

    table.to_csv(tmp_path / "visits.csv", index=False)
    again = run(study, *repro, "preprocess")
    assert f"{len(table) - 3} were done in an earlier run" in again.stderr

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
