"""From an archive to a queue, its page, and back into the visits table."""

import datetime
import json
import re
import shutil
from base64 import b64decode
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from amdprog.cohort.queue import COLUMNS, in_queue_order
from amdprog.predict.suggest import examine
from amdprog.preprocessing.named_scan import NamedScan
from amdprog.reporting.queue.pictures import Painter
from amdprog.retina.dating import Dating
from amdprog.scans.write import write_nrrd
from amdprog.simulation.anatomy import Exudation
from amdprog.simulation.eye import draw_eye
from amdprog.simulation.imaging import COARSE, acquire
from tests.preprocessing import spies
from tests.reporting.browser import check_on_phone, open_page
from tests.runtime import test_cluster

segmented, cluster = spies.segmented, test_cluster.cluster

DAYS = "2020-01-15", "2020-05-15", "2020-09-15"
# The month of each eye's conversion. Its visits are at 0, 4 and 8.
EYES = {"MRN-dry": np.inf, "MRN-late": 6, "=MRN-wet": -3, "MRN-misgraded": 2}
GRADES = "patient,eye,conversion_date,last_graded\nMRN-misgraded,OD,,2020-09-15\n"
INDEX = "index", "exports", "--grades", "grades.csv"
SUGGEST = "suggest", "--visits", "visits.csv", "--csv", "queue.csv"


def simulated(seed, conversion_month):
    rng = np.random.default_rng(seed)
    eye = draw_eye(rng, severity=0.5)
    eye = replace(eye, conversion_month=conversion_month, atrophy_month=np.inf)
    eye = replace(eye, exudation=Exudation.draw(rng, subtle=False))
    return [acquire(eye, 4 * n, COARSE, rng).scan for n in range(len(DAYS))]


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    for seed, (patient, month) in enumerate(EYES.items()):
        for day, scan in zip(DAYS, simulated(seed, month), strict=True):
            header = {"patient_id": patient, "date": datetime.date.fromisoformat(day)}
            write_nrrd(folder / f"{patient}-{day}.nrrd", replace(scan, **header))
    return folder


@pytest.fixture
def archive(amdprog, exports, segmented):
    """Returns the scans that are segmented from now on."""
    shutil.copytree(exports, "exports")
    Path("grades.csv").write_text(GRADES)
    assert not amdprog(*INDEX).failed
    return segmented


def queue(path="queue.csv"):
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    return table.set_index(table["patient"].str.removeprefix("'"))


def diagnoses():
    table = pd.read_csv("visits.csv", keep_default_na=False)
    grades = table["diagnosis"].str[:1].fillna("").replace("", "-")
    return grades.groupby(table["patient"].str.removeprefix("'")).sum().to_dict()


def test_each_ungraded_eye_gets_a_row_and_a_bad_scan_stops_nothing(amdprog, archive):
    Path(f"exports/MRN-late-{DAYS[1]}.nrrd").write_bytes(b"NRRD0004")
    outcome = amdprog(*SUGGEST)
    assert not outcome.failed
    assert f"MRN-late-{DAYS[1]}.nrrd" in outcome.err
    assert f"MRN-misgraded OD: Looks converted on {DAYS[1]}, but is graded iAMD" in outcome.out

    table = queue()
    assert list(table) == COLUMNS
    assert list(table.index) == in_queue_order(list(EYES)[:3])
    assert table[["last_clear", "first_flagged"]].T.to_dict("list") == {
        "MRN-dry": [DAYS[2], ""],
        "MRN-late": [DAYS[0], DAYS[2]],
        "=MRN-wet": ["", DAYS[0]],
    }
    assert list(table["bscans"] != "") == list(table["first_flagged"] != "")
    assert not table[["last_graded", "conversion_date"]].any(axis=None)

    Path("queue.csv").write_text(Path("queue.csv").read_text().replace(",,,scan", ",,2020,scan"))
    assert "would be lost" in amdprog(*SUGGEST).err


def test_an_interrupted_run_continues(amdprog, archive, monkeypatch):
    def interrupt_the_third(*arguments):
        if len(archive) == 3 * len(DAYS):
            raise KeyboardInterrupt
        return date_conversion(*arguments)

    date_conversion = examine.date_conversion
    with monkeypatch.context() as patch:
        patch.setattr(examine, "date_conversion", interrupt_the_third)
        assert amdprog(*SUGGEST).failed
    assert not Path("queue.csv").exists()
    assert not any("MRN" in path.read_text() for path in Path().glob(".*unfinished/*"))
    archive.clear()
    assert "had done 2 eyes" in amdprog(*SUGGEST).err
    assert len(archive) == 2 * len(DAYS)
    assert queue().loc["MRN-late", "first_flagged"] == DAYS[2]
    assert not list(Path().glob(".queue*"))


