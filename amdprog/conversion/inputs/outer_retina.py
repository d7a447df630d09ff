"""The outer retina along the RPE. Drusen bend it, so the crop's own rows mix its bands."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from amdprog.conversion.inputs.input import InputSettings
from amdprog.errors import InputError
from amdprog.evaluation.resampling import Floats
from amdprog.retina.crop import Crop

# Whatever the crop's own voxels, these inputs look at about this size.
ROW_UM, COLUMN_UM = 10.5, 47.0
OVER_RPE_UM = np.arange(-2, 19) * ROW_UM
UNDER_BM_UM = np.arange(1, 15) * ROW_UM


@dataclass(frozen=True)
class OuterRetina:
    """Grey levels from 0 in the vitreous to 1 in the RPE, as (B-scans, heights, A-scans).

    Attributes:
        retina: At `OVER_RPE_UM`.
        choroid: At `UNDER_BM_UM`.
        under_rpe: (B-scans, A-scans). Halfway between the RPE and Bruch's membrane.
        gap_um: The same axes. From the RPE to Bruch's membrane.
    """

    retina: Floats
    choroid: Floats
    under_rpe: Floats
    gap_um: Floats

    @classmethod
    def of(cls, crop: Crop, design: InputSettings) -> Self:
        if crop.rpe is None:
            raise InputError(
                "The crops are from an earlier version. Run `amdprog preprocess` again."
            )
        settings = design.crop
        _, row_um, column_um = settings.voxel_um()
        sizes = np.maximum(np.rint([1, ROW_UM / row_um, COLUMN_UM / column_um]), 1).astype(int)
        grey = ndimage.uniform_filter(design.grey(crop), sizes)[..., :: sizes[2]]
        rpe = crop.rpe[:, None, :: sizes[2]].astype(float)
        bm = np.full_like(rpe, settings.rows - 0.5 - settings.below_bm_um / row_um)

        def at(rows: Floats) -> Floats:
            places = np.indices(rows.shape, float)
            places[1] = rows
            return np.asarray(ndimage.map_coordinates(grey, places, order=1, mode="nearest"))

        return cls(
            at(rpe - OVER_RPE_UM[:, None] / row_um),
            at(bm + UNDER_BM_UM[:, None] / row_um),
            at((rpe + bm) / 2)[:, 0],
            (bm - rpe)[:, 0] * row_um,
        )

    def band(self, low_um: float, high_um: float) -> Floats:
        return self.retina[:, (low_um <= OVER_RPE_UM) & (high_um >= OVER_RPE_UM)]
