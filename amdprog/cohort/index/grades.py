"""A file of grades that names no scans, and what it says of each eye."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd

from amdprog.cohort import cells
from amdprog.cohort.cells import MILDER, dry_note, is_only_dry, with_codes_replaced
from amdprog.cohort.covariates import identifies, is_personal, undated_conversions
from amdprog.cohort.dates import parse_dates, without_placeholder_visits, without_placeholders
from amdprog.cohort.history import Visit, Visits, history_of, stages_of
from amdprog.cohort.index.queue import as_grades, is_queue
from amdprog.cohort.index.rows import Cells, IndexReport, label
from amdprog.cohort.keys import parse_keys
from amdprog.cohort.problems import Findings, name_rows, refuse
from amdprog.cohort.sheet import (
    EYE_DATES,
    GRADE_DATE,
    KEYS,
    LAST_GRADED,
    LAST_GRADED_NAMES,
    OUTCOME_DATES,
    column_named,
    read_sheet,
    refuse_repeats,
    settings_that_fit,
    with_repeats_numbered,
)
from amdprog.cohort.visits import COLUMNS, check_columns
from amdprog.errors import InputError
from amdprog.params import TableParams
from amdprog.scans.geometry import FOVEA_COLUMNS

_USUAL_NAMES = {
    "conversion_date": re.compile(r"date_(of_)?conversion|converted_on"),
    LAST_GRADED: LAST_GRADED_NAMES,
}
_OF_THE_SCANS = ["scan", "series", "layers", *FOVEA_COLUMNS, GRADE_DATE]
OUTCOME = ["diagnosis", "graded", *OUTCOME_DATES]
_STATUS = ("diagnosis", "converted", "conversion", "converter", "event", "outcome", "status")
# The grade of an eye's scans, by the eye's own. GA has no date there, and so may have come later.
_BEFORE_CONVERSION = {"GA": "dry", **{grade: grade for grade in MILDER}}


@dataclass(frozen=True)
class GradeRow:
    """A row of the file, with its number in the sheet.

    Attributes:
        undated: The cell, in words, that marks the eye as converted although it has no such date.
    """

    row: int
    cells: Cells
    undated: str = ""


@dataclass(frozen=True)
class WantedColumns:
    """The columns to copy besides those that amdprog reads.

    Attributes:
        kept: Named on the command line. One of the files must have them.
        covariates: The study's.
        in_table: Those that the table has from an earlier run.
    """

    kept: Collection[str] = ()
    covariates: Collection[str] = ()
    in_table: Collection[str] = ()


@dataclass(frozen=True)
class Grades:
    """One file of grades.

    Attributes:
        columns: Those to carry into the table, besides the patient, the eye and the date.
        named: The words after a row's number that tell it from the rows of other files, if any.
    """

    path: Path
    per_eye: bool
    columns: list[str]
    rows: list[GradeRow]
    from_queue: bool = False
    named: str = ""


def read_grades(
    paths: Sequence[Path],
    settings: TableParams,
    scans: list[Cells],
    folder: Path,
    wanted: WantedColumns,
    report: IndexReport,
) -> list[Grades]:
    """Refuse a file with a bad ID, eye or date, as that row may be the one with the conversion.

    Args:
        settings: A sheet or a column that they name need be in only one of the files.
        scans: The table's rows, whose paths are relative to `folder`.
    """
    scan_dates = pd.to_datetime(pd.Series([scan["date"] for scan in scans]), errors="coerce")
    files, lacking = [], set(wanted.kept)
    for path, own in zip(paths, _settings_for_each(paths, settings), strict=True):
        findings = Findings()
        sheet = read_sheet(path, own, findings, keys=KEYS[:2])
        report.notes += [f"{path.name}: {note}" for note in findings.notes]
        sheet, from_queue = _with_usual_names(path, sheet), is_queue(sheet)
        if from_queue:
            sheet = as_grades(sheet, scans, folder, findings)
        if sheet.empty:
            refuse(path, findings.in_order())
            raise InputError(f"{path}: no row fits a scan. Check that it is the right file.")
        lacking -= {name for name in lacking if column_named(name, sheet, own) in sheet}
        grades = _parse_grades(path, sheet, own, scan_dates, wanted, findings, report)
        named = f" in {path}" if paths[1:] else ""
        files.append(replace(grades, from_queue=from_queue, named=named))
    if lacking:
        raise InputError(
            f"{', '.join(map(str, paths))}: has no column {min(lacking)!r}. "
            "Correct the name after --keep."
        )
    return files


def _settings_for_each(paths: Sequence[Path], settings: TableParams) -> list[TableParams]:
    """What fits no file stays in the settings of all, so that reading the first reports it."""
    if len(paths) == 1:
        return [settings]
    each = [settings_that_fit(path, settings) for path in paths]
    mapped = {name for own in each for name in own.columns}
    all_fit = mapped == set(settings.columns) and settings.sheet in {own.sheet for own in each}
    return each if all_fit else [settings] * len(paths)


def _parse_grades(
    path: Path,
    whole: pd.DataFrame,
    settings: TableParams,
    scan_dates: pd.Series,
    wanted: WantedColumns,
    findings: Findings,
    report: IndexReport,
) -> Grades:
    per_eye = _is_per_eye(path, whole)
    copied = _columns_to_copy(path, whole, settings, wanted, report)
    check_columns(path, whole, settings, [*COLUMNS, *copied])
    sheet = whole[copied]

    dated = [name for name in OUTCOME_DATES if name in sheet]
    if per_eye:  # Any day lets the keys be read. It is blanked below.
        sheet = sheet.assign(date="2020-01-01")
    sheet = sheet.assign(
        **{n: cells.without_formula_errors(sheet[n], findings) for n in _checked(sheet)}
    )
    keys = parse_keys(sheet, settings, findings)
    dates = {"date": without_placeholder_visits(keys["date"], findings)}
    for name in dated:
        days = parse_dates(sheet[name], settings.date_order, findings).rename(name)
        dates[name] = without_placeholders(days, scan_dates, findings)
    refuse(path, findings.in_order())

    table = sheet.assign(patient=keys["patient"], eye=keys["eye"])
    table = table.assign(
        **{n: days.dt.strftime("%Y-%m-%d").fillna("") for n, days in dates.items()}
    )
    if "diagnosis" in table:
        table["diagnosis"] = with_codes_replaced(table["diagnosis"], settings)
        if dry := sum(map(is_only_dry, table["diagnosis"])):
            report.notes.append(f"{path.name}: {dry_note(dry)}.")
    for name, words in (("diagnosis", cells.diagnosis), ("graded", cells.yes_or_no)):
        if name in table:
            table[name] = [our_spelling(cell, words) for cell in table[name]]
    if per_eye:
        table["date"] = ""
    undated = _undated(table, whole, per_eye=per_eye)
    rows = [GradeRow(n, own, undated.get(n, "")) for n, own in table.to_dict("index").items()]
    return Grades(path, per_eye, [name for name in table if name not in KEYS], rows)


def _checked(sheet: pd.DataFrame) -> list[str]:
    """The columns whose errors only this file can show. Any other is left for `check`."""
    uncomputed = sheet.columns[(sheet == cells.NOT_COMPUTED).any()]
    return [*KEYS, *uncomputed.difference(KEYS)]


def _undated(table: pd.DataFrame, whole: pd.DataFrame, *, per_eye: bool) -> dict[int, str]:
    """The rows that mark an eye as converted, where a blank conversion_date would deny it."""
    if "conversion_date" not in table:
        return {}
    eyes = table["patient"] + " " + table["eye"]
    given = table.reindex(columns=["diagnosis", *EYE_DATES], fill_value="")
    has = given.ne("").groupby(eyes).any()
    dated = has[EYE_DATES].any(axis="columns")
    if not per_eye:
        dated |= given["diagnosis"].eq("nAMD").groupby(eyes).any()
    marks = undated_conversions(whole.drop(columns=COLUMNS, errors="ignore"), eyes, dated)
    if not per_eye:
        return {row: mark for row, mark in marks.items() if not has["diagnosis"][eyes[row]]}
    # These need no dated eye to compare with.
    said = whole.assign(diagnosis=given["diagnosis"]).filter(_STATUS)
    for row, own in said[given["conversion_date"] == ""].iterrows():
        for name, cell in own.items():
            other_grade = name == "diagnosis" and cell not in ("", "iAMD", *_BEFORE_CONVERSION)
            words = {our_spelling(cell, cells.yes_or_no), our_spelling(cell, cells.diagnosis)}
            if other_grade or words & {"yes", "nAMD"} or cell.casefold().startswith("converted"):
                marks[row] = f"{name} {cell!r}"
    return marks


def our_spelling(cell: str, words: cells.Vocabulary) -> str:
    """A word that is not understood stays, for `check` to report."""
    with suppress(ValueError):
        return "" if cells.is_blank(cell) else words(cell)
    return cell


def _with_usual_names(path: Path, sheet: pd.DataFrame) -> pd.DataFrame:
    for ours, usual in _USUAL_NAMES.items():
        theirs = [] if ours in sheet else list(filter(usual.fullmatch, sheet.columns))
        if len(theirs) > 1:
            raise InputError(
                f"{path}: both {theirs[0]} and {theirs[1]} may be {ours}. "
                f"Choose one with --column {ours}=NAME."
            )
        sheet = sheet.rename(columns=dict.fromkeys(theirs, ours))
    refuse_repeats(path, sheet, COLUMNS)
    return with_repeats_numbered(sheet)


def _is_per_eye(path: Path, sheet: pd.DataFrame) -> bool:
    repeated = sheet.duplicated(KEYS[:2], keep=False).mean() > 0.5 and len(sheet) > 2
    if "date" not in sheet and (repeated or "conversion_date" not in sheet):
        cause = "A row for each visit needs a date, and a row for each eye a conversion_date"
        raise _no_column(path, sheet, "date", cause)
    if "diagnosis" not in sheet and "conversion_date" not in sheet:
        raise _no_column(path, sheet, "diagnosis", "Grades need it, or a conversion_date")
    if "date" not in sheet:
        return True
    return {LAST_GRADED, "conversion_date"} <= set(sheet) and not sheet.duplicated(KEYS[:2]).any()


def _no_column(path: Path, sheet: pd.DataFrame, name: str, cause: str) -> InputError:
    return InputError(
        f"{path}: no column for {name} among {', '.join(sheet.columns)}. {cause}. Name yours with "
        f"--column {name}=NAME or --column conversion_date=NAME, or another sheet with --sheet."
    )


def _columns_to_copy(
    path: Path,
    sheet: pd.DataFrame,
    settings: TableParams,
    wanted: WantedColumns,
    report: IndexReport,
) -> list[str]:
    """Only what is read or wanted, as no list of names could tell all that identifies a patient."""
    for name in wanted.kept:
        column = column_named(name, sheet, settings)
        if column in sheet and column not in COLUMNS and is_personal(column, sheet[column]):
            raise InputError(
                f"{path}: the column {name!r} may hold names, birth dates or addresses, which "
                "amdprog never stores. Leave it out of --keep."
            )
    asked = {column_named(name, sheet, settings) for name in (*wanted.kept, *wanted.covariates)}
    asked |= {name for name in sheet if name in wanted.in_table and not identifies(name)}
    others = [name for name in sheet if name not in (*COLUMNS, GRADE_DATE, "fellow_eye")]
    unwanted = [name for name in others if name not in asked or is_personal(name, sheet[name])]
    ours = [name for name in sheet if name in _OF_THE_SCANS]
    stale = [name for name in unwanted if name in wanted.in_table]
    for names, note in (
        (unwanted, "Columns that are not copied. To copy a covariate, name it with --keep"),
        (ours, "Columns left out, as index fills them"),
        (stale, "Delete these columns from the table, as they may identify a patient"),
    ):
        if names:
            report.notes.append(f"{path.name}: {note}: {', '.join(names)}.")
    return [name for name in sheet if name not in (*unwanted, *ours)]


@dataclass
class GradedEye:
    """What the file says of one eye, in the same form for both kinds of file.

    Attributes:
        visits: Its graded visits, in order of date.
        shared: Cells for each of its rows.
        dry_scans: The dates of the scans that have `dry_grade`, although no visit is near them.
        doubts: What is left blank because the file can be read in two ways.
    """

    visits: list[GradeRow] = field(default_factory=list)
    shared: Cells = field(default_factory=dict)
    dry_scans: Collection[str] = ()
    dry_grade: str = "iAMD"
    doubts: list[str] = field(default_factory=list)


def from_visit_rows(grades: list[GradeRow], settings: TableParams) -> GradedEye:
    eye = GradedEye(doubts=_undated_doubts(grades))
    days = defaultdict(list)
    for grade in grades:
        days[grade.cells["date"]].append(grade)
    eye.visits = [_agreed(days[day], eye) for day in sorted(days)]
    rows = [visit.cells for visit in eye.visits]
    # Left to `graded`, doubtful visits and the scans after the last one would count as iAMD.
    if eye.doubts:
        for row in rows:
            row |= {"graded": "", LAST_GRADED: ""}
    elif not any(row.get(name) for row in rows for name in ("diagnosis", *EYE_DATES)):
        free = _free_dates(rows, settings)
        for row in rows:
            row |= {"diagnosis": "iAMD"} if row["date"] in free else {}
    return eye


def from_eye_rows(grades: list[GradeRow], scans: Iterable[str], settings: TableParams) -> GradedEye:
    """The conversion and the last graded visit become visits, and the scans before them iAMD.

    Args:
        scans: The dates of the eye's scans.
    """
    eye = GradedEye(doubts=_undated_doubts(grades))
    grade = _agreed(grades, eye)
    row = grade.cells
    conversion, last, graded = row["conversion_date"], row.get(LAST_GRADED), row.get("graded")
    if graded not in ("yes", "no", "", None):
        eye.doubts.append(f"{label(row)}: row {grade.row} has graded {graded!r}, not yes or no")
    elif conversion and graded == "no":
        eye.doubts.append(f"{label(row)}: row {grade.row} has a conversion_date, but graded is no")
    if eye.doubts:
        return eye
    eye.shared = {name: cell for name, cell in row.items() if name not in (*KEYS, "diagnosis")}
    eye.dry_grade = _BEFORE_CONVERSION.get(row.get("diagnosis", ""), "iAMD")
    # With neither column, to have a row is to be graded.
    outcome = eye.shared | ({"graded": "yes"} if graded is None and last is None else {})
    dates = filter(None, {*scans, last})
    eye.dry_scans = _free_dates([outcome | {"date": day} for day in dates], settings)
    if last and last in eye.dry_scans:
        eye.visits.append(GradeRow(grade.row, row | {"date": last, "diagnosis": eye.dry_grade}))
    if conversion:
        eye.visits.append(GradeRow(grade.row, row | {"date": conversion, "diagnosis": "nAMD"}))
    return eye


def late_amd_dates(rows: Iterable[Cells]) -> dict[str, str]:
    """The first date of GA and of nAMD in one eye's rows, where it has them. Injections count."""
    stages = stages_of(_as_visits(rows), TableParams())
    return {stage: _date(stages[stage]) for stage in ("GA", "nAMD") if stages[stage] < np.inf}


