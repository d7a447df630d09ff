"""A frozen encoder's features, computed once and kept on disk."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import Dataset

from amdprog.networks.encoder import View
from amdprog.progress import progress
from amdprog.training.augmentation import Views
from amdprog.training.devices import best_device, loader
from amdprog.training.storage import Checkpoint, mapped_array

Rows = NDArray[np.intp]
_VOXELS_PER_BATCH = 2**17
_FEATURES_PER_CHUNK = 2**22


def retina_share(mask: Tensor, features: Tensor) -> Tensor:
    """R̂: how much of each feature's block is retina, as (scans, B-scans, depth, A-scans)."""
    return F.interpolate(mask, features.shape[2:], mode="area")[:, 0]


@dataclass(frozen=True)
class _AllViews(Dataset[View]):
    crops: Sequence[Path]
    views: Views
    seed: int

    def __getitem__(self, index: int) -> View:
        view, row = divmod(index, len(self.crops))
        if view == 0:
            return self.views.plain(self.crops[row])
        rng = np.random.default_rng([self.seed, view, row])
        return self.views.augmented([self.crops[row]], rng)[0]


@dataclass(frozen=True)
class FeatureBank:
    """The features that the encoder of this `number` gave every view of every scan.

    `file` holds an array of `shape`: (encoders, views, scans, channels + 1, B-scans, depth,
    A-scans). The last channel is R̂, and view 0 is the plain crop.
    """

    file: Path
    shape: tuple[int, ...]
    number: int = 0

    @property
    def stored(self) -> NDArray[np.float32]:
        """Mapped anew for each use: one mapping would keep all that it has read in memory."""
        return np.asarray(np.memmap(self.file, np.float32, "r", shape=self.shape)[self.number])

    @property
    def views(self) -> int:
        return self.shape[1]

    def example(self, view: int, row: int) -> tuple[Tensor, Tensor]:
        block = torch.tensor(self.stored[view, row])
        return block[:-1], block[-1]

    def mean(self, rows: Rows) -> Tensor:
        sums = [self._features(rows[chunk], 0).sum(dim=0) for chunk in self._chunks(rows)]
        return torch.stack(sums).sum(dim=0) / len(rows)

    @torch.no_grad()
    def map(self, function: Callable[[Tensor], Tensor], rows: Rows, view: int = 0) -> Tensor:
        """Apply `function` to these scans' features, a few at a time."""
        return torch.cat([function(self._features(rows[c], view)) for c in self._chunks(rows)])

    @torch.no_grad()
    def predict(self, model: nn.Module, rows: Rows, months: Tensor) -> Tensor:
        """A head's or a forecaster's p(t), for `months` of shape (times,) or (scans, times)."""
        device = next(model.parameters()).device
        months = months.expand(len(rows), -1).to(device)
        chunks = self._chunks(rows)
        return torch.cat(
            [model(self._features(rows[c], 0).to(device), months[c]) for c in chunks]
        ).cpu()

    def _features(self, rows: Rows, view: int) -> Tensor:
        return torch.from_numpy(self.stored[view, rows, :-1])

    def _chunks(self, rows: Rows) -> list[slice]:
        size = max(1, _FEATURES_PER_CHUNK // math.prod(self.shape[3:]))
        return [slice(start, start + size) for start in range(0, len(rows), size)]


@torch.no_grad()
def encode_views(
    encoders: Sequence[nn.Module],
    crops: Sequence[Path],
    views: Views,
    *,
    count: int,
    seed: int,
    file: Path,
) -> list[FeatureBank]:
    """Encode `count` views of each crop into `file`, going on from where a run stopped.

    The encoders have one architecture, and each view is augmented once for all of them.
    """
    device, total = best_device(), count * len(crops)
    for encoder in encoders:
        encoder.to(device).eval()
    checkpoint = Checkpoint(file.with_suffix(".pt"))
    if not file.exists():
        checkpoint.file.unlink(missing_ok=True)
    saved = checkpoint.load() or {"done": 0, "shape": None}
    done, shape = saved["done"], saved["shape"]

    size = max(1, _VOXELS_PER_BATCH // math.prod(views.crop.shape))
    batches = loader(_AllViews(crops, views, seed), range(done, total), size, device)
    for batch in progress(batches, "Encoding scans", len(batches)):
        volume, mask = (part.to(device) for part in batch)
        # A GPU would round to TF32, and `risk` must find the same features on a CPU.
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            features = [encoder(volume) for encoder in encoders]
        retina = retina_share(mask, features[0])[:, None]
        blocks = torch.stack([torch.cat([own, retina], dim=1) for own in features])
        if shape is None:
            shape = mapped_array(file, np.float32, (len(encoders), total, *blocks.shape[2:])).shape
        stored = np.memmap(file, np.float32, "r+", shape=shape)
        stored[:, done : done + len(volume)] = blocks.cpu()
        done += len(volume)
        if checkpoint.due or done == total:  # At the end, for readers on other machines.
            stored.flush()
            checkpoint.save({"done": done, "shape": shape})
    shape = (len(encoders), count, len(crops), *shape[2:])
    return [FeatureBank(file, shape, number) for number in range(len(encoders))]
