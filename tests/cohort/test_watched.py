import os
import subprocess
import sys

import pytest
from ruamel.yaml import YAML

from amdprog.cohort.paths import dvc_problems
from amdprog.cohort.visits import read_visits
from amdprog.new_study import create_study
from amdprog.params import TableParams
from amdprog.study import Study, read_params
from tests.cohort.sheets import HEADER, write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Needs links and any file name")
SCANS = {"P1": "A/1.vol", "P2": "B/2.vol", "P3": "B/3.vol", "QZ4": "A/QZ4/4.vol"}


@pytest.fixture
def visits(tmp_path):
    for folder in ("exports/A", "share/B", "archive/QZ4/oct"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "exports/B").symlink_to("../share/B")
    (tmp_path / "exports/A/QZ4").symlink_to("../../archive/QZ4/oct")
    for scan in SCANS.values():
        (tmp_path / "exports" / scan).write_text(scan)
    return write(tmp_path, HEADER, *(f"{p},OD,2020-01-15,exports/{s}," for p, s in SCANS.items()))


def test_dvc_sees_a_scan_change_behind_a_link_and_git_sees_no_patient(tmp_path, visits):
    root = tmp_path / "study"
    assert create_study(root, "smoke", visits, TableParams()) == []
    assert "QZ4" not in (root / "dvc.yaml").read_text()
    deps = YAML().load(root / "dvc.yaml")["stages"]["preprocess"]["deps"]
    YAML().dump({"stages": {"copy": {"cmd": "echo >> runs", "deps": deps}}}, root / "dvc.yaml")
    for scan in ("P1", "P2", "QZ4"):
        (tmp_path / "exports" / SCANS[scan]).write_text("corrected")
        subprocess.run([sys.executable, "-m", "dvc", "repro", "-q"], cwd=root, check=True)
    assert (root / "runs").read_text() == "\n" * 3


def test_what_dvc_would_miss_or_stop_at_is_named(tmp_path, visits):
    create_study(root := tmp_path / "study", "smoke", visits, TableParams())
    (tmp_path / "exports/A/report.pdf").symlink_to("gone.pdf")
    (tmp_path / "share/B" / os.fsdecode(b"M\xe4nn.txt")).touch()
    (tmp_path / "newer").mkdir()
    (tmp_path / "exports/C").symlink_to("../newer")
    visits.write_text(visits.read_text() + "P5,OD,2020-01-15,exports/C/5.vol,\n")
    study = Study(root, read_params(root / "params.yaml"))
    link, dead, name = map(str, dvc_problems(read_visits(visits, TableParams()), study))
    assert link.startswith(f"row 6: {tmp_path}/exports/C is a link")
    assert "report.pdf would stop `dvc repro`, as it is a link to nothing" in dead
    assert r"M\xe4nn.txt would stop" in name
