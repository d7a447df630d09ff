"""The words, grades and numbers that people type into cells. A refused cell raises ValueError."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import pandas as pd

from amdprog.cohort.problems import Findings, count, setting
from amdprog.errors import InputError
from amdprog.params import TableParams

# Stands for a formula whose result the workbook does not hold.
NOT_COMPUTED = "#NOT_COMPUTED!"
UNKNOWN = {"?", "unk", "unknown", "missing"}
_BLANKS = {"", "-", "--", "–", "—", ".", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none"}
_FORMULA_ERROR = re.compile(r"#[A-Z/0_]+[!?]")
_NO_RESULT = "is a formula with no stored result. Open the workbook in Excel, and save it."
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[\s'’](?=\d{3}(?!\d))|^\s+|\s+$")
# Only between letters is a dash a hyphen: CNV- means no CNV. One full stop may end a short form.
_JOINERS = re.compile(r"(?<=[a-z])([\s._\u2010–-]+(?=[a-z])|\.$)|(?<=\d)[.,]0+$")
_ONES = str.maketrans("23456789", "11111111")
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ",."}
MILDER = ("no AMD", "early AMD")
DRY_SETTING = setting("table.diagnoses", "{dry: iAMD}", "--diagnosis dry=iAMD")


def is_blank(cell: str) -> bool:
    return cell.casefold() in _BLANKS


def without_formula_errors(cells: pd.Series, findings: Findings) -> pd.Series:
    """Report each, since it could pass for an ID or a site, and leave a blank in its place."""
    broken = cells.map(_FORMULA_ERROR.fullmatch).astype(bool)
    for row, cell in cells[broken].items():
        cause = (
            _NO_RESULT
            if cell == NOT_COMPUTED
            else f"{cell!r} is a formula's error. Fix or clear it."
        )
        findings.problem(row, f"{cells.name} {cause}")
    return cells.mask(broken, "")


def parse_column(cells: pd.Series, parse: Callable[[str], object], findings: Findings) -> pd.Series:
    """Parse each cell that is not blank. Blank and refused cells become NaN."""
    values, value_of = [], cache(lambda cell: math.nan if is_blank(cell) else parse(cell))
    for row, cell in cells.items():
        try:
            values.append(value_of(cell))
        except ValueError as error:
            findings.problem(row, f"{cells.name} {cell!r} {error}")
            values.append(math.nan)
    return pd.Series(values, cells.index, dtype=object)


def plain_word(cell: str) -> str:
    return _JOINERS.sub("", unicodedata.normalize("NFKC", cell).casefold())


@dataclass(frozen=True)
class Vocabulary:
    """A column's values, each with its spellings: lower case, no spaces or punctuation."""

    spellings: dict[str, str]
    remedy: str

    def __call__(self, cell: str) -> str:
        word = plain_word(cell)
        for value, spellings in self.spellings.items():
            if word in spellings.split():
                return value
        raise ValueError(f"is not understood. {self.remedy}")


eye = Vocabulary(
    {"OD": "od r re right righteye", "OS": "os l le left lefteye"},
    "Write OD or OS, with one row for each eye.",
)
DRY = "dry dryamd nonneovascular nonneovascularamd nonexudative nonexudativeamd"
# Not "eAMD", which is early to some and exudative to others.
diagnosis = Vocabulary(
    {
        "no AMD": "noamd nonamd normal healthy control normalageing normalaging",
        "early AMD": "early earlyamd earlydry earlydryamd",
        "iAMD": f"iamd intermediate intermediateamd intermediatedry intermediatedryamd irora {DRY}",
        "GA": "ga geographicatrophy crora atrophy atrophic atrophicamd centralga noncentralga "
        "fovealga subfovealga extrafovealga latedry latedryamd advanceddry advanceddryamd",
        "nAMD": "namd nvamd wamd wet wetamd cnv mnv neovascular neovascularamd "
        "exudative exudativeamd",
    },
    "Write iAMD, nAMD, GA, early AMD or no AMD, or leave it blank if the visit was not graded. "
    f"Map your own codes with {setting('table.diagnoses', '{CODE: GA}', '--diagnosis CODE=GA')}.",
)
yes_or_no = Vocabulary({"yes": "yes y true 1 x", "no": "no n false 0"}, "Write yes or no.")


