"""A row of the table while it is made, and what the user is told about it."""

import os
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from amdprog.cohort.keys import patient_key
from amdprog.errors import printable

Cells = dict[str, str]
"""A row's text by column. Dates are written as 2021-03-14, and a blank is empty."""


@dataclass
class FoundRow:
    """A row as the scans and the grades give it today.

    Attributes:
        found: The patient, eye or date that the scan gives, where `cells` has the user's instead.
    """

    cells: Cells
    found: Cells = field(default_factory=dict)


@dataclass
class IndexReport:
    """All that was left out or decided.

    Attributes:
        skipped: A line for each scan that cannot be listed and each file that is no scan, with
            the cause. Many like files in one folder share a line.
        left_out: The number of scans and files that those lines stand for.
        problems: A line for each scan whose header contradicts its path, by its `scan_id`.
        lists: Lines about scans, grades and rows, under titles.
    """

    skipped: list[str] = field(default_factory=list)
    left_out: int = 0
    problems: dict[tuple[str, ...], str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    lists: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def skip(self, line: str, files: int = 1) -> None:
        self.skipped.append(printable(line))
        self.left_out += files


def scan_cell(path: Path, table_folder: Path) -> str:
    try:
        return Path(os.path.relpath(path, table_folder)).as_posix()
    except ValueError:  # Windows has no path from one drive to another.
        return path.absolute().as_posix()


def scan_id(cells: Cells) -> tuple[str, ...]:
    """What names a row's raster, also once Excel has dropped zeros. Empty if it has none."""
    return (cells["scan"], cells.get("series", "").lstrip("0")) if cells.get("scan") else ()


def visit_id(cells: Cells, date: str = "date") -> tuple[str, ...]:
    """Empty unless the patient, the eye and the date are all known."""
    key = patient_key(cells["patient"]), cells["eye"], cells.get(date, "")
    return key if all(key) else ()


def label(cells: Cells) -> str:
    return " ".join(filter(None, (cells["patient"], cells["eye"], cells["date"])))
