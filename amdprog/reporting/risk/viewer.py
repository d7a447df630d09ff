"""A scan's own B-scans and en-face image under the saliency, for a reader to step through."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from amdprog.params import CropParams
from amdprog.reporting.panels import Embedded, bscan_panel, en_face_panel
from amdprog.retina.analysis import Retina
from amdprog.retina.crop import uncrop
from amdprog.retina.resample import Floats

_MARK_SHARE = 0.04


@dataclass(frozen=True)
class Slice:
    """`top` is its place in the en-face image, from 0 to 1."""

    panel: Embedded
    top: float
    signs: bool


@dataclass(frozen=True)
class Viewer:
    """
    Attributes:
        slices: From inferior to superior. That at `start` has signs of neovascular AMD if any
            has, and otherwise the strongest saliency.
        marks: For each B-scan with signs, a box in the en-face image, as shares of it: left, top,
            width, height.
        turned: Whether the slices cut across the file's B-scans, which are vertical.
    """

    slices: list[Slice]
    start: int
    front: Embedded
    marks: list[tuple[float, float, float, float]]
    turned: bool

    @classmethod
    def of(
        cls,
        retina: Retina,
        saliency: Floats,
        settings: CropParams,
        max_slices: int,
        signs: Sequence[int] = (),
        *,
        turned: bool = False,
    ) -> Self:
        """`saliency` covers the crop, from 0 to 1. `signs` are B-scans as the file counts them."""
        scan, heat = retina.scan, uncrop(saliency, retina, settings)
        bscans, front_heat = len(heat), heat.max(axis=1)
        # A high power, so that one bright spot outweighs a faint wash.
        strength = (front_heat**4).sum(axis=1)
        peak = int(strength.argmax()) if strength.any() else round(retina.fovea.bscan)
        count = heat.shape[2 if turned else 0]
        backwards = scan.ascans_reversed if turned else scan.bscans_reversed
        marked = sorted(count - number if backwards else number - 1 for number in signs)
        flagged = [] if turned else marked
        peak = flagged[len(flagged) // 2] if flagged else peak
        stride = math.ceil(bscans / max_slices)
        slices = [
            Slice(
                bscan_panel(retina, bscan, heat=heat[bscan]).embedded(),
                1 - (bscan + 0.5) / bscans,
                bscan in flagged,
            )
            for bscan in range(peak % stride, bscans, stride)
        ]
        marks = [
            (n / count, 0.0, 1 / count, _MARK_SHARE)
            if turned
            else (0.0, 1 - (n + 1) / count, _MARK_SHARE, 1 / count)
            for n in marked
        ]
        front = en_face_panel(retina, settings, heat=front_heat).embedded()
        return cls(slices, peak // stride, front, marks, turned)
