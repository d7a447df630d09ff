"""Self-training: the network labels the real B-scans, and learns from the labels that hold."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter, minimum_filter1d, uniform_filter1d

from amdprog.retina.evidence import Evidence, Network, normalised
from amdprog.retina.image import ScaledImage, at_ascans
from amdprog.retina.layers import segment, trace
from amdprog.retina.lesions import INTRARETINAL
from recipes.graded import Graded
from recipes.layers import edges
from recipes.layers.bscans import HEALTHY_GAP_UM, UNKNOWN, BScan, labelled

MAX_DISAGREEMENT_UM = 16.0
MIN_AGREED = 0.6
# As shares of the brightest layer.
DARK_CHOROID, LIT_CHOROID = 0.45, 0.6
# From the top of a druse's outline to the middle of its RPE.
OUTLINE_TO_RPE_UM = 4.0


def self_labelled(bscan: Graded, network: Network) -> list[BScan]:
    """A surface is kept where two estimates agree, if they do in most of the B-scan."""
    scan = bscan.read()
    image, ascans = ScaledImage.of(scan), np.arange(scan.pixels.shape[2])
    found, axial_um = segment(scan, image, network), scan.spacing.axial_um
    rows = np.concatenate([found.layers.ilm, found.layers.rpe, found.layers.bm])
    second = Evidence.of(image, network, second=True)
    second_um = at_ascans(trace(second, None)[:, 0], second.ascans, ascans)
    agreed = minimum_filter1d(np.abs(rows * axial_um - second_um) < MAX_DISAGREEMENT_UM, 9)
    agreed &= agreed.mean(axis=1, keepdims=True) > MIN_AGREED

    (chance,), (lost,) = at_ascans(second.atrophy, second.ascans, ascans), found.lesions.atrophy
    fine = replace(image, values=normalised(image.values))
    rows = _on_edges(fine, rows, with_drusen=bscan.label == "drusen" and not lost.any())
    choroid = uniform_filter1d(fine.mean_along(fine.from_scan(rows[2:]), 20, 140), 9)
    (light,) = at_ascans(choroid, image.ascans, ascans)
    absent = (light < DARK_CHOROID) | (~lost & (chance < 0.1)) | (bscan.label == "diabetic oedema")
    atrophy = np.select([absent, lost & (chance > 0.5) & (light > LIT_CHOROID)], [0, 1], np.nan)
    if bscan.label == "normal":
        rows[1], agreed[1], atrophy = rows[2] - HEALTHY_GAP_UM / axial_um, agreed[2], 0
    elif bscan.label != "drusen":
        # Both estimates tend to cut under a low lesion, so only a flat or a high RPE is kept.
        gap_um = (rows[2] - rows[1]) * axial_um
        agreed[1] &= (gap_um > 55) | (maximum_filter1d(gap_um, 61) < 26)
    if bscan.mask:
        raised = _over_drusen(bscan, rows[1])
        rows[1], agreed[1] = raised, agreed[1] | (raised < rows[1])

    # These B-scans are of the macula, so whatever looks like a disc in their middle is disease.
    middle = np.abs(ascans / len(ascans) - 0.5) < 0.3
    (chance,) = at_ascans(found.disc, image.ascans, ascans)
    disc = np.select([middle | (chance < 0.1), chance > 0.8], [0, 1], np.nan)
    agreed[1:] &= chance < 0.5
    fluid = bscan.fluid() if bscan.mask else _fluid(bscan, found)
    return labelled(scan, np.where(agreed, rows, np.nan), fluid=fluid, disc=disc, atrophy=atrophy)


def _on_edges(image, rows, *, with_drusen):
    ilm, rpe, bm = image.from_scan(rows)[:, None]
    rpe = edges.under_photoreceptors(image, rpe) if with_drusen else rpe
    depths_um = np.concatenate([edges.exact_ilm(image, ilm), rpe, edges.exact_bm(image, bm)])
    return at_ascans(depths_um, image.ascans, np.arange(rows.shape[1])) / image.axial_um


def _over_drusen(bscan: Graded, rpe):
    """The RPE, raised to the outlines of drusen wherever it cuts under them."""
    drusen = bscan.drusen()
    under_top = drusen.argmax(axis=0) + OUTLINE_TO_RPE_UM / bscan.spacing.axial_um
    return np.where(drusen.any(axis=0), np.minimum(rpe, under_top), rpe)


def _fluid(bscan: Graded, found):
    """What the grade says, and in neovascular eyes the pockets that were found."""
    (fluid,) = found.lesions.fluid.astype(np.int8)
    if bscan.label in ("normal", "drusen"):
        # Some of Kermany's B-scans with drusen show cysts too.
        doubted = bscan.label == "drusen" and bscan.source == "kermany"
        return np.where(doubted & (fluid == INTRARETINAL), UNKNOWN, 0)
    rows = np.arange(len(fluid))[:, None]
    retina = (rows > found.layers.ilm) & (rows < found.layers.rpe)
    return retina * np.where(minimum_filter(fluid, 3) > 0, fluid, UNKNOWN)
