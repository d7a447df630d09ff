"""The block of retina that the networks see: flattened on Bruch's membrane, about the fovea."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from amdprog.errors import InputError
from amdprog.files import atomic
from amdprog.params import CropParams
from amdprog.retina.analysis import Retina
from amdprog.retina.resample import Floats, averaging, shift_columns
from amdprog.scans.scan import Scan

FORMAT_VERSION = 1

# Where a scan's own levels land. The room beyond them keeps noise and bright foci unclipped.
VITREOUS_GREY = 16
RPE_GREY = 200


@dataclass(frozen=True)
class Crop:
    """`volume` and the retina's `mask`, both (B-scans, rows, A-scans).

    `rpe` is the RPE's row in each A-scan. Crops that version 0.2.0 stored lack it.
    """

    volume: NDArray[np.uint8]
    mask: NDArray[np.bool_]
    rpe: NDArray[np.float32] | None = None

    def rpe_rows(self) -> NDArray[np.float32]:
        """`rpe`, for what cannot do without it."""
        if self.rpe is None:
            raise InputError(
                "The crops are from an earlier version. Run `amdprog preprocess` again."
            )
        return self.rpe

    def centre(self, settings: CropParams) -> Self:
        """The plain crop within one that has a margin."""
        bscans, rows, ascans = part = settings.centre
        rpe = None if self.rpe is None else self.rpe[bscans, ascans] - rows.start
        return type(self)(self.volume[part], self.mask[part], rpe)

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {name: x for name, x in vars(self).items() if x is not None}
        with atomic(path) as scratch, scratch.open("wb") as file:
            np.savez_compressed(file, version=FORMAT_VERSION, **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as stored:
            if stored.get("version") != FORMAT_VERSION:
                raise InputError(
                    f"{path}: a crop from another version. Run `amdprog preprocess` again."
                )
            return cls(stored["volume"], stored["mask"], stored.get("rpe"))


def crop(
    retina: Retina, settings: CropParams, *, margin: bool = False, transform: Floats | None = None
) -> Crop:
    """Cut the crop from the full field of a raster scan.

    Beside the field the volume repeats the field's edge, and above and below the image it is as
    dark as the vitreous. The mask is false in both.

    Args:
        margin: Give `settings.stored_shape`, in which `settings.centre` is the plain crop.
        transform: An `Alignment.transform`, to cut the place that another visit's crop shows.
    """
    scan, layers, levels = retina.scan, retina.layers, retina.levels
    axial_um = scan.spacing.axial_um
    across_um, below_bm_um, along_um = _voxel_centres_um(settings, margin)
    places_um = np.stack(np.meshgrid(across_um, along_um, indexing="ij")).reshape(2, -1)
    if transform is not None:
        places_um = transform[:, :2] @ places_um + transform[:, 2:]
    pitch_um, field = field_pitch_um(scan), np.array(layers.bm.shape)
    places = places_um / pitch_um[:, None] + fovea_position(retina)[:, None]
    voxel_um = np.array(settings.voxel_um())

    # Only the columns that some voxel touches are flattened.
    widths = voxel_um[::2] / pitch_um
    first = np.clip(places.min(axis=1) - widths / 2 - 1, 0, field - 1).astype(int)
    last = np.clip(places.max(axis=1) + widths / 2 + 2, 0, field - 1).astype(int)
    region = slice(first[0], last[0] + 1), slice(first[1], last[1] + 1)
    bm, ilm = layers.bm[region], layers.ilm[region]
    sideways = averaging(tuple(places - first[:, None]), widths, bm.shape)

    rows, height = below_bm_um / axial_um, voxel_um[1:2] / axial_um
    top, bottom = int(np.floor(rows[0] - height[0] / 2)), int(np.ceil(rows[-1] + height[0] / 2))
    depth = bottom - top + 1
    flat = shift_columns(scan.pixels.transpose(0, 2, 1)[region], bm + top, depth, levels.dark)
    grey = averaging((rows - top,), height, (depth,)) @ (sideways @ flat.reshape(-1, depth)).T
    gain = (RPE_GREY - VITREOUS_GREY) / max(levels.bright - levels.dark, 1)
    volume = np.clip(np.rint((grey - levels.dark) * gain + VITREOUS_GREY), 0, 255).astype(np.uint8)

    bm_at, ilm_at = sideways @ bm.ravel(), sideways @ ilm.ravel()
    highest = np.maximum(ilm_at - settings.above_ilm_um / axial_um, -0.5) - bm_at
    lowest = np.minimum(settings.below_bm_um / axial_um, scan.pixels.shape[1] - 0.5 - bm_at)
    scanned = ((places >= -0.5) & (places <= field[:, None] - 0.5)).all(axis=0)
    mask = (rows[:, None] >= highest) & (rows[:, None] <= lowest) & scanned

    rpe = ((sideways @ layers.rpe[region].ravel() - bm_at - rows[0]) / height).astype(np.float32)

    shape = len(rows), len(across_um), len(along_um)
    return Crop(
        volume.reshape(shape).swapaxes(0, 1).copy(),
        mask.reshape(shape).swapaxes(0, 1).copy(),
        rpe.reshape(shape[1:]),
    )


def uncrop(values: Floats, retina: Retina, settings: CropParams) -> NDArray[np.float32]:
    """Lay a (B-scans, rows, A-scans) grid that covers the plain crop over the scan's pixels.

    The grid may have any size. The result has the shape of `scan.pixels` and is 0 outside the crop.
    """
    scan, bm = retina.scan, retina.layers.bm
    axial_um, depth = scan.spacing.axial_um, scan.pixels.shape[1]
    voxel_um, pitch_um = np.array(settings.voxel_um(values.shape)), field_pitch_um(scan)
    size = np.array(values.shape[::2])
    places = np.indices(bm.shape).reshape(2, -1).T - fovea_position(retina)
    places = places * pitch_um / voxel_um[::2] + size / 2
    inside = ((places >= 0) & (places <= size)).all(axis=1)
    result = np.zeros(scan.pixels.shape, np.float32)
    if not inside.any():
        return result

    sideways = averaging(tuple(places[inside].T - 0.5), pitch_um / voxel_um[::2], tuple(size))
    columns = sideways @ values.swapaxes(1, 2).reshape(size.prod(), -1).astype(np.float32)
    b, a = np.unravel_index(np.flatnonzero(inside), bm.shape)
    tops = bm[b, a] + (settings.below_bm_um - settings.depth_um) / axial_um
    # A pixel's height at a time, with a row to spare at each end for the shift below.
    height = settings.depth_um / axial_um
    rows = np.arange(-1, np.ceil(height) + 2) * axial_um / voxel_um[1] - 0.5
    columns = columns @ averaging((rows,), axial_um / voxel_um[1:2], values.shape[1:2]).T
    shifted = shift_columns(columns[None], 1 - tops[None], depth, 0)[0]
    shifted *= (np.arange(depth) >= tops[:, None]) & (np.arange(depth) <= tops[:, None] + height)
    result[b, :, a] = shifted
    return result


def field_pitch_um(scan: Scan) -> Floats:
    """The distances between the B-scans and between the A-scans of a raster."""
    if scan.spacing.bscan_um is None:
        raise ValueError("a single B-scan has no field")
    return np.array([scan.spacing.bscan_um, scan.spacing.lateral_um])


def fovea_position(retina: Retina) -> Floats:
    return np.array([retina.fovea.bscan, retina.fovea.ascan])


def _voxel_centres_um(settings: CropParams, margin: bool) -> list[Floats]:
    """For each axis of the crop, how far its voxels lie from where BM passes under the fovea."""
    half_um = settings.width_mm * 500
    starts_um = -half_um, settings.below_bm_um - settings.depth_um, -half_um
    counts = settings.stored_shape if margin else settings.shape
    return [
        start_um + (np.arange(count) - (centre.start if margin else 0) + 0.5) * step_um
        for start_um, count, centre, step_um in zip(
            starts_um, counts, settings.centre, settings.voxel_um(), strict=True
        )
    ]
