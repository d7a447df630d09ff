"""Scans between two visits, by interpolating Morph-SSL's features (section IV-C)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

from amdprog.networks.encoder import View
from amdprog.params import CropParams
from amdprog.pretraining.morph_ssl import Morph, MorphNetwork
from amdprog.retina.crop import Crop

Volume = NDArray[np.float32]
_SIGMA_VOXELS = 0, 0.4, 1


@dataclass(frozen=True)
class Frames:
    """A volume for each ρ, and the whole morph's `movement_um` and `added`, within the retina.

    If they are made `from_both_ends`, the volume at ρ = 1 is the later scan itself.
    """

    rhos: Sequence[float]
    volumes: list[Volume]
    movement_um: Volume
    added: Volume
    crop: CropParams
    from_both_ends: bool = False


@dataclass(frozen=True)
class Morphing:
    """Volumes are (B-scans, rows, A-scans), and grey levels run from −1 to 1."""

    earlier: View
    whole: Morph
    crop: CropParams

    @classmethod
    @torch.no_grad()
    def between(
        cls, network: MorphNetwork, settings: CropParams, earlier: Crop, later: Crop
    ) -> Self:
        device = next(network.parameters()).device
        first, second = (
            View(*(part[None].to(device) for part in View.of(crop.volume, crop.mask)))
            for crop in (earlier, later)
        )
        return cls(first, network(first.volume, second.volume), settings)

    def frames(self, rhos: Sequence[float], back: "Morphing | None" = None) -> Frames:
        """With the morph `back` from the later scan, the frames are made from both ends."""
        volumes = [self.two_way(back, rho) if back else self.volume(rho) for rho in rhos]
        movement_um = self.movement_um() * self.mask(1)
        return Frames(rhos, volumes, movement_um, self.added(1), self.crop, back is not None)

    def scaled(self, rho: float) -> Morph:
        """The morph to F + ρ (F' − F).

        The decoders take the morph's pattern from the direction of that step and its size from the
        step's length, so one decoding serves every ρ.
        """
        return Morph(rho * self.whole.displacement, rho * self.whole.added)

    def volume(self, rho: float) -> Volume:
        moved = self.scaled(rho).deform(self.earlier.volume)[0, 0].cpu().numpy()
        return np.asarray(np.clip(moved + self.added(rho), -1, 1))

    def two_way(self, back: "Morphing", rho: float) -> Volume:
        """Both scans moved to ρ, and blended. Each knows what the other's morph misses.

        A scan in between would have its own speckle, so the blend is smoothed: fully halfway, and
        not at all at the ends, which stay the real scans.
        """
        blend = (1 - rho) * self.volume(rho) + rho * back.volume(1 - rho)
        smoothing = gaussian_filter(blend, _SIGMA_VOXELS) - blend
        return np.asarray(blend + 4 * rho * (1 - rho) * smoothing, np.float32)

    def mask(self, rho: float) -> Volume:
        return self.scaled(rho).deform(self.earlier.mask)[0, 0].cpu().numpy()

    def added(self, rho: float) -> Volume:
        """A, within the retina: training leaves it free elsewhere."""
        return np.asarray(self.scaled(rho).added[0, 0].cpu().numpy() * self.mask(rho))

    def movement_um(self) -> Volume:
        """(3, ...): how far the tissue has come along each axis. D points back to where it was."""
        half_span_um = (np.array(self.crop.shape) - 1) / 2 * self.crop.voxel_um()
        movement = -self.whole.displacement[0].cpu().numpy() * half_span_um[:, None, None, None]
        return np.asarray(movement, np.float32)
