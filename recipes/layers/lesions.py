"""Disease and the optic disc, painted into any B-scan whose surfaces are known."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from amdprog.retina.evidence import ROW_UM
from amdprog.retina.lesions import INTRARETINAL, SUBRETINAL
from recipes.layers.bscans import BScan
from recipes.layers.chance import BLOBS, MOTTLE, STREAKS, log_uniform, mound, ramp, texture, wave


def read(image, depths_um):
    """Each column at its own depths, interpolated linearly. The end rows go on for ever."""
    rows = np.clip(depths_um / ROW_UM, 0, len(image) - 1.001)
    above = rows.astype(np.int32)
    places = above * image.shape[1] + np.arange(image.shape[1], dtype=np.int32)
    upper, lower = image.take(places), image.take(places + image.shape[1])
    return upper + (rows - above.astype(np.float32)) * (lower - upper)


def read_labels(labels, depths_um):
    """The same, from the nearest row."""
    if not labels.any():
        return np.zeros(depths_um.shape, np.int8)
    rows = np.clip(depths_um / ROW_UM + 0.5, 0, len(labels) - 1).astype(np.int32)
    return np.take_along_axis(labels, rows, axis=0)


def _lift(bscan, cut_um, by_um, ilm_by_um, fill=0.0, label=0):
    """Raise what lies above a cut, and fill the gap. A negative lift removes tissue instead."""
    cut_um, by_um, ilm_by_um = np.float32(cut_um), np.float32(by_um), np.float32(ilm_by_um)
    depths, top_um = bscan.depths_um, bscan.surfaces[0] - ilm_by_um
    roof_um = cut_um - np.maximum(by_um, 0)
    share = np.clip((depths - top_um) / np.maximum(roof_um - top_um, 8), 0, 1)
    sources_um = depths + ilm_by_um + share * (by_um - ilm_by_um)
    above, below = ramp(roof_um - depths, 6), ramp(depths - cut_um, 6)
    lifted = read(bscan.image, sources_um)
    bscan.image = above * lifted + below * bscan.image + (1 - above - below) * fill
    if label or bscan.fluid.any():
        under = np.where(below > 0.5, bscan.fluid, np.int8(label))
        bscan.fluid = np.where(above >= 0.5, read_labels(bscan.fluid, sources_um), under)
    bscan.surfaces[0] = top_um


def _fill(bscan, share, grey, label):
    bscan.image += share * (grey - bscan.image)
    bscan.fluid[share > 0.5] = label


def _material(rng, bscan, grey):
    blur = MOTTLE if rng.random() < 0.6 else BLOBS
    return grey * (1 + rng.uniform(0, 0.22) * texture(rng, bscan.image.shape, blur))


def _patch(rng, bscan, narrowest_um, widest_um):
    centre_um = rng.uniform(0.1, 0.9) * bscan.x_um[-1]
    radius_um = log_uniform(rng, narrowest_um, widest_um) / 2
    return mound(bscan.x_um, centre_um, radius_um, rng.uniform(0.6, 1.8))


def _scale_below(bscan, depth_um, gain):
    bscan.image *= 1 + ramp(bscan.depths_um - depth_um, 12) * np.float32(gain - 1)


def _raise_rpe(rng, bscan, height_um, grey, ilm_um, thickest_floor_um=10):
    bm, fill = bscan.surfaces[2], _material(rng, bscan, grey)
    # Light dies away inside a tall lesion, until nothing shows of Bruch's membrane.
    reach_um = log_uniform(rng, 50, 2500)
    fill *= np.exp(np.clip(bm - height_um - bscan.depths_um, -900, 0) / reach_um)
    # Just under a raised RPE there can be a bright sheet of new vessels.
    if rng.random() < 0.25:
        sheet_um = rng.uniform(10, 70) * np.exp(0.4 * wave(rng, bscan.x_um, 300))
        under = ramp(sheet_um + bm - height_um - bscan.depths_um, 25)
        fill = np.maximum(fill, under * _material(rng, bscan, rng.uniform(0.35, 0.65)))
    membrane_um = rng.uniform(2, thickest_floor_um) if rng.random() < 0.6 else rng.uniform(-4, 1)
    _lift(bscan, bm - membrane_um, height_um, ilm_um, fill)
    _scale_below(bscan, bm - 10, np.exp(-height_um / reach_um))
    bscan.surfaces[1] -= height_um
    bscan.atrophy = np.where((height_um > 20) & (bscan.atrophy > 0), np.nan, bscan.atrophy)


def drusen(rng, bscan: BScan):
    """From a few small ones to a confluent sheet under which the RPE never comes down."""
    height_um = np.zeros_like(bscan.x_um)
    largest_um = log_uniform(rng, 90, 700)
    for _ in range(rng.integers(1, 2 + bscan.x_um[-1] * 1.3 / largest_um)):
        radius_um = log_uniform(rng, 40, largest_um)
        shape = mound(bscan.x_um, rng.uniform(0, bscan.x_um[-1]), radius_um, rng.uniform(0.7, 1.6))
        height_um = np.hypot(height_um, shape * (14 + radius_um * rng.uniform(0.08, 0.4)))
    if rng.random() < 0.4:
        ripples = np.exp(rng.uniform(0, 0.4) * wave(rng, bscan.x_um, 120))
        height_um += rng.uniform(10, 50) * _patch(rng, bscan, 1500, 5000) ** 0.5 * ripples
    # The photoreceptors shorten over drusen, so their bright band rises less than the RPE.
    nearby_um = gaussian_filter1d(height_um, 4)
    squeezed_um = rng.uniform(0, 30) * np.tanh(np.maximum(height_um - 0.4 * nearby_um, 0) / 25)
    _lift(bscan, bscan.surfaces[1] - rng.uniform(9, 15), -squeezed_um, 0)
    # Small drusen can be as bright as the RPE.
    usual = float(np.median(read(bscan.image, bscan.surfaces[1:2])))
    grey = usual * rng.uniform(0.45, 1.05) * (1 + 0.15 * wave(rng, bscan.x_um, 200))
    ilm_um = rng.uniform(0, 0.6) * gaussian_filter1d(height_um, 10)
    _raise_rpe(rng, bscan, height_um, grey / (1 + height_um / 400), ilm_um, thickest_floor_um=17)
    if rng.random() < 0.3:
        # The floor of a druse can outshine the RPE over it.
        floor = ramp(rng.uniform(5, 10) - np.abs(bscan.surfaces[2] - 9 - bscan.depths_um), 8)
        where = np.minimum(height_um / 20, 1) * ramp(wave(rng, bscan.x_um, 200) + 0.5, 1)
        bscan.image += floor * where * (usual * rng.uniform(0.9, 1.25) - bscan.image)
    if rng.random() < 0.65:
        where = np.minimum(np.maximum(height_um, nearby_um) / rng.uniform(8, 25), 1)
        _blur_outer_bands(rng, bscan, where, usual)
    # Light leaks through a thin RPE, which is not yet atrophy.
    if rng.random() < 0.25:
        leaks = ramp(wave(rng, bscan.x_um, 60), 2) * np.minimum(height_um / 40, 1)
        _scale_below(bscan, bscan.surfaces[2] + 10, 1 + rng.uniform(0.1, 0.6) * leaks)


def _blur_outer_bands(rng, bscan, where, rpe_grey):
    """Over drusen the RPE and the photoreceptors can merge into one mottled band."""
    over_um = bscan.surfaces[1] - bscan.depths_um
    band = ramp(over_um + rng.uniform(12, 30), 10) * ramp(rng.uniform(15, 35) - over_um, 14)
    mottled = 1 + rng.uniform(0.04, 0.16) * texture(rng, bscan.image.shape, MOTTLE)
    merged = rpe_grey * rng.uniform(0.7, 0.95) * mottled
    bscan.image += rng.uniform(0.3, 0.9) * where * band * (merged - bscan.image)


def detachment(rng, bscan: BScan):
    shape = _patch(rng, bscan, 900, 7000)
    shape *= np.exp(rng.uniform(0, 0.25) * rng.integers(2) * wave(rng, bscan.x_um, 400))
    shape *= np.exp(rng.uniform(0, 0.07) * rng.integers(2) * wave(rng, bscan.x_um, 90))
    height_um = shape * min(log_uniform(rng, 60, 560), 0.45 * np.ptp(bscan.x_um[shape > 0]))
    # A low shoulder can run on far beside the dome, even out of the B-scan.
    if rng.random() < 0.45:
        height_um = np.hypot(height_um, rng.uniform(30, 120) * _patch(rng, bscan, 3000, 9000))
    grey = rng.uniform(0.02, 0.2) if rng.random() < 0.45 else rng.uniform(0.3, 0.75)
    _raise_rpe(rng, bscan, height_um, grey, rng.uniform(0.6, 1) * height_um)


def fluid(rng, bscan: BScan):
    """Under the retina: clear, or as bright as a scar, which is not labelled as fluid."""
    clear, (_, rpe, bm) = rng.random() < 0.72, bscan.surfaces
    height_um = log_uniform(rng, 25 if clear else 60, 300) * _patch(rng, bscan, 400, 4000)
    if clear and np.ptp(bm - rpe) > 60 and rng.random() < 0.6:
        # The retina hangs from a raised RPE like a tent, and fluid fills the corners.
        tent_um = 1.3 * gaussian_filter1d(bm - rpe, rng.uniform(8, 25), mode="nearest")
        pooled_um = np.maximum(tent_um - (bm - rpe) - 12, 0)
        height_um = np.maximum(0.3 * height_um, pooled_um * (pooled_um.max() > 25))
    # The loose photoreceptors make a ragged roof.
    height_um *= np.exp(rng.uniform(0, 0.12) * wave(rng, bscan.x_um, 70))
    fill = _material(rng, bscan, _fluid_grey(rng, bscan) if clear else rng.uniform(0.45, 0.95))
    cut_um, ilm_um = rpe - rng.uniform(11, 18), gaussian_filter1d(height_um, 4)
    _lift(bscan, cut_um, height_um, rng.uniform(0.7, 1.2) * ilm_um, fill, SUBRETINAL * clear)
    if clear and rng.random() < 0.5:
        over_um = cut_um - height_um - bscan.depths_um
        band = ramp(over_um, 6) * ramp(rng.uniform(20, 60) - over_um, 15) * ramp(height_um - 20, 30)
        bscan.image += 0.8 * band * (_material(rng, bscan, rng.uniform(0.35, 0.8)) - bscan.image)
    _scale_below(bscan, rpe - 20, np.exp(-height_um / (2000 if clear else rng.uniform(200, 900))))


def _fluid_grey(rng, bscan):
    """From as dark as the vitreous to a little darker than the nuclear layers."""
    ilm, rpe, _ = bscan.surfaces
    vitreous = np.median(read(bscan.image, ilm[None] - 30))
    nuclear = np.median(read(bscan.image, rpe[None] - np.float32([[85], [100]])))
    return float(vitreous + rng.uniform(0, 0.9) ** 1.7 * max(nuclear - vitreous, 0))


def oedema(rng, bscan: BScan):
    """A swollen retina, mostly with cysts."""
    shape, grey = _patch(rng, bscan, 800, 5000), _fluid_grey(rng, bscan)
    swelling_um = log_uniform(rng, 30, 400)
    _lift(bscan, bscan.surfaces[1] - 65, 0, swelling_um * shape)
    if rng.random() < 0.75:
        _cysts(rng, bscan, shape, swelling_um, grey)


def _cysts(rng, bscan, where, swelling_um, grey):
    """Rounded, in the two nuclear layers, and with thin walls where they meet."""
    ilm, rpe, _ = bscan.surfaces
    room = ramp(bscan.depths_um - ilm - rng.uniform(15, 45), 8)
    room *= ramp(rpe - rng.uniform(45, 80) - bscan.depths_um, 12)
    wobble = 1 + rng.uniform(0.03, 0.15) * texture(rng, bscan.image.shape, BLOBS)
    nearest, second = np.full((2, *bscan.image.shape), 9, np.float32)
    chances = np.float64(where) ** 2 + 1e-9
    for column in rng.choice(len(where), int(log_uniform(rng, 1, 22)), p=chances / chances.sum()):
        tall_um = 12 + where[column] * swelling_um * log_uniform(rng, 0.08, 0.75)
        wide_um = max(tall_um * log_uniform(rng, 0.5, 4), 25)
        near = np.abs(bscan.x_um - bscan.x_um[column]) < 1.5 * wide_um
        level = rng.choice([0.36, 0.45, 0.62]) + rng.normal(0, 0.03)
        middle_um = np.float32(ilm + level * (rpe - ilm))[near]
        aside = (bscan.x_um[near] - bscan.x_um[column]) / wide_um
        reach = np.hypot(aside, (bscan.depths_um - middle_um) / tall_um)
        second[:, near] = np.minimum(second[:, near], np.maximum(nearest[:, near], reach))
        nearest[:, near] = np.minimum(nearest[:, near], reach)
    walls = ramp(second - nearest - rng.uniform(0, 0.3), 0.2)
    # Stretched tissue between cysts is brighter than the nuclear layers.
    rim = room * ramp(1.4 - nearest, 0.3) * rng.uniform(0, 0.8)
    bscan.image += rim * np.maximum(rng.uniform(0.3, 0.55) - bscan.image, 0)
    inside = room * walls * ramp(1 - nearest * wobble, rng.uniform(0.1, 0.3))
    _fill(bscan, inside, _material(rng, bscan, grey), INTRARETINAL)


def atrophy(rng, bscan: BScan):
    """The RPE and the photoreceptors are gone, and the choroid under them is lit up."""
    patches = np.max([_patch(rng, bscan, 300, 4500) for _ in range(rng.choice([1, 1, 2]))], axis=0)
    lost = np.minimum(patches * rng.uniform(2, 8), 1)
    ilm, rpe, bm = bscan.surfaces.copy()
    lost_um = lost * np.minimum(bm - rpe + rng.uniform(30, 120), 0.6 * (bm - ilm))
    sunk_um = rng.uniform(0.5, 1) * gaussian_filter1d(lost_um, rng.uniform(3, 12), mode="nearest")
    if rng.random() < 0.2:
        # Only the photoreceptors are lost, which is not atrophy of the RPE.
        _lift(bscan, rpe - 13, -0.5 * lost * np.minimum(lost_um, 130), -0.4 * sunk_um)
        return
    # What is left on BM is a line of uneven thickness.
    left_um = rng.uniform(3, 15) * np.exp(rng.uniform(0, 0.5) * wave(rng, bscan.x_um, 120))
    _lift(bscan, bm - left_um, -lost_um, -sunk_um)
    bscan.surfaces[1] = np.minimum(rpe + lost_um, np.maximum(bm - 7, rpe))
    line = lost * ramp(rng.uniform(4, 8) - np.abs(bscan.depths_um - bm + 5), 6)
    bscan.image += line * (rng.uniform(0.55, 1.1) - bscan.image)
    if rng.random() < 0.4:
        # Grey deposits stay behind where the RPE was.
        deposit_um = rng.uniform(10, 35) * np.exp(0.4 * wave(rng, bscan.x_um, 150))
        over_um = bm - 11 - bscan.depths_um
        deposit = lost * ramp(over_um, 6) * ramp(deposit_um - over_um, 10)
        bscan.image += deposit * (_material(rng, bscan, rng.uniform(0.4, 0.7)) - bscan.image)
    if rng.random() < 0.15:
        # Over a dark choroid, a thin RPE is not atrophy.
        _scale_below(bscan, bm + 6, 1 - rng.uniform(0.2, 0.6) * lost)
        return
    streaks = 1 + rng.uniform(0.1, 0.45) * texture(rng, bscan.image.shape, STREAKS)
    below_um = np.maximum(bscan.depths_um - bm, 0)
    glow = rng.uniform(0.15, 0.55) * streaks * ramp(lost - 0.55, rng.uniform(0.2, 1))
    glow = glow * np.minimum(below_um / rng.uniform(5, 30), 1)
    glow *= np.exp(-below_um / rng.uniform(300, 1200))
    lit = bscan.image + glow * (rng.uniform(0.2, 0.9) + rng.uniform(0, 2) * bscan.image)
    bscan.image = np.minimum(lit, np.maximum(bscan.image, rng.uniform(0.85, 1.15)))
    # Without a view of the choroid, nobody could tell.
    bscan.atrophy = np.where(lost > 0.55, 1, bscan.atrophy)
    bscan.atrophy[(lost > 0) & (bm > bscan.depths_um[-1] - 110)] = np.nan


def thin_choroid(rng, bscan: BScan):
    """In a myopic eye, bright sclera begins close under the RPE, and its edge looks like BM."""
    depth_um = log_uniform(rng, 25, 140) * np.exp(0.35 * wave(rng, bscan.x_um, 1200))
    below_um = bscan.depths_um - bscan.surfaces[2] - depth_um
    grey = rng.uniform(0.55, 1.05) * np.exp(-np.maximum(below_um, 0) / rng.uniform(180, 600))
    sclera = grey * (1 + rng.uniform(0, 0.08) * texture(rng, bscan.image.shape, MOTTLE))
    bscan.image += ramp(below_um, rng.uniform(10, 35)) * (sclera - bscan.image)


def hole(rng, bscan: BScan):
    """A macular hole, with swollen edges. The ILM's label bridges its neck, over fluid."""
    centre_um, neck_um = rng.uniform(0.25, 0.75) * bscan.x_um[-1], log_uniform(rng, 50, 650)
    aside_um = np.abs(bscan.x_um - centre_um)
    edges = mound(bscan.x_um, centre_um, neck_um + rng.uniform(600, 1600), 1.5)
    swelling_um, grey = rng.uniform(30, 260), _fluid_grey(rng, bscan)
    vitreous = float(np.median(read(bscan.image, bscan.surfaces[:1] - 30)))
    _lift(bscan, bscan.surfaces[1] - 65, 0, swelling_um * edges)
    _cysts(rng, bscan, edges * (aside_um > neck_um + 120), swelling_um, grey)
    floor_um = bscan.surfaces[1] - 14
    base = mound(bscan.x_um, centre_um, neck_um + rng.uniform(50, 550), rng.uniform(1, 2))
    lift_um = rng.uniform(30, 200) * base
    _lift(bscan, floor_um, lift_um, 0.4 * lift_um, vitreous, SUBRETINAL)

    ilm, level = bscan.surfaces[0], rng.uniform(0.5, 0.75)
    bridge_um = floor_um - level * (floor_um - ilm)[aside_um.argmin()]
    up = (bridge_um - bscan.depths_um) / np.maximum(floor_um - ilm, 50)
    half_um = neck_um + np.where(up > 0, rng.uniform(800, 3000), rng.uniform(100, 900)) * up**2
    inside = ramp(half_um - aside_um, 22) * ramp(floor_um - bscan.depths_um, 6)
    _fill(bscan, inside, vitreous, SUBRETINAL)
    opened = ((inside > 0.5) & (up > 0)) * bscan.depths_um
    bscan.surfaces[0] = np.maximum(ilm, opened.max(axis=0))
    bscan.fluid[bscan.depths_um < bscan.surfaces[0]] = 0
    _scale_below(bscan, floor_um, 1 + rng.uniform(0, 0.5) * ramp(neck_um - aside_um, 60))


