"""The file in which a segmentation goes to a grader and comes back: arrays, or a label map."""

import zlib
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from amdprog.errors import InputError, naming
from amdprog.files import atomic
from amdprog.retina import label_map as maps
from amdprog.retina.label_map import Labels, Lines
from amdprog.retina.layers import NAMES, Layers
from amdprog.retina.lesions import INTRARETINAL, Columns, Lesions
from amdprog.scans import voxels
from amdprog.scans.formats.research import LABELS_MARK
from amdprog.scans.scan import Scan, Surface, name_bscans
from amdprog.scans.voxels import Voxels

FORMAT_VERSION = 2
CALLED = "its layers file"
_ARRAYS = (*NAMES, "labels", "atrophy", "checksums", "version")
_REMEDY = "`amdprog inspect SCAN --save-layers FILE` writes an example."


@dataclass(frozen=True)
class Corrections:
    """What a user drew, in the order of the scan's pixels.

    Attributes:
        surfaces: NaN where they drew none.
        fluid: (depth, A-scans), for each B-scan whose fluid they changed.
    """

    surfaces: dict[str, Surface]
    fluid: dict[int, Labels] = field(default_factory=dict)
    atrophy: Columns | None = None


def save_layers(path: Path, scan: Scan, layers: Layers, lesions: Lesions) -> None:
    """In the format of the path's suffix. `scan` is as it was read."""
    labels = maps.label_map(layers, lesions)
    with atomic(path) as scratch:
        if _is_image(path):
            image = Voxels.of(scan)
            image.write(scratch, labels, LABELS_MARK, maps.slicer_fields(image.placing.shape))
            return
        arrays: dict[str, Any] = vars(layers) | {"labels": labels, "atrophy": lesions.atrophy}
        arrays = {name: scan.reordered(array) for name, array in arrays.items()}
        sums = [_checksums(maps.lines_of(layers, n), bscan) for n, bscan in enumerate(labels)]
        with scratch.open("wb") as file:
            np.savez_compressed(file, version=FORMAT_VERSION, checksums=sums, **arrays)


def load_layers(path: Path, scan: Scan, layers: Layers, lesions: Lesions) -> Corrections:
    """`layers` and `lesions` are ours, as they would be saved."""
    with naming(path, CALLED):
        try:
            path.open("rb").close()
        except OSError as error:
            raise InputError(f"cannot read the layers: {error.strerror}. Check the path.") from None
        arrays = _image(path, scan) if _is_image(path) else _arrays(path, scan)
        surfaces = {name: arrays[name] for name in NAMES if name in arrays}
        corrections = Corrections(surfaces, atrophy=arrays.get("atrophy"))
        if "labels" in arrays:
            corrections = _with_labels(corrections, arrays, scan, layers, lesions)
        drawn = {
            name: rows for name, rows in corrections.surfaces.items() if np.isfinite(rows).any()
        }
        if not (drawn or corrections.fluid or "atrophy" in arrays):
            raise InputError(f"there is no `ilm`, `rpe` or `bm` in it, and no label. {_REMEDY}")
        return replace(corrections, surfaces=drawn)


def _is_image(path: Path) -> bool:
    return path.name.lower().endswith((*voxels.SUFFIXES, ".nhdr", ".mha", ".mhd"))


def _image(path: Path, scan: Scan) -> dict[str, Any]:
    channels, placing, fields = voxels.read_image(path)
    labels = maps.from_channels(channels, fields)
    if not labels.any():
        raise InputError(f"the label map is empty. {_REMEDY}")
    return {"labels": Voxels.of(scan).laid_over(labels, placing, fields)}


def _checksums(lines: Lines, labels: Labels) -> tuple[int, int]:
    """Of one B-scan. They tell which of its two forms in a file was edited."""
    return zlib.crc32(lines.astype("<f4").tobytes()), zlib.crc32(labels.tobytes())


