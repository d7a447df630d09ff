"""From a path in any format to a `Scan`.

A wrong argument raises `TypeError` or `ValueError`. `InputError` is for what a file holds.
"""

import hashlib
import math
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from amdprog.errors import InputError, naming, printable
from amdprog.files import file_sha256
from amdprog.scans import archive
from amdprog.scans.axes import as_acquired
from amdprog.scans.display import as_displayed
from amdprog.scans.find import Finder, Found
from amdprog.scans.formats import FORMATS
from amdprog.scans.geometry import choose_spacing
from amdprog.scans.scan import Eye, Header, Scan, Spacing
from amdprog.scans.source import PassedOver, Source, damaged, parse_eye

AnyPath = str | os.PathLike[str]
AnySpacing = Spacing | Sequence[float | None] | NDArray[Any]

FEWEST_PIXELS = 4
SPACING_RULE = (
    "spacing must be three positive numbers in µm (axial, lateral, between B-scans), "
    "such as (3.87, 11.2, 29.8), or two for a single B-scan"
)
_VERTICAL = "the B-scans are vertical, not horizontal"
_FINDER = Finder({**FORMATS, ".zip": archive.FORMAT})


@dataclass(frozen=True)
class Survey:
    """What lies under a path. Hidden files and the system's own, like Thumbs.db, are in neither."""

    scans: list[Path]
    passed_over: list[PassedOver]


def read_scan(
    path: AnyPath,
    *,
    spacing: AnySpacing | None = None,
    eye: Eye | None = None,
    series: str | None = None,
) -> Scan:
    """Read a scan of any pattern from a file or a folder.

    Args:
        spacing: Axial, lateral and between B-scans, in µm. For a file whose own spacing is
            missing or false, unless it is a `Spacing` that `overrules`.
        eye: For a file that does not say. One that says otherwise is refused.
        series: Which scan of a file that holds several macular rasters; see `read_header`.
    """
    path, given, eye = as_path(path), as_spacing(spacing), as_eye(eye)
    with _naming(path):
        return replace(assemble(_choose(_sources(path, series)), given, eye), path=path.absolute())


def read_header(path: AnyPath, *, series: str | None = None) -> list[Header]:
    """One header for each scan in a file, or for the named series. No pixels are decoded."""
    path = as_path(path)
    with _naming(path):
        return [source.header for source in _sources(path, series)]


def find_scans(path: AnyPath) -> list[Path]:
    """The scans at or under a path, in a stable order. A folder of B-scans is one scan.

    A path that is no folder comes back as it is, so that reading it says what is wrong.
    """
    path = as_path(path)
    if not path.is_dir():
        return [path]
    with _naming(path):
        return _paths(path, _FINDER.walk(path))


def survey(path: AnyPath, spacing: Spacing | None = None) -> Survey:
    """The scans that `find_scans` gives, and every other file under the path or in its zips.

    A `spacing` with no step between B-scans says that each picture is a scan of its own.
    """
    path, finder = (
        as_path(path),
        replace(_FINDER, single_bscans=bool(spacing and not spacing.bscan_um)),
    )
    with _naming(path):
        if path.is_dir():
            found = finder.walk(path)
            scans, others = _paths(path, found), _FINDER.passed_over(path, found)
        else:
            scans, others = [path], _FINDER.passed_over_inside(path)
    return Survey(scans, [replace(one, path=Path(printable(one.path))) for one in others])


def content_hash(path: Path, series: str | None = None) -> str:
    """The SHA-256 of all of a scan's files, wherever they lie. Damaged files have one too.

    A lone file's is its own, and that of several files is the hash of their hashes in order.
    Each named series of a file has its own, so that excluding one leaves the others in.
    """
    with _naming(path):
        digests = [file_sha256(file) for file in _FINDER.files_of(path)]
    whole = digests[0] if len(digests) == 1 else _sha256("".join(digests))
    return _sha256(f"{whole} {series}") if series else whole


def scan_files(path: Path) -> list[Path]:
    """The files that `content_hash` covers."""
    with _naming(path):
        return _FINDER.files_of(path)


