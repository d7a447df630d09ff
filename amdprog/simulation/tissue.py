"""The stack of bright and dark bands under each A-scan of a simulated eye."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from amdprog.simulation.anatomy import Array
from amdprog.simulation.eye import SimulatedEye

_BRUCH_UM = 5.0
_RPE_UM = 22.0


@dataclass(frozen=True)
class Tissue:
    """Heights are in µm over Bruch's membrane. `bands` has each one's top and brightness, from
    the ILM down."""

    bands: list[tuple[Array, Array | float]]
    ilm_um: Array
    ellipsoid_um: Array
    rpe_um: Array
    drusen_um: Array
    lesions: NDArray[np.bool_]


def tissue_at(eye: SimulatedEye, month: float, x: Array, y: Array) -> Tissue:
    fibres, inner, outer_nuclear = eye.anatomy.thickness_um(x, y)
    lost, sunk = eye.atrophy.cover(x, y, month - eye.atrophy_month)
    drusen = eye.drusen.elevation_um(x, y, month) * np.maximum(1 - 2 * sunk, 0)
    sheet = eye.signs.double_layer_um(x, y, month) * (1 - lost)
    deposits = eye.signs.deposit_cover(x, y)
    core = eye.signs.dark_cores * np.clip(drusen / 30 - 0.5, 0, 1)
    detachment, fluid, swelling = eye.exudation.thickness_um(x, y, month - eye.conversion_month)
    loss = eye.ellipsoid_zone_loss(month) * np.exp(-((np.hypot(x, y) / 2.5) ** 2))
    loss = np.maximum(loss, np.minimum(drusen / 160, 0.8))
    # The retina over a druse thins, so its surface rises less than the RPE.
    outer_nuclear = outer_nuclear * (1 - 0.2 * loss) * np.exp(-drusen / 170 - 2 * sunk)
    outer_nuclear += swelling / 2 + 50 * lost
    inner = inner * np.exp(-drusen / 700) + swelling / 2
    rpe = _RPE_UM * (1 - 0.7 * lost)

    upwards: list[tuple[Array | float, Array | float]] = [
        (_BRUCH_UM, 0.68),
        (sheet, 0.36),
        (drusen + detachment, 0.38 - 0.2 * core),
        (rpe, 0.82 - 0.3 * lost),
        (fluid, 0.04),
        (22.0 * (1 - lost), 0.42 + 0.36 * deposits),  # outer segments
        (14.0 * (1 - lost), (0.76 - 0.45 * loss) * (1 - 0.3 * deposits)),  # ellipsoid zone
        (16.0 * (1 - lost), 0.22 + 0.3 * deposits),
        (5.0 * (1 - lost), 0.40),  # external limiting membrane
        (outer_nuclear, 0.15),
        (0.20 * inner, 0.41),  # outer plexiform
        (0.24 * inner, 0.22),  # inner nuclear
        (0.26 * inner, 0.44),  # inner plexiform
        (0.30 * inner, 0.32),  # ganglion cells
        (fibres, 0.68),
    ]
    # More light reaches the choroid where the RPE is lost.
    top, lit = np.zeros_like(x), 1 + 0.5 * lost
    bands: list[tuple[Array, Array | float]] = [
        (top - eye.anatomy.choroid_um, 0.3 * lit),
        (top, 0.46 * lit),
    ]
    for thickness, brightness in upwards:
        top = top + thickness
        bands.append((top, brightness))
    rpe_base = _BRUCH_UM + sheet + drusen + detachment
    return Tissue(
        bands=bands[::-1],
        ilm_um=top,
        ellipsoid_um=rpe_base + rpe + fluid + 36 * (1 - lost),
        rpe_um=rpe_base + rpe / 2,
        drusen_um=drusen,
        lesions=(drusen > 30) | (fluid > 10),
    )
