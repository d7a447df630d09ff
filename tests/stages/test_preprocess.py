import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from joblib import parallel_config
from numpy.testing import assert_array_equal

import amdprog as package
from amdprog.errors import InputError
from amdprog.preprocessing import named_scan, prepare
from amdprog.preprocessing.study_data import retina_of
from amdprog.retina import prepare as preparing
from amdprog.retina.crop import Crop
from amdprog.retina.layers import Layers
from amdprog.retina.layers_file import save_layers
from amdprog.retina.signs import find_signs
from amdprog.runtime import work
from amdprog.scans.geometry import SPACING_COLUMNS
from amdprog.scans.read import content_hash, read_scan
from amdprog.scans.write import write_nrrd
from amdprog.stages import preprocess
from amdprog.study import EXCLUSIONS, PREPARED, WORK
from amdprog.tables import rows_of
from tests.preprocessing import spies
from tests.retina.phantoms import simulated_scan
from tests.stages import clinic
from tests.stages.clinic import (
    PARAMS,
    SCANS,
    change_scan,
    contents,
    copy_of,
    edit_sheet,
    study_at,
    visits_in,
    write_clinic,
)

opened, segmented = clinic.opened, spies.segmented
MODEL = Path(__file__).parents[1] / "predict/released/format-3.safetensors"
FINISHED = f"{WORK}/*/*/[!.]*[0-9a-f].json"
pytestmark = pytest.mark.usefixtures("opened")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    root = tmp_path_factory.mktemp("finished")
    write_clinic(root)
    with parallel_config(backend="sequential"):
        preprocess.run(study_at(root))
    return root


@pytest.fixture
def study(finished, tmp_path):
    """A study that has been preprocessed, and then moved."""
    return copy_of(finished, tmp_path / "study")


def metrics(study):
    return json.loads((study.root / "reports/preprocess.json").read_text())


def pieces(study):
    return set(study.root.glob(f"{WORK}/preprocess/*/*"))


def test_every_visit_has_its_row_and_every_scan_the_crop_that_risk_would_cut(study, finished):
    visits = visits_in(study, PREPARED)
    assert visits["status"].value_counts().to_dict() == {"no scan": 14, "ok": SCANS}
    assert metrics(study) == {"scans": SCANS, "failed": 0, "excluded": 0, "kept": 0}
    assert str(finished) not in (study.root / PREPARED / "visits.csv").read_text()

    visit, path = visits.loc["U1-1.nrrd"], study.root / "scans/U1-1.nrrd"
    prepared = preparing.prepare(path, study.params.crop)
    stored = Crop.load(study.root / PREPARED / "crops" / f"{visit['key']}.npz")
    assert_array_equal(stored.volume[study.params.crop.centre], prepared.crop.volume)
    assert (visit["hash"], visit["simulated"], visit["bscan_um"]) == (content_hash(path), True, 250)
    assert visit["drusen_volume_mm3"] == prepared.retina.measurements.drusen_volume_mm3
    assert visit["neovascular_signs_score"] == find_signs(read_scan(path)).score


@pytest.mark.parametrize("links", [True, False])
def test_a_second_run_opens_nothing_and_writes_the_same_bytes(study, opened, monkeypatch, links):
    def refuse(*_):
        raise OSError("no hard links here")

    before = contents(study.root / PREPARED)
    for file in (study.root / PREPARED).rglob("*.*"):
        file.chmod(0o444)
    if not links:
        monkeypatch.setattr(os, "link", refuse)
    preprocess.run(study)
    assert opened == []
    assert contents(study.root / PREPARED) == before


def test_only_new_and_changed_scans_are_redone_and_old_work_goes(study, opened):
    before, path = visits_in(study, PREPARED)["key"], study.root / "scans/U0-1.nrrd"
    stamp = path.stat().st_mtime_ns
    change_scan(study, path.name, lambda pixels: pixels[..., ::-1])
    os.utime(path, ns=(stamp, stamp))
    write_nrrd(study.root / "scans/new.nrrd", simulated_scan(9))
    edit_sheet(study, 8, scan="scans/new.nrrd")
    preprocess.run(study)
    assert sorted(opened) == ["U0-1.nrrd", "new.nrrd"]
    assert visits_in(study, PREPARED)["key"]["U0-1.nrrd"] != before["U0-1.nrrd"]
    assert len(pieces(study)) == 4 * len(contents(study.root / PREPARED / "crops"))


