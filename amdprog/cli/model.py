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
