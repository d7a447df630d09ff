"""The CSV files that amdprog writes, in which a user's text never becomes a spreadsheet formula."""

import csv
import re
from collections.abc import Sequence
from io import IOBase
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from amdprog.errors import InputError, printable
from amdprog.files import atomic

if TYPE_CHECKING:
    from pandas import DataFrame

Row = dict[str, Any]
# Before the name of each column that `data.covariates` names.
COVARIATE = "covariate:"

# The apostrophe is escaped too, so that reading can always strip one.
_NEEDS_ESCAPE = re.compile(r"[=+\-@\t\r']")
_CHANCE = re.compile(r"(p|forecast)_[\d.]+m")
_TEXT_COLUMNS = (
    *("patient", "sex", "site", "scanner", "make", "fellow_eye"),
    *("scan", "layers", "series", "hash", "key"),
)


def write_table(path: Path, table: "DataFrame") -> None:
    with atomic(path) as scratch:
        table.map(_escape).to_csv(scratch, index=False, lineterminator="\n")


def refuse_replacing(path: Path, ours: Sequence[str]) -> None:
    """Refuse a file that is not an earlier table of this kind, or to which a column was added.

    `ours` are the columns that such a table may have, besides chances such as `p_12m`.
    """
    if not path.is_file() or not path.stat().st_size:
        return
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        header, *rows = csv.reader(file)
    if header[:3] != list(ours[:3]):
        raise InputError(f"{path}: it exists, and is not such a table. Name another file.")
    added = [name for name in header if name not in ours and not _CHANCE.fullmatch(name)]
    if added or any(len(row) > len(header) for row in rows):
        column = f"the column {added[0]!r}" if added else "a column"
        raise InputError(f"{path}: {column} was added to it and would be lost. Name another file.")


def read_table(path: Path | IO[bytes]) -> "DataFrame":
    """Read what `write_table` wrote. IDs and covariates stay text, and `date` is a timestamp."""
    import pandas as pd  # It is slow to load, and `risk` on a scan reads no table.

    covariates = [name for name in pd.read_csv(path, nrows=0) if name.startswith(COVARIATE)]
    if isinstance(path, IOBase):
        path.seek(0)
    table = pd.read_csv(
        path,
        dtype=dict.fromkeys([*_TEXT_COLUMNS, *covariates], str),
        keep_default_na=False,
        na_values=[""],
        float_precision="round_trip",
        low_memory=False,  # Or each part of a long table would get its own types.
    )
    for name in table.select_dtypes(object):
        table[name] = table[name].map(_unescape)
    if "date" in table:
        table["date"] = pd.to_datetime(table["date"], format="ISO8601")
    return table


def rows_of(table: "DataFrame") -> list[Row]:
    """Plain values, with None for each blank: NaN is true, and unequal to itself."""
    return list(table.astype(object).where(table.notna(), None).to_dict("records"))


def _escape(cell: object) -> object:
    if not isinstance(cell, str | Path):
        return cell
    text = printable(cell)
    return f"'{text}" if _NEEDS_ESCAPE.match(text) else text


def _unescape(cell: object) -> object:
    return cell.removeprefix("'") if isinstance(cell, str) else cell
