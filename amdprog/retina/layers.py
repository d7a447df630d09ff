"""Segmentation of layers and lesions, from the network's `Evidence`.

A path search makes each surface continuous, and BM is bridged where it does not show.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.special import expit

from amdprog.retina.evidence import COLUMNS_PER_CELL, SHIPPED, Evidence, Network, normalised
from amdprog.retina.image import ScaledImage, at_ascans, best_path, smooth
from amdprog.retina.lesions import INTRARETINAL, SUBRETINAL, Lesions
from amdprog.retina.resample import averaging
from amdprog.scans.scan import Scan, Surface

Surfaces = NDArray[np.float32]
"""(ILM, RPE or BM; B-scans; columns)."""

# Costs are in the units of the evidence's scores.
_MAX_DOUBT = 10.0
_STEP_COST, _MAX_STEP = 0.2, 5
_MAX_TIE_COST = 3.0
# BM is the stiffest surface, so its evidence counts least against the cost of a step.
_WEIGHTS = np.array([1, 1, 0.4], np.float32)[:, None, None, None]
# A B-scan has fluid only if the network is sure of enough of it. The nuclear layers of a dry eye
# can look like a cyst, so of cysts it must be surer. Subretinal fluid must lie on the RPE.
_SURE_OF_CYST, _SURE_OF_SUBRETINAL, _MIN_SURE_UM2 = 0.97, 0.8, 500
_ON_RPE_UM = 35
# Then a pixel is fluid from this chance on.
_LIKELY = 0.4
_SURE_OF_ATROPHY = 0.9
# A shadow also dims the RPE. So the choroid must be this much brighter than in the rest of the
# B-scan, if enough is left to compare with.
_LIT, _MOST_OF_A_BSCAN = 1.3, 0.7


def trace(evidence: Evidence, bscan_um: float | None) -> Surfaces:
    """Each surface's depths in µm. Without `bscan_um`, every B-scan is traced by itself."""
    scores = np.maximum(evidence.scores, -_MAX_DOUBT)
    cells = _best_paths(scores)
    if bscan_um and scores.shape[1] > 2:
        cells = _tied(scores, cells, (20 + bscan_um / 5) / evidence.cell_um)

    near = np.clip(cells[:, :, None] + np.arange(-1, 2)[:, None], 0, scores.shape[2] - 1)
    chances = np.exp(np.take_along_axis(scores, near, axis=2))
    # A surface that shows clearly lies between the centres of two cells.
    pair = chances[2, :, 1] + chances[2, :, ::2].max(axis=1)
    support = np.minimum(pair / np.exp(scores[2]).sum(axis=1), 1)
    near, chances, support = (
        part.repeat(COLUMNS_PER_CELL, -1) for part in (near, chances, support)
    )
    places = near + 0.5 + np.take_along_axis(evidence.offsets, near, axis=2)
    depths_um = np.average(places, axis=2, weights=chances) * evidence.cell_um
    ilm, rpe, bm = depths_um.astype(np.float32)
    return np.stack([ilm, rpe, _bridged(bm, support, evidence)]) + evidence.tops_um[:, None]


def _best_paths(scores: NDArray[np.float32]) -> NDArray[np.intp]:
    stacked = (scores * _WEIGHTS).reshape(-1, *scores.shape[2:])
    return best_path(stacked, _MAX_STEP, _STEP_COST).reshape(3, scores.shape[1], -1)


def _tied(scores: NDArray[np.float32], cells: NDArray[np.intp], slack: float) -> NDArray[np.intp]:
    """Search again where a B-scan is unlike both neighbours, now at a cost for straying from them.

    They are compared by the distances between surfaces, because the eye moves in depth. The cost
    has a limit, so clear evidence of a lesion in a single B-scan wins.
    """
    anchors = cells[[1, 0, 0]]
    expected = anchors + ndimage.median_filter(cells - anchors, (1, 3, 1), mode="mirror")
    odd = (np.abs(cells - expected) > slack).any(axis=(0, 2))
    if odd.any():
        strays = np.abs(np.arange(scores.shape[2])[:, None] - expected[:, odd, None]) / slack
        costs = np.clip(strays - 1, 0, _MAX_TIE_COST).astype(np.float32)
        cells = cells.copy()
        cells[:, odd] = _best_paths(scores[:, odd] - costs)
    return cells


def _bridged(bm: Surface, support: Surface, evidence: Evidence) -> Surface:
    """BM as a smooth curve, which runs on from where it shows to where it does not.

    `support` is the share of each column's evidence that lies at `bm`.
    """
    lateral_um = evidence.column_um
    # The network can be fairly sure of a wrong BM, so only where it has no doubt does it count.
    trust = weights = (support * (1 - evidence.disc)) ** 9
    # Ever more supple curves, each of which ignores whatever lies far from the last. What lies
    # above is ignored sooner, because the underside of a low detachment looks like BM.
    for length_um in (1500, 1000, 600, 350, 250):
        curve = smooth(bm, length_um / lateral_um, weights)
        weights = trust / (1 + ((bm - curve) / np.where(bm < curve, 6, 40)) ** 2)
    return smooth(curve + weights * (bm - curve), 150 / lateral_um)


