"""What sharing a CPU costs pretraining at the demo's size. Run it on an idle machine.

python -m benchmarks.shared_cpu [SPIN_COUNT]

It prints two ratios of times: two trainings at once against one alone (the goal is at most 2.5),
and one alone against one whose threads spin as OpenMP's do by default (at most 1.1).
SPIN_COUNT tries another GOMP_SPINCOUNT than amdprog's.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from amdprog.runtime.machine import reuse_freed_memory, share_the_cpu

ROUNDS, SECONDS_A_TURN = 7, 1.0


def train_on_request(folder):
    """For each line of input, train for a turn and print a step's mean time."""
    import numpy as np
    from ruamel.yaml import YAML

    from amdprog.params import Params
    from amdprog.pretraining.morph_ssl import MorphNetwork, MorphObjective, Pairs
    from amdprog.profiles import params_text
    from amdprog.retina.crop import Crop
    from amdprog.training.augmentation import Views
    from amdprog.training.steps import Job, Stepper

    params = Params.model_validate(YAML(typ="safe").load(params_text("demo", {})))
    rng, paths = np.random.default_rng(0), (folder / "earlier.npz", folder / "later.npz")
    for path in paths:
        grey = rng.integers(256, size=params.crop.stored_shape, dtype=np.uint8)
        Crop(grey, grey > 30).save(path)
    pairs = Pairs([paths], Views(params.crop, params.augment))
    schedule = params.pretrain.model_copy(update={"epochs": 1000})
    objective = MorphObjective(MorphNetwork(params.network), schedule, pairs)
    stepper = Stepper(Job(objective, pairs, schedule, seed=0))
    for _ in sys.stdin:
        started, before = time.perf_counter(), stepper.done
        while (seconds := time.perf_counter() - started) < SECONDS_A_TURN:
            stepper.step()
        print(seconds / (stepper.done - before), flush=True)


def start(mode, **settings):
    own = ("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "NUMBA_NUM")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(own)}
    return subprocess.Popen(
        [sys.executable, "-m", "benchmarks.shared_cpu", mode],
        env=environment | settings | {"CUDA_VISIBLE_DEVICES": ""},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def turn(*trainings):
    for training in trainings:
        print(file=training.stdin, flush=True)
    return sum(float(training.stdout.readline()) for training in trainings) / len(trainings)


def compare(settings, rounds=ROUNDS):
    with ExitStack() as stack:
        spinning = stack.enter_context(start("--spinning"))
        first, second = (stack.enter_context(start("--sharing", **settings)) for _ in range(2))
        for training in (spinning, first, second):  # The first step loads the kernels.
            turn(training)
        times = [(turn(spinning), turn(first), turn(first, second)) for _ in range(rounds)]
    return {
        "two_at_once_over_alone": round(median(both / alone for _, alone, both in times), 2),
        "alone_over_spinning": round(median(alone / spun for spun, alone, _ in times), 2),
        "alone_step_ms": round(1000 * median(alone for _, alone, _ in times), 1),
    }


if __name__ == "__main__":
    argument = "".join(sys.argv[1:2])
    if argument in ("--spinning", "--sharing"):
        if argument == "--sharing":
            share_the_cpu()
        reuse_freed_memory()
        with TemporaryDirectory() as scratch:
            train_on_request(Path(scratch))
    else:
        print(json.dumps(compare({"GOMP_SPINCOUNT": argument} if argument else {})))
