"""What the networks see: the crop of each scan, and its random changes in training."""

from pydantic import (
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
)

from amdprog.params.section import Section, Share


class CropParams(Section):
    """The flattened block of retina that the networks see, and its size in voxels."""

    bscans: PositiveInt = 32
    rows: PositiveInt = 192
    ascans: PositiveInt = 192
    width_mm: PositiveFloat = 3.0
    depth_um: PositiveFloat = 672.0
    above_ilm_um: NonNegativeFloat = 26.0
    below_bm_um: NonNegativeFloat = 169.0
    margin: Share = 0.165

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.bscans, self.rows, self.ascans

    def voxel_um(self, shape: tuple[int, ...] | None = None) -> tuple[float, ...]:
        """Along each axis, of the crop's own grid or of another that covers the crop."""
        sides_um = self.width_mm * 1000, self.depth_um, self.width_mm * 1000
        return tuple(um / count for um, count in zip(sides_um, shape or self.shape, strict=True))

    @property
    def bm_row(self) -> float:
        """Where Bruch's membrane lies in the plain crop."""
        return self.rows - 0.5 - self.below_bm_um / self.voxel_um()[1]

    @property
    def stored_shape(self) -> tuple[int, int, int]:
        """The crop plus the margin that random translations draw on."""
        bscans, rows, ascans = (round(size * (1 + self.margin)) for size in self.shape)
        return bscans, rows, ascans

    @property
    def centre(self) -> tuple[slice, ...]:
        """Where the crop itself lies in a stored volume."""
        sizes = zip(self.shape, self.stored_shape, strict=True)
        return tuple(slice((big - size) // 2, (big - size) // 2 + size) for size, big in sizes)


class PreprocessParams(Section):
    max_failed: Share = 0.2


class AugmentParams(Section):
    """Translations are drawn from the crop's margin. `blur_voxels` is the largest σ.

    The paper has neither `flip_bscans` nor `contrast`, the largest log of a gain and of a gamma.
    """

    flip: Share = 0.5
    flip_bscans: Share = 0.5
    contrast: Share = 0.15
    blur_voxels: NonNegativeFloat = 0.9
    noise: NonNegativeFloat = 0.001
