"""Training under `torchrun`. The main process alone runs the stage, writes and prints.

The others wait for what it broadcasts, and take their share of each step.
"""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta

import torch
from torch import Tensor
from torch import distributed as dist

from amdprog.training.devices import best_device

# The others wait while the main process encodes a whole archive. `torchrun` ends them if it dies.
_TIMEOUT = timedelta(days=20)
_PEER_GONE = re.compile("Connection (closed|reset) by peer|Broken pipe")
_GATHERING = ContextVar("gathering", default=True)


@contextmanager
def process_group() -> Iterator[None]:
    """Meet the other processes, if there are any. At the end, the main one tells them to stop."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield
        return
    # Windows has no NCCL.
    has_nccl = best_device().type == "cuda" and dist.is_nccl_available()
    backends = "cpu:gloo,cuda:nccl" if has_nccl else "gloo"
    dist.init_process_group(backends, timeout=_TIMEOUT)
    try:
        yield
    except RuntimeError as error:
        if not _PEER_GONE.search(str(error)):
            raise
        sys.exit(1)  # Another process has ended, and has said why.
    if rank() == 0:
        broadcast(None)
    dist.destroy_process_group()


def process_count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def broadcast(message: object) -> None:
    dist.broadcast_object_list([message], src=0, device=torch.device("cpu"))


def broadcasts() -> Iterator[object]:
    while True:
        received: list[object] = [None]
        try:
            dist.broadcast_object_list(received, src=0, device=torch.device("cpu"))
        except RuntimeError:  # The main process has ended, and has said why.
            sys.exit(1)
        if received[0] is None:
            return
        yield received[0]


def all_agree(vote: bool) -> bool:
    """Whether every process votes yes. All must ask."""
    votes = torch.tensor(int(vote))
    if process_count() > 1:
        dist.all_reduce(votes)
    return int(votes) == process_count()


def gather_rows(rows: Tensor) -> Tensor:
    """Every process's rows, for a loss that all compute alike. Validation is not shared."""
    if process_count() == 1 or not torch.is_grad_enabled():
        return rows
    return uncompiled(_gather, rows)


def _gather(rows: Tensor) -> Tensor:
    if not _GATHERING.get():
        return rows
    own = rows.detach().contiguous()
    parts = [torch.empty_like(own) for _ in range(process_count())]
    dist.all_gather(parts, own)
    # The same values. Each process finds its rows' part of the gradient, and DDP takes the mean of
    # the parts where their sum is needed.
    parts[rank()] = own + process_count() * (rows - own)
    return torch.cat(parts)


@contextmanager
def without_gathering() -> Iterator[None]:
    """For a trial step, which may fail in one process and must not leave the others waiting."""
    token = _GATHERING.set(False)
    try:
        yield
    finally:
        _GATHERING.reset(token)


def uncompiled(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """Call it outside any compiled graph. A decorator would load the compiler in every command."""
    return torch.compiler.disable(function)(*tensors)  # type: ignore[no-any-return, no-untyped-call]
