"""A segmented scan's grey levels and maps, which the fovea, measurements and verdict come from."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from amdprog.retina.image import ScaledImage
from amdprog.retina.layers import Layers, Segmentation
from amdprog.retina.lesions import INTRARETINAL
from amdprog.retina.resample import gaussian
from amdprog.scans.scan import Surface

CENTRAL_WIDTH_UM = 3000.0


@dataclass(frozen=True)
class GreyLevels:
    """Of the vitreous and the RPE, which make devices comparable. `bright` exceeds `dark`."""

    dark: float
    bright: float

    def normalise(self, image: ScaledImage) -> ScaledImage:
        """The image with the vitreous at 0 and the RPE at 1."""
        values = image.values - self.dark
        values /= self.bright - self.dark
        return replace(image, values=values)


def find_levels(image: ScaledImage, layers: Layers) -> GreyLevels:
    """Medians of local means: unlike a histogram's percentiles, they do not spread with noise."""
    ilm_um = image.from_scan(layers.ilm)
    vitreous = image.mean_along(ilm_um, -70, -25)[ilm_um > 70]
    dark = float(np.median(vitreous) if vitreous.size else np.percentile(image.values, 10))
    # Coarse rows have blurred the RPE already, so they get a narrower window for the same blur.
    half_um = max(10**2 - 0.75 * image.axial_um**2, 1) ** 0.5
    bright = float(np.median(image.mean_along(image.from_scan(layers.rpe), -half_um, half_um)))
    return GreyLevels(dark, max(bright, dark + 1))


def at_columns(image: ScaledImage, values: NDArray[np.floating | np.bool_]) -> Surface:
    """A map at the scan's A-scans, averaged within each of the image's columns."""
    columns, width = image.values.shape[2], round(image.ascans_per_column)
    blocks = values[:, : columns * width].reshape(-1, columns, width)
    return np.asarray(blocks.mean(axis=2, dtype=np.float32))


@dataclass(frozen=True)
class Maps:
    """Each map is (B-scans, the image's columns).

    Attributes:
        image: The scan, with the vitreous at 0 and the RPE at 1.
        ilm_um, rpe_um, bm_um: The layers' depths.
        inner_brightness: Of the layers just under the ILM, which the foveal pit lacks.
        visible: Where the RPE stands out from the retina above it, or is seen to be lost, so
            that the layers can be trusted. Not in a blink, in deep shadow or on the optic disc.
        disc, inverted: The chance of being on the optic disc, and of being upside down.
        noise: The inner retina's standard deviation between neighbouring cells of 10 × 45 µm.
        cysts: The share of A-scans that cross intraretinal fluid.
    """

    image: ScaledImage
    bscan_um: float
    ilm_um: Surface
    rpe_um: Surface
    bm_um: Surface
    inner_brightness: Surface
    visible: NDArray[np.bool_]
    disc: Surface
    inverted: Surface
    noise: float
    atrophy: NDArray[np.bool_]
    cysts: Surface

    @classmethod
    def of(cls, image: ScaledImage, segmentation: Segmentation, bscan_um: float | None) -> Self:
        layers, disc, inverted = segmentation.layers, segmentation.disc, segmentation.inverted
        ilm, rpe, bm = (image.from_scan(rows) for rows in (layers.ilm, layers.rpe, layers.bm))
        darkest = np.minimum(image.mean_along(rpe, -100, -60), image.mean_along(rpe, -140, -100))
        contrast = (image.mean_along(rpe, -10, 10) - np.maximum(darkest, 0)) * (rpe - ilm > 60)
        # A vessel's shadow is too narrow to mislead the layers.
        contrast = contrast @ gaussian(contrast.shape[1], 100 / image.lateral_um).T
        visible = contrast > max(0.4 * float(np.median(contrast)), 0.1)
        atrophy = at_columns(image, segmentation.lesions.atrophy) >= 0.5
        visible = (visible | atrophy) & (disc < 0.5)
        inner_brightness = image.mean_along(ilm, 20, 80)
        cells = image.band(ilm, 0, 150).reduced(axial_um=10, lateral_um=45).values
        # For normal noise, the median step between two cells is 0.95 standard deviations.
        noise = float(np.median(np.abs(cells - np.roll(cells, 1, axis=2)))) / 0.95
        bscan_um = bscan_um or image.lateral_um
        cysts = at_columns(image, segmentation.lesions.fluid_rows(INTRARETINAL) > 0)
        return cls(
            image,
            bscan_um,
            ilm,
            rpe,
            bm,
            inner_brightness,
            visible,
            disc,
            inverted,
            noise,
            atrophy,
            cysts,
        )

    @property
    def thickness_um(self) -> Surface:
        return self.bm_um - self.ilm_um

    @property
    def centre(self) -> tuple[float, float]:
        """The middle of the scan, as a B-scan and an A-scan."""
        return (len(self.visible) - 1) / 2, float(self.image.ascans.mean())

    def offsets_um(self, bscan: float, ascan: float) -> tuple[NDArray[np.float64], ...]:
        """From a point of the scan to each B-scan (as a column), and to each of the columns."""
        across = (np.arange(len(self.visible))[:, None] - bscan) * self.bscan_um
        along = (self.image.ascans - ascan) * self.image.lateral_um / self.image.ascans_per_column
        return across, along

    def central_shares(self, bscan: float, ascan: float) -> NDArray[np.float64]:
        """The share of the 3 × 3 mm around a point that each cell fills. Their sum is at most 1."""

        def shares(offsets_um: NDArray[np.float64], step_um: float) -> NDArray[np.float64]:
            inside_um = (CENTRAL_WIDTH_UM + step_um) / 2 - np.abs(offsets_um)
            return np.clip(inside_um, 0, min(step_um, CENTRAL_WIDTH_UM)) / CENTRAL_WIDTH_UM

        across, along = self.offsets_um(bscan, ascan)
        return shares(across, self.bscan_um) * shares(along, self.image.lateral_um)

    def nearby(self, values: Surface, sigma_um: float) -> Surface:
        """A map smoothed by a Gaussian."""
        across = gaussian(values.shape[0], sigma_um / self.bscan_um)
        along = gaussian(values.shape[1], sigma_um / self.image.lateral_um).T
        return np.asarray(across @ values @ along)

    def blurred(self, values: Surface, sigma_um: float) -> Surface:
        """The same, from its visible cells alone."""
        weights = np.maximum(self.visible, 1e-4, dtype=np.float32)
        return self.nearby(values * weights, sigma_um) / self.nearby(weights, sigma_um)
