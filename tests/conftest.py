import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from filelock import FileLock
from hypothesis import settings

from tests.studies import ENVIRONMENT, run

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real scans, which belong to other people and are not in the repository."""
    if not os.environ.get("AMDPROG_REAL_DATA"):
        pytest.skip("AMDPROG_REAL_DATA does not name a folder of real scans")
    return Path(os.environ["AMDPROG_REAL_DATA"]).resolve()


@pytest.fixture(scope="session")
def smoke_study(tmp_path_factory, worker_id):
    """A smoke study after `dvc repro`, made once for all workers. Copy it before changing it."""
    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "smoke study"
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            run(folder.parent, "amdprog", "init", folder, "--profile", "smoke")
            run(folder, "dvc", "repro")
    return folder


class Outcome(NamedTuple):
    failed: bool
    out: str
    err: str


@pytest.fixture
def amdprog(capsys, monkeypatch, tmp_path):
    """Run the command line in this process, from an empty folder."""
    from amdprog.cli.app import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("AMDPROG_MODEL", raising=False)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["amdprog", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        code = stop.value.code
        return Outcome(bool(code), out, err + (code if isinstance(code, str) else ""))

    return call


def pytest_configure(config):
    # The other tests hold a CPU to its promises, such as that a run repeats to the byte.
    if config.option.markexpr != "gpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ENVIRONMENT["CUDA_VISIBLE_DEVICES"] = "-1"
    # Before torch is imported: workers that each take every core only slow one another.
    if "PYTEST_XDIST_WORKER" in os.environ:
        os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture
def edit_code(tmp_path_factory, monkeypatch):
    """Change a file in a copy of the package, from which kept work then takes its keys."""
    from amdprog.runtime import keys

    package = shutil.copytree(keys._PACKAGE, tmp_path_factory.mktemp("code") / "amdprog")
    monkeypatch.setattr(keys, "_PACKAGE", package)
    monkeypatch.setattr(keys, "code_digest", keys.code_digest.__wrapped__)
    return lambda name: (package / name).write_text((package / name).read_text() + "# changed\n")
