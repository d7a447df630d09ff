"""Unfinished work on disk: tensors and plain values, and nothing that is executed on loading."""

import errno
import os
import time
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import torch

from amdprog.errors import InputError
from amdprog.files import atomic
from amdprog.progress import console

SAVE_EVERY_S = 120.0
DISK_FULL = errno.ENOSPC, errno.EDQUOT
State = dict[str, Any]


class Checkpoint:
    """One file, replaced whole or not at all. Its folder's name says whose run it belongs to."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self._saved_s = time.monotonic()

    @property
    def due(self) -> bool:
        return time.monotonic() - self._saved_s >= SAVE_EVERY_S

    def save(self, state: State) -> None:
        # Through memory, because torch's own writer hides the cause of a failed write.
        torch.save(state, content := BytesIO())
        try:
            with atomic(self.file) as scratch, scratch.open("wb") as file:
                file.write(content.getbuffer())
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise write_error(self.file, "the checkpoint", error) from error
        self._saved_s = time.monotonic()

    def load(self) -> State | None:
        if not self.file.exists():
            return None
        if not self._is_whole():
            console.print(f"{self.file}: damaged, so that part starts again.")
            return None
        state: State = torch.load(self.file, map_location="cpu", weights_only=True)
        return state

    def _is_whole(self) -> bool:
        try:
            with ZipFile(self.file) as archive:
                return archive.testzip() is None
        except BadZipFile:
            return False


def write_error(file: Path, what: str, error: OSError) -> InputError:
    remedy = "Free some space there" if error.errno in DISK_FULL else "Fix that"
    return InputError(
        f"{file}: {what} cannot be written ({error.strerror}). {remedy}, and run the same command "
        "to resume from the last checkpoint."
    )
