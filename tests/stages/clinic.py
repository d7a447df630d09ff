"""A tiny study of simulated scans, for the stages that read scans."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config

from amdprog.cohort.sheet import KEYS
from amdprog.params import Params
from amdprog.preprocessing import worst_scans
from amdprog.preprocessing.named_scan import NamedScan
from amdprog.scans.read import read_scan
from amdprog.scans.write import write_nrrd
from amdprog.simulation.eye import draw_eye
from amdprog.simulation.imaging import COARSE, acquire
from amdprog.study import PREPARED, Study
from amdprog.tables import read_table

PARAMS = {
    "data": {"visits": "visits.csv", "scans": "scans"},
    "split": {"folds": 2, "min_pretrain_patients": 3},
    "crop": {"bscans": 4, "rows": 16, "ascans": 16},
}
SCANS = 8


def write_clinic(root):
    """Ungraded patients U0 to U2 with two scans each, and eight graded ones with two in all."""
    (root / "scans").mkdir(parents=True)
    rng = np.random.default_rng(0)
    rows = []
    for patient in ["U0", "U1", "U2", *(f"G{number}" for number in range(8))]:
        eye = draw_eye(rng)
        last = "nAMD" if int(patient[1]) % 2 else "iAMD"
        for visit, (date, diagnosis) in enumerate([("2020-01-15", "iAMD"), ("2020-07-15", last)]):
            row = {"patient": patient, "eye": "OD", "date": date}
            if patient.startswith("G"):
                row["diagnosis"] = diagnosis
            if patient.startswith("U") or patient == "G0":
                row["scan"] = f"scans/{patient}-{visit}.nrrd"
                write_nrrd(root / row["scan"], acquire(eye, 6 * visit, COARSE, rng).scan)
            rows.append(row)
    pd.DataFrame(rows).to_csv(root / "visits.csv", index=False)


def study_at(root, **sections):
    return Study(root, Params.model_validate(PARAMS | sections))


def copy_of(root, place):
    return study_at(shutil.copytree(root, place))


def edit_sheet(study, row, **cells):
    """`row` counts from 0, under the header."""
    sheet = pd.read_csv(study.root / "visits.csv", dtype=object)
    for column, value in cells.items():
        sheet.loc[row, column] = value
    sheet.to_csv(study.root / "visits.csv", index=False)


def change_scan(study, name, change):
    scan = read_scan(study.root / "scans" / name)
    write_nrrd(study.root / "scans" / name, replace(scan, pixels=change(scan.pixels)))


def visits_in(study, folder):
    """With each visit's row in the sheet, and by its scan."""
    prepared, rows = (
        read_table(study.root / PREPARED / name) for name in ("visits.csv", "rows.csv")
    )
    names = rows.assign(scan=prepared["scan"])
    visits = read_table(study.root / folder / "visits.csv").drop(columns="scan", errors="ignore")
    return visits.merge(names, on=KEYS).set_index("scan", drop=False)


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture
def opened(monkeypatch):
    """The names of the scans that a stage has read. It runs in this process, and draws only
    the scans that failed."""
    names, read = [], NamedScan.read
    monkeypatch.setattr(NamedScan, "read", lambda scan: names.append(scan.name) or read(scan))
    for kind in ("lowest quality", "weakest alignment"):
        monkeypatch.setitem(worst_scans._PICTURED, kind, 0)
    with parallel_config(backend="sequential"):
        yield names
