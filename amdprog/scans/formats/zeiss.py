"""Zeiss Cirrus `.img`: bare bytes. All that is known of the scan is in the file's name, as in
`P123_Macular Cube 512x128_7-25-2012_14-20-23_OD_sn456_cube_z.img`."""

import datetime
import os
import re
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from amdprog.errors import InputError, printable
from amdprog.scans.scan import Header
from amdprog.scans.source import Content, Order, Source, damaged, parse_date, parse_eye, parse_time

_DEPTH = 1024
_GRIDS = {128 * _DEPTH * 512: (128, 512), 200 * _DEPTH * 200: (200, 200)}
_FIELD_UM, _DEPTH_UM = 6000, 2000
_PROTOCOL = re.compile(r"(macular|disc)[ _]cube(?:[ _](\d+)x(\d+))?", re.IGNORECASE)
_LINES = re.compile(r"(?<![a-z\d])\d+[ _]line[ _]|_line[a-z]*\.img$", re.IGNORECASE)
# The eye is sought after the time only: a patient ID may have OS in it.
_VISIT = re.compile(r"_(\d\d?)-(\d\d?)-(\d{4})_(\d\d?)-(\d\d?)-(\d\d?)(?:_(O[DS])[_.])?")
_AMBIGUOUS = (
    "the date is left blank, as the Cirrus file's name does not tell the day from the month"
)


def why_passed_over(path: Path) -> str | None:
    """Why a file of a Cirrus export is not the cube to be read, if it is not."""
    if path.name.lower().endswith("_hidef.img"):
        return "the two central lines of a Cirrus cube"
    if _is_line(path):
        return "a Cirrus line scan, not a cube"
    corrected = re.sub(r"(?i)(?<=cube_)raw(?=\.img$)", "z", path.name)
    if corrected != path.name and path.with_name(corrected).exists():
        return "the same Cirrus scan as its cube_z file, which is corrected for eye movement"
    return None


def _is_line(path: Path) -> bool:
    return not _PROTOCOL.search(path.name) and bool(_LINES.search(path.name))


def sources(path: Path) -> list[Source]:
    if _is_line(path):
        raise InputError(
            "it is a Cirrus line scan, not a cube. Give the Macular Cube of that visit."
        )
    size = path.stat().st_size
    protocol, visit = _PROTOCOL.search(path.name), _VISIT.search(path.name)
    if protocol and protocol[2] and size != int(protocol[2]) * int(protocol[3]) * _DEPTH:
        raise damaged(f"truncated or padded: {size:,} bytes are not a {protocol[0]}")
    if size not in _GRIDS:
        raise InputError(
            f"its {size:,} bytes are not a whole Cirrus cube of 512 × 128 or 200 × 200. "
            "Export the macular cube again; for an Analyze volume, put its .hdr beside it."
        )
    bscans, ascans = _GRIDS[size]

    def decode() -> Content:
        # All three axes are stored reversed.
        pixels = np.frombuffer(path.read_bytes(), np.uint8).reshape(bscans, _DEPTH, ascans)
        order = Order(bscans_reversed=True, ascans_reversed=True, known=True)
        content = Content(pixels[:, ::-1], order=order, from_device=True)
        if protocol is None:
            return content
        return replace(
            content,
            axial_um=_DEPTH_UM / _DEPTH,
            lateral_um=_FIELD_UM / ascans,
            bscan_um=_FIELD_UM / bscans,
            estimated=True,
        )

    dates = _possible_dates(visit, path.parent) if visit else set()
    header = Header(
        eye=parse_eye(visit[7]) if visit else None,
        date=min(dates) if len(dates) == 1 else None,
        notes=(_AMBIGUOUS,) if len(dates) > 1 else (),
        patient_id=printable(path.name[: protocol.start()]).rstrip("_") or None
        if protocol
        else None,
        scanner="Zeiss Cirrus",
        pattern="disc" if protocol and protocol[1].lower() == "disc" else "raster",
        bscans=bscans,
        field_mm=(_FIELD_UM / 1000,) * 2 if protocol else None,
        time=parse_time(*map(int, visit.group(4, 5, 6))) if visit else None,
    )
    return [Source(header, decode)]


def _possible_dates(visit: re.Match[str], folder: Path) -> set[datetime.date]:
    """Names follow the exporting computer's order of day and month, which one folder shares."""
    first, second, year = map(int, visit.group(1, 2, 3))
    by_day_first = {False: parse_date(year, first, second), True: parse_date(year, second, first)}
    dates = {date for date in by_day_first.values() if date}
    if len(dates) > 1:
        orders = _orders_shown(tuple(os.listdir(folder)))  # noqa: PTH208
        if len(orders) == 1:
            return {date for order, date in by_day_first.items() if date and order in orders}
    return dates


@lru_cache(maxsize=1)
def _orders_shown(names: tuple[str, ...]) -> set[bool]:
    """Whether the day comes first, for each name in which only one number can be a month."""
    pairs = (map(int, visit.group(1, 2)) for visit in map(_VISIT.search, names) if visit)
    return {first > 12 for first, second in pairs if min(first, second) <= 12 < max(first, second)}
