"""The visits table, from the user's sheet to one clean row a visit."""

import datetime
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import pandas as pd

from amdprog.cohort import cells
from amdprog.cohort.cells import is_only_dry, with_codes_replaced
from amdprog.cohort.covariates import (
    find_covariates,
    undated_conversions,
    unread_outcomes,
    with_covariates,
)
from amdprog.cohort.dates import (
    has_time_zone,
    parse_dates,
    without_placeholder_visits,
    without_placeholders,
)
from amdprog.cohort.history import fellow_eye
from amdprog.cohort.keys import (
    look_alike_key,
    parse_keys,
    report_repeats,
    report_shared_ids,
    with_one_spelling,
)
from amdprog.cohort.outcomes import add_outcomes, states_on_the_day
from amdprog.cohort.paths import locate_column
from amdprog.cohort.problems import Findings, Problem, refuse
from amdprog.cohort.sheet import (
    EYE_DATES,
    FLAGGED_IN_QUEUE,
    GRADE_DATE,
    KEYS,
    LAST_GRADED,
    LAST_GRADED_NAMES,
    OUTCOME_DATES,
    mapping_hint,
    read_sheet,
    refuse_repeats,
    with_repeats_numbered,
)
from amdprog.errors import InputError
from amdprog.params import Event, TableParams
from amdprog.scans.geometry import FOVEA_COLUMNS, SPACING_COLUMNS
from amdprog.tables import COVARIATE

_NUMBERS = {
    "age": cells.number_within(1, 125, "years"),
    "axial_um": cells.number_within(0.5, 50, "micrometres"),
    "lateral_um": cells.number_within(1, 200, "micrometres"),
    "bscan_um": cells.number_within(1, 999, "micrometres"),
    **dict.fromkeys(FOVEA_COLUMNS, cells.number),
}
_WORDS: dict[str, Callable[[str], str]] = {
    "diagnosis": cells.diagnosis,
    "graded": cells.yes_or_no,
    "same_person": cells.yes_or_no,
    FLAGGED_IN_QUEUE: cells.yes_or_no,
    "sex": cells.sex,
    "site": str,
    "scanner": str,
    "series": str,
}
_PATHS = ["scan", "layers"]
COLUMNS = [*KEYS, *_PATHS, *_WORDS, *OUTCOME_DATES, *_NUMBERS]
_OF_A_SCAN = [*KEYS, "scan", "series", "layers", *SPACING_COLUMNS, *FOVEA_COLUMNS]
_REPEATED = "Another row has the same patient, eye and date."
_LOOK_ALIKE = (
    "Another patient's ID differs from this one only in leading zeros or punctuation. If they are "
    "one person, spell the ID one way, as those rows were not used for this scan."
)
_UNREAD = (
    "The table's column {!r} may show that this eye has converted or was treated, or that the "
    "patient has died, but amdprog does not read it. If so, map it to diagnosis, conversion_date, "
    "first_injection or death_date with --column."
)
_OF_A_VISIT = [
    *("row", *KEYS, "scan", "diagnosis", "graded", "t_minus", "t_plus", "age", "sex", "site"),
    *("scanner", "axial_um", "lateral_um", "bscan_um", "layers", "series", "same_person"),
    *("fellow_eye", "t_death", *FOVEA_COLUMNS),
]


def read_visits(path: Path, settings: TableParams, *, event: Event = "nAMD") -> pd.DataFrame:
    """Read the visits that count, in order of patient, eye and date. No scan is opened.

    `t_minus` is the months from a visit to its eye's last visit without the event: negative if that
    was earlier, -inf if there is none. `t_plus` is the months to the first visit with it, or inf,
    and `t_death` to the patient's death, or NaN. `graded` is true of the whole eye, `same_person`
    of the whole patient, and `row` is the row in the sheet.
    """
    findings = Findings()
    visits = follow_eyes(parse_rows(path, settings, findings), settings, findings, event)
    refuse(path, findings.in_order())
    return visits


