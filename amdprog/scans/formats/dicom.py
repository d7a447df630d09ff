"""DICOM Ophthalmic Tomography: one multi-frame file, or a series of files in one folder."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from amdprog.errors import InputError
from amdprog.scans import geometry
from amdprog.scans.formats.dicom_file import Frame, Tags, read_frames, read_tags
from amdprog.scans.formats.images import FEWEST_IN_RASTER
from amdprog.scans.intensity import grey_levels, negative
from amdprog.scans.scan import Pattern
from amdprog.scans.source import (
    Content,
    Order,
    Source,
    angiography,
    check_size,
    damaged,
    decoding,
    parse_field,
)
from amdprog.scans.viewer import bscans_in

_ZEISS_REMEDY = (
    "Zeiss scrambles the images in its native DICOM. "
    "Export the cube as .img, or as standard (OPT) DICOM."
)
_RASTERS = ("raster", "disc")
_UNNAMED_SERIES = "1"
_SORTED = "the frames were stored out of order, and were sorted by their positions"


def sources(path: Path) -> list[Source]:
    tags = read_tags(path)
    if tags.kind == "flow":
        raise angiography("its DICOM header")
    if tags.kind != "tomography":
        remedy = _ZEISS_REMEDY if tags.is_zeiss else "Give the OCT file of this export."
        raise InputError(f"it is DICOM, but not an Ophthalmic Tomography image. {remedy}")
    return [_source([tags], series=None)]


def series_sources(series: dict[str, list[Path]]) -> list[Source]:
    found = []
    for name, paths in sorted(series.items()):
        files = sorted(map(read_tags, paths), key=lambda file: file.instance)
        if len({(file.instance, file.frames) for file in files}) < len(files):
            raise InputError(
                "its DICOM files are repeated or not numbered. Export the series again."
            )
        found.append(_source(files, name))
    return found


def sort_files(paths: Iterable[Path]) -> tuple[list[Path], dict[str, list[Path]]]:
    """The files that are a scan each, and those that make up a scan together, by series."""
    whole: list[Path] = []
    groups: dict[tuple[str, bool], list[Tags]] = defaultdict(list)
    for path in sorted(paths):
        try:
            tags = read_tags(path)
        except (InputError, OSError):  # Listed as a scan, so that the user hears what is wrong.
            whole.append(path)
            continue
        if tags.kind == "tomography":
            name = tags.concatenation or tags.series or _UNNAMED_SERIES
            groups[name, len(tags.frames) == 1].append(tags)

    series = {}
    lone_bscans = []
    for (name, single), files in groups.items():
        if not single and _are_parts(together := files + groups.get((name, True), [])):
            series[name] = together
        elif not single:
            whole += [file.path for file in files]
    for (name, single), files in groups.items():
        if single and name not in series and len(files) > 1:
            series[name] = files
        elif single and name not in series:
            lone_bscans += files
    if _were_one_series(lone_bscans):
        series[lone_bscans[0].series] = lone_bscans
    else:
        whole += [file.path for file in lone_bscans]
    return whole, {name: [file.path for file in files] for name, files in series.items()}


def other_kind(path: Path) -> str:
    """What a file is that `sort_files` left out."""
    tags = read_tags(path)
    if tags.kind == "flow":
        return "angiography (OCTA) or an en-face image, not a structural scan"
    if tags.kind == "fundus":
        return "a fundus picture"
    if tags.is_zeiss:
        return "Zeiss's native DICOM, to be exported as .img or as standard (OPT) DICOM"
    return "DICOM, but not an Ophthalmic Tomography image"


def _are_parts(files: list[Tags]) -> bool:
    """Whether multi-frame files hold one volume. A series may also hold several whole ones."""
    if len(files) < 2 or not _alike(files):
        return False
    if files[0].concatenation:
        return True
    offsets = _offsets(_frames(files))
    if offsets is None:
        return False
    ends = np.cumsum([len(file.frames) for file in files])
    spans = sorted((part.min(), part.max()) for part in np.split(offsets, ends[:-1]))
    gaps = np.diff(np.sort(offsets))
    side_by_side = all(before[1] < after[0] for before, after in pairwise(spans))
    return side_by_side or bool(gaps.max() < 1.1 * gaps.min())


def _were_one_series(files: list[Tags]) -> bool:
    """Some anonymisers give every file of a series a new series UID of its own."""
    numbers = {file.instance for file in files}
    many = len(numbers) == len(files) >= FEWEST_IN_RASTER
    return many and _alike(files) and files[0].header.pattern in _RASTERS


def _alike(files: list[Tags]) -> bool:
    return len({(replace(file.header, time=None), file.size) for file in files}) == 1


def _source(files: list[Tags], series: str | None) -> Source:
    first, frames = files[0], _frames(files)
    check_size(len(frames), *first.size)
    if len(files) < first.parts:
        raise InputError(
            f"it is only {len(files)} of the {first.parts} DICOM files of one volume. "
            "Give a folder that holds all of them."
        )
    eyes, patients = {f.header.eye for f in files}, {f.header.patient_id for f in files}
    if len(eyes - {None}) > 1 or len(patients - {None}) > 1:
        raise InputError(
            "one series of its DICOM files names several eyes or patients. "
            "Give each scan a folder of its own."
        )
    pattern = first.header.pattern
    if pattern in _RASTERS and (by_lines := geometry.line_pattern(_lines(frames))) != "raster":
        pattern = by_lines
    field_mm = _field_mm(first, frames) if pattern in _RASTERS else None
    header = replace(
        first.header, pattern=pattern, series=series, bscans=len(frames), field_mm=field_mm
    )
    return Source(header, partial(_decode, files, pattern))


def _field_mm(first: Tags, frames: list[Frame]) -> tuple[float, float] | None:
    try:
        step_um, _ = _step_and_order(first, [frames[index] for index in _sorting(frames)])
    except InputError:  # Decoding it will say so.
        return None
    lateral_um = _pixel_um(first)[1] or 0
    return parse_field(lateral_um * first.size[1] / 1000, (step_um or 0) * (len(frames) - 1) / 1000)


def _decode(files: list[Tags], pattern: Pattern) -> Content:
    first, frames = files[0], _frames(files)
    if len({file.size for file in files}) > 1:
        raise damaged("its B-scans differ in size")
    pictures = [picture for file in files for picture in _pictures(file)]
    places = _sorting(frames) if pattern in _RASTERS else list(range(len(frames)))
    content = bscans_in([pictures[index] for index in places])
    axial_um, lateral_um = _pixel_um(first)
    content = replace(
        content,
        pixels=negative(content.pixels) if first.is_negative else content.pixels,
        axial_um=axial_um,
        lateral_um=lateral_um,
        notes=(*content.notes, *([_SORTED] if places != sorted(places) else [])),
    )
    if pattern not in _RASTERS:
        return content
    if len({(frame.position_mm, frame.line) for frame in frames}) < len(frames):
        _check_numbers(files)
    bscan_um, order = _step_and_order(first, [frames[index] for index in places])
    return replace(content, bscan_um=bscan_um, order=order if order != Order() else content.order)


def _check_numbers(files: list[Tags]) -> None:
    """With no positions, only a gap in the numbering shows that B-scans are missing."""
    by_frame, by_file = [frame.number for frame in _frames(files)], [f.instance for f in files]
    numbers = by_frame if len(set(by_frame)) == len(by_frame) else by_file
    if len(numbers) > 1:
        geometry.even_step(np.sort(np.array(numbers, np.float64)))


def _pictures(file: Tags) -> NDArray[Any]:
    """(frames, rows, columns), with a last axis for colours if it has them."""
    try:
        with decoding("its images are truncated or cannot be decoded"):
            frames = read_frames(file.path)
    except InputError as error:
        if file.is_zeiss:
            raise InputError(f"its images cannot be decoded. {_ZEISS_REMEDY}") from error
        raise
    return frames[..., 0] if frames.shape[-1] == 1 else grey_levels(frames)


def _frames(files: list[Tags]) -> list[Frame]:
    return [frame for file in files for frame in file.frames]


def _sorting(frames: list[Frame]) -> list[int]:
    """The frames' indices in their order across the retina. One that runs backwards is kept."""
    offsets = _offsets(frames)
    if offsets is None or (np.diff(offsets) < 0).all():
        return list(range(len(frames)))
    return [int(index) for index in np.argsort(offsets)]


