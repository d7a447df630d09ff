"""The columns beyond our own: covariates, and those that identify people or mark conversions."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import pandas as pd

from amdprog.cohort import cells
from amdprog.cohort.dates import readings_of
from amdprog.cohort.history import STAGES
from amdprog.cohort.problems import Findings
from amdprog.cohort.sheet import column_named, mapping_hint, snake_case
from amdprog.errors import InputError
from amdprog.params import DAYS_PER_MONTH, TableParams
from amdprog.tables import COVARIATE

_OUR_OWN = ("age", "sex")
_IDENTIFIER = re.compile(
    r"(.*_)?(id|mrn|ssn|zip|post(al)?_?code|street|town|city|tel|mobile)|"
    r"(study_)?(patient|subject|participant|record|nhs|insurance|site|"
    r"cent(re|er)|clinic|hospital|scanner)(_?(id|no|nr|num|number|code|name))?"
)
_OUTCOME = re.compile(
    r"(.*_)?(conver[ts]\w*|censor\w*|outcome|died|death|deceased|survival|follow_?up|ivts?|"
    r"anti_?vegf|(time|days|weeks|months|years)_to|last_(graded|visit|seen))(_.*)?|"
    r"diagnosis|dx|graded|event|status|dead|progress(ed|ion|or)|treated|namd|wet|cnv|mnv|"
    r"(first_|n_|number_of_|total_)?inject(ed|ions?)|t_(plus|minus|death)"
)
_OF_THE_OTHER_EYE = re.compile(r"fellow|other_eye|contralateral")
# Among a few eyes, any of these may agree with the conversions by chance. None records one.
_NO_OUTCOME = re.compile(
    r"smok|tobacco|diabet|hypertens|cardi|phak|lens|cataract|glaucoma|supplement|vitamin|statin|"
    r"aspirin|anticoag|family|drusen|pigment|ethnic|(^|_)(race|(fe)?male)($|_)|consent|dilat|"
    r"driv|insur|^(grader|reader|operator|doctor|physician|consultant)$"
)
_ENDS_RISK = re.compile(
    r"conver[ts]|(^|_)(n_?v?amd|wet|cnv|mnv|treated|ivts?|died|dead)($|_)|neovasc|exudative|"
    r"inject|anti_?vegf|death|deceased"
)
_DATE = re.compile(r"(.*_)?dat(e|um)(_.*)?")
# With more categories than this, and few patients in each, a column is an ID or free text.
_MANY_CATEGORIES = 20
# What statistics packages and case report forms write for "missing", "refused" or "not asked".
_MISSING_CODE = re.compile(r"-[1789]|9|-?(9+[6-9]|7{2,}|8{2,}|6{3,})(\.9+)?|-1{3,}")
_ENOUGH_VALUES = 10
_FEW_VALUES = 6
_PERSONAL = re.compile(
    r"name|birth|geburt|naissance|nacimiento|nascita|nascimento|geboorte|naam|nombre|apellido|"
    r"cognome|pr[eé]nom|address|adresse|e_?mail|(^|_)(tele)?phone|"
    r"(^|_)(dob|d_o_b|yob|bday|bdate|born|geb|gebdat(um)?|ddn|nome?|initials?_?$)(_|$)|"
    r"^(first|last|given|family)$"
)
_OF_A_THING = re.compile(r"(site|cent(re|er)|clinic|study|scanner|device|drug|file)_?name")
_LONG_AGO = re.compile(r"19[0-8]\d([-./]\d\d?[-./]\d\d?|[01]\d[0-3]\d$)|\w+\W+\w+\W+19[0-8]\d$")


def find_covariates(
    path: Path,
    sheet: pd.DataFrame,
    names: Sequence[str],
    settings: TableParams,
    ours: Sequence[str],
    *,
    required: bool,
) -> dict[str, str]:
    """The sheet's column for each name. `ours` are the columns that already have a meaning."""
    found = {}
    for name in names:
        column = column_named(name, sheet, settings)
        filled = [cell for cell in sheet.loc[:, sheet.columns == column].to_numpy().flat if cell]
        if cause := _why_not(name, column, filled, ours):
            raise InputError(
                f"{path}: the column {name!r} cannot be a covariate, as {cause}. "
                "Remove it from data.covariates in params.yaml."
            )
        if column in sheet or column == "fellow_eye":
            found[name] = column
        elif required:
            raise InputError(
                f"{path}: has no column {name!r}, which data.covariates names. Add the column, "
                f"correct the name, or map it with {mapping_hint(name)}."
            )
    return found