def parse_rows(
    path: Path,
    settings: TableParams,
    findings: Findings,
    covariates: Sequence[str] = (),
    *,
    required: bool = True,
) -> pd.DataFrame:
    """Read each row, with what was known on its day.

    Every known column is present, and a refused cell is NaN. A covariate that the table lacks is
    an error if they are `required`.
    """
    sheet = _with_last_graded(read_sheet(path, settings, findings))
    columns = find_covariates(path, sheet, covariates, settings, COLUMNS, required=required)
    used = [*COLUMNS, *columns.values()]
    check_columns(path, sheet, settings, used)
    _check_grades(sheet, findings)
    if unused := [name for name in sheet if name not in used]:
        findings.note(f"Columns that are not used: {', '.join(unused)}")
    return _parse_sheet(path, sheet, columns, settings, findings)


def _with_last_graded(sheet: pd.DataFrame) -> pd.DataFrame:
    """Only with a row for each eye is a column such as "Last visit" the end of follow-up."""
    theirs = list(filter(LAST_GRADED_NAMES.fullmatch, sheet.columns))
    per_eye = "conversion_date" in sheet and not sheet.duplicated(KEYS[:2]).any()
    return sheet.rename(columns={theirs[0]: LAST_GRADED}) if per_eye and len(theirs) == 1 else sheet


def check_columns(path: Path, sheet: pd.DataFrame, settings: TableParams, used: list[str]) -> None:
    """Refuse a mapping to a column that is not `used`, and a used one that is missing or twice."""
    for ours, theirs in settings.columns.items():
        if ours not in used:
            raise InputError(
                f"{path}: cannot map {theirs!r} to '{ours}'. Our columns are {', '.join(COLUMNS)}, "
                "and those in data.covariates."
            )
    _check_used(path, sheet, settings, used)


def _check_used(path: Path, sheet: pd.DataFrame, settings: TableParams, used: list[str]) -> None:
    for ours, theirs in settings.columns.items():
        if ours in used and ours not in sheet:
            raise InputError(
                f"{path}: has no column {theirs!r}. Correct the name in {mapping_hint(ours)}."
            )
    refuse_repeats(path, sheet, used)


def _check_grades(sheet: pd.DataFrame, findings: Findings) -> None:
    if "diagnosis" not in sheet and "conversion_date" not in sheet:
        cause, hint = "column for diagnosis, nor for conversion_date", mapping_hint("diagnosis")
        if unread_outcomes(_unread(sheet, {})).notna().any():
            findings.problem(None, f"no {cause}. Add one, or map its name with {hint}.")
        else:
            findings.note(
                f"No {cause}, so no eye is graded. If the table has one, name it with {hint}"
            )
    grades = [cell for name in ("diagnosis", "graded", LAST_GRADED) for cell in sheet.get(name, ())]
    no_grades = all(map(cells.is_blank, grades))
    if "conversion_date" in sheet and no_grades:
        findings.problem(
            None,
            "a blank conversion_date may mean that the eye did not convert or that nobody "
            "graded it. Add a column `graded`, with yes or no for each eye, or `last_graded`, "
            "with the date of its last graded visit.",
        )


def _parse_sheet(
    path: Path,
    sheet: pd.DataFrame,
    columns: dict[str, str],
    settings: TableParams,
    findings: Findings,
) -> pd.DataFrame:
    rows = _parse_cells(path, sheet, settings, findings)
    has_graded_column = "graded" in sheet or LAST_GRADED in sheet
    rows["fellow_eye"] = fellow_eye(rows, settings, has_graded_column=has_graded_column)
    _report_undated(rows, _unread(sheet, columns), findings)
    return with_covariates(rows, sheet, columns, findings)


def _unread(sheet: pd.DataFrame, covariates: dict[str, str]) -> pd.DataFrame:
    return sheet.loc[:, ~sheet.columns.isin([*COLUMNS, GRADE_DATE, *covariates.values()])]


