"""Weights with a description, in one safetensors file: nothing in it is ever executed."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel
from safetensors.torch import load_file, save
from torch import Tensor, nn

from amdprog.files import atomic
from amdprog.networks.header import FORMAT_VERSION, opened

Description = TypeVar("Description", bound=BaseModel)
Module = TypeVar("Module", bound=nn.Module)
Upgrade = Callable[[dict[str, Any], dict[str, Tensor]], dict[str, Any]]
"""From the description and the tensors in a file of an earlier format to today's description."""


def save_weights(path: Path, kind: str, description: BaseModel, module: nn.Module) -> None:
    header = {"kind": kind, "format": FORMAT_VERSION, "card": description.model_dump(mode="json")}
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
) -> tuple[Description, Module]:
    """The description in the file, and the module that it describes, with its weights."""
    with opened(path, kind) as header:
        card, tensors = header["card"], load_file(path)
        if header["format"] < FORMAT_VERSION:
            card = upgrade(card, tensors)
        module = build(description := schema.model_validate(card))
        module.load_state_dict(tensors)
    return description, module.eval()
