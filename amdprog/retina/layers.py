"""Layer segmentation: what a small network sees in each pixel, and then a search for paths.

`weights/layers.md` says how the network was trained.

A network gives the evidence for each surface, and a path search makes the surface continuous.
The network's columns are wide, so each surface is then moved a little, onto the image's own edge.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.special import expit

from amdprog.retina import shipped
from amdprog.retina.image import ScaledImage, Volume, at_ascans, best_path, smooth
from amdprog.retina.lesions import Lesions
from amdprog.scans.scan import Scan, Surface

ROW_UM, COLUMN_UM = 4.0, 44.0
ROWS_PER_CELL = 4
# The network halves its cells three times.
_BLOCK = 8

Network = Callable[[NDArray[np.float32]], list[NDArray[np.float32]]]
SHIPPED: Network = partial(shipped.run, "layers")

Surfaces = NDArray[np.float32]
"""(ILM, RPE or BM; B-scans; columns)."""

# Costs are in the units of the evidence's scores.
_MAX_DOUBT = 10.0
_STEP_COST, _MAX_STEP = 0.2, 5
_MAX_TIE_COST = 3.0
# BM is the stiffest surface, so its evidence counts least against the cost of a step.
_WEIGHTS = np.array([1, 1, 0.4], np.float32)[:, None, None, None]


@dataclass(frozen=True)
class Evidence:
    """The network's answer, in cells of about 16 × 44 µm.

    Attributes:
        image: What the network was shown.
        scores: (ILM, RPE or BM; B-scans; cells; columns). The log of the chance that the surface
            lies in the cell, less that of the column's likeliest cell.
        depths_um: The same axes. Exactly where the surface lies, if it is in the cell.
        disc, inverted: (B-scans, columns). The chance that the column is on the optic disc, and
            that it is upside down.
    """

    image: ScaledImage
    scores: NDArray[np.float32]
    depths_um: NDArray[np.float32]
    disc: Surface
    inverted: Surface

    @classmethod
    def of(cls, image: ScaledImage, network: Network = SHIPPED, *, second: bool = False) -> Self:
        """A `second` look is at the mirror image, in larger cells, so that it errs elsewhere."""
        zoom, step = (1.25, -1) if second else (1.0, 1)
        _, rows, columns = image.values.shape
        image = image.resized(
            _whole_blocks(rows * image.axial_um / (zoom * ROW_UM), _BLOCK * ROWS_PER_CELL),
            _whole_blocks(columns * image.lateral_um / (zoom * COLUMN_UM), _BLOCK),
        )
        # One B-scan at a time is as quick, and needs little memory.
        answers = [network(bscan[None, None, :, ::step]) for bscan in normalised(image.values)]
        scores, offsets, kinds = (
            np.stack([part[0, ..., ::step] for part in parts], axis=1)
            for parts in zip(*answers, strict=True)
        )
        scores -= scores.max(axis=2, keepdims=True)
        centres_um = image.depths_um.reshape(-1, ROWS_PER_CELL).mean(axis=1, keepdims=True)
        offsets *= ROWS_PER_CELL * image.axial_um
        offsets += centres_um
        return cls(image, scores, offsets, *expit(kinds))


def normalised(images: Volume) -> Volume:
    """Each B-scan from 0 in its background to 1 in its brightest layer."""
    ranked = np.sort(images[:, ::3, ::3].reshape(len(images), -1), axis=1)
    # Pure black may be padding, which is darker than the scanner's noise.
    black = np.minimum((ranked <= 0).sum(axis=1), ranked.shape[1] // 2)
    dark = ranked[np.arange(len(images)), black + (ranked.shape[1] - black) // 8]
    span = np.maximum(ranked[:, int(0.99 * ranked.shape[1])] - dark, 4)
    return np.asarray(np.clip((images - dark[:, None, None]) / span[:, None, None], -0.2, 1.5))


def _whole_blocks(size: float, block: int) -> int:
    return block * max(round(size / block), 1)


def trace(evidence: Evidence, bscan_um: float | None) -> Surfaces:
    """Each surface's depths in µm. Without `bscan_um`, every B-scan is traced by itself."""
    scores = np.maximum(evidence.scores, -_MAX_DOUBT)
    cells = _best_paths(scores)
    if bscan_um and scores.shape[1] > 2:
        cells = _tied(scores, cells, (20 + bscan_um / 5) / evidence.image.axial_um / ROWS_PER_CELL)

    near = np.clip(cells[:, :, None] + np.arange(-1, 2)[:, None], 0, scores.shape[2] - 1)
    chances = np.exp(np.take_along_axis(scores, near, axis=2))
    depths = np.take_along_axis(evidence.depths_um, near, axis=2)
    ilm, rpe, bm = np.average(depths, axis=2, weights=chances)
    # A surface that shows clearly lies between the centres of two cells.
    pair = chances[2, :, 1] + chances[2, :, ::2].max(axis=1)
    support = np.minimum(pair / np.exp(scores[2]).sum(axis=1), 1)
    return np.stack([ilm, rpe, _bridged(bm, support, evidence)])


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
    lateral_um = evidence.image.lateral_um
    trust = weights = (support * (1 - evidence.disc)) ** 3
    # Ever more supple curves, each of which ignores whatever lies far from the last.
    for length_um in (900, 700, 500, 350):
        curve = smooth(bm, length_um / lateral_um, weights)
        weights = trust / (1 + ((bm - curve) / 15) ** 2)
    # Where the network has no doubt, BM may bend sharply, as it does in a myopic eye.
    weights = np.maximum(weights, trust**12)
    return smooth(curve + weights * (bm - curve), 110 / lateral_um)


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
    depths = trace(evidence, scan.spacing.bscan_um if scan.is_raster else None)
    ilm, rpe, bm = (at_ascans(depth, evidence.image.ascans, image.ascans) for depth in depths)
    fine = replace(image, values=normalised(image.values))
    ilm, rpe, bm = _exact_ilm(fine, ilm), _exact_rpe(fine, rpe, bm), _exact_bm(fine, bm)
    rpe = np.minimum(rpe, bm)
    ilm = np.minimum(ilm, rpe)

    _, rows, width = scan.pixels.shape
    ascans = np.arange(width)
    surfaces = (at_ascans(depth, image.ascans, ascans) / image.axial_um for depth in (ilm, rpe, bm))
    return Segmentation(
        Layers(*(np.clip(surface, 0, rows - 1) for surface in surfaces)),
        at_ascans(evidence.disc, evidence.image.ascans, image.ascans),
        at_ascans(evidence.inverted, evidence.image.ascans, image.ascans),
        Lesions.none(scan.pixels.shape),
    )


