"""Windows' rules, imposed on whichever system runs the tests."""

import io
import json
import ntpath
import os
import stat
import subprocess
import sys
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import pandas as pd
import psutil
import pytest

from amdprog import new_study
from amdprog.cli.terminal import print_in_any_encoding
from amdprog.cohort.index.rows import scan_cell
from amdprog.compare import queue
from amdprog.errors import InputError
from amdprog.files import atomic, remove, write_text
from amdprog.runtime.work import Work


@pytest.fixture
def read_only(monkeypatch):
    """Makes files that, as on Windows, can be neither deleted nor replaced."""

    def guarded(action):
        def call(*paths, **options):
            if os.access(paths[-1], os.F_OK, **options):
                mode = os.lstat(paths[-1], **options).st_mode
                if not mode & stat.S_IWRITE:
                    raise PermissionError(13, "Access is denied", str(paths[-1]))
            action(*paths, **options)

        return call

    def make(file):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("old")
        file.chmod(0o444)
        return file

    monkeypatch.setattr(os, "unlink", guarded(os.unlink))
    monkeypatch.setattr(os, "replace", guarded(os.replace))
    return make


def test_a_stage_replaces_the_outputs_that_dvc_protects(tmp_path, read_only):
    model = read_only(tmp_path / "model")
    with pytest.raises(PermissionError):
        model.unlink()
    os.link(model, cached := tmp_path / "cached")
    write_text(model, "new")
    assert (model.read_text(), cached.read_text()) == ("new", "old")

    read_only(tmp_path / "prepared/crops/a.npz")
    with atomic(tmp_path / "prepared") as scratch:
        write_text(scratch / "visits.csv", "new")
    assert [file.name for file in (tmp_path / "prepared").iterdir()] == ["visits.csv"]


@pytest.mark.parametrize("ignore_errors", [False, True])
def test_scratch_with_protected_crops_is_removed(tmp_path, read_only, ignore_errors):
    read_only(tmp_path / "scratch/crops/a.npz")
    for _ in range(2):
        remove(tmp_path / "scratch", ignore_errors=ignore_errors)
    assert not list(tmp_path.iterdir())


def test_protected_crops_are_pruned(tmp_path, read_only):
    for name in ("new/wanted.npz", "new/unused.npz", "old/unused.npz"):
        read_only(tmp_path / name)
    Work(tmp_path / "new", borrowed=False).prune([{"piece": "wanted"}])
    assert list(tmp_path.rglob("*.npz")) == [tmp_path / "new/wanted.npz"]


def test_a_file_in_use_stays_protected_and_the_rest_can_go(tmp_path, read_only, monkeypatch):
    used, unlink = read_only(tmp_path / "work/used"), os.unlink

    def unless_used(path, **options):
        if Path(path).name == "used":
            raise PermissionError(13, "It is being used by another process")
        unlink(path, **options)

    monkeypatch.setattr(os, "unlink", unless_used)
    with pytest.raises(PermissionError):
        remove(used.parent)
    read_only(tmp_path / "work/checkpoint")
    remove(used.parent, ignore_errors=True)
    assert list(used.parent.iterdir()) == [used]
    assert not used.stat().st_mode & stat.S_IWRITE


@pytest.mark.parametrize("encoding", ["cp932", "gbk", "cp949", "cp950", "ascii"])
def test_redirected_output_is_readable_in_any_code_page(monkeypatch, encoding):
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), encoding))
    print_in_any_encoding()
    print(json.dumps({"patient": "Müßig 𠮷"}, ensure_ascii=False), "−3 mm²", sep="\n", flush=True)
    print("250 µm", flush=True)
    patient, _, thickness = stream.buffer.getvalue().decode(encoding).splitlines()
    assert json.loads(patient) == {"patient": "Müßig 𠮷"}
    assert thickness == "250 um"


@pytest.mark.parametrize("scan", ["D:/scans/a.vol", "//server/oct/a.vol"])
def test_a_scan_on_another_drive_is_indexed_by_its_whole_path(monkeypatch, scan):
    class OnWindows(PureWindowsPath):
        def absolute(self):
            return self

    monkeypatch.setattr(os.path, "relpath", ntpath.relpath)
    assert scan_cell(OnWindows(scan), OnWindows("C:/study")) == scan


def test_a_study_takes_scans_on_any_one_drive(monkeypatch):
    class OnWindows(PureWindowsPath):
        def resolve(self):
            return self

    def folders(*scans):
        table = pd.DataFrame({"scan": scans, "layers": None})
        return new_study._folders(OnWindows("C:/visits.csv"), table, OnWindows("C:/study"))

    monkeypatch.setattr(new_study, "linked_folders", lambda *_: [])
    monkeypatch.setattr(new_study, "Path", OnWindows)
    monkeypatch.setattr(new_study, "os", SimpleNamespace(path=ntpath))
    assert folders("Z:/oct/1/a.vol", "Z:/oct/2/a.vol") == (OnWindows("Z:/oct"), [])
    with pytest.raises(InputError, match=r"several drives .*server.*Z:.*one drive"):
        folders("Z:/oct/a.vol", "//server/oct/b.vol")


def test_stopping_an_experiment_ends_its_stage(monkeypatch):
    class Manager(dict):
        def terminate(self, name, group):
            self[name].terminate()

    stage = [sys.executable, "-c", "import time; print(flush=True); time.sleep(20)"]
    dvc = [sys.executable, "-c", f"import subprocess; subprocess.run({stage!r})"]
    monkeypatch.setattr(queue, "sys", SimpleNamespace(platform="win32"))
    with subprocess.Popen(dvc, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        started = psutil.Process(process.pid).children(recursive=True)
        queue.end_with_stage(Manager(experiment=process), "experiment")
    _, alive = psutil.wait_procs(started, timeout=1)
    assert started
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)
