"""A U-Net that scores each cell of a B-scan as the place of each surface."""

from itertools import pairwise
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

from amdprog.retina.layers import ROWS_PER_CELL

WIDTHS = (16, 24, 40, 64)


def _layer(inputs, outputs, kernel=3, stride=1, padding=1, dilation=1):
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Network(nn.Module):
    """From (B-scans, 1, rows, columns) to the three arrays of `evidence.Evidence`."""

    def __init__(self):
        super().__init__()
        first, last = WIDTHS[0], WIDTHS[-1]
        steps = list(pairwise(WIDTHS))
        self.stem = _layer(1, first, (2 * ROWS_PER_CELL, 3), (ROWS_PER_CELL, 1), (2, 1))
        self.down = nn.ModuleList(
            nn.Sequential(_layer(fine, coarse, stride=2), _layer(coarse, coarse))
            for fine, coarse in steps
        )
        # Under a wide detachment, Bruch's membrane is known only from millimetres away.
        self.context = nn.ModuleList(
            _layer(last, last, padding=reach, dilation=reach) for reach in ((2, 2), (1, 4))
        )
        self.narrow = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in steps[::-1])
        self.up = nn.ModuleList(_layer(fine, fine) for fine, _ in steps[::-1])
        self.head = nn.Conv2d(first, 8, 3, padding=1)

    def forward(self, images):
        features, skipped = self.stem(images), []
        for down in self.down:
            skipped.append(features)
            features = down(features)
        for context in self.context:
            features = features + context(features)
        for narrow, up in zip(self.narrow, self.up, strict=True):
            features = up(functional.interpolate(narrow(features), scale_factor=2) + skipped.pop())
        scores, offsets, kinds = self.head(features).contiguous().split([3, 3, 2], dim=1)
        return scores, offsets, kinds.amax(dim=2)


def export(network: Network, path: Path) -> None:
    torch.onnx.export(
        network.eval(),
        (torch.zeros(1, 1, 64, 32),),
        path,
        input_names=["images"],
        output_names=["scores", "offsets", "kinds"],
        dynamic_axes={"images": {0: "bscans", 2: "rows", 3: "columns"}},
        dynamo=False,
    )