def _why_not(name: str, column: str, filled: list[str], ours: Sequence[str]) -> str | None:
    if column in _OUR_OWN:
        return None
    spellings = {snake_case(name), snake_case(column)}
    if any(_OUTCOME.fullmatch(s) and not _OF_THE_OTHER_EYE.search(s) for s in spellings):
        return "it gives the outcome away"
    if any(identifies(s, filled) for s in spellings):
        return "it identifies a person or a site, and would be stored in the model"
    # Five digits may be Excel's number for a day, but are more often a quantity.
    dates = sum(bool(readings_of(c)) and (len(c) == 8 or not cells.is_number(c)) for c in filled)
    if 2 * dates > len(filled) or any(map(_DATE.fullmatch, spellings)):
        return "it holds dates, which may lie after the visit"
    return "it is not a clinical fact" if column in ours else None


def identifies(name: str, values: Iterable[str] = ()) -> bool:
    """Whether a column, named in snake case, seems to identify a person or a site."""
    return bool(_IDENTIFIER.fullmatch(name)) or is_personal(name, values)


def is_personal(name: str, values: Iterable[str] = ()) -> bool:
    """Whether a column, named in snake case, may hold names, birth dates or addresses."""
    early = [bool(_LONG_AGO.match(cell)) for cell in values if cell]
    by_name = _PERSONAL.search(name) and not _OF_A_THING.fullmatch(name)
    return bool(by_name) or 2 * sum(early) > len(early)


def with_covariates(
    rows: pd.DataFrame, sheet: pd.DataFrame, columns: dict[str, str], findings: Findings
) -> pd.DataFrame:
    """Add a column for each covariate. A blank takes the eye's latest earlier value."""
    in_order = rows.dropna(subset=["patient", "eye", "date"]).sort_values("date", kind="stable")
    added = {}
    for name, column in columns.items():
        if column == "age":
            values = _ages(in_order).map(_spell, na_action="ignore")
        elif column == "sex":
            known = in_order["sex"].mask(in_order["sex"].map(cells.is_unknown_sex))
            values = known.groupby(in_order["patient"]).transform("first")
        elif column in sheet:
            values = parse_covariate(sheet[column], findings)
            values = _without_missing_codes(values.rename(column), rows["patient"], findings)
            values = _carried_forward(values, in_order)
            _report_free_text(name, values, in_order["patient"], findings)
            if column == "fellow_eye":
                values = _with_derived(values, rows[column])
        else:
            values = rows[column]
        values = values.reindex(rows.index).astype(object)
        added[COVARIATE + name] = values.where(values.notna(), None)
    return rows.assign(**added)


def parse_covariate(column: pd.Series, findings: Findings) -> pd.Series:
    """Numbers as `float` reads them, and words in lower case. A blank or refused cell is NaN."""
    column = cells.without_formula_errors(column, findings).map(lambda c: " ".join(c.split()))
    column = column.mask(column.str.casefold().isin(cells.UNKNOWN), "")
    filled = column[~column.map(cells.is_blank)]
    numbers = sum(map(cells.is_number, filled))
    if numbers < len(filled) and all(map(_yes_or_no, filled)):
        return cells.parse_column(column, cells.yes_or_no, findings)
    if 2 * numbers > len(filled):
        parse = partial(cells.number, decimal=cells.shared_decimal_mark(filled))
        return cells.parse_column(column, lambda cell: _spell(parse(cell)), findings)
    # Among words, "none" is an answer and not a blank.
    none = (column.str.casefold() == "none") & (len(filled) > 0)
    return cells.parse_column(column, _word, findings).mask(none, "none")


