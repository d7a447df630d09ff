"""The description in a file of weights. Reading it needs no torch."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from safetensors import SafetensorError, safe_open

from amdprog.errors import InputError

FORMAT_VERSION = 3
_REMEDY = "Make it with `dvc repro`, fetch it with `dvc pull`, or name another file."
_DAMAGE = SafetensorError, KeyError, ValidationError, json.JSONDecodeError, RuntimeError


@contextmanager
def opened(path: Path, kind: str) -> Iterator[dict[str, Any]]:
    """The header, with `format` and `card`. What goes wrong in using it counts as damage."""
    if not path.is_file():
        raise InputError(f"{path}: there is no such {kind} file. {_REMEDY}")
    try:
        with safe_open(path, "np") as file:
            header = json.loads((file.metadata() or {})["amdprog"])
        if header["kind"] != kind:
            raise InputError(f"{path}: this is a {header['kind']} file, not a {kind}. {_REMEDY}")
        if header["format"] > FORMAT_VERSION:
            raise InputError(f"{path}: made by a newer amdprog. Upgrade amdprog to open it.")
        yield header
    except _DAMAGE as error:
        raise InputError(f"{path}: damaged, or not an amdprog {kind} file. {_REMEDY}") from error
