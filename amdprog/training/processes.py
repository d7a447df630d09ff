"""Training under `torchrun`. The first process leads: it alone runs the stage, writes and prints.

The others wait for its orders, and take their share of each step.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
from torch import Tensor, distributed
from torch.distributed.nn.functional import all_gather

# Followers wait while the leader encodes a whole archive. `torchrun` ends them if it dies.
_PATIENCE = timedelta(days=20)


def count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def gathered(rows: Tensor) -> Tensor:
    """Every process's rows, with gradients. The leader validates alone, and gets its own."""
    if count() == 1 or not torch.is_grad_enabled():
        return rows
    return torch.cat(all_gather(rows))  # type: ignore[no-untyped-call]


@contextmanager
def joined() -> Iterator[None]:
    """Meet the other processes, if there are any. The leader dismisses them at the end."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield
        return
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    backends = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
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
