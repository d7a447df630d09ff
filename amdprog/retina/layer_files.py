"""Layers on disk: an .npz of `ilm`, `rpe` and `bm`.

Each is (B-scans, A-scans), in rows from the top, in the order of the scan's own file.
"""

import zlib
from itertools import combinations
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from amdprog.errors import InputError, naming
from amdprog.files import atomic
from amdprog.retina.layers import NAMES, Layers
from amdprog.scans.scan import Scan, Surface

VERSION = 1
CALLED = "its layers file"
_REMEDY = "`amdprog inspect SCAN --save-layers FILE.npz` writes an example."


def save_layers(path: Path, scan: Scan, layers: Layers) -> None:
    ilm, rpe, bm = (scan.reordered(rows) for rows in (layers.ilm, layers.rpe, layers.bm))
    with atomic(path) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, ilm=ilm, rpe=rpe, bm=bm, version=VERSION)


def load_layers(path: Path, scan: Scan) -> dict[str, Surface]:
    """Whichever surfaces the file holds, in the order of `scan.pixels`, NaN where not drawn."""
    with naming(path, CALLED):
        return _surfaces(path, scan)


def _surfaces(path: Path, scan: Scan) -> dict[str, Surface]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            arrays = {name: archive[name] for name in (*NAMES, "version") if name in archive}
    except OSError as error:
        raise InputError(f"cannot read the layers: {error.strerror}. Check the path.") from None
    except (ValueError, EOFError, MemoryError, RuntimeError, BadZipFile, zlib.error):
        raise InputError(f"this is not an intact .npz file of numbers. {_REMEDY}") from None

    if not np.array_equal(arrays.pop("version", VERSION), VERSION):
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
