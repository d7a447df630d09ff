"""The one training loop. Each method plugs into it as an `Objective`."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from amdprog.errors import InputError
from amdprog.params import Schedule
from amdprog.progress import console, progress
from amdprog.runtime.machine import PLAIN_SWITCH
from amdprog.training.devices import explaining_lack_of_memory
from amdprog.training.steps import Examples, Job, Objective, Stepper
from amdprog.training.storage import Checkpoint, State

_STEPS_BEFORE_ESTIMATE = 3
# Reading a loss makes the host wait for a GPU.
_STEPS_BETWEEN_READINGS = 50


@dataclass(frozen=True)
class Epoch:
    step: int
    train: dict[str, float]
    validation: dict[str, float]


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's generator on the CPU for a block, and put it back afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def train(
    objective: Objective,
    examples: Examples,
    schedule: Schedule,
    *,
    seed: int,
    label: str,
    max_cpu_hours: float = math.inf,
    on_epoch: Callable[[Epoch], None] = lambda epoch: None,
    checkpoint: Path | None = None,
    small: bool = False,
) -> Epoch:
    """Leave `objective` in evaluation mode with the weights of its best epoch, and return that.

    Args:
        on_epoch: Hears of every epoch, also of those before a resumption.
        checkpoint: The file to save to, and to resume from if it is there.
        small: Train in this process alone, in float32 and without compiling.
    """
    steps = schedule.steps
    store = Checkpoint(checkpoint) if checkpoint else None
    with explaining_lack_of_memory(label):
        saved = store.load() if store else None
        job = Job(objective, examples, schedule, seed, small)
        state = _TrainingState(job, label, saved)
        if saved:
            console.print(f"{label}: going on from step {saved['step']} of {steps}.")
        for epoch in state.history:
            on_epoch(epoch)

        remaining = range(state.stepper.done + 1, steps + 1)
        durations_s = []
        for count, step in enumerate(progress(remaining, label, len(remaining)), 1):
            started = time.monotonic()
            state.step()
            if objective.device.type == "cpu" and count <= _STEPS_BEFORE_ESTIMATE:
                durations_s.append(time.monotonic() - started)
                if count == _STEPS_BEFORE_ESTIMATE:
                    hours = min(durations_s) * len(remaining) / 3600
                    _refuse_long_run(label, hours, max_cpu_hours)
            if ends_epoch := step % schedule.steps_per_epoch == 0:
                on_epoch(state.end_epoch())
            if store and (ends_epoch or store.due):
                store.save(state.to_save())
        objective.load_state_dict(state.best_weights)
        objective.eval()
    return best_epoch(state.history)


def best_epoch(history: list[Epoch]) -> Epoch:
    """The highest score. Ties, and scores that could not be estimated, go to the later epoch."""
    return max(reversed(history), key=lambda e: np.nan_to_num(e.validation["score"], nan=-np.inf))


class _TrainingState:
    """Everything that changes as training goes on. `terms` are those of this epoch's steps."""

    def __init__(self, job: Job, label: str, saved: State | None) -> None:
        self.objective, self.label = job.objective, label
        self.history: list[Epoch] = []
        self.terms: dict[str, list[float]] = {}
        self.best_weights: dict[str, Tensor] = {}
        self.unread: list[dict[str, Tensor]] = []
        if saved:
            self.objective.load_state_dict(saved["weights"])
            self.history = [Epoch(**epoch) for epoch in saved["history"]]
            self.terms, self.best_weights = saved["terms"], saved["best_weights"]
            job = replace(job, start=saved["step"], optimiser_state=saved["optimiser"])
        self.stepper = Stepper(job)
        if saved:  # Last, because starting a loader draws a number.
            torch.set_rng_state(saved["generator"])

    def to_save(self) -> State:
        self._read_and_check()
        return {
            "step": self.stepper.done,
            "weights": self.objective.state_dict(),
            "optimiser": self.stepper.optimiser.state_dict(),
            "generator": torch.get_rng_state(),
            "history": [asdict(epoch) for epoch in self.history],
            "terms": self.terms,
            "best_weights": self.best_weights,
        }

    def step(self) -> None:
        self.unread.append(self.stepper.step())
        if len(self.unread) == _STEPS_BETWEEN_READINGS:
            self._read_and_check()

    def end_epoch(self) -> Epoch:
        self._read_and_check()
        with torch.no_grad():
            values = {name: float(x) for name, x in self.objective.eval().validate().items()}
        self.objective.train()
        means = {name: fmean(values) for name, values in self.terms.items()}
        self.history.append(epoch := Epoch(self.stepper.done, means, values))
        self.terms = {}
        if best_epoch(self.history) is epoch:
            self.best_weights = deepcopy(self.objective.state_dict())
        return epoch

    def _read_and_check(self) -> None:
        for step, terms in enumerate(self.unread, self.stepper.done - len(self.unread) + 1):
            for name, value in terms.items():
                self.terms.setdefault(name, []).append(value.item())
            if not math.isfinite(self.terms["loss"][-1]):
                raise self._diverged(f"the loss is not finite at step {step}")
        self.unread.clear()
        # Adam turns any such gradient into a weight that is not a number.
        if not torch.nn.utils.get_total_norm(self.stepper.weights).isfinite():
            raise self._diverged(f"a gradient is not finite by step {self.stepper.done}")

    def _diverged(self, cause: str) -> InputError:
        plain = (
            f", or resume in float32 with {PLAIN_SWITCH}=1" if self.stepper.mode.bfloat16 else ""
        )
        return InputError(f"{self.label}: {cause}. Lower max_rate in params.yaml{plain}.")


def _refuse_long_run(label: str, hours: float, allowed_hours: float) -> None:
    if hours > allowed_hours:
        raise InputError(
            f"{label} would take about {hours:.0f} hours on this CPU. Use a machine with a GPU, "
            "shorten the schedule, or raise max_cpu_hours in params.yaml to run it anyway."
        )
