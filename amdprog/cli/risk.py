"""`amdprog risk`: score scans."""

import json
from pathlib import Path
from typing import Annotated

import typer

from amdprog.cli import options, scan_options, table_options
from amdprog.errors import InputError
from amdprog.runtime.machine import quick_imports


@table_options.reads_a_table
def risk(
    scans: scan_options.ScansArgument = None,
    visits: scan_options.VisitsOption = None,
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
    ids: Annotated[
        bool,
        typer.Option("--ids", help="Give the patient IDs in the headers, and show IDs on pages."),
    ] = False,
    force: Annotated[
        bool,
        typer.Option("--force", help="For research: give a number where the model would decline."),
    ] = False,
    cluster: options.ClusterOption = None,
    spacing: options.SpacingOption = None,
    eye: options.EyeOption = None,
    series: options.SeriesOption = None,
    layers: options.LayersOption = None,
    dates: scan_options.DatesOption = None,
    *,
    table: table_options.Given,
) -> None:
    """Give each eye's chance of having turned neovascular, now and in the months ahead.

    Example: amdprog risk scan.vol --months 3,6,12 --report eye.html
    """
    times = None if months is None else options.parse_numbers(months, "--months", "6,12,18")

    options.check_output(csv, ".csv", [visits, *(scans or ())])
    options.check_output(report, ".html", scans or ())
    if patient_pages and not (visits or ids):
        raise InputError(
            "--patient-pages needs to know each scan's patient. "
            "Name a table with --visits, or use the IDs in the headers with --ids."
        )

    with quick_imports():
        from amdprog.predict.examining import covariates_of, crop_of, examine_all
        from amdprog.study import find_model

    found, passed_over = scan_options.find_given(
        scans,
        visits,
        table,
        spacing=spacing,
        eye=eye,
        series=series,
        layers=layers,
        dates=dates,
        ids=ids,
        covariates=covariates_of(find_model(model)) if visits else (),
    )
    if csv:
        from amdprog.predict.risk_table import check_replaceable, write_risks

        check_replaceable(csv)
    file, pages = find_model(model), report or patient_pages
    on_cluster = cluster if len(found) > 1 and not pages else None
    examined = iter(()) if on_cluster else examine_all(found, crop_of(file))

    with quick_imports():
        from amdprog.cli.risk_text import print_risks
        from amdprog.predict.assess import Assessor
        from amdprog.progress import console, progress

    assessor = Assessor.load(file, times, force)
    found = assessor.informed(found, cluster)
    if pages:
        from amdprog.reporting.pages import refuse_replacing_page
        from amdprog.workflows.risk_report import Gallery

        gallery = Gallery(assessor, found, passed_over)
        if report:
            refuse_replacing_page(report)
        if patient_pages:
            gallery.check_patient_pages(patient_pages)
        if cluster:
            console.print("A page needs the scans themselves, so this machine scores them.")
    if on_cluster:
        assessed = assessor.assess_on_cluster(found, on_cluster)
    else:
        assessed = map(gallery.answer if pages else assessor.answer, found, examined)
    results = list(progress(assessed, "Scoring scans", len(found)) if len(found) > 1 else assessed)

    if csv:
        write_risks(csv, results, assessor)
    if report:
        gallery.write_page(report, ids)
    patients = gallery.write_patient_pages(patient_pages) if patient_pages else 0
    if as_json:
        typer.echo(json.dumps([result.to_json() for result in results], indent=2))
    else:
        print_risks(results, assessor.model.card)
    for path in filter(None, (csv, report)):
        console.print(f"Wrote {path}.")
    if patient_pages:
        console.print(f"Patient pages in {patient_pages}: {patients:,}.")
        if unnamed := sum(not scan.patient for scan in found):
            console.print(f"Scans with no patient ID, which are on none of them: {unnamed:,}.")
    scan_options.finish(results, passed_over)
