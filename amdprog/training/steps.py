"""Optimiser steps, taken by one process or by several together."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import Dataset, default_collate

from amdprog.errors import InputError
from amdprog.params import Schedule
from amdprog.training import devices
from amdprog.training.distributed import broadcast, broadcasts, process_count, rank
from amdprog.training.fast_mode import Mode, checked_mode

Batch = tuple[Tensor, ...]
Examples = Callable[[np.random.Generator], Batch]
"""Draws one training example. Other processes get a pickled copy, which should be small."""


class Objective(nn.Module):
    """Called on a batch, it returns `loss` and any other terms worth logging.

    Whatever changes in training must be a parameter or a buffer, or checkpoints would miss it.
    """

    def validate(self) -> dict[str, float]:
        """Estimates on validation data. The epoch with the highest `score` is kept."""
        raise NotImplementedError

    def after_step(self) -> None:
        pass

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device


@dataclass(frozen=True)
class SeededExamples(Dataset[Batch]):
    """An example depends on its number alone, whoever draws it.

    This is all that a loader's workers are sent. On Windows, sending them a model that is on a GPU
    fails, or sets its weights to zero.
    """

    examples: Examples
    seed: int

    def __getitem__(self, index: int) -> Batch:
        return self.examples(np.random.default_rng([self.seed, index]))


@dataclass(frozen=True)
class Job:
    """Training from step `start` on.

    A `small` job gains nothing from compiling, bfloat16 or more processes, and uses none of them.
    """

    objective: Objective
    examples: Examples
    schedule: Schedule
    seed: int
    small: bool = False
    start: int = 0
    optimiser_state: dict[str, Any] | None = None

    @property
    def draws(self) -> SeededExamples:
        return SeededExamples(self.examples, self.seed)


class Stepper:
    """Nothing in a step waits for a GPU, so the host stays ahead of it."""

    def __init__(self, job: Job) -> None:
        self.job, self.done, self.device = job, job.start, devices.best_device()
        self.processes = 1 if job.small else process_count()
        self.broadcasts = self.processes > 1 and rank() == 0
        schedule, share = job.schedule, batch_share(job.schedule, self.processes)
        if self.broadcasts:
            job.objective.cpu()
            broadcast(job)

        job.objective.to(self.device).train()
        self.weights = [weight for weight in job.objective.parameters() if weight.requires_grad]
        self.optimiser = torch.optim.Adam(
            self.weights, weight_decay=schedule.weight_decay, fused=True
        )
        if job.optimiser_state:
            self.optimiser.load_state_dict(job.optimiser_state)
        first = job.start * schedule.batch_size + rank()
        own = range(first, schedule.steps * schedule.batch_size, self.processes)

        def trial_batch(number: int) -> Sequence[Tensor]:
            start = first + number * schedule.batch_size
            indices = range(start, start + schedule.batch_size, self.processes)
            return default_collate([job.draws[index] for index in indices])  # type: ignore[no-any-return]

        self.mode = Mode(job.objective)
        if own and not job.small:
            self.mode = checked_mode(job.objective, self.device, trial_batch, schedule.steps)
        if self.processes > 1:
            # Flat kernels' gradients differ in the stride of an axis of length 1.
            warnings.filterwarnings("ignore", "Grad strides do not match")
            # Published networks have weights that no loss reaches, such as a mask token.
            shared = DistributedDataParallel(self.mode.module, find_unused_parameters=True)
            self.mode = replace(self.mode, module=shared)
        self.batches = iter(devices.loader(job.draws, own, share, self.device))

    @property
    def step_seed(self) -> int:
        """For this process's noise in the next step, which a resumed run so repeats."""
        entropy = np.random.SeedSequence([self.job.seed, self.done, rank()])
        return int(entropy.generate_state(1)[0])

    def step(self) -> dict[str, Tensor]:
        """The objective's terms over the whole batch, still on the device."""
        if self.broadcasts:
            broadcast("step")
        batch = [part.to(self.device, non_blocking=True) for part in next(self.batches)]
        self.optimiser.param_groups[0]["lr"] = cyclic_rate(self.done, self.job.schedule)
        if self.device.type == "cuda":  # So no checkpoint needs a GPU's generator.
            torch.cuda.manual_seed(self.step_seed)
        terms = self.mode(batch)
        self.optimiser.zero_grad()
        terms["loss"].backward()  # type: ignore[no-untyped-call]
        self.optimiser.step()
        self.job.objective.after_step()
        self.done += 1

        values = torch.stack([term.detach().double() for term in terms.values()])
        if self.processes > 1:
            distributed.all_reduce(values)
        return dict(zip(terms, values / self.processes, strict=True))


def share_steps() -> None:
    """Take a share of the main process's steps, job after job, until it has no more."""
    for message in broadcasts():
        if isinstance(message, Job):
            stepper = Stepper(message)
        else:
            torch.manual_seed(stepper.step_seed)
            stepper.step()


def batch_share(schedule: Schedule, count: int) -> int:
    """`batch_size` is the whole batch, so the parameters mean the same on any machine."""
    if schedule.batch_size % count:
        raise InputError(
            f"params.yaml: {count} processes cannot share a batch_size of {schedule.batch_size} "
            f"evenly. Make it a multiple of {count}, or start fewer processes."
        )
    return schedule.batch_size // count


def cyclic_rate(step: int, schedule: Schedule) -> float:
    """A triangle over each epoch (Smith 2017)."""
    phase = step % schedule.steps_per_epoch / schedule.steps_per_epoch
    return schedule.min_rate + (schedule.max_rate - schedule.min_rate) * (1 - abs(2 * phase - 1))
