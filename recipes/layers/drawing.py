"""Healthy retinas whose every band has a random thickness and brightness.

The simulator draws one kind of eye on one scanner. These vary more than real ones do, so that the
network must rely on the order of the bands.
"""

import numpy as np

from amdprog.retina.evidence import COLUMN_UM, ROW_UM
from recipes.layers.bscans import BScan
from recipes.layers.chance import BLOBS, MOTTLE, log_uniform, ramp, texture, wave

SHAPE = 300, 380
BM_UM = 650.0


def drawn(rng: np.random.Generator) -> BScan:
    x_um = COLUMN_UM * (np.arange(SHAPE[1]) - SHAPE[1] / 2)
    height_um = BM_UM - ROW_UM * np.arange(SHAPE[0], dtype=np.float32)[:, None]
    blur_um, unevenness = rng.uniform(4, 13), rng.uniform(0, 0.13)
    bands = _bands(rng, x_um)

    image, top_um = _choroid(rng, -height_um), np.zeros(SHAPE[1], np.float32)
    for thickness_um, grey in [*bands, (0, 0)]:
        grey = grey * (1 + unevenness * wave(rng, x_um, log_uniform(rng, 100, 1500)))
        image += ramp(height_um - top_um, blur_um) * (grey - image)
        top_um = np.float32(top_um + thickness_um)
    image *= 1 + rng.uniform(0, 0.12) * texture(rng, SHAPE, MOTTLE)

    heights_um = np.broadcast_arrays(top_um, bands[0][0] / 2, 0)
    surfaces = np.float32(BM_UM - np.stack(heights_um))
    disc, atrophy = np.zeros((2, SHAPE[1]), np.float32)
    return BScan(image.astype(np.float16), surfaces, np.zeros(SHAPE, np.int8), disc, atrophy)


def _bands(rng, x_um):
    """Each band's thickness and grey, from the RPE up."""
    between = rng.uniform

    def varied(low_um, high_um, spread=0.1):
        return between(low_um, high_um) * np.exp(spread * wave(rng, x_um, 1500))

    pit = np.exp(-(((x_um - rng.normal(0, 500)) / between(300, 750)) ** 2))
    pit *= rng.choice([0, between(0, 1), between(0.85, 1)])
    inner_um = varied(90, 200, 0.15) * (1 - 0.97 * pit)
    fibres_um = np.minimum(log_uniform(rng, 8, 70) * np.exp(0.6 * wave(rng, x_um, 3000)), 170)
    # The display's curve decides how bright the inner layers are beside the RPE.
    plexiform = between(0.35, 0.8)
    nuclear = plexiform * between(0.25, 0.75)
    # Few scanners part the RPE from the photoreceptors' tips, which may be the brighter.
    tips = rng.random() < 0.65
    intact = ramp(wave(rng, x_um, 1200) + between(0, 4), 1)
    return [
        (varied(22, 36 if tips else 48, 0.05), between(0.8, 1.05)),
        (tips * varied(3, 12), between(0.4, 0.85)),
        (tips * varied(8, 16), 0.55 + intact * between(0, 0.6)),
        (varied(8, 26) * (1 + 0.5 * pit), between(0.1, 0.7)),
        (varied(10, 20), nuclear + intact * between(0.3, 0.85)),
        (varied(10, 20), nuclear * between(1, 1.3)),
        (varied(4, 8), nuclear + intact * between(0, 0.3)),
        (varied(35, 95) * (1 + between(0.3, 1) * pit), nuclear),
        (0.2 * inner_um, plexiform * between(0.8, 1.05)),
        (0.24 * inner_um, nuclear + between(0.1, 0.9) * (plexiform - nuclear)),
        (0.26 * inner_um, plexiform),
        (0.3 * inner_um, plexiform * between(0.7, 1)),
        (3 + fibres_um * (1 - pit), between(plexiform, 1.25)),
    ]


def _choroid(rng, below_um):
    below_um = np.maximum(below_um, 0)
    thickness_um = log_uniform(rng, 50, 420) * np.exp(0.2 * wave(rng, np.arange(SHAPE[1]), 100))
    inside = ramp(thickness_um - below_um, 40)
    lumens = ramp(texture(rng, SHAPE, BLOBS) - rng.uniform(-0.3, 0.8), 1) * ramp(below_um - 35, 40)
    grey = inside * (1 - rng.uniform(0, 0.75) * lumens) + (1 - inside) * rng.uniform(0.6, 1.3)
    fading = np.exp(-below_um / log_uniform(rng, 130, 600))
    return np.float32(rng.uniform(0.35, 0.85) * grey * fading)
