"""Stored crops as the networks' input: plain, or with the paper's augmentations."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from amdprog.networks.encoder import View
from amdprog.params import AugmentParams, CropParams
from amdprog.retina.crop import Crop
from amdprog.training.loop import seeded

Grey = TypeVar("Grey", torch.Tensor, NDArray[np.float64])


@dataclass(frozen=True)
class RandomGamma:
    """A change of contrast, min(gain × grey ^ gamma, 1), for grey levels from 0 to 1.

    >>> RandomGamma(gain=2.0, gamma=2.0)(np.array([0, 0.5, 1])).tolist()
    [0.0, 0.5, 1.0]
    """

    gain: Any
    gamma: Any

    @classmethod
    def draw(cls, contrast: float, rng: np.random.Generator, shape: tuple[int, ...] = ()) -> Self:
        """log gain and log gamma are uniform within ±`contrast`.

        With a `shape`, there are that many changes, which broadcast against an array's grey levels.
        """
        return cls(*np.exp(rng.uniform(-1, 1, (2, *shape)) * contrast))

    def __call__(self, grey: Grey) -> Grey:
        changed: Grey = grey**self.gamma * self.gain
        return changed.clip(max=1)


@dataclass(frozen=True)
class Views:
    """Each view is a volume and a mask of shape (channels, B-scans, rows, A-scans)."""

    crop: CropParams
    augment: AugmentParams
    with_layers: bool = False

    def plain(self, path: Path) -> View:
        return View(*(part[:, *self.crop.centre] for part in self._load(path)))

    def augmented(self, paths: list[Path], rng: np.random.Generator) -> list[View]:
        """The scans share one translation, flip and contrast, and each gets its own blur and noise.

        The images have no spacing, so TorchIO's millimetres are voxels.
        """
        import torchio as tio  # It is slow to load, and `risk` augments nothing.

        contrast = RandomGamma.draw(self.augment.contrast, rng)
        images: dict[str, tio.Image] = {}
        for n, (volume, mask) in enumerate(map(self._load, paths)):
            images[f"volume{n}"] = tio.ScalarImage(tensor=2 * contrast((volume[:1] + 1) / 2) - 1)
            images[f"mask{n}"] = tio.LabelMap(tensor=torch.cat([mask, volume[1:]]))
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
        moved = ((subject[f"volume{n}"].data, subject[f"mask{n}"].data) for n in range(len(paths)))
        return [View(torch.cat([grey, labels[1:]]), labels[:1]) for grey, labels in moved]

    def _load(self, path: Path) -> View:
        return view_of(Crop.load(path), self.crop, with_layers=self.with_layers)


def view_of(crop: Crop, settings: CropParams, *, with_layers: bool) -> View:
    return View.with_layers(crop, settings) if with_layers else View.of(crop.volume, crop.mask)


def stack(views: list[View], device: torch.device) -> View:
    return View(*(torch.stack(parts).to(device) for parts in zip(*views, strict=True)))
