import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from PIL import Image

import amdprog as package
from amdprog.predict import measure
from amdprog.retina.measurements import MEASUREMENTS
from amdprog.scans.write import write_nrrd, write_vol
from tests.predict.eyes import visit
from tests.studies import run


@pytest.fixture
def archive(tmp_path):
    for n in range(3):
        write_vol(tmp_path / f"archive/{n}.vol", visit(n, 0, eye="OS", patient_id=f"MRN{n}"))
    with parallel_config(backend="sequential"):
        yield tmp_path / "archive"


def test_each_file_gets_a_row_and_python_agrees(amdprog, archive):
    (archive / "3.vol").write_bytes((archive / "0.vol").read_bytes()[:9000])
    good = visit(0, 0)
    write_nrrd(archive / "4.nrrd", replace(good, pixels=0 * good.pixels))
    outcome = amdprog("measure", "archive", "--json", "--csv", "table.csv")
    *measured, cut, blank = items = json.loads(outcome.out)
    assert (outcome.failed, cut.keys()) == (True, {"scan", "error"})
    assert not blank["quality"]["passed"]
    assert not any(blank["measurements"].values())
    for item in measured:
        assert (item["eye"], item["date"]) == ("OS", "2020-01-15")
        assert list(item["measurements"]) == list(MEASUREMENTS)
        assert item["neovascular_signs"]["flagged"] is False
        zones = item["measurements"]
        assert 200 < zones["thickness_centre_um"] < zones["thickness_inner_nasal_um"] < 420
    assert "MRN" not in outcome.out + Path("table.csv").read_text()
    table = pd.read_csv("table.csv")
    assert table["thickness_inner_um"][:3].tolist() == pytest.approx(
        [item["measurements"]["thickness_inner_um"] for item in measured]
    )
    assert table["error"].notna().tolist() == [False, False, False, True, False]
    assert json.loads(json.dumps([one.to_json() for one in package.measure("archive")])) == items
    inspected = json.loads(amdprog("inspect", "archive/1.vol", "--json").out)
    assert inspected["measurements"] == measured[1]["measurements"]
    assert "none found" in amdprog("measure", "archive/1.vol").out


def test_an_interrupted_run_continues_with_what_is_left_or_changed(amdprog, archive, monkeypatch):
    amdprog("measure", "archive", "--ids", "--csv", "whole.csv")
    answer, done = measure._measure, []

    def counted(scan):
        done.append(scan.path.name)
        if len(done) == 3:
            raise KeyboardInterrupt
        return answer(scan)

    monkeypatch.setattr(measure, "_measure", counted)
    amdprog("measure", "archive", "--ids", "--csv", "table.csv")
    assert not Path("table.csv").exists()
    assert "MRN" not in Path(".table.csv.unfinished").read_text()
    shutil.move(shutil.copyfile("archive/1.vol", "copy"), "archive/1.vol")
    amdprog("measure", "archive", "--ids", "--csv", "table.csv")
    assert done[3:] == ["1.vol", "2.vol"]
    assert Path("table.csv").read_text() == Path("whole.csv").read_text()
    assert not list(Path().glob(".*unfinished"))


def test_a_table_gives_each_row_its_patient(amdprog, archive):
    Path("visits.csv").write_text("patient,eye,date,scan\n007,OS,2020-01-15,archive/2.vol\n")
    (item,) = json.loads(amdprog("measure", "--visits", "visits.csv", "--json").out)
    assert item["patient"] == "007"
    assert (
        "would change the input"
        in amdprog("measure", "--visits=visits.csv", "--csv=visits.csv").err
    )


def test_a_single_bscan_gets_signs_and_no_measurements(amdprog):
    Image.fromarray(np.asarray(visit(1, 0).pixels[8])).save("bscan.png")
    outcome = amdprog("measure", "bscan.png", "--spacing", "10,44", "--json")
    (item,) = json.loads(outcome.out)
    assert not outcome.failed
    assert 0 < item["neovascular_signs"]["score"] < 0.8
    assert not any(item["measurements"].values())


def test_it_runs_on_all_cores_without_torch(archive):
    done = run(archive, "amdprog", "measure", ".", "--json", PYTHONPROFILEIMPORTTIME="1")
    assert len(json.loads(done.stdout)) == 3
    assert " torch\n" not in done.stderr
