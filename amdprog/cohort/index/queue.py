"""The table of `amdprog suggest`, as a grader filled it in, turned into a plain sheet of grades."""

from collections import defaultdict
from contextlib import suppress
from operator import itemgetter
from pathlib import Path

import pandas as pd

from amdprog.cohort import cells
from amdprog.cohort.dates import readings_of
from amdprog.cohort.index.excel import ExcelSpellings, as_utf8
from amdprog.cohort.index.rows import Cells, scan_id, visit_id
from amdprog.cohort.keys import look_alike_key
from amdprog.cohort.problems import Findings
from amdprog.cohort.queue import GRADED_DATES, KEY, SUGGESTED_DATES, key_of
from amdprog.cohort.sheet import FLAGGED_IN_QUEUE, LAST_GRADED
from amdprog.errors import InputError
from amdprog.scans.read import content_hash

_CANNOT_TELL = {*cells.UNKNOWN, "cannottell", "can'ttell", "can’ttell", "unsure", "ungradable"}


def is_queue(sheet: pd.DataFrame) -> bool:
    return "first_flagged" in sheet and "date" not in sheet


def as_grades(
    sheet: pd.DataFrame, scans: list[Cells], folder: Path, findings: Findings
) -> pd.DataFrame:
    """A row for each eye, in which only the grader's dates are grades.

    Args:
        scans: The table's rows, whose paths are relative to `folder`.
    """
    dates, owners = _dates(sheet, scans), _Owners(scans, folder)
    unsure = dates[GRADED_DATES].map(cells.plain_word).isin(_CANNOT_TELL).any(axis="columns")
    grades = dates[GRADED_DATES].mask(unsure, "", axis="index")
    is_graded, is_flagged = grades.ne("").any(axis="columns"), dates["first_flagged"] != ""
    keys = sheet.get("key", pd.Series("", sheet.index))
    found = map(owners.patient, sheet["patient"].map(as_utf8), sheet["eye"], keys, is_graded)
    patients = pd.Series(found, sheet.index, object)

    # Where the first scan that could be read was wet, those before it must not count as dry.
    confirmed = is_flagged & (grades["conversion_date"] == dates["first_flagged"])
    no_clear = dates[["last_clear", LAST_GRADED]].eq("").all(axis="columns")
    for row in sheet.index[confirmed & no_clear & ("last_clear" in sheet)]:
        if day := owners.first_day(patients[row], sheet["eye"][row]):
            grades.loc[row, "conversion_date"] = day

    lost = (patients == "") & (keys != "")
    for row in sheet.index[lost & is_graded]:
        findings.problem(
            row,
            "no scan in this folder fits its key, so its eye is unknown. Index the folder that "
            "`amdprog suggest` read, or fill in the patient.",
        )
    ours = [*SUGGESTED_DATES, "bscans", "note", "key"]
    sheet = sheet.drop(columns=ours, errors="ignore").assign(patient=patients, **grades)
    sheet[FLAGGED_IN_QUEUE] = is_flagged.map({True: "yes", False: "no"})
    return sheet[(patients != "") | (is_graded & ~lost)]


def _dates(sheet: pd.DataFrame, scans: list[Cells]) -> pd.DataFrame:
    """The order of day and month shows in the cells that are the dates of scans."""
    dates = sheet.reindex(columns=[*SUGGESTED_DATES, *GRADED_DATES], fill_value="")
    scanned = {scan["date"] for scan in scans}
    readings = ((cell, str(day)) for cell in dates.stack() for day in readings_of(cell).values())
    spellings = ExcelSpellings(pair for pair in readings if pair[1] in scanned)
    return dates.map(lambda cell: "" if cells.is_blank(cell) else spellings.date(cell))


class _Owners:
    """Finds the patient of a row by its key, reading as few scans as it can."""

    def __init__(self, scans: list[Cells], folder: Path) -> None:
        self._folder = folder
        self._hashes: dict[tuple[str, ...], list[str]] = {}
        self._first_days: dict[tuple[str, str], str] = {}
        self._on_day = defaultdict(list)
        for scan in sorted(filter(visit_id, scans), key=itemgetter("date")):
            self._first_days.setdefault((scan["patient"], scan["eye"]), scan["date"])
            self._on_day[scan["date"]].append(scan)

    def first_day(self, patient: str, eye: str) -> str | None:
        return self._first_days.get((patient, eye))

    def patient(self, written: str, eye: str, key: str, is_graded: bool) -> str:
        """The key decides, as the ID may be missing or changed by a spreadsheet."""
        if not (named := KEY.fullmatch(key)):
            return written
        scans = self._on_day[day := named["date"]]
        ids = {scan["patient"] for scan in scans}
        if {one for one in ids if look_alike_key(one) == look_alike_key(written)} == {written}:
            return written
        # A key is nearly always that of the eye's first scan.
        firsts = [s for s in scans if s["eye"] == eye and self.first_day(s["patient"], eye) == day]
        if len(firsts) == 1 and not is_graded:
            return firsts[0]["patient"]
        renamed = set()
        for scan in [*firsts, *scans]:
            for own in (key_of(day, name, scan["patient"]) for name in self._hashes_of(scan)):
                if own == key:
                    return scan["patient"]
                if own.rpartition("_")[0] == key.rpartition("_")[0]:
                    renamed.add(scan["patient"])
        return renamed.pop() if len(renamed) == 1 else written

    def _hashes_of(self, scan: Cells) -> list[str]:
        """A file's only volume can be named with or without its series."""
        if (name := scan_id(scan)) not in self._hashes:
            self._hashes[name] = []
            with suppress(InputError, OSError):
                path, series = self._folder / scan["scan"], {scan.get("series") or None, None}
                self._hashes[name] = [content_hash(path, one) for one in series]
        return self._hashes[name]
