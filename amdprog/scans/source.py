"""What a format's reader hands over, and the checks that all readers share.

A reader is a function from a path to a list of `Source`. Its errors give the cause and the
remedy; `read.py` adds the file's name.
"""

import datetime
import errno
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from amdprog.errors import InputError
from amdprog.scans.scan import Eye, Header, Surface

MAX_VOXELS = 2**29
"""Four times a dense clinical volume of 256 × 992 × 512."""

MAX_BSCANS = 4096
MAX_FIELD_MM = 30

_SAMPLED_BSCANS = 7
# What a system answers to an offset or a file name that a damaged header gives.
_MISLED = (errno.EINVAL, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG)
# A group's length, or an early tag of group 2 or 8, then its type or its own short length.
_FIRST_DICOM_TAG = re.compile(
    rb"[\x02\x08]\0(\0\0(UL|\x04\0\0\0)|[\x01-\x16]\0([A-Z]{2}|[\0-\xff]\0\0\0))"
)
_MASK_FILE = re.compile(r"(?<![a-z])(layer|mask|label|seg|segmentation)s?\.\w+(\.gz)?$", re.I)
_EYES: dict[str, Eye] = {
    **dict.fromkeys(("OD", "R", "RIGHT"), "OD"),
    **dict.fromkeys(("OS", "L", "LEFT"), "OS"),
}


@dataclass(frozen=True)
class Order:
    """How a file's volume lies against a `Scan`'s, whose attributes of these names tell."""

    bscans_reversed: bool = False
    ascans_reversed: bool = False
    vertical: bool = False
    known: bool = False
    may_be_mirrored: bool = False


@dataclass(frozen=True)
class Placement:
    """Where a header puts an array's axis: along x, y or z (0 to 2), from `first` to `last`."""

    world_axis: int
    first: float
    last: float

    def flipped(self) -> Self:
        return replace(self, first=self.last, last=self.first)


@dataclass(frozen=True)
class Content:
    """A decoded scan in the file's own order, with as much spacing as the file has.

    Attributes:
        pixels: (B-scans, depth, A-scans), of any number type, with the vitreous on top.
        from_device: Whether the format vouches that the pixels are on a display scale.
        placements: One for each axis of `pixels`, in formats that place an array in space.
        by_content: Where the spacing told the axes apart, the scan as arranged without it.
        unusable_spacing: Why steps are missing here although the file holds some.
    """

    pixels: NDArray[Any]
    axial_um: float | None = None
    lateral_um: float | None = None
    bscan_um: float | None = None
    estimated: bool = False
    layers: dict[str, Surface] = field(default_factory=dict)
    order: Order = field(default_factory=Order)
    simulated: bool = False
    from_device: bool = False
    placements: tuple[Placement, ...] = ()
    by_content: "Callable[[], Content] | None" = None
    unusable_spacing: str | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Source:
    """One scan in a file. Its pixels are not touched until `decode` is called."""

    header: Header
    decode: Callable[[], Content]


Reader = Callable[[Path], list[Source]]


@dataclass(frozen=True)
class PassedOver:
    """A file that is no scan, or the first of `count` like files in one folder.

    Attributes:
        path: For showing. It may lead into a zip.
        reason: A short clause, with no name in it.
    """

    path: Path
    reason: str
    count: int = 1

    def __str__(self) -> str:
        more = f" and {self.count - 1:,} more like it" if self.count > 1 else ""
        return f"{self.path}{more}: {self.reason}."


@dataclass(frozen=True)
class Format:
    """What a format can tell of a file. Most need only `sources`.

    Attributes:
        why_passed_over: Why the file is not one of a folder's scans, if it is not.
        companions: The other files that hold the scan.
        extras: Files that come with the scan, are not read, and need no mention.
        passed_over_inside: The files within it that belong to no scan.
    """

    sources: Reader
    why_passed_over: Callable[[Path], str | None] = lambda _: None
    companions: Callable[[Path], list[Path]] = lambda _: []
    extras: Callable[[Path], list[Path]] = lambda _: []
    passed_over_inside: Callable[[Path], list[PassedOver]] = lambda _: []


def why_named_as_mask(path: Path) -> str | None:
    return "a mask or layers, to judge by its name" if _MASK_FILE.search(path.name) else None


