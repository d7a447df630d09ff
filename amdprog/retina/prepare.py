"""Whether a sound crop can be cut from a scan, and cutting it.

The commands come here through `amdprog.preprocessing.prepare`. A Python caller with one file can
use `prepare`.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from amdprog.errors import InputError
from amdprog.params import CropParams
from amdprog.retina.analysis import Retina, analyse
from amdprog.retina.blinks import gap_fault
from amdprog.retina.crop import Crop, crop, field_pitch_um, fovea_position
from amdprog.retina.layers import Layers
from amdprog.retina.lesions import Lesions
from amdprog.retina.resample import Floats
from amdprog.scans.read import read_scan
from amdprog.scans.scan import Eye, Scan, Spacing

# The share of its width by which the crop may pass an edge of the field. Training moves the crop
# by about as much, and the centre stays on the fovea, where the networks expect it.
MAX_OVERHANG = 0.1
# A nominal 3 mm field is a little smaller in a short eye.
_FIELD_SLACK = 0.05
# The sparsest usual rasters have about 250 µm.
MAX_BSCAN_STEP_UM = 400
_PATTERNS = {
    "line": "a single line scan",
    "circle": "a circle scan",
    "radial": "a radial scan",
    "disc": "a scan of the optic disc",
}


class UnusableScanError(InputError):
    """The file was read, but what it shows cannot be used. Trying again would not help."""


@dataclass(frozen=True)
class Prepared:
    retina: Retina
    crop: Crop


def prepare(
    path: Path,
    settings: CropParams,
    *,
    spacing: Spacing | None = None,
    eye: Eye | None = None,
    series: str | None = None,
    layers_file: Path | None = None,
    margin: bool = False,
) -> Prepared:
    """Read, analyse and crop a scan, or raise `InputError` with the reason it cannot be used."""
    scan = read_scan(path, spacing=spacing, eye=eye, series=series)
    try:
        return prepare_scan(scan, settings, layers_file=layers_file, margin=margin)
    except UnusableScanError as error:
        raise error.about(path) from error


def prepare_scan(
    scan: Scan, settings: CropParams, *, layers_file: Path | None = None, margin: bool = False
) -> Prepared:
    """As `prepare`, for a scan in memory. The reason for a refusal names no file."""
    if fault := field_fault(scan, settings):
        raise UnusableScanError(fault)
    return prepare_retina(analyse(scan, layers_file=layers_file), settings, margin=margin)


def prepare_retina(retina: Retina, settings: CropParams, *, margin: bool = False) -> Prepared:
    """As `prepare`, for a scan that has been analysed."""
    if fault := (
        field_fault(retina.scan, settings)
        or _quality_fault(retina, settings)
        or _centring_fault(retina, settings)
    ):
        raise UnusableScanError(fault)
    retina = as_horizontal(retina)
    return Prepared(retina, crop(retina, settings, margin=margin))


def as_horizontal(retina: Retina) -> Retina:
    """A vertical raster is segmented along its own B-scans, and only then turned for the crop."""
    if not (retina.scan.vertical and retina.scan.has_field):
        return retina
    layers, fovea = retina.layers, retina.fovea
    return replace(
        retina,
        scan=retina.scan.as_horizontal(),
        layers=Layers(layers.ilm.T, layers.rpe.T, layers.bm.T),
        lesions=Lesions(retina.lesions.fluid.T, retina.lesions.atrophy.T),
        visible=retina.visible.T,
        fovea=replace(fovea, bscan=fovea.ascan, ascan=fovea.bscan),
        lost=np.zeros(layers.bm.shape[1], bool),
    )


def field_fault(scan: Scan, settings: CropParams) -> str | None:
    """Why no crop can be cut from this scan, whatever it shows; None if one can."""
    if not scan.is_raster:
        kind = _PATTERNS.get(scan.pattern, "a single B-scan")
        return f"this is {kind}, not a raster of the macula. Use the eye's macular volume scan."
    across_mm, along_mm = _field_um(scan) / 1000
    if min(across_mm, along_mm) < settings.width_mm * (1 - _FIELD_SLACK):
        return (
            f"the field is too small: {along_mm:.1f} × {across_mm:.1f} mm, and the crop needs "
            f"{settings.width_mm:g} × {settings.width_mm:g} mm. "
            "Use a wider scan, or check the spacing."
        )
    if (scan.spacing.bscan_um or 0) > MAX_BSCAN_STEP_UM:
        return (
            f"its B-scans are {scan.spacing.bscan_um:.0f} µm apart, and past {MAX_BSCAN_STEP_UM} "
            "µm whole drusen fall between them. Use a denser scan, or check the spacing."
        )
    return None


def _quality_fault(retina: Retina, settings: CropParams) -> str | None:
    reasons = "; ".join(reason.rstrip(".") for reason in retina.quality.reasons)
    # A crop wider than the quality check's 3 mm can reach a gap that passed it.
    gap = gap_fault(retina.scan, retina.lost, retina.fovea, settings.width_mm * 1000)
    if retina.quality.kept or not (reasons or gap):
        return None
    return f"failed the quality check: {reasons or gap}. Look at it with `amdprog inspect`."


def _centring_fault(retina: Retina, settings: CropParams) -> str | None:
    fovea_um = (fovea_position(retina) + 0.5) * field_pitch_um(retina.scan)
    to_edge_mm = min(fovea_um.min(), (_field_um(retina.scan) - fovea_um).min()) / 1000
    needed_mm = settings.width_mm * (0.5 - MAX_OVERHANG)
    if to_edge_mm >= needed_mm:
        return None
    return (
        f"the fovea is too near the edge of the field: {to_edge_mm:.2f} mm, and the crop needs "
        f"{needed_mm:.2f} mm. Use a scan that is centred on the fovea."
    )


def _field_um(scan: Scan) -> Floats:
    return np.asarray(field_pitch_um(scan) * scan.pixels.shape[::2])
