"""Choosing between a user's layers, the device's and our own; and the user's layers file."""

import zlib
from itertools import combinations
from pathlib import Path
from typing import Literal
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from amdprog.errors import InputError, naming
from amdprog.files import atomic
from amdprog.retina.image import ScaledImage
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

FORMAT_VERSION = 1
_CALLED = "its layers file"
_REMEDY = "`amdprog inspect SCAN --save-layers FILE.npz` writes an example."


def choose_layers(
    scan: Scan, image: ScaledImage, layers: Layers, layers_file: Path | None
) -> tuple[Layers, Origin]:
    """The user's surfaces win, then the device's where the image bears them out, then `layers`."""
    user = load_layers(layers_file, scan) if layers_file else {}
    if user and (flip := _better_flip(image, user, layers)):
        cause, index = _FLIPS[flip]
        raise InputError(
            f"the layers are {cause}: they fit the image only when flipped. "
            f"Save each array again as `array{index}`."
        ).about(layers_file, _CALLED)
    device = _plausible_device_layers(scan, image, layers)
    for given in (device, user):
        if given:
            layers = _overlay(layers, given)
    return layers, "user" if user else "device" if device else "found"


def _better_flip(
    image: ScaledImage, user: dict[str, Surface], found: Layers
) -> tuple[int, ...] | None:
    """The flip that a user's surfaces clearly need to follow the retina, if any."""
    user = {name: rows for name, rows in user.items() if np.isfinite(rows).any()}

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


def save_layers(path: Path, scan: Scan, layers: Layers) -> None:
    """An .npz of `ilm`, `rpe` and `bm`, in rows from the top, in the order of the scan's file."""
    ilm, rpe, bm = (scan.reordered(rows) for rows in (layers.ilm, layers.rpe, layers.bm))
    with atomic(path) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, ilm=ilm, rpe=rpe, bm=bm, version=FORMAT_VERSION)


def load_layers(path: Path, scan: Scan) -> dict[str, Surface]:
    """Whichever surfaces the file holds, in the order of `scan.pixels`, NaN where not drawn."""
    with naming(path, _CALLED):
        return _surfaces(path, scan)


def _surfaces(path: Path, scan: Scan) -> dict[str, Surface]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            arrays = {name: archive[name] for name in (*NAMES, "version") if name in archive}
    except OSError as error:
        raise InputError(f"cannot read the layers: {error.strerror}. Check the path.") from None
    except (ValueError, EOFError, MemoryError, RuntimeError, BadZipFile, zlib.error):
        raise InputError(f"this is not an intact .npz file of numbers. {_REMEDY}") from None

    if not np.array_equal(arrays.pop("version", FORMAT_VERSION), FORMAT_VERSION):
        raise InputError("the layers are in a newer format. Update amdprog.")
    surfaces = {name: _surface(name, np.asarray(rows), scan) for name, rows in arrays.items()}
    if all(np.isnan(rows).all() for rows in surfaces.values()):
        raise InputError(f"there is no `ilm`, `rpe` or `bm` in it. {_REMEDY}")
    for upper, lower in combinations(surfaces, 2):
        gap = surfaces[lower] - surfaces[upper]
        # Drawn lines may touch, and cross here and there.
        if (gap < -1).sum() > 0.05 * np.isfinite(gap).sum():
            raise InputError(
                f"`{upper}` lies below `{lower}`. "
                "Check their names, and count rows from the top of the image."
            )
    return surfaces


def _surface(name: str, values: NDArray[np.generic], scan: Scan) -> Surface:
    bscans, rows, ascans = scan.pixels.shape
    if values.dtype.kind not in "iuf":
        raise InputError(f"`{name}` does not hold numbers. {_REMEDY}")
    if np.atleast_2d(values).shape != (bscans, ascans):
        raise InputError(
            f"`{name}` has the shape {values.shape}, but the scan has {bscans} B-scans of "
            f"{ascans} A-scans. Give the layers that belong to this scan."
        )
    surface = np.atleast_2d(values).astype(np.float32)
    if ((surface < 0) | (surface > rows)).any():
        raise InputError(
            f"`{name}` leaves the image's {rows} rows. "
            "Give rows from the top, not micrometres, and NaN where there is no label."
        )
    return scan.reordered(np.minimum(surface, rows - 1))
