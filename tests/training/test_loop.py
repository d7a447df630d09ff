from itertools import count

import numpy as np
import pytest
import torch

from amdprog.errors import InputError
from amdprog.params import Schedule
from amdprog.training.loop import train
from amdprog.training.steps import Objective, cyclic_rate

SCHEDULE = Schedule(
    epochs=4, steps_per_epoch=10, batch_size=2, min_rate=0.01, max_rate=0.1, weight_decay=0
)


class Chase(Objective):
    """Pulls a weight towards the examples, while validation prefers it at `wanted`."""

    def __init__(self, wanted):
        super().__init__()
        self.weight, self.wanted = torch.nn.Parameter(torch.zeros(())), wanted

    def forward(self, targets):
        return {"loss": (self.weight - targets).square().mean()}

    def validate(self):
        return {"score": -abs(self.weight.item() - self.wanted)}


def near_five(rng):
    return (torch.tensor(rng.normal(5)),)


def test_the_rate_matches_torchs_cyclic_schedule():
    optimiser = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
    theirs = torch.optim.lr_scheduler.CyclicLR(optimiser, 0.01, 0.1, step_size_up=5)
    for step in range(25):
        assert cyclic_rate(step, SCHEDULE) == pytest.approx(theirs.get_last_lr()[0])
        optimiser.step()
        theirs.step()


def test_the_best_epoch_is_kept_and_not_the_last():
    objective, epochs = Chase(wanted=1.1), []
    best = train(objective, near_five, SCHEDULE, seed=0, label="", on_epoch=epochs.append)
    assert [epoch.step for epoch in epochs] == [10, 20, 30, 40]
    assert best.step == 20
    assert objective.validate() == best.validation


def test_the_seed_alone_decides_the_weights():
    def weight(seed):
        train(objective := Chase(5), near_five, SCHEDULE, seed=seed, label="")
        return objective.weight.item()

    assert weight(1) == weight(1) != weight(2)


def test_a_loss_that_is_not_finite_stops_the_run():
    with pytest.raises(InputError, match="not finite at step 1"):
        train(Chase(5), lambda rng: (torch.tensor(torch.nan),), SCHEDULE, seed=0, label="")


@pytest.mark.skipif(torch.cuda.is_available(), reason="the limit is for CPUs")
def test_a_run_of_days_stops_with_its_estimate():
    endless = SCHEDULE.model_copy(update={"epochs": 10**10})
    with pytest.raises(InputError, match=r"about \d+ hours .* max_cpu_hours"):
        train(Chase(5), near_five, endless, seed=0, label="", max_cpu_hours=24)


def raising(error):
    def fail():
        raise error

    return fail


@pytest.mark.parametrize("when", ["drawing", "forward", "backward", "validation", "saving"])
@pytest.mark.parametrize(
    ("fail", "memory"),
    [
        (lambda: torch.empty(2**60, dtype=torch.uint8), "memory"),
        (lambda: np.empty(2**60, np.uint8), "memory"),
        (raising(RuntimeError("DataLoader worker (pid 7) is killed by signal: Killed.")), "memory"),
        (raising(torch.OutOfMemoryError()), "GPU memory"),
        (raising(RuntimeError("CUDA error: out of memory")), "GPU memory"),
        (raising(RuntimeError("cuDNN error: CUDNN_STATUS_ALLOC_FAILED")), "GPU memory"),
    ],
)
def test_running_out_of_memory_names_what_to_lower(tmp_path, monkeypatch, when, fail, memory):
    objective, calls = Chase(5), count()

    def later(*_):
        if next(calls) == 2:
            fail()
        return {"score": 0} if when == "validation" else None

    if when == "forward":
        objective.register_forward_pre_hook(later)
    elif when == "backward":
        objective.weight.register_hook(later)
    elif when == "validation":
        objective.validate = later
    elif when == "saving":
        monkeypatch.setattr(torch, "save", later)
    examples = (lambda rng: later() or near_five(rng)) if when == "drawing" else near_five
    with pytest.raises(InputError, match=f"Fit ran out of {memory}. .*batch_size.*crop"):
        train(objective, examples, SCHEDULE, seed=0, label="Fit", checkpoint=tmp_path / "run.pt")


def test_another_error_is_not_called_a_lack_of_memory():
    with pytest.raises(RuntimeError, match="size"):
        train(Chase(5), lambda rng: (torch.ones(2) @ torch.ones(3),), SCHEDULE, seed=0, label="")
