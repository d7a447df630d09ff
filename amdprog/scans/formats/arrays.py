"""NumPy's `.npy` and `.npz` and MATLAB's `.mat`, in which public data sets come.

They have no agreed place for a spacing. Pickled objects are never loaded.
"""

import re
import zipfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from amdprog.errors import InputError
from amdprog.scans import axes
from amdprog.scans.intensity import grey_levels
from amdprog.scans.source import Content, Source, decoding, why_named_as_mask
from amdprog.scans.viewer import bscans_in

Shapes = dict[str, tuple[int, ...]]
"""Of a file's arrays of numbers, by name."""

_BAD_HEADER = "its list of arrays is truncated or malformed"
_BAD_PIXELS = "its pixels are truncated or cannot be decoded"
_FEWEST_BSCANS = 5  # An axis of three or four holds colours or layers.
_NOT_PIXELS = re.compile(
    r"(?<![a-z])(layer|mask|label|segmentation|manual|automatic|truth)"
    r"|(?<![a-z])(seg|ilm|rpe|bm|flow|angio|octa)$",
    re.IGNORECASE,
)
_SPACING = re.compile(r"spacing|scale|resolution|(voxel|pixel)_?size|pixdim", re.IGNORECASE)
_UNEXPLAINED = "an array in it may hold the steps, but not their order or unit"
# Layers, a crop, and the simulator's truth.
_OUR_FILES = ({"version", "ilm", "bm"}, {"version", "volume", "mask"}, {"pose", "ilm", "bm"})
_MATLAB_NUMBERS = re.compile(r"double|single|u?int\d+")
_MATLAB_HDF5 = b"MATLAB 7.3"


def sources(path: Path) -> list[Source]:
    shapes, load = _contents(path)
    if _is_ours(shapes):
        raise InputError(
            "it is amdprog's own layers or crop file. Give the scan that it came from."
        )
    volumes = _volumes(shapes) or (shapes if len(shapes) == 1 else {})
    if not volumes:
        raise InputError(
            "it holds no 3D array of grey levels. Save the volume as a plain array of numbers, "
            "not inside a struct, a cell or a Python object."
        )
    unusable = _UNEXPLAINED if any(map(_SPACING.search, shapes.keys() - volumes)) else None
    return [
        _source(shape, partial(load, path, name), name if len(volumes) > 1 else None, unusable)
        for name, shape in volumes.items()
    ]


def why_passed_over(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(len(_MATLAB_HDF5))
    if start == _MATLAB_HDF5:
        return "in MATLAB's version 7.3 format, to be saved again with the option -v7"
    if not start.startswith((npy.MAGIC_PREFIX, b"PK", b"MATLAB")):
        return "not in a known scan format"
    if reason := why_named_as_mask(path):
        return reason
    try:
        shapes, _ = _contents(path)
    except InputError:  # Listed as a scan, so that the user hears what is wrong with it.
        return None
    if _is_ours(shapes):
        return "amdprog's own layers or crop file, not a scan"
    return None if _volumes(shapes) else "an array file that holds no volume"


def _is_ours(shapes: Shapes) -> bool:
    return any(names <= shapes.keys() for names in _OUR_FILES)


def _volumes(shapes: Shapes) -> Shapes:
    sides = {name: [side for side in _grey(shape) if side != 1] for name, shape in shapes.items()}
    return {
        name: shape
        for name, shape in shapes.items()
        if len(sides[name]) == 3
        and min(sides[name]) >= _FEWEST_BSCANS
        and not _NOT_PIXELS.search(name)
    }


def _grey(shape: tuple[int, ...]) -> tuple[int, ...]:
    """A stack of colour pictures, as `imread` gives them, without the axis of colours."""
    return shape[:3] if shape[3:] == (3,) else shape


def _source(
    shape: tuple[int, ...],
    load: Callable[[], NDArray[Any]],
    name: str | None,
    unusable_spacing: str | None,
) -> Source:
    def decode() -> Content:
        with decoding(_BAD_PIXELS):
            array = load()
        is_grey = _grey(shape) == shape
        content = axes.arrange_bare(array) if is_grey else bscans_in(list(grey_levels(array)))
        return replace(content, unusable_spacing=unusable_spacing)

    return Source(replace(axes.header_of(_grey(shape)), series=name), decode)


def _contents(path: Path) -> tuple[Shapes, Callable[[Path, str], NDArray[Any]]]:
    """The shapes of a file's arrays, and how to load one of them."""
    with path.open("rb") as file, decoding(_BAD_HEADER):
        start = file.read(len(_MATLAB_HDF5))
        file.seek(0)
        if start.startswith(npy.MAGIC_PREFIX):
            return _npy_shape("", file), _load_npy
        if start == _MATLAB_HDF5:
            raise InputError(
                "it is in MATLAB's version 7.3 format, which amdprog does not read. "
                "In MATLAB, save it again with the option -v7."
            )
        if not start.startswith(b"PK"):
            from scipy.io import whosmat

            listed = whosmat(file)
            numbers = {name: shape for name, shape, kind in listed if _MATLAB_NUMBERS.match(kind)}
            return numbers, _load_mat
        shapes: Shapes = {}
        with zipfile.ZipFile(file) as archive:
            for name in archive.namelist():
                with archive.open(name) as member:
                    shapes |= _npy_shape(name.removesuffix(".npy"), member)
        return shapes, _load_npz


def _npy_shape(name: str, file: IO[bytes]) -> Shapes:
    major, _ = npy.read_magic(file)
    shape, _, dtype = (npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0)(file)
    return {name: shape} if dtype.kind in "iuf" else {}


def _load_npy(path: Path, _: str) -> NDArray[Any]:
    return np.asarray(np.load(path, allow_pickle=False))


def _load_npz(path: Path, name: str) -> NDArray[Any]:
    with np.load(path, allow_pickle=False) as arrays:
        return np.asarray(arrays[name])


def _load_mat(path: Path, name: str) -> NDArray[Any]:
    from scipy.io import loadmat

    return np.asarray(loadmat(str(path), variable_names=[name])[name])
