"""`amdprog init`, and the stages that take no arguments."""

import shlex
import shutil
import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated, Literal

import typer

from amdprog.cli import options, table_options
from amdprog.runtime.machine import quick_imports


@table_options.reads_a_table
def init(
    folder: Annotated[Path, typer.Argument(help="The new study's folder.")],
    profile: Annotated[
        Literal["full", "paper", "demo", "smoke"],
        typer.Option(
            help="full: the paper's size with our defaults. paper: also the paper's head. "
            "demo: minutes on a laptop. smoke: seconds, for tests."
        ),
    ] = "full",
    visits: Annotated[
        Path | None, typer.Option(help="Your visits table. Without it, demo and smoke simulate.")
    ] = None,
    *,
    table: table_options.Given,
) -> None:
    """Make a study folder that is ready for dvc repro.

    Example: amdprog init my-study --visits visits.csv
    """
    from amdprog.new_study import create_study, git_knows_the_user

    problems = create_study(folder, profile, visits, table_options.params_with(None, table).table)
    eyes = f"the eyes in {visits}" if visits else "simulated eyes"
    activation = _activation()
    steps = [*activation, f"cd {shlex.quote(str(folder))}", "dvc repro"]
    typer.echo("\n  ".join([f"Made a {profile} study of {eyes}. Next:", *steps]))
    if activation:
        typer.echo("Do not skip the first line: the stages run whichever `python` is on the PATH.")
    for problem in problems:
        typer.echo(f"First: {problem.message}")
    if not git_knows_the_user(folder):
        typer.echo(
            "Git has no name and email for you, and `dvc exp run` needs both. Set them with "
            '`git config --global user.name "NAME"` and `git config --global user.email ADDRESS`.'
        )


def _activation() -> list[str]:
    """The command that puts amdprog's `python` first on the PATH, unless it is there."""
    scripts, found = Path(sys.executable).parent, shutil.which("python")
    if found and scripts.samefile(Path(found).parent):
        return []
    if (activate := scripts / "activate").is_file():
        return [f"source {shlex.quote(str(activate))}"]
    return [f'export PATH={shlex.quote(str(scripts))}:"$PATH"']


def simulate() -> None:
    """Write a cohort of simulated eyes to data/simulated.

    Example: amdprog simulate
    """
    run_stage("simulate")


def preprocess(cluster: options.ClusterOption = None) -> None:
    """Check the cohort, then segment, measure and crop every scan.

    Example: amdprog preprocess
    """
    run_stage("preprocess", cluster=cluster)


def register(cluster: options.ClusterOption = None) -> None:
    """Align each pretraining eye's visits to its first, and write reports/quality.html.

    Example: amdprog register
    """
    run_stage("register", cluster=cluster)


def pretrain() -> None:
    """Train the encoder without labels, by Morph-SSL or another pretrain.method.

    Example: amdprog pretrain
    """
    run_stage("pretrain")


def train_ttc() -> None:
    """Train the time-to-conversion head on each fold, and write the model file.

    Example: amdprog train-ttc
    """
    run_stage("train_ttc")


def train_forecast() -> None:
    """Train the CVAE that draws an eye's next visit from its three before.

    Example: amdprog train-forecast
    """
    run_stage("train_forecast")


def evaluate_forecast() -> None:
    """Test the next-visit CVAE and the morph on held-out patients.

    Example: amdprog evaluate-forecast
    """
    run_stage("evaluate_forecast")


def run_stage(module: str, **given: object) -> None:
    from amdprog.study import Study

    study = Study.find()
    study.require_installed_version()
    study.require_watched(module.replace("_", "-"))
    with quick_imports():
        stage = import_module(f"amdprog.stages.{module}")
    stage.run(study, **given)
