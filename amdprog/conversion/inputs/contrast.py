"""One grey scale for all scanners.

A crop has the vitreous and the RPE at fixed levels, but each scanner's display curve puts the
layers between them elsewhere. A model would take that for risk.
"""

from typing import TYPE_CHECKING, Self

import numpy as np

from amdprog.evaluation.bootstrap import Floats
from amdprog.params import CropParams, Section
from amdprog.retina.crop import RPE_GREY, VITREOUS_GREY, Crop

if TYPE_CHECKING:
    from pandas import Series

_GREY = np.maximum(np.arange(256) - VITREOUS_GREY, 0) / (RPE_GREY - VITREOUS_GREY)
# Most of what lies higher above Bruch's membrane is inner retina, which AMD leaves alone.
_INNER_FROM_UM = 100
_MIN_SCANS = 20


class Contrast(Section):
    """The usual `inner_grey` of each known scanner, and how far 95% of the scans lie from it."""

    levels: tuple[float, ...] = (0.45,)
    spread: float = 1.0

    @classmethod
    def of(cls, greys: "Series", scanners: "Series") -> Self:
        """It needs no outcomes. The rarest scanners have no level of their own."""
        if greys.empty:
            return cls()
        groups = greys.groupby(scanners.astype(str).fillna(""))
        usual = groups.median()[groups.size() >= min(_MIN_SCANS, groups.size().max())]
        spread = (greys - groups.transform("median")).abs().quantile(0.95)
        return cls(levels=tuple(sorted(usual)), spread=spread)

    def even(self, crop: Crop, settings: CropParams) -> Floats:
        """0 in the vitreous and 1 in the RPE, with the gamma that suits the scan's scanner.

        That is taken to be the one with the nearest level. Eyes differ too, and correcting each by
        its own level would add noise, so a scan's own counts only where it lies beyond `spread`.
        """
        own = inner_grey(crop, settings)
        nearest = min(self.levels, key=lambda level: abs(own - level))
        share = np.clip(abs(own - nearest) / max(self.spread, 1e-3) - 1, 0, 1)
        gamma = np.log(np.mean(self.levels)) / np.log(nearest + share * (own - nearest))
        return np.asarray((_GREY**gamma)[crop.volume])


def inner_grey(crop: Crop, settings: CropParams) -> float:
    share = 1 - (settings.below_bm_um + _INNER_FROM_UM) / settings.depth_um
    rows = slice(max(round(share * settings.rows), 0))
    inner = _GREY[crop.volume[:, rows][crop.mask[:, rows]]]
    return float(np.clip(inner.sum() / max(inner.size, 1), 0.1, 0.9))
