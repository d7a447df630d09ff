"""amdprog works in a new environment outside the checkout, with only what it declares."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.studies import run

CHECKOUT = Path(__file__).parents[1]
# The user has activated no environment, and ours must lend theirs nothing.
OURS = Path(sys.executable).parent
BARE = {
    "PATH": os.pathsep.join(folder for folder in os.get_exec_path() if Path(folder) != OURS),
    "PYTHONPATH": "",
}


def wheel(folder):
    run(folder, sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", "dist", CHECKOUT)
    (built,) = folder.glob("dist/*.whl")
    return built


def git_url(folder):
    return f"git+{CHECKOUT.as_uri()}"


@pytest.fixture(params=[wheel, pytest.param(git_url, marks=pytest.mark.release)])
def installed(request, tmp_path):
    """The `bin` folder of a new environment, which is too large for pytest to keep."""
    source = request.param(tmp_path)
    run(tmp_path, sys.executable, "-m", "venv", "venv", **BARE)
    scripts, constraints = tmp_path / "venv/bin", CHECKOUT / "constraints.txt"
    run(tmp_path, scripts / "pip", "install", "--constraint", constraints, source, **BARE)
    yield scripts
    shutil.rmtree(scripts.parent)


@pytest.mark.release
def test_measure_on_a_real_scan(real_data, installed, tmp_path):
    command = "measure", real_data / "xml-exports/drusen", "--json"
    (item,) = json.loads(run(tmp_path, installed / "amdprog", *command, **BARE).stdout)
    assert item["measurements"]["thickness_centre_um"] == pytest.approx(329, abs=15)


@pytest.mark.slow
def test_init_repro_and_risk(installed, tmp_path):
    hint = run(tmp_path, installed / "amdprog", "init", "study", "--profile", "smoke", **BARE)
    steps = [line.strip() for line in hint.stdout.splitlines() if line.startswith("  ")]
    assert steps[-1] == "dvc repro"
    script = " && ".join([*steps, "python -c 'import amdprog; print(amdprog.__file__)'"])
    package = run(tmp_path, "bash", "-c", script, **BARE).stdout.splitlines()[-1]
    assert Path(package).resolve().is_relative_to(installed.parent.resolve())

    study = tmp_path / "study"
    command = "risk", "data/simulated/example.vol", "--json", "--report", "eye.html"
    (item,) = json.loads(run(study, installed / "amdprog", *command, **BARE).stdout)
    assert 0 < item["probability"]["12"] < 1
    assert "Risk of neovascular AMD" in (study / "eye.html").read_text(encoding="utf-8")
    assert (study / "reports/index.html").is_file()
