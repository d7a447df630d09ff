"""The signs that `real_tissue` paints, and on which its hazard hangs.

`Listed` has three signs from the AMD literature. `Unlisted` has two from a family of twelve kinds
that no score was written for. The seed draws their layer, their size, and whether they grow.
Models are developed on `DEVELOPMENT`, and reported on `HELD_OUT`.

A sign's strength is a standard score. Arrays are (B-scans, rows, A-scans).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.special import expit

PIXEL_UM = 10.0
# The middle of each layer: over the RPE or, for the choroid, under Bruch's membrane.
LAYERS_UM = {"choroid": -80, "photoreceptors": 35, "outer nuclear": 90, "inner retina": 165}


@dataclass(frozen=True)
class Canvas:
    """A scan being painted, with the vitreous at 0 and the RPE at 1.

    `place` is each column's position in the eye in mm, as (2, B-scans, A-scans). `rng` repeats its
    draws at each visit of an eye, so that a sign stays where it is.
    """

    grey: np.ndarray
    over_bm_um: np.ndarray
    over_rpe_um: np.ndarray
    place: np.ndarray
    rng: np.random.Generator

    def fill(self, share, level):
        self.grey[...] += np.clip(share, 0, 1) * (level - self.grey)

    def field(self, size_mm):
        return smooth_noise(self.rng, self.place, size_mm)

    def over(self, layer):
        """The height over a layer's middle, in µm."""
        return (self.over_bm_um if layer == "choroid" else self.over_rpe_um) - LAYERS_UM[layer]

    def tissue(self):
        """1 from the ILM down, so that nothing is painted in the foveal pit."""
        return np.maximum.accumulate(self.grey, axis=1) > 0.25


def smooth_noise(rng, place, size_mm):
    """Of about unit variance, as (B-scans, 1, A-scans)."""
    knots = rng.normal(0, 1.15, (48, 48))
    return ndimage.map_coordinates(knots, 24 + 2 * place / size_mm, mode="mirror")[:, None]


def spot(place, centre, radius_mm):
    return np.exp(-np.square(place - centre[:, None, None]).sum(axis=0) / radius_mm**2)[:, None]


def between(height, low, high):
    """How much of each pixel lies between two heights."""
    inside = np.minimum(height + PIXEL_UM / 2, high) - np.maximum(height - PIXEL_UM / 2, low)
    return np.maximum(inside, 0) / PIXEL_UM


class Listed:
    """Bright spots, lost photoreceptors, and lit choroid."""

    weights, grows = (0.7, 0.7, 0.5), (True, True, True)

    def paint(self, canvas, strengths):
        spots, lost, lit = strengths
        patches = expit(3 * (canvas.field(1.2) + 0.6 * lost - 0.7))
        canvas.fill(0.6 * patches * between(canvas.over_rpe_um, 12, 52), 0.3)
        streaks = expit(4 * (canvas.field(0.35) + 0.4 * lit - 1.4))
        canvas.grey[...] *= 1 + 0.55 * streaks * between(canvas.over_bm_um, -400, -10)
        for appears_at in np.log(np.arange(1, 161) / 14) / 0.8:
            centre, over_um = canvas.rng.normal(0, 0.9, 2), canvas.rng.uniform(55, 130)
            if (shown := np.clip(4 * (spots - appears_at), 0, 1)) > 0:
                near = spot(canvas.place, centre, 0.06)
                canvas.fill(
                    1.5 * shown * near * between(canvas.over_rpe_um - over_um, -14, 14), 0.95
                )


@dataclass(frozen=True)
class Sign:
    kind: Callable
    layer: str
    size: float
    grows: bool

    def __str__(self):
        return f"{'growing' if self.grows else 'still'} {self.kind.__name__} in the {self.layer}"

    @property
    def level(self):
        """A grey that stands out from the layer."""
        return 0.05 if self.layer == "photoreceptors" else 0.85

    def band(self, canvas):
        return between(canvas.over(self.layer), -30, 30) * canvas.tissue()

    def scatter(self, canvas, strength, shape):
        """Lesions, more of them with the strength. `shape(x_um, z_um)` gives (share, level)s."""
        height, tissue = canvas.over(self.layer), canvas.tissue()
        for appears_at in np.log(np.arange(1, 201) / 36) / 0.7:
            (across, along), lift = canvas.rng.uniform(-1.9, 1.9, 2), canvas.rng.normal(0, 8)
            if (shown := np.clip(4 * (strength - appears_at), 0, 1)) > 0:
                y_mm, x_mm = canvas.place[0] - across, canvas.place[1] - along
                bscan, ascan = np.nonzero((abs(y_mm) < 0.16) & (abs(x_mm) < 0.35))
                x_um, z_um = 1000 * x_mm[bscan, ascan, None], height[bscan, :, ascan] - lift
                grey = canvas.grey[bscan, :, ascan]
                for share, level in shape(x_um / self.size, z_um / self.size):
                    grey += np.clip(share, 0, 1) * shown * tissue[bscan, :, ascan] * (level - grey)
                canvas.grey[bscan, :, ascan] = grey

    def shift(self, canvas, down_um):
        """Move the tissue along each A-scan."""
        bscans, rows, ascans = np.indices(canvas.grey.shape, sparse=True)
        places = np.broadcast_arrays(bscans, rows - down_um / PIXEL_UM, ascans)
        canvas.grey[...] = ndimage.map_coordinates(canvas.grey, places, order=1, mode="nearest")