def _parse_cells(
    path: Path, sheet: pd.DataFrame, settings: TableParams, findings: Findings
) -> pd.DataFrame:
    sheet = sheet.loc[:, sheet.columns.isin(COLUMNS)].reindex(columns=COLUMNS, fill_value="")
    sheet = sheet.assign(**{n: cells.without_formula_errors(sheet[n], findings) for n in sheet})
    sheet["diagnosis"] = with_codes_replaced(sheet["diagnosis"], settings)
    folder = path.parent.resolve()
    table = parse_keys(sheet, settings, findings)
    for name, parse in _WORDS.items():
        table[name] = cells.parse_column(sheet[name], parse, findings)
    table["only_dry"] = sheet["diagnosis"].map(is_only_dry)
    for name in ("sex", "site"):
        table[name] = with_one_spelling(table[name])
    confirmed = table.loc[table["same_person"] == "yes", "patient"]
    table["same_person"] = table["patient"].isin(confirmed)
    for name in _PATHS:
        table[name] = locate_column(sheet[name], folder, findings)
    for name, parse_number in _NUMBERS.items():
        table[name] = cells.parse_column(sheet[name], parse_number, findings).astype(float)
    table["date"] = without_placeholder_visits(table["date"], findings)
    table["date_is_utc"] = sheet["date"].map(has_time_zone)
    for name in OUTCOME_DATES:
        dates = parse_dates(sheet[name], settings.date_order, findings).rename(name)
        table[name] = without_placeholders(dates, table["date"], findings)
    return table


def _report_undated(rows: pd.DataFrame, unread: pd.DataFrame, findings: Findings) -> None:
    """Where the sheet grades whole eyes, a conversion with no date would count as none."""
    if rows["conversion_date"].isna().all():
        return
    eyes = rows["patient"] + " " + rows["eye"]
    has = rows[["diagnosis", LAST_GRADED, *EYE_DATES]].notna().groupby(eyes).any()
    dated = has[EYE_DATES].any(axis="columns") | rows["diagnosis"].eq("nAMD").groupby(eyes).any()
    ungraded = rows["graded"].eq("no").groupby(eyes).any()
    by_visit = has["diagnosis"] & ~has[LAST_GRADED]
    for row, mark in undated_conversions(unread, eyes, dated[~ungraded]).items():
        if not by_visit[eyes[row]]:
            findings.problem(
                row,
                f"has {mark}, like the eyes that converted, but no conversion_date. Add the date, "
                "or set graded to no. If the column says nothing about conversion, remove it.",
            )


def report_half_pairs(rows: pd.DataFrame, findings: Findings) -> None:
    given = rows[list(SPACING_COLUMNS)].notna()
    for row in rows.index[given.any(axis="columns") & ~(given["axial_um"] & given["lateral_um"])]:
        findings.problem(row, "spacing needs both axial_um and lateral_um. Give both, or none.")
    for row in rows.index[rows[list(FOVEA_COLUMNS)].count(axis="columns") == 1]:
        findings.problem(row, "a fovea needs both fovea_bscan and fovea_ascan. Give both, or none.")


def follow_eyes(
    rows: pd.DataFrame,
    settings: TableParams,
    findings: Findings,
    event: Event = "nAMD",
    test_from: datetime.date | None = None,
) -> pd.DataFrame:
    """Put the rows that name a visit together, eye by eye."""
    rows = rows.dropna(subset=KEYS)
    report_shared_ids(rows, findings)
    visits = add_outcomes(rows, settings, findings, event, test_from)
    report_repeats(visits, findings)
    visits = visits.reset_index().sort_values([*KEYS, "row"], ignore_index=True)
    return visits[[*_OF_A_VISIT, *_covariates(visits)]]


def _covariates(rows: pd.DataFrame) -> list[str]:
    return [name for name in rows if name.startswith(COVARIATE)]


