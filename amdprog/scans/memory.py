"""What a Python caller passes: paths, spacings, and volumes that are already in memory.

A wrong argument raises `TypeError` or `ValueError`. `InputError` is for what the pixels hold.
"""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from amdprog.errors import InputError
from amdprog.scans import axes
from amdprog.scans.assemble import FEWEST_PIXELS, assemble
from amdprog.scans.scan import Eye, Scan, Spacing
from amdprog.scans.source import Content, Source, parse_eye

AnyPath = str | os.PathLike[str]
AnySpacing = Spacing | Sequence[float | None] | NDArray[Any]

_SPACING = (
    "spacing must be three positive numbers in µm (axial, lateral, between B-scans), "
    "such as (3.87, 11.2, 29.8), or two for a single B-scan"
)
_VOLUME = "a Scan, a TorchIO image, or an array of numbers shaped (B-scans, depth, A-scans)"
_REARRANGED = "the array was not (B-scans, depth, A-scans), so its axes were told from the image"


def as_path(value: AnyPath) -> Path:
    if not isinstance(value, str | bytes | os.PathLike):
        raise TypeError(f"path must be one string or path, not {type(value).__name__}")
    if not os.fspath(value):
        raise ValueError("path must name a file or a folder, but it is empty")
    return Path(os.fsdecode(value))


def as_spacing(value: AnySpacing | None) -> Spacing | None:
    """A `Spacing` from (axial, lateral, between B-scans) in µm. The last may be left out."""
    if value is None or isinstance(value, Spacing):
        return value
    steps: Any = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(steps, tuple | list):
        raise TypeError(f"{_SPACING}, not {value!r}")
    steps = steps[:2] if len(steps) == 3 and steps[2] is None else steps
    if not all(isinstance(step, Real) and not isinstance(step, bool) for step in steps):
        raise TypeError(f"{_SPACING}, not {value!r}")
    if len(steps) not in (2, 3) or not all(0 < step < math.inf for step in steps):
        raise ValueError(f"{_SPACING}, not {value!r}")
    return Spacing(float(steps[0]), float(steps[1]), float(steps[2]) if steps[2:] else None)


def as_eye(value: str | None) -> Eye | None:
    if value is None:
        return None
    if isinstance(value, str) and (eye := parse_eye(value)):
        return eye
    error = ValueError if isinstance(value, str) else TypeError
    raise error(f'eye must be "OD" or "OS", not {value!r}')


def scan_from(volume: Any, *, spacing: AnySpacing | None = None, eye: str | None = None) -> Scan:
    """A `Scan` from a volume in memory, checked as a file's pixels are. The volume is not changed.

    Args:
        volume: A `Scan`; an array (B-scans, depth, A-scans), or (depth, A-scans) for one B-scan;
            or a TorchIO image, whose axes and spacing are read like those of a NIfTI file.
        spacing: Axial, lateral and between B-scans, in µm. An array needs it. It replaces the
            volume's own only if that is missing or false, or if it `overrules`.
        eye: For a volume that does not say.
    """
    given, side = as_spacing(spacing), as_eye(eye)
    if isinstance(volume, Scan):
        if side and volume.eye and side != volume.eye:
            raise ValueError(f"the scan is of eye {volume.eye}, but {side} was given")
        own = given if given and given.overrules else volume.spacing
        return replace(volume, spacing=replace(own, overrules=False), eye=volume.eye or side)

    is_image = all(hasattr(volume, name) for name in ("spacing", "data", "affine"))
    array = _numbers(volume.data if is_image else volume)
    if given is None and not is_image:
        raise ValueError(f"an array has no spacing of its own, so {_SPACING}")
    try:
        header = axes.header_of(array.shape)
        content = _of_image(array, volume) if is_image else _of_array(array)
        return assemble(Source(header, lambda: content), given, side)
    except InputError as error:
        raise error.about("the volume in memory") from error


def _numbers(volume: Any) -> NDArray[Any]:
    """A copy, so that the scan stays as it is when the caller's array changes."""
    if isinstance(volume, Mapping) or not hasattr(volume, "__array__"):
        raise TypeError(f"the volume must be {_VOLUME}, not {type(volume).__name__}")
    array = np.array(volume.detach().cpu().numpy() if hasattr(volume, "detach") else volume)
    if array.dtype.kind not in "iuf":
        raise TypeError(f"the volume must be {_VOLUME}, not an array of {array.dtype}")
    sides = sorted(side for side in array.shape if side != 1)
    if len(sides) not in (2, 3) or sides[0] == 0 or sides[-2] < FEWEST_PIXELS:
        raise ValueError(f"the volume must be {_VOLUME}, but its shape is {array.shape}")
    return array


def _of_image(array: NDArray[Any], image: Any) -> Content:
    """TorchIO holds (channels, x, y, z), with the fastest axis of a file first."""
    if array.ndim != 4 or len(array) != 1:
        raise ValueError(f"a TorchIO image must have one channel, but its shape is {array.shape}")
    content = axes.arrange(array[0].T, tuple(image.spacing)[::-1])
    return axes.directed(content, np.array(image.affine.tolist())[:3, :3].T)


def _of_array(array: NDArray[Any]) -> Content:
    array = array.squeeze()
    if array.ndim == 2:
        return Content(array[None])
    if axes.layered_axis(array) in (1, None):
        return Content(array)
    return replace(axes.arrange_bare(array), notes=(_REARRANGED,))
