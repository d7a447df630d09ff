"""Unfinished work on disk: checkpoints, and arrays that are too large for memory."""

import errno
import math
import os
import sys
import time
from contextlib import suppress
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import Any, SupportsIndex
from zipfile import BadZipFile, ZipFile

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray

from amdprog.errors import InputError
from amdprog.files import atomic
from amdprog.progress import console

SAVE_EVERY_S = 120.0
_DISK_FULL = errno.ENOSPC, errno.EDQUOT
State = dict[str, Any]


class Checkpoint:
    """One file, replaced whole or not at all. Its folder's name says whose run it belongs to.

    It holds tensors and plain values, and nothing that is executed on loading.
    """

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
            raise _write_error(self.file, "the checkpoint", error) from error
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


def mapped_array(file: Path, dtype: DTypeLike, shape: tuple[int, ...]) -> "MappedArray":
    """An array in `file`, which keeps what it holds and is made if need be."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
        _reserve(file, size)
        return MappedArray(file, dtype, "r+", shape=shape)
    except OSError as error:
        with suppress(OSError):
            file.unlink()
        raise _write_error(file, f"{size / 1e9:.2g} GB of scratch space", error) from error


def _reserve(file: Path, size: int) -> None:
    """Claim the space now: a mapped page that finds none kills the process without a word."""
    # Not for appending: where the C library has to imitate `fallocate`, it refuses such a file.
    with file.open("r+b") as opened:
        if sys.platform == "linux":
            try:
                os.posix_fallocate(opened.fileno(), 0, size)
                return
            except OSError as error:
                if error.errno in _DISK_FULL:
                    raise
        # The file system cannot reserve space, so fill it.
        for start in range(opened.seek(0, os.SEEK_END), size, 2**24):
            opened.write(bytes(min(2**24, size - start)))


class MappedArray(np.memmap[Any, Any]):
    """It, and any view of it, pickles as its place in the file, so no process gets a copy."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if self.filename is None:  # The result of arithmetic, which lies in memory.
            return np.asarray(self).__reduce_ex__(protocol)
        self.flush()  # For readers on other machines.
        whole: NDArray[Any] = self
        while isinstance(whole.base, np.ndarray):
            whole = whole.base
        offset = self.ctypes.data - whole.ctypes.data
        return _view, (Path(self.filename), self.shape, self.dtype, offset, self.strides)


def _view(
    file: Path, shape: tuple[int, ...], dtype: DTypeLike, offset: int, strides: tuple[int, ...]
) -> NDArray[Any]:
    status = file.stat()
    whole = _bytes_of(file, status.st_ino, status.st_mtime_ns)
    return np.ndarray(shape, dtype, whole, offset, strides)


@lru_cache(maxsize=1)
def _bytes_of(file: Path, *version: int) -> NDArray[np.uint8]:
    """Thousands of views share one mapping, since each mapping holds a file open."""
    return np.memmap(file, np.uint8, "r")


def _write_error(file: Path, what: str, error: OSError) -> InputError:
    remedy = "Free some space there" if error.errno in _DISK_FULL else "Fix that"
    return InputError(
        f"{file}: {what} cannot be written ({error.strerror}). {remedy}, and run the same command "
        "to resume from the last checkpoint."
    )
