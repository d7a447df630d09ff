"""Libraries that only some users need."""

from importlib.util import find_spec
from typing import Literal

from amdprog.errors import InputError

_MODULES = {
    "cluster": ("distributed",),
    "rivals": ("monai", "pytorch_metric_learning", "pytorchvideo", "transformers"),
}


def require_extra(extra: Literal["cluster", "rivals"], purpose: str) -> None:
    if not all(map(find_spec, _MODULES[extra])):
        raise InputError(
            f"{purpose} needs amdprog's {extra} extra. "
            f'In the folder of its source, run: pip install ".[{extra}]"'
        )
