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
    from amdprog.predict.results import Refusal

_SHOWN = {"thickness_centre_um": "Central 1 mm", "drusen_volume_3mm_mm3": "Drusen, 3 mm"}
_MAX_ROWS = 50


@table_options.reads_a_table
def measure(
    scans: options.ScansArgument = None,
    visits: options.VisitsOption = None,
    csv: Annotated[
        Path | None,
        typer.Option(
            metavar="F.csv",
            help="Write a row for each scan. Without --report, an interrupted run continues.",
        ),
    ] = None,
    report: Annotated[
        Path | None,
        typer.Option(
            metavar="F.html",
            help="Write a page to review every B-scan, the maps, and the change between visits.",
        ),
    ] = None,
    as_json: options.JsonOption = False,
    ids: Annotated[
        bool,
        typer.Option(
            "--ids",
            help="Give the patient IDs in the headers, and show IDs and file names on pages.",
        ),
    ] = False,
    cluster: options.ClusterOption = None,
    spacing: options.SpacingOption = None,
    eye: options.EyeOption = None,
    series: options.SeriesOption = None,
    layers: options.LayersOption = None,
    dates: options.DatesOption = None,
    fovea: options.FoveaOption = None,
    *,
    table: table_options.Given,
) -> None:
    """Measure ETDRS thickness and drusen volume, and look for signs of nAMD. It needs no model.

    Example: amdprog measure exports --csv measurements.csv --report review.html
    """
    outputs = Outputs("measure", inputs=[visits, layers, *(scans or ())])
    outputs.check_file(csv, ".csv")
    outputs.check_file(report, ".html")

    from amdprog.predict.measure import Measured, measure_all
    from amdprog.preprocessing.selection import select_scans

    naming = options.naming(visits, table, spacing, eye) | {"dates": options.parse_list(dates)}
    naming["fovea"] = options.parse_fovea(fovea)
    selection = select_scans(scans or (), series=series, layers=layers, ids=ids, **naming)
    if report:
        from amdprog.reporting.review.review import Review

        with Review(selection) as review:
            review.check(report, outputs)
            results = review.measure(cluster)
            _write_csv(csv, results, outputs)
            folder = review.write(report, outputs, ids=ids)
        console.print(f"Wrote {report}{f', with its pictures in {folder}' if folder else ''}.")
    else:
        journal = csv and csv.with_name(f".{csv.name}.unfinished")
        results = measure_all(selection.scans, cluster=cluster, journal_file=journal)
        _write_csv(csv, results, outputs)
        if journal:
            journal.unlink(missing_ok=True)
    if as_json:
        typer.echo(json.dumps([result.to_json() for result in results], indent=2))
    elif measured := [result for result in results if isinstance(result, Measured)]:
        _print(measured)
    options.finish(results, selection)


def _write_csv(
    path: Path | None, results: "Sequence[Measured | Refusal]", outputs: Outputs
) -> None:
    if path is None:
        return
    import pandas as pd

    from amdprog.predict.measure import COLUMNS
    from amdprog.tables import write_table

    with outputs.file(path) as scratch:
        write_table(scratch, pd.DataFrame([one.to_row() for one in results], columns=COLUMNS))
    console.print(f"Wrote {path}.")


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
    stdout.print(
        f"{rest}--csv gives every measurement, and --report every B-scan. Research use only.",
        style="dim",
    )
