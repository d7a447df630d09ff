"""Disease and the optic disc, painted into any B-scan whose surfaces are known."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from amdprog.retina.layers import ROW_UM
from recipes.layers.bscans import BScan
from recipes.layers.chance import BLOBS, MOTTLE, STREAKS, log_uniform, mound, ramp, texture, wave


def read(image, depths_um):
    """Each column at its own depths, interpolated linearly. The end rows go on for ever."""
    rows = np.clip(depths_um / ROW_UM, 0, len(image) - 1.001)
    above = rows.astype(np.int32)
    places = above * image.shape[1] + np.arange(image.shape[1], dtype=np.int32)
    upper, lower = image.take(places), image.take(places + image.shape[1])
    return upper + (rows - above.astype(np.float32)) * (lower - upper)


def _lift(bscan, cut_um, by_um, ilm_by_um, fill=0.0):
    """Raise what lies above a cut, and fill the gap. A negative lift removes tissue instead."""
    depths, top_um = bscan.depths_um, bscan.surfaces[0] - ilm_by_um
    share = np.clip((depths - top_um) / np.maximum(cut_um - np.maximum(by_um, 0) - top_um, 8), 0, 1)
    lifted = read(bscan.image, depths + ilm_by_um + share * (by_um - ilm_by_um))
    above, below = ramp(cut_um - np.maximum(by_um, 0) - depths, 6), ramp(depths - cut_um, 6)
    bscan.image = above * lifted + below * bscan.image + (1 - above - below) * fill
    bscan.surfaces[0] = top_um


def _material(rng, bscan, grey):
    blur = MOTTLE if rng.random() < 0.6 else BLOBS
    return grey * (1 + rng.uniform(0, 0.22) * texture(rng, bscan.image.shape, blur))


def _patch(rng, bscan, narrowest_um, widest_um):
    centre_um = rng.uniform(0.1, 0.9) * bscan.x_um[-1]
    radius_um = log_uniform(rng, narrowest_um, widest_um) / 2
    return mound(bscan.x_um, centre_um, radius_um, rng.uniform(0.6, 1.8))


def _scale_below(bscan, depth_um, gain):
    bscan.image *= 1 + ramp(bscan.depths_um - depth_um, 12) * np.float32(gain - 1)


def _raise_rpe(rng, bscan, height_um, grey, ilm_um):
    bm, fill = bscan.surfaces[2], _material(rng, bscan, grey)
    # Light dies away inside a tall lesion, until nothing shows of Bruch's membrane.
    reach_um = log_uniform(rng, 50, 2500)
    fill *= np.exp(np.clip(bm - height_um - bscan.depths_um, -900, 0) / reach_um)
    # Just under a raised RPE there can be a bright sheet of new vessels.
    if rng.random() < 0.25:
        sheet_um = rng.uniform(10, 70) * np.exp(0.4 * wave(rng, bscan.x_um, 300))
        under = ramp(sheet_um + bm - height_um - bscan.depths_um, 25)
        fill = np.maximum(fill, under * _material(rng, bscan, rng.uniform(0.35, 0.65)))
    membrane_um = rng.uniform(2, 10) if rng.random() < 0.6 else rng.uniform(-4, 1)
    _lift(bscan, bm - membrane_um, height_um, ilm_um, fill)
    _scale_below(bscan, bm - 10, np.exp(-height_um / reach_um))
    bscan.surfaces[1] -= height_um


def drusen(rng, bscan: BScan):
    """From a few small ones to a confluent sheet under which the RPE never comes down."""
    height_um = np.zeros_like(bscan.x_um)
    largest_um = log_uniform(rng, 120, 700)
    for _ in range(rng.integers(1, 4500 / largest_um)):
        radius_um = log_uniform(rng, 45, largest_um)
        shape = mound(bscan.x_um, rng.uniform(0, bscan.x_um[-1]), radius_um, rng.uniform(0.7, 1.6))
        height_um = np.hypot(height_um, shape * (12 + radius_um * rng.uniform(0.08, 0.4)))
    if rng.random() < 0.4:
        height_um += rng.uniform(10, 50) * _patch(rng, bscan, 1500, 5000) ** 0.5
    # Small drusen can be nearly as bright as the RPE.
    usual = np.median(read(bscan.image, bscan.surfaces[1:2]))
    grey = usual * rng.uniform(0.4, 1) * (1 + 0.15 * wave(rng, bscan.x_um, 200))
    ilm_um = rng.uniform(0, 0.6) * gaussian_filter1d(height_um, 10)
    _raise_rpe(rng, bscan, height_um, grey / (1 + height_um / 400), ilm_um)
    if rng.random() < 0.6:
        _blur_outer_bands(rng, bscan, np.minimum(height_um / 25, 1), usual)


def _blur_outer_bands(rng, bscan, where, rpe_grey):
    """Over drusen the RPE and the photoreceptors can merge into one mottled band."""
    over_um = bscan.surfaces[1] - bscan.depths_um
    band = ramp(over_um + 14, 10) * ramp(rng.uniform(15, 45) - over_um, 14)
    mottled = 1 + rng.uniform(0.04, 0.16) * texture(rng, bscan.image.shape, MOTTLE)
    merged = rpe_grey * rng.uniform(0.7, 0.95) * mottled
    bscan.image += rng.uniform(0.3, 0.9) * where * band * (merged - bscan.image)


def detachment(rng, bscan: BScan):
    shape = _patch(rng, bscan, 900, 6000)
    shape *= np.exp(rng.uniform(0, 0.25) * rng.integers(2) * wave(rng, bscan.x_um, 400))
    shape *= np.exp(rng.uniform(0, 0.07) * rng.integers(2) * wave(rng, bscan.x_um, 90))
    height_um = shape * min(log_uniform(rng, 60, 560), 0.45 * np.ptp(bscan.x_um[shape > 0]))
    # A low shoulder can run on far beside the dome, even out of the B-scan.
    if rng.random() < 0.35:
        height_um = np.hypot(height_um, rng.uniform(30, 120) * _patch(rng, bscan, 3000, 9000))
    grey = rng.uniform(0.02, 0.2) if rng.random() < 0.45 else rng.uniform(0.3, 0.75)
    _raise_rpe(rng, bscan, height_um, grey, rng.uniform(0.6, 1) * height_um)


def fluid(rng, bscan: BScan):
    """Under the retina: clear, or as bright as a scar."""
    clear = rng.random() < 0.65
    height_um = log_uniform(rng, 25 if clear else 70, 260) * _patch(rng, bscan, 600, 4000)
    fill = _material(rng, bscan, rng.uniform(0.02, 0.2) if clear else rng.uniform(0.45, 0.95))
    rpe = bscan.surfaces[1]
    _lift(bscan, rpe - rng.uniform(11, 18), height_um, rng.uniform(0.7, 1) * height_um, fill)
    _scale_below(bscan, rpe - 20, np.exp(-height_um / (2000 if clear else rng.uniform(200, 900))))


def oedema(rng, bscan: BScan):
    shape = _patch(rng, bscan, 1000, 5000)
    _lift(bscan, bscan.surfaces[1] - 65, 0, rng.uniform(20, 280) * shape)
    ilm, rpe, _ = bscan.surfaces
    room = ramp(bscan.depths_um - ilm - rng.uniform(20, 70), 10)
    room *= ramp(rpe - 60 - bscan.depths_um, 30)
    tall = texture(rng, bscan.image.shape, (16, 3))
    bscan.image *= 1 - 0.88 * room * ramp(tall + rng.uniform(0, 3) * shape - 2.2, 0.3)


def atrophy(rng, bscan: BScan):
    """The RPE and the photoreceptors are gone, and the choroid under them is lit up."""
    lost = np.minimum(_patch(rng, bscan, 300, 4500) * rng.uniform(1.2, 5), 1)
    ilm, rpe, bm = bscan.surfaces.copy()
    lost_um = lost * np.minimum(bm - rpe + rng.uniform(30, 120), 0.6 * (bm - ilm))
    sunk_um = rng.uniform(0.5, 1) * gaussian_filter1d(lost_um, rng.uniform(3, 12), mode="nearest")
    _lift(bscan, bm - rng.uniform(4, 11), -lost_um, -sunk_um)
    bscan.surfaces[1] = np.minimum(rpe + lost_um, np.maximum(bm - 7, rpe))
    glow = rng.uniform(0.1, 0.5) * (1 + 0.3 * texture(rng, bscan.image.shape, STREAKS))
    below_um = np.maximum(bscan.depths_um - bm, 0)
    glow *= lost * np.minimum(below_um / 25, 1) * np.exp(-below_um / rng.uniform(200, 600))
    bscan.image += glow * (rng.uniform(0, 0.6) + rng.uniform(1, 3) * np.minimum(bscan.image, 0.5))


def thin_choroid(rng, bscan: BScan):
    """In a myopic eye, bright sclera begins close under the RPE, and its edge looks like BM."""
    depth_um = log_uniform(rng, 25, 140) * np.exp(0.35 * wave(rng, bscan.x_um, 1200))
    below_um = bscan.depths_um - bscan.surfaces[2] - depth_um
    grey = rng.uniform(0.55, 1.05) * np.exp(-np.maximum(below_um, 0) / rng.uniform(180, 600))
    sclera = grey * (1 + rng.uniform(0, 0.08) * texture(rng, bscan.image.shape, MOTTLE))
    bscan.image += ramp(below_um, rng.uniform(10, 35)) * (sclera - bscan.image)


def hole(rng, bscan: BScan):
    """The ILM's label bridges it."""
    inside = np.minimum(8 * _patch(rng, bscan, 200, 1200), 1)
    bscan.image *= 1 - inside * ramp(bscan.surfaces[1] - 16 - bscan.depths_um, 8)
    _scale_below(bscan, bscan.surfaces[1] - 16, 1 + rng.uniform(0, 0.5) * inside)


