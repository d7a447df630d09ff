"""A scan's pattern and its spacing."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from amdprog.errors import InputError
from amdprog.scans.scan import Header, Pattern, Spacing
from amdprog.scans.source import MAX_FIELD_MM, Content, Order, parse_field

_PARALLEL_COSINE = np.cos(np.radians(10))


@dataclass(frozen=True)
class RasterGeometry:
    """`step` is between B-scans and `length` along one, in the unit of the positions."""

    pattern: Pattern
    step: float | None = None
    length: float | None = None
    order: Order = field(default_factory=Order)


def line_pattern(lines: NDArray[np.float64]) -> Pattern:
    """The pattern of (B-scans, 4) lines: start x, start y, end x, end y."""
    if len(lines) == 1:
        return "line"
    if not _placed(lines):
        return "raster"
    along = lines[:, 2:] - lines[:, :2]
    along /= np.linalg.norm(along, axis=1, keepdims=True)
    return "radial" if np.abs(along @ along[0]).min() < _PARALLEL_COSINE else "raster"


def layout(lines: NDArray[np.float64], *, rounding: float = 0) -> RasterGeometry:
    """The layout of (B-scans, 4) lines on a fundus image whose y grows towards inferior."""
    pattern = line_pattern(lines)
    if not _placed(lines):
        return RasterGeometry(pattern)
    along = lines[0, 2:] - lines[0, :2]
    length = float(np.linalg.norm(along))
    if pattern != "raster":
        return RasterGeometry(pattern, length=length)
    across = np.array([-along[1], along[0]]) / length
    across *= np.sign(across[np.abs(across).argmax()])
    step = even_step((lines[:, :2] + lines[:, 2:]) / 2 @ across, rounding=rounding)
    return RasterGeometry(pattern, abs(step) or None, length, order_of(along[0], along[1], step))


def field_of(lines_mm: NDArray[np.float64]) -> tuple[float, float] | None:
    """A raster's length along a B-scan, and its distance from the first B-scan to the last."""
    if not _placed(lines_mm) or line_pattern(lines_mm) != "raster":
        return None
    start, end, last_start = lines_mm[0, :2], lines_mm[0, 2:], lines_mm[-1, :2]
    return parse_field(math.dist(start, end), math.dist(start, last_start))


def order_of(right: float, down: float, step: float) -> Order:
    """From a B-scan's direction on the fundus image, and the step to the next one.

    The step is positive downwards between horizontal B-scans, and to the right between vertical.
    """
    if abs(right) >= abs(down):
        return Order(bool(step > 0), bool(right < 0), known=bool(step))
    return Order(bool(step < 0), bool(down > 0), vertical=True, known=bool(step))


def even_step(offsets: NDArray[np.float64], *, rounding: float = 0) -> float:
    """The signed step between B-scans at these offsets; 0 if all claim the same place."""
    gaps = np.diff(offsets)
    usual = float(np.median(gaps))
    if np.abs(gaps - usual).max() > max(abs(usual) / 2, rounding):
        raise InputError(
            "its B-scans are not evenly spaced, so some are missing or out of order. "
            "Export the whole volume again."
        )
    return float(gaps.mean())


def _placed(lines: NDArray[np.float64]) -> bool:
    """Converters leave positions zeroed or invalid."""
    return bool((np.abs(lines) < 1e6).all() and (lines[:, 2:] != lines[:, :2]).any(axis=1).all())


SPACING_COLUMNS = ("axial_um", "lateral_um", "bscan_um")
FOVEA_COLUMNS = ("fovea_bscan", "fovea_ascan")

_AXES = ("axial", "lateral", "B-scan")
_STEP_LIMITS_UM = ((0.5, 40), (1, 250), (1, 1500))
_EXTENT_LIMITS_MM = (15, MAX_FIELD_MM, MAX_FIELD_MM)
_NARROWEST_FIELD = 4
_PLACEHOLDERS_UM = ([2, 2, 4], [20, 20, 200])
_E2E_PLACEHOLDER_UM, _SPECTRALIS_AXIAL_UM = [10, 50], 3.872
_SAME = 0.02
_EYE_LENGTH_RANGE = 0.15
_HOW = (
    "in µm, with --spacing AXIAL,LATERAL,BSCAN or in the visits table's columns "
    "axial_um, lateral_um and bscan_um."
)

Steps = tuple[float | None, ...]


def spacing_in(visit: Mapping[str, Any], *, overrules: bool = False) -> Spacing | None:
    """The spacing that a row of the visits table gives, whose blanks are None."""
    axial_um, lateral_um, bscan_um = (visit[name] for name in SPACING_COLUMNS)
    if not (axial_um and lateral_um):
        return None
    return Spacing(axial_um, lateral_um, bscan_um, overrules=overrules)