def _free_dates(rows: list[Cells], settings: TableParams) -> set[str]:
    """The dates on which an eye was free of nAMD, and not about to be injected.

    What an injection means is left to `check`, so no visit near one is given a grade.
    """
    if not (visits := _as_visits(rows)):
        return set()
    cautious = settings.model_copy(update={"injection_without_namd": "converted"})
    return set(map(_date, history_of(visits, "nAMD", cautious, Findings()).free_days))


def _as_visits(rows: Iterable[Cells]) -> Visits:
    visits = [
        Visit(
            number,
            day,
            diagnosis=our_spelling(row.get("diagnosis", ""), cells.diagnosis) or None,
            graded=row.get("graded") or None,
            conversion_date=_day(row.get("conversion_date", "")),
            first_injection=_day(row.get("first_injection", "")),
            last_graded=_day(row.get(LAST_GRADED, "")),
        )
        for number, row in enumerate(rows)
        if (day := _day(row["date"])) is not None
    ]
    return sorted(visits, key=lambda visit: visit.date)


def _day(cell: str) -> float | None:
    with suppress(ValueError):
        return date.fromisoformat(cell).toordinal()
    return None


def _date(day: float) -> str:
    return date.fromordinal(int(day)).isoformat()


def _undated_doubts(grades: list[GradeRow]) -> list[str]:
    return [
        f"{label(grade.cells)}: row {grade.row} has {grade.undated}, but no conversion_date"
        for grade in grades
        if grade.undated
    ]


def _agreed(grades: list[GradeRow], eye: GradedEye) -> GradeRow:
    """One row for rows that repeat each other. A cell in which they differ is blank."""
    values = {name: {g.cells[name] for g in grades} - {""} for name in grades[0].cells}
    row = {name: min(found) if len(found) == 1 else "" for name, found in values.items()}
    if differing := [name for name in OUTCOME if len(values.get(name, ())) > 1]:
        rows = name_rows([grade.row for grade in grades])
        eye.doubts.append(f"{label(row)}: {rows} differ in {', '.join(differing)}")
    return GradeRow(grades[0].row, row)
