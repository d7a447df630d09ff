"""How Numba compiles and caches the kernels, and how they share torch's threads."""

import hashlib
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Lock
from typing import Any, TypeVar, cast

import numba
import torch
from joblib import cpu_count
from numba.core import config

from amdprog.networks.cpu.strips import LANES

F = TypeVar("F", bound=Callable[..., Any])
_SOURCES = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
# Where there is no OpenMP, Numba's pool aborts if two threads use it at once.
_POOL = Lock()


def compiled(*, reorder_sums: bool = False) -> Callable[[F], F]:
    """A function for kernels to call. Full `fastmath` would lose the NaN of a diverged run."""
    return _njit(
        fastmath={"contract", "reassoc"} if reorder_sums else {"contract"},
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
    )


def kernel(function: F) -> F:
    """A function for `run`, compiled on first use and then kept on disk."""
    # Numba watches only the function's own file, and names what it keeps after the function.
    function.__qualname__ += f"_{LANES}_{hashlib.sha256(_SOURCES).hexdigest()[:12]}"
    dispatcher: Any = _njit(parallel=True, nogil=True, no_cfunc_wrapper=True)(function)
    with suppress(RuntimeError):  # No folder can be written to, so each process compiles.
        dispatcher.enable_caching()
    return cast(F, dispatcher)


def _njit(**options: Any) -> Callable[[F], F]:
    return cast(Callable[[F], F], numba.njit(error_model="numpy", **options))


def run(function: Callable[..., None], *arguments: object) -> None:
    """Call `function(threads, *arguments)` with as many threads as torch has.

    With one thread a kernel must keep out of `prange`, which would end a forked process.
    """
    threads = min(torch.get_num_threads(), _pool_size())
    if threads == 1:
        function(1, *arguments)
        return
    with _POOL:
        numba.set_num_threads(threads)
        function(threads, *arguments)


@cache
def configure_threads() -> None:
    """Call this before the first work on a network."""
    # Torch counts the machine's cores, even in a container that may use two of them.
    is_chosen = "OMP_NUM_THREADS" in os.environ or "MKL_NUM_THREADS" in os.environ
    if not is_chosen and torch.get_num_threads() > cpu_count():
        torch.set_num_threads(cpu_count())
    # On Linux, Numba joins torch's OpenMP. Elsewhere it would load a second one, which can crash.
    if sys.platform != "linux" and "NUMBA_THREADING_LAYER" not in os.environ:
        vars(config)["THREADING_LAYER"] = "workqueue"


@cache
def _pool_size() -> int:
    """On Linux the pool is torch's own OpenMP team, and starting it resets torch's count."""
    threads = torch.get_num_threads()
    size: int = numba.get_num_threads()
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)
    return size
