"""Finding the ILM, the RPE and Bruch's membrane.

A network gives the evidence for each surface, and a path search makes the surface continuous.
The network's columns are wide, so each surface is then moved a little, onto the image's own edge.
"""

from dataclasses import dataclass, replace

import numpy as np

from amdprog.retina.image import ScaledImage, Volume, at_ascans, smooth
from amdprog.retina.layer_network import SHIPPED, Evidence, Network, Surfaces, normalised, trace
from amdprog.scans.scan import Scan, Surface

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
