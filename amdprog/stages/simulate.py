"""Write a simulated cohort as a clinic would hold it, with the truth in a folder apart."""

import datetime
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from amdprog.cohort.history import OTHER_EYE
from amdprog.files import atomic
from amdprog.params import OutcomeParams
from amdprog.runtime.parallel import in_parallel
from amdprog.scans.write import write_nrrd, write_vol
from amdprog.simulation.archive import History, damage, draw_history
from amdprog.simulation.clinic import Enrolment, Patient, enrol
from amdprog.simulation.eye import MONTHS, draw_eye
from amdprog.simulation.imaging import CLINICAL, COARSE, Protocol, acquire
from amdprog.study import ORACLE, SIMULATED, Study
from amdprog.tables import Row, write_table

_PROTOCOLS = {"coarse": COARSE, "clinical": CLINICAL}


def run(study: Study) -> None:
    settings = study.params.simulate
    clinic_rng, example_rng, eyes_rng = np.random.default_rng(study.params.seed).spawn(3)
    eyes = enrol(settings, clinic_rng)
    with atomic(study.root / SIMULATED) as folder:
        (folder / "scans").mkdir(parents=True)
        (folder / "truth").mkdir()
        protocol, outcome = _PROTOCOLS[settings.protocol], study.params.outcome
        follow = partial(_follow, protocol=protocol, outcome=outcome, folder=folder)
        tasks = list(zip(eyes, eyes_rng.spawn(len(eyes)), strict=True))
        visits, truths, courses = zip(*in_parallel(follow, tasks, "Simulating eyes"), strict=True)
        write_table(folder / "visits.csv", pd.concat(visits))
        write_table(folder / ORACLE.relative_to(SIMULATED), pd.concat(truths))
        write_table(folder / "truth/eyes.csv", pd.DataFrame(courses))
        _write_example(folder / "example.vol", example_rng)


def _follow(
    task: tuple[Enrolment, np.random.Generator],
    protocol: Protocol,
    outcome: OutcomeParams,
    folder: Path,
) -> tuple[pd.DataFrame, pd.DataFrame, Row]:
    """Scan one eye at each visit. Returns its rows of the visits table, oracle and true courses."""
    enrolment, rng = task
    patient, side, horizons = enrolment.patient, enrolment.side, outcome.months
    eye = draw_eye(rng, side=side, severity=enrolment.severity, clinical_risk=enrolment.risk)
    if enrolment.graded:
        history = History("usual", eye, patient.visits(eye.conversion_month))
    else:
        history = draw_history(eye, patient, rng.spawn(1)[0])
    eye = history.eye
    cumulative_hazard = eye.cumulative_hazard(outcome.event)
    name = f"{patient.name}-{side}"
    visits: list[Row] = []
    truths: list[Row] = []
    arrays = []
    for date, month in history.visits:
        shot = acquire(eye, month, protocol, rng, patient.scanner)
        path = f"scans/{name}-{date}.nrrd"
        scan = damage(shot.scan, rng) if date in history.damaged else shot.scan
        write_nrrd(folder / path, replace(scan, date=date))
        key = {"patient": patient.name, "eye": side, "date": date}
        diagnosis = eye.grade(month) if enrolment.graded else None
        visits.append(key | {"scan": path, "diagnosis": diagnosis} | _facts(patient, month))
        now, *ahead = np.interp(month + np.array(horizons), MONTHS, cumulative_hazard, right=np.nan)
        chances = zip(horizons[1:], -np.expm1(now - np.array(ahead)), strict=True)
        truths.append(
            key
            | {f"p_{months}m": chance for months, chance in chances}
            | {
                "event": outcome.event,
                "hazard_per_month": eye.hazard_per_month(month, outcome.event),
                "damaged": date in history.damaged,
            }
            | shot.measurements
        )
        arrays.append(shot.layers | {"pose": shot.pose, "lesions": shot.lesions})
    stacked: Row = {part: np.stack([visit[part] for visit in arrays]) for part in arrays[0]}
    np.savez_compressed(folder / f"truth/{name}.npz", **stacked)
    if patient.fellow_treated:
        visits.append(visits[0] | {"eye": OTHER_EYE[side], "scan": None, "diagnosis": "nAMD"})
    course = {
        "patient": patient.name,
        "eye": side,
        "graded": enrolment.graded,
        "kind": history.kind,
        "last_clear": history.last_clear,
        "first_converted": history.first_converted,
    }
    return pd.DataFrame(visits), pd.DataFrame(truths), course


def _facts(patient: Patient, month: float) -> Row:
    return {
        "age": int(patient.age + month / 12),
        "sex": patient.sex,
        "smoking": "yes" if patient.smokes else "no",
        "site": patient.site,
        "scanner": patient.scanner.name,
        "death_date": patient.death_date,
    }


def _write_example(path: Path, rng: np.random.Generator) -> None:
    """A full-size scan of an eye outside the cohort, to try `amdprog risk` on."""
    scan = acquire(draw_eye(rng, severity=0.8), 0.0, CLINICAL, rng).scan
    write_vol(path, replace(scan, date=datetime.date(2024, 1, 15)))
