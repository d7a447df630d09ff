"""Topcon's `.fda` and `.fds`: a list of named chunks. The content tells which, not the suffix."""

import io
import struct
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from amdprog.errors import InputError
from amdprog.scans.intensity import grey_levels
from amdprog.scans.scan import Eye, Header, Pattern, Surface
from amdprog.scans.source import (
    Content,
    Order,
    Source,
    angiography,
    check_size,
    damaged,
    decoding,
    mapped,
    parse_date,
    parse_field,
    parse_text,
    parse_time,
    stored_layers,
)

_FILE_HEADER_SIZE = 15
_JPEG_HEADER = struct.Struct("<B8x3I4x")  # mode, A-scans, depth, B-scans
_RAW_HEADER = struct.Struct("<B2I4xI5x")  # the same
_CONTOUR_HEADER = struct.Struct("<20s2x2I4x")  # name, A-scans, B-scans
_FIELD_OFFSETS = {b"@PARAM_SCAN_02": 21, b"@PARAM_SCAN_04": 12}
_DATE_OFFSETS = {b"@CAPTURE_INFO_02": 106, b"@CAPTURE_INFO": 1}
_EYES: dict[int, Eye] = {0: "OD", 1: "OS"}
_CUBE, _VERTICAL_CUBE = 2, 6
_PATTERNS: dict[int, Pattern] = {
    0: "line",
    1: "circle",
    3: "radial",
    4: "radial",
    _CUBE: "raster",
    _VERTICAL_CUBE: "raster",
}
_ORDERS = {_CUBE: Order(bscans_reversed=True, known=True), _VERTICAL_CUBE: Order(vertical=True)}
_ASSUMED = "a vertical Topcon cube does not store its directions, so it may be mirrored"
_CONTOURS = {"RETINA_1": "ilm", "RETINA_4": "bm", "MULTILAYERS_1": "ilm", "MULTILAYERS_7": "bm"}
_UNKNOWN_SCALE = "this model stores it in a form that amdprog does not know"
_CUT_SHORT = "one of its chunks is cut short"

Chunks = dict[bytes, list[memoryview]]
Shape = tuple[int, int, int]


def sources(path: Path) -> list[Source]:
    chunks = _chunks(mapped(path))
    if b"@IMG_JPEG" in chunks:
        body, layout, read = chunks[b"@IMG_JPEG"][0], _JPEG_HEADER, _jpeg_pixels
    elif b"@IMG_SCAN_03" in chunks:
        body, layout, read = chunks[b"@IMG_SCAN_03"][0], _RAW_HEADER, _raw_pixels
    else:
        raise InputError("it holds no OCT image of a known kind. Export the scan as .fda or DICOM.")
    with decoding(_CUT_SHORT):
        mode, ascans, depth, bscans = layout.unpack_from(body)
    check_size(bscans, depth, ascans)
    if mode not in _PATTERNS:
        raise InputError(f"its scan mode, {mode}, is not a known one. Use a 3D macula scan.")
    pixels = partial(read, body[layout.size :], (bscans, depth, ascans))
    return [
        Source(_header(chunks, _PATTERNS[mode], bscans), partial(_decode, chunks, mode, pixels))
    ]


def _chunks(data: memoryview) -> Chunks:
    if bytes(data[:4]) != b"FOCT":
        raise damaged("it does not begin with a Topcon header")
    chunks = defaultdict(list)
    rest = data[_FILE_HEADER_SIZE:]
    while len(rest) > 0 and rest[0]:
        start = 1 + rest[0] + 4
        end = start + int.from_bytes(rest[start - 4 : start], "little")
        chunks[bytes(rest[1 : start - 4])].append(rest[start:end])
        rest = rest[end:]
    if len(rest) == 0:
        raise damaged("truncated: its list of chunks has no end")
    return dict(chunks)


def _header(chunks: Chunks, pattern: Pattern, bscans: int) -> Header:
    def text(name: bytes, size: int) -> str | None:
        return parse_text(bytes(chunks[name][0][:size])) if name in chunks else None

    eye = date = time = None
    for name, offset in _DATE_OFFSETS.items():
        if name in chunks:
            with decoding(_CUT_SHORT):
                taken = struct.unpack_from("<6H", chunks[name][0], offset)
            eye, date = _EYES.get(chunks[name][0][0]), parse_date(*taken[:3])
            time = parse_time(*taken[3:])
    return Header(
        eye=eye,
        date=date,
        patient_id=text(b"@PATIENT_INFO_02", 32),
        scanner=f"Topcon {text(b'@HW_INFO_03', 16) or ''}".strip(),
        pattern=pattern,
        bscans=bscans,
        field_mm=parse_field(*_scale(chunks)[:2]) if pattern == "raster" else None,
        time=time,
    )


