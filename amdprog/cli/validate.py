"""`amdprog validate`: a finished model on another visits table."""

from pathlib import Path
from typing import Annotated

import typer

from amdprog.cli import table_options
from amdprog.outputs import Outputs


@table_options.reads_a_table
def validate(
    visits: Annotated[Path, typer.Option(help="A table of other patients, with scans and grades.")],
    out: Annotated[Path, typer.Option(help="The folder for the results.")],
    model: Annotated[
        Path | None,
        typer.Option(help="The model file. By default, the one that `risk` would use."),
    ] = None,
    recalibrated: Annotated[
        Path | None,
        typer.Option(
            metavar="NEW.safetensors", help="Also write a model that is calibrated to these eyes."
        ),
    ] = None,
    study: Annotated[
        Path | None,
        typer.Option(help="The study that trained the model, so that its patient IDs are refused."),
    ] = None,
    *,
    table: table_options.Given,
) -> None:
    """Score a finished model on patients that it has never seen, and recalibrate it if asked.

    Example: amdprog validate --model model.safetensors --visits other.csv --out validation
    """
    Outputs("validate", inputs=[model]).check_file(recalibrated, ".safetensors", new=True)
    # An enclosing study's settings describe its own table, and not another clinic's.
    params = table_options.params_with(None, table)

    from amdprog.study import find_model
    from amdprog.validation import validate

    validate(find_model(model), visits, out, params, recalibrated, study)
