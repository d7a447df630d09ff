"""Lesions painted into real dry B-scans.

The graded B-scans have few plain detachments, and no atrophy or thickened retina without fluid.
Dry changes are painted with the same tools as wet ones, so that traces of painting tell nothing.
Pictures are straightened, with `MARGIN`; heights and positions are in their pixels.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage

from amdprog.retina.signs import AXIAL_UM, CENTRE_ROW, LATERAL_UM, Picture

Curve = NDArray[np.float64]
"""One value for each A-scan."""
Painter = Callable[[Picture, Curve, Generator], Picture]
"""Takes a picture and the row of its RPE."""

MARGIN = 32
"""Rows kept above and below the network's window, for painting and augmentation to draw on."""


def find_rpe(picture: Picture) -> Curve:
    """Roughly, the bright band near the centre line that has darker tissue under it."""
    smooth = ndimage.gaussian_filter(picture, (1, 2))
    rows = np.arange(-5, 22) + MARGIN + CENTRE_ROW
    best = rows[(smooth[rows] - 0.4 * smooth[rows + 3]).argmax(axis=0)]
    return np.asarray(ndimage.gaussian_filter1d(ndimage.median_filter(best, 21).astype(float), 3))


def serous_detachment(picture: Picture, rpe: Curve, rng: Generator) -> Picture:
    radius_um = rng.uniform(500, 2800)
    height = _dome(len(rpe), radius_um, rng) * rng.uniform(90, 250 + radius_um / 12) / AXIAL_UM
    floor = ndimage.gaussian_filter1d(ndimage.maximum_filter1d(rpe, 31), 10) + rng.uniform(0.5, 2.5)
    return _lift(picture, floor, height, _fluid(picture, rng), squeeze=rng.uniform(0, 0.2))


def subretinal_fluid(picture: Picture, rpe: Curve, rng: Generator) -> Picture:
    height_um = _log_uniform(35, 220, rng)
    height = _dome(len(rpe), rng.uniform(300, 700 + 5 * height_um), rng) * height_um / AXIAL_UM
    floor = rpe - rng.uniform(1.5, 3)
    return _lift(picture, floor, height, _fluid(picture, rng), squeeze=rng.uniform(0, 0.3))


def cysts(picture: Picture, rpe: Curve, rng: Generator) -> Picture:
    swelling = _dome(len(rpe), rng.uniform(700, 1600), rng)
    picture = _stretch(picture, rpe - 5, 1 + rng.uniform(0.15, 0.7) * swelling)
    ilm = (ndimage.gaussian_filter(picture, 1.5) > 0.25).argmax(axis=0)
    rows, columns = np.indices(picture.shape)
    fluid = _fluid(picture, rng)
    for column in rng.choice(len(rpe), rng.integers(3, 9), p=swelling**3 / (swelling**3).sum()):
        thickness = np.clip(rpe[column] - ilm[column], 20, 60)
        row = rpe[column] - rng.uniform(0.4, 0.68) * thickness
        half_height = rng.uniform(0.08, 0.2) * thickness
        half_width = rng.uniform(50, 160) / LATERAL_UM
        reach = np.hypot((rows - row) / half_height, (columns - column) / half_width)
        picture = picture + np.clip(4 * (1.1 - reach), 0, 1) * (fluid - picture)
    return picture


def drusen(picture: Picture, rpe: Curve, rng: Generator) -> Picture:
    radii_um = [_log_uniform(100, 650, rng) for _ in range(rng.integers(2, 13))]
    mounds = [_dome(len(rpe), r, rng, spread=1.6) * r * rng.uniform(0.15, 0.35) for r in radii_um]
    height = np.linalg.norm(mounds, 4, axis=0) / AXIAL_UM
    # The RPE and photoreceptors fade in patches, and the deposit darkens with depth.
    under_rpe = np.arange(len(picture))[:, None] - rpe
    wear = np.minimum(height / 8, 1) * (rng.uniform(0, 0.5) + 0.15 * _grain(rpe.shape, 2, rng))
    worn = picture - wear * np.exp(-(((under_rpe + 3) / 4) ** 2)) * (picture - 0.3).clip(0)
    shade = np.exp(-(under_rpe + height).clip(0) / rng.uniform(25, 100))
    deposit = rng.uniform(0.32, 0.65) * shade * (1 + 0.1 * _grain(picture.shape, 0.7, rng))
    lifted = _lift(worn, rpe + 1.5, height, deposit, squeeze=rng.uniform(0.4, 0.9))
    return _foci(lifted, rpe - height, (height + 0.01) ** 2, rng)


