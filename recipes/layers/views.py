"""A B-scan as some other eye, scanner and export might show it."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from amdprog.retina.evidence import COLUMN_UM, ROW_UM, normalised
from amdprog.retina.image import at_ascans
from amdprog.retina.resample import resizing
from recipes.layers.bscans import UNKNOWN, BScan
from recipes.layers.chance import GRAIN, MOTTLE, log_uniform, ramp, texture, wave
from recipes.layers.lesions import LESIONS, SWELLINGS, read, read_labels


def view(
    rng: np.random.Generator, source: BScan, shape: tuple[int, int], disease: float, as_it_is: float
):
    """The network's input, its surfaces, its fluid, and each column's disc, inversion and atrophy.

    `disease` scales the chance of each painted lesion. `as_it_is` is the chance that the scanner
    stays the same.
    """
    lesions = [paint for paint, chance in LESIONS if rng.random() < disease * chance]
    headroom_um = 150 * any(paint in SWELLINGS for paint in lesions)
    bscan = _cut(rng, source, *shape, headroom_um)
    unknown = np.isnan(bscan.surfaces)
    if unknown.mean(axis=1).max() < 0.35:
        bscan.surfaces = np.stack([_filled(surface) for surface in bscan.surfaces])
        for paint in lesions:
            paint(rng, bscan)
        bscan.surfaces[unknown] = np.nan

    image, surfaces = bscan.image, bscan.surfaces
    if rng.random() >= as_it_is:
        image = _bordered(rng, _scanned(rng, image, _filled(surfaces[0])), surfaces)
    image, fluid = normalised(255 * image[None])[0], bscan.fluid

    if rng.random() < 0.03 and np.isfinite(surfaces[0]).any():
        # The scan ends within the retina, and the window goes on. What is cut off lies at the cut.
        row = max(int((np.nanmedian(surfaces[0]) + rng.uniform(60, 320)) / ROW_UM), 0)
        image[row:], fluid[row:], surfaces = 0, 0, np.minimum(surfaces, ROW_UM * row)
        bscan.atrophy = np.full(shape[1], np.nan)
    kinds = np.stack([bscan.disc, np.zeros(shape[1]), bscan.atrophy])
    if rng.random() < 0.025:
        image, surfaces = image[::-1], np.full_like(surfaces, np.nan)
        fluid, kinds[::2], kinds[1] = np.full_like(fluid, UNKNOWN), np.nan, 1
    return image, surfaces, fluid, kinds


def _filled(surface):
    known = np.flatnonzero(np.isfinite(surface))
    if not len(known):
        return np.zeros_like(surface)
    return np.float32(np.interp(np.arange(len(surface)), known, surface[known]))


def _cut(rng, source, rows, columns, headroom_um):
    """A piece that is mirrored, stretched, tilted and bent."""
    width = source.image.shape[1]
    step = min(log_uniform(rng, 0.55, 1.4), (width - 1) / columns)
    places = rng.uniform(0, width - 1 - step * columns + 1e-6) + step * np.arange(columns)
    places = places[:: rng.choice([-1, 1])]
    picked = np.rint(places).astype(int)
    # A wrong spacing must give a wrong thickness, which the verdict can then refuse.
    zoom = log_uniform(rng, 0.37, 2.4) if rng.random() < 0.1 else log_uniform(rng, 0.78, 1.35)
    surfaces = at_ascans(source.surfaces, np.arange(width), places) * zoom
    image = at_ascans(source.image.astype(np.float32), np.arange(width), places)

    x_mm = (np.arange(columns) - columns / 2) * COLUMN_UM / 1000
    shift_um = rng.normal(0, 45) * x_mm + rng.normal(-8, 12) * x_mm**2
    shift_um += rng.uniform(0, 14 if rng.random() < 0.85 else 40) * wave(rng, x_mm, 2.5)
    shift_um *= rng.choice([0.3, 1, 2], p=[0.35, 0.5, 0.15])
    brightest_um = ROW_UM * zoom * np.median(image.argmax(axis=0)) + np.zeros(columns)
    bm = _filled(surfaces[2]) if np.isfinite(surfaces[2]).any() else brightest_um
    highest_um = min(420 * zoom + headroom_um, 0.78 * rows * ROW_UM)
    level_um = rng.uniform(highest_um, max(rows * ROW_UM - 150, highest_um))
    if rng.random() < 0.05:
        level_um = rng.uniform(150, rows * ROW_UM + 100)
    shift_um = np.float32(shift_um + level_um - np.mean(bm + shift_um))

    image[[0, -1]] = np.percentile(image[::4, ::4], 10) * rng.integers(2)
    depths_um = ROW_UM * np.arange(rows, dtype=np.float32)[:, None]
    sources_um = (depths_um - shift_um) / zoom
    image, fluid = read(image, sources_um), read_labels(source.fluid[:, picked], sources_um)
    return BScan(image, surfaces + shift_um, fluid, source.disc[picked], source.atrophy[picked])


def _scanned(rng, image, ilm):
    """Shadows, a dim side, haze, blur, the display's curve and noise."""
    rows, columns = image.shape
    x, depths_um = np.arange(columns), ROW_UM * np.arange(rows, dtype=np.float32)[:, None]
    image = np.maximum(image, 0)
    if rng.random() < 0.5:
        vessels = rng.uniform(0.2, 0.8) * ramp(wave(rng, x, 4) - 1.5, 0.8)
        image *= 1 - vessels * ramp(depths_um - ilm - 50, 40)
    if rng.random() < 0.4:
        image *= 1 - rng.uniform(0, 0.7) * ramp(wave(rng, x, log_uniform(rng, 30, 200)) - 0.5, 2)
    if rng.random() < 0.3:
        image = gaussian_filter1d(image, rng.uniform(0.5, 1.8), axis=0)
    image = image ** log_uniform(rng, 0.6, 1.6)
    image *= np.exp(rng.normal(0, 0.25) * np.clip((depths_um - ilm.mean()) / 400, -1, 1.5))

    noise = log_uniform(rng, 0.005, 0.09) * np.ones_like(image)
    if rng.random() < 0.35:
        # The noise floor is highest at the top, where it can be as bright as the inner retina.
        floor = rng.uniform(0.05, 0.42) * np.exp(-depths_um / log_uniform(rng, 500, 5000))
        floor = floor * (1 + 0.08 * wave(rng, depths_um, 30)[:, None])
        if rng.random() < 0.5:
            floor = floor * (1 - rng.uniform(0, 0.6) * ramp(depths_um - ilm, 10))
        image = np.sqrt(np.sqrt(np.square(np.square(image)) + floor**4))
        noise += rng.uniform(0, 0.25) * floor**2 / (image + 0.01)
    if rng.random() < 0.1:
        floaters = ramp(texture(rng, image.shape, MOTTLE) + wave(rng, x, 20) - 3, 1)
        image += rng.uniform(0.1, 0.7) * floaters * (depths_um < ilm - 20)
    if rng.random() < 0.35:
        # Without averaging, speckle is strong wherever there is tissue.
        noise += rng.uniform(0.04, 0.17) * np.minimum(image / rng.uniform(0.1, 0.6), 1)
    image += noise * texture(rng, image.shape, GRAIN if rng.random() < 0.6 else (0.3, 0.3))
    if rng.random() < 0.12:
        # A-scans that lie twice as far apart as the network's columns.
        image = (image[:, ::2] + image[:, 1::2]) / 2 @ resizing(columns // 2, columns).T
    return np.clip(image + rng.uniform(-0.08, 0.2), 0, rng.uniform(0.9, 1.6))


def _bordered(rng, image, surfaces):
    """An export fills what it has no data for with black or white, at times with a bright rim."""
    rows, columns = image.shape
    depths_um, x = ROW_UM * np.arange(rows)[:, None], np.linspace(-1, 1, columns)
    for surface, side, clear_um in ((surfaces[0], -1, 15), (surfaces[2], 1, 50)):
        if rng.random() < 0.2 and np.isfinite(surface).any():
            slope_um = rng.normal(0, 80) * x
            edge_um = side * (np.nanmax(side * (surface - slope_um)) + clear_um) + slope_um
            beyond_um = side * (depths_um - edge_um) - rng.uniform(0, 250)
            white = rng.uniform(1, 1.6)
            image[beyond_um > 0] = white * (rng.random() < 0.35)
            if rng.random() < 0.4:
                image[np.abs(beyond_um) < rng.uniform(2, 10)] = white * rng.uniform(0.3, 1)
    if rng.random() < 0.05:
        image[:, rng.choice([0, -1])] = rng.uniform(0, 1.5)
    return image
