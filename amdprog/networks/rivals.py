"""The encoders that the paper compares with, from the libraries of the `rivals` extra.

Each maps (batch, 1, B-scan, depth, A-scan) to (batch, channel, B-scan, depth, A-scan), as
Morph-SSL's does. The libraries take seconds to import, so that waits until one is built.
"""

import sys
from collections import OrderedDict
from collections.abc import Mapping
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any, cast

from torch import Tensor, nn

from amdprog.networks.encoder import strides
from amdprog.params import NetworkParams, ResNetParams

VIDEO_FEATURES = 2048
_KINETICS_MEAN, _KINETICS_SD = 0.45, 0.225


def unet(settings: NetworkParams) -> Any:
    """MONAI's U-Net, as wide and as deep as Morph-SSL's encoder, and with its layer norm."""
    steps = strides(settings)
    return import_module("monai.networks.nets").DynUNet(
        spatial_dims=3,
        in_channels=1,
        out_channels=1,
        kernel_size=[3] * settings.blocks,
        strides=[1, *steps],
        upsample_kernel_size=steps,
        filters=[settings.channels * 2 ** (level + 1) for level in range(settings.blocks)],
        norm_name=("group", {"num_groups": 1}),
    )


def contracting_path(network: Any) -> nn.Module:
    """The half of a `unet` that is its encoder. The two share their weights."""
    return nn.Sequential(network.input_block, *network.downsamples, network.bottleneck)


class BScanEncoder(nn.Module):
    """MONAI's 2D ResNet, which gives one vector for each B-scan."""

    def __init__(self, settings: ResNetParams) -> None:
        super().__init__()
        build = getattr(import_module("monai.networks.nets"), f"resnet{settings.depth}")
        self.resnet = build(
            spatial_dims=2,
            n_input_channels=1,
            conv1_t_stride=2,
            widen_factor=settings.channels / 64,
            feed_forward=False,
            bias_downsample=False,
        )

    def forward(self, volume: Tensor) -> Tensor:
        vectors: Tensor = self.resnet(volume.movedim(2, 1).flatten(0, 1))
        return vectors.view(len(volume), -1, vectors.shape[1]).mT[..., None, None]


class VideoEncoder(nn.Module):
    """PyTorchVideo's I3D-R50 or X3D-M without its last layer, taking B-scans for frames.

    It pools within frames, and leaves the pooling over frames to the head.
    """

    def __init__(self, method: str) -> None:
        super().__init__()
        self.method = method
        models, pool = _video_models(), nn.AdaptiveAvgPool3d((None, 1, 1))
        self.blocks = (models.i3d_r50() if method == "i3d" else models.x3d_m()).blocks
        if method == "i3d":
            self.blocks[-1] = pool
        else:  # X3D's head has a layer on either side of its pooling.
            self.blocks[-1] = nn.Sequential(OrderedDict(pool=self.blocks[-1].pool))
            self.blocks[-1].pool.pool = pool

    def forward(self, volume: Tensor) -> Tensor:
        x = ((volume + 1) / 2 - _KINETICS_MEAN).expand(-1, 3, -1, -1, -1) / _KINETICS_SD
        for block in self.blocks:
            x = block(x)
        return x

    def __reduce__(self) -> Any:
        """For `torchrun`'s other processes: the library's layers do not pickle."""
        return _rebuilt, (self.method, self.state_dict(), self.training)

    def load_kinetics(self, weights: Mapping[str, Tensor]) -> None:
        """Take the library's whole network, less the layer that names the actions."""
        last = f"blocks.{len(self.blocks) - 1}.proj."
        self.load_state_dict({name: x for name, x in weights.items() if not name.startswith(last)})


def _rebuilt(method: str, weights: Mapping[str, Tensor], training: bool) -> VideoEncoder:
    encoder = VideoEncoder(method)
    encoder.load_state_dict(weights)
    return encoder.train(training)


def _video_models() -> ModuleType:
    """PyTorchVideo imports torchvision for one layer of its object detectors, which we never
    build. Torchvision works only with the exact build of torch that it was made for, so a
    placeholder stands in for that import, and users need not install it."""
    name = "torchvision.ops"
    if standing_in := name not in sys.modules:
        sys.modules[name] = cast(ModuleType, SimpleNamespace(RoIAlign=None))
    try:
        return import_module("pytorchvideo.models.hub")
    finally:
        if standing_in:
            del sys.modules[name]
