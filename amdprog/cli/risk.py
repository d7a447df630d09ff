"""`amdprog risk`: score scans."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from amdprog.cli import options, table_options
from amdprog.errors import InputError
from amdprog.outputs import Outputs
from amdprog.progress import console
from amdprog.runtime.machine import quick_imports

if TYPE_CHECKING:
    from amdprog.predict.results import Refusal, Risk
    from amdprog.predict.risk import Batch
    from amdprog.reporting.risk.gallery import Gallery


@table_options.reads_a_table
def risk(
    scans: options.ScansArgument = None,
    visits: options.VisitsOption = None,
    model: options.ModelOption = None,
    months: Annotated[
        str | None, typer.Option(help="When to give the chance. By default the model's horizons.")
    ] = None,
    as_json: options.JsonOption = False,
    csv: Annotated[
        Path | None, typer.Option(metavar="F.csv", help="Also write a row for each scan.")
    ] = None,
    report: Annotated[
        Path | None,
        typer.Option(metavar="F.html", help="Also write a page with the curves and the scans."),
    ] = None,
    patient_pages: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Also write a page for each patient, with their ID."),
    ] = None,
    ids: options.IdsOnPagesOption = False,
    force: Annotated[
        bool,
        typer.Option("--force", help="For research: give a number where the model would decline."),
    ] = False,
    cluster: options.ClusterOption = None,
    spacing: options.SpacingOption = None,
    eye: options.EyeOption = None,
    series: options.SeriesOption = None,
    layers: options.LayersOption = None,
    fovea: options.FoveaOption = None,
    dates: options.DatesOption = None,
    *,
    table: table_options.Given,
) -> None:
    """Give each eye's chance of having turned neovascular, now and in the months ahead.

    Example: amdprog risk scan.vol --months 3,6,12 --report eye.html
    """
    times = None if months is None else options.parse_numbers(months, "--months", "6,12,18")
    outputs = Outputs("risk", inputs=[visits, layers, *(scans or ())])
    outputs.check_file(csv, ".csv")
    outputs.check_file(report, ".html")
    if patient_pages and not (visits or ids):
        raise InputError(
            "--patient-pages needs to know each scan's patient. "
            "Name a table with --visits, or use the IDs in the headers with --ids."
        )
    pages = report or patient_pages
    if pages and cluster:
        console.print("A page needs the scans themselves, so this machine scores them.")

    with quick_imports():
        from amdprog.predict.risk import Batch, in_order

        batch = Batch.start(
            scans or (),
            model=model,
            months=times,
            force=force,
            cluster=None if pages else cluster,
            series=series,
            layers=layers,
            fovea=options.parse_fovea(fovea),
            dates=options.parse_list(dates),
            ids=ids,
            **options.naming(visits, table, spacing, eye),
        )
        from amdprog.cli.risk_text import print_risks

    with ExitStack() as stack:
        gallery = stack.enter_context(_gallery(batch)) if pages else None
        if gallery:
            outputs.check_folder(patient_pages, gallery.patient_page_names)
            results = in_order(map(gallery.add, batch.assessments()))
        else:
            results = batch.results()
        if csv:
            with outputs.file(csv) as scratch:
                _write_csv(scratch, results, batch)
        if gallery and report:
            with outputs.file(report) as scratch:
                gallery.write_page(scratch, ids, patient_pages)
        if gallery and patient_pages:
            with outputs.folder(patient_pages) as scratch:
                patients = gallery.write_patient_pages(scratch)

    if as_json:
        typer.echo(json.dumps([result.to_json() for result in results], indent=2))
    else:
        print_risks(results, batch.assessor.model.card)
    for path in filter(None, (csv, report)):
        console.print(f"Wrote {path}.")
    if patient_pages:
        console.print(f"Patient pages in {patient_pages}: {patients:,}.")
        if unnamed := sum(not result.patient for result in results):
            console.print(f"Scans with no patient ID, which are on none of them: {unnamed:,}.")
    options.finish(results, batch.selection)


def _gallery(batch: "Batch") -> "Gallery":
    from amdprog.conversion.description import input_labels
    from amdprog.conversion.explanation import heat_map
    from amdprog.reporting.risk.gallery import Gallery

    model = batch.assessor.model
    return Gallery(batch.selection, model, input_labels(model.card), partial(heat_map, model))


def _write_csv(path: Path, results: "Sequence[Risk | Refusal]", batch: "Batch") -> None:
    """A refused scan's row also says which model it was given to."""
    import pandas as pd

    from amdprog.predict.results import notices, risk_columns
    from amdprog.tables import write_table

    card = batch.assessor.model.card
    of_model = {
        "trained_on": card.trained_on,
        "notice": " ".join(notices(card.trained_on, card.detection_learnt, card.outcome.event)),
        "event": card.outcome.event,
        "model_sha256": batch.assessor.model_sha256,
    }
    rows = [of_model | result.to_row() for result in results]
    write_table(path, pd.DataFrame(rows, columns=risk_columns(batch.assessor.months)))
