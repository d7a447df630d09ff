"""A teacher's surfaces, moved onto what the image itself shows. Depths are in µm.

Without this, self-training would only repeat the teacher's errors.
"""

import numpy as np

from amdprog.retina.image import ScaledImage, best_path, smooth

# Graders draw each surface this far below the steepest point of its edge.
_ILM_UM, _BM_UM = -1.7, 3.0


def exact_ilm(image: ScaledImage, guide):
    band = image.band(guide, -30, 30).blurred(axial_um=2, lateral_um=15)
    step = band.mean(0, 10) - band.mean(-10, 0) - (band.depths_um / 30) ** 2
    return smooth(guide + _trace(band, step, 0.3, 0.5), 20 / image.lateral_um) + _ILM_UM


def exact_bm(image: ScaledImage, guide):
    band = image.band(guide, -25, 25).blurred(axial_um=2, lateral_um=40)
    step = band.mean(-7, 0) - band.mean(0, 8) - (band.depths_um / 35) ** 2
    return smooth(guide + _trace(band, step, 0.2, 10), 150 / image.lateral_um) + _BM_UM


def under_photoreceptors(image: ScaledImage, rpe):
    """The RPE of an eye with drusen, raised wherever the photoreceptors' band rises without it.

    Small drusen are as bright as the RPE, so the network tends to run straight through them.
    """
    band = image.band(rpe, -100, -15).blurred(axial_um=3, lateral_um=20)
    over_um = -_trace(band, band.mean(0, 14) - band.mean(-18, 0), 0.6, 0.4)
    excess_um = smooth(over_um - np.percentile(over_um, 30), 25 / image.lateral_um)
    return rpe - np.clip(excess_um, 0, 35)


def _trace(band, score, max_slope, stiffness):
    """The depths of the path with the highest mean of `score - stiffness * slope**2`."""
    rows, slope = score.shape[1], band.axial_um / band.lateral_um
    path = best_path(score, int(np.clip(round(max_slope / slope), 1, rows)), stiffness * slope**2)
    # The top of the parabola through three scores places the path between rows.
    three_rows = np.clip(path[:, None] + np.arange(-1, 2)[:, None], 0, rows - 1)
    above, at, below = np.take_along_axis(score, three_rows, axis=1).swapaxes(0, 1)
    shift = (below - above) / np.maximum(2 * (2 * at - above - below), 1e-6)
    return band.depths_um[path, 0] + band.axial_um * np.clip(shift, -0.5, 0.5)
