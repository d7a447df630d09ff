"""`amdprog embed`: an encoder's features as a table."""

from pathlib import Path
from typing import Annotated

import typer

from amdprog.cli import options, scan_options, table_options


@table_options.reads_a_table
def embed(
    out: Annotated[
        Path, typer.Option(metavar="F.csv", help="The table, with a row for each scan.")
    ],
    scans: scan_options.ScansArgument = None,
    visits: scan_options.VisitsOption = None,
    model: options.ModelOption = None,
    ids: scan_options.IdsOption = False,
    spacing: options.SpacingOption = None,
    eye: options.EyeOption = None,
    series: options.SeriesOption = None,
    *,
    table: table_options.Given,
) -> None:
    """Write the features that a model's encoder gives each scan, for an analysis of your own.

    Example: amdprog embed exports --model model.safetensors --out features.csv
    """
    options.check_output(out, ".csv", [visits, *(scans or ())])
    found, passed_over = scan_options.find_given(
        scans, visits, table, spacing=spacing, eye=eye, series=series, ids=ids
    )

    from amdprog.conversion.model import Model
    from amdprog.predict.embedding import columns, embed_all
    from amdprog.progress import console
    from amdprog.study import find_model
    from amdprog.tables import refuse_replacing, write_table

    loaded = Model.load(find_model(model))
    refuse_replacing(out, columns(loaded))
    features, refusals = embed_all(loaded, found)
    write_table(out, features)
    console.print(f"Wrote {out}.")
    scan_options.finish(refusals, passed_over)