def damaged(cause: str) -> InputError:
    return InputError(f"the file is damaged ({cause}). Copy or export it again.")


def angiography(evidence: str) -> InputError:
    return InputError(
        f"it is angiography (OCTA), which shows blood flow, to judge by {evidence}. "
        "Give the structural OCT scan of that visit."
    )


@contextmanager
def decoding(cause: str) -> Iterator[None]:
    """Around a decoder, which may raise anything at a damaged file.

    Its text is dropped, as that may hold a folder's name. Keep our own logic outside the block,
    or its bugs will be blamed on the file.
    """
    try:
        yield
    except (InputError, MemoryError, ImportError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno not in (None, *_MISLED):
            raise
        raise damaged(cause) from error


def check_size(bscans: int, *sides: int) -> None:
    """Refuse the size that a header claims, before anything of that size is allocated."""
    shape = [int(side) for side in (bscans, *sides)]
    claim = " × ".join(map(str, shape))
    if min(shape) < 1:
        raise damaged(f"it claims {claim} pixels")
    if math.prod(shape) > MAX_VOXELS or bscans > MAX_BSCANS:
        raise InputError(
            f"it claims {claim} pixels, over the size limit of {MAX_VOXELS:,} pixels and "
            f"{MAX_BSCANS:,} B-scans. Export it again, or export a smaller scan."
        )


def sampled(count: int) -> NDArray[np.intp]:
    """The indices of a few evenly spread B-scans, which stand for all in a check."""
    picks = min(count, _SAMPLED_BSCANS)
    return ((np.arange(picks) + 0.5) * count / picks).astype(np.intp)


def begins_as_dicom(start: bytes) -> bool:
    """From a file's first 132 bytes: a preamble, or at once one of the tags that come first."""
    return start[128:] == b"DICM" or bool(_FIRST_DICOM_TAG.match(start))


def mapped(path: Path) -> memoryview:
    """A file's bytes, which are read from disk only where they are used."""
    return np.memmap(path, np.uint8, "r").data


def record_type(size: int, /, **fields: tuple[int, str]) -> np.dtype[np.void]:
    """A binary record from each field's offset and type."""
    offsets, formats = zip(*fields.values(), strict=True)
    return np.dtype(
        {"names": list(fields), "offsets": offsets, "formats": formats, "itemsize": size}
    )


def parse_eye(code: str | None) -> Eye | None:
    return _EYES.get((code or "").strip().upper())


def parse_text(field: bytes) -> str | None:
    """A zero-terminated string, in the Western Windows encoding that the devices use."""
    return field.partition(b"\0")[0].decode("cp1252", errors="replace").strip() or None


def parse_date(year: int, month: int, day: int) -> datetime.date | None:
    """None for the zeros and epochs that anonymisers leave, which no OCT scan can have."""
    try:
        return datetime.date(year, month, day) if 1990 < year < 2200 else None
    except ValueError:
        return None


def parse_time(hour: int, minute: int, second: int) -> datetime.time | None:
    """None also for exactly midnight, which stands for a time that is not known."""
    try:
        return datetime.time(hour, minute, second) if hour or minute or second else None
    except (ValueError, OverflowError):
        return None


def parse_field(along_mm: float, across_mm: float) -> tuple[float, float] | None:
    """None for a field that no scan of a retina can have."""
    if not (0 < along_mm <= MAX_FIELD_MM and 0 < across_mm <= MAX_FIELD_MM):
        return None
    return round(float(along_mm), 2), round(float(across_mm), 2)


def date_after(epoch: datetime.date, days: float) -> datetime.date | None:
    if not 0 < days < 1e6:
        return None
    date = epoch + datetime.timedelta(days=int(days))
    return parse_date(date.year, date.month, date.day)


def stored_layers(rows: dict[str, NDArray[np.float32]], depth: int) -> dict[str, Surface]:
    """Device layers with NaN wherever they are outside the image, and without the empty ones."""
    inside = {name: (layer > 0) & (layer < depth) for name, layer in rows.items()}
    return {
        name: np.where(inside[name], layer, np.float32(np.nan))
        for name, layer in rows.items()
        if inside[name].any()
    }
