"""The visits table from a folder of scans and files of grades, kept up to date month by month.

`index_visits` lists the `rasters` (with what a `pattern` reads in their paths), reads the `grades`
(of which some come from the `queue`), `join`s the two, `combine`s what several files say, and lays
the result over the `earlier` table in an `update`. That table may have been through `excel`.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import pandas as pd

from amdprog.cohort.index.earlier import (
    FIRST_COLUMNS,
    EarlierTable,
    IndexRecord,
    read_earlier,
    record_path,
)
from amdprog.cohort.index.grades import WantedColumns, read_grades
from amdprog.cohort.index.join import join_grades
from amdprog.cohort.index.pattern import PathPattern
from amdprog.cohort.index.rasters import identify, one_for_each_visit, read_rasters
from amdprog.cohort.index.rows import Cells, IndexReport
from amdprog.cohort.index.update import as_in_table, merge_tables
from amdprog.cohort.sheet import GRADE_DATE, snake_case
from amdprog.cohort.visits import COLUMNS
from amdprog.errors import InputError
from amdprog.files import write_text
from amdprog.params import TableParams
from amdprog.tables import write_table

_NEGATIVE = re.compile(r"-(0|[1-9]\d*)(\.\d{1,6})?")


@dataclass(frozen=True)
class Indexed:
    """The table's rows as written. `earlier_rows` is None if the table is new."""

    rows: list[Cells]
    earlier_rows: int | None
    report: IndexReport


def index_visits(
    folder: Path,
    out: Path,
    settings: TableParams,
    *,
    pattern: str | None = None,
    grades: Sequence[Path] = (),
    within_days: int = 7,
    keep: Sequence[str] = (),
    covariates: Sequence[str] = (),
) -> Indexed:
    """Write a row for each visit with a raster under `folder` or with a grade, or add the new ones.

    Args:
        settings: How to read the grades.
        keep: Columns of the grades to copy, besides those that amdprog reads or the table has.
        covariates: The same, where the grades have them.
    """
    if out.suffix.lower() != ".csv" or out.is_dir():
        raise InputError(f"{out}: the table is a CSV file. Give --out a name that ends in .csv.")
    grades = list({path.resolve(): path for path in grades}.values())
    if out.resolve() in map(Path.resolve, grades):
        raise InputError(f"{out}: is the grades file. Name a new file with --out.")
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder. Name the folder that holds the scans.")
    path_pattern = PathPattern(pattern) if pattern else None

    report, table_folder = IndexReport(), out.parent.resolve()
    headers = read_rasters(folder, [out, record_path(out), *grades], report)
    rasters = identify(headers, folder, path_pattern, table_folder, settings, report)
    if not rasters:
        causes = [*report.problems.values(), *report.skipped]
        raise InputError("\n  ".join([f"{folder}: no scan can be listed.", *causes]))
    earlier = read_earlier(out, [dict(raster.cells) for raster in rasters])
    rows = one_for_each_visit(as_in_table(rasters, earlier.entries, table_folder, report), report)
    if grades:
        wanted = WantedColumns(keep, covariates, earlier.header)
        scans = [row.cells for row in rows]
        graded = read_grades(grades, settings, scans, table_folder, wanted, report)
        rows = join_grades(rows, graded, within_days, settings, report)
        earlier.deleted_columns -= set(map(snake_case, keep))
    elif keep:
        raise InputError("--keep names a column of the grades. Give their file with --grades.")
    filled = {*COLUMNS, GRADE_DATE, *(name for row in rows for name in row.cells)}
    table, record = merge_tables(out, earlier, rows, report)
    # A column that is no longer filled is the user's, and the record has no need of its cells.
    _write(out, earlier, table, [{n: row[n] for n in row if n in filled} for row in record])
    kept = sum(not entry.deleted for entry in earlier.entries)
    return Indexed(table, kept if earlier.header else None, report)


def _write(out: Path, earlier: EarlierTable, table: list[Cells], record: list[Cells]) -> None:
    ours = dict.fromkeys([*FIRST_COLUMNS, *(name for row in record for name in row)])
    left_out = earlier.deleted_columns | {"series"}
    if any(row.get("series") for row in table):
        left_out -= {"series"}
    header = earlier.header | {n: n for n in ours if n not in earlier.header and n not in left_out}
    lines = [
        *(row + [""] * (len(header) - len(row)) for row in earlier.above),
        list(header.values()),
        *([_cell(name, row.get(name, "")) for name in header] for row in table),
    ]
    text = IndexRecord(format=1, columns=list(ours), rows=record).model_dump_json()
    # The table goes first. Beside an older record its new rows look like the user's, and are kept.
    try:
        write_table(out, pd.DataFrame(lines[1:], columns=lines[0], dtype=object))
        write_text(record_path(out), text + "\n")
    except OSError as error:
        raise InputError(
            f"{out}: cannot be written ({error.strerror}). "
            "Close it if it is open in Excel, or choose another --out."
        ) from error


def _cell(name: str, text: str) -> str | Decimal:
    """A negative number is no formula, and must stay a number."""
    return Decimal(text) if name != "patient" and _NEGATIVE.fullmatch(text) else text
