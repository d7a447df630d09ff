"""A GPU's fast mode: bfloat16 and `torch.compile`. A run uses it only after checking it."""

import os
import shutil
import sys
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Self

import torch
from torch import Tensor, nn

from amdprog.progress import console
from amdprog.runtime.machine import PLAIN_SWITCH, wants_plain
from amdprog.training.distributed import all_agree, process_count, rank, without_gathering

# Compiling takes minutes, which a shorter run does not win back.
STEPS_WORTH_COMPILING = 5000
_TRIAL_BATCHES = 16
# As shares of float32's mean loss, and of the length of its mean gradient.
_LOSS_TOLERANCE, _GRADIENT_TOLERANCE = 0.05, 0.3
# Two sets of batches give mean gradients that lie √2 standard errors apart.
_STANDARD_ERRORS = 2
_LENGTH_RATIO, _OPPOSED_COSINE = 2, -0.5


@dataclass(frozen=True)
class Mode:
    """A way to run an objective. `module` is the objective itself, or its compiled form."""

    module: nn.Module
    bfloat16: bool = False
    compiled: bool = False

    def __call__(self, batch: Sequence[Tensor]) -> dict[str, Tensor]:
        with torch.autocast(batch[0].device.type, torch.bfloat16, enabled=self.bfloat16):
            terms: dict[str, Tensor] = self.module(*batch)
        return terms

    def __str__(self) -> str:
        precision = "bfloat16" if self.bfloat16 else "float32"
        return f"{precision}, compiled" if self.compiled else precision


def why_float32(device: torch.device) -> str | None:
    if wants_plain():
        return f"{PLAIN_SWITCH} is set"
    if device.type != "cuda":
        return "there is no usable GPU"
    if not torch.cuda.is_bf16_supported(including_emulation=False):
        return "this GPU has no bfloat16"
    return None


def why_uncompiled(device: torch.device) -> str | None:
    if device.type != "cuda":
        return None
    if not find_spec("triton"):
        return "Triton is not installed"
    has_compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    if sys.platform == "linux" and not has_compiler:
        return "Triton needs a C compiler, and neither gcc nor clang is installed"
    return None


def checked_mode(
    objective: nn.Module, device: torch.device, draw: Callable[[int], Sequence[Tensor]], steps: int
) -> Mode:
    """The fastest mode that learns as float32 does. `draw` gives the batch with a number.

    bfloat16 is checked first, so that nobody waits for the compiler in vain.
    """
    plain, fast = Mode(objective), Mode(objective, bfloat16=True)
    if not all_agree(why_float32(device) is None):
        return plain
    torch.backends.cudnn.benchmark = True
    trial = partial(_Trial.of, batches=list(map(draw, range(_TRIAL_BATCHES))), device=device)
    found = trial(fast)
    try:
        expected = trial(plain)
    except torch.OutOfMemoryError:
        _say("Warning: a step in float32 does not fit on the GPU, so bfloat16 is not checked.")
        expected = found
    torch.cuda.empty_cache()
    fault = _difference(found, expected)
    if not all_agree(fault is None):
        _say(f"Warning: training in float32, because {fault or 'another GPU failed its check'}.")
        return plain
    if steps < STEPS_WORTH_COMPILING:
        return fast
    if not (fault := why_uncompiled(device)):
        try:
            compiled = _compiled(objective)
            if not (fault := _difference(trial(compiled), expected)):
                return compiled
        except Exception as error:  # The compiler's errors have no common class.
            cause = str(error).strip().partition("\n")[0]
            fault = f"compiling failed ({type(error).__name__}: {cause})"
    _say(f"Warning: training without torch.compile, because {fault}.")
    return fast


def _compiled(objective: nn.Module) -> Mode:
    # The compiler's own random numbers would differ from those of the steps in float32.
    module = torch.compile(objective, dynamic=False, options={"fallback_random": True})
    assert isinstance(module, nn.Module)
    return Mode(module, bfloat16=True, compiled=True)


@dataclass(frozen=True)
class _Trial:
    """Means over the trial batches: of the loss, the gradient, and its squared length."""

    loss: Tensor
    gradient: Tensor
    squared_length: Tensor

    @classmethod
    def of(cls, mode: Mode, batches: list[Sequence[Tensor]], device: torch.device) -> Self:
        """Always with the same random numbers. It leaves no trace on a weight or a generator."""
        state = deepcopy(mode.module.state_dict())
        weights = [weight for weight in mode.module.parameters() if weight.requires_grad]
        gpus = [device] if device.type == "cuda" else []
        sums = [torch.zeros((), device=device)] * 3
        try:
            with torch.random.fork_rng(gpus), without_gathering():
                torch.manual_seed(0)
                for weight in weights:
                    if not weight.any():  # A layer at zero hides all the gradients before it.
                        nn.init.normal_(weight, std=0.01)
                for batch in batches:
                    loss = mode([part.to(device) for part in batch])["loss"]
                    parts = torch.autograd.grad(loss, weights, materialize_grads=True)
                    gradient = torch.cat([part.flatten() for part in parts])
                    found = loss.detach(), gradient, gradient.square().sum()
                    sums = [total + x for total, x in zip(sums, found, strict=True)]
        finally:
            mode.module.load_state_dict(state)
        return cls(*(total / len(batches) for total in sums))


def _difference(found: _Trial, expected: _Trial) -> str | None:
    """Why training would go another way than in float32, if it would.

    The optimiser follows the mean of the gradients, and already bears their noise from batch to
    batch. Through an untrained ResNet's batch norms, rounding changes one batch's gradient by half
    its length or more, but only adds such noise. So the mean may differ by as much as other batches
    would make it, as long as it does not turn round and the gradients keep their length.
    """
    error = (found.loss - expected.loss).abs()
    if not error <= _LOSS_TOLERANCE * expected.loss.abs():
        return f"the fast mode's loss differs from float32's by {error / expected.loss.abs():.0%}"
    length, error = expected.gradient.norm(), (found.gradient - expected.gradient).norm()
    noise = ((expected.squared_length - length**2).clamp(min=0) / (_TRIAL_BATCHES - 1)).sqrt()
    if not error <= torch.hypot(_GRADIENT_TOLERANCE * length, _STANDARD_ERRORS * noise):
        return f"the fast mode's gradient differs from float32's by {error / length:.0%} on average"
    if torch.cosine_similarity(found.gradient, expected.gradient, dim=0) < _OPPOSED_COSINE:
        return "the fast mode's gradient points against float32's"
    ours, exact = found.squared_length.sqrt(), expected.squared_length.sqrt()
    if not exact / _LENGTH_RATIO <= ours <= exact * _LENGTH_RATIO:
        return f"the fast mode's gradient differs in length: {ours / exact:.2g} times float32's"
    return None


def _say(line: str) -> None:
    console.print(line if process_count() == 1 else f"Process {rank()}: {line}")
