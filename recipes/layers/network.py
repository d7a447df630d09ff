"""A U-Net that finds the surfaces, the fluid and the atrophy in a B-scan."""

from itertools import pairwise
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

from amdprog.retina.evidence import COLUMNS_PER_CELL, ROWS_PER_CELL

WIDTHS = (24, 32, 48, 64)
# Channels of a cell: scores, offsets in 2 columns, fluid in 2 × 2 places, and kinds of column.
_OUTPUTS = (3, 3 * 2, 2 * 4, 3)


def _layer(inputs, outputs, kernel=3, stride=1, padding=1, dilation=1):
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Network(nn.Module):
    """From (B-scans, 1, rows, columns) to the scores, offsets, fluid and kinds of `Evidence`."""

    def __init__(self):
        super().__init__()
        first, last = WIDTHS[0], WIDTHS[-1]
        steps = list(pairwise(WIDTHS))
        self.stem = _layer(1, first, (8, 6), (ROWS_PER_CELL, COLUMNS_PER_CELL), (2, 2))
        self.down = nn.ModuleList(
            nn.Sequential(_layer(fine, coarse, stride=2), _layer(coarse, coarse))
            for fine, coarse in steps
        )
        # Under a wide detachment, Bruch's membrane is known only from millimetres away.
        self.context = nn.ModuleList(
            _layer(last, last, padding=reach, dilation=reach) for reach in ((2, 2), (1, 4), (1, 2))
        )
        self.narrow = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in steps[::-1])
        self.up = nn.ModuleList(_layer(fine, max(fine, 32)) for fine, _ in steps[::-1])
        self.head = nn.Conv2d(32, sum(_OUTPUTS), 1)
        # Lesions are rare.
        nn.init.constant_(self.head.bias[sum(_OUTPUTS[:2]) :], -5)

    def forward(self, images):
        features, skipped = self.stem(images), []
        for down in self.down:
            skipped.append(features)
            features = down(features)
        for context in self.context:
            features = features + context(features)
        for narrow, up in zip(self.narrow, self.up, strict=True):
            features = up(functional.interpolate(narrow(features), scale_factor=2) + skipped.pop())
        scores, offsets, fluid, kinds = self.head(features).contiguous().split(_OUTPUTS, dim=1)
        offsets = torch.stack(offsets.chunk(2, dim=1), dim=4).flatten(3)
        kinds = torch.stack([kinds.amax(dim=2)] * 2, dim=3).flatten(2)
        return scores, offsets, functional.pixel_shuffle(fluid, 2), kinds


def export(network: Network, path: Path) -> None:
    torch.onnx.export(
        network.eval(),
        (torch.zeros(1, 1, 64, 32),),
        path,
        input_names=["images"],
        output_names=["scores", "offsets", "fluid", "kinds"],
        dynamic_axes={"images": {0: "bscans", 2: "rows", 3: "columns"}},
        dynamo=False,
    )