def foci(rng, bscan: BScan):
    ilm, rpe, _ = bscan.surfaces
    room = (bscan.depths_um > ilm + 40) & (bscan.depths_um < rpe)
    spots = texture(rng, bscan.image.shape, (3, 1.2)) + _patch(rng, bscan, 500, 4000)
    bscan.image += room * ramp(spots - rng.uniform(2.4, 3.2), 0.5) * (1 - bscan.image)


def membrane(rng, bscan: BScan):
    """On the retina, or floating in the vitreous."""
    ilm = bscan.surfaces[0]
    course_um = np.polyval(np.polyfit(bscan.x_um, ilm, 2), bscan.x_um).astype(np.float32)
    course_um += rng.uniform(0, 50) * wave(rng, bscan.x_um, 1500) - log_uniform(rng, 15, 350)
    line = ramp(rng.uniform(2, 8) - np.abs(bscan.depths_um - np.minimum(course_um, ilm + 4)), 6)
    grey = log_uniform(rng, 0.2, 1) * (1 + 0.2 * wave(rng, bscan.x_um, 300))
    bscan.image = np.maximum(bscan.image, line * grey)


def disc(rng, bscan: BScan):
    """The nerve fibres thicken towards it. It has a cup or a swelling, and no outer retina."""
    x_um, shape = bscan.x_um, bscan.image.shape
    radius_um = rng.uniform(400, 1000)
    centre_um = x_um[-1] * (rng.random() if rng.random() < 0.6 else int(rng.integers(2)))
    outside_um = np.abs(x_um - centre_um) - radius_um
    fibres_um = rng.uniform(10, 150) * np.exp(-np.maximum(outside_um, 0) / rng.uniform(300, 1000))
    grey = _material(rng, bscan, rng.uniform(0.6, 1.05))
    _lift(bscan, bscan.surfaces[0] + 8, fibres_um, fibres_um, grey)

    cup_um = radius_um * rng.uniform(0.4, 1.1)
    cup = mound(x_um, centre_um + rng.normal(0, 0.15 * radius_um), cup_um, rng.uniform(1, 2.5))
    inside = ramp(-outside_um, 100)
    bscan.surfaces[0] += inside * (rng.uniform(-120, 600) * cup + 12 * wave(rng, x_um, 200))
    below_um = bscan.depths_um - bscan.surfaces[0]
    fading = np.exp(np.minimum(rng.uniform(0, 80) - below_um, 0) / rng.uniform(100, 450))
    vessels = 1 - rng.uniform(0.2, 0.8) * ramp(wave(rng, x_um, 130) - 0.4, 1) * ramp(below_um, 150)
    nerve = grey * ramp(below_um, 8) * fading * vessels * (1 + 0.12 * texture(rng, shape, BLOBS))
    # The layers end aslant, and the outer ones last.
    slant_um = rng.uniform(0, 1) * np.clip(bscan.surfaces[2] - bscan.depths_um, 0, 300)
    bscan.image += ramp(slant_um - outside_um, 100) * (nerve - bscan.image)
    bscan.surfaces[1:, outside_um < 0] = np.nan
    bscan.disc = np.where(outside_um < 0, 1, bscan.disc)


# In the order of painting, each with its chance.
LESIONS = (
    (thin_choroid, 0.15),
    (drusen, 0.45),
    (atrophy, 0.22),
    (detachment, 0.3),
    (fluid, 0.2),
    (oedema, 0.12),
    (hole, 0.03),
    (foci, 0.12),
    (membrane, 0.18),
    (disc, 0.14),
)
