"""The retina and its lesions seen from the front: the maps that are measured and shown."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from amdprog.retina.layers import Layers
from amdprog.retina.lesions import INTRARETINAL, SUBRETINAL, Columns, Lesions
from amdprog.scans.scan import Scan, Surface

MIN_DRUSEN_HEIGHT_UM = 15.0
# In a healthy eye the brightest band can be the photoreceptors' tips, up to this far from BM.
MAX_HEALTHY_GAP_UM = 36.0
# Yu et al., AREDS2 Report 17, Ophthalmology 2019;126:261.
MIN_DETACHMENT_UM = 433.0
# A mound's foot is less round than its body.
_FOOT_UM = 150.0
# What lies over a detachment can hide much of its RPE. Where all is hidden, the layers are a guess.
_MIN_VISIBLE = 0.25


@dataclass(frozen=True)
class Topography:
    """Each map is (B-scans, A-scans), in the order of the scan's pixels.

    Attributes:
        thickness_um: From ILM to BM.
        drusen_um, detachment_um: The two parts of `elevation_um`.
        intraretinal_um, subretinal_um: The height of each kind of fluid.
        visible: Where the layers can be trusted.
    """

    thickness_um: Surface
    drusen_um: Surface
    detachment_um: Surface
    intraretinal_um: Surface
    subretinal_um: Surface
    atrophy: Columns
    visible: Columns

    @classmethod
    def of(cls, scan: Scan, layers: Layers, lesions: Lesions, visible: Columns) -> Self:
        axial_um = scan.spacing.axial_um
        rise_um = rpe_elevation_um((layers.bm - layers.rpe) * axial_um, visible, lesions.atrophy)
        detached = _detached(scan, rise_um > 0, visible)
        return cls(
            (layers.bm - layers.ilm) * axial_um,
            rise_um * (visible & ~detached),
            rise_um * detached,
            lesions.fluid_rows(INTRARETINAL) * axial_um,
            lesions.fluid_rows(SUBRETINAL) * axial_um,
            lesions.atrophy,
            visible | detached,
        )

    @property
    def elevation_um(self) -> Surface:
        return self.drusen_um + self.detachment_um


def rpe_elevation_um(gap_um: Surface, visible: Columns, atrophy: Columns) -> Surface:
    """From the RPE's distance to BM: its rise above the eye's own normal level, if high enough."""
    normal = gap_um[visible & ~atrophy]
    # The lower quartile is still normal RPE when drusen cover more than half of the scan.
    rise_um = gap_um - (np.percentile(normal, 25) if normal.size else gap_um)
    raised = (rise_um > MIN_DRUSEN_HEIGHT_UM) & (gap_um > MAX_HEALTHY_GAP_UM) & ~atrophy
    return np.where(raised, rise_um, 0).astype(np.float32)


def _detached(scan: Scan, raised: Columns, visible: Columns) -> Columns:
    """The mounds that are `MIN_DETACHMENT_UM` wide in every direction that the scan shows.

    Drusen that only touch a mound, or each other, stay drusen: no such disc fits over them.
    """
    lateral_um, radius_um = scan.spacing.lateral_um, MIN_DETACHMENT_UM / 2
    bscan_um = scan.spacing.bscan_um if scan.has_field else None
    across_um = _offsets_um(bscan_um) if bscan_um else np.zeros(1)
    disc = np.hypot(across_um[:, None], _offsets_um(lateral_um)) <= radius_um
    if not (centres := ndimage.binary_erosion(raised, disc)).any():
        return np.zeros_like(raised)
    foot = [
        2 * max(round(_FOOT_UM / step), 1) + 1 if step else 1 for step in (bscan_um, lateral_um)
    ]
    detached = ndimage.maximum_filter(ndimage.binary_dilation(centres, disc), foot) & raised
    mounds, count = ndimage.label(detached)
    seen = ndimage.mean(visible, mounds, np.arange(1, count + 1)) >= _MIN_VISIBLE
    return np.asarray(np.r_[False, seen][mounds])


def _offsets_um(step_um: float) -> Surface:
    """The centres of the cells that span a smallest detachment."""
    count = max(round(MIN_DETACHMENT_UM / step_um), 1)
    return np.asarray((np.arange(count) - (count - 1) / 2) * step_um, np.float32)
