"""One eye's rows from what several files of grades say. None of the files overrules another."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import permutations

from amdprog.cohort.index.rows import Cells
from amdprog.cohort.sheet import FLAGGED_IN_QUEUE, GRADE_DATE, LAST_GRADED

_GRADES = ("diagnosis", "graded", "conversion_date", LAST_GRADED, GRADE_DATE)
_ONE_DAY_EACH = ("first_injection", "death_date")
# Of an eye's values, the one that stands. "yes" comes after "no".
_CHOICES = {"conversion_date": min, LAST_GRADED: max, "graded": max, FLAGGED_IN_QUEUE: max}


@dataclass(frozen=True)
class Account:
    """An eye's rows as one file would have them.

    Attributes:
        source: The file and its rows, in words.
        undated: Whether the file marks the eye as converted, but gives no date.
    """

    source: str
    rows: list[Cells]
    undated: bool

    def values(self, column: str) -> set[str]:
        return {row.get(column, "") for row in self.rows} - {""}

    @property
    def diagnoses(self) -> dict[str, str]:
        """By date."""
        return {row["date"]: row["diagnosis"] for row in self.rows if row.get("diagnosis")}

    @property
    def conversion(self) -> str | None:
        wet = [day for day, grade in self.diagnoses.items() if grade == "nAMD"]
        return min(wet or self.values("conversion_date"), default=None)


def combine(accounts: list[Account], window_days: int) -> tuple[list[Cells], str | None]:
    """The eye's rows, and how the files disagree if they do. The rows then have no grades."""
    if len(accounts) == 1:
        return accounts[0].rows, None
    pairs = permutations(accounts, 2)
    disagreement = next(
        (line for pair in pairs for line in _disagreements(*pair, window_days)), None
    )

    graders = [account for account in accounts if account.diagnoses or account.conversion]
    visits: dict[tuple[str, ...], Cells] = {}
    for account in accounts:
        # That one file has not graded the eye says nothing against another.
        counts = not disagreement and account in (graders or accounts)
        for row in account.rows:
            row = row if counts else row | {name: "" for name in _GRADES if name in row}
            first = visits.setdefault((row["date"], row["scan"]), dict(row))
            first |= {name: cell for name, cell in row.items() if not first.get(name)}
    rows = [row for row in visits.values() if row["scan"] or not disagreement]
    for name, choose in _CHOICES.items():
        filled = [row for row in rows if row.get(name)]
        for row in filled:
            row[name] = choose(other[name] for other in filled)
    return rows, disagreement


def _disagreements(one: Account, other: Account, window_days: int) -> Iterator[str]:
    """Files agree if one only goes further than the other, or grades other visits."""

    def between(said: str, contrary: str) -> str:
        return f"{one.source} has {said}, but {other.source} has {contrary}"

    for day, grade in sorted(other.diagnoses.items(), reverse=True):
        # A neovascular eye may well get atrophy too.
        if one.conversion and one.conversion <= day and grade not in ("nAMD", "GA"):
            yield between(f"nAMD on {one.conversion}", f"{grade} on {day}")
        elif one.diagnoses.get(day, grade) != grade:
            yield between(f"{one.diagnoses[day]} on {day}", grade)
    for stated in other.values("conversion_date"):
        earliest = date.fromisoformat(stated) - timedelta(window_days)
        if one.conversion and one.conversion < str(earliest):
            yield between(f"nAMD on {one.conversion}", f"the conversion on {stated}")
    if one.undated and other.diagnoses and not other.conversion:
        yield between("a conversion with no date", "no conversion")
    for name in _ONE_DAY_EACH:
        if one.values(name) and (differing := other.values(name) - one.values(name)):
            yield between(f"{name} {min(one.values(name))}", min(differing))
