"""Choosing between a user's layers, the device's and our own."""

from pathlib import Path
from typing import Literal

import numpy as np

from amdprog.errors import InputError
from amdprog.retina.grid import Grid
from amdprog.retina.layer_files import CALLED, load_layers
from amdprog.retina.layers import NAMES, Layers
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


def choose_layers(
    scan: Scan, grid: Grid, layers: Layers, layers_file: Path | None
) -> tuple[Layers, Origin]:
    """The user's surfaces win, then the device's where the image bears them out, then `layers`."""
    user = load_layers(layers_file, scan) if layers_file else {}
    if user and (flip := _better_flip(grid, user, layers)):
        cause, index = _FLIPS[flip]
        raise InputError(
            f"the layers are {cause}: they fit the image only when flipped. "
            f"Save each array again as `array{index}`."
        ).about(layers_file, CALLED)
    device = _plausible_device_layers(scan, grid, layers)
    for given in (device, user):
        if given:
            layers = _overlay(layers, given)
    return layers, "user" if user else "device" if device else "found"


def _better_flip(grid: Grid, user: dict[str, Surface], found: Layers) -> tuple[int, ...] | None:
    """The flip that a user's surfaces clearly need to follow the retina, if any."""
    user = {name: rows for name, rows in user.items() if np.isfinite(rows).any()}

    def scatter_um(axes: tuple[int, ...]) -> float:
        """About our surfaces. Neither a correction of a part nor a constant offset adds much."""
        apart = [np.flip(rows, axes) - getattr(found, name) for name, rows in user.items()]
        scatter = [np.nanmedian(np.abs(rows - np.nanmedian(rows))) for rows in apart]
        return float(np.mean(scatter)) * grid.axial_um

    best = min(_FLIPS, key=scatter_um)
    if scatter_um(()) <= 1.5 * scatter_um(best) + 1:
        return None
    if max(np.isfinite(rows).mean() for rows in user.values()) > 0.4:
        return best
    # A small patch has the shape of many places, so it must lie on the image's edge there too.
    theirs, usual = 0.0, 0.0
    for name, rows in user.items():
        flipped, ours = np.flip(rows, best), getattr(found, name)
        drawn = np.isfinite(grid.from_scan(flipped))
        theirs += _contrast(grid, name, _filled(flipped, ours))[drawn].sum()
        usual += _contrast(grid, name, ours)[drawn].sum()
    return best if theirs > MIN_CONTRAST * usual else None


def _plausible_device_layers(scan: Scan, grid: Grid, found: Layers) -> dict[str, Surface]:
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
                (order, _contrast(grid, name, _filled(order, ours)).mean(axis=1))
                for order in (rows, rows[::-1])
            ),
            key=lambda candidate: float(candidate[1].sum()),
        )
        sound = contrast >= MIN_CONTRAST * _contrast(grid, name, ours).mean(axis=1)
        # A device's BM often climbs over drusen, and its RPE often cuts under them.
        if name != "ilm":
            strays_um = (ours - rows if name == "bm" else rows - ours) * grid.axial_um
            sound &= (strays_um > 20).mean(axis=1) < 0.05
        rows = np.where(sound[:, None], rows, np.float32(np.nan))
        if np.isfinite(rows).mean() >= MIN_COMPLETE:
            plausible[name] = rows
    return plausible


def _contrast(grid: Grid, name: str, rows: Surface) -> Surface:
    """For each of the grid's columns, how well a surface follows its edge."""
    depths = grid.from_scan(rows)
    bright, dark = (grid.mean_along(depths, *window) for window in _BRIGHT_AND_DARK[name])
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
