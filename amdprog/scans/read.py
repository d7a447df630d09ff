"""From a path in any format to a `Scan`."""

import hashlib
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from amdprog.errors import InputError, naming
from amdprog.scans.assemble import assemble
from amdprog.scans.find import Found, locate, own_files, scan_hash, walk
from amdprog.scans.memory import AnyPath, AnySpacing, as_eye, as_path, as_spacing
from amdprog.scans.passed_over import PassedOver, passed_over
from amdprog.scans.scan import Eye, Header, Scan
from amdprog.scans.source import Source

__all__ = [
    "Header",
    "PassedOver",
    "Survey",
    "content_hash",
    "find_scans",
    "read_header",
    "read_scan",
    "scan_files",
    "survey",
]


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
        return assemble(_choose(_sources(path, series)), given, eye)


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
        return _paths(path, walk(path))


def survey(path: AnyPath) -> Survey:
    """The scans that `find_scans` gives, and every other file under the path."""
    path = as_path(path)
    if not path.is_dir():
        return Survey([path], [])
    with _naming(path):
        found = walk(path)
        return Survey(_paths(path, found), passed_over(path, found))


def content_hash(path: Path, series: str | None = None) -> str:
    """The SHA-256 of all of a scan's files, wherever they lie. Damaged files have one too.

    Each named series of a file has its own, so that excluding one leaves the others in.
    """
    with _naming(path):
        whole = scan_hash(path)
    return hashlib.sha256(f"{whole} {series}".encode()).hexdigest() if series else whole


def scan_files(path: Path) -> list[Path]:
    """The files that `content_hash` covers."""
    with _naming(path):
        return own_files(path)


def _paths(folder: Path, found: list[Found]) -> list[Path]:
    paths = [scan.path for scan in found]
    wraps_one_folder = len(paths) == 1 and paths[0].is_dir() and paths[0].parent == folder
    return [folder] if wraps_one_folder else paths


def _sources(path: Path, series: str | None) -> list[Source]:
    found = locate(path)
    sources = found.reader(found.path)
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
