"""Patient, eye and date: which visit a row is about, and whether one ID is one person."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import pandas as pd

from amdprog.cohort import cells
from amdprog.cohort.dates import parse_dates
from amdprog.cohort.problems import Findings, refuse
from amdprog.cohort.sheet import KEYS, read_sheet, refuse_repeats
from amdprog.params import DAYS_PER_MONTH, TableParams

_ROUNDED_BY_EXCEL = re.compile(r"\d[.,]\d+e\+\d+", re.IGNORECASE)
_TWO_PEOPLE = "If they are two people, give each their own ID."
_CONFIRM = "write yes in a column `same_person`, on any of the patient's rows."
# Anonymisers write every age from 90 up as 89 or 90.
_CAPPED_AGE = 89
# With fewer patients than this, what all of them have in common may be chance.
_ENOUGH_PATIENTS = 5


def parse_keys(
    sheet: pd.DataFrame, settings: TableParams, findings: Findings, patients: Iterable[str] = ()
) -> pd.DataFrame:
    """Read the key columns, with NaN where a cell is refused. `patients` are known spellings."""
    for name in KEYS:
        for row in sheet.index[~_filled(sheet[name])]:
            findings.problem(row, f"{name} is blank. Fill it in on every row, or delete the row.")
    return pd.DataFrame(
        {
            "patient": _parse_patients(sheet["patient"], findings, patients),
            "eye": cells.parse_column(sheet["eye"], cells.eye, findings),
            "date": parse_dates(sheet["date"], settings.date_order, findings),
        }
    )


def _filled(column: pd.Series) -> pd.Series:
    initials = (column == "NA") & (column.name == "patient")
    return ~column.map(cells.is_blank) | initials


def _parse_patients(column: pd.Series, findings: Findings, known: Iterable[str]) -> pd.Series:
    """Give each patient one spelling, so that nobody is on both sides of a split."""
    for row in column.index[column.str.fullmatch(_ROUNDED_BY_EXCEL)]:
        findings.problem(
            row,
            f"patient {column[row]!r} is a long ID that a spreadsheet rounded. "
            "Format the column as text and enter the IDs again.",
        )
    given, known = column[_filled(column)], list(known)
    patients = with_one_spelling(given, known)
    findings.note(
        "Taken as the patient whose ID differs only in letter case or spaces",
        given.index[patients != given],
    )

    alike = defaultdict(list)
    for patient in sorted({*patients, *known}, key=patient_key):
        alike[look_alike_key(patient)].append(patient)
    if twins := [" and ".join(map(repr, group)) for group in alike.values() if len(group) > 1]:
        findings.note(
            "Kept as different patients, though their IDs differ only in leading zeros or "
            f"punctuation: {'; '.join(twins)}. If they are one person, spell the ID one way"
        )
    return patients.reindex(column.index)


def patient_key(patient: str) -> str:
    """What two spellings of one patient's ID have in common."""
    return "".join(unicodedata.normalize("NFKC", patient).casefold().split())


def look_alike_key(patient: str) -> str:
    """What IDs have in common that may be one person's: 007 and 7, or A-1 and A1."""
    return re.sub(r"(?<!\d)0+|[\W_]", "", patient_key(patient))


def with_one_spelling(names: pd.Series, known: Iterable[str] = ()) -> pd.Series:
    """Names that differ only in letter case or spaces take the `known` or commonest spelling."""
    uses = Counter(names.dropna())
    commonest_last = sorted(uses, key=lambda name: (uses[name], name.isupper(), name))
    spelling = {patient_key(name): name for name in (*commonest_last, *known)}
    return names.map({name: spelling[patient_key(name)] for name in uses}).astype(object)


def report_repeats(table: pd.DataFrame, findings: Findings) -> None:
    """Report each row whose patient, eye and date an earlier row has."""
    first: dict[tuple[object, ...], int] = {}
    for row, *key in table[KEYS].dropna().itertuples():
        if (earlier := first.setdefault(tuple(key), row)) != row:
            findings.problem(
                row, f"repeats the patient, eye and date of row {earlier}. Keep one of the two."
            )


def report_shared_ids(rows: pd.DataFrame, findings: Findings) -> None:
    """Report each patient with two sites, two sexes or an impossible change of age.

    `rows` are indexed by their row in the sheet.
    """
    rows = rows.sort_values("date", kind="stable")
    for row, first in _second_values(rows[~rows["same_person"]], _known(rows["site"])):
        findings.problem(
            row,
            f"site is {rows['site'][row]!r}, but {rows['site'][first]!r} for the same patient in "
            f"row {first}. {_TWO_PEOPLE} If one person was seen at both, {_CONFIRM}",
        )
    for row, first in _second_values(rows, _known(rows["sex"], "u")):
        findings.problem(
            row,
            f"sex is {rows['sex'][row]!r}, but {rows['sex'][first]!r} for the same patient in "
            f"row {first}. {_TWO_PEOPLE} If not, write one sex on all their rows.",
        )
    for row, other in _impossible_ages(rows.dropna(subset="age")):
        here, there = (f"{rows['age'][n]:g} on {rows['date'][n]:%Y-%m-%d}" for n in (row, other))
        findings.problem(
            row,
            f"age is {here}, but {there} for the same patient in row {other}. {_TWO_PEOPLE} "
            "If not, correct the age or the date.",
        )


