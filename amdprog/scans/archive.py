"""A zip of scans in any format. It is unpacked into a temporary folder, for one call at a time."""

import copy
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path, PureWindowsPath

from amdprog.errors import InputError
from amdprog.runtime.scratch import scratch_folder
from amdprog.scans.find import ARCHIVES, Finder, Found, is_the_systems, no_scan
from amdprog.scans.formats import FORMATS
from amdprog.scans.scan import Header
from amdprog.scans.source import MAX_VOXELS, Content, Format, PassedOver, Source, decoding

MAX_BYTES = 8 * MAX_VOXELS
MAX_FILES = 20_000

# The speckle of real scans keeps them from shrinking by much more than ten.
_MAX_RATIO, _RATIO_FROM_BYTES = 200, 2**27
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # Others may fill memory from a few bytes.
_ENCRYPTED = 1
_UNPACK = "Unpack it yourself, and give the folder."
# It knows no zips, which could hold each other without end.
_FINDER = Finder(FORMATS)

Members = dict[Path, zipfile.ZipInfo]


@dataclass(frozen=True)
class _Packed:
    """One scan: its path and files within the zip, and its place in its reader's list."""

    path: Path
    files: frozenset[str]
    header: Header
    index: int = 0
    refusal: InputError | None = None


def sources(path: Path) -> list[Source]:
    scans, others = _contents(path)
    if not scans:
        raise no_scan("the archive", others, _UNPACK)
    if len(scans) == 1 and scans[0].refusal:
        raise copy.copy(scans[0].refusal)
    several = len({scan.path for scan in scans}) > 1
    return [
        Source(_named(scan) if several else scan.header, partial(_decode, path, scan))
        for scan in scans
    ]


def why_passed_over(path: Path) -> str | None:
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            return "named as an archive, but not one"
    try:
        with _opened(path) as archive:
            members = _members(archive)
    except InputError:  # Listed as a scan, so that the user hears what is wrong with it.
        return None
    if not _FINDER.may_hold_scan(list(members)):
        if any(name.suffix.lower() in ARCHIVES for name in members):
            return "an archive of other archives, to be unpacked first"
        return "an archive that holds no scan in a known format"
    for folder in (path.parent, path.with_suffix("")):
        if all(_is_copy(folder / name, member) for name, member in members.items()):
            return "an archive whose files already lie unpacked beside it"
    return None


def passed_over_inside(path: Path) -> list[PassedOver]:
    try:
        _, others = _contents(path)
    except Exception:  # Reading it will say why.
        return []
    return [replace(other, path=path / other.path) for other in others]


FORMAT = Format(sources, why_passed_over, passed_over_inside=passed_over_inside)


def _is_copy(file: Path, member: zipfile.ZipInfo) -> bool:
    """By its checksum too: the scans of two visits often have one name and one size."""
    if not file.is_file() or file.stat().st_size != member.file_size:
        return False
    checksum = 0
    with file.open("rb") as stream:
        while block := stream.read(2**20):
            checksum = zlib.crc32(block, checksum)
    return checksum == member.CRC


def _named(scan: _Packed) -> Header:
    name = ":".join(filter(None, (scan.path.as_posix(), scan.header.series)))
    return replace(scan.header, series=name)


def _contents(path: Path) -> tuple[list[_Packed], list[PassedOver]]:
    stat = path.stat()
    return _listed(path.resolve(), (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))


@lru_cache(maxsize=2**13)
def _listed(path: Path, _version: tuple[int, ...]) -> tuple[list[_Packed], list[PassedOver]]:
    """Remembered, or a zip would be unpacked whole for the survey and again for each scan."""
    scans = []
    with _unpacked(path) as folder:
        walked = _FINDER.walk(folder)
        for found in walked:
            inner = found.path.relative_to(folder)
            try:
                files = _files_within(folder, found)
                headers = [source.header for source in found.sources()]
            except InputError as error:
                scans.append(_Packed(inner, frozenset(), Header(), refusal=_about(inner, error)))
            else:
                scans += [_Packed(inner, files, one, index) for index, one in enumerate(headers)]
        others = _FINDER.passed_over(folder, walked)
    return scans, [replace(other, path=other.path.relative_to(folder)) for other in others]


def _files_within(folder: Path, found: Found) -> frozenset[str]:
    """A header may name its data file, and so any file on this computer."""
    files = [file.resolve() for file in found.needed_files()]
    if not all(file.is_relative_to(folder) and file.exists() for file in files):
        raise InputError(f"it needs a file that is not in the archive. {_UNPACK}")
    return frozenset(str(file.relative_to(folder)) for file in files)


def _decode(path: Path, scan: _Packed) -> Content:
    if scan.refusal:
        raise copy.copy(scan.refusal)
    with _unpacked(path, scan.files) as folder:
        try:
            return _FINDER.locate(folder / scan.path).sources()[scan.index].decode()
        except InputError as error:
            raise _about(scan.path, error) from error


def _about(inner: Path, error: InputError) -> InputError:
    return error.about(f"{inner.name} in it", "the scan in it") if inner.name else copy.copy(error)


@contextmanager
def _unpacked(path: Path, only: frozenset[str] | None = None) -> Iterator[Path]:
    with _opened(path) as archive, scratch_folder() as folder:
        members = _members(archive)
        _check(members, path.stat().st_size)
        for name in members if only is None else members.keys() & map(Path, only):
            with decoding("a file in it cannot be unpacked"):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with archive.open(members[name]) as packed, (folder / name).open("wb") as file:
                    shutil.copyfileobj(packed, file)
        yield folder


def _opened(path: Path) -> zipfile.ZipFile:
    with decoding("it is not a whole zip archive"):
        return zipfile.ZipFile(path)


def _members(archive: zipfile.ZipFile) -> Members:
    """Its files, less hidden ones and the system's own."""
    if len(archive.infolist()) > MAX_FILES:
        raise InputError(f"it holds over the limit of {MAX_FILES:,} files. {_UNPACK}")
    members: Members = {}
    for member in archive.infolist():
        name = PureWindowsPath(member.filename)  # Which takes either kind of slash.
        if name.anchor or any(re.fullmatch(r"\.\.[. ]*|.:.*", part) for part in name.parts):
            raise InputError("a path in it leads out of the archive. Make the zip again.")
        left_out = any(map(is_the_systems, name.parts))
        if left_out or not name.parts or member.filename.endswith(("/", "\\")):
            continue
        if members.setdefault(Path(*name.parts), member) is not member:
            raise InputError("it holds two files of the same name. Make the zip again.")
    return members


def _check(members: Members, packed_bytes: int) -> None:
    """By the sizes that it states, past which `zipfile` never unpacks."""
    size = sum(member.file_size for member in members.values())
    limit = min(MAX_BYTES, max(_RATIO_FROM_BYTES, _MAX_RATIO * packed_bytes))
    if size > limit:
        raise InputError(
            f"it would unpack to {size:,} bytes, over the size limit of {limit:,}. {_UNPACK}"
        )
    if any(member.flag_bits & _ENCRYPTED for member in members.values()):
        raise InputError(f"it is protected by a password. {_UNPACK}")
    if any(member.compress_type not in _METHODS for member in members.values()):
        raise InputError(f"it is not packed with the usual method (Deflate). {_UNPACK}")
