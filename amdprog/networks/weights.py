"""Weights with a description, in one safetensors file: nothing in it is ever executed.

Reading the description needs no torch, so a command can start on its scans while torch loads.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open

from amdprog.errors import InputError
from amdprog.files import atomic

if TYPE_CHECKING:
    from torch import Tensor, nn

Description = TypeVar("Description", bound=BaseModel)
Module = TypeVar("Module", bound="nn.Module")
Upgrade = Callable[[dict[str, Any], dict[str, "Tensor"]], dict[str, Any]]
"""From the description and the tensors in a file of an earlier format to today's description."""

FORMATS = {"model": 4, "pretrained network": 4, "forecast model": 4}
"""The version that is written, for each kind of file."""
_REMEDY = "Make it with `dvc repro`, fetch it with `dvc pull`, or name another file."
_DAMAGE = SafetensorError, KeyError, ValidationError, json.JSONDecodeError, RuntimeError


def save_weights(path: Path, kind: str, description: BaseModel, module: "nn.Module") -> None:
    from safetensors.torch import save

    header = {"kind": kind, "format": FORMATS[kind], "card": description.model_dump(mode="json")}
    tensors = {name: tensor.cpu().contiguous() for name, tensor in module.state_dict().items()}
    with atomic(path) as scratch:
        # One entry, because safetensors writes several in no fixed order.
        scratch.write_bytes(save(tensors, {"amdprog": json.dumps(header)}))


def load_weights(
    path: Path,
    kind: str,
    schema: type[Description],
    build: Callable[[Description], Module],
    upgrade: Upgrade = lambda card, tensors: card,
    without: tuple[str, ...] = (),
) -> tuple[Description, Module]:
    """The description in the file, and the module that it describes, with its weights.

    Tensors whose names start with one of `without` are left out, for a module built without them.
    """
    from safetensors.torch import load_file

    with opened(path, kind) as header:
        card, tensors = header["card"], load_file(path)
        if header["format"] < FORMATS[kind]:
            card = upgrade(card, tensors)
        module = build(description := schema.model_validate(card))
        module.load_state_dict({n: x for n, x in tensors.items() if not n.startswith(without)})
    return description, module.eval()


def kind_of(path: Path) -> str | None:
    """None if the file is missing, damaged or not amdprog's."""
    with suppress(OSError, *_DAMAGE):
        return str(_header(path)["kind"])
    return None


def _header(path: Path) -> Any:
    with safe_open(path, "np") as file:
        return json.loads((file.metadata() or {})["amdprog"])


@contextmanager
def opened(path: Path, kind: str) -> Iterator[dict[str, Any]]:
    """The header, with `format` and `card`. What goes wrong in using it counts as damage."""
    if not path.is_file():
        raise InputError(f"{path}: there is no such {kind} file. {_REMEDY}")
    try:
        header = _header(path)
        if header["kind"] != kind:
            raise InputError(f"{path}: this is a {header['kind']} file, not a {kind}. {_REMEDY}")
        if header["format"] > FORMATS[kind]:
            raise InputError(f"{path}: made by a newer amdprog. Upgrade amdprog to open it.")
        yield header
    except _DAMAGE as error:
        raise InputError(f"{path}: damaged, or not an amdprog {kind} file. {_REMEDY}") from error
