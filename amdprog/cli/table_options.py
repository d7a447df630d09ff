"""The options for reading a visits table.

Messages about a table name them, so each command that reads one should take them.
"""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from amdprog.errors import InputError

if TYPE_CHECKING:
    from amdprog.params import Params
    from amdprog.study import Study

PANEL = "Settings (in a study, these override params.yaml for this command only)"
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="OURS=THEIRS",
        help="The sheet's name for a column. May be repeated.",
        rich_help_panel=PANEL,
    ),
]
Sheet = Annotated[
    str | None, typer.Option(help="The workbook's sheet to read.", rich_help_panel=PANEL)
]
DateOrder = Annotated[
    Literal["dmy", "mdy"] | None,
    typer.Option(help="Whether 03/04/2021 has its day or month first.", rich_help_panel=PANEL),
]
Injection = Annotated[
    Literal["converted", "censored"] | None,
    typer.Option(
        metavar="OUTCOME",
        help="For an eye injected with no nAMD grade: converted or censored.",
        rich_help_panel=PANEL,
    ),
]
ShiftedDates = Annotated[
    bool,
    typer.Option(
        "--shifted-dates",
        help="Accept scans whose headers an anonymiser gave other dates than the table's.",
        rich_help_panel=PANEL,
    ),
]


def with_options(
    study: "Study | None",
    columns: list[str] | None,
    sheet: str | None,
    date_order: str | None,
    injection_without_namd: str | None,
    shifted_dates: bool = False,
    **split: float | None,
) -> "Params":
    """The study's parameters, or the defaults, with the options that were given laid over them."""
    from pydantic import ValidationError

    from amdprog.params import Params
    from amdprog.study import describe

    params = (study.params if study else Params()).model_dump()
    for column in columns or ():
        ours, _, theirs = column.partition("=")
        if not theirs:
            raise InputError(f"--column {column}: write OURS=THEIRS, as in --column patient=MRN.")
        params["table"]["columns"][ours.strip().lower()] = theirs
    table = {
        "sheet": sheet,
        "date_order": date_order,
        "injection_without_namd": injection_without_namd,
        "shifted_dates": shifted_dates or None,
    }
    for section, options in (("table", table), ("split", split)):
        params[section] |= {name: value for name, value in options.items() if value is not None}
    try:
        return Params.model_validate(params)
    except ValidationError as error:
        raise InputError(describe(error)) from error