def test_a_study_s_prepared_scans_are_used_while_they_are_the_same(amdprog, archive):
    Path("params.yaml").write_text(
        "data: {visits: visits.csv, scans: exports}\npretrain: {from: unused.safetensors}\n"
    )
    assert not amdprog("preprocess").failed
    archive.clear()
    assert not amdprog("suggest", "--csv", "queue.csv").failed
    assert (len(archive), queue().loc["MRN-late", "first_flagged"]) == (0, DAYS[2])

    scan = replace(simulated(1, np.inf)[2], date=datetime.date.fromisoformat(DAYS[2]))
    write_nrrd(Path(f"exports/MRN-late-{DAYS[2]}.nrrd"), scan)
    assert not amdprog("suggest", "--csv", "queue.csv").failed
    assert (len(archive), queue().loc["MRN-late", "first_flagged"]) == (1, "")


def test_a_grader_decides_by_keyboard_and_index_reads_the_saved_table(amdprog, archive):
    assert not amdprog(*SUGGEST, "--report", "queue.html").failed
    assert len(archive) == len(EYES) * len(DAYS)
    assert "MRN" not in re.sub(r"base64,[^\"]*", "", Path("queue.html").read_text())
    keys = {
        "MRN-dry": ["c"],
        # After a look at another visit, Enter only returns to the suggestion.
        "MRN-late": ["ArrowLeft", "Enter", "ArrowLeft", "m"],
        "=MRN-wet": ["ArrowRight", "ArrowUp", "Enter", "Enter"],
    }
    with open_page(Path("queue.html"), width=1366, height=700) as page:
        for patient, row in queue().iterrows():
            if patient == "MRN-late":
                assert page.locator(".pane .date").all_inner_texts() == [
                    "15 May 2020",
                    "15 Sep 2020",
                ]
                assert page.inner_text("#right .number").split()[1] in row["bscans"].split()
                assert (
                    page.locator("#decide").evaluate("e => e.getBoundingClientRect().bottom") < 700
                )
            for key in keys[patient]:
                page.keyboard.press(key)
            page.reload()
        assert page.inner_text("#progress").startswith("3 of 3 eyes decided, 3 of them not yet")
        with page.expect_download() as saved:
            page.keyboard.press("s")
        saved.value.save_as("saved.csv")
        page.click("li a")
        assert "Looks converted" in page.inner_text("#suggested")
        assert page.is_hidden("#decide")
        check_on_phone(page)

    assert "MRN" not in Path("saved.csv").read_text(encoding="utf-8")
    assert not amdprog(*INDEX, "--grades", "saved.csv").failed
    expected = {"MRN-dry": "---", "MRN-late": "in-", "=MRN-wet": "n--", "MRN-misgraded": "iii"}
    assert diagnoses() == expected


def test_with_ids_the_page_saves_the_same_table(amdprog, archive):
    assert not amdprog(*SUGGEST, "--report", "queue.html", "--ids", "--page-eyes", 2).failed
    with open_page(Path("queue.html")) as page:
        assert page.inner_text("#name").startswith(queue().index[0])
        assert "the first 2 of 3" in page.inner_text("main")
        with page.expect_download() as saved:
            page.keyboard.press("s")
        assert queue(saved.value.path()).equals(queue()[:2])


def test_visits_are_aligned_and_a_small_budget_keeps_the_line_that_changed(tmp_path):
    scan = simulated(1, 6)[2]
    moved = replace(scan, pixels=np.roll(scan.pixels, (2, 9, 7), (0, 1, 2)))
    looks = []
    for name, one in enumerate((moved, moved, scan)):
        write_nrrd(path := tmp_path / f"{name}.nrrd", one)
        looks.append(examine.Look(NamedScan(path), {}))
    pictures = Painter(budget=1)(looks, Dating("converted", 1, 2, 1, True, ""), signs=[8])
    assert [len(visit["bscans"]) for visit in pictures["visits"]] == [1, 5, 5]
    numbers, uris = zip(*(v["bscans"][pictures["start"]] for v in pictures["visits"]), strict=True)
    assert numbers == (10, 10, 8)
    _, left, right = (np.array(Image.open(BytesIO(b64decode(u.split(",")[1])))) for u in uris)
    assert np.corrcoef(left[:, :80].ravel(), right[:, :80].ravel())[0, 1] > 0.95
    assert json.dumps(pictures)


@pytest.mark.slow
def test_a_cluster_does_the_work_and_a_model_s_detection_joins_in(
    amdprog, archive, cluster, smoke_study
):
    before, model = cluster.scheduler.n_tasks, smoke_study / "models/model.safetensors"
    assert not amdprog(*SUGGEST, "--model", model, "--cluster", cluster.scheduler_address).failed
    assert (len(archive), queue().loc["MRN-late", "first_flagged"]) == (0, DAYS[2])
    assert cluster.scheduler.n_tasks >= before + len(EYES)
