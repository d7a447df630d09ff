"""Training under `torchrun`. The first process leads: it alone runs the stage, writes and prints.

The others wait for its orders, and take their share of each step.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta

import torch
from torch import Tensor, distributed

from amdprog.training.devices import best_device

# Followers wait while the leader encodes a whole archive. `torchrun` ends them if it dies.
_PATIENCE = timedelta(days=20)
_ALONE = ContextVar("alone", default=False)


def count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def uncompiled(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """Call it outside any compiled graph. A decorator would load the compiler in every command."""
    return torch.compiler.disable(function)(*tensors)  # type: ignore[no-any-return, no-untyped-call]


def gathered(rows: Tensor) -> Tensor:
    """Every process's rows, for a loss that all compute alike. The leader validates alone."""
    if count() == 1 or not torch.is_grad_enabled():
        return rows
    return uncompiled(_gather, rows)


def _gather(rows: Tensor) -> Tensor:
    if _ALONE.get():
        return rows
    own = rows.detach().contiguous()
    parts = [torch.empty_like(own) for _ in range(count())]
    distributed.all_gather(parts, own)
    # The same values. Each process finds its rows' part of the gradient, and DDP takes the mean of
    # the parts where their sum is needed.
    parts[rank()] = own + count() * (rows - own)
    return torch.cat(parts)


@contextmanager
def alone() -> Iterator[None]:
    """For a trial step, which may fail in one process and must not leave the others waiting."""
    token = _ALONE.set(True)
    try:
        yield
    finally:
        _ALONE.reset(token)


def all_agree(vote: bool) -> bool:
    """Whether every process votes yes. All must ask."""
    votes = torch.tensor(int(vote))
    if count() > 1:
        distributed.all_reduce(votes)
    return int(votes) == count()


@contextmanager
def joined() -> Iterator[None]:
    """Meet the other processes, if there are any. The leader dismisses them at the end."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield
        return
    # Windows has no NCCL.
    has_nccl = best_device().type == "cuda" and distributed.is_nccl_available()
    backends = "cpu:gloo,cuda:nccl" if has_nccl else "gloo"
    distributed.init_process_group(backends, timeout=_PATIENCE)
    yield
    if rank() == 0:
        give(None)
    distributed.destroy_process_group()


def give(order: object) -> None:
    distributed.broadcast_object_list([order], src=0, device=torch.device("cpu"))


def orders() -> Iterator[object]:
    while True:
        received: list[object] = [None]
        try:
            distributed.broadcast_object_list(received, src=0, device=torch.device("cpu"))
        except RuntimeError:  # The leader has ended, and has said why.
            sys.exit(1)
        if received[0] is None:
            return
        yield received[0]
