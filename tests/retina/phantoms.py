"""Retinas with known layers, so that cropping is tested apart from segmentation."""

from dataclasses import replace
from functools import cache

import numpy as np

from amdprog.retina.analysis import analyse
from amdprog.retina.fovea import Fovea
from amdprog.retina.layers import Layers
from amdprog.retina.maps import GreyLevels
from amdprog.scans.scan import Scan, Spacing
from amdprog.simulation.eye import draw_eye
from amdprog.simulation.imaging import COARSE, acquire


def simulated_scan(seed=0, protocol=COARSE):
    rng = np.random.default_rng(seed)
    return acquire(draw_eye(rng), 0, protocol, rng).scan


@cache
def simulated_retina():
    return analyse(simulated_scan())


def phantom(grey, shape=(41, 150, 101), steps_um=(100, 8, 40), fovea=None, bm_um=800):
    """A tilted retina 300 µm thick, whose levels are those of a crop.

    `grey` takes µm across from the fovea, µm below BM, and µm along from the fovea.
    """
    fovea = fovea or ((shape[0] - 1) / 2, (shape[2] - 1) / 2)
    b, row, a = np.ogrid[: shape[0], : shape[1], : shape[2]]
    across, along = (b - fovea[0]) * steps_um[0], (a - fovea[1]) * steps_um[2]
    bm = (bm_um + 0.02 * across - 0.03 * along) / steps_um[1]
    pixels = np.broadcast_to(grey(across, (row - bm) * steps_um[1], along), shape)
    bm = bm[:, 0].astype(np.float32)
    return replace(
        simulated_retina(),
        scan=Scan(np.rint(pixels).astype(np.uint8), Spacing(*np.roll(steps_um, -1))),
        layers=Layers(bm - 300 / steps_um[1], bm - 15 / steps_um[1], bm),
        fovea=Fovea(*fovea, found=True),
        levels=GreyLevels(16, 200),
        lost=np.zeros(shape[0], bool),
    )