def assemble(source: Source, given: Spacing | None, eye: Eye | None) -> Scan:
    """Decode a source. The user's spacing and eye fill in what it lacks."""
    header = source.header
    if eye and header.eye and eye != header.eye:
        raise InputError(
            f"the file says that the eye is {header.eye}, but {eye} was given. "
            "Check that it is the right file, and correct the eye."
        )
    content = source.decode()
    _, depth, ascans = content.pixels.shape
    if min(depth, ascans) < FEWEST_PIXELS:
        raise damaged(f"it holds no image, only B-scans of {depth} × {ascans} pixels")
    content, spacing = choose_spacing(content, header, given)
    own_steps = [round(step or 0, 6) for step in (content.lateral_um, content.bscan_um)]
    content = as_acquired(as_displayed(content, spacing.axial_um))
    order = content.order
    stored = Scan(
        pixels=content.pixels,
        spacing=spacing,
        pattern=header.pattern,
        eye=header.eye or eye,
        date=header.date,
        bscans_reversed=order.bscans_reversed,
        ascans_reversed=order.ascans_reversed,
        vertical=order.vertical,
        order_known=order.known,
        may_be_mirrored=order.may_be_mirrored,
        spacing_given=given is not None
        and own_steps != [spacing.lateral_um, spacing.bscan_um or 0],
        scanner=header.scanner,
        patient_id=header.patient_id,
        simulated=content.simulated,
        notes=(*header.notes, *content.notes, *([_VERTICAL] if order.vertical else [])),
    )
    return replace(
        stored,
        pixels=stored.reordered(content.pixels),
        layers={name: stored.reordered(layer) for name, layer in content.layers.items()},
    )


def as_path(value: AnyPath) -> Path:
    if not isinstance(value, str | bytes | os.PathLike):
        raise TypeError(f"path must be one string or path, not {type(value).__name__}")
    if not os.fspath(value):
        raise ValueError("path must name a file or a folder, but it is empty")
    return Path(os.fsdecode(value))


def as_spacing(value: AnySpacing | None) -> Spacing | None:
    """A `Spacing` from (axial, lateral, between B-scans) in µm. The last may be left out."""
    if value is None or isinstance(value, Spacing):
        return value
    steps: Any = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(steps, tuple | list):
        raise TypeError(f"{SPACING_RULE}, not {value!r}")
    steps = steps[:2] if len(steps) == 3 and steps[2] is None else steps
    if not all(isinstance(step, Real) and not isinstance(step, bool) for step in steps):
        raise TypeError(f"{SPACING_RULE}, not {value!r}")
    if len(steps) not in (2, 3) or not all(0 < step < math.inf for step in steps):
        raise ValueError(f"{SPACING_RULE}, not {value!r}")
    return Spacing(float(steps[0]), float(steps[1]), float(steps[2]) if steps[2:] else None)


def as_eye(value: str | None) -> Eye | None:
    if value is None:
        return None
    if isinstance(value, str) and (eye := parse_eye(value)):
        return eye
    error = ValueError if isinstance(value, str) else TypeError
    raise error(f'eye must be "OD" or "OS", not {value!r}')


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _paths(folder: Path, found: list[Found]) -> list[Path]:
    paths = [scan.path for scan in found]
    wraps_one_folder = len(paths) == 1 and paths[0].is_dir() and paths[0].parent == folder
    return [folder] if wraps_one_folder else paths


def _sources(path: Path, series: str | None) -> list[Source]:
    found = _FINDER.locate(path)
    sources = found.sources()
    if series is None or all(source.header.series is None for source in sources):
        return sources
    if named := [source for source in sources if source.header.series == str(series)]:
        return named
    raise InputError(
        f"it has no series {series}. Choose from {_listing(sources)}.",
        cause="it has no series of the given name. `amdprog inspect` lists those that it has.",
    )


def _choose(sources: list[Source]) -> Source:
    candidates = [source for source in sources if source.header.pattern == "raster"] or sources
    if len(candidates) > 1:
        remedy = "Choose one with --series, or in the visits table's column series."
        raise InputError(
            f"it holds several scans: {_listing(sources)}. {remedy}",
            cause=f"it holds several scans. {remedy}",
        )
    return candidates[0]


def _listing(sources: list[Source]) -> str:
    def described(header: Header) -> str:
        facts = [header.eye or "eye unknown", header.pattern, str(header.date or "no date")]
        return f"{header.series} ({', '.join(facts + header.details())})"

    return ", ".join(described(source.header) for source in sources)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Put the path before an `InputError`'s cause, and silence the decoders' warnings.

    An error of the disk, a lack of memory or a bug says nothing of the file, and passes as it is.
    """
    with naming(path), warnings.catch_warnings(action="ignore"):
        try:
            yield
        except FileNotFoundError as error:
            lost, missing = Path(error.filename or path), "is missing. Copy the whole export again."
            if lost == path or not lost.suffix:
                raise InputError(f"it {missing}") from error
            raise InputError(
                f"its file {lost.name} {missing}", cause=f"one of its files {missing}"
            ) from error