def _exact_ilm(image: ScaledImage, guide: Surface) -> Surface:
    band = image.band(guide, -30, 30).blurred(axial_um=2, lateral_um=15)
    step = band.mean(0, 10) - band.mean(-10, 0)
    offset = band.trace(step - _straying(band, 30), max_slope=0.3, stiffness=0.5)
    return smooth(guide + offset, 20 / image.lateral_um)


def _exact_rpe(image: ScaledImage, guide: Surface, bm: Surface) -> Surface:
    """The network's wide columns cut the tops off small drusen, so over those the RPE may rise.

    Elsewhere it may not, or it would climb to the bright band above it.
    """
    band = image.band(guide, -40, 35).blurred(axial_um=2, lateral_um=15)
    lift_um = bm - guide - np.median(bm - guide)
    free = np.clip((lift_um[:, None] - 8) / 6, 0, 1).astype(np.float32) * (band.depths_um < 0)
    cost = free * _straying(band, 150) + (1 - free) * _straying(band, 25)
    offset = band.trace(band.mean(-14, 14) - cost, max_slope=0.8, stiffness=0.6)
    return smooth(guide + offset, 20 / image.lateral_um)


def _exact_bm(image: ScaledImage, guide: Surface) -> Surface:
    band = image.band(guide, -25, 25).blurred(axial_um=2, lateral_um=40)
    step = band.mean(-7, 0) - band.mean(0, 8)
    offset = band.trace(step - _straying(band, 35), max_slope=0.2, stiffness=10)
    return smooth(guide + offset, 150 / image.lateral_um)


def _straying(band: ScaledImage, reach_um: float) -> Volume:
    """The cost of leaving the network's surface. At `reach_um` it outweighs any edge."""
    return np.asarray((band.depths_um / reach_um) ** 2, np.float32)


def second_estimate(image: ScaledImage, network: Network = SHIPPED) -> Surfaces:
    """Depths in µm at the image's columns, from a second look at each B-scan by itself."""
    evidence = Evidence.of(image, network, second=True)
    depths = trace(evidence, None)
    return np.stack([at_ascans(depth, evidence.image.ascans, image.ascans) for depth in depths])
