"""What the commands that take several visits of one eye have in common."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from amdprog.errors import InputError

if TYPE_CHECKING:
    from amdprog.predict.reading import FoundScan
    from amdprog.scans.scan import Eye, Spacing

SeriesOption = Annotated[
    str | None,
    typer.Option(
        "--series",
        metavar="NAME,NAME",
        help="Which scans, in files of several: one name for all files, or one for each visit.",
        rich_help_panel="What a file may lack",
    ),
]
SIMULATED_NOTICE = (
    "This model was trained on simulated eyes. "
    "Its pictures and numbers are a demonstration, not an estimate for this patient."
)


def model_file(given: Path | None, in_study: Path) -> Path:
    """The file that was named, else the one of that kind beside the model that `risk` would use."""
    from amdprog.study import find_model

    return given or find_model(None).with_name(in_study.name)


def visits_in(
    paths: Sequence[Path], spacing: "Spacing | None", eye: "Eye | None", series: str | None
) -> "list[FoundScan]":
    """The scans in the order named. A file of several gives those of `eye`, oldest first."""
    from amdprog.predict.reading import FoundScan
    from amdprog.scans.read import find_scans

    files = [file for path in paths for file in find_scans(path) or [path]]
    scans = [FoundScan(file, None, spacing, eye) for file in files]
    if series is None:
        return [volume for scan in scans for volume in _volumes(scan)]
    names = [name.strip() for name in series.split(",")]
    if len(scans) == 1:
        scans *= len(names)
    if len(names) not in (1, len(scans)):
        raise InputError(f"--series {series}: give one name, or one for each of the files.")
    names *= len(scans) // len(names)
    return [replace(scan, series=name) for scan, name in zip(scans, names, strict=True)]


def _volumes(scan: "FoundScan") -> "list[FoundScan]":
    from amdprog.predict.reading import rasters_in

    headers = rasters_in(scan.path)
    if len(headers) < 2:
        return [scan]
    chosen = [header for header in headers if not scan.eye or header.eye in (scan.eye, None)]
    dates = {header.date for header in chosen}
    one_eye = len({(header.patient_id, header.eye) for header in chosen}) == 1
    if not one_eye or len(dates) < len(chosen) or (None in dates and len(chosen) > 1):
        listing = ", ".join(f"{h.series} ({h.eye or 'eye unknown'}, {h.date})" for h in headers)
        raise InputError(
            f"{scan.path}: it holds the series {listing}. "
            "Choose an eye with --eye, or the visits with --series NAME,NAME."
        )
    return [replace(scan, series=h.series) for h in sorted(chosen, key=lambda h: str(h.date))]
