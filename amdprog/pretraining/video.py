"""I3D and X3D, which take B-scans for frames and start from a file of Kinetics weights.

PyTorchVideo takes seconds to import, so that waits until one is built.
"""

import sys
from collections import OrderedDict
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from pickle import UnpicklingError
from types import ModuleType, SimpleNamespace
from typing import Any, cast

import torch
from torch import Tensor, nn

from amdprog.errors import InputError
from amdprog.files import file_sha256
from amdprog.params import MethodName, PretrainParams
from amdprog.pretraining.method import EncoderOnly, Method, PretrainingResult, PretrainingRun
from amdprog.study import PARAMS

ZOO_FILES: dict[MethodName, str] = {"i3d": "I3D_8x8_R50.pyth", "x3d": "X3D_M.pyth"}
_FEATURES = 2048
_KINETICS_MEAN, _KINETICS_SD = 0.45, 0.225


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


def read_kinetics(path: Path, method: MethodName) -> VideoEncoder:
    encoder = VideoEncoder(method)
    try:
        encoder.load_kinetics(torch.load(path, "cpu", weights_only=True)["model_state"])
    except (UnpicklingError, RuntimeError, EOFError, LookupError, TypeError) as error:
        raise InputError(
            f"{path}: damaged, or not the weights of {method}. "
            f"Name {ZOO_FILES[method]} from PyTorchVideo's model zoo."
        ) from error
    return encoder


def _pretrain(run: PretrainingRun) -> PretrainingResult:
    study = run.study
    method, settings = study.params.pretrain.method, study.params.pretrain.kinetics
    if settings.file is None:
        raise InputError(
            f"{study.root / PARAMS}: {method} starts from Kinetics weights. Fetch "
            f"{ZOO_FILES[method]} from PyTorchVideo's model zoo, and name it in "
            "pretrain.kinetics.file."
        )
    path = study.root / settings.file
    # DVC cannot watch a file that most studies lack, so a parameter stands for its content.
    if (found := file_sha256(path)) != settings.sha256:
        raise InputError(
            f"{path}: its SHA-256 is not the one in {PARAMS}. If this is the right file, "
            f"set pretrain.kinetics.sha256 to {found}."
        )
    message = f"Took the weights in {settings.file} as they are."
    return PretrainingResult(EncoderOnly(read_kinetics(path, method)), {}, message)


def _sentence(settings: PretrainParams) -> str:
    file = settings.kinetics.file
    return f"started from the weights in {file and file.name}, and took B-scans for frames."


def _method(name: MethodName, frame_stride: int) -> Method:
    return Method(
        label=name.upper(),
        encoder=lambda network: VideoEncoder(name),
        features=lambda crop, network: (_FEATURES, crop.bscans // frame_stride, 1, 1),
        pretrain=_pretrain,
        name_encoder=lambda network: name.upper(),
        sentence=_sentence,
        settings=("pretrain.kinetics",),
        pooling="mean",
        needs_extra=True,
    )


I3D, X3D = _method("i3d", frame_stride=2), _method("x3d", frame_stride=1)
