"""`amdprog model`, `upgrade`, `embed` and `validate`: the commands on a finished model."""

import json
from pathlib import Path
from typing import Annotated

import typer

from amdprog.cli import options, table_options
from amdprog.cli.terminal import facts, print_notice, stdout
from amdprog.outputs import Outputs
from amdprog.progress import console


def model(
    file: Annotated[
        Path | None,
        typer.Argument(
            help="A model file or a pretrained file. "
            "By default AMDPROG_MODEL, else the enclosing study's."
        ),
    ] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Print a model's card: what it predicts, from what, how well, and within which limits.

    Example: amdprog model model.safetensors
    """
    from amdprog.conversion.description import card_facts, pretrained_facts
    from amdprog.conversion.model import Model
    from amdprog.predict.results import SIMULATED_NOTICE, notices
    from amdprog.pretraining.pretrained import Pretrained, is_pretrained
    from amdprog.study import find_encoder

    if is_pretrained(file := find_encoder(file)):
        pretrained = Pretrained.load(file).card
        if as_json:
            typer.echo(pretrained.model_dump_json(indent=2, exclude={"scans", "fold_scans"}))
            return
        if pretrained.trained_on == "simulated":
            print_notice(SIMULATED_NOTICE)
        stdout.print(facts(pretrained_facts(pretrained)))
        return

    card = Model.load(file).card
    if as_json:
        shown = card.model_dump(mode="json", exclude={"provenance": {"scans"}})
        typer.echo(json.dumps(shown, indent=2))
        return
    for notice in notices(card.trained_on, card.detection_learnt, card.outcome.event):
        print_notice(notice)
    stdout.print(facts(card_facts(card)))


def upgrade(
    models: Annotated[list[Path], typer.Argument(help="Model files. Each is changed in place.")],
) -> None:
    """Save model files in today's format, which holds nothing derived from patient IDs or sites.

    Example: amdprog upgrade model.safetensors
    """
    from amdprog.conversion.model import Model

    for path in models:
        Model.load(path).save(path.resolve())
        typer.echo(f"Upgraded {path}. Copies of the old file, as in a DVC cache, are unchanged.")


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
