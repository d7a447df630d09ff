"""Everything that one scan tells without a model."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from amdprog.retina.blinks import bridge, brighten, find_brightening, find_lost, gap_fault
from amdprog.retina.fovea import Fovea, find_fovea
from amdprog.retina.image import ScaledImage, at_ascans
from amdprog.retina.layer_sources import Origin, choose_segmentation
from amdprog.retina.layers import Layers, Segmentation, segment
from amdprog.retina.lesions import Columns, Lesions
from amdprog.retina.maps import GreyLevels, Maps, find_levels
from amdprog.retina.measurements import (
    BScanMeasurements,
    FundusView,
    Measurements,
    measure,
    measure_bscan,
)
from amdprog.retina.quality import Quality, check_quality
from amdprog.retina.resample import Floats
from amdprog.retina.topography import Topography
from amdprog.scans.scan import Flags, Scan
from amdprog.version import __version__

ORIGIN_COLUMNS = ("layers_source", "fovea_source", "amdprog_version")


@dataclass(frozen=True)
class Retina:
    """
    Attributes:
        visible: Where the layers can be trusted.
        bscan_measurements: Of a single B-scan whose layers are sound. Otherwise None.
        lost: The B-scans that a blink took. `scan`, `layers` and `lesions` have them
            interpolated, unless they are why the quality check fails.
        brightening: What `brighten` did to `scan`, if some B-scans were dim.
    """

    scan: Scan
    layers: Layers
    lesions: Lesions
    visible: Columns
    layers_source: Origin
    fovea: Fovea
    levels: GreyLevels
    measurements: Measurements
    bscan_measurements: BScanMeasurements | None
    quality: Quality
    lost: Flags
    brightening: Floats | None = None

    @property
    def origin(self) -> dict[str, Any]:
        """What every row of results says of how it was measured."""
        values = self.layers_source, self.fovea.source, __version__
        return dict(zip(ORIGIN_COLUMNS, values, strict=True))

    @cached_property
    def topography(self) -> Topography:
        return Topography.of(self.scan, self.layers, self.lesions, self.visible)


def analyse(
    scan: Scan,
    *,
    layers_file: Path | None = None,
    fovea_at: tuple[float, float] | None = None,
    keep: bool = False,
) -> Retina:
    """A poor scan gets a failed verdict, not an exception. A bad `layers_file` is an InputError.

    Args:
        fovea_at: The fovea's B-scan and A-scan, from 1 and in the order of the scan's file.
        keep: A grader's decision to use the scan even if the quality check refuses it.
    """
    given = Fovea.given_at(scan, *fovea_at) if fovea_at else None
    image = ScaledImage.of(scan)
    if (brightening := find_brightening(scan, image)) is not None:
        scan = brighten(scan, brightening)
        image = ScaledImage.of(scan)
    found, source = choose_segmentation(scan, image, segment(scan, image), layers_file)
    shown = found
    levels, maps, fovea = _survey(scan, image, found, given)
    lost = find_lost(scan, image, fovea) if scan.is_raster else np.zeros(len(scan.pixels), bool)
    del image  # It is the largest array, and `maps` has its own.
    if lost.any():
        bridged, layers = bridge(scan, found.layers, lost)
        # What the network made of a lost B-scan means nothing.
        disc, inverted = (chance * ~lost[:, None] for chance in (found.disc, found.inverted))
        found = Segmentation(layers, disc, inverted, found.lesions.bridged(lost, layers.bm))
        levels, maps, fovea = _survey(bridged, ScaledImage.of(bridged), found, given)
    quality = check_quality(scan, maps, fovea, levels, lost, own_layers=source == "user", keep=keep)
    if lost.any() and (quality.kept or not gap_fault(scan, lost, fovea)):
        scan, shown = bridged, found

    ascans = np.arange(scan.pixels.shape[2])
    visible = at_ascans(maps.visible.astype(np.float32), maps.image.ascans, ascans) > 0.5
    topography = Topography.of(scan, found.layers, found.lesions, visible)
    view = FundusView(scan, maps, topography, fovea, lost)
    # A single B-scan always fails for being no volume. A second reason is about its layers.
    sound_bscan = len(scan.pixels) == 1 and scan.pattern != "circle" and len(quality.reasons) <= 1
    return Retina(
        scan,
        shown.layers,
        shown.lesions,
        visible if shown is found else visible & ~lost[:, None],
        source,
        fovea,
        levels,
        measure(view) if quality.measurable else Measurements(),
        measure_bscan(view) if sound_bscan else None,
        quality,
        lost,
        brightening,
    )


def _survey(
    scan: Scan, image: ScaledImage, segmentation: Segmentation, fovea: Fovea | None
) -> tuple[GreyLevels, Maps, Fovea]:
    levels = find_levels(image, segmentation.layers)
    maps = Maps.of(levels.normalise(image), segmentation, scan.spacing.bscan_um)
    return levels, maps, fovea or find_fovea(maps)
