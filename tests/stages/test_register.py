import json
import re
import shutil

import numpy as np
import pytest
from joblib import parallel_config
from numpy.testing import assert_array_equal

from amdprog.errors import InputError
from amdprog.preprocessing import worst_scans
from amdprog.preprocessing.alignment import TRANSFORM_COLUMNS, align_runs
from amdprog.preprocessing.study_data import pretraining_visits
from amdprog.retina import registration
from amdprog.retina.crop import Crop, crop
from amdprog.retina.enface import en_face
from amdprog.retina.prepare import prepare
from amdprog.scans.read import content_hash
from amdprog.scans.write import write_nrrd
from amdprog.simulation.eye import draw_eye
from amdprog.simulation.imaging import COARSE, acquire
from amdprog.stages import preprocess, register
from amdprog.study import PREPARED, REGISTERED, WORK
from amdprog.tables import rows_of
from tests.preprocessing import spies
from tests.reporting.browser import open_page
from tests.retina.phantoms import simulated_scan
from tests.stages import clinic
from tests.stages.clinic import change_scan, contents, edit_sheet, study_at, visits_in

opened, segmented = clinic.opened, spies.segmented
pytestmark = pytest.mark.usefixtures("opened")


def run_both(study):
    preprocess.run(study)
    register.run(study)
    return visits_in(study, REGISTERED)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    root = tmp_path_factory.mktemp("finished")
    clinic.write_clinic(root)
    with parallel_config(backend="sequential"):
        run_both(study_at(root))
    return root


@pytest.fixture
def study(finished, tmp_path):
    return clinic.copy_of(finished, tmp_path / "study")


def test_pretraining_eyes_are_cropped_where_their_first_visit_was(study):
    visits = visits_in(study, REGISTERED)
    assert list(visits["patient"]) == ["U0", "U0", "U1", "U1", "U2", "U2"]
    assert visits["aligned"].all()
    assert visits["role"].str.startswith("pretrain").all()
    assert visits["key"]["U0-0.nrrd"] == visits_in(study, PREPARED)["key"]["U0-0.nrrd"]
    metrics = json.loads((study.root / "reports/register.json").read_text())
    assert metrics == {"eyes": 3, "scans": 6, "not_aligned": 0}

    settings = study.params.crop
    first, later = (prepare(study.root / f"scans/U1-{n}.nrrd", settings).retina for n in (0, 1))
    transform = registration.register(en_face(first), en_face(later)).transform
    visit = visits.loc["U1-1.nrrd"]
    stored = Crop.load(study.root / REGISTERED / "crops" / f"{visit['key']}.npz")
    assert_array_equal(
        stored.volume, crop(later, settings, margin=True, transform=transform).volume
    )
    assert list(visit[list(TRANSFORM_COLUMNS)]) == list(transform.ravel())
    assert visit["key"] != visits_in(study, PREPARED)["key"]["U1-1.nrrd"]


def test_outputs_are_the_same_from_kept_work_and_from_none(study, opened):
    before = contents(study.root / REGISTERED)
    register.run(study)
    assert opened == []
    assert contents(study.root / REGISTERED) == before
    shutil.rmtree(study.root / WORK)
    register.run(study)
    assert contents(study.root / REGISTERED) == before


def test_no_scan_is_segmented_again_unless_the_study_has_no_segmentations(study, segmented):
    before = contents(study.root / REGISTERED)
    shutil.rmtree(study.root / WORK)
    register.run(study)
    assert (len(segmented), contents(study.root / REGISTERED)) == (0, before)
    shutil.rmtree(study.root / WORK)
    shutil.rmtree(study.root / PREPARED / "segmentations")
    register.run(study)
    assert segmented
    assert contents(study.root / REGISTERED) == before


def test_runs_are_aligned_to_their_first_visit_without_segmenting(study, segmented, tmp_path):
    shutil.rmtree(study.root / WORK)
    first, later = rows_of(pretraining_visits(study).query("patient == 'U1'"))
    forwards, backwards = align_runs(study, [[first, later], [later, first]], tmp_path, "")
    keys = visits_in(study, REGISTERED).query("patient == 'U1'")["key"]
    registered = [study.root / REGISTERED / f"crops/{key}.npz" for key in keys]
    assert [file.read_bytes() for file in forwards] == [file.read_bytes() for file in registered]
    prepared = Crop.load(study.root / PREPARED / f"crops/{later['key']}.npz")
    assert_array_equal(Crop.load(backwards[0]).volume, prepared.volume)
    assert not np.array_equal(Crop.load(backwards[1]).volume, Crop.load(forwards[0]).volume)
    assert not segmented
    assert not (study.root / WORK).exists()