def read_listed_scans(
    path: Path, settings: TableParams, covariates: Sequence[str] = (), *, event: Event = "nAMD"
) -> pd.DataFrame:
    """Read the rows that name a scan, in the sheet's order, to score them. None is opened.

    The table goes through the checks and outcome rules of `read_visits`, but needs no grades. Only
    a scan that cannot be placed is an error: any other problem is its patient's alone.

    The columns are row, patient, eye, date, date_is_utc, scan, series, layers, the spacing, the
    fovea, fellow_eye, those of the `covariates` that the table has, and:

    - `converted`: whether the eye had had the event by that day.
    - `no_forecast`: why else no forecast starts at this visit, or None.
    - `problem`: what `check` reports that puts the visit's forecast in doubt, or None.
    - `note`: what else the user should know about the visit, or None.
    - `event_date`, `death_date`: the eye's and the patient's, even if they came after the visit.
    """
    findings = Findings()
    sheet = _with_last_graded(read_sheet(path, settings, findings, ["scan"]))
    refuse(path, findings.in_order())
    columns = find_covariates(path, sheet, covariates, settings, COLUMNS, required=False)
    _check_used(path, sheet, settings, [*COLUMNS, *columns.values()])
    sheet = with_repeats_numbered(sheet)
    if "age" in sheet and "age" not in columns.values():
        # It only helps to tell patients apart, so an age such as "90+" costs nobody their risk.
        ages = cells.parse_column(sheet["age"], _NUMBERS["age"], Findings())
        sheet = sheet.assign(age=sheet["age"].where(ages.notna(), ""))
    rows = _parse_sheet(path, sheet, columns, settings, findings)
    listed = ~sheet["scan"].map(cells.is_blank)
    _refuse_unplaced(path, sheet, listed, settings)

    placed = rows.dropna(subset=KEYS)
    report_shared_ids(placed, findings)
    states = states_on_the_day(placed, settings, findings, event)
    refuse(path, [problem for problem in findings.problems if problem.row is None])
    states["problem"] = _doubts(rows, sheet, findings.in_order()).where(~states["converted"], None)
    scans = rows.loc[listed, [*_OF_A_SCAN, "date_is_utc", "fellow_eye", *_covariates(rows)]]
    scans = scans.join(states)
    scans["note"] = scans["note"].mask(scans.duplicated(KEYS, keep=False), _REPEATED)
    spellings = (
        placed["patient"].groupby(placed["patient"].map(look_alike_key)).transform("nunique")
    )
    scans["note"] = scans["note"].mask(spellings[scans.index] > 1, _LOOK_ALIKE)
    unread = _unread_notes(placed, _unread(sheet, columns)).reindex(scans.index)
    known = scans["converted"] | scans["death_date"].notna() | scans["event_date"].notna()
    scans["note"] = scans["note"].mask(unread.notna() & ~known, unread)
    return scans.reset_index()


def _unread_notes(rows: pd.DataFrame, unread: pd.DataFrame) -> pd.Series:
    """A note for each row of an eye from the first in which an unread column has an outcome."""
    rows = rows.assign(column=unread_outcomes(unread)).sort_values("date", kind="stable")
    return rows.groupby(KEYS[:2])["column"].ffill().dropna().map(_UNREAD.format)


def _refuse_unplaced(
    path: Path, sheet: pd.DataFrame, listed: pd.Series, settings: TableParams
) -> None:
    """Refuse a table in which it is unclear whose a scan is, or how to read it."""
    findings = Findings()
    rows = _parse_cells(path, sheet.loc[:, sheet.columns.isin(_OF_A_SCAN)], settings, findings)
    report_half_pairs(rows[listed], findings)
    # A row with no scan matters here if it has a grade but no patient, or if it is the one at which
    # an unknown date order is reported.
    grades = sheet.reindex(columns=["diagnosis", *OUTCOME_DATES], fill_value="")
    harmless = rows["patient"].notna() | grades.map(cells.is_blank).all(axis="columns")
    moot = set(rows.index[~listed & harmless & rows.loc[listed, "date"].notna().all()])
    refuse(path, [problem for problem in findings.in_order() if problem.row not in moot])
    if not listed.any():
        raise InputError(f"{path}: no row names a scan. Fill in the column `scan`.")


def _doubts(rows: pd.DataFrame, sheet: pd.DataFrame, problems: Iterable[Problem]) -> pd.Series:
    """For each row, the first problem in its patient's rows up to that day, or None.

    A row with no date, or with a date of the outcome, may be about any day.
    """
    outcome_dates = sheet.reindex(columns=OUTCOME_DATES, fill_value="")
    since = rows["date"].where(outcome_dates.map(cells.is_blank).all(axis="columns"))
    of_patient = rows.groupby("patient").groups
    dates = rows["date"].to_dict()
    doubts: dict[int, str] = {}
    for problem in problems:
        for row in of_patient.get(rows["patient"][problem.row], ()):
            if not dates[row] < since[problem.row]:
                doubts.setdefault(row, str(problem))
    return pd.Series([doubts.get(row) for row in rows.index], rows.index, dtype=object)