def test_new_settings_redo_everything(study, opened):
    study = study_at(study.root, crop=PARAMS["crop"] | {"below_bm_um": 100})
    before = set(visits_in(study, PREPARED)["key"].dropna())
    preprocess.run(study)
    assert len(opened) == SCANS
    assert before.isdisjoint(visits_in(study, PREPARED)["key"])
    assert len({piece.parent for piece in pieces(study)}) == 1


def test_a_queued_experiment_uses_the_studys_work_and_removes_none(
    study, opened, tmp_path, monkeypatch
):
    (study.root / "params.yaml").touch()
    before, queued = pieces(study), copy_of(study.root, tmp_path / "queued")
    shutil.rmtree(queued.root / WORK)
    monkeypatch.setenv("DVC_ROOT", str(study.root))
    preprocess.run(queued)
    assert opened == []
    assert contents(queued.root / PREPARED) == contents(study.root / PREPARED)

    edit_sheet(queued, 7, scan=None)
    preprocess.run(queued)
    preprocess.run(study_at(queued.root, crop=PARAMS["crop"] | {"below_bm_um": 100}))
    assert before < pieces(study)
    assert not (queued.root / WORK).exists()
    preprocess.run(study)
    assert pieces(study) == before


def test_work_that_another_run_holds_is_neither_removed_nor_entered(study):
    before = pieces(study)
    with ThreadPoolExecutor() as pool, work.Work.open(study, "preprocess"):
        preprocess.run(study_at(study.root, crop=PARAMS["crop"] | {"below_bm_um": 100}))
        assert before < pieces(study)
        second = pool.submit(reopen, study)
        assert not wait([second], timeout=0.3).done
    assert second.result() == {piece.parent for piece in before}


def reopen(study):
    with work.Work.open(study, "preprocess") as again:
        return {again.folder}


def test_only_a_change_to_its_own_code_redoes_everything(study, opened, segmented, edit_code):
    before = contents(study.root / PREPARED)
    edit_code("params/forecast.py")
    edit_code("training/loop.py")
    preprocess.run(study)
    assert opened == []
    edit_code("scans/formats/vol.py")
    preprocess.run(study)
    assert len(opened) == len(segmented) == SCANS
    after = contents(study.root / PREPARED)
    # The segmentations are named for the code that made them.
    assert sorted(after.values()) == sorted(before.values())
    assert {path.parts[0] for path in after.keys() ^ before.keys()} == {"segmentations"}


def test_a_pulled_study_whose_scans_lie_elsewhere_segments_nothing(study, segmented):
    before = contents(study.root / PREPARED)
    shutil.rmtree(study.root / WORK)
    (study.root / "scans").rename(study.root / "moved")
    sheet = study.root / "visits.csv"
    sheet.write_text(sheet.read_text().replace("scans/", "moved/"))
    preprocess.run(study_at(study.root, data=PARAMS["data"] | {"scans": "moved"}))
    assert (len(segmented), contents(study.root / PREPARED)) == (0, before)


def test_risk_in_a_study_reuses_its_segmentations(study, segmented, monkeypatch, tmp_path):
    def risks():
        table = package.risk(visits=study.root / "visits.csv", model=MODEL)
        return table + package.risk(study.root / "scans/U0-0.nrrd", model=MODEL)

    monkeypatch.chdir(tmp_path)
    outside = risks()
    assert len(segmented) == SCANS + 1
    (study.root / "params.yaml").write_text(json.dumps(PARAMS))
    monkeypatch.chdir(study.root)
    assert risks() == outside
    assert len(segmented) == SCANS + 1
    change_scan(study, "U0-0.nrrd", lambda pixels: pixels[..., ::-1])
    assert risks()[0].curve != outside[0].curve