def sex(cell: str) -> str:
    """F or M for the usual spellings. Any other is the user's own category."""
    return {"f": "F", "female": "F", "m": "M", "male": "M"}.get(cell.casefold(), cell)


def is_unknown_sex(cell: object) -> bool:
    return str(cell).casefold() in {*UNKNOWN, "u"}


def number(cell: str, decimal: str | None = None) -> float:
    """Read a number whose decimal mark is `decimal`, or either if it cannot group thousands."""
    if decimal != "," and _NUMBER.fullmatch(cell) and math.isfinite(value := float(cell)):
        return value
    text = _bare(cell)
    mark = decimal_mark(text) or decimal or "."
    if decimal is None and _GROUPED[","].fullmatch(text) and text.count(",") == 1:
        raise ValueError("may have a decimal comma or a thousands mark. Write it with a point.")
    whole, _, fraction = text.partition(mark)
    thousands = "," if mark == "." else "."
    if _GROUPED[thousands].fullmatch(whole):
        whole = whole.replace(thousands, "")
    text = f"{whole}.{fraction}" if mark in text else whole
    if not _NUMBER.fullmatch(text) or not math.isfinite(float(text)):
        raise ValueError("is not a number. Write the number alone, or leave the cell blank.")
    return float(text) / (100 if cell.endswith("%") else 1)


def is_number(cell: str) -> bool:
    with suppress(ValueError):
        number(cell, ".")
        return True
    return False


def decimal_mark(cell: str) -> str | None:
    """The decimal mark that a number shows beyond doubt: 1,234 and 1.234 show none."""
    text = _bare(cell)
    last = re.search(r"([.,])\d+(e[+-]?\d+)?$", text, re.IGNORECASE)
    return None if last is None or _GROUPED[last[1]].fullmatch(text) else last[1]


def shared_decimal_mark(cells: Iterable[str]) -> str | None:
    """The one decimal mark that these cells show, which tells how to read 1,234."""
    # Which digits a number has is moot, unless the first is a zero.
    shapes = {cell.translate(_ONES) for cell in set(cells)}
    marks = set(map(decimal_mark, shapes)) - {None}
    return marks.pop() if len(marks) == 1 else None


def _bare(cell: str) -> str:
    # A raised digit is a footnote's mark, and must not become part of the number.
    text = "".join(c if c.isdigit() else unicodedata.normalize("NFKC", c) for c in cell)
    return _SPACED_THOUSANDS.sub("", text.removesuffix("%")).replace("−", "-")


def number_within(low: float, high: float, unit: str) -> Callable[[str], float]:
    """A parser for a quantity under a thousand, where a comma can only be a decimal mark."""

    def parse(cell: str) -> float:
        value = number(cell.replace(",", "."))
        if cell.endswith("%") or not low <= value <= high:
            raise ValueError(f"is not between {low:g} and {high:g}. Give it in {unit}.")
        return value

    return parse


def with_codes_replaced(column: pd.Series, settings: TableParams) -> pd.Series:
    """The cells, with each code of `table.diagnoses` replaced by its grade."""
    grades = {}
    for code, grade in settings.diagnoses.items():
        grades[plain_word(code)] = "" if grade is None or is_blank(grade) else grade
        try:
            if grades[plain_word(code)]:
                diagnosis(str(grade))
        except ValueError as error:
            raise InputError(
                f"table.diagnoses (--diagnosis): {grade!r}, for the code {code!r}, is not a grade. "
                f"Write one of {', '.join(diagnosis.spellings)}, or none for not graded."
            ) from error
    return column.map(lambda cell: grades.get(plain_word(cell), cell))


def is_only_dry(cell: str) -> bool:
    """Whether a grade says that the eye is not neovascular, but not whether it has atrophy."""
    return plain_word(cell) in DRY.split()


def dry_note(visits: int) -> str:
    return (
        f"A grade such as dry is read as iAMD in {count(visits, 'visit')}, unless the eye had GA "
        "before. If it includes GA in your clinic, the cohort holds such eyes too"
    )
