"""`risk`'s answers as a CSV file, a row for each scan."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

import pandas as pd

from amdprog.errors import InputError
from amdprog.predict.assess import Assessor
from amdprog.predict.results import SIMULATED_NOTICE, Refusal, Risk
from amdprog.retina.measurements import Measurements
from amdprog.tables import write_table

_FIRST_COLUMNS = ("trained_on", "notice", "scan")


def check_replaceable(path: Path) -> None:
    """A slip of the name must not cost the user a visits table."""
    start = ",".join(_FIRST_COLUMNS).encode()
    if path.exists() and path.read_bytes()[: len(start)] not in (start, b""):
        raise InputError(f"{path}: it exists, and is not a table of risks. Name another file.")


def write_risks(path: Path, results: Sequence[Risk | Refusal], assessor: Assessor) -> None:
    trained_on = assessor.model.card.trained_on
    columns = [
        *(*_FIRST_COLUMNS, "eye", "date", "already_converted"),
        *(f"p_{month:g}m" for month in sorted(set(assessor.months))),
        *("risk_score", "risk_group", *(field.name for field in fields(Measurements))),
        *("quality_score", "doubts", "error", "series"),
    ]
    table = pd.DataFrame(map(_row, results), columns=columns).assign(
        trained_on=trained_on, notice=SIMULATED_NOTICE if trained_on == "simulated" else None
    )
    write_table(path, table)


def _row(result: Risk | Refusal) -> dict[str, object]:
    row = result.to_json()
    if isinstance(result, Risk):
        row |= row["measurements"] | {f"p_{month}m": p for month, p in row["probability"].items()}
        row |= {"quality_score": result.quality.score, "doubts": "; ".join(result.doubts)}
    return row
