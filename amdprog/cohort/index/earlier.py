"""The table of an earlier run as the user left it, beside a record of what that run wrote.

A cell that differs from the record is the user's.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import pandas as pd
from pydantic import BaseModel, ValidationError

from amdprog.cohort import cells
from amdprog.cohort.dates import readings_of
from amdprog.cohort.index.excel import ExcelSpellings, as_utf8
from amdprog.cohort.index.grades import our_spelling
from amdprog.cohort.index.rows import Cells, scan_cell, scan_id
from amdprog.cohort.paths import locate_column
from amdprog.cohort.problems import Findings
from amdprog.cohort.sheet import (
    GRADE_DATE,
    KEYS,
    OUTCOME_DATES,
    TextRows,
    read_text_rows,
    snake_case,
)
from amdprog.errors import InputError
from amdprog.params import TableParams

FIRST_COLUMNS = [*KEYS, "scan", "diagnosis", "scanner"]
_DATES = ["date", GRADE_DATE, *OUTCOME_DATES]


class IndexRecord(BaseModel):
    """The rows as the scans and grades gave them, with none of the user's changes."""

    format: Literal[1]
    columns: list[str]
    rows: list[Cells]


@dataclass
class EarlierRow:
    """A row of the table.

    Attributes:
        recorded: Its row in the record, and empty for one that the user added.
        cells: For a row that the user deleted, the same as `recorded`.
        scan: The `scan_id` of `cells`, however the user spelled the path.
    """

    cells: Cells
    scan: tuple[str, ...]
    recorded: Cells = field(default_factory=dict)
    deleted: bool = False

    def is_edited(self, name: str) -> bool:
        return name in self.cells and self.cells[name] != self.recorded.get(name, "")


@dataclass
class EarlierTable:
    """`header` has each column's title as the user wrote it, and `above` the rows over it."""

    header: dict[str, str] = field(default_factory=dict)
    above: TextRows = field(default_factory=list)
    entries: list[EarlierRow] = field(default_factory=list)
    deleted_columns: set[str] = field(default_factory=set)


def record_path(table: Path) -> Path:
    return table.with_suffix(".index.json")


def read_earlier(path: Path, scans: list[Cells]) -> EarlierTable:
    """Refuse a file that is no earlier table. With no record, `scans` stand in for it."""
    record = _read_record(record_path(path))
    if not path.exists():
        return EarlierTable()
    earlier = _read_table(path, FIRST_COLUMNS[:4] if record else FIRST_COLUMNS)
    entries, recorded = earlier.entries, record.rows if record else []
    known = {scan_id(row): row for row in (*scans, *recorded) if row["scan"]}
    named = [(entry.cells, known[entry.scan]) for entry in entries if entry.scan in known]
    if not named:
        raise _not_ours(path)
    spellings = ExcelSpellings((row["date"], was["date"]) for row, was in named)
    for entry in entries:
        entry.cells |= {n: spellings.date(entry.cells[n]) for n in _DATES if n in entry.cells}
        entry.cells["eye"] = our_spelling(entry.cells["eye"], cells.eye) or entry.cells["eye"]

    unclaimed = _claim(entries, recorded, lambda entry: entry.scan, scan_id, lambda *_: True)
    # Of two rows for one visit, the deleted one is that of the scan, or else the later.
    unclaimed = _claim(
        entries,
        sorted(unclaimed, key=lambda row: bool(row["scan"])),
        lambda entry: _eye_and_date(entry.cells),
        _eye_and_date,
        lambda entry, row: spellings.is_same(entry.cells["patient"], row["patient"]),
    )
    for entry in entries:
        entry.recorded = entry.recorded or known.get(entry.scan, {})
    _restore(entries, spellings)
    entries += [EarlierRow(row, scan_id(row), row, deleted=True) for row in unclaimed]
    earlier.deleted_columns = set(record.columns if record else ()) - set(earlier.header)
    return earlier


def _read_record(path: Path) -> IndexRecord | None:
    if not path.exists():
        return None
    try:
        record = IndexRecord.model_validate_json(path.read_bytes())
        if all(set(FIRST_COLUMNS[:4]) <= set(row) for row in record.rows):
            return record
    except (ValidationError, OSError):
        pass
    raise InputError(
        f"{path}: not a record that this version of amdprog can read. Upgrade amdprog, or move the "
        "file away; every filled cell of the table then counts as your own."
    )


def _read_table(path: Path, required: list[str]) -> EarlierTable:
    lines, top = read_text_rows(path, TableParams()) if path.stat().st_size else ([[]], 0)
    width = max(map(len, lines))
    lines = [row + [""] * (width - len(row)) for row in lines]
    header: dict[str, str] = {}
    for index, title in enumerate(lines[top]):
        name = snake_case(title)
        header[name if name and name not in header else f"#{index}"] = title
    if not set(required) <= set(header):
        raise _not_ours(path)
    rows = [dict(zip(header, row, strict=True)) for row in lines[top + 1 :] if any(row)]
    folder = path.parent.resolve()
    scans = pd.Series([row["scan"] for row in rows], name="scan", dtype=object)
    files = locate_column(scans.map(as_utf8), folder, Findings()).fillna("")
    entries = [
        EarlierRow(row, scan_id(row | {"scan": file and scan_cell(Path(file), folder)}))
        for row, file in zip(rows, files, strict=True)
    ]
    # Excel's line "sep=;" would be false above a table that is written with commas.
    above = [row for row in lines[:top] if not row[0].startswith("sep=")]
    return EarlierTable(header, above, entries)


def _not_ours(path: Path) -> InputError:
    return InputError(
        f"{path}: exists, and is not a table that index made of these scans. "
        "Name a new file with --out."
    )


def _eye_and_date(row: Cells) -> tuple[str, ...]:
    return (row["eye"], row["date"]) if row["date"] else ()


def _claim(
    entries: list[EarlierRow],
    rows: list[Cells],
    entry_key: Callable[[EarlierRow], Hashable],
    row_key: Callable[[Cells], Hashable],
    fits: Callable[[EarlierRow, Cells], bool],
) -> list[Cells]:
    """Give each entry that has none the `recorded` with its key, and return the rows left over."""
    waiting = defaultdict(list)
    for row in rows:
        waiting[row_key(row)].append(row)
    for entry in entries:
        key = () if entry.recorded else entry_key(entry)
        if key and (base := next((row for row in waiting[key] if fits(entry, row)), None)):
            entry.recorded = base
            waiting[key].remove(base)
    left = {id(row) for own in waiting.values() for row in own}
    return [row for row in rows if id(row) in left]


def _restore(entries: list[EarlierRow], spellings: ExcelSpellings) -> None:
    """Undo the spreadsheet's spellings. An ID gets its zeros back in the user's own rows too."""
    meant = defaultdict(set)
    for entry in entries:
        for name, was in entry.recorded.items():
            if name in entry.cells and spellings.is_same(entry.cells[name], was):
                if name == "patient":
                    meant[entry.cells[name]].add(was)
                entry.cells[name] = was
    for entry in entries:
        if len(ids := meant[entry.cells["patient"]]) == 1 and entry.is_edited("patient"):
            entry.cells["patient"] = min(ids)


def is_iso(cell: str) -> bool:
    day = readings_of(cell).get("any")
    return day is not None and day.isoformat() == cell