def _yes_or_no(cell: str) -> str | None:
    with suppress(ValueError):
        return cells.yes_or_no(cell)
    return None


def _word(cell: str) -> str:
    # Beside other words, 1 and x may be categories of their own.
    word = cell.casefold()
    return (word.isalpha() and word != "x" and _yes_or_no(word)) or word


def _spell(number: float) -> str:
    return f"{number:.15g}"


def _without_missing_codes(values: pd.Series, patients: pd.Series, findings: Findings) -> pd.Series:
    """Report and blank codes such as 999 and -99, unless the column's other values reach them."""
    given = values.dropna()
    suspects = set(filter(_MISSING_CODE.fullmatch, given))
    others = [value for value in given if value not in suspects]
    numbers = [cells.number(value, ".") for value in others if cells.is_number(value)]
    # However many visits a few patients have, they do not show how widely the values spread.
    few = patients[given.index[~given.isin(suspects)]].nunique() < _ENOUGH_VALUES
    codes = set()
    for suspect in sorted(suspects, key=lambda suspect: (abs(float(suspect)), suspect)):
        value = float(suspect)
        among_words = 2 * len(numbers) < len(others)
        if (abs(value) >= 99 or value < 0) if among_words else _is_far(value, numbers, few):
            codes.add(suspect)
        elif not among_words:
            numbers.append(value)
    for row, code in given[given.isin(codes)].items():
        may_be_real = -10 < float(code) < 100
        remedy = f" If it is real, write {float(code) + 0.01:g}." if may_be_real else ""
        findings.problem(
            row,
            f"{values.name} {code!r} looks like a code for a missing value, as it is far from the "
            f"column's other values. Leave the cell blank if the value is unknown.{remedy}",
        )
    return values.mask(values.isin(codes))


def _is_far(value: float, others: list[float], few_patients: bool) -> bool:
    if not others:
        return value >= 999 or value <= -99
    low, high = min(others), max(others)
    if value < 0 <= low and (value <= -99 or len(set(others)) >= _ENOUGH_VALUES):
        return True
    size = max(abs(low), abs(high))
    if few_patients:
        return abs(value) >= 99 and abs(value) > 3 * size
    apart = max(low - value, value - high) > high - low
    return apart and (abs(value) > 1.5 * size or value < 0 < low - 1)


def _report_free_text(
    name: str, values: pd.Series, patients: pd.Series, findings: Findings
) -> None:
    words = {value for value in values.dropna() if not cells.is_number(value)}
    if len(words) > max(_MANY_CATEGORIES, patients[values.notna()].nunique() / 2):
        findings.problem(
            None,
            f"the covariate {name!r} has {len(words):,} different values, so it looks like an ID "
            "or free text. Group them into a few categories, or remove it from data.covariates.",
        )


def _carried_forward(values: pd.Series, in_order: pd.DataFrame) -> pd.Series:
    given = in_order.index.to_series().where(values[in_order.index].notna())
    return given.groupby([in_order["patient"], in_order["eye"]]).ffill().map(values)


def _ages(in_order: pd.DataFrame) -> pd.Series:
    """A blank is the patient's latest age so far, plus the time since then."""
    years = (in_order["date"] - pd.Timestamp(0)).dt.days / (12 * DAYS_PER_MONTH)
    born, patient = years - in_order["age"], in_order["patient"]
    born = born.groupby([patient, in_order["date"]]).transform("first").groupby(patient).ffill()
    return in_order["age"].fillna((years - born).round(1))


def _with_derived(typed: pd.Series, derived: pd.Series) -> pd.Series:
    """A column `fellow_eye` of grades, with what the other eye's rows add. The worse counts."""
    typed = typed.reindex(derived.index).map(fellow_eye_level, na_action="ignore").astype(object)
    if typed.notna().any() and not typed.isin(STAGES).any():
        return typed  # The user's own coding, such as yes and no.
    rank = {stage: number for number, stage in enumerate(STAGES)}
    return typed.mask(typed.isna() | (derived.map(rank) > typed.map(rank)), derived)


