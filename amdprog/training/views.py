"""Stored crops as the networks' input: plain, or with the paper's augmentations."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from amdprog.networks.visit import Visit
from amdprog.params import AugmentParams, CropParams
from amdprog.retina.crop import Crop
from amdprog.training.loop import seeded


@dataclass(frozen=True)
class Views:
    """Each view is a volume and a mask of shape (1, B-scans, rows, A-scans)."""

    crop: CropParams
    augment: AugmentParams

    def plain(self, path: Path) -> Visit:
        return Visit(*(part[:, *self.crop.centre] for part in _load(path)))

    def augmented(self, paths: list[Path], rng: np.random.Generator) -> list[Visit]:
        """The scans share one translation, flip and contrast, and each gets its own blur and noise.

        The images have no spacing, so TorchIO's millimetres are voxels.
        """
        import torchio as tio  # It is slow to load, and `risk` augments nothing.

        gain, gamma = np.exp(rng.uniform(-1, 1, 2) * self.augment.contrast).tolist()
        images: dict[str, tio.Image] = {}
        for n, (volume, mask) in enumerate(map(_load, paths)):
            grey = (gain * ((volume + 1) / 2) ** gamma).clamp(max=1)
            images[f"volume{n}"] = tio.ScalarImage(tensor=2 * grey - 1)
            images[f"mask{n}"] = tio.LabelMap(tensor=mask)
        margin = np.subtract(self.crop.stored_shape, self.crop.shape)
        start = rng.integers(margin + 1)
        cropping = np.column_stack([start, margin - start]).ravel().tolist()
        transforms = [
            tio.Crop(cropping, copy=False),
            tio.RandomFlip(axes=2, flip_probability=self.augment.flip, copy=False),
            tio.RandomFlip(axes=0, flip_probability=self.augment.flip_bscans, copy=False),
            tio.RandomBlur(std=(0, self.augment.blur_voxels), copy=False),
            tio.RandomNoise(std=(self.augment.noise, self.augment.noise), copy=False),
        ]
        with seeded(int(rng.integers(2**63))):
            subject = tio.Compose(transforms, copy=False)(tio.Subject(images))
        return [
            Visit(subject[f"volume{n}"].data, subject[f"mask{n}"].data) for n in range(len(paths))
        ]


def _load(path: Path) -> Visit:
    crop = Crop.load(path)
    return Visit.of(crop.volume, crop.mask)


def stack(visits: list[Visit], device: torch.device) -> Visit:
    return Visit(*(torch.stack(parts).to(device) for parts in zip(*visits, strict=True)))
