"""Ordinary pictures: one B-scan, a multi-page TIFF, or a folder of numbered B-scans."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageSequence

from amdprog.errors import InputError, naming
from amdprog.scans.scan import Header
from amdprog.scans.source import MAX_BSCANS, Content, Source, check_size, damaged, decoding
from amdprog.scans.viewer import bscans_in

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
FEWEST_BSCANS = 3
FEWEST_IN_RASTER = 8
"""Fewer B-scans are too sparse for a crop. Beside a scan, so few pictures are fundus photos."""
IF_UNRELATED = "If the pictures are unrelated B-scans, give a spacing of only two numbers."

_CODECS = ("PNG", "JPEG", "BMP", "TIFF")
_A_PICTURE = "one of its pictures"
_UM_A_UNIT = {
    **{"nm": 1e-3, "mm": 1e3, "cm": 1e4, "inch": 25_400},
    **dict.fromkeys(("um", "micron", "microns", r"\u00B5m", "µm", "μm", "&#181;m", "Âµm"), 1),
}
_TIFF_UNITS = {2: "inch", 3: "cm"}


def file_sources(path: Path) -> list[Source]:
    with _open(path) as image, decoding("its list of pages cannot be read"):
        imagej, steps_um = _imagej_words(image), _steps_um(image)
        # A fundus image may lie on either side of the B-scans.
        sizes = [page.size for page in islice(ImageSequence.Iterator(image), MAX_BSCANS + 3)]
    (width, height), count = Counter(sizes).most_common(1)[0]
    kept = [index for index, size in enumerate(sizes) if size == (width, height)]
    if kept[-1] - kept[0] >= count:
        raise damaged("its pages differ in size")
    check_size(count, height, width)
    _check_imagej_stack(imagej, len(sizes))

    def decode() -> Content:
        with _open(path) as image:
            pages = [_pixels(image, index) for index in kept]
        return _calibrated(bscans_in(pages), steps_um)

    header = Header(pattern="raster" if count > 1 else "line", bscans=count)
    return [Source(header, decode)]


def folder_sources(folder: Path) -> list[Source]:
    stacks = numbered_stacks(filter(Path.is_file, folder.iterdir()))
    if len(stacks) > 1:
        remedy = f"Give each scan a folder of its own. {IF_UNRELATED}"
        raise InputError(
            f"it holds several sets of B-scans ({stacks[0][0].name}, {stacks[1][0].name}). "
            f"{remedy}",
            cause=f"it holds several sets of B-scans. {remedy}",
        )
    if not stacks:
        raise InputError("the folder holds no scan.")

    def decode() -> Content:
        files = _without_gaps(stacks[0])
        content = read_stack(files)
        with _open(files[0]) as image, decoding("its calibration cannot be read"):
            return _calibrated(content, _steps_um(image))

    return [Source(Header(bscans=len(stacks[0])), decode)]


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
                    f"with B-scans that were not cropped one by one. {IF_UNRELATED}"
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
            "Give each scan a folder of its own, with files numbered 1, 2, 3 and so on. "
            f"{IF_UNRELATED}"
        )
    gaps = [after - before for before, after in pairwise(counters[0])]
    for file, gap in zip(stack, gaps, strict=False):
        if gap == 0 or gap != min(gaps):
            remedy = f"Export the whole volume again. {IF_UNRELATED}"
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


def _description(image: Image.Image) -> str:
    return str(getattr(image, "tag_v2", {}).get(ExifTags.Base.ImageDescription, ""))


def _imagej_words(image: Image.Image) -> dict[str, str]:
    """What ImageJ and Fiji write into a TIFF: the stack's dimensions, and its calibration."""
    text = _description(image)
    return dict(re.findall(r"^(\w+)=(.*)$", text, re.M)) if text.startswith("ImageJ=") else {}


def _number(word: str | None) -> float:
    return float(word) if word and re.fullmatch(r"\d+\.?\d*([eE][-+]?\d+)?", word) else 0


def _check_imagej_stack(words: dict[str, str], pages: int) -> None:
    if sum(_number(words.get(name)) > 1 for name in ("channels", "slices", "frames")) > 1:
        raise InputError(
            "it is an ImageJ hyperstack, with several channels or time points. "
            "Save the B-scans of one visit as a plain stack in grey scale."
        )
    if pages < (stated := _number(words.get("images"))):
        raise InputError(
            f"it lists only {pages} of its {stated:.0f} images. "
            "Open it in ImageJ and save it again as TIFF."
        )


def _steps_um(image: Image.Image) -> list[float]:
    """A TIFF's steps along x, y and z, by OME, ImageJ or its own resolution; 0 for none."""
    tiff = getattr(image, "tag_v2", {})
    x, y = (float(tiff.get(ExifTags.Base[f"{axis}Resolution"], 0)) for axis in "XY")
    steps = [x and 1 / x, y and 1 / y, 0]
    if ome := dict(re.findall(r'PhysicalSize(\w+)="([^"]*)"', _description(image))):
        steps = [_number(ome.get(axis)) for axis in "XYZ"]
        units = [ome.get(f"{axis}Unit", "um") for axis in "XYZ"]
    elif words := _imagej_words(image):
        steps[2] = _number(words.get("spacing"))
        units = [words.get(f"{axis}unit", words.get("unit", "")) for axis in "xyz"]
    elif x != y:  # The same in both is a screen's or a printer's.
        units = [_TIFF_UNITS.get(tiff.get(ExifTags.Base.ResolutionUnit, 0), "")] * 3
    else:
        return [0, 0, 0]
    pairs = zip(steps, units, strict=True)
    return [step * _UM_A_UNIT.get(unit, 0) if 0 < step != 1 else 0 for step, unit in pairs]


def _calibrated(content: Content, steps_um: list[float]) -> Content:
    """B-scans are finer in depth. Square pixels come from a scale that was set along one line."""
    x_um, y_um, z_um = steps_um
    if 0 < y_um < x_um:
        return replace(content, axial_um=y_um, lateral_um=x_um, bscan_um=z_um or None)
    if not any(steps_um):
        return content
    unusable = (
        f"its pixels are calibrated as {x_um:.4g} µm wide and {y_um:.4g} µm high, "
        "but those of a B-scan are wider than they are high"
    )
    return replace(content, unusable_spacing=unusable)