def _offsets(frames: list[Frame]) -> NDArray[np.float64] | None:
    """Each frame's place across the raster, in any unit, if the tags give each its own."""
    numbers = [(frame.number,) if frame.number else () for frame in frames]
    for points in ([f.position_mm for f in frames], [f.line[:2] for f in frames], numbers):
        offsets = _along_travel(points)
        if len(set(offsets)) == len(frames) > 1:
            return offsets
    return None


def _along_travel(points: Sequence[tuple[float, ...]]) -> NDArray[np.float64]:
    """The distances of points along the line that they lie on; zeros if any is missing."""
    if not all(points) or not np.isfinite(points).all() or len(set(points)) < 2:
        return np.zeros(len(points))
    places = np.array(points, np.float64)
    main = places[:, np.ptp(places, axis=0).argmax()]
    travel = places[main.argmax()] - places[main.argmin()]
    return np.asarray(places @ travel / np.linalg.norm(travel))


def _step_and_order(first: Tags, frames: list[Frame]) -> tuple[float | None, Order]:
    """The µm from one of these sorted frames to the next, and which way they run."""
    if len(frames) < 2:
        return None, Order()
    # Negative towards inferior.
    step_mm = geometry.even_step(_along_travel([frame.position_mm for frame in frames]))
    fundus = geometry.layout(_lines(frames), rounding=1)
    _, lateral_um = _pixel_um(first)
    fundus_step_um = None
    if fundus.step and fundus.length and lateral_um:
        fundus_step_um = fundus.step / fundus.length * lateral_um * first.size[1]
    step_um = (
        _um(step_mm)
        or _um(first.between_slices_mm)
        or fundus_step_um
        or _um(first.slice_thickness_mm)
    )
    if fundus.step:
        return step_um, fundus.order
    # A patient's x runs to the right of the fundus image, and z up it.
    right, _, up = first.orientation[:3] or (1, 0, 0)
    return step_um, geometry.order_of(right, -up, step_mm if abs(up) > abs(right) else -step_mm)


def _lines(frames: list[Frame]) -> NDArray[np.float64]:
    """(frames, 4) on the fundus image; zeros if not given."""
    lines = [frame.line for frame in frames]
    return np.array(lines, np.float64) if all(lines) else np.zeros((len(frames), 4))


def _pixel_um(file: Tags) -> tuple[float | None, float | None]:
    """Axial and lateral."""
    axial_mm, lateral_mm = file.pixel_mm or (0, 0)
    return _um(axial_mm), _um(lateral_mm)


def _um(mm: float) -> float | None:
    """Converters write exactly 1 mm where they know nothing, and a sign for a direction."""
    return 1000 * abs(mm) if abs(mm) not in (0, 1) else None