NAMES = ("ilm", "rpe", "bm")


@dataclass(frozen=True)
class Layers:
    """Three surfaces without NaN, in the order of the scan's pixels.

    Attributes:
        ilm: The inner limiting membrane, where the retina begins.
        rpe: The middle of the retinal pigment epithelium, which drusen lift.
        bm: Bruch's membrane, which stays beneath them.
    """

    ilm: Surface
    rpe: Surface
    bm: Surface


@dataclass(frozen=True)
class Segmentation:
    """`disc` and `inverted` are those of `Evidence`, at the columns of the image that was given."""

    layers: Layers
    disc: Surface
    inverted: Surface
    lesions: Lesions


def segment(scan: Scan, image: ScaledImage, network: Network = SHIPPED) -> Segmentation:
    """Any image gets three ordered surfaces. Whether they lie on a retina is for `quality`."""
    evidence = Evidence.of(image, network)
    _, rows, width = scan.pixels.shape
    ilm, rpe, bm = trace(evidence, scan.spacing.bscan_um if scan.is_raster else None)
    rpe = np.minimum(rpe, bm)
    ilm = np.minimum(ilm, rpe)
    *depths_um, atrophy = (
        at_ascans(values, evidence.ascans, np.arange(width))
        for values in (ilm, rpe, bm, _atrophy(evidence, image, bm))
    )
    return Segmentation(
        Layers(*(np.clip(depth / image.axial_um, 0, rows - 1) for depth in depths_um)),
        at_ascans(evidence.disc, evidence.ascans, image.ascans),
        at_ascans(evidence.inverted, evidence.ascans, image.ascans),
        Lesions(_fluid(evidence, rpe, scan), atrophy > 0.5),
    )


def _atrophy(evidence: Evidence, image: ScaledImage, bm_um: Surface) -> Surface:
    """Its chance, in each lit stretch of a B-scan of which the network is somewhere sure."""
    sure = evidence.atrophy > _SURE_OF_ATROPHY
    kept = ndimage.binary_propagation(sure, np.ones((1, 3)), mask=evidence.atrophy > 0.5)
    for index in np.flatnonzero(kept.any(axis=1) & (kept.mean(axis=1) < _MOST_OF_A_BSCAN)):
        bscan = replace(image, values=normalised(image.values[index, None]))
        floor_um = at_ascans(bm_um[index, None], evidence.ascans, image.ascans)
        (light,) = at_ascans(bscan.mean_along(floor_um, 15, 200), image.ascans, evidence.ascans)
        usual = np.median(light[~kept[index]])
        for stretch in ndimage.find_objects(ndimage.label(kept[index])[0]):
            kept[index][stretch] = light[stretch].mean() >= _LIT * usual
    return np.asarray(evidence.atrophy * kept)


def _fluid(evidence: Evidence, rpe_um: Surface, scan: Scan) -> NDArray[np.uint8]:
    """On the scan's own grid."""
    fluid, (_, rows, width) = np.zeros(scan.pixels.shape, np.uint8), scan.pixels.shape
    row_um, count = evidence.cell_um / 2, evidence.fluid.shape[2]
    for index in np.flatnonzero(evidence.fluid.max(axis=(0, 2, 3)) > 0):
        chances, top_um = expit(evidence.fluid[:, index]), evidence.tops_um[index]
        on_rpe = top_um + row_um * (np.arange(count)[:, None] + 0.5) > rpe_um[index] - _ON_RPE_UM
        sure = (chances[0] > _SURE_OF_CYST) | (on_rpe & (chances[1] > _SURE_OF_SUBRETINAL))
        if sure.sum() * row_um * evidence.column_um >= _MIN_SURE_UM2:
            places = (np.arange(rows) * scan.spacing.axial_um - top_um) / row_um - 0.5
            down = averaging((places,), np.ones(1), (count,))
            across = (at_ascans(one, evidence.ascans, np.arange(width)) for one in chances)
            cysts, subretinal = (down @ one for one in across)
            kinds = np.where(cysts > subretinal, INTRARETINAL, SUBRETINAL)
            fluid[index] = kinds * (cysts + subretinal > _LIKELY)
    return fluid


def second_estimate(image: ScaledImage, network: Network = SHIPPED) -> Surfaces:
    """Depths in µm at the image's columns, from a second look at each B-scan by itself."""
    evidence = Evidence.of(image, network, second=True)
    depths = trace(evidence, None)
    return np.stack([at_ascans(depth, evidence.ascans, image.ascans) for depth in depths])