def atrophy(picture: Picture, rpe: Curve, rng: Generator) -> Picture:
    """The outer retina and the RPE are lost, and more light reaches the choroid."""
    domes = [_dome(len(rpe), _log_uniform(200, 2000, rng), rng, spread=1.5) for _ in range(2)]
    patch = np.minimum(4 * sum(domes), 1)
    rows = np.arange(len(picture))[:, None]
    above = np.clip(rpe + rng.uniform(0, 1.5) + 0.7 * _grain(rpe.shape, 1.5, rng) - rows, 0, 1)
    # The inner retina sags smoothly over the patch's sharp edge.
    inner = np.clip((rpe - rows) / 18, 0, 1)
    sag = patch + inner * (ndimage.gaussian_filter1d(patch, 7) - patch)
    sunken = _read_rows(picture, rows - sag * rng.uniform(60, 120) / AXIAL_UM)
    streaks = (1 + 0.4 * _grain(rpe.shape, 1, rng)).clip(0)
    bare = _read_rows(picture, rows + patch * rng.uniform(1, 4))
    lit = bare + patch * streaks * rng.uniform(0.4, 1.8) * bare * (0.95 - bare).clip(0)
    return _foci(above * sunken + (1 - above) * lit, rpe + 4, patch * (1 - patch) + 0.01, rng)


def thickening(picture: Picture, rpe: Curve, rng: Generator) -> Picture:
    """A retina drawn up without fluid, as by an epiretinal membrane."""
    pull = _dome(len(rpe), rng.uniform(1000, 3000), rng, spread=0.4) ** 2
    return _stretch(picture, rpe - 5, 1 + rng.uniform(0.2, 1.0) * pull)


def outer_retina_unseen(picture: Picture, rpe: Curve, rng: Generator) -> Picture:
    """Only the choroid or the retina's surface is left, as when the eye drifts out of the frame."""
    under_rpe = np.arange(len(picture))[:, None] - ndimage.gaussian_filter1d(rpe, 30)
    under_rpe += rng.normal(0, 4) * np.linspace(-1, 1, len(rpe))
    surface, choroid = under_rpe < -rng.uniform(20, 45), under_rpe > rng.uniform(6, 40)
    kept = (surface, choroid, surface | choroid)[rng.integers(3)]
    return np.asarray(picture * kept + rng.uniform(0, 0.02) * rng.random(picture.shape))


def cysts_over_drusen(picture: Picture, rpe: Curve, rng: Generator) -> Picture:
    """Fluid counts, whatever dry changes lie beside it."""
    return drusen(cysts(picture, rpe, rng), rpe, rng)


WET: tuple[Painter, ...] = (*2 * (serous_detachment, subretinal_fluid), cysts, cysts_over_drusen)
DRY: tuple[Painter, ...] = (*3 * (drusen,), *2 * (atrophy,), thickening)


def _log_uniform(low: float, high: float, rng: Generator) -> float:
    return float(low * (high / low) ** rng.uniform())


def _dome(columns: int, radius_um: float, rng: Generator, spread: float = 1.0) -> Curve:
    """A mound of height 1, within `spread` mm of the middle."""
    x_um = (np.arange(columns) - columns / 2) * LATERAL_UM - 1000 * rng.uniform(-spread, spread)
    return np.asarray(np.maximum(1 - (x_um / radius_um) ** 2, 0) ** rng.uniform(0.7, 1.5))


def _grain(shape: tuple[int, ...], size: float, rng: Generator) -> Curve:
    """Smooth noise of unit variance."""
    noise = ndimage.gaussian_filter(rng.normal(size=shape), size)
    return np.asarray(noise / noise.std())


def _foci(picture: Picture, rpe: Curve, odds: Curve, rng: Generator) -> Picture:
    """Up to five hyper-reflective foci over the RPE, each with its shadow."""
    rows, columns = np.indices(picture.shape, sparse=True)
    for column in rng.choice(len(rpe), rng.integers(6), p=odds / odds.sum()):
        down = (rows - rpe[column] + rng.uniform(3, 14)) / rng.uniform(1.2, 3.5)
        beside = np.exp(-(((columns - column) / rng.uniform(0.7, 2.2)) ** 2))
        picture = picture * (1 - rng.uniform(0, 0.45) * beside * (down > 1))
        picture = picture + beside * np.exp(-(down**2)) * (rng.uniform(0.8, 1.2) - picture)
    return picture


def _fluid(picture: Picture, rng: Generator) -> Curve:
    return rng.normal(rng.uniform(0, 0.13), rng.uniform(0.005, 0.03), picture.shape).clip(0)


def _lift(picture: Picture, floor: Curve, height: Curve, fill: Curve, squeeze: float) -> Picture:
    """Raise all above `floor` and fill the gap. The retina absorbs `squeeze` of the rise."""
    rows = np.arange(len(picture))[:, None]
    over_roof = floor - height - rows
    absorbed = np.minimum(squeeze * height, 12) * np.clip((over_roof - 5) / 20, 0, 1)
    raised = _read_rows(picture, rows + height - absorbed)
    above, below = np.clip(over_roof + 0.5, 0, 1), np.clip(rows - floor + 0.5, 0, 1)
    return np.asarray(above * raised + below * picture + (1 - above - below) * fill)


def _stretch(picture: Picture, floor: Curve, factor: Curve) -> Picture:
    rows = np.arange(len(picture))[:, None]
    return _read_rows(picture, np.where(rows < floor, floor - (floor - rows) / factor, rows))


def _read_rows(picture: Picture, rows: Curve) -> Picture:
    columns = np.broadcast_to(np.arange(picture.shape[1]), picture.shape)
    return np.asarray(ndimage.map_coordinates(picture, [rows, columns], order=1))