def report_header_ids(rows: pd.DataFrame, header_ids: pd.Series, findings: Findings) -> None:
    """Report each patient whose scans' headers give two IDs. The IDs themselves are not shown."""
    ids = header_ids.dropna().map(look_alike_key)
    rows = rows.assign(id=ids).dropna(subset=["id", "patient", "date"])
    # An ID such as "anonymous", which many patients' scans have, is nobody's.
    rows = rows[rows.groupby("id")["patient"].transform("nunique") < 3].sort_values("date")
    found = list(_second_values(rows[~rows["same_person"].astype(bool)], rows["id"]))
    if len(found) >= _ENOUGH_PATIENTS and rows.groupby("id")["date"].nunique().max() == 1:
        findings.note(
            "Each visit has its own patient ID in the scans' headers, as some anonymisers write "
            "them, so the headers cannot confirm who is who"
        )
        return
    for row, first in found:
        findings.problem(
            row,
            f"the scan's header has another patient ID than the same patient's scan in row "
            f"{first}. Check that both are the right scans. {_TWO_PEOPLE} If one person has two "
            f"IDs, for example from an anonymiser, {_CONFIRM}",
        )


def _known(names: pd.Series, *also_unknown: str) -> pd.Series:
    keys = names.dropna().map(patient_key)
    return keys[~keys.isin({*cells.UNKNOWN, *also_unknown})]


def _second_values(rows: pd.DataFrame, values: pd.Series) -> Iterator[tuple[int, int]]:
    """For each patient with several `values`, the first rows of the second and of the first."""
    table = pd.DataFrame({"patient": rows["patient"], "value": values.reindex(rows.index)})
    distinct = table.dropna().drop_duplicates()
    for _, own in distinct[distinct.duplicated("patient", keep=False)].groupby("patient"):
        yield own.index[1], own.index[0]


def _impossible_ages(rows: pd.DataFrame) -> Iterator[tuple[int, int]]:
    """For each patient whose ages give two years of birth, the later and the earlier row."""
    tolerance_years = 1 + _rounding_years(rows)
    # An age may be entered once and repeated, so it only tells of the first visit that has it.
    rows = rows.drop_duplicates(["patient", "age"])
    years = (rows["date"] - pd.Timestamp(0)).dt.days / (12 * DAYS_PER_MONTH)
    born = years - rows["age"]
    # A capped age says that the patient was born then or earlier.
    exact = born.mask(rows["age"].isin((_CAPPED_AGE, _CAPPED_AGE + 1)))
    latest, earliest = exact.groupby(rows["patient"]).max(), born.groupby(rows["patient"]).min()
    for patient in latest.index[latest - earliest > tolerance_years]:
        own = rows.index[rows["patient"] == patient]
        earlier, later = own[own.isin([exact[own].idxmax(), born[own].idxmin()])]
        yield later, earlier


def _rounding_years(rows: pd.DataFrame) -> int:
    """The step of a table whose ages are all rounded to 10 or 5 years, and otherwise 1."""
    enough = rows["patient"].nunique() >= _ENOUGH_PATIENTS and rows["age"].nunique() > 2
    return next((step for step in (10, 5) if enough and (rows["age"] % step == 0).all()), 1)


def read_keyed_table(
    path: Path, settings: TableParams, *, required: Iterable[str] = (), patients: Iterable[str] = ()
) -> pd.DataFrame:
    """Read patient, eye and date as `read_visits` does, and the other columns as floats.

    The index is the row in the sheet. Columns are named in snake case, and a blank is NaN. A column
    of words with no number in it stays text, unless it is `required`.

    Args:
        required: Numeric columns that the table must have.
        patients: The cohort's IDs. One that differs from them only in letter case or spaces takes
            their spelling, so that the two tables join.
    """
    required = list(required)
    findings = Findings()
    # The sheet that the settings name is a sheet of the visits workbook.
    sheet = read_sheet(path, settings.model_copy(update={"sheet": None}), findings, required)
    refuse_repeats(path, sheet, sheet.columns)
    for name in sheet:
        uncomputed = sheet[name] == cells.NOT_COMPUTED
        sheet.loc[uncomputed, name] = cells.without_formula_errors(
            sheet[name][uncomputed], findings
        )
    keys = parse_keys(sheet, settings, findings, patients)
    report_repeats(keys, findings)

    others = sheet.drop(columns=KEYS)
    numeric = [name for name in others if name in required or not _is_text(others[name])]
    parse = partial(
        cells.number, decimal=cells.shared_decimal_mark(others[numeric].to_numpy().flat)
    )
    columns = {
        name: cells.parse_column(others[name], parse, findings).astype(float)
        if name in numeric
        else cells.parse_column(others[name], str, findings)
        for name in others
    }
    refuse(path, findings.in_order())
    return pd.DataFrame({**keys, **columns})


def _is_text(column: pd.Series) -> bool:
    filled = {cell for cell in column if not cells.is_blank(cell)}
    return bool(filled) and not any(map(cells.is_number, filled))
