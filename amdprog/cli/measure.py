"""`amdprog measure`: a table of measurements, with no model."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich import box
from rich.table import Table

from amdprog.cli import options, table_options
from amdprog.cli.terminal import signs_fact, stdout
from amdprog.outputs import Outputs
from amdprog.progress import console

if TYPE_CHECKING:
    from amdprog.predict.measure import Measured

_SHOWN = {"thickness_centre_um": "Central 1 mm", "drusen_volume_3mm_mm3": "Drusen, 3 mm"}
_MAX_ROWS = 50


@table_options.reads_a_table
def measure(
    scans: options.ScansArgument = None,
    visits: options.VisitsOption = None,
    csv: Annotated[
        Path | None,
        typer.Option(
            metavar="F.csv", help="Write a row for each scan. An interrupted run continues."
        ),
    ] = None,
    as_json: options.JsonOption = False,
    ids: options.IdsOption = False,
    cluster: options.ClusterOption = None,
    spacing: options.SpacingOption = None,
    eye: options.EyeOption = None,
    series: options.SeriesOption = None,
    layers: options.LayersOption = None,
    *,
    table: table_options.Given,
) -> None:
    """Measure ETDRS thickness and drusen volume, and look for signs of nAMD. It needs no model.

    Example: amdprog measure exports --csv measurements.csv
    """
    outputs = Outputs("measure", inputs=[visits, layers, *(scans or ())])
    outputs.check_file(csv, ".csv")

    from amdprog.predict.measure import COLUMNS, Measured, measure_all
    from amdprog.preprocessing.selection import select_scans

    naming = options.naming(visits, table, spacing, eye)
    selection = select_scans(scans or (), series=series, layers=layers, ids=ids, **naming)
    journal = csv and csv.with_name(f".{csv.name}.unfinished")
    results = measure_all(selection.scans, cluster=cluster, journal_file=journal)
    if csv and journal:
        import pandas as pd

        from amdprog.tables import write_table

        with outputs.file(csv) as scratch:
            write_table(scratch, pd.DataFrame([one.to_row() for one in results], columns=COLUMNS))
        journal.unlink(missing_ok=True)
        console.print(f"Wrote {csv}.")
    if as_json:
        typer.echo(json.dumps([result.to_json() for result in results], indent=2))
    elif measured := [result for result in results if isinstance(result, Measured)]:
        _print(measured)
    options.finish(results, selection)


def _print(results: "Sequence[Measured]") -> None:
    from amdprog.predict.results import short_names
    from amdprog.retina.measurements import MEASUREMENTS

    # Of a large batch, those that someone should look at.
    shown = sorted(results, key=lambda one: (not one.neovascular_signs.flagged, one.quality.passed))
    shown = shown[:_MAX_ROWS] if len(results) > _MAX_ROWS else list(results)
    table, names = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False), short_names(results)
    table.add_column("Scan", overflow="fold")
    for title in ("Eye", *_SHOWN.values()):
        table.add_column(title, justify="right", no_wrap=True)
    table.add_column("Signs of nAMD")
    for one in shown:
        values = (MEASUREMENTS[name].text(getattr(one.measurements, name)) for name in _SHOWN)
        name = f"{names[one.name]} (simulated)" if one.simulated else names[one.name]
        table.add_row(name, one.eye or "", *values, signs_fact(one.neovascular_signs))
    stdout.print(table)
    for one in shown:
        if remarks := one.quality.reasons + one.quality.notes:
            stdout.print(f"{names[one.name]}: {'; '.join(remarks)}.", style="yellow")
        if one.notice:
            stdout.print(f"{names[one.name]}: {one.notice}", style="yellow")
    rest = f"{len(results) - len(shown):,} more scans. " if len(results) > len(shown) else ""
    stdout.print(f"{rest}--csv and --json give every zone. Research use only.", style="dim")
