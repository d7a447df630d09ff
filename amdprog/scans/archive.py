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
from amdprog.scans import find
from amdprog.scans.scan import Header
from amdprog.scans.source import MAX_VOXELS, Content, Source, decoding

MAX_BYTES = 8 * MAX_VOXELS
MAX_FILES = 20_000

# The speckle of real scans keeps them from shrinking by much more than ten.
_MAX_RATIO, _RATIO_FROM_BYTES = 200, 2**27
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # Others may fill memory from a few bytes.
_ENCRYPTED = 1
_UNPACK = "Unpack it yourself, and give the folder."

Members = dict[Path, zipfile.ZipInfo]


@dataclass(frozen=True)
class _Packed:
    """One scan: its path and files within the zip, and its place in its reader's list."""

    path: Path
    files: frozenset[Path]
    header: Header
    index: int = 0
    refusal: InputError | None = None


def sources(path: Path) -> list[Source]:
    stat = path.stat()
    scans = _listed(path.resolve(), (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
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
    if not find.may_hold_scan(list(members)):
        return "an archive that holds no scan"
    for folder in (path.parent, path.with_suffix("")):
        if all(_is_copy(folder / name, member) for name, member in members.items()):
            return "an archive whose files already lie unpacked beside it"
    return None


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


@lru_cache(maxsize=8)
def _listed(path: Path, _version: tuple[int, ...]) -> list[_Packed]:
    """Remembered, or each scan of a large zip would unpack all the others again."""
    scans = []
    with _unpacked(path) as folder:
        for found in find.walk(folder):
            inner = found.path.relative_to(folder)
            try:
                files = _files_within(folder, found)
                headers = [source.header for source in found.reader(found.path)]
            except InputError as error:
                scans.append(_Packed(inner, frozenset(), Header(), refusal=_about(inner, error)))
            else:
                scans += [_Packed(inner, files, one, index) for index, one in enumerate(headers)]
    if not scans:
        raise InputError(f"the archive holds no scan. {_UNPACK}")
    return scans


def _files_within(folder: Path, found: find.Found) -> frozenset[Path]:
    """A header may name its data file, and so any file on this computer."""
    files = [file.resolve() for file in found.files or [found.path, *find.companions(found.path)]]
    if not all(file.is_relative_to(folder) and file.exists() for file in files):
        raise InputError(f"it needs a file that is not in the archive. {_UNPACK}")
    return frozenset(file.relative_to(folder) for file in files)


def _decode(path: Path, scan: _Packed) -> Content:
    if scan.refusal:
        raise copy.copy(scan.refusal)
    with _unpacked(path, scan.files) as folder:
        try:
            found = find.locate(folder / scan.path)
            return found.reader(found.path)[scan.index].decode()
        except InputError as error:
            raise _about(scan.path, error) from error


def _about(inner: Path, error: InputError) -> InputError:
    return error.about(f"{inner.name} in it", "the scan in it") if inner.name else copy.copy(error)


@contextmanager
def _unpacked(path: Path, only: frozenset[Path] | None = None) -> Iterator[Path]:
    with _opened(path) as archive, scratch_folder() as folder:
        members = _members(archive)
        _check(members, path.stat().st_size)
        for name in members if only is None else members.keys() & only:
            with decoding("a file in it cannot be unpacked"):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with archive.open(members[name]) as packed, (folder / name).open("wb") as file:
                    shutil.copyfileobj(packed, file)
        yield folder


def _opened(path: Path) -> zipfile.ZipFile:
    with decoding("it is not a whole zip archive"):
        return zipfile.ZipFile(path)


def _members(archive: zipfile.ZipFile) -> Members:
    """Its files, less hidden ones and other zips, which could hold each other without end."""
    if len(archive.infolist()) > MAX_FILES:
        raise InputError(f"it holds over the limit of {MAX_FILES:,} files. {_UNPACK}")
    members: Members = {}
    for member in archive.infolist():
        name = PureWindowsPath(member.filename)  # Which takes either kind of slash.
        if name.anchor or any(re.fullmatch(r"\.\.[. ]*|.:.*", part) for part in name.parts):
            raise InputError("a path in it leads out of the archive. Make the zip again.")
        left_out = name.suffix.lower() == ".zip" or any(part[0] == "." for part in name.parts)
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