def test_a_changed_layers_file_is_used(study, opened):
    retina = preparing.prepare(study.root / "scans/U0-0.nrrd", study.params.crop).retina
    layers, thickness_um = retina.layers, []
    edit_sheet(study, 0, layers="scans/mine.npz")
    for rows in (0, 1):
        mine = Layers(layers.ilm - rows, layers.rpe, layers.bm)
        save_layers(study.root / "scans/mine.npz", retina.scan, mine, retina.lesions)
        preprocess.run(study)
        thickness_um.append(visits_in(study, PREPARED)["retinal_thickness_um"]["U0-0.nrrd"])
    assert opened == ["U0-0.nrrd"] * 2
    assert thickness_um[1] - thickness_um[0] == pytest.approx(10, abs=0.1)


@pytest.mark.parametrize("suffix", ["npz", "json"])
def test_damaged_work_is_done_again(study, opened, suffix):
    before = contents(study.root / PREPARED)
    next((study.root / WORK).rglob(f"*.{suffix}")).write_bytes(b"")
    preprocess.run(study)
    assert len(opened) == 1
    assert contents(study.root / PREPARED) == before


def test_bad_scans_are_recorded_and_the_rest_go_on(study, opened, monkeypatch):
    def fragile(scan, **options):
        if scan.pixels.shape[2] == 95:
            raise ZeroDivisionError("a bug")
        return analyse(scan, **options)

    analyse = prepare.analyse
    monkeypatch.setattr(prepare, "analyse", fragile)
    study = study_at(study.root, preprocess={"max_failed": 3 / SCANS})
    change_scan(study, "U0-0.nrrd", np.zeros_like)
    change_scan(study, "U1-0.nrrd", lambda pixels: pixels[..., 1:])
    os.truncate(study.root / "scans/U2-0.nrrd", 2000)
    preprocess.run(study)
    failed = visits_in(study, PREPARED).query("status == 'failed'")
    blank, bug, truncated = failed["reason"]
    assert blank.startswith("failed the quality check")
    assert bug == "amdprog failed on this scan with a ZeroDivisionError. Please report this bug."
    assert "damaged" in truncated
    assert failed["key"].isna().all()
    assert metrics(study)["failed"] == 3
    assert str(study.root) not in (study.root / PREPARED / "visits.csv").read_text()

    opened.clear()
    preprocess.run(study)
    assert opened == ["U1-0.nrrd", "U2-0.nrrd"]


@pytest.mark.parametrize("error", [OSError(5, "Input/output error"), MemoryError()])
def test_a_fault_of_the_computer_fails_the_stage_so_that_dvc_tries_again(
    study, opened, monkeypatch, error
):
    def unlucky(path, **options):
        if path.name == "U1-0.nrrd":
            raise error
        return read(path, **options)

    for name in ("U0-0.nrrd", "U1-0.nrrd"):
        change_scan(study, name, lambda pixels: pixels[..., ::-1])
    with monkeypatch.context() as patch:
        read = named_scan.read_scan
        patch.setattr(named_scan, "read_scan", unlucky)
        with pytest.raises(
            InputError, match=r"1 scan could not be opened.\n  U1-0.nrrd: (it|there)"
        ):
            preprocess.run(study)
    opened.clear()
    preprocess.run(study)
    assert (opened, metrics(study)["failed"]) == (["U1-0.nrrd"], 0)


def test_a_study_can_overrule_spacing_and_declare_its_scans_simulated(study):
    path = study.root / "scans/U0-0.nrrd"
    scan, before = read_scan(path), visits_in(study, PREPARED).loc[path.name]
    wrong = replace(scan.spacing, axial_um=1.2 * scan.spacing.axial_um)
    write_nrrd(path, replace(scan, spacing=wrong, simulated=False))
    edit_sheet(study, 0, **{name: getattr(scan.spacing, name) for name in SPACING_COLUMNS})
    preprocess.run(study)
    after = visits_in(study, PREPARED).loc[path.name]
    assert (after["axial_um"], after["simulated"]) == (pytest.approx(wrong.axial_um), False)
    preprocess.run(study_at(study.root, table={"overrule_spacing": True, "simulated": True}))
    after = visits_in(study, PREPARED).loc[path.name]
    assert (after["key"], after["simulated"]) == (before["key"], True)


