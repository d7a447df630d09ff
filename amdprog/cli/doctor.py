"""`amdprog doctor`."""

from typing import Annotated

import typer


def doctor(
    quick: Annotated[bool, typer.Option("--quick", help="Do not time a training step.")] = False,
) -> None:
    """Show this machine's versions, cores and GPU, and how long full-size pretraining would take.

    Add the output to a bug report. It has no paths and nothing about patients.

    Example: amdprog doctor
    """
    from amdprog.cli.terminal import facts, stdout
    from amdprog.doctor import machine_facts, speed_facts
    from amdprog.params import Params
    from amdprog.progress import console

    stdout.print(facts(machine_facts()))
    if not quick:
        console.print("Timing full-size steps. The first one compiles, which can take minutes.")
        stdout.print(facts(speed_facts(Params())))
