"""Simple scores for signs that the AMD literature ties to progression.

No real scan has checked them, so they are inputs for a regression, and never shown as measurements.
"""

import numpy as np
from scipy import ndimage

from amdprog.conversion.inputs.input import Input, InputSettings, ScanData
from amdprog.conversion.inputs.outer_retina import OuterRetina
from amdprog.evaluation.resampling import Floats

# In columns of about 47 µm.
_WIDER_THAN_A_SPOT, _WIDER_THAN_A_STREAK = 7, 15
_SPOT_CONTRAST = 0.25


def scores(outer: OuterRetina) -> dict[str, float]:
    """Higher is worse in each."""
    inner = outer.band(60, 170)
    spots = inner - ndimage.median_filter(inner, (1, 1, _WIDER_THAN_A_SPOT))
    ellipsoid, tips = outer.band(30, 55).mean(axis=1), outer.band(15, 25)
    choroid = outer.choroid[:, 1:11].mean(axis=1)
    streaks = choroid - ndimage.uniform_filter1d(choroid, _WIDER_THAN_A_STREAK)
    rise_um = outer.gap_um - np.percentile(outer.gap_um, 25)
    tall = np.clip(rise_um / 30 - 1, 0, 1)
    # An eye without tall drusen gets a usual core.
    cores = (np.sum(tall * outer.under_rpe) / tall.size + 0.005 * 0.5) / (tall.mean() + 0.005)
    return {
        "bright spots": np.sqrt(np.maximum(spots - _SPOT_CONTRAST, 0).mean()),
        "dim ellipsoid zone": -ellipsoid.mean(),
        "gaps in the ellipsoid zone": ellipsoid.std(),
        "subretinal deposits": np.percentile(tips, 90),
        "uneven RPE": outer.band(0, 0).std(),
        "dark drusen cores": -cores,
        "shallow rise of the RPE": np.mean((rise_um > 8) & (rise_um < 30)),
        "raised RPE": np.cbrt(np.maximum(rise_um, 0).mean()),
        "light in the choroid": choroid.mean(),
        "streaks of light in the choroid": streaks.std(),
    }


def _biomarkers(known: ScanData, design: InputSettings) -> Floats:
    return np.array([*scores(OuterRetina.of(known.crop, design)).values()])


BIOMARKERS = Input(
    label="Biomarker scores",
    sentence="ten scores of the outer retina and choroid, such as for bright spots, the ellipsoid "
    "zone, drusen cores and hypertransmission",
    vector=_biomarkers,
    rising=True,
)
