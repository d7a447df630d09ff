"""What the commands that read scans share: their options, and how they end."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from amdprog.cli import table_options
from amdprog.errors import InputError

if TYPE_CHECKING:
    from amdprog.preprocessing.selection import Selection
    from amdprog.scans.scan import Eye, Spacing

_PANEL, _CORRECTIONS = "What a file may lack", "Corrections"
ScansArgument = Annotated[
    list[Path] | None, typer.Argument(help="Scans, or folders that hold scans.", show_default=False)
]
VisitsOption = Annotated[
    Path | None,
    typer.Option("--visits", help="Take the scans from a visits table. It needs no grades."),
]
IdsOption = Annotated[
    bool, typer.Option("--ids", help="Give each scan the patient ID that is in its header.")
]
DatesOption = Annotated[
    str | None,
    typer.Option(
        "--dates",
        metavar="DATE,DATE",
        help="The scans' dates as year-month-day, in their order. They replace the files' own.",
        rich_help_panel=_PANEL,
    ),
]
SpacingOption = Annotated[
    str | None,
    typer.Option(
        "--spacing",
        metavar="AXIAL,LATERAL,BSCAN",
        help="Pixel spacing in µm, for files without their own. It is never guessed.",
        rich_help_panel=_PANEL,
    ),
]
OverruleOption = Annotated[
    bool,
    typer.Option(
        "--overrule-spacing",
        help="Use --spacing even for files that state their own.",
        rich_help_panel=_PANEL,
    ),
]
EyeOption = Annotated[
    str | None,
    typer.Option("--eye", metavar="OD|OS", help="Which eye it is.", rich_help_panel=_PANEL),
]
SeriesOption = Annotated[
    str | None,
    typer.Option("--series", help="Which scan, in a file of several.", rich_help_panel=_PANEL),
]
VisitSeriesOption = Annotated[
    str | None,
    typer.Option(
        "--series",
        metavar="NAME,NAME",
        help="Which scans, in files of several: one name for all files, or one for each visit.",
        rich_help_panel=_PANEL,
    ),
]
LayersOption = Annotated[
    Path | None,
    typer.Option(
        "--layers",
        help="Your own layers or label map, as inspect --save-layers writes.",
        rich_help_panel=_CORRECTIONS,
    ),
]
FoveaOption = Annotated[
    str | None,
    typer.Option(
        "--fovea",
        metavar="BSCAN,ASCAN",
        help="Where the fovea is, counted from 1 in the order of the file.",
        rich_help_panel=_CORRECTIONS,
    ),
]
ClusterOption = Annotated[
    str | None,
    typer.Option(
        "--cluster",
        metavar="ADDRESS",
        envvar="AMDPROG_CLUSTER",
        help="Work on the Dask cluster with this scheduler, which shares your files.",
    ),
]
ModelOption = Annotated[
    Path | None,
    typer.Option(help="A model file. By default AMDPROG_MODEL, else the enclosing study's."),
]
IdsOnPagesOption = Annotated[
    bool,
    typer.Option(
        "--ids", help="Give the patient IDs in the headers, and show IDs and file names on pages."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON and nothing else.")]


def naming(
    visits: Path | None, table: table_options.Given, spacing: str | None, eye: str | None
) -> dict[str, Any]:
    """These options as `select_scans` takes them. --overrule-spacing is always in `table`."""
    given = table_options.params_with(None, table).table.model_dump(include=set(table))
    overrules = not visits and given.pop("overrule_spacing", False)
    return {
        "visits": visits,
        "table": given,
        "spacing": parse_spacing(spacing, overrules),
        "eye": parse_eye(eye),
    }


def parse_list(text: str | None) -> list[str] | None:
    return None if text is None else [part.strip() for part in text.split(",")]


def parse_numbers(text: str, option: str, example: str) -> list[float]:
    try:
        numbers = [float(part) for part in text.split(",")]
    except ValueError:
        numbers = [math.nan]
    if not all(map(math.isfinite, numbers)):
        raise InputError(f"{option} {text}: give numbers between commas, as in {option} {example}")
    return numbers


def parse_spacing(text: str | None, overrules: bool = False) -> "Spacing | None":
    from amdprog.scans.scan import Spacing

    example = "3.9,11.2,122"
    if text is None:
        if overrules:
            raise InputError(f"--overrule-spacing needs the spacing, as in --spacing {example}")
        return None
    match parse_numbers(text, "--spacing", example):
        case [axial, lateral, bscan]:
            return Spacing(axial, lateral, bscan or None, overrules=overrules)
        case [axial, lateral]:
            return Spacing(axial, lateral, None, overrules=overrules)
    raise InputError(
        f"--spacing {text}: give the axial, lateral and B-scan spacing in µm, with decimal "
        f"points, as in --spacing {example}"
    )


def parse_fovea(text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    match parse_numbers(text, "--fovea", example := "25,256"):
        case [bscan, ascan]:
            return bscan, ascan
    raise InputError(f"--fovea {text}: give its B-scan and its A-scan, as in --fovea {example}")


def parse_eye(text: str | None) -> "Eye | None":
    from amdprog.scans import source

    eye = source.parse_eye(text)
    if text is not None and eye is None:
        raise InputError(f"--eye {text}: give OD for the right eye or OS for the left.")
    return eye


def model_beside_risks(given: Path | None, in_study: Path) -> Path:
    """The file that was named, else the one of that kind beside the model that `risk` would use."""
    from amdprog.study import find_model

    return given or find_model(None).with_name(in_study.name)


def finish(results: Sequence[object], selection: "Selection") -> None:
    """Name the files that were passed over, and fail if any scan was refused."""
    from amdprog.predict.results import Refusal
    from amdprog.progress import console

    if passed_over := selection.passed_over:
        files = sum(entry.count for entry in passed_over)
        console.print("\n  ".join([f"Files passed over: {files:,}", *map(str, passed_over)]))
    if refusals := [result for result in results if isinstance(result, Refusal)]:
        typer.echo("\n".join(f"Error: {refusal.error}" for refusal in refusals), err=True)
        raise typer.Exit(1)
