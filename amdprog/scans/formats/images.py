"""Ordinary pictures: one B-scan, a multi-page TIFF, or a folder of numbered B-scans."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageSequence

from amdprog.errors import InputError, naming
from amdprog.scans.formats import imagej
from amdprog.scans.scan import Header
from amdprog.scans.source import MAX_BSCANS, Content, Source, check_size, damaged, decoding
from amdprog.scans.viewer import bscans_in

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
FEWEST_BSCANS = 3
FEWEST_IN_RASTER = 8
"""Fewer B-scans are too sparse for a crop. Beside a scan, so few pictures are fundus photos."""

_CODECS = ("PNG", "JPEG", "BMP", "TIFF")
_A_PICTURE = "one of its pictures"


def file_sources(path: Path) -> list[Source]:
    with _open(path) as image, decoding("its list of pages cannot be read"):
        tags = imagej.read_tags(image)
        # A fundus image may lie on either side of the B-scans.
        sizes = [page.size for page in islice(ImageSequence.Iterator(image), MAX_BSCANS + 3)]
    (width, height), count = Counter(sizes).most_common(1)[0]
    kept = [index for index, size in enumerate(sizes) if size == (width, height)]
    if kept[-1] - kept[0] >= count:
        raise damaged("its pages differ in size")
    check_size(count, height, width)
    imagej.check_stack(tags, len(sizes))

    def decode() -> Content:
        with _open(path) as image:
            pages = [_pixels(image, index) for index in kept]
        return imagej.calibrated(bscans_in(pages), tags)

    header = Header(pattern="raster" if count > 1 else "line", bscans=count)
    return [Source(header, decode)]


def folder_sources(folder: Path) -> list[Source]:
    stacks = numbered_stacks(filter(Path.is_file, folder.iterdir()))
    if len(stacks) > 1:
        remedy = "Give each scan a folder of its own."
        raise InputError(
            f"it holds several sets of B-scans ({stacks[0][0].name}, {stacks[1][0].name}). "
            f"{remedy}",
            cause=f"it holds several sets of B-scans. {remedy}",
        )
    if not stacks:
        raise InputError("the folder holds no scan.")
    return [Source(Header(bscans=len(stacks[0])), lambda: read_stack(_without_gaps(stacks[0])))]


def numbered_stacks(files: Iterable[Path]) -> list[list[Path]]:
    """The sets of pictures whose names differ only in numbers, each in the order 1, 2, 10."""
    stacks = defaultdict(list)
    for file in files:
        if file.suffix.lower() in SUFFIXES and not file.name.startswith("."):
            stacks[re.sub(r"\d+", "0", file.name.lower())].append(file)
    found = [
        sorted(stack, key=_numbers)
        for _, stack in sorted(stacks.items())
        if len(stack) >= FEWEST_BSCANS and not all(map(is_multipage, stack))
    ]
    return [stack for stack in found if len(stack) >= FEWEST_IN_RASTER] or found


def is_multipage(path: Path) -> bool:
    if path.suffix.lower() not in (".tif", ".tiff"):
        return False
    try:
        with Image.open(path, formats=("TIFF",)) as image:
            return bool(getattr(image, "is_animated", False))
    except Exception:
        return True  # Listed as a scan, so that the user hears what is wrong with it.


def read_stack(files: list[Path]) -> Content:
    """A volume from one picture for each B-scan."""
    width, height = size = _size(files[0])
    check_size(len(files), height, width)
    bscans = []
    for file in files:
        with naming(file.name, _A_PICTURE), _open(file) as image:
            if image.size != size:
                raise InputError(
                    "it differs in size from the first. Give each scan a folder of its own, "
                    "with B-scans that were not cropped one by one."
                )
            bscans.append(_pixels(image))
    return bscans_in(bscans)


def _without_gaps(stack: list[Path]) -> list[Path]:
    """The B-scans of a stack, less a fundus image numbered as its first or last picture."""
    usual = _size(stack[len(stack) // 2])
    stack = stack[_size(stack[0]) != usual : len(stack) - (_size(stack[-1]) != usual)]
    counters = [row for row in zip(*map(_numbers, stack), strict=True) if len(set(row)) > 1]
    if len(counters) != 1:
        raise InputError(
            "its pictures are not numbered as one series of B-scans. "
            "Give each scan a folder of its own, with files numbered 1, 2, 3 and so on."
        )
    gaps = [after - before for before, after in pairwise(counters[0])]
    for file, gap in zip(stack, gaps, strict=False):
        if gap == 0 or gap != min(gaps):
            remedy = "Export the whole volume again."
            raise InputError(
                f"a B-scan is missing or repeated after {file.name}. {remedy}",
                cause=f"a B-scan is missing or repeated. {remedy}",
            )
    return stack


def _numbers(file: Path) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", file.name)]


def _open(file: Path) -> Image.Image:
    with decoding("it is not a picture"):
        try:
            return Image.open(file, formats=_CODECS)
        except Image.DecompressionBombError as error:
            raise InputError(
                "it is over the size limit for one picture. Export the B-scans again."
            ) from error


def _size(file: Path) -> tuple[int, int]:
    with naming(file.name, _A_PICTURE), _open(file) as image:
        return image.size


def _pixels(image: Image.Image, page: int = 0) -> NDArray[Any]:
    """(rows, columns), with a last axis for colours only if it has any."""
    with decoding("it is truncated or cannot be decoded"):
        image.seek(page)
        grey = image.mode == "L" or image.mode.startswith(("I", "F"))
        pixels = np.asarray(image if grey else image.convert("RGB"))
    if grey or (pixels[..., 1:] != pixels[..., :1]).any():
        return pixels
    return pixels[..., 0].copy()