def fellow_eye_level(word: str) -> str:
    """The stage that a grade stands for, as for a derived fellow eye. Any other word stays."""
    with suppress(ValueError):
        grade = cells.diagnosis(word)
        return grade if grade in STAGES else "dry"
    return word


def undated_conversions(unread: pd.DataFrame, eyes: pd.Series, dated: pd.Series) -> dict[int, str]:
    """The eyes that some column marks as it marks the converted ones, but that have no such date.

    A column such as "Wet AMD (Y/N)" shows itself by its values, whatever it is called.

    Args:
        unread: The columns that amdprog does not read, as text.
        eyes: A name for the eye of each row.
        dated: By that name, whether the eye has a date of conversion.

    Returns:
        For each such eye, the marked row and its cell in words.
    """
    found: dict[str, tuple[int, str]] = {}
    for name, column in unread[eyes.isin(dated.index)].items():
        if _OF_THE_OTHER_EYE.search(name) or _NO_OUTCOME.search(name):
            continue
        for marks in _ways_to_mark(column, eyes, dated):
            marked = marks.groupby(eyes).any()[dated.index]
            if _agrees(marked, dated):
                for row in marks.index[marks & ~eyes[marks.index].map(dated).astype(bool)]:
                    found.setdefault(eyes[row], (row, f"{name} {column[row]!r}"))
    return dict(found.values())


def _ways_to_mark(column: pd.Series, eyes: pd.Series, dated: pd.Series) -> Iterator[pd.Series]:
    """Rows that may be marked as converted: by one word, a date, a count, or any of some drugs."""
    meanings = column.map({cell: _meaning(cell) for cell in set(column)})
    if meanings.nunique() > _FEW_VALUES:
        return
    of_converted = meanings[eyes[column.index].map(dated).astype(bool)]
    marks = set(of_converted) - {""}
    if dated.sum() >= _FEW_VALUES:
        yield ~meanings.isin(["", "no"])
    elif "no" not in set(meanings):
        # With so few eyes, a measurement or a remark is too often filled in by chance.
        marks.discard("a number")
    yield from (meanings == mark for mark in sorted(marks))


def unread_outcomes(unread: pd.DataFrame) -> pd.Series:
    """For each row, the first of these columns that speaks of nAMD, treatment or death, or None."""
    found = pd.Series(None, unread.index, dtype=object)
    for name, column in unread.items():
        if not _OF_THE_OTHER_EYE.search(name) and not _NO_OUTCOME.search(name):
            marks = {"nAMD", "converted", "died", "dead", "deceased"}
            if _ENDS_RISK.search(name):
                marks |= {"yes", "2", "a number", "a date"}
            marked = column.isin([cell for cell in set(column) if _meaning(cell) in marks])
            found = found.mask(marked & found.isna(), name)
    return found


def _meaning(cell: str) -> str:
    if cells.is_blank(cell) or cell.casefold() in cells.UNKNOWN:
        return ""
    first_word = re.split(r"[\s,;:(]", cell)[0].rstrip("?")
    for word in (cell, first_word):
        for vocabulary in (cells.yes_or_no, cells.diagnosis):
            with suppress(ValueError):
                return vocabulary(word)
    if cells.is_number(cell):
        # Besides 0 and 1, a yes or a no may be coded as 2.
        return "2" if cells.number(cell, ".") == 2 else "a number"
    return "a date" if readings_of(cell) else first_word.casefold()


def _agrees(marked: pd.Series, dated: pd.Series) -> bool:
    """Nearly all dated eyes are marked, and few others. A mere risk factor marks many others."""
    both, only_marked = (marked & dated).sum(), (marked & ~dated).sum()
    neither = (~marked & ~dated).sum()
    beyond_chance = both == dated.sum() >= _ENOUGH_VALUES and 4 * only_marked <= neither
    return bool(both >= 0.9 * dated.sum() and (only_marked <= min(both, neither) or beyond_chance))