def _amount(strength):
    return expit(strength - 0.5)


def cavities(sign, canvas, strength):
    sign.scatter(canvas, strength, lambda x, z: [(3 - 3 * np.hypot(x / 100, z / 26), 0.0)])


def plates(sign, canvas, strength):
    sign.scatter(canvas, strength, lambda x, z: [(between(z, -6, 6) * (abs(x) < 170), sign.level)])


def slants(sign, canvas, strength):
    sign.scatter(
        canvas, strength, lambda x, z: [(between(z - x / 3, -8, 8) * (abs(x) < 130), sign.level)]
    )


def grain(sign, canvas, strength):
    knots = canvas.rng.normal(0, 1.3, (24, 40, 128))
    across, along = canvas.place[:, :, None] + 3
    places = np.broadcast_arrays(
        4 * across, 20 + canvas.over(sign.layer) / 12, 18 * along / sign.size
    )
    noise = ndimage.map_coordinates(knots, places, order=1, mode="mirror")
    canvas.grey[...] += 0.25 * _amount(strength) * noise * sign.band(canvas)


def ripples(sign, canvas, strength):
    wave = np.sin(canvas.place[1, :, None] * 2 * np.pi / (0.3 * sign.size) + canvas.field(2.0))
    sign.shift(
        canvas, 22 * _amount(strength) * wave * np.exp(-((canvas.over(sign.layer) / 40) ** 2))
    )


def haze(sign, canvas, strength):
    canvas.fill(0.6 * _amount(strength) * sign.band(canvas), sign.level)


def pillars(sign, canvas, strength):
    sign.scatter(
        canvas, strength, lambda x, z: [(between(z, -42, 42) * (1.6 - abs(x) / 35), sign.level)]
    )


def rings(sign, canvas, strength):
    def shape(x, z):
        radius = np.hypot(x / 130, z / 32)
        return [(5 - 5 * radius, 0.8), (3.2 - 5 * radius, 0.1)]

    sign.scatter(canvas, strength, shape)


def bars(sign, canvas, strength):
    wave = np.sin(canvas.place[1, :, None] * 2 * np.pi / (0.22 * sign.size) + canvas.field(1.5))
    canvas.grey[...] += 0.28 * _amount(strength) * wave * sign.band(canvas)


def laminae(sign, canvas, strength):
    wave = np.sin(canvas.over(sign.layer) * 2 * np.pi / (36 * sign.size) + canvas.field(3.0))
    canvas.grey[...] += 0.28 * _amount(strength) * wave * sign.band(canvas)


def shadows(sign, canvas, strength):
    patches = expit(4 * (canvas.field(0.7 * sign.size) + 0.6 * strength - 0.8))
    canvas.fill(0.8 * patches * sign.band(canvas), 0.0)


def sheen(sign, canvas, strength):
    patches = expit(4 * (canvas.field(1.5 * sign.size) + 0.6 * strength - 0.8))
    canvas.fill(
        0.6 * patches * between(canvas.over(sign.layer), -9, 9) * canvas.tissue(), sign.level
    )


DEVELOPMENT = (cavities, grain, plates, ripples, slants, haze)
HELD_OUT = (pillars, laminae, rings, shadows, bars, sheen)


class Unlisted:
    """Three seeds in a row use each of six `kinds` once."""

    weights = (0.8, 0.8)

    def __init__(self, kinds, seed):
        rng, pair = np.random.default_rng([seed, kinds is HELD_OUT]), 2 * (seed % 3)
        layers = rng.choice([*LAYERS_UM], 2, replace=False)
        self.signs = [
            Sign(kind, str(layer), rng.uniform(0.8, 1.25), rng.random() < 0.5)
            for kind, layer in zip(kinds[pair : pair + 2], layers, strict=True)
        ]
        self.grows = [sign.grows for sign in self.signs]

    def paint(self, canvas, strengths):
        for sign, strength in zip(self.signs, strengths, strict=True):
            sign.kind(sign, canvas, strength)
