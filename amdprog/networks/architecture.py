"""Which encoder and which head a method has, and the features that pass between them."""

from typing import Self

from torch import nn

from amdprog.extras import require_extra
from amdprog.networks import rivals
from amdprog.networks.encoder import Encoder
from amdprog.networks.forecaster import Head, build_head, feature_shape
from amdprog.networks.paper_head import Shape
from amdprog.networks.pooled_head import PooledHead
from amdprog.params import (
    BSCAN_METHODS,
    POOLED_METHODS,
    VIDEO_METHODS,
    CropParams,
    Method,
    NetworkParams,
    Params,
    Section,
    TtcParams,
)

OWN_ENCODER = ("morph", "interval")


def require_libraries(method: Method) -> None:
    if method not in OWN_ENCODER:
        require_extra("rivals", f"The {method} method")


class Architecture(Section):
    """All that an encoder's weights need in order to mean something."""

    method: Method = "morph"
    crop: CropParams
    network: NetworkParams

    @classmethod
    def of(cls, params: Params, **others: object) -> Self:
        shared = {"method": params.pretrain.method, "crop": params.crop, "network": params.network}
        return cls.model_validate(shared | others)

    def fits(self, params: Params) -> bool:
        wanted = params.pretrain.method, params.crop, params.network
        return (self.method, self.crop, self.network) == wanted

    @property
    def features(self) -> Shape:
        channels, bscans, rows, ascans = feature_shape(self.crop, self.network)
        if self.method in BSCAN_METHODS:
            return self.network.resnet.features, self.crop.bscans, 1, 1
        if self.method in VIDEO_METHODS:
            frames = self.crop.bscans // 2 if self.method == "i3d" else self.crop.bscans
            return rivals.VIDEO_FEATURES, frames, 1, 1
        if self.method == "genesis":
            channels = self.network.channels * 2**self.network.blocks
        return channels, bscans, rows, ascans

    def new_encoder(self) -> nn.Module:
        require_libraries(self.method)
        if self.method in BSCAN_METHODS:
            return rivals.BScanEncoder(self.network.resnet)
        if self.method in VIDEO_METHODS:
            return rivals.VideoEncoder(self.method)
        if self.method == "genesis":
            return rivals.contracting_path(rivals.unet(self.network))
        return Encoder(self.network)

    def new_head(self, settings: TtcParams) -> Head:
        if settings.head == "paper" and self.method in POOLED_METHODS:
            return PooledHead(self.features, settings, video=self.method in VIDEO_METHODS)
        return build_head(self.features, settings)
