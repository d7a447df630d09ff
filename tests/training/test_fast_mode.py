"""The check of the fast mode, with a CPU that stands in for the GPU."""

import shutil
from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from torch.utils.data import default_collate

from amdprog.training import fast_mode
from amdprog.training.loop import seeded
from amdprog.training.steps import Job, Objective, Stepper
from tests.training.objectives import SCHEDULE, job


class Small(Objective):
    """It has running statistics, noise, and a last layer that starts at zero."""

    def __init__(self, fault=lambda hidden: hidden):
        super().__init__()
        self.first = torch.nn.Sequential(torch.nn.BatchNorm1d(3), torch.nn.Linear(3, 8))
        self.last, self.fault = torch.nn.Linear(8, 1, bias=False), fault
        torch.nn.init.zeros_(self.last.weight)

    def forward(self, x):
        hidden = self.first(x).float() + torch.randn(len(x), 8)
        hidden = self.fault(hidden) if torch.is_autocast_enabled("cpu") else hidden
        return {"loss": (self.last(hidden) - x[:, :1]).square().mean()}


def example(rng):
    return (torch.tensor(rng.normal(size=3)).float(),)


def start(objective, **options):
    return Stepper(Job(objective, example, SCHEDULE, 0, **options))


def larger_batches(name):
    """Batch norms over a handful of numbers would leave nothing of any gradient."""
    return replace(job(name), schedule=SCHEDULE.model_copy(update={"batch_size": 16}))


@pytest.fixture(autouse=True)
def _fast(monkeypatch):
    monkeypatch.setattr(fast_mode, "why_float32", lambda device: None)
    monkeypatch.setattr(fast_mode, "STEPS_WORTH_COMPILING", SCHEDULE.steps)
    monkeypatch.setattr(torch, "compile", lambda module, **options: module)
    with seeded(0):
        yield


def test_a_sound_fast_mode_is_used_and_its_check_leaves_no_trace(capsys):
    objective = Small()
    state, generator = deepcopy(objective.state_dict()), torch.get_rng_state()
    batch = [torch.arange(12.0).view(4, 3).sin()]
    mode = fast_mode.checked_mode(
        objective, torch.device("cpu"), lambda number: batch, SCHEDULE.steps
    )
    assert str(mode) == "bfloat16, compiled"
    torch.testing.assert_close(objective.state_dict(), state, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), generator)
    assert all(weight.grad is None for weight in objective.parameters())
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("fault", "term"),
    [
        (lambda hidden: hidden * torch.nan, "loss"),
        (lambda hidden: hidden.detach() + 1000 * (hidden - hidden.detach()), "gradient"),
    ],
)
def test_a_fast_mode_that_differs_is_not_used_or_compiled(monkeypatch, capsys, fault, term):
    monkeypatch.setattr(torch, "compile", lambda *_, **__: pytest.fail("compiled in vain"))
    stepper = start(Small(fault))
    assert str(stepper.mode) == "float32"
    assert f"training in float32, because the fast mode's {term} differs" in capsys.readouterr().err
    assert stepper.step()["loss"].isfinite()


@pytest.mark.parametrize("name", ["barlow", "vicreg"])
def test_rounding_noise_does_not_reject_a_resnet(name):
    work = larger_batches(name)
    batch = default_collate([work.draws[index] for index in range(16)])
    exact, rounded = (
        fast_mode._Trial.of(fast_mode.Mode(work.objective, fast), [batch], torch.device("cpu"))
        for fast in (False, True)
    )
    assert (rounded.gradient - exact.gradient).norm() > 0.3 * exact.gradient.norm()
    assert Stepper(work).mode.bfloat16


@pytest.mark.parametrize("name", ["morph", "vicreg"])
@pytest.mark.parametrize("wrong", [torch.neg, torch.zeros_like, lambda gradient: 3 * gradient])
def test_a_compiler_that_gets_the_gradient_wrong_is_not_used(monkeypatch, capsys, name, wrong):
    class Compiled(torch.nn.ModuleList):
        def forward(self, *batch):
            terms = self[0](*batch)
            terms["loss"].register_hook(wrong)
            return terms

    monkeypatch.setattr(torch, "compile", lambda module, **_: Compiled([module]))
    assert str(Stepper(larger_batches(name)).mode) == "bfloat16"
    assert "without torch.compile, because the fast mode's gradient" in capsys.readouterr().err


@pytest.mark.parametrize("when", ["at once", "forward", "backward"])
def test_a_failed_compile_goes_on_uncompiled_with_one_line(monkeypatch, capsys, when):
    def fail(*_):
        raise RuntimeError("no Python.h\nand many more lines")

    class Compiled(torch.nn.ModuleList):
        def forward(self, x):
            terms = fail() if when == "forward" else self[0](x)
            terms["loss"].register_hook(fail)
            return terms

    monkeypatch.setattr(
        torch, "compile", lambda module, **_: fail() if when == "at once" else Compiled([module])
    )
    stepper = start(Small())
    assert str(stepper.mode) == "bfloat16"
    assert capsys.readouterr().err.splitlines() == [
        "Warning: training without torch.compile, because compiling failed "
        "(RuntimeError: no Python.h)."
    ]
    assert stepper.step()["loss"].isfinite()


def test_a_short_run_is_not_compiled_and_that_is_no_fault(monkeypatch, capsys):
    monkeypatch.setattr(fast_mode, "STEPS_WORTH_COMPILING", SCHEDULE.steps + 1)
    assert str(start(Small()).mode) == "bfloat16"
    assert not capsys.readouterr().err


def test_compiling_needs_triton_and_a_c_compiler(monkeypatch):
    gpu = torch.device("cuda")
    monkeypatch.setattr(fast_mode.sys, "platform", "linux")
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr(fast_mode, "find_spec", lambda name: None)
    assert fast_mode.why_uncompiled(gpu) == "Triton is not installed"
    monkeypatch.setattr(fast_mode, "find_spec", lambda name: name == "triton")
    monkeypatch.setattr(shutil, "which", lambda name: None)
    assert "needs a C compiler" in fast_mode.why_uncompiled(gpu)
    monkeypatch.setattr(shutil, "which", {"clang": "/usr/bin/clang"}.get)
    assert fast_mode.why_uncompiled(gpu) is None


def test_a_model_that_fits_only_in_bfloat16_trains(capsys):
    class Large(Small):
        def forward(self, x):
            if not torch.is_autocast_enabled("cpu"):
                raise torch.OutOfMemoryError
            return super().forward(x)

    assert start(Large()).mode.bfloat16
    assert "bfloat16 is not checked" in capsys.readouterr().err


def test_a_small_or_finished_job_stays_plain():
    assert str(start(Small(), small=True).mode) == str(start(Small(), start=3).mode) == "float32"
