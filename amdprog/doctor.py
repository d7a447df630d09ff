"""`amdprog doctor`: what this machine has, and how amdprog will train on it."""

import os
import platform
import sys
import time
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version

import numpy as np
import psutil
import torch
from joblib import cpu_count

from amdprog.networks import fused
from amdprog.params import Params
from amdprog.pretraining.morph_ssl import MorphNetwork, MorphObjective, Pairs
from amdprog.runtime.machine import GRANTED_CORES, PLAIN_SWITCH, SHORT_WAITS
from amdprog.training import devices, fast_mode
from amdprog.training.augmentation import Views
from amdprog.training.loop import seeded
from amdprog.training.steps import Batch, Job, Stepper
from amdprog.version import __version__

_LIBRARIES = ("torch", "triton", "numba", "numpy", "scipy", "pandas", "onnxruntime", "dvc")
# By name, since others may hold a path or an address, which has no place in a bug report.
_SETTINGS = (
    *(PLAIN_SWITCH, devices.WORKERS_SETTING, "CUDA_VISIBLE_DEVICES", "NUMBA_THREADING_LAYER"),
    *("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OMP_WAIT_POLICY", "LOKY_MAX_CPU_COUNT"),
    *SHORT_WAITS,
    *GRANTED_CORES,
)
_TIMED_S = 3.0


def machine_facts() -> dict[str, str]:
    device, shared = devices.best_device(), devices.free_shared_bytes()
    memory = f"{psutil.virtual_memory().total / 1e9:.0f} GB"
    settings = [f"{name}={os.environ[name]}" for name in _SETTINGS if name in os.environ]
    return {
        "amdprog": f"{__version__}, on Python {platform.python_version()}",
        "Libraries": ", ".join(f"{name} {_version(name)}" for name in _LIBRARIES),
        "System": f"{platform.platform()}, with output in {sys.stdout.encoding}",
        "CPU": f"{cpu_count()} of {os.cpu_count()} cores may be used, with "
        f"{torch.backends.cpu.get_cpu_capability()}. Threads: {torch.get_num_threads()}",
        "Memory": memory + ("" if shared is None else f", and {shared / 1e9:.2f} GB in /dev/shm"),
        "GPU": "\n".join(map(_describe_gpu, range(devices.gpu_count()))) or _why_no_gpu(),
        "Settings": " ".join(settings) or "None",
        "Training": _path(device),
    }


def speed_facts(params: Params) -> dict[str, str]:
    """Of Morph-SSL's steps on noise, so without reading and augmenting scans."""
    schedule, no_pairs = params.pretrain, Pairs([], Views(params.crop, params.augment))
    try:
        with seeded(0):
            objective = MorphObjective(MorphNetwork(params.network), schedule, no_pairs)
            stepper = Stepper(Job(objective, _Noise(params.crop.shape), schedule, seed=0))
        step_s = _step_s(stepper)
    except torch.OutOfMemoryError:
        return {"One step": "Does not fit in the GPU's memory"}
    hours = schedule.steps * step_s / 3600
    estimate = f"About {hours:,.1f} hours for {schedule.steps:,} steps"
    if stepper.device.type == "cpu" and hours > params.max_cpu_hours:
        estimate += f", which is over the {params.max_cpu_hours:g} of max_cpu_hours. Use a GPU"
    return {"One step": f"{1000 * step_s:,.0f} ms, in {stepper.mode}", "Pretraining": estimate}


@dataclass(frozen=True)
class _Noise:
    shape: tuple[int, int, int]

    def __call__(self, rng: np.random.Generator) -> Batch:
        earlier, later = torch.from_numpy(2 * rng.random((2, 1, *self.shape), np.float32) - 1)
        return earlier, torch.ones_like(earlier), later, torch.ones_like(later)


def _step_s(stepper: Stepper) -> float:
    stepper.step()["loss"].item()  # The first one compiles. Reading a loss waits for the GPU.
    started, before, seconds = time.perf_counter(), stepper.done, 0.0
    while seconds < _TIMED_S:
        stepper.step()["loss"].item()
        seconds = time.perf_counter() - started
    return seconds / (stepper.done - before)


def _version(library: str) -> str:
    try:
        return version(library)
    except PackageNotFoundError:
        return "not installed"


def _describe_gpu(gpu: int) -> str:
    card = torch.cuda.get_device_properties(gpu)
    about = f"{card.total_memory / 1e9:.0f} GB, compute capability {card.major}.{card.minor}"
    return f"{gpu}: {devices.why_unusable(gpu) or f'{card.name}, {about}'}"


def _why_no_gpu() -> str:
    if not torch.backends.cuda.is_built():  # type: ignore[no-untyped-call]
        return "None: this build of torch is for the CPU only"
    return f"None that CUDA {torch.version.cuda} finds. If there is one, check its driver"


def _path(device: torch.device) -> str:
    place = "the CPU" if device.type == "cpu" else f"GPU {device.index}"
    if reason := fast_mode.why_float32(device):
        kernels = (
            "our kernels" if fused.supports(torch.empty(0, device=device)) else "torch's kernels"
        )
        return f"On {place} in float32 with {kernels}, because {reason}"
    if reason := fast_mode.why_uncompiled(device):
        return f"On {place} in bfloat16 if it passes its check, and uncompiled because {reason}"
    return f"On {place} in bfloat16 and compiled for long runs, if it passes its check"
