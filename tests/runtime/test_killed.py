"""A run that is killed leaves no worker and no patient's data behind."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil
import pytest

from amdprog.runtime.scratch import scratch_folder

RUN = """
import time
from amdprog.runtime import parallel
from amdprog.runtime.scratch import scratch_folder

def work(_):
    with scratch_folder() as folder:
        (folder / "scan.vol").touch()
        time.sleep(600)

parallel.cpu_count = lambda: 2
list({call})
"""
CALLS = {
    "map(work, [0])": 1,
    "parallel.ahead(work, [0], '', at_once=True)": 1,
    "parallel.streamed(work, [0, 1], '')": 2,
}


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    raise AssertionError("it never happened")


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such signals")
@pytest.mark.parametrize(
    ("send", "name"), [("kill", "SIGTERM"), ("kill", "SIGKILL"), ("killpg", "SIGKILL")]
)
@pytest.mark.parametrize("call", CALLS)
def test_nothing_outlives_a_killed_run(tmp_path, call, send, name):
    command = [sys.executable, "-c", RUN.format(call=call)]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with psutil.Popen(
        command, env=environment, start_new_session=True, stderr=subprocess.DEVNULL
    ) as run:
        try:
            wait_until(lambda: len(list(tmp_path.rglob("scan.vol"))) == CALLS[call])
        finally:
            children = run.children(recursive=True)
            getattr(os, send)(run.pid, getattr(signal, name))
        try:
            wait_until(lambda: all(map(has_ended, children)))
        finally:
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.kill()
    assert not list(tmp_path.glob("amdprog-*"))


def test_the_next_run_removes_what_a_power_cut_left_and_nothing_in_use(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (abandoned := tmp_path / "amdprog-1/files").mkdir(parents=True)
    (abandoned / "scan.vol").touch()
    with scratch_folder() as first, scratch_folder() as second:
        assert set(tmp_path.iterdir()) == {first.parent, second.parent}
    assert not any(tmp_path.iterdir())
