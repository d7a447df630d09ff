"""Self-training: the network labels the graded B-scans, and learns from the labels that hold."""

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d

from amdprog.retina.image import ScaledImage, at_ascans
from amdprog.retina.layers import Network, second_estimate, segment
from amdprog.scans.scan import Scan
from recipes.layers.bscans import HEALTHY_GAP_UM, BScan, labelled

MAX_DISAGREEMENT_UM = 16.0
MIN_AGREED = 0.6


def self_labelled(scan: Scan, grade: str, network: Network) -> list[BScan]:
    """A surface is kept where two estimates agree, if they do in most of the B-scan."""
    image, ascans = ScaledImage.of(scan), np.arange(scan.pixels.shape[2])
    found, axial_um = segment(scan, image, network), scan.spacing.axial_um
    rows = np.stack([found.layers.ilm, found.layers.rpe, found.layers.bm])
    second_um = at_ascans(second_estimate(image, network)[:, 0], image.ascans, ascans)[:, None]
    agreed = minimum_filter1d(np.abs(rows * axial_um - second_um) < MAX_DISAGREEMENT_UM, 9)
    agreed &= agreed.mean(axis=2, keepdims=True) > MIN_AGREED
    if grade == "normal":
        rows[1], agreed[1] = rows[2] - HEALTHY_GAP_UM / axial_um, agreed[2]
    else:
        # Both estimates tend to cut under small drusen, so only a flat or a high RPE is kept.
        gap_um = (rows[2] - rows[1]) * axial_um
        agreed[1] &= (gap_um > 55) | (maximum_filter1d(gap_um, 61) < 24)

    # These B-scans are of the macula, so whatever looks like a disc in their middle is disease.
    middle = np.abs(ascans / len(ascans) - 0.5) < 0.3
    chance = at_ascans(found.disc, image.ascans, ascans)
    disc = np.select([middle | (chance < 0.1), chance > 0.8], [0, 1], np.nan)
    agreed[1:] &= chance < 0.5
    if not agreed[0].any():
        return []
    return labelled(scan, np.where(agreed, rows, np.nan), disc.astype(np.float32))
