"""Everything that one scan tells without a model."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from amdprog.retina.blinks import bridge, brighten, find_brightening, find_lost, gap_fault
from amdprog.retina.fovea import Fovea, find_fovea
from amdprog.retina.image import ScaledImage
from amdprog.retina.layer_sources import Origin, choose_layers
from amdprog.retina.layers import Layers, Segmentation, segment
from amdprog.retina.maps import GreyLevels, Maps, find_levels
from amdprog.retina.measurements import FundusView, Measurements, measure
from amdprog.retina.quality import Quality, check_quality
from amdprog.retina.resample import Floats
from amdprog.scans.scan import Flags, Scan


@dataclass(frozen=True)
class Retina:
    """`lost` marks the B-scans that a blink took.

    `scan` and `layers` have them interpolated, unless they are why the quality check fails.
    `brightening` is what `brighten` did to `scan`, if some B-scans were dim.
    """

    scan: Scan
    layers: Layers
    layers_source: Origin
    fovea: Fovea
    levels: GreyLevels
    measurements: Measurements
    quality: Quality
    lost: Flags
    brightening: Floats | None = None


def analyse(scan: Scan, *, layers_file: Path | None = None, keep: bool = False) -> Retina:
    """A poor scan gets a failed verdict, not an exception. A bad `layers_file` is an InputError.

    `keep` is a grader's decision to use the scan even if the quality check refuses it.
    """
    image = ScaledImage.of(scan)
    if (brightening := find_brightening(scan, image)) is not None:
        scan = brighten(scan, brightening)
        image = ScaledImage.of(scan)
    found = segment(scan, image)
    layers, source = choose_layers(scan, image, found.layers, layers_file)
    levels, maps, fovea = _survey(scan, image, replace(found, layers=layers))
    lost = find_lost(scan, image, fovea) if scan.is_raster else np.zeros(len(scan.pixels), bool)
    if lost.any():
        bridged, bridged_layers = bridge(scan, layers, lost)
        # What the network made of a lost B-scan means nothing.
        intact = ~lost[:, None]
        found = replace(
            found, layers=bridged_layers, disc=found.disc * intact, inverted=found.inverted * intact
        )
        levels, maps, fovea = _survey(bridged, ScaledImage.of(bridged), found)
    quality = check_quality(scan, maps, fovea, levels, lost, own_layers=source == "user", keep=keep)
    if lost.any() and (quality.kept or not gap_fault(scan, lost, fovea)):
        scan, layers = bridged, bridged_layers
    measurements = (
        measure(FundusView(scan, maps, fovea), lost) if quality.measurable else Measurements()
    )
    return Retina(scan, layers, source, fovea, levels, measurements, quality, lost, brightening)


def _survey(
    scan: Scan, image: ScaledImage, segmentation: Segmentation
) -> tuple[GreyLevels, Maps, Fovea]:
    levels = find_levels(image, segmentation.layers)
    maps = Maps.of(levels.normalise(image), segmentation, scan.spacing.bscan_um)
    return levels, maps, find_fovea(maps)
