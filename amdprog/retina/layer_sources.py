"""Choosing between a user's segmentation, the device's and our own."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from amdprog.errors import InputError
from amdprog.retina.image import ScaledImage, at_ascans
from amdprog.retina.layers import NAMES, Layers, Segmentation
from amdprog.retina.layers_file import CALLED, load_layers
from amdprog.retina.lesions import Lesions
from amdprog.retina.topography import MAX_HEALTHY_GAP_UM
from amdprog.scans.scan import Scan, Surface

Origin = Literal["found", "device", "user"]

MIN_COMPLETE = 0.8
# The share of our surface's contrast that another needs to count as lying on its edge.
MIN_CONTRAST = 0.75
# Which depths from each surface are bright, and which are darker, in micrometres.
_BRIGHT_AND_DARK = {
    "ilm": ((0, 20), (-20, 0)),
    "rpe": ((-10, 10), (20, 50)),
    "bm": ((-25, 0), (0, 25)),
}
# The axes along which a user's layers may be flipped, what that is called, and what undoes it.
_FLIPS = {
    (0,): ("in the opposite B-scan order to the scan", "[::-1]"),
    (1,): ("mirrored from left to right", "[:, ::-1]"),
    (0, 1): ("mirrored, and in the opposite B-scan order to the scan", "[::-1, ::-1]"),
}


def choose_segmentation(
    scan: Scan, image: ScaledImage, found: Segmentation, layers_file: Path | None
) -> tuple[Segmentation, Origin]:
    """What the user drew wins, then the device's layers where the image bears them out."""
    macula = at_ascans(found.disc, image.ascans, np.arange(scan.pixels.shape[2])) < 0.5

    def lesions_within(layers: Layers) -> Lesions:
        return found.lesions.plausible(layers.ilm, layers.rpe, macula, scan.spacing.lateral_um)

    device = _plausible_device_layers(scan, image, found.layers)
    ours = _overlay(found.layers, device) if device else found.layers
    our_lesions = lesions_within(ours)
    if not layers_file:
        return replace(found, layers=ours, lesions=our_lesions), "device" if device else "found"

    user = load_layers(layers_file, scan, ours, our_lesions)
    if user.surfaces and (flip := _better_flip(image, user.surfaces, ours)):
        cause, index = _FLIPS[flip]
        raise InputError(
            f"the layers are {cause}: they fit the image only when flipped. "
            f"Save each surface again as `array{index}`, and flip a label map likewise."
        ).about(layers_file, CALLED)
    layers = _overlay(ours, user.surfaces)
    lesions = lesions_within(layers)
    for bscan, fluid in user.fluid.items():
        lesions.fluid[bscan] = fluid
    atrophy = user.atrophy
    if atrophy is None or np.array_equal(atrophy, our_lesions.atrophy):
        # Where the user drew a druse, its RPE is not lost.
        gap, healthy = layers.bm - layers.rpe, MAX_HEALTHY_GAP_UM / image.axial_um
        atrophy = lesions.atrophy & (gap <= np.maximum(ours.bm - ours.rpe + 1, healthy))
    return replace(found, layers=layers, lesions=Lesions(lesions.fluid, atrophy)), "user"


def _better_flip(
    image: ScaledImage, user: dict[str, Surface], found: Layers
) -> tuple[int, ...] | None:
    """The flip that a user's surfaces clearly need to follow the retina, if any."""

    def scatter_um(axes: tuple[int, ...]) -> float:
        """About our surfaces. Neither a correction of a part nor a constant offset adds much."""
        apart = [np.flip(rows, axes) - getattr(found, name) for name, rows in user.items()]
        scatter = [np.nanmedian(np.abs(rows - np.nanmedian(rows))) for rows in apart]
        return float(np.mean(scatter)) * image.axial_um

    best = min(_FLIPS, key=scatter_um)
    if scatter_um(()) <= 1.5 * scatter_um(best) + 1:
        return None
    if max(np.isfinite(rows).mean() for rows in user.values()) > 0.4:
        return best
    # A small patch has the shape of many places, so it must lie on the image's edge there too.
    theirs, usual = 0.0, 0.0
    for name, rows in user.items():
        flipped, ours = np.flip(rows, best), getattr(found, name)
        drawn = np.isfinite(image.from_scan(flipped))
        theirs += _contrast(image, name, _filled(flipped, ours))[drawn].sum()
        usual += _contrast(image, name, ours)[drawn].sum()
    return best if theirs > MIN_CONTRAST * usual else None


def _plausible_device_layers(scan: Scan, image: ScaledImage, found: Layers) -> dict[str, Surface]:
    stored = {
        name: np.where((rows > 0) & (rows <= scan.pixels.shape[1] - 1), rows, np.float32(np.nan))
        for name, rows in scan.layers.items()
        if name in NAMES and rows.shape == found.bm.shape
    }
    plausible = {}
    for name, rows in stored.items():
        ours = getattr(found, name)
        # Some files store their layers in the order opposite to their B-scans.
        rows, contrast = max(
            (
                (order, _contrast(image, name, _filled(order, ours)).mean(axis=1))
                for order in (rows, rows[::-1])
            ),
            key=lambda candidate: float(candidate[1].sum()),
        )
        sound = contrast >= MIN_CONTRAST * _contrast(image, name, ours).mean(axis=1)
        # A device's BM often climbs over drusen, and its RPE often cuts under them.
        if name != "ilm":
            strays_um = (ours - rows if name == "bm" else rows - ours) * image.axial_um
            sound &= (strays_um > 20).mean(axis=1) < 0.05
        rows = np.where(sound[:, None], rows, np.float32(np.nan))
        if np.isfinite(rows).mean() >= MIN_COMPLETE:
            plausible[name] = rows
    return plausible


def _contrast(image: ScaledImage, name: str, rows: Surface) -> Surface:
    """For each of the image's columns, how well a surface follows its edge."""
    depths = image.from_scan(rows)
    bright, dark = (image.mean_along(depths, *window) for window in _BRIGHT_AND_DARK[name])
    return bright - dark


def _filled(rows: Surface, ours: Surface) -> Surface:
    return np.where(np.isnan(rows), ours, rows)


def _overlay(base: Layers, given: dict[str, Surface]) -> Layers:
    """`given` wherever it is drawn. The rest comes from `base`, and gives way to keep the order."""
    missing = np.full_like(base.bm, np.nan)
    drawn = np.stack([given.get(name, missing) for name in NAMES])
    highest, lowest = np.fmax.accumulate(drawn), np.fmin.accumulate(drawn[::-1])[::-1]
    surfaces = np.fmin(np.fmax([base.ilm, base.rpe, base.bm], highest), lowest)
    return Layers(*surfaces.astype(np.float32))
