"""Arrays that are too large for memory, or to copy into every process."""

import math
import os
import sys
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike, NDArray

from amdprog.training.checkpoints import DISK_FULL, write_error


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
        raise write_error(file, f"{size / 1e9:.2g} GB of scratch space", error) from error


def _reserve(file: Path, size: int) -> None:
    """Claim the space now: a mapped page that finds none kills the process without a word."""
    # Not for appending: where the C library has to imitate `fallocate`, it refuses such a file.
    with file.open("r+b") as opened:
        if sys.platform == "linux":
            try:
                os.posix_fallocate(opened.fileno(), 0, size)
                return
            except OSError as error:
                if error.errno in DISK_FULL:
                    raise
        # The file system cannot reserve space, so fill it.
        for start in range(opened.seek(0, os.SEEK_END), size, 2**24):
            opened.write(bytes(min(2**24, size - start)))


class MappedArray(np.memmap[Any, Any]):
    """It, and any view of it, pickles as its place in the file."""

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
