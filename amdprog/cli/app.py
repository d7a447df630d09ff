"""The `amdprog` program."""

import sys
from collections.abc import Callable
from typing import Annotated

import typer

from amdprog.cli import (
    cohort,
    compare,
    doctor,
    evaluate,
    forecast,
    inspect,
    measure,
    model,
    morph,
    risk,
    study,
    suggest,
)
from amdprog.cli.terminal import print_in_any_encoding
from amdprog.errors import InputError
from amdprog.runtime.machine import reuse_freed_memory, share_the_cpu
from amdprog.version import __version__

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode="markdown")


def _add(panel: str, *commands: Callable[..., None]) -> None:
    for command in commands:
        app.command(rich_help_panel=panel)(command)


_add("Scans", risk.risk, measure.measure, inspect.inspect, forecast.forecast, morph.morph)
_add(
    "A study",
    cohort.index,
    suggest.suggest,
    cohort.check,
    study.init,
    compare.compare,
)
_add("A model", model.model, model.validate, model.embed, model.upgrade)
_add(
    "Its stages, which dvc repro runs in this order",
    study.simulate,
    study.preprocess,
    study.register,
    study.pretrain,
    study.train_ttc,
    evaluate.evaluate,
    study.train_forecast,
    study.evaluate_forecast,
)
_add("This machine", doctor.doctor)


def _print_version(context: typer.Context, wanted: bool) -> None:
    # The shell's completion parses the line too, and would offer whatever is printed.
    if wanted and not context.resilient_parsing:
        typer.echo(f"amdprog {__version__}")
        raise typer.Exit


@app.callback()
def _amdprog(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Predict from one OCT scan when an eye with intermediate AMD will turn neovascular.

    For research use only.
    """


def main() -> None:
    share_the_cpu()
    reuse_freed_memory()
    print_in_any_encoding()
    try:
        app(prog_name="amdprog")
    except InputError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"Error: {place}{error.strerror or error}. Check the path, access and free space.")
