"""Heidelberg's XML export: one XML file that describes the pictures lying beside it."""

from functools import partial
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from amdprog.errors import InputError
from amdprog.scans import geometry
from amdprog.scans.formats import images, vol
from amdprog.scans.scan import Header
from amdprog.scans.source import (
    Content,
    Source,
    damaged,
    decoding,
    parse_date,
    parse_eye,
    parse_time,
    stored_layers,
)

# The XML rounds the height of a Spectralis scan's 496 rows, which would add 0.7% to each thickness.
_EXACT_AXIAL_UM = {(0.0039, 496): 3.8717}
_CONTEXT = "OphthalmicAcquisitionContext"
_FUNDUS = ".//ImageType[Type='LOCALIZER']/.."
_BSCANS = ".//ImageType[Type='OCT']/.."


def is_export(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(2**16)
    return b"<HEDX" in start or _CONTEXT.encode() in start


def sources(path: Path) -> list[Source]:
    found = [
        Source(_header(patient, study, series), partial(_decode, path.parent, bscans))
        for patient in _root(path).iter("Patient")
        for study in patient.iter("Study")
        for series in study.findall("Series")
        if (bscans := series.findall(_BSCANS))
    ]
    if not found:
        raise InputError("it describes no OCT series. Give the XML file of an OCT export.")
    return found


def pictures(path: Path) -> list[Path]:
    return _pictures(path, _BSCANS)


def fundus_pictures(path: Path) -> list[Path]:
    return _pictures(path, _FUNDUS)


def _pictures(path: Path, kind: str) -> list[Path]:
    try:
        return [_picture(path.parent, image) for image in _root(path).findall(kind)]
    except InputError:  # A damaged scan needs a hash too, to be recorded and excluded.
        return []


def _root(path: Path) -> Element:
    # Exports declare UTF-8 and then write names in the computer's own encoding.
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    with decoding("its XML is truncated or malformed"):
        return ElementTree.fromstring(text)


def _header(patient: Element, study: Element, series: Element) -> Header:
    bscans = series.findall(_BSCANS)
    circle = bscans[0].find(f"{_CONTEXT}/Center") is not None
    # Not the series' ExamDate, which in a follow-up is that of the baseline visit.
    parts = [study.findtext(f"StudyDate/Date/{part}") for part in ("Year", "Month", "Day")]
    clock = [bscans[0].findtext(f".//Time/{part}") for part in ("Hour", "Minute", "Second")]
    with decoding("its date or time is not a number"):
        date = [int(part or 0) for part in parts]
        time = [int(float(part or 0)) for part in clock]
    # Exports name the eye under each image, or once for the series.
    eyes = {parse_eye(side.text) for side in series.iter("Laterality")} - {None}
    if len(eyes) > 1:
        raise damaged("one of its series has images of both eyes")
    pattern = "circle" if circle else geometry.line_pattern(_lines_mm(bscans))
    is_disc = any(part.text == vol.DISC for part in series.iter("ExaminedStructure"))
    return Header(
        eye=eyes.pop() if eyes else None,
        date=parse_date(*date),
        patient_id=patient.findtext("PatientID") or None,
        scanner=vol.SCANNER,
        pattern="disc" if is_disc and pattern == "raster" else pattern,
        series=series.findtext("ID"),
        bscans=len(bscans),
        field_mm=geometry.field_of(_lines_mm(bscans)),
        time=parse_time(*time),
    )


def _decode(folder: Path, bscans: list[Element]) -> Content:
    pixels = images.read_stack([_picture(folder, bscan) for bscan in bscans]).pixels
    count, depth, ascans = pixels.shape
    height, width = (_number(bscans[0], side) for side in ("Height", "Width"))
    if height not in (0, depth) or width not in (0, ascans):
        raise damaged("its pictures are not of the size that it states")
    layers = {name: np.full((count, ascans), np.nan, np.float32) for name in vol.LAYER_SLOTS}
    for index, bscan in enumerate(bscans):
        for line in bscan.iter("SegLine"):
            name, rows = line.findtext("Name", "").lower(), line.findtext("Array", "").split()
            if name in layers and len(rows) == ascans:
                with decoding("its layers are not numbers"):
                    layers[name][index] = np.array(rows, np.float32)
    layout = geometry.layout(1000 * _lines_mm(bscans))
    axial_mm = _number(bscans[0], "ScaleY")
    return Content(
        pixels,
        axial_um=_EXACT_AXIAL_UM.get((axial_mm, depth), 1000 * axial_mm) or None,
        lateral_um=1000 * _number(bscans[0], "ScaleX") or None,
        bscan_um=layout.step,
        layers=stored_layers(layers, depth),
        order=layout.order,
    )


def _picture(folder: Path, bscan: Element) -> Path:
    """The stored address is one on the exporting computer, so only its last part is of use."""
    name = PureWindowsPath(bscan.findtext("ImageData/ExamURL", "")).name
    if not name:
        raise damaged("it does not name the picture of every image")
    return folder / name


def _lines_mm(bscans: list[Element]) -> NDArray[np.float64]:
    tags = [f"{end}/Coord/{axis}" for end in ("Start", "End") for axis in "XY"]
    return np.array([[_number(bscan, tag) for tag in tags] for bscan in bscans])


def _number(bscan: Element, tag: str) -> float:
    with decoding("a size or position in it is not a number"):
        return float(bscan.findtext(f"{_CONTEXT}/{tag}") or 0)
