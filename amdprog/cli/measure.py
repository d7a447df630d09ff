"""`amdprog measure`: a table of measurements, with no model."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich import box
from rich.table import Table
from rich.text import Text

from amdprog.cli import options, table_options
from amdprog.cli.terminal import signs_fact, stdout
from amdprog.outputs import Outputs
from amdprog.progress import console

if TYPE_CHECKING:
    from amdprog.predict.measure import Measured
    from amdprog.predict.results import Refusal

_OF_VOLUMES = {"thickness_centre_um": "Central 1 mm", "drusen_volume_3mm_mm3": "Drusen, 3 mm"}
_OF_BSCANS = {"bscan_thickness_um": "Mean thickness", "bscan_drusen_mm2": "Drusen"}
_LESIONS = {
    "detachment": ("detachment_volume_mm3", "bscan_detachment_mm2"),
    "intraretinal fluid": ("intraretinal_fluid_mm3", "bscan_intraretinal_fluid_mm2"),
    "subretinal fluid": ("subretinal_fluid_mm3", "bscan_subretinal_fluid_mm2"),
    "atrophy": ("atrophy_area_mm2", "bscan_atrophy_width_um"),
}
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
    ids: options.IdsOnPagesOption = False,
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
    """Measure thickness, drusen, fluid and atrophy, and look for signs of nAMD. It needs no model.

    Example: amdprog measure exports --csv measurements.csv --report review.html
    """
    outputs = Outputs("measure", inputs=[visits, layers, *(scans or ())])
    outputs.check_file(csv, ".csv")
    outputs.check_file(report, ".html")

    from amdprog.predict.measure import Measured, measure_all
    from amdprog.preprocessing.selection import select_scans

    selection = select_scans(
        scans or (),
        series=series,
        layers=layers,
        dates=options.parse_list(dates),
        fovea=options.parse_fovea(fovea),
        ids=ids,
        **options.naming(visits, table, spacing, eye),
    )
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

    # Of a large batch, those that someone should look at.
    shown = sorted(results, key=lambda one: (not one.neovascular_signs.flagged, not one.faults))
    shown = shown[:_MAX_ROWS] if len(results) > _MAX_ROWS else list(results)
    names = short_names(results)
    for columns, single in ((_OF_VOLUMES, False), (_OF_BSCANS, True)):
        if rows := [one for one in shown if one.single_bscan == single]:
            stdout.print(_table(rows, columns, names))
    for one in shown:
        if remarks := one.faults + one.quality.notes:
            stdout.print(f"{names[one.name]}: {'; '.join(remarks)}.", style="yellow")
        if one.notice:
            stdout.print(f"{names[one.name]}: {one.notice}", style="yellow")
    rest = f"{len(results) - len(shown):,} more scans. " if len(results) > len(shown) else ""
    stdout.print(
        f"{rest}--csv gives every measurement, and --report every B-scan. Research use only.",
        style="dim",
    )


def _table(
    results: "Sequence[Measured]", columns: Mapping[str, str], names: Mapping[str, str]
) -> Table:
    from amdprog.retina.measurements import BSCAN_MEASUREMENTS, MEASUREMENTS

    known = MEASUREMENTS | BSCAN_MEASUREMENTS
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column("Scan", overflow="fold")
    for title in ("Eye", *columns.values()):
        table.add_column(title, justify="right", no_wrap=True)
    table.add_column("Signs of nAMD; lesions")
    for one in results:
        row = one.to_row()
        lesions = [
            Text(f"{words} {known[name].text(row[name])}")
            for words, its_columns in _LESIONS.items()
            for name in its_columns
            if round(row[name] or 0, known[name].digits)
        ]
        table.add_row(
            f"{names[one.name]} (simulated)" if one.simulated else names[one.name],
            one.eye or "",
            *(known[name].text(row[name]) for name in columns),
            Text("\n").join([signs_fact(one.neovascular_signs), *lesions]),
        )
    return table
