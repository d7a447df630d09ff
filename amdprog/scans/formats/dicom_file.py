"""One DICOM file: the tags that amdprog needs, as plain values, and its frames.

pydicom parses a tag only when it is used, so all of them are used here, where an error can only
be the file's. It is slow to import, so that waits for the first DICOM file.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from amdprog.scans.scan import Header, Pattern
from amdprog.scans.source import (
    begins_as_dicom,
    check_size,
    damaged,
    decoding,
    parse_date,
    parse_eye,
    parse_time,
)

if TYPE_CHECKING:
    from pydicom import Dataset

# Context group 4272 of the standard. Crosses and grids count as radial: their lines intersect.
_PATTERNS: dict[str, Pattern] = {
    "128281": "line",
    **dict.fromkeys(("128282", "128283", "128288"), "radial"),
    **dict.fromkeys(("128284", "128285", "128286", "128287"), "circle"),
}
_OPTIC_NERVE_HEAD = {"81016008", "T-AA630"}
_DISC_WORDS = re.compile(r"(?<![a-z])(onh|optic[ _]dis[ck]|disc[ _]cube|3d[ _]disc)(?![a-z])")
_FLOW_WORDS = re.compile(r"(?<![a-z])(flow(cube)?|decorrelation)(?![a-z])")
# OCT En Face images and OCT B-scan Volume Analysis; then Ophthalmic Photography.
_FLOW_CLASSES = ("1.2.840.10008.5.1.4.1.1.77.1.5.7", "1.2.840.10008.5.1.4.1.1.77.1.5.8")
_FUNDUS_CLASSES = ("1.2.840.10008.5.1.4.1.1.77.1.5.1", "1.2.840.10008.5.1.4.1.1.77.1.5.2")
_TOMOGRAPHY_CLASS, _SECONDARY_CAPTURE = (
    "1.2.840.10008.5.1.4.1.1.77.1.5.4",
    "1.2.840.10008.5.1.4.1.1.7",
)
_PIXEL_SPACINGS = ("PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing")
_END_OF_IMAGE = b"\xff\xd9"
_BAD_TAGS = "its DICOM tags are truncated, missing or malformed"

Kind = Literal["tomography", "flow", "fundus", "other"]
Vector = tuple[float, ...]


@dataclass(frozen=True)
class Frame:
    """Where one B-scan lies. What the file does not say is empty or 0.

    Attributes:
        position_mm: In the patient.
        line: Start x, y and end x, y, in pixels of the fundus image.
        number: Its place in the stack, from 1.
    """

    position_mm: Vector
    line: Vector
    number: int


@dataclass(frozen=True)
class Tags:
    """Of one file. Only a tomography has frames, and what follows them.

    Attributes:
        header: Its pattern is "raster" unless a tag says otherwise.
        concatenation: Names the volume, if the file says that it holds only a part of one.
        parts: How many files that volume has, if it says.
    """

    path: Path
    kind: Kind
    is_zeiss: bool
    frames: tuple[Frame, ...] = ()
    header: Header = field(default_factory=Header)
    size: tuple[int, int] = (0, 0)
    series: str = ""
    instance: int = 0
    concatenation: str = ""
    parts: int = 0
    pixel_mm: Vector = ()
    between_slices_mm: float = 0
    slice_thickness_mm: float = 0
    orientation: Vector = ()
    is_negative: bool = False


@decoding(_BAD_TAGS)
def read_tags(path: Path) -> Tags:
    dataset = _dataset(path, pixels=False)
    count = int(dataset.get("NumberOfFrames") or 1)
    kind, is_zeiss = _kind(dataset, count), "zeiss" in _text(dataset, "Manufacturer").lower()
    if kind != "tomography":
        return Tags(path, kind, is_zeiss)
    check_size(count, dataset.Rows, dataset.Columns)

    def measure(keyword: str) -> Any:
        return _value(dataset, 0, "PixelMeasuresSequence", keyword)

    return Tags(
        path,
        kind,
        is_zeiss,
        frames=tuple(_frame(dataset, index) for index in range(count)),
        header=_header(dataset),
        size=(int(dataset.Rows), int(dataset.Columns)),
        series=_text(dataset, "SeriesInstanceUID"),
        instance=int(dataset.get("InConcatenationNumber") or dataset.get("InstanceNumber") or 0),
        concatenation=_text(dataset, "ConcatenationUID"),
        parts=int(dataset.get("InConcatenationTotalNumber") or 0),
        pixel_mm=_vector(next(filter(None, map(measure, _PIXEL_SPACINGS)), None), 2),
        between_slices_mm=float(measure("SpacingBetweenSlices") or 0),
        slice_thickness_mm=float(measure("SliceThickness") or 0),
        orientation=_vector(
            _value(dataset, 0, "PlaneOrientationSequence", "ImageOrientationPatient"), 6
        ),
        is_negative=dataset.get("PhotometricInterpretation") == "MONOCHROME1",
    )


def read_frames(path: Path) -> NDArray[Any]:
    """(frames, depth, A-scans), in the stored number type, with a last axis for colours."""
    import imagecodecs
    from pydicom import uid
    from pydicom.encaps import generate_frames
    from pydicom.pixels.processing import apply_color_lut

    # Of pydicom's own plug-ins for lossless JPEG, GDCM ends the whole process on some damaged
    # files and pylibjpeg-libjpeg is under the GPL.
    decoders: dict[str, Any] = {
        **dict.fromkeys(uid.JPEGTransferSyntaxes, imagecodecs.jpeg8_decode),
        **dict.fromkeys(uid.JPEGLSTransferSyntaxes, imagecodecs.jpegls_decode),
    }
    dataset = _dataset(path, pixels=True)
    count = int(dataset.get("NumberOfFrames") or 1)
    shape = (count, dataset.Rows, dataset.Columns, 3 if dataset.SamplesPerPixel > 1 else 1)
    if decode := decoders.get(dataset.file_meta.TransferSyntaxUID):
        frames = np.empty(shape, np.uint8 if dataset.BitsStored <= 8 else np.uint16)
        codes = generate_frames(dataset.PixelData, number_of_frames=count)
        for frame, code in zip(frames, codes, strict=True):
            if _END_OF_IMAGE not in code[-16:]:
                raise EOFError("a frame has no end")
            # Given the place for its output, a decoder refuses a frame of any other size.
            decode(code, out=frame.squeeze())
    else:
        frames = dataset.pixel_array.reshape(shape)
    if dataset.get("PhotometricInterpretation") == "PALETTE COLOR":
        colours = apply_color_lut(frames[..., 0], dataset)[..., :3]
        return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)
    return frames


def _dataset(path: Path, *, pixels: bool) -> Dataset:
    """Older programs leave out the preamble, and with it the name of the encoding."""
    from pydicom import dcmread, uid

    with path.open("rb") as file:
        if not begins_as_dicom(file.read(132)):
            raise damaged("it does not begin as a DICOM file does")
    dataset = dcmread(path, stop_before_pixels=not pixels, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit, _ = dataset.original_encoding
        syntax = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
        dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def _kind(dataset: Dataset, frames: int) -> Kind:
    stated = dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID")
    if not stated and "Rows" not in dataset:
        raise damaged(_BAD_TAGS)
    # A description that only says "angiography" names the visit, and may be of structure.
    words = _text(dataset, "ImageType", "SeriesDescription").lower()
    if stated in _FLOW_CLASSES or (_FLOW_WORDS.search(words) and "struct" not in words):
        return "flow"
    if stated in _FUNDUS_CLASSES:
        return "fundus"
    # Converters write Secondary Capture. With one frame, that is usually a report or a photo.
    converted = not stated or (stated.startswith(_SECONDARY_CAPTURE) and frames > 1)
    is_oct = converted and dataset.get("Modality") in ("OPT", "OCT", "OT")
    return "tomography" if is_oct or stated == _TOMOGRAPHY_CLASS else "other"


def _header(dataset: Dataset) -> Header:
    stamps = (
        _text(dataset, "AcquisitionDateTime"),
        _text(dataset, "AcquisitionDate", "AcquisitionTime"),
        _text(dataset, "StudyDate"),
    )
    dated = (re.match(r"(\d{4})(\d\d)(\d\d) ?(\d\d)?(\d\d)?(\d\d)?", stamp) for stamp in stamps)
    taken = next(([int(part) for part in stamp.groups("0")] for stamp in dated if stamp), [0] * 6)
    in_frame = _value(dataset, 0, "FrameAnatomySequence", "FrameLaterality")
    return Header(
        eye=parse_eye(dataset.get("ImageLaterality") or dataset.get("Laterality") or in_frame),
        date=parse_date(*taken[:3]),
        time=parse_time(*taken[3:]),
        patient_id=_text(dataset, "PatientID") or None,
        scanner=_text(dataset, "Manufacturer", "ManufacturerModelName") or None,
        pattern=_pattern(dataset),
    )


def _pattern(dataset: Dataset) -> Pattern:
    for item in dataset.get("ScanPatternTypeCodeSequence", []):
        if item.get("CodeValue") in _PATTERNS:
            return _PATTERNS[item.CodeValue]
    shape = _value(dataset, 0, "OphthalmicFrameLocationSequence", "OphthalmicImageOrientation")
    if shape == "NONLINEAR":
        return "circle"
    regions = {item.get("CodeValue") for item in dataset.get("AnatomicRegionSequence", [])}
    words = _text(dataset, "SeriesDescription", "ProtocolName").lower()
    named = _DISC_WORDS.search(words) and not re.search("macul|wide", words)
    return "disc" if named or regions & _OPTIC_NERVE_HEAD else "raster"


def _frame(dataset: Dataset, index: int) -> Frame:
    position = _value(dataset, index, "PlanePositionSequence", "ImagePositionPatient")
    points = _value(dataset, index, "OphthalmicFrameLocationSequence", "ReferenceCoordinates") or ()
    return Frame(
        position_mm=_vector(position, 3),
        line=tuple(float(points[place]) for place in (1, 0, -1, -2)) if len(points) >= 4 else (),
        number=int(_value(dataset, index, "FrameContentSequence", "InStackPositionNumber") or 0),
    )


def _value(dataset: Dataset, index: int, group: str, keyword: str) -> Any:
    """A frame's attribute: its own, else the one shared by all frames, else the file's."""
    holders = [
        *dataset.get("PerFrameFunctionalGroupsSequence", [])[index : index + 1],
        *dataset.get("SharedFunctionalGroupsSequence", []),
    ]
    items = [*(item for holder in holders for item in holder.get(group, [])), dataset]
    return next((item.get(keyword) for item in items if item.get(keyword)), None)


def _vector(values: Any, length: int) -> Vector:
    """Anonymisers leave some with a part blank."""
    whole = isinstance(values, Sequence) and len(values) == length and "" not in list(values)
    return tuple(map(float, values)) if whole else ()


def _text(dataset: Dataset, *keywords: str) -> str:
    return " ".join(str(dataset.get(keyword)) for keyword in keywords if dataset.get(keyword))
