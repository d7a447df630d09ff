"""Where training runs: which GPU a process uses, and how its batches get there."""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch
from filelock import BaseFileLock, FileLock, Timeout
from joblib import cpu_count
from torch.utils.data import DataLoader, Dataset

from amdprog.errors import InputError
from amdprog.networks.cpu.compiling import configure_threads
from amdprog.progress import console
from amdprog.runtime.machine import GPU_LOCKS

WORKERS_SETTING = "AMDPROG_WORKERS"
_MAX_WORKERS = 12
# Torch's default `prefetch_factor`.
_BATCHES_A_WORKER = 2
# The CPU's allocator, CUDA's libraries, and a loader whose worker the system killed for its memory
# all raise a plain RuntimeError.
_NO_MEMORY = re.compile(
    r"out of memory|not enough memory|allocate memory|bad_alloc|_ALLOC(ATION)?_FAILED"
    r"|killed by signal: Killed",
    re.IGNORECASE,
)
_CUDA = re.compile("CUDA|CUDNN|CUBLAS")


def best_device() -> torch.device:
    configure_threads()
    if (gpu := own_gpu()) is None:
        return torch.device("cpu")
    torch.cuda.set_device(gpu)
    return torch.device("cuda", gpu)


@cache
def own_gpu() -> int | None:
    """Its number, or None if there is none that this build of torch can use."""
    faults = {gpu: why_unusable(gpu) for gpu in range(gpu_count())}
    usable = [gpu for gpu, fault in faults.items() if not fault]
    if not usable:
        if faults:
            console.print(f"Warning: using the CPU. {faults[0]}")
        return None
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        if (rank := int(os.environ["LOCAL_RANK"])) >= len(usable):
            raise InputError(f"Each process needs a GPU. Set --nproc-per-node to {len(usable)}.")
        return usable[rank]
    if folder := os.environ.get(GPU_LOCKS):
        return usable[_claim_slot(Path(folder))[0] % len(usable)]
    return usable[0]


def gpu_count() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def why_unusable(gpu: int) -> str | None:
    """Torch also offers the cards that it has no kernels for, and fails at the first operation."""
    if not torch.version.cuda:  # ROCm names its cards in another way.
        return None
    card = torch.cuda.get_device_capability(gpu)
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    # Machine code serves the later cards of its generation, and PTX ("compute") all later cards.
    if not built or any(
        (int(major), int(minor)) <= card and (kind == "compute" or int(major) == card[0])
        for kind, major, minor in built
    ):
        return None
    cause = (
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(gpu)} "
        f"(compute capability {card[0]}.{card[1]})."
    )
    if card < (5, 0):
        return f"{cause} No current build of torch has."
    version, build = torch.__version__.partition("+")[0], "cu126" if card < (10, 0) else "cu130"
    return (
        f"{cause} Install the build that has: pip install torch=={version}+{build} "
        f"--index-url https://download.pytorch.org/whl/{build}"
    )


@cache
def _claim_slot(folder: Path) -> tuple[int, BaseFileLock]:
    """The lowest number that no running process has. The cache holds its lock until the end."""
    folder.mkdir(parents=True, exist_ok=True)
    slot = 0
    while True:
        try:
            return slot, FileLock(folder / f"{slot}.lock").acquire(blocking=False).lock
        except Timeout:
            slot += 1


@contextmanager
def explaining_lack_of_memory(label: str) -> Iterator[None]:
    """Turn the many ways in which memory runs out into one message."""
    try:
        yield
    except (MemoryError, RuntimeError, OSError) as error:
        has_class = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if not has_class and not _NO_MEMORY.search(str(error)):
            raise
        on_gpu = isinstance(error, torch.OutOfMemoryError) or _CUDA.search(str(error))
        raise InputError(
            f"{label} ran out of {'GPU memory' if on_gpu else 'memory'}. In params.yaml, lower its "
            "batch_size, or the bscans, rows or ascans under crop. If another program holds the "
            "memory, end it and run the same command to resume."
        ) from error


def loader(
    dataset: Dataset[Any], indices: Iterable[int], batch_size: int, device: torch.device
) -> DataLoader[Any]:
    """On a CPU the network needs every core, and for a GPU they prepare batches ahead.

    Each worker may get a pickled copy of `dataset`, which must hold nothing that is on a GPU.
    """
    ahead = device.type != "cpu"
    workers = _worker_count(batch_size * sum(part.nbytes for part in dataset[0])) if ahead else 0
    return DataLoader(dataset, batch_size, sampler=indices, num_workers=workers, pin_memory=ahead)


def _worker_count(batch_bytes: int) -> int:
    if chosen := os.environ.get(WORKERS_SETTING):
        if not chosen.isdecimal():
            raise InputError(f"{WORKERS_SETTING} is {chosen!r}. Set it to 0, or a whole number.")
        return int(chosen)
    neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    cores: int = cpu_count() // neighbours
    wanted = max(1, min(cores - 1, _MAX_WORKERS))
    if (free := free_shared_bytes()) is None:
        return wanted
    # One more batch is being read.
    fitting = max(0, free // neighbours // batch_bytes - 1) // _BATCHES_A_WORKER
    if fitting < wanted:
        _warn_of_shared_memory()
    return min(wanted, fitting)


def free_shared_bytes() -> int | None:
    """Workers hand over their batches in shared memory. Only Linux keeps that apart."""
    if sys.platform != "linux":
        return None
    try:
        return shutil.disk_usage("/dev/shm").free
    except OSError:
        return 0


@cache
def _warn_of_shared_memory() -> None:
    console.print(
        "Warning: /dev/shm is small, so fewer workers load batches and the GPU may wait for them. "
        "In Docker, add --shm-size=8g."
    )
