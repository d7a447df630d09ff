"""Plain arrays, whose files name no axis and no unit, and may have reoriented them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from amdprog.errors import InputError
from amdprog.scans.intensity import grey_levels
from amdprog.scans.scan import Header
from amdprog.scans.source import Content, Order, Placement, check_size, damaged, parse_field

_CLEARLY_FINER = 1.1
_CLEARLY_LAYERED = 2
_UNPLACED = Placement(2, 0, 0)
_MIRRORED = "the header shows that it was mirrored from left to right, which was undone"
_MAY_BE_MIRRORED = "the header's directions leave in doubt which side is nasal and which temporal"


def header_of(shape: Sequence[int], stored_steps: Sequence[float] = ()) -> Header:
    """What an array's shape and steps, in the same order, tell without its pixels."""
    sides = sorted(int(side) for side in shape if side != 1)
    if len(sides) not in (2, 3):
        raise InputError(
            f"it holds an array of {' × '.join(map(str, shape))}, not one grey volume. "
            "Save each scan as a 3D array with one channel."
        )
    check_size(*[1, *sides][-3:])
    if len(sides) == 2:
        return Header(pattern="line", bscans=1)
    pairs = zip(map(_step, stored_steps), map(int, shape), strict=False)
    finest_first = sorted((step, side) for step, side in pairs if step and side > 1)
    if len(finest_first) < 3:
        return Header(bscans=sides[0])
    (axial, _), (lateral, ascans), (between, bscans) = finest_first
    mm_a_unit = _um_a_unit(axial) / 1000
    field_mm = parse_field(lateral * ascans * mm_a_unit, between * (bscans - 1) * mm_a_unit)
    return Header(bscans=bscans, field_mm=field_mm)


def placements(
    directions: NDArray[np.float64], origin: Sequence[float], sizes: Sequence[int]
) -> list[Placement]:
    """From a header's (axes, coordinates) steps. Like `sizes`, they have the fastest axis first."""
    placed = []
    for step, size in zip(np.nan_to_num(directions), sizes, strict=False):
        axis = int(np.abs(step).argmax())
        first = float(np.nan_to_num(origin[axis])) if axis < len(origin) else 0
        placed.append(Placement(axis, first, first + float(step[axis]) * (int(size) - 1)))
    return [*placed, *[_UNPLACED] * (len(sizes) - len(placed))][::-1]


def arrange(
    array: NDArray[Any], stored_steps: Sequence[float], placed: Sequence[Placement] = ()
) -> Content:
    """Bring an array and its steps, slowest axis first, to (B-scans, depth, A-scans) and µm."""
    if array.dtype.kind not in "biuf":
        raise InputError(
            "its pixels are colours or complex numbers, not grey levels. "
            "Save the B-scans in grey scale, as the scanner displays them."
        )
    if len(stored_steps) != array.ndim:
        raise damaged("its header does not give a spacing for each axis")
    kept = [axis for axis, side in enumerate(array.shape) if side > 1]
    steps = [_step(stored_steps[axis]) for axis in kept]
    listed = ", ".join(f"{abs(stored_steps[axis]):.4g}" for axis in kept[::-1])
    placed = [placed[axis] for axis in kept] if placed else []
    array = array.squeeze()
    if array.ndim == 2:
        array, steps, placed = array[None], [None, *steps], placed and [_UNPLACED, *placed]

    def in_order(axes: Sequence[int], unusable: str | None = None) -> Content:
        in_space = tuple(placed[axis] for axis in axes) if placed else ()
        return Content(array.transpose(axes), placements=in_space, unusable_spacing=unusable)

    known = sorted(step for step in steps if step is not None)
    incomplete = f"its steps are {listed}, and programs write 1 for a step that they do not know"
    if len(known) < 2:
        return in_order(_order_by_content(array), incomplete if known else None)

    # Depth is sampled most finely and B-scans most coarsely; on a tie the slower axis is theirs.
    finest_first = sorted(range(3), key=lambda axis: (steps[axis] or np.inf, -axis))
    depth = finest_first[0] if known[1] > _CLEARLY_FINER * known[0] else layered_axis(array)
    if depth is None:
        return in_order((0, 1, 2), f"its steps are {listed}, which do not tell depth from width")
    ascan, bscan = (axis for axis in finest_first if axis != depth)
    axial_um, lateral_um, bscan_um = (
        step and step * _um_a_unit(known[0]) for step in (steps[depth], steps[ascan], steps[bscan])
    )
    return replace(
        in_order((bscan, depth, ascan), incomplete if 1 in stored_steps else None),
        axial_um=axial_um,
        lateral_um=lateral_um,
        bscan_um=bscan_um,
        by_content=lambda: in_order(_order_by_content(array)),
    )


def arrange_bare(array: NDArray[Any]) -> Content:
    """For an array with no spacing. With depth first, it is (rows, columns, pictures)."""
    array = array.squeeze()
    depth_first = array.ndim == 3 and array.dtype.kind in "iuf" and layered_axis(array) == 0
    return arrange(array.T if depth_first else array, [1] * array.ndim)


def _step(stored: float) -> float | None:
    """A step of exactly 1 is what every library writes when it is told none."""
    step = abs(float(stored))
    return step if step > 0 and step != 1 else None


def _um_a_unit(finest_step: float) -> float:
    return 1 if finest_step >= 0.5 else 1e3 if finest_step >= 5e-4 else 1e6


def _order_by_content(array: NDArray[Any]) -> tuple[int, int, int]:
    """The axes told with no help from a spacing: there are fewer B-scans than A-scans."""
    depth = layered_axis(array)
    if depth is None:
        return 0, 1, 2
    bscan, ascan = sorted({0, 1, 2} - {depth}, key=lambda axis: (array.shape[axis], axis))
    return bscan, depth, ascan


def layered_axis(array: NDArray[Any]) -> int | None:
    """The depth axis, if it shows: a retina's brightness varies far more with depth than across."""
    pixels = grey_levels(array)
    spread = [pixels.mean(axis=others).std() for others in ((1, 2), (0, 2), (0, 1))]
    _, runner_up, depth = np.argsort(spread)
    return int(depth) if spread[depth] > _CLEARLY_LAYERED * spread[runner_up] else None


def may_be_reoriented(content: Content) -> bool:
    """Whether the header places the array otherwise than a program does that is told nothing."""
    return any(axis.first != 0 or axis.last < axis.first for axis in content.placements)


def as_acquired(content: Content) -> Content:
    """Undo a reorientation, as to RAS, in a volume that is upright by now.

    Programs that are told no direction lay an array along +x, +y, +z of LPS (ITK) or of RAS
    (nibabel), so a sign alone means nothing. But x and y have the same sign in both, and the image
    has shown which way is down. A flip also moves the origin, so that the axis now ends at zero.
    The A-scans are reversed if signs and origin both say so, and in doubt if only one does.
    """
    if not content.placements:
        return content
    bscans, depth, ascans = content.placements
    signs_show = not any(
        all((axis.last < axis.first) == (axis.world_axis in negative) for axis in (depth, ascans))
        for negative in ((), (0, 1))
    )
    mirrored, in_doubt = signs_show and _ends_at_zero(ascans), signs_show != _ends_at_zero(ascans)
    order = Order(_ends_at_zero(bscans), mirrored, may_be_mirrored=in_doubt)
    notes = (_MIRRORED,) if mirrored else (_MAY_BE_MIRRORED,) if in_doubt else ()
    return replace(content, order=order, notes=(*content.notes, *notes))


def _ends_at_zero(axis: Placement) -> bool:
    return abs(axis.last) < 1e-3 * abs(axis.first)
