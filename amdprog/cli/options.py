"""The options that every command which reads a scan shares."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from amdprog.errors import InputError

if TYPE_CHECKING:
    from amdprog.scans.scan import Eye, Spacing

_PANEL = "What a file may lack"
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
LayersOption = Annotated[
    Path | None,
    typer.Option(
        "--layers", help="Your own layers, as inspect --save-layers writes.", rich_help_panel=_PANEL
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
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON and nothing else.")]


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


def parse_eye(text: str | None) -> "Eye | None":
    from amdprog.scans import source

    eye = source.parse_eye(text)
    if text is not None and eye is None:
        raise InputError(f"--eye {text}: give OD for the right eye or OS for the left.")
    return eye


def check_output(path: Path | None, suffix: str, inputs: Iterable[Path | None]) -> None:
    """Refuse, before any work, an output that would replace an input or land inside a scan."""
    if path is None:
        return
    if path.suffix.lower() != suffix or path.is_dir():
        raise InputError(f"{path}: name a file that ends in {suffix}.")
    for given in filter(None, inputs):
        # A picture beside B-scans could replace one, or be taken for one later.
        among_pictures = suffix in (".png", ".gif") and path.resolve().is_relative_to(
            given.resolve()
        )
        if among_pictures or path.resolve() == given.resolve():
            raise InputError(f"{path}: that would change the input {given}. Write it elsewhere.")
