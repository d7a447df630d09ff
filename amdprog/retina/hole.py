"""A full-thickness macular hole, which the networks take for exudation."""

import numpy as np
from scipy import ndimage

from amdprog.retina.analysis import Retina

_REACH_UM = 750.0
_CELL_UM = 30.0, 90.0
# Over the RPE: from clear of its glow to over the tallest usual swelling.
_RETINA_UM = 50.0, 600.0
# On the scale from the vitreous, 0, to the RPE, 1.
_EMPTY, _LIT = 0.12, 0.6


def has_hole(retina: Retina) -> bool:
    """Whether somewhere near the fovea nothing lies over a bright RPE.

    It reads the pixels, because the segmentation draws the ILM across a hole.
    """
    scan, fovea, levels = retina.scan, retina.fovea, retina.levels
    spacing, (bscans, rows, ascans) = scan.spacing, scan.pixels.shape
    across = np.abs(np.arange(bscans) - fovea.bscan) * (spacing.bscan_um or 0) <= _REACH_UM
    along = np.abs(np.arange(ascans) - fovea.ascan) * spacing.lateral_um <= _REACH_UM
    grey = (scan.pixels[across][..., along] - np.float32(levels.dark)) / (
        levels.bright - levels.dark
    )
    cell = np.rint(np.divide(_CELL_UM, (spacing.axial_um, spacing.lateral_um))).clip(min=1)
    grey = ndimage.uniform_filter(grey, (1, *cell.astype(int)))

    near = np.ix_(across, along)
    height_um = (retina.layers.rpe[near][:, None] - np.arange(rows)[:, None]) * spacing.axial_um
    over = (_RETINA_UM[0] < height_um) & (height_um < _RETINA_UM[1])
    empty = over.any(axis=1) & (grey.max(axis=1, where=over, initial=0) < _EMPTY)
    lit = grey.max(axis=1, where=np.abs(height_um) < _CELL_UM[0], initial=0) > _LIT
    return bool((empty & lit & ~retina.lesions.atrophy[near]).any())
