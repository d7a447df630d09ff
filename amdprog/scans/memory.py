"""Volumes that a Python caller already has in memory: arrays, TorchIO images and `Scan`s."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from amdprog.errors import naming
from amdprog.scans import axes
from amdprog.scans.read import FEWEST_PIXELS, SPACING_RULE, AnySpacing, as_eye, as_spacing, assemble
from amdprog.scans.scan import Scan
from amdprog.scans.source import Content, Source

_VOLUME = "a Scan, a TorchIO image, or an array of numbers shaped (B-scans, depth, A-scans)"
_REARRANGED = "the array was not (B-scans, depth, A-scans), so its axes were told from the image"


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
        raise ValueError(f"an array has no spacing of its own, so {SPACING_RULE}")
    with naming("the volume in memory"):
        header = axes.header_of(array.shape)
        content = _of_image(array, volume) if is_image else _of_array(array)
        return assemble(Source(header, lambda: content), given, side)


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
    affine = np.array(image.affine.tolist())
    placed = axes.placements(affine[:3, :3].T, affine[:3, 3].tolist(), array.shape[1:])
    return axes.arrange(array[0].T, tuple(image.spacing)[::-1], placed)


def _of_array(array: NDArray[Any]) -> Content:
    array = array.squeeze()
    if array.ndim == 2:
        return Content(array[None])
    if axes.layered_axis(array) in (1, None):
        return Content(array)
    return replace(axes.arrange_bare(array), notes=(_REARRANGED,))
