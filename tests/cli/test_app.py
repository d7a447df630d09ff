"""The program as a whole: its help, its completion, and what `init` says to do next."""

import os
import shlex
import sys
from pathlib import Path

import pytest
import typer

from amdprog.cli.app import app
from tests.studies import run

COMMANDS = typer.main.get_command(app).commands
HEAVY = {"torch", "pandas", "SimpleITK", "numpy"}


def imported(done):
    return {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_that_the_command_accepts(amdprog, name):
    command = COMMANDS[name]
    examples = [" ".join(text.split()) for text in command.help.split("Example:")[1:]]
    assert examples
    shown = "".join(amdprog(name, "--help").out.split())
    for example in examples:
        assert example.replace(" ", "") in shown
        program, named, *arguments = shlex.split(example)
        assert (program, named) == ("amdprog", name)
        command.make_context(name, arguments)


def test_help_imports_nothing_heavy(tmp_path):
    names = imported(run(tmp_path, "amdprog", "--help", PYTHONPROFILEIMPORTTIME="1"))
    assert "typer" in names
    assert names.isdisjoint(HEAVY)


def test_bash_completes_commands_options_and_values_without_heavy_imports(tmp_path):
    expected = {
        "train": "train-ttc train-forecast",
        "risk scan.vol --mo": "--model --months",
        "init study --profile ''": "full paper demo smoke",
        "--version ri": "risk",
    }
    script = 'eval "$(amdprog --show-completion)"' + "".join(
        f"; COMP_WORDS=(amdprog {line}); COMP_CWORD={len(line.split())}"
        '; _amdprog_completion amdprog; echo "${COMPREPLY[*]}"'
        for line in expected
    )
    done = run(tmp_path, "bash", "-c", script, PYTHONPROFILEIMPORTTIME="1")
    assert done.stdout.splitlines() == list(expected.values())
    assert "typer" in imported(done)
    assert imported(done).isdisjoint(HEAVY)


@pytest.mark.parametrize("activated", [True, False])
def test_the_steps_that_init_gives_lead_to_amdprogs_python(tmp_path, activated):
    scripts = Path(sys.executable).parent
    others = [folder for folder in os.get_exec_path() if Path(folder) != scripts]
    path = os.pathsep.join([str(scripts)] * activated + others)
    done = run(tmp_path, scripts / "amdprog", "init", "my study", "--profile", "smoke", PATH=path)
    *steps, last = (line.strip() for line in done.stdout.splitlines() if line.startswith("  "))
    assert (len(steps), last) == (2 - activated, "dvc repro")
    script = " && ".join([*steps, "test -f dvc.yaml", "command -v python"])
    found = run(tmp_path, "bash", "-c", script, PATH=path).stdout.strip()
    assert scripts.samefile(Path(found).parent)
