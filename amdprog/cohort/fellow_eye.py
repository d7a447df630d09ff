"""What was known of each eye, and so of the patient's other eye, on the day of each visit."""

import pandas as pd

from amdprog.cohort.sheet import EYE_DATES, KEYS, LAST
from amdprog.params import TableParams

OTHER_EYE = {"OD": "OS", "OS": "OD"}
STAGES = ("dry", "GA", "nAMD")


def stage_dates(rows: pd.DataFrame, settings: TableParams) -> pd.DataFrame:
    """For each patient and eye, the first day on which it is known to have had each of `STAGES`."""
    rows = rows.dropna(subset=KEYS)
    date, grade = rows["date"], rows["diagnosis"]
    namd = [date.where(grade == "nAMD"), rows["conversion_date"]]
    if settings.injection_without_namd != "censored":
        namd.append(rows["first_injection"])
    since = {
        "dry": date.where(grade.notna() | _graded_without_diagnosis(rows)),
        "GA": date.where(grade == "GA"),
        "nAMD": pd.concat(namd, axis=1).min(axis=1).astype(date.dtype),
    }
    return pd.DataFrame(since).groupby([rows["patient"], rows["eye"]]).min()


def of_each_row(eyes: pd.DataFrame, patient: pd.Series, eye: pd.Series) -> pd.DataFrame:
    return eyes.reindex(pd.MultiIndex.from_arrays([patient, eye])).set_axis(patient.index)


def fellow_eye(rows: pd.DataFrame, settings: TableParams) -> pd.Series:
    """For each row, the stage that the other eye had reached by that day, or None."""
    since = of_each_row(stage_dates(rows, settings), rows["patient"], rows["eye"].map(OTHER_EYE))
    stage = pd.Series([None] * len(rows), rows.index, dtype=object)
    for name in STAGES:
        stage[since[name] <= rows["date"]] = name
    return stage


def _graded_without_diagnosis(rows: pd.DataFrame) -> pd.Series:
    """The visits that count as graded because the sheet grades whole eyes.

    That must hold for every graded eye of a sheet or for none. Otherwise "dry" or a blank would
    tell the model whether the eye is going to convert.
    """
    eyes = [rows["patient"], rows["eye"]]
    followed = rows["graded"].eq("yes") | rows[LAST].notna()
    by_visit = (rows["diagnosis"].dropna() != "nAMD").any() and not followed.any()
    signs = followed | rows[["diagnosis", *EYE_DATES]].notna().any(axis="columns")
    graded = signs.groupby(eyes).transform("any")
    ungraded = rows["graded"].eq("no").groupby(eyes).transform("any")
    too_late = rows["date"] > rows[LAST].groupby(eyes).transform("first")
    return rows["grades_eyes"] & graded & ~ungraded & ~too_late & (not by_visit)
