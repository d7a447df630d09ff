"""The table of `amdprog suggest`, as a grader filled it in, turned into a plain sheet of grades."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import pandas as pd

from amdprog.cohort import cells
from amdprog.cohort.dates import readings_of
from amdprog.cohort.index.excel import ExcelSpellings, as_utf8
from amdprog.cohort.index.rows import Cells
from amdprog.cohort.keys import look_alike_key
from amdprog.cohort.problems import Findings
from amdprog.cohort.queue import GRADED_DATES, KEY, SUGGESTED_DATES
from amdprog.cohort.sheet import FLAGGED_IN_QUEUE, LAST_GRADED
from amdprog.errors import InputError
from amdprog.scans.read import content_hash

_CANNOT_TELL = {*cells.UNKNOWN, "cannottell", "can'ttell", "can’ttell", "unsure", "ungradable"}


def is_queue(sheet: pd.DataFrame) -> bool:
    return any(name in sheet for name in SUGGESTED_DATES)


def as_grades(
    sheet: pd.DataFrame, scans: list[Cells], folder: Path, findings: Findings
) -> pd.DataFrame:
    """A row for each eye, in which only the grader's dates are grades.

    Args:
        scans: The table's rows, whose paths are relative to `folder`.
    """
    dates = sheet.reindex(columns=[*SUGGESTED_DATES, *GRADED_DATES], fill_value="")
    # The order of day and month shows in the cells that are the dates of scans.
    scanned = {scan["date"] for scan in scans}
    readings = ((cell, str(day)) for cell in dates.stack() for day in readings_of(cell).values())
    dates = dates.map(ExcelSpellings(pair for pair in readings if pair[1] in scanned).date)

    grades = dates[GRADED_DATES]
    unsure = grades.map(cells.plain_word).isin(_CANNOT_TELL).any(axis="columns")
    grades = grades.mask(unsure, "", axis="index")
    if "first_flagged" in sheet:
        flagged = dates["first_flagged"].map(lambda cell: "no" if cells.is_blank(cell) else "yes")
        grades[FLAGGED_IN_QUEUE] = flagged

    patients = _patients(sheet, scans, folder)
    # Where the first scan that could be read was wet, those before it must not count as dry.
    wet_at_first = (
        (grades["conversion_date"] == dates["first_flagged"])
        & ~dates["first_flagged"].map(cells.is_blank)
        & dates[["last_clear", LAST_GRADED]].map(cells.is_blank).all(axis="columns")
        & ("last_clear" in sheet)
    )
    for row in sheet.index[wet_at_first]:
        eye = patients[row], sheet["eye"][row]
        own = (scan["date"] for scan in scans if (scan["patient"], scan["eye"]) == eye)
        grades.loc[row, "conversion_date"] = min(
            filter(None, own), default=dates["first_flagged"][row]
        )
    is_graded = ~grades[GRADED_DATES].map(cells.is_blank).all(axis="columns")
    lost = (patients == "") & sheet.get("key", patients).ne("")
    for row in sheet.index[lost & is_graded]:
        findings.problem(
            row,
            "no scan in this folder fits its key, so its eye is unknown. Index the folder that "
            "`amdprog suggest` read, or fill in the patient.",
        )
    ours = [*SUGGESTED_DATES, "bscans", "note", "key"]
    sheet = sheet.drop(columns=ours, errors="ignore").assign(patient=patients, **grades)
    return sheet[(patients != "") | (is_graded & ~lost)]


def _patients(sheet: pd.DataFrame, scans: list[Cells], folder: Path) -> pd.Series:
    """The key decides, as the ID may be missing or changed by a spreadsheet."""
    on_day = defaultdict(list)
    for scan in scans:
        on_day[scan["date"]].append(scan)

    def patient_of(written: str, key: str) -> str:
        if not (named := KEY.fullmatch(key)):
            return written
        candidates = on_day[named["date"]]
        ids = {scan["patient"] for scan in candidates}
        if {one for one in ids if look_alike_key(one) == look_alike_key(written)} == {written}:
            return written  # This spares reading the scans.
        fitting = (scan for scan in candidates if _has_hash(scan, folder, named["hash"]))
        return next((scan["patient"] for scan in fitting), written)

    keys = sheet.get("key", [""] * len(sheet))
    return pd.Series(map(patient_of, sheet["patient"].map(as_utf8), keys), sheet.index, object)


def _has_hash(scan: Cells, folder: Path, start: str) -> bool:
    with suppress(InputError, OSError):
        series = dict.fromkeys([scan.get("series") or None, None])
        return any(content_hash(folder / scan["scan"], one).startswith(start) for one in series)
    return False