def test_a_scan_of_another_eye_is_kept_out_and_shown(study, opened):
    write_nrrd(study.root / "scans/stranger.nrrd", simulated_scan(9))
    edit_sheet(study, 22, patient="U1", eye="OD", date="2021-01-15", scan="scans/stranger.nrrd")
    visits = run_both(study)
    assert set(opened) == {"U1-0.nrrd", "stranger.nrrd"}
    assert list(visits.index[~visits["aligned"]]) == ["stranger.nrrd"]
    assert list(visits.index[visits["key"].isna()]) == ["stranger.nrrd"]
    page = (study.root / "reports/quality.html").read_text()
    assert visits["hash"]["stranger.nrrd"] in page
    assert "another eye" in page
    assert 'alt="After registration"' in page


def test_the_page_pictures_a_bounded_number_of_the_lowest_scores(study, monkeypatch):
    monkeypatch.setitem(worst_scans._PICTURED, "lowest quality", 3)
    register.run(study)
    rows = re.findall(r'<article id="row-(\d+)"', (study.root / "reports/quality.html").read_text())
    worst = visits_in(study, PREPARED).nsmallest(3, "quality_score")
    assert list(map(int, rows)) == list(worst["row"])


def test_when_the_first_visit_fails_the_next_takes_its_place(study):
    change_scan(study, "U0-0.nrrd", np.zeros_like)
    visits = run_both(study)
    assert "U0-0.nrrd" not in visits.index
    assert visits["key"]["U0-1.nrrd"] == visits_in(study, PREPARED)["key"]["U0-1.nrrd"]


def test_an_unexpected_error_is_recorded_and_tried_again_next_time(study, monkeypatch):
    shutil.rmtree(study.root / WORK)
    with monkeypatch.context() as patch:
        patch.setattr("amdprog.preprocessing.alignment.register", lambda *_, **__: 1 / 0)
        register.run(study)
    visits = visits_in(study, REGISTERED)
    assert list(visits["aligned"]) == [True, False] * 3
    assert "with a ZeroDivisionError" in visits["reason"]["U0-1.nrrd"]
    register.run(study)
    assert visits_in(study, REGISTERED)["aligned"].all()


def test_a_scan_that_changed_since_preprocess_stops_the_stage(study):
    shutil.rmtree(study.root / WORK)
    change_scan(study, "U0-1.nrrd", lambda pixels: pixels[::-1])
    with pytest.raises(InputError, match=r"U0-1\.nrrd: changed.*amdprog preprocess"):
        register.run(study)


def test_without_prepared_data_it_names_the_stage_to_run(tmp_path):
    with pytest.raises(InputError, match="`amdprog preprocess` first"):
        register.run(study_at(tmp_path))


@pytest.mark.slow
def test_the_page_opens_offline_with_the_worst_first_and_no_patients_name(study):
    name = "<img src=x onerror=alert(1)>"
    for row in (0, 1):
        edit_sheet(study, row, patient=name)
    change_scan(study, "G0-1.nrrd", np.zeros_like)
    write_nrrd(study.root / "scans/U0-1.nrrd", simulated_scan(9))
    run_both(study)
    with open_page(study.root / "reports/quality.html") as page:
        assert page.locator("h3 .tag").all_inner_texts() == ["failed", "not aligned"]
        assert "onerror" not in page.content()
        assert "Simulated data" in page.locator(".banner").inner_text()
        assert page.locator("article").nth(1).locator("figure").count() == 8
        assert page.locator("polyline").last.is_visible()
        page.get_by_label("Layers").first.uncheck()
        assert not page.locator("polyline").last.is_visible()


def test_a_first_visit_of_another_eye_is_the_one_that_is_left_out(study, opened):
    eye, rng = draw_eye(np.random.default_rng(5)), np.random.default_rng(6)
    for name, month in (("U0-1.nrrd", 0), ("third.nrrd", 3)):
        write_nrrd(study.root / "scans" / name, acquire(eye, month, COARSE, rng).scan)
    clinic.edit_sheet(study, 99, patient="U0", eye="OD", date="2020-10-15", scan="scans/third.nrrd")
    (study.root / "exclusions.txt").write_text(content_hash(study.root / "scans/G0-1.nrrd"))
    preprocess.run(study)
    register.run(study)
    visits = visits_in(study, REGISTERED).query("patient == 'U0'")
    assert (list(visits["aligned"]), visits["reference"].idxmax()) == (
        [False, True, True],
        "U0-1.nrrd",
    )
    page = (study.root / "reports/quality.html").read_text()
    assert re.findall(r'<article id="row-(\d+)"', page) == ["2"]
    assert re.search(r"Weakest check: [^<]+ passes", page)
    assert re.search(r">9</td>.*\n.*>excluded<", page)
