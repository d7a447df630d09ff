"""`amdprog embed`: an encoder's features as a table."""

from pathlib import Path
from typing import Annotated

import typer

from amdprog.cli import options, table_options
from amdprog.outputs import Outputs
from amdprog.progress import console


@table_options.reads_a_table
def embed(
    out: Annotated[
        Path, typer.Option(metavar="F.csv", help="The table, with a row for each scan.")
    ],
    scans: options.ScansArgument = None,
    visits: options.VisitsOption = None,
    model: Annotated[
        Path | None,
        typer.Option(
            help="A model file or a pretrained file. "
            "By default AMDPROG_MODEL, else the enclosing study's."
        ),
    ] = None,
    ids: options.IdsOption = False,
    spacing: options.SpacingOption = None,
    eye: options.EyeOption = None,
    series: options.SeriesOption = None,
    *,
    table: table_options.Given,
) -> None:
    """Write the features that an encoder gives each scan, for an analysis of your own.

    Example: amdprog embed exports --model model.safetensors --out features.csv
    """
    outputs = Outputs("embed", inputs=[visits, *(scans or ())])
    outputs.check_file(out, ".csv")

    from amdprog.preprocessing.selection import select_scans

    naming = options.naming(visits, table, spacing, eye)
    selection = select_scans(scans or (), series=series, ids=ids, **naming)

    from amdprog.predict.embed import embed_all
    from amdprog.predict.measure import table_notice
    from amdprog.study import find_encoder
    from amdprog.tables import write_table

    features, refusals = embed_all(find_encoder(model), selection.scans)
    with outputs.file(out) as scratch:
        write_table(scratch, features)
    for scan in selection.scans:
        if notice := table_notice(scan):
            console.print(f"{scan.name}: {notice}")
    console.print(f"Wrote {out}.")
    options.finish(refusals, selection)
