"""A built wheel works in a new environment outside the checkout, with only what it declares."""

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


@pytest.fixture
def installed(tmp_path):
    """The `bin` folder of a new environment, which is too large for pytest to keep."""
    run(tmp_path, sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", "dist", CHECKOUT)
    (wheel,) = tmp_path.glob("dist/*.whl")
    run(tmp_path, sys.executable, "-m", "venv", "venv", **BARE)
    scripts, constraints = tmp_path / "venv/bin", CHECKOUT / "constraints.txt"
    run(tmp_path, scripts / "pip", "install", "--constraint", constraints, wheel, **BARE)
    yield scripts
    shutil.rmtree(scripts.parent)


@pytest.mark.slow
def test_init_repro_and_risk_from_an_installed_wheel(installed, tmp_path):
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
