"""The CSV files that amdprog writes, in which a user's text never becomes a spreadsheet formula."""

import re
from io import IOBase
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from amdprog.errors import printable
from amdprog.files import atomic

if TYPE_CHECKING:
    from pandas import DataFrame

Row = dict[str, Any]
"""A row of a table by column, with None for each blank."""
# Before the name of each column that `data.covariates` names.
COVARIATE = "covariate:"

# The apostrophe is escaped too, so that reading can always strip one.
_NEEDS_ESCAPE = re.compile(r"[=+\-@\t\r']")
_TEXT_COLUMNS = (
    *("patient", "sex", "site", "scanner", "make", "fellow_eye"),
    *("scan", "layers", "series", "hash", "key"),
)


def write_table(path: Path, table: "DataFrame") -> None:
    with atomic(path) as scratch:
        table.map(_escape).to_csv(scratch, index=False, lineterminator="\n")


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
