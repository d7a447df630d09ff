"""The network: evidence for each stretch of a B-scan, pooled into one logit for any width."""

import warnings
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from amdprog.retina.signs import ROWS

Pair = tuple[int, int]


def _layer(inputs: int, outputs: int, stride: Pair = (1, 1)) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layer = _layer(channels, channels)

    def forward(self, features: Tensor) -> Tensor:
        return torch.add(features, self.layer(features))


class SignsNetwork(nn.Module):
    """From (N, 1, `ROWS`, columns) to N logits."""

    def __init__(self) -> None:
        super().__init__()
        self.trunk = nn.Sequential(
            _layer(4, 16),
            _layer(16, 24, stride=(2, 2)),
            _Residual(24),
            _layer(24, 48, stride=(2, 2)),
            _Residual(48),
            _layer(48, 64, stride=(2, 1)),
            _Residual(64),
        )
        self.head = nn.Sequential(nn.Dropout(0.15), nn.Conv1d(64, 1, 3, padding=1))

    def forward(self, pictures: Tensor) -> Tensor:
        return self.logits(self.features(pictures))

    def features(self, pictures: Tensor) -> Tensor:
        """(N, 64, columns / 8)."""
        # Each 2 × 2 block becomes four channels, which a CPU trains on faster than on one.
        even = pictures[..., : pictures.shape[3] // 2 * 2] - 0.25
        blocks = torch.cat([even[..., i::2, j::2] for i in (0, 1) for j in (0, 1)], dim=1)
        features = self.trunk(blocks.contiguous(memory_format=torch.channels_last))
        return functional.max_pool2d(features, (ROWS // 16, 1))[:, :, 0]

    def logits(self, features: Tensor) -> Tensor:
        evidence = self.head(features)[:, 0]
        # A soft maximum: one lesion is enough, however much dry retina lies beside it.
        return torch.logsumexp(evidence, dim=1) - 3


class BothWays(nn.Module):
    """The mean over a picture and its mirror image, so that the A-scans' order cannot matter."""

    def __init__(self, network: SignsNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        """N logits, and (N, 64) features: each one's mean along the B-scan."""
        plain, mirrored = (self.network.features(x) for x in (pictures, pictures.flip(3)))
        logits = self.network.logits(plain) + self.network.logits(mirrored)
        return logits / 2, (plain + mirrored).mean(dim=2) / 2


def export(network: nn.Module, path: Path) -> None:
    with warnings.catch_warnings():
        # The newer exporter needs another package, and stores the paths of the source files.
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.onnx.export(
            network,
            (torch.zeros(2, 1, ROWS, 160),),
            path,
            input_names=["pictures"],
            output_names=["logits", "features"],
            dynamic_axes={
                "pictures": {0: "bscans", 3: "columns"},
                "logits": {0: "bscans"},
                "features": {0: "bscans"},
            },
            dynamo=False,
        )
