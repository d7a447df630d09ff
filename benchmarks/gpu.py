"""The GPU's part of `make bench`, printed as JSON: null where there is no CUDA.

It trains Morph-SSL at full size on simulated scans, with the real loader and augmentations.
"""

import json
import math
import os
import time
from dataclasses import replace
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import torch
from torch.profiler import ProfilerActivity, profile

from amdprog.params import Params
from amdprog.pretraining.morph_ssl import MorphNetwork, MorphObjective, Pairs
from amdprog.retina.prepare import prepare
from amdprog.runtime.machine import PLAIN_SWITCH
from amdprog.scans.write import write_vol
from amdprog.simulation.eye import draw_eye
from amdprog.simulation.imaging import CLINICAL, acquire
from amdprog.training.augmentation import Views
from amdprog.training.devices import best_device
from amdprog.training.loop import seeded
from amdprog.training.steps import Job, Stepper
from benchmarks.network import FULL, plain_parts


def simulated_pairs(folder, params, protocol, eyes):
    """Each eye at two visits a year apart."""
    rng, pairs = np.random.default_rng(0), []
    for n in range(eyes):
        eye, paths = draw_eye(rng), (folder / f"{n}-earlier.npz", folder / f"{n}-later.npz")
        for month, path in zip((0, 12), paths, strict=True):
            scan = acquire(eye, month, protocol, rng).scan
            write_vol(folder / "scan.vol", replace(scan, date=date(2024, 1, 1)))
            prepare(folder / "scan.vol", params.crop, margin=True).crop.save(path)
        pairs.append(paths)
    return Pairs(pairs, Views(params.crop, params.augment))


def milliseconds(step, count):
    """A step's mean time, until the device has finished."""
    device = torch.get_device_module(best_device())
    device.synchronize()
    started = time.perf_counter()
    for _ in range(count):
        step()
    device.synchronize()
    return 1000 * (time.perf_counter() - started) / count


def busy_share(step, count):
    """The share of the time in which the device runs any operation."""
    kind = best_device().type.upper()
    with profile(activities=[getattr(ProfilerActivity, kind)]) as trace:
        milliseconds(step, count)
    return covered_share(
        (event.time_range.start, event.time_range.end)
        for event in trace.events()
        if event.device_type.name == kind and not event.is_user_annotation
    )


def covered_share(intervals):
    """How much of the time from the first start to the last end lies within any interval."""
    intervals = sorted(intervals)
    covered, reached = 0, -math.inf
    for start, end in intervals:
        covered += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return covered / (reached - intervals[0][0])


def baseline_ms(params, pairs, count):
    """The plain network, on a batch that is already on the device."""
    with best_device():
        network, loss = plain_parts(params.network.model_dump(include=set(FULL)))
    optimiser = torch.optim.Adam(network.parameters(), params.pretrain.min_rate)
    batch = [part[None].to(best_device()) for part in pairs(np.random.default_rng(0))]

    def step():
        optimiser.zero_grad()
        loss(*batch).backward()
        optimiser.step()

    milliseconds(step, 3)
    return milliseconds(step, count)


def train(params, pairs, steps, *, plain):
    """Metrics of one epoch. Both precisions start from the same weights and see the same pairs."""
    schedule = params.pretrain.model_copy(update={"steps_per_epoch": steps})
    started = time.perf_counter()
    with seeded(0), patch.dict(os.environ, {PLAIN_SWITCH: str(int(plain))}):
        objective = MorphObjective(MorphNetwork(params.network), schedule, pairs)
        stepper = Stepper(Job(objective, pairs, schedule, seed=0))
    start_s, losses, sixth = time.perf_counter() - started, [], steps // 6

    def step():
        losses.append(stepper.step()["loss"])

    # The first third uses up the batches that were loaded meanwhile.
    milliseconds(step, 2 * sixth)
    if on_gpu := torch.cuda.is_available():
        torch.cuda.reset_peak_memory_stats()
    step_ms, busy = milliseconds(step, 3 * sixth), busy_share(step, sixth)
    return {
        "accelerated": stepper.mode.bfloat16,
        "compiled": stepper.mode.compiled,
        "step_ms": round(step_ms, 1),
        "busy": round(busy, 3),
        "peak_gb": round(torch.cuda.max_memory_allocated() / 1e9, 2) if on_gpu else None,
        "start_s": round(start_s),
        "first_loss": torch.stack(losses[:sixth]).mean().item(),
        "last_loss": torch.stack(losses[-sixth:]).mean().item(),
    }


def compare(params, protocol=CLINICAL, eyes=8, steps=300):
    with TemporaryDirectory() as folder:
        pairs = simulated_pairs(Path(folder), params, protocol, eyes)
        # First, since our training changes cuDNN's settings for the whole process.
        baseline = baseline_ms(params, pairs, steps // 6)
        exact, mixed = (train(params, pairs, steps, plain=plain) for plain in (True, False))
    return {
        "speedup": round(baseline / mixed["step_ms"], 2),
        "baseline_step_ms": round(baseline, 1),
        "bfloat16": mixed,
        "float32": exact,
        "loss_ratio": round(mixed["last_loss"] / exact["last_loss"], 3),
    }


if __name__ == "__main__":
    if torch.cuda.is_available():
        print(json.dumps({"device": torch.cuda.get_device_name(), **compare(Params())}))
    else:
        print("null")
