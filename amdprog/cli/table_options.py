"""The options for reading a visits table.

Messages about a table name them, so each command that reads one takes them all.
"""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from amdprog.errors import InputError

if TYPE_CHECKING:
    from amdprog.params import Params
    from amdprog.study import Study

PANEL = "Settings (in a study, these override params.yaml for this command only)"
Given = dict[str, Any]
"""The options that the user gave, by their names under `table` in params.yaml."""


def _option(kind: object, flag: str, text: str, metavar: str | None = None) -> Any:
    return Annotated[kind, typer.Option(flag, help=text, metavar=metavar, rich_help_panel=PANEL)]


_OPTIONS = {
    "columns": _option(
        list[str] | None,
        "--column",
        "The table's own name for a column. May be repeated.",
        "OURS=THEIRS",
    ),
    "diagnoses": _option(
        list[str] | None,
        "--diagnosis",
        "What a code in the column diagnosis means, as in 4=GA. May be repeated.",
        "CODE=GRADE",
    ),
    "sheet": _option(str | None, "--sheet", "The workbook's sheet to read."),
    "date_order": _option(
        Literal["dmy", "mdy"] | None,
        "--date-order",
        "Whether 03/04/2021 has its day or month first.",
    ),
    "injection_without_namd": _option(
        Literal["converted", "censored"] | None,
        "--injection-without-namd",
        "For an eye injected with no nAMD grade: converted or censored.",
        "OUTCOME",
    ),
    "conversion_window_days": _option(
        int | None,
        "--conversion-window-days",
        "A scan this close to the conversion is the conversion visit. By default 7.",
    ),
    "shifted_dates": _option(
        bool | None, "--shifted-dates", "Accept headers whose dates an anonymiser has shifted."
    ),
    "overrule_spacing": _option(
        bool | None, "--overrule-spacing", "Use the table's spacing even if a file states its own."
    ),
    "simulated": _option(
        bool | None, "--simulated", "The data is synthetic, and every output should say so."
    ),
}


def reads_a_table(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer these options in place of the command's parameter `table`, which receives them."""

    @wraps(command)
    def with_options(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in _OPTIONS}
        command(**arguments, table={name: x for name, x in given.items() if x is not None})

    own = [p for p in signature(command).parameters.values() if p.name != "table"]
    added = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=option)
        for name, option in _OPTIONS.items()
    ]
    vars(with_options)["__signature__"] = signature(command).replace(parameters=own + added)
    return with_options


def own_table(given: Path | None, study: "Study | None", usage: str) -> Path:
    """The table that was named, or else the study's."""
    if given:
        return given
    if study is None:
        raise InputError(f"{Path.cwd()}: not in a study. Name the table: {usage}")
    return study.root / study.params.data.visits


def params_with(study: "Study | None", table: Given, **split: float | None) -> "Params":
    """The study's parameters, or the defaults, with the options that were given laid over them."""
    from pydantic import ValidationError

    from amdprog.params import Params
    from amdprog.study import describe

    params = (study.params if study else Params()).model_dump()
    columns = params["table"]["columns"]
    for column in table.get("columns", ()):
        ours, _, theirs = column.partition("=")
        if not theirs:
            raise InputError(f"--column {column}: write OURS=THEIRS, as in --column patient=MRN.")
        columns[ours.strip().lower()] = theirs
    diagnoses = params["table"]["diagnoses"]
    for given in table.get("diagnoses", ()):
        code, _, grade = given.rpartition("=")
        if not code:
            raise InputError(f"--diagnosis {given}: write CODE=GRADE, as in --diagnosis 4=GA.")
        diagnoses[code.strip()] = grade.strip()
    params["table"] |= table | {"columns": columns, "diagnoses": diagnoses}
    params["split"] |= {name: value for name, value in split.items() if value is not None}
    try:
        return Params.model_validate(params)
    except ValidationError as error:
        raise InputError(describe(error)) from error
