"""NRRD, NIfTI and MetaImage: plain arrays, which say neither their depth axis nor their unit."""

import gzip
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from amdprog.errors import InputError, printable
from amdprog.scans import axes
from amdprog.scans.source import (
    Content,
    Source,
    decoding,
    parse_date,
    parse_eye,
    why_named_as_mask,
)

SIMULATED_KEY = "amdprog_simulated"
# In the field `descrip` of what `inspect --save-layers` writes.
LABELS_MARK, COPY_MARK = "amdprog label map", "amdprog copy of a scan"

_BAD_HEADER = "its header is truncated or malformed"
_BAD_PIXELS = "its pixels are truncated, missing or cannot be decoded"
_LONGEST_HEADER = 2**16
_SLICER_FIELD = b"\nSegment0_ID:="
_DETACHED_DATA = re.compile(rb"^(?:ElementDataFile *=|data ?file:) *(.+?)\s*$", re.MULTILINE)
_ANALYZE_PARTNERS = {".img": ".hdr", ".hdr": ".img", ".IMG": ".HDR", ".HDR": ".IMG"}


def why_passed_over(path: Path) -> str | None:
    """A label map and the copy of its scan often lie in the folder of scans."""
    with suppress(EOFError, zlib.error, gzip.BadGzipFile):  # Reading it says that it is damaged.
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            header = file.read(_LONGEST_HEADER)
        if COPY_MARK.encode() in header:
            return "a copy of a scan, which amdprog wrote beside a label map"
        if LABELS_MARK.encode() in header or _SLICER_FIELD in header:
            return "a label map, to be given with --layers or in the table's column layers"
    return why_named_as_mask(path)


def data_files(header: Path) -> list[Path]:
    """Those that an NRRD or MetaImage header names, if it does not hold the pixels itself."""
    with header.open("rb") as stream:
        names = _DETACHED_DATA.findall(stream.read(_LONGEST_HEADER))
    return [header.parent / os.fsdecode(name) for name in names if name.upper() != b"LOCAL"]


def analyze_partner(file: Path) -> list[Path]:
    """The `.hdr` of an `.img`, or the reverse, if it is there."""
    suffix = _ANALYZE_PARTNERS.get(file.suffix)
    return [file.with_suffix(suffix)] if suffix and file.with_suffix(suffix).exists() else []


def nrrd_sources(path: Path) -> list[Source]:
    import nrrd  # type: ignore[import-untyped, unused-ignore]

    with decoding(_BAD_HEADER):
        fields = nrrd.read_header(str(path))
        sizes = fields["sizes"]
        directions = fields.get("space directions")
        if directions is None:
            directions = np.diag(fields.get("spacings", np.ones(len(sizes))))
        steps = np.linalg.norm(directions, axis=1)
        placed = axes.placements(directions, fields.get("space origin", ()), sizes)

    def decode() -> Content:
        with decoding(_BAD_PIXELS):
            array, _ = nrrd.read(str(path), index_order="C")
        return replace(axes.arrange(array, steps[::-1], placed), simulated=SIMULATED_KEY in fields)

    day = re.match(r"(\d{4})-(\d\d)-(\d\d)", fields.get("date", ""))
    header = replace(
        axes.header_of(sizes, steps),
        eye=parse_eye(fields.get("eye")),
        date=parse_date(*map(int, day.groups())) if day else None,
        patient_id=fields.get("patient_id"),
        scanner=fields.get("scanner"),
    )
    return [Source(header, decode)]


def nifti_sources(path: Path) -> list[Source]:
    import nibabel  # SimpleITK reads a truncated NIfTI without complaint.

    with _library(path, _BAD_HEADER):
        image: Any = nibabel.load(path, mmap=False)
        steps = list(image.header.get_zooms())
        directions, origin = image.affine[:3, :3].T, image.affine[:3, 3]
        if not (image.header.get("sform_code") or image.header.get("qform_code")):
            directions, origin = np.diag([-1, -1, 1]), ()  # None is stored. This is ITK's own.
        elif set(steps[:3]) == {1}:  # Some programs put the spacing into the matrix alone.
            steps[:3] = np.linalg.norm(directions, axis=1).round(6)[: len(steps)]
        placed = axes.placements(directions, origin, image.shape)

    def decode() -> Content:
        with decoding(_BAD_PIXELS):
            array = np.asarray(image.dataobj).T
        return axes.arrange(array, steps[::-1], placed)

    return [Source(axes.header_of(image.shape, steps), decode)]


def metaimage_sources(path: Path) -> list[Source]:
    import SimpleITK

    if printable(path) != str(path):
        raise InputError("its path is not valid UTF-8, which this format needs. Rename it.")
    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO("MetaImageIO")
    reader.SetFileName(str(path))
    with _library(path, _BAD_HEADER):
        reader.ReadImageInformation()
    header = axes.header_of(
        (*reader.GetSize(), reader.GetNumberOfComponents()), reader.GetSpacing()
    )

    def decode() -> Content:
        with _library(path, _BAD_PIXELS):
            array = SimpleITK.GetArrayFromImage(reader.Execute())
        steps = reader.GetSpacing()
        directions = (np.reshape(reader.GetDirection(), (len(steps), -1)) * steps).T
        placed = axes.placements(directions, reader.GetOrigin(), reader.GetSize())
        return axes.arrange(array, steps[::-1], placed)

    return [Source(header, decode)]


@contextmanager
def _library(path: Path, cause: str) -> Iterator[None]:
    """`decoding`, for a library that reports a failing disk or full memory as a bad file."""
    try:
        with decoding(cause):
            yield
    except InputError as error:
        if "allocate memory" in str(error.__cause__):
            raise MemoryError from error
        with path.open("rb") as file:
            while file.read(2**20):
                pass
        raise
