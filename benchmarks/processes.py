"""Run a command, and measure it from outside."""

import os
import subprocess
import time
from typing import NamedTuple


class Cost(NamedTuple):
    """`peak_gb` is that of the largest single process."""

    seconds: float
    cpu_seconds: float
    peak_gb: float
    printed: str


def measure(*command, folder=None):
    started = time.perf_counter()
    with subprocess.Popen(
        [*map(str, command)], cwd=folder, stdout=subprocess.PIPE, text=True
    ) as child:
        printed = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    seconds, cpu_seconds = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    return Cost(seconds, cpu_seconds, usage.ru_maxrss * 1024 / 1e9, printed)