def _scale(chunks: Chunks) -> tuple[float, ...]:
    """The field's width and height in mm, and the axial step in µm; zeros if not stored."""
    for name, offset in _FIELD_OFFSETS.items():
        if name in chunks:
            with decoding(_CUT_SHORT):
                return struct.unpack_from("<3d", chunks[name][0], offset)
    return 0, 0, 0


def _has_other_scale(chunks: Chunks) -> bool:
    scales = {name for name in chunks if name.startswith(b"@PARAM_SCAN")}
    return bool(scales) and scales.isdisjoint(_FIELD_OFFSETS)


def _decode(chunks: Chunks, mode: int, read_pixels: Callable[[], NDArray[np.uint8]]) -> Content:
    pixels = read_pixels()
    width_mm, height_mm, axial_um = _scale(chunks)
    return Content(
        pixels,
        axial_um=axial_um or None,
        lateral_um=1000 * width_mm / pixels.shape[2] or None,
        bscan_um=1000 * height_mm / pixels.shape[0] or None,
        layers=_layers(chunks.get(b"@CONTOUR_INFO", []), pixels),
        order=_ORDERS.get(mode, Order()) if len(pixels) > 1 else Order(),
        from_device=True,
        unusable_spacing=_UNKNOWN_SCALE if _has_other_scale(chunks) else None,
        notes=(_ASSUMED,) if mode == _VERTICAL_CUBE else (),
    )


def _jpeg_pixels(body: memoryview, shape: Shape) -> NDArray[np.uint8]:
    bscans: list[NDArray[np.generic]] = []
    for _ in range(shape[0]):
        end = 4 + int.from_bytes(body[:4], "little")
        if end > len(body):
            raise damaged(f"it holds {len(bscans)} of its {shape[0]} B-scans")
        if bytes(body[4:8]) == b"\x89PNG":
            raise angiography("its colour B-scans")
        with (
            decoding("one of its B-scans cannot be decoded"),
            Image.open(io.BytesIO(body[4:end]), formats=("JPEG2000", "JPEG")) as image,
        ):
            if (image.height, image.width) != shape[1:] or len(image.getbands()) > 1:
                raise damaged("its B-scans are not of the size that it states")
            bscans.append(np.asarray(image))
        body = body[end:]
    return grey_levels(np.stack(bscans))


def _raw_pixels(body: memoryview, shape: Shape) -> NDArray[np.uint8]:
    with decoding(_CUT_SHORT):
        values = np.frombuffer(body, "<u2", shape[0] * shape[1] * shape[2])
    return grey_levels(values.reshape(shape))


def _layers(contours: list[memoryview], pixels: NDArray[np.uint8]) -> dict[str, Surface]:
    """The contours, which count rows from the bottom, in the B-scan order that fits the image."""
    bscans, depth, ascans = pixels.shape
    rows = {}
    for body in contours:
        with decoding(_CUT_SHORT):
            label, *size = _CONTOUR_HEADER.unpack_from(body)
        name, values = _CONTOURS.get(parse_text(label) or ""), body[_CONTOUR_HEADER.size :]
        # A longer chunk holds floats, whose meaning is not known.
        if name and size == [ascans, bscans] and 2 <= len(values) / (bscans * ascans) < 4:
            heights = np.frombuffer(values, "<u2", bscans * ascans).reshape(bscans, ascans)
            rows[name] = depth - heights.astype(np.float32)
    layers = stored_layers(rows, depth)
    if "ilm" not in layers:
        return {}
    if _edge(pixels, layers["ilm"][::-1]) > _edge(pixels, layers["ilm"]):
        return {name: layer[::-1] for name, layer in layers.items()}
    return layers


def _edge(pixels: NDArray[np.uint8], ilm: Surface) -> float:
    """How much brighter the image is just below this surface than just above it."""
    rows = np.nan_to_num(ilm).astype(int)[:, None, :]
    above, below = (
        np.take_along_axis(pixels, (rows + shift).clip(0, pixels.shape[1] - 1), axis=1).mean()
        for shift in (-2, 2)
    )
    return float(below - above)
