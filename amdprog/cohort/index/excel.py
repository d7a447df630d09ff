"""What a spreadsheet does to a table that amdprog wrote, when it saves it again."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress

from amdprog.cohort.dates import readings_of

_ISO = re.compile(r"\d{4}-\d\d-\d\d")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?(e[+-]\d+)?", re.IGNORECASE)
_TRUTH = (
    {"true", "wahr", "vrai", "verdadero", "vero", "waar"},
    {"false", "falsch", "faux", "falso", "onwaar"},
)


class ExcelSpellings:
    """The spellings of the cells in a table that was saved again. None of them is an edit.

    The order of day and month is known from the cells whose earlier dates are.
    """

    def __init__(self, dates: Iterable[tuple[str, str]]) -> None:
        """`dates` are pairs of a cell as it is now and as it was written."""
        self._votes: dict[str, Counter[str]] = defaultdict(Counter)
        for cell, was in dates:
            fits = [order for order, day in readings_of(cell).items() if day.isoformat() == was]
            self._votes[_spelling(cell)].update(fits)

    def date(self, cell: str) -> str:
        """The cell as 2021-03-14, or as it is if that would be a guess."""
        votes = self._votes[_spelling(cell)]
        orders = ["any", *(order for order in votes if votes[order] == max(votes.values()))]
        days = {day for order, day in readings_of(cell).items() if order in orders}
        return days.pop().isoformat() if len(days) == 1 else cell

    def is_same(self, cell: str, was: str) -> bool:
        if cell == was or not cell:
            return cell == was
        if _ISO.match(was):
            return self.date(cell) == was[:10] and (cell[:10] != was[:10] or len(was) == 10)
        if _NUMBER.fullmatch(cell) and _NUMBER.fullmatch(was):
            return _is_same_number(cell.replace(",", "."), was.replace(",", "."))
        both = {cell.casefold(), was.casefold()}
        return as_utf8(cell) == was or any(both <= words for words in _TRUTH)


def as_utf8(cell: str) -> str:
    """Excel opens UTF-8 as if it were Windows-1252, and may save that."""
    with suppress(UnicodeError):
        return cell.encode("cp1252").decode()
    return cell


def _spelling(cell: str) -> str:
    return re.sub(r"\d", "", cell)


def _is_same_number(cell: str, was: str) -> bool:
    """Zeros may be dropped but never added, and a long number is rounded to the digits shown."""
    if cell.isdigit() and cell.startswith("0") and cell != "0":
        return False
    shown, _, exponent = cell.casefold().partition("e")
    decimals = len(shown.partition(".")[2])
    if exponent:
        return f"{float(was):.{decimals}e}" == f"{float(cell):.{decimals}e}"
    if cell.isdigit() and was.isdigit():
        return int(cell) == int(was)
    return float(cell) == (round(float(was), decimals) if decimals > 5 else float(was))
