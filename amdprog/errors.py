"""The errors that a user can fix. The command line prints them without a traceback."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Literal, Self


class InputError(Exception):
    """Bad input. The message names the file, the cause and the remedy.

    Files are often named after the patient. So an error about a scan gets its names through
    `about`, or states its `cause` apart, and a page that may be shared shows only the `cause`.

    Attributes:
        cause: The message without the name of any file, folder or series, or any text of a header.
    """

    def __init__(self, message: str, *, cause: str | None = None) -> None:
        super().__init__(printable(message))
        self.cause = cause or str(self)

    def about(self, name: object, called: str | None = None) -> Self:
        """The same error with a name before its message, and what it is `called` before its cause.

        >>> error = InputError("it is empty.").about("Smith.npz", "its layers file")
        >>> str(error), error.cause
        ('Smith.npz: it is empty.', 'its layers file: it is empty.')
        """
        named = copy.copy(self)
        named.args = (printable(f"{name}: {self}"),)
        named.cause = f"{called}: {self.cause}" if called else self.cause
        return named


def printable(name: object) -> str:
    r"""A name that can be written as UTF-8: an old share's Latin-1 `ä` becomes `\xe4`."""
    return str(name).encode(errors="surrogateescape").decode(errors="backslashreplace")


@contextmanager
def naming(name: object, called: str | None = None) -> Iterator[None]:
    """Any `InputError` in the block is `about` this name."""
    try:
        yield
    except InputError as error:
        raise error.about(name, called) from error


def explain(error: Exception) -> str:
    """Why a scan failed, for an error of any kind, with no name and no text of a library's."""
    if isinstance(error, InputError):
        return error.cause
    if isinstance(error, MemoryError):
        return "there is not enough memory for this scan. Use a computer with more."
    if isinstance(error, OSError):
        cause = error.strerror or type(error).__name__
        return (
            f"it could not be read ({cause}). Check the drive and the permissions, and try again."
        )
    if isinstance(error, ImportError):
        return f"the library {error.name} could not be loaded. Install amdprog again."
    return f"amdprog failed on this scan with a {type(error).__name__}. Please report this bug."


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
