"""Printing for people. A user's text is never read as Rich markup."""

import codecs
import json
import sys
from collections.abc import Mapping
from io import TextIOWrapper
from typing import TYPE_CHECKING

from rich.console import Console
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from amdprog.retina.measurements import BScanMeasurements, Measurements
    from amdprog.retina.signs import NeovascularSigns

stdout = Console(markup=False, highlight=False, emoji=False)

_HANDLER = "amdprog.look_alike"
_LOOK_ALIKES = {
    **{"µ": "u", "²": "2", "³": "3", "°": " deg", "ρ": "rho", "’": "'", "…": "...", "·": "."},
    **{"×": "x", "−": "-", "–": "-", "±": "+/-", "≥": ">=", "≤": "<=", "→": "->"},
}


def print_notice(notice: str) -> None:
    """What must be read before any of a model's output."""
    stdout.print(Panel(notice, border_style="yellow"))


def facts(rows: Mapping[str, str | Text]) -> Table:
    table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
    table.add_column(style="dim", no_wrap=True)
    table.add_column(overflow="fold")
    for name, value in rows.items():
        table.add_row(name, value)
    return table


def measurement_facts(measurements: "Measurements") -> dict[str, str]:
    from amdprog.retina.measurements import CENTRAL

    return {entry.label: entry.text(getattr(measurements, name)) for name, entry in CENTRAL.items()}


def finding_facts(measurements: "Measurements | BScanMeasurements") -> dict[str, str]:
    """The measurements beyond the central three, as far as the scan has them. No quadrants."""
    from amdprog.retina.measurements import BSCAN_MEASUREMENTS, CENTRAL, MEASUREMENTS, SIDES

    return {
        entry.label: entry.text(value)
        for name, entry in (MEASUREMENTS | BSCAN_MEASUREMENTS).items()
        if name not in CENTRAL and not any(side in name for side in SIDES)
        if (value := getattr(measurements, name, None)) is not None
    }


def lesion_facts(measurements: "Measurements") -> dict[str, str]:
    """The lesions that the scan has, in amounts that do not round to 0."""
    from amdprog.retina.measurements import LESIONS

    return {
        entry.label: entry.text(value)
        for name, entry in LESIONS.items()
        if round(value := getattr(measurements, name) or 0, entry.digits)
    }


def signs_fact(signs: "NeovascularSigns") -> Text:
    return Text(signs.describe(), "bold red" if signs.flagged else "")


def print_in_any_encoding() -> None:
    """Allow for an encoding that lacks our signs, as Windows' does for a file or a pipe.

    The encoding stays, since it is what the user's other programs expect.
    """
    codecs.register_error(_HANDLER, _look_alike)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper) and codecs.lookup(stream.encoding).name != "utf-8":
            stream.reconfigure(errors=_HANDLER)


def _look_alike(error: UnicodeError) -> tuple[str, int]:
    """Any other character is written as its code, in the form that is also valid within JSON."""
    assert isinstance(error, UnicodeEncodeError)
    lacking = error.object[error.start : error.end]
    return "".join(_LOOK_ALIKES.get(sign) or json.dumps(sign)[1:-1] for sign in lacking), error.end