def _with_labels(
    given: Corrections, arrays: dict[str, Any], scan: Scan, layers: Layers, lesions: Lesions
) -> Corrections:
    """In each B-scan the labels give the surfaces too, unless the user edited those instead."""
    undrawn = np.full_like(layers.bm, np.nan)
    surfaces, fluid = np.stack([given.surfaces.get(name, undrawn) for name in NAMES]), {}
    for bscan, labels in enumerate(arrays["labels"]):
        ours, lines = maps.lines_of(layers, bscan), surfaces[:, bscan]
        our_fluid, rows = lesions.fluid[bscan], len(labels)
        exported = np.where(our_fluid, our_fluid, maps.bands(ours, rows))
        saved = arrays["checksums"][bscan] if "checksums" in arrays else _checksums(ours, exported)
        lines_edited, labels_edited = np.not_equal(_checksums(lines, labels), saved)
        if not np.array_equal(labels, exported):
            labels = maps.without_strays(labels)
        if labels_edited or not given.surfaces:
            drawn = maps.drawn_lines(labels, np.where(np.isnan(lines), ours, lines))
            if lines_edited and (np.abs(drawn - lines) > 1).any():
                place = name_bscans(scan, np.arange(len(layers.bm)) == bscan)
                raise InputError(
                    f"`labels` and the surfaces disagree in {place}, and both seem to be edited. "
                    "Save only `labels`, or only `ilm`, `rpe` and `bm`."
                )
            np.copyto(lines, drawn, where=np.isfinite(drawn))
        # Fluid that is drawn by itself is all the fluid that its B-scan has.
        theirs = labels * (labels >= INTRARETINAL)
        reached = labels.any(axis=0) if (labels != theirs).any() else labels.any()
        if not np.array_equal(theirs := np.where(reached, theirs, our_fluid), our_fluid):
            fluid[bscan] = theirs
    return Corrections(dict(zip(NAMES, surfaces, strict=True)), fluid, given.atrophy)


def _arrays(path: Path, scan: Scan) -> dict[str, Any]:
    """An .npz's arrays, checked, and in the order of `scan.pixels`."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            arrays = {name: np.asarray(archive[name]) for name in _ARRAYS if name in archive}
    except (OSError, ValueError, EOFError, MemoryError, RuntimeError, BadZipFile, zlib.error):
        raise InputError(
            f"this is not an intact .npz file of numbers, nor named as a label map "
            f"({', '.join(voxels.SUFFIXES)}). {_REMEDY}"
        ) from None
    if arrays.pop("version", np.array(1)).tolist() not in range(1, FORMAT_VERSION + 1):
        raise InputError("the layers are in a newer format. Update amdprog.")
    checksums = arrays.pop("checksums", np.array(0))
    arrays = {name: _on_grid(name, values, scan) for name, values in arrays.items()}
    for upper, lower in combinations([name for name in NAMES if name in arrays], 2):
        gap = arrays[lower] - arrays[upper]
        # Drawn lines may touch, and cross here and there.
        if (gap < -1).sum() > 0.05 * np.isfinite(gap).sum():
            raise InputError(
                f"`{upper}` lies below `{lower}`. "
                "Check their names, and count rows from the top of the image."
            )
    return arrays | ({"checksums": checksums} if checksums.shape == (len(scan.pixels), 2) else {})


def _on_grid(name: str, values: NDArray[Any], scan: Scan) -> NDArray[Any]:
    bscans, rows, ascans = scan.pixels.shape
    shape = (bscans, rows, ascans) if name == "labels" else (bscans, ascans)
    if values.dtype.kind not in "biuf":
        raise InputError(f"`{name}` does not hold numbers. {_REMEDY}")
    if shape not in (values.shape, (1, *values.shape)):
        raise InputError(
            f"`{name}` has the shape {values.shape}, but the scan has {bscans} B-scans of "
            f"{ascans} A-scans and {rows} rows, which needs {shape}. "
            "Give the layers that belong to this scan."
        )
    values = scan.reordered(values.reshape(shape))
    if name not in NAMES:
        return maps.as_labels(values) if name == "labels" else values > 0
    if ((values < 0) | (values > rows)).any():
        raise InputError(
            f"`{name}` leaves the image's {rows} rows. "
            "Give rows from the top, not micrometres, and NaN where there is no label."
        )
    return values.astype(np.float32).clip(max=rows - 1)
