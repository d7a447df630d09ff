"""A GPU's fast mode: bfloat16 and `torch.compile`. A run uses it only after checking it."""

import os
import shutil
import sys
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from importlib.util import find_spec

import torch
from torch import Tensor, nn

from amdprog.progress import console
from amdprog.runtime.machine import PLAIN_SWITCH, wants_plain
from amdprog.training.distributed import all_agree, process_count, rank, without_gathering

# As shares of float32's loss and of its gradient's length. Rounding to bfloat16 stays below them,
# and a wrong kernel gives a gradient that has little to do with the right one.
_LOSS_TOLERANCE, _GRADIENT_TOLERANCE = 0.05, 0.3
# Compiling takes minutes, which a shorter run does not win back.
STEPS_WORTH_COMPILING = 5000

_Step = tuple[Tensor, Tensor]
"""The loss, and the gradients as one vector."""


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
    objective: nn.Module, device: torch.device, draw: Callable[[], Sequence[Tensor]], steps: int
) -> Mode:
    """The fastest mode that, in every process, gives float32's step on the batch from `draw`."""
    plain = Mode(objective)
    if not all_agree(why_float32(device) is None):
        return plain
    torch.backends.cudnn.benchmark = True
    batch = draw()
    mode, found = _fast_step(objective, batch, steps)
    try:
        fault = _difference(found, _try_step(plain, batch))
    except torch.OutOfMemoryError:
        _say("Warning: a step in float32 does not fit on the GPU, so bfloat16 is not checked.")
        fault = None
    torch.cuda.empty_cache()
    if all_agree(fault is None):
        return mode
    _say(f"Warning: training in float32, because {fault or 'another GPU failed its check'}.")
    return plain


def _fast_step(objective: nn.Module, batch: Sequence[Tensor], steps: int) -> tuple[Mode, _Step]:
    if steps >= STEPS_WORTH_COMPILING:
        if not (reason := why_uncompiled(batch[0].device)):
            try:
                return _compiled_step(objective, batch)
            except Exception as error:  # The compiler's errors have no common class.
                cause = str(error).strip().partition("\n")[0]
                reason = f"compiling failed ({type(error).__name__}: {cause})"
        _say(f"Warning: training without torch.compile, because {reason}.")
    mode = Mode(objective, bfloat16=True)
    return mode, _try_step(mode, batch)


def _compiled_step(objective: nn.Module, batch: Sequence[Tensor]) -> tuple[Mode, _Step]:
    # The compiler's own random numbers would differ from those of the step in float32.
    module = torch.compile(objective, dynamic=False, options={"fallback_random": True})
    assert isinstance(module, nn.Module)
    mode = Mode(module, bfloat16=True, compiled=True)
    return mode, _try_step(mode, batch)


def _try_step(mode: Mode, batch: Sequence[Tensor]) -> _Step:
    """Always with the same random numbers. It leaves no trace on the objective or a generator."""
    device, state = batch[0].device, deepcopy(mode.module.state_dict())
    weights = [weight for weight in mode.module.parameters() if weight.requires_grad]
    gpus = [device] if device.type == "cuda" else []
    try:
        with torch.random.fork_rng(gpus), without_gathering():
            torch.manual_seed(0)
            for weight in weights:
                if not weight.any():  # A layer that starts at zero hides all gradients before it.
                    nn.init.normal_(weight, std=0.01)
            loss = mode(batch)["loss"]
            gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
    finally:
        mode.module.load_state_dict(state)
    return loss.detach(), torch.cat([gradient.flatten() for gradient in gradients])


def _difference(found: _Step, expected: _Step) -> str | None:
    limits = {"loss": _LOSS_TOLERANCE, "gradient": _GRADIENT_TOLERANCE}
    for (name, limit), fast, exact in zip(limits.items(), found, expected, strict=True):
        error, size = (torch.linalg.vector_norm(x.double()) for x in (fast - exact, exact))
        if not error <= limit * size:
            return f"the fast mode's {name} differs from float32's by {error / size:.0%}"
    return None


def _say(line: str) -> None:
    console.print(line if process_count() == 1 else f"Process {rank()}: {line}")