def foci(rng, bscan: BScan):
    ilm, rpe, _ = bscan.surfaces
    room = (bscan.depths_um > ilm + 40) & (bscan.depths_um < rpe) & (bscan.fluid == 0)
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


def pucker(rng, bscan: BScan):
    """An epiretinal membrane thickens the retina and spans its folds. The gaps are not cysts."""
    shape = _patch(rng, bscan, 2000, 7000)
    vitreous = float(np.median(read(bscan.image, bscan.surfaces[:1] - 30)))
    _lift(bscan, bscan.surfaces[1] - 65, 0, rng.uniform(20, 200) * shape)
    folds = np.maximum(wave(rng, bscan.x_um, log_uniform(rng, 60, 300)) + rng.uniform(-0.5, 1), 0)
    gap_um, ilm = rng.uniform(5, 30) * np.minimum(3 * shape, 1) * folds, bscan.surfaces[0].copy()
    _lift(bscan, bscan.surfaces[1] - 65, 0, -gap_um)
    under_um = bscan.depths_um - ilm
    _fill(bscan, ramp(under_um, 4) * ramp(gap_um - under_um, 4), vitreous, 0)
    line = ramp(rng.uniform(3, 7) - np.abs(under_um - 4), 5) * np.minimum(5 * shape, 1)
    bscan.image = np.maximum(bscan.image, rng.uniform(0.5, 1.1) * line)
    bscan.surfaces[0] = np.where(gap_um < 25, ilm, ilm + gap_um)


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
    bscan.fluid[slant_um > outside_um] = 0
    bscan.atrophy = np.where(outside_um < 0, 0, bscan.atrophy)
    bscan.disc = np.where(outside_um < 0, 1, bscan.disc)


# In the order of painting, each with its chance.
LESIONS = (
    (thin_choroid, 0.15),
    (drusen, 0.5),
    (atrophy, 0.25),
    (detachment, 0.25),
    (fluid, 0.22),
    (oedema, 0.2),
    (hole, 0.04),
    (pucker, 0.05),
    (foci, 0.16),
    (membrane, 0.15),
    (disc, 0.1),
)
SWELLINGS = (detachment, fluid, oedema, hole)