def test_too_many_failures_stop_the_stage_with_reasons_and_a_page(study):
    shutil.rmtree(study.root / PREPARED)
    change_scan(study, "U0-0.nrrd", np.zeros_like)
    change_scan(study, "U1-0.nrrd", lambda pixels: pixels[:8])
    change_scan(study, "U2-0.nrrd", lambda pixels: pixels[:9])
    with pytest.raises(
        InputError, match=r"(?s)3 of 8 scans failed.*20%.*2 like: the field.*1 like"
    ):
        preprocess.run(study)
    assert not (study.root / PREPARED).exists()
    page = (study.root / "reports/quality.html").read_text()
    assert content_hash(study.root / "scans/U1-0.nrrd") in page
    assert "<img" in page


def test_a_full_disk_stops_the_stage_rather_than_failing_a_scan(study, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(Crop, "save", full)
    change_scan(study, "U0-0.nrrd", lambda pixels: pixels[::-1])
    with pytest.raises(OSError, match="No space"):
        preprocess.run(study)


def test_a_listed_scan_is_excluded_and_an_unknown_hash_is_pointed_out(study, capsys):
    listed = content_hash(study.root / "scans/G0-1.nrrd").upper()
    text = f"\ufeff# blinked\r\n\r\n {listed}  # motion\r\n{'0' * 64}"
    (study.root / EXCLUSIONS).write_text(text, encoding="utf-8")
    preprocess.run(study)
    assert visits_in(study, PREPARED).loc["G0-1.nrrd", "status"] == "excluded"
    assert len(contents(study.root / PREPARED / "crops")) == SCANS - 1
    assert metrics(study) == {"scans": SCANS, "failed": 0, "excluded": 1, "kept": 0}
    assert f"no scan has the hash {'0' * 64}" in capsys.readouterr().err


def test_a_grader_keeps_a_refused_scan_but_not_a_blank_one(study, capsys, monkeypatch):
    change_scan(study, "G0-1.nrrd", lambda pixels: pixels * (np.arange(17) != 6)[:, None, None])
    change_scan(study, "U0-1.nrrd", np.zeros_like)
    study = study_at(study.root, preprocess={"max_failed": 0.5})
    paths = [study.root / "scans" / name for name in ("G0-1.nrrd", "U0-1.nrrd")]
    preprocess.run(study)
    assert metrics(study)["failed"] == 2

    (study.root / EXCLUSIONS).write_text("".join(f"Keep  {content_hash(p)}\n" for p in paths))
    preprocess.run(study)
    assert metrics(study) == {"scans": SCANS, "failed": 1, "excluded": 0, "kept": 1}
    assert "U0-1.nrrd cannot be kept" in capsys.readouterr().err
    visit = visits_in(study, PREPARED).query("kept").iloc[0]
    assert (visit.name, visit["status"]) == ("G0-1.nrrd", "ok")
    assert "kept by a grader, although a blink or a shadow hides B-scan 7" in visit["notes"]

    assert not package.measure(paths[0])[0].quality.passed
    (study.root / "params.yaml").touch()
    monkeypatch.chdir(study.root)
    (measured,), (risk,) = package.measure(paths[0]), package.risk(paths[0], model=MODEL)
    assert measured.quality == risk.quality
    assert risk.quality.kept
    assert measured.measurements.drusen_volume_mm3 == visit["drusen_volume_mm3"]
    (row,) = rows_of(visits_in(study, PREPARED).query("kept").assign(scan=visit.name))
    assert retina_of(row, study).scan.pixels[6].any()

    (study.root / EXCLUSIONS).unlink()
    preprocess.run(study)
    assert (metrics(study)["failed"], metrics(study)["kept"]) == (2, 0)


def test_a_scan_cannot_be_both_kept_and_excluded(study):
    (study.root / EXCLUSIONS).write_text(f"keep {'ab' * 32}\n{'ab' * 32}\n")
    with pytest.raises(InputError, match="line 2 is both kept and excluded"):
        preprocess.run(study)


def test_excluding_one_series_of_a_file_leaves_the_others_in(study):
    path = study.root / "scans/G0-1.nrrd"
    assert len({content_hash(path, series) for series in (None, "1", "2")}) == 3
    edit_sheet(study, 0, series="1")
    preprocess.run(study)
    visit = visits_in(study, PREPARED).query("series == '1'").iloc[0]
    assert visit["hash"] == content_hash(study.root / "scans" / visit.name, "1")


@pytest.mark.parametrize("line", ["scans/U0-0.nrrd", "ab" * 31, "ab" * 32 + " blinked"])
def test_a_malformed_exclusion_is_an_error(study, line):
    (study.root / EXCLUSIONS).write_text(f"# first\n{line}\n")
    with pytest.raises(InputError, match=r"exclusions\.txt: line 2 is not a content hash"):
        preprocess.run(study)


def test_excluding_every_scan_is_an_error(study):
    (study.root / EXCLUSIONS).write_text("\n".join(visits_in(study, PREPARED)["hash"].dropna()))
    with pytest.raises(InputError, match="no scan to prepare"):
        preprocess.run(study)


def test_the_cohort_is_checked_first(study, opened):
    edit_sheet(study, 0, scan="scans/absent.nrrd")
    with pytest.raises(InputError, match=r"absent\.nrrd"):
        preprocess.run(study)
    assert opened == []


def test_a_scan_that_dvc_would_not_watch_is_refused(study):
    shutil.copy(study.root / "scans/U0-0.nrrd", study.root / "scans-old.nrrd")
    edit_sheet(study, 0, scan="scans/../scans-old.nrrd")
    with pytest.raises(InputError, match=r"outside .*row 2: .*scans-old\.nrrd.*Set data\.scans"):
        preprocess.run(study)


def test_layers_may_lie_in_any_folder_that_dvc_watches(study, amdprog, tmp_path, opened):
    retina = preparing.prepare(study.root / "scans/U0-0.nrrd", study.params.crop).retina
    save_layers(tmp_path / "corrected/mine.npz", retina.scan, retina.layers, retina.lesions)
    amdprog("init", "before", "--profile=smoke", "--visits", study.root / "visits.csv")
    edit_sheet(study, 0, layers=str(tmp_path / "corrected/mine.npz"))
    amdprog("init", "after", "--profile=smoke", "--visits", study.root / "visits.csv")
    shutil.copy("before/dvc.yaml", study.root)
    with pytest.raises(InputError, match=r"row 2: .*mine\.npz.*Add their folder to the `deps`"):
        preprocess.run(study)
    shutil.copy("after/dvc.yaml", study.root)
    preprocess.run(study)
    assert opened == ["U0-0.nrrd"]


def test_the_scans_folder_may_be_a_link(study, tmp_path, opened):
    (study.root / "scans").rename(tmp_path / "archive")
    (study.root / "scans").symlink_to(tmp_path / "archive")
    preprocess.run(study)
    assert opened == []


@pytest.mark.slow
def test_a_killed_run_on_all_cores_resumes_to_the_same_outputs(study, finished, opened):
    shutil.rmtree(study.root / WORK)
    shutil.rmtree(study.root / PREPARED)
    (study.root / "params.yaml").write_text(json.dumps(PARAMS))
    command = [sys.executable, "-m", "amdprog", "preprocess"]
    with subprocess.Popen(command, cwd=study.root, start_new_session=True) as process:
        while process.poll() is None and not any(study.root.glob(FINISHED)):
            time.sleep(0.002)
        os.killpg(process.pid, signal.SIGKILL)
    done = len(list(study.root.glob(FINISHED)))
    preprocess.run(study)
    assert done > 0
    assert len(opened) == SCANS - done
    assert contents(study.root / PREPARED) == contents(finished / PREPARED)
    assert not list(study.root.rglob(".partial*"))
