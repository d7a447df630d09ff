"""`amdprog model` and `amdprog upgrade`: a model file itself."""

import json
from pathlib import Path
from typing import Annotated

import typer

from amdprog.cli import options
from amdprog.cli.terminal import facts, print_notice, stdout


def model(
    file: Annotated[
        Path | None,
        typer.Argument(help="A model file. By default AMDPROG_MODEL, else the enclosing study's."),
    ] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Print a model's card: what it predicts, from what, how well, and within which limits.

    Example: amdprog model model.safetensors
    """
    from amdprog.conversion.description import card_facts
    from amdprog.conversion.model import Model
    from amdprog.predict.results import notices
    from amdprog.study import find_model

    card = Model.load(find_model(file)).card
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
