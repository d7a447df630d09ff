"""Heidelberg's `.e2e`: a database of records, holding any number of eyes, visits and series."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from amdprog.errors import InputError
from amdprog.scans import geometry
from amdprog.scans.formats import vol
from amdprog.scans.intensity import heidelberg_display
from amdprog.scans.scan import Header
from amdprog.scans.source import (
    Content,
    Source,
    check_size,
    damaged,
    decoding,
    mapped,
    parse_eye,
    parse_text,
    record_type,
    stored_layers,
)

UM_A_DEGREE = 290
"""In an eye of average length. The file has positions in degrees only."""

_MULTI_VOLUME, _MULTI_VOLUME_SIZE = b"E2EMultipleVolumeFile", 64
_FILE_START = struct.Struct("<4s72xI8x")  # magic, last directory
_DIRECTORY = struct.Struct("<7s29xI4xI4x")  # magic, entries, previous directory
_ENTRY = struct.Struct("<3I4x4i4xI4x")  # place, start, size, patient, study, series, slice, kind
_RECORD_HEADER_SIZE = 60
_PATIENT, _STRUCTURE, _BSCAN_INFO, _LAYER, _IMAGE = 9, 9005, 10004, 10019, 0x40000000
_EYE_OFFSETS = {11: 14, 3: 4}  # By kind of record. A file may have either.
_IMAGE_HEADER = struct.Struct("<4xI4x2I")  # kind, depth, A-scans
_OCT_IMAGE = 0x02200201
_CIRCLE = 2
_INFO = record_type(
    96,
    line_degrees=(12, "(4,)<f4"),
    axial_mm=(36, "<f4"),
    bscans=(64, "<u4"),
    pattern=(72, "<u4"),
    ticks=(88, "<u8"),
)
_NO_INFO = memoryview(bytes(_INFO.itemsize))
_NO_POSITIONS = "the file lacks the positions of its B-scans"
_LAYER_HEADER = struct.Struct("<4xI4xI")  # slot, A-scans
_OF_BSCANS = {_BSCAN_INFO: _INFO.itemsize, _LAYER: _LAYER_HEADER.size, _IMAGE: _IMAGE_HEADER.size}
"""The kinds of record that make up a B-scan, and the shortest that each can be."""

Records = dict[int, list[tuple[int, memoryview]]]
"""Of one series: for each kind of record, the slice number and bytes of each."""


def sources(path: Path) -> list[Source]:
    data = mapped(path)
    if data[: len(_MULTI_VOLUME)] == _MULTI_VOLUME:
        data = data[_MULTI_VOLUME_SIZE:]
    series: dict[tuple[int, int, int], Records] = defaultdict(lambda: defaultdict(list))
    patient_ids = {}
    for _, start, size, patient, study, number, slice_, kind in _entries(data):
        body = data[start + _RECORD_HEADER_SIZE :][:size]
        if len(body) < size or bytes(data[start : start + 7]) != b"MDbData":
            # Heidelberg's anonymiser removes records and leaves them in the directory.
            if kind not in _OF_BSCANS or slice_ < 0:
                continue
            raise damaged("truncated, or its records are not where its directory puts them")
        if size < _OF_BSCANS.get(kind, 0):
            raise damaged("one of its records is cut short")
        if kind == _PATIENT:
            patient_ids[patient] = parse_text(bytes(body[102:127]))
        series[patient, study, number][kind].append((slice_, body))

    scans = {
        key: records
        for key, records in sorted(series.items())
        if records[_BSCAN_INFO] or _bscans(records)
    }
    if not scans:
        raise InputError("it holds no OCT series. Export the OCT volume, not only the fundus.")
    unique = len({number for _, _, number in scans}) == len(scans)
    return [
        _source(records, "-".join(map(str, key[2:] if unique else key)), patient_ids.get(key[0]))
        for key, records in scans.items()
    ]


def refuse_database(_: Path) -> list[Source]:
    raise InputError(
        "it is part of a HEYEX database, not an export. In Heidelberg Eye Explorer, "
        "right-click the scan and export it as E2E, raw data (.vol), XML or DICOM."
    )


def _entries(data: memoryview) -> Iterator[tuple[int, ...]]:
    """The used entries of every directory. Each directory points to the one before it."""
    if len(data) < _FILE_START.size or bytes(data[:4]) != b"CMDb":
        raise damaged("it does not begin with a whole Heidelberg .e2e header")
    _, place = _FILE_START.unpack_from(data)
    seen = set()
    while place:
        if place in seen or bytes(data[place : place + 7]) != b"MDbDir\0":
            raise damaged("truncated, or part of its directory is missing")
        seen.add(place)
        with decoding("truncated within its directory"):
            _, count, previous = _DIRECTORY.unpack_from(data, place)
            entries = _ENTRY.iter_unpack(data[place + _DIRECTORY.size :][: count * _ENTRY.size])
        yield from (entry for entry in entries if entry[1] > entry[0] and entry[-1])
        place = previous


def _source(records: Records, name: str, patient_id: str | None) -> Source:
    # Zeros are what is not known: a series without these records is read with a given spacing.
    described = dict(records[_BSCAN_INFO]) or dict.fromkeys(_bscans(records), _NO_INFO)
    slices = dict(sorted(described.items()))
    infos = np.concatenate([np.frombuffer(body, _INFO, 1) for body in slices.values()])
    lines = infos["line_degrees"].astype(np.float64)
    eyes = {
        parse_eye(parse_text(bytes(body[offset : offset + 1])))
        for kind, offset in _EYE_OFFSETS.items()
        for _, body in records[kind]
    } - {None}
    pattern = "circle" if infos["pattern"][0] == _CIRCLE else geometry.line_pattern(lines)
    disc = f"{vol.DISC}\0".encode("utf-16-le")
    is_disc = any(bytes(body[8:]).startswith(disc) for _, body in records[_STRUCTURE])
    header = Header(
        eye=eyes.pop() if len(eyes) == 1 else None,
        date=vol.date_of_ticks(int(infos["ticks"][0])),
        date_is_utc=True,
        patient_id=patient_id,
        scanner=vol.SCANNER,
        pattern="disc" if is_disc and pattern == "raster" else pattern,
        series=name,
        bscans=len(slices),
        field_mm=geometry.field_of(lines * UM_A_DEGREE / 1000),
        time=vol.time_of_ticks(int(infos["ticks"][0])),
    )
    return Source(header, partial(_decode, records, list(slices), infos))


def _bscans(records: Records) -> dict[int, memoryview]:
    """The image records that are no fundus, by their slice numbers."""
    return {
        slice_: body
        for slice_, body in records[_IMAGE]
        if _IMAGE_HEADER.unpack_from(body)[0] == _OCT_IMAGE
    }


def _decode(records: Records, slices: list[int], infos: NDArray[np.void]) -> Content:
    images = _bscans(records)
    stated = max(int(infos["bscans"][0]), len(images.keys() | slices))
    if len(images) < stated:
        raise damaged(f"it holds {len(images)} of its {stated} B-scans")
    if len(slices) < stated:
        raise damaged(f"it holds the positions of only {len(slices)} of its {stated} B-scans")
    if not records[_BSCAN_INFO] and len(slices) > 1:
        geometry.even_step(np.array(slices, np.float64))
    _, depth, ascans = first = _IMAGE_HEADER.unpack_from(images[slices[0]])
    check_size(len(slices), depth, ascans)
    if any(_IMAGE_HEADER.unpack_from(body) != first for body in images.values()):
        raise damaged("its B-scans differ in size")
    pixels = np.stack([bscan_pixels(images[slice_]) for slice_ in slices])

    names = {slot: name for name, slot in vol.LAYER_SLOTS.items()}
    layers = {name: np.full((len(slices), ascans), np.nan, np.float32) for name in vol.LAYER_SLOTS}
    for slice_, body in records[_LAYER]:
        slot, width = _LAYER_HEADER.unpack_from(body)
        if slot in names and width == ascans <= len(body) / 4 and slice_ in images:
            # The rows end the record; the fields before them vary in number.
            layers[names[slot]][slices.index(slice_)] = np.frombuffer(body[-4 * width :], "<f4")

    layout = geometry.layout(infos["line_degrees"].astype(np.float64) * UM_A_DEGREE)
    # A circle is stored as its start and its centre.
    turn = 2 * np.pi if infos["pattern"][0] == _CIRCLE else 1
    return Content(
        pixels,
        axial_um=1000 * float(infos["axial_mm"][0]) or None,
        lateral_um=layout.length and turn * layout.length / ascans,
        bscan_um=layout.step,
        estimated=True,
        layers=stored_layers(layers, depth),
        order=layout.order,
        from_device=True,
        unusable_spacing=None if records[_BSCAN_INFO] else _NO_POSITIONS,
        notes=() if records[_BSCAN_INFO] else (_NO_POSITIONS,),
    )


def bscan_pixels(image_record: memoryview) -> NDArray[np.uint8]:
    """(depth, A-scans) grey levels."""
    _, depth, ascans = _IMAGE_HEADER.unpack_from(image_record)
    with decoding("one of its B-scans is cut short"):
        codes = np.frombuffer(image_record, "<u2", depth * ascans, _IMAGE_HEADER.size)
    return _grey_of_code().take(codes).reshape(depth, ascans)


@cache
def _grey_of_code() -> NDArray[np.uint8]:
    """A pixel is an unsigned float: 6 bits of exponent, then 10 of mantissa.

    Other readers reverse the mantissa's bits. In a device's file, only this order makes small
    mantissas the commonest, as they are in any measured quantity and in `.vol` files.
    """
    exponent, mantissa = np.divmod(np.arange(2**16), 1024)
    reflectivity: NDArray[np.float64] = np.ldexp(1 + mantissa / 1024, exponent - 63)
    return heidelberg_display(reflectivity.astype(np.float32))