def choose_spacing(
    content: Content, header: Header, given: Spacing | None
) -> tuple[Content, Spacing]:
    """The file's own spacing, with the user's wherever the file's is missing or false.

    One `--spacing` serves a whole batch, so it replaces what a device recorded only if it
    `overrules`. It does refine an estimate, if it is as near to it as an eye's length could
    explain. That length has no bearing on the axial step.

    Returns:
        The content, with a note on a spacing that was not used and with its axes arranged
        afresh if a false spacing had arranged them, and the steps along those axes.
    """
    axes = 3 if len(content.pixels) > 1 and header.pattern in ("raster", "disc") else 2
    stored: Steps = (content.axial_um, content.lateral_um, content.bscan_um)[:axes]
    fault = _fault(stored, content, header)
    steps, estimated = stored, content.estimated
    if given is None:
        if fault:
            raise InputError(f"its spacing is {fault}. Give the true spacing {_HOW}")
    else:
        offered: Steps = (given.axial_um, given.lateral_um, given.bscan_um)[:axes]
        if fault or given.overrules or not any(stored):
            steps = _filled(offered, stored) if any(stored) and not fault else offered
            estimated = given.estimated
            note = f"the given spacing was used, not the file's {_listed(stored)}"
            if content.by_content:
                afresh = content.by_content()
                if afresh.pixels.strides != content.pixels.strides:
                    rearranged = "its axes were told from the image, not from the file's spacing"
                    content = replace(content, notes=(*content.notes, rearranged))
                content = replace(content, pixels=afresh.pixels, placements=afresh.placements)
        elif estimated and _agree(stored, offered, _EYE_LENGTH_RANGE):
            steps = _filled((stored[0], *offered[1:]), _filled(stored, offered))
            estimated = given.estimated or None in offered
            note = "the given spacing was used across the retina, and the file's in depth"
        else:
            steps = _filled(stored, offered)
            note = (
                f"the file's spacing, {_listed(stored)}, was used and the given one was not; "
                "if the file is wrong, add --overrule-spacing or set table.overrule_spacing"
            )
        if not _agree(stored, offered, _SAME):
            content = replace(content, notes=(*content.notes, note))
        if cause := _impossible(steps, content):
            raise InputError(
                f"the given spacing is impossible ({cause}). Give the true spacing {_HOW}"
            )

    known = [round(step, 6) for step in steps if step is not None]  # Undoes the trip through mm.
    if len(known) < len(steps):
        missing = " or ".join(
            axis for axis, step in zip(_AXES, steps, strict=False) if step is None
        )
        cause = f"it stores no {missing} spacing"
        if content.unusable_spacing:
            cause = f"its {missing} spacing cannot be told: {content.unusable_spacing}"
        raise InputError(f"{cause}. Give the spacing {_HOW}")
    return content, Spacing(known[0], known[1], known[2] if axes == 3 else None, estimated)


def _fault(steps: Steps, content: Content, header: Header) -> str | None:
    """Why a file's steps cannot be its true ones, if that is so."""
    if cause := _impossible(steps, content):
        return f"impossible ({cause})"
    if _is_placeholder(steps, header):
        return f"a converter's placeholder ({_listed(steps)}), not a measurement"
    bscans, _, ascans = content.pixels.shape
    if content.by_content and content.lateral_um and content.bscan_um and bscans > ascans:
        width_mm, height_mm = ascans * content.lateral_um / 1000, bscans * content.bscan_um / 1000
        if height_mm > _NARROWEST_FIELD * width_mm:
            return f"in the wrong order (it gives a field of {width_mm:.2g} × {height_mm:.2g} mm)"
    return None


def _is_placeholder(steps: Steps, header: Header) -> bool:
    """The steps that oct-converter writes whatever the scan, in any order."""
    rounded = sorted(round(step, 2) for step in steps if step is not None)
    if rounded[1:] == _E2E_PLACEHOLDER_UM:  # Round steps that another scanner may truly have.
        spectralis = math.isclose(rounded[0], _SPECTRALIS_AXIAL_UM, abs_tol=0.005)
        return spectralis or "heidelberg" in (header.scanner or "").lower()
    return rounded in _PLACEHOLDERS_UM


def _listed(steps: Steps) -> str:
    return ", ".join(f"{step:.4g}" if step else "none" for step in steps) + " µm"


def _filled(steps: Steps, others: Steps) -> Steps:
    return tuple(step or other for step, other in zip(steps, others, strict=True))


def _agree(steps: Steps, others: Steps, tolerance: float) -> bool:
    return all(
        math.isclose(step, other, rel_tol=tolerance)
        for step, other in zip(steps, others, strict=True)
        if step is not None and other is not None
    )


def _impossible(steps: Steps, content: Content) -> str | None:
    """Why no scan of a retina can have these steps, if that is so."""
    bscans, depth, ascans = content.pixels.shape
    counts = (depth, ascans, bscans)
    limits = zip(_AXES, steps, counts, _STEP_LIMITS_UM, _EXTENT_LIMITS_MM, strict=False)
    for axis, step, count, (least, most), most_mm in limits:
        if step is None:
            continue
        if (extent_mm := step * count / 1000) > most_mm:
            return f"{axis} steps of {step:g} µm would span {extent_mm:.4g} mm"
        if not least <= step <= most:
            return f"{axis} steps of {step:g} µm, where scanners have {least:g} to {most:g}"
    return None
