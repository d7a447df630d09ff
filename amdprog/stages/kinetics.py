"""A video network's starting weights, from a file that the user has fetched."""

import hashlib
from pathlib import Path
from pickle import UnpicklingError

import torch

from amdprog.errors import InputError
from amdprog.networks.rivals import VideoEncoder
from amdprog.study import PARAMS, Study

_ZOO_FILES = {"i3d": "I3D_8x8_R50.pyth", "x3d": "X3D_M.pyth"}


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def kinetics_encoder(study: Study) -> VideoEncoder:
    method, settings = study.params.pretrain.method, study.params.pretrain.kinetics
    if settings.file is None:
        raise InputError(
            f"{study.root / PARAMS}: {method} starts from Kinetics weights. Fetch "
            f"{_ZOO_FILES[method]} from PyTorchVideo's model zoo, and name it in "
            "pretrain.kinetics.file."
        )
    path = study.root / settings.file
    # DVC cannot watch a file that most studies lack, so a parameter stands for its content.
    if (found := file_sha256(path)) != settings.sha256:
        raise InputError(
            f"{path}: its SHA-256 is not the one in {PARAMS}. If this is the right file, "
            f"set pretrain.kinetics.sha256 to {found}."
        )
    return read_kinetics(path, method)


def read_kinetics(path: Path, method: str) -> VideoEncoder:
    encoder = VideoEncoder(method)
    try:
        encoder.load_kinetics(torch.load(path, "cpu", weights_only=True)["model_state"])
    except (UnpicklingError, RuntimeError, EOFError, LookupError, TypeError) as error:
        raise InputError(
            f"{path}: damaged, or not the weights of {method}. "
            f"Name {_ZOO_FILES[method]} from PyTorchVideo's model zoo."
        ) from error
    return encoder
