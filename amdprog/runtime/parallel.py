"""Mapping a function over this machine's cores, or over a Dask cluster that shares its files."""

import multiprocessing
import os
import pickle
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from joblib import Parallel, cpu_count, delayed

from amdprog.errors import InputError, require_extra
from amdprog.progress import console, progress
from amdprog.runtime.keys import code_digest
from amdprog.runtime.machine import reuse_freed_memory

Task = TypeVar("Task")
Result = TypeVar("Result")
# How many results may wait in memory.
_AHEAD = 16
_WATCH_SECONDS = 0.1


def in_parallel(
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    label: str,
    cluster: str | None = None,
) -> list[Result]:
    return list(streamed(function, tasks, label, cluster))


def streamed(
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    label: str,
    cluster: str | None = None,
) -> Iterator[Result]:
    """Map on all cores, or on the Dask cluster at that address, and yield the results in order.

    Results should be small: a worker writes its crops to disk itself. It may have started in
    another directory, so paths must be absolute.
    """
    if len(tasks) < 2:  # Starting a worker takes longer than one task.
        yield from map(function, tasks)
        return
    if cluster:
        yield from progress(on_cluster(cluster, function, tasks), label, len(tasks))
        return
    yield from progress(_on_cores(function, tasks, label, cpu_count()), label, len(tasks))


def ahead(
    function: Callable[[Task], Result], tasks: Sequence[Task], label: str, *, at_once: bool = False
) -> Iterator[Result]:
    """Start mapping on the cores, and go on while the caller works through the large results.

    Starting workers is not worth it for a few tasks, unless the caller has other work `at_once`.
    """
    cores = min(cpu_count(), _AHEAD)
    if cores == 1 or len(tasks) < (1 if at_once else _AHEAD):
        return map(function, tasks)
    if len(tasks) == 1 and sys.platform == "linux":
        return _in_a_fork(function, tasks[0], label)
    size, waiter = max(cores, _AHEAD // 2), ThreadPoolExecutor(1)

    def start(first: int) -> Future[list[Result]]:
        part = tasks[first : first + size]
        return waiter.submit(lambda: list(_on_cores(function, part, label, workers)))

    def results(running: Future[list[Result]]) -> Iterator[Result]:
        for first in range(size, len(tasks), size):
            ready, running = running.result(), start(first)
            yield from ready
        yield from running.result()

    workers = max(2, min(cores, len(tasks)))  # With one, joblib would stay in this process.
    return results(start(0))


def _in_a_fork(function: Callable[[Task], Result], task: Task, label: str) -> Iterator[Result]:
    """It has the modules already, where a worker would take longer to import them than to work."""
    context, parent = multiprocessing.get_context("fork"), os.getpid()
    receiving, sending = context.Pipe(duplex=False)

    def work() -> None:
        _end_with(parent)
        receiving.close()  # So that sending fails, and does not wait, if the parent was killed.
        with suppress(BrokenPipeError, KeyboardInterrupt):
            sending.send(function(task))

    def result() -> Iterator[Result]:
        with receiving, _explaining_a_kill(label, EOFError, OSError):
            yield receiving.recv()

    with sending:
        context.Process(target=work, daemon=True).start()
    return result()


def _on_cores(
    function: Callable[[Task], Result], tasks: Sequence[Task], label: str, cores: int
) -> Iterator[Result]:
    with _explaining_a_kill(label, BrokenExecutor):
        workers = Parallel(
            n_jobs=cores, return_as="generator", initializer=_start_worker, initargs=(os.getpid(),)
        )
        yield from workers(map(delayed(function), tasks))


def _start_worker(parent: int) -> None:
    reuse_freed_memory()
    _end_with(parent)


def _end_with(parent: int) -> None:
    """In a worker: end as soon as that process has. One that is killed cannot stop its workers."""

    def watch() -> None:
        import psutil

        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_WATCH_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _explaining_a_kill(label: str, *signs: type[Exception]) -> Iterator[None]:
    try:
        yield
    except signs as error:
        raise InputError(
            f"{label}: a worker was killed, most likely for lack of memory. Run again on fewer "
            "cores, for example with LOKY_MAX_CPU_COUNT=2."
        ) from error


def on_cluster(
    address: str, function: Callable[[Task], Result], tasks: Sequence[Task]
) -> Iterator[Result]:
    """The results in order. Dask repeats what a lost worker had, so tasks must bear repeating.

    A worker has its own working directory, so paths must be absolute.
    """
    require_extra("cluster", f"{address}: using a cluster")
    import dask
    import distributed

    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{address}: no Dask scheduler answers there. Give the address that `dask scheduler` "
            "printed, or leave out --cluster and AMDPROG_CLUSTER to work on this machine."
        ) from error

    # A model goes with the function, once, which Dask takes for a mistake.
    with client, dask.config.set({"distributed.admin.large-graph-warning-threshold": "10GB"}):
        if not client.nthreads():
            console.print(f"{address}: waiting for the first worker.")
        # As bytes, so that Dask neither looks inside nor loses them with a worker.
        shared = client.submit(pickle.loads, pickle.dumps(function), pure=False)
        packed = [pickle.dumps(task) for task in tasks]
        given = {"function": shared, "code": code_digest("."), "folder": Path.cwd()}
        futures = deque(client.map(_run, packed, pure=False, **given))
        try:
            while futures:
                yield futures.popleft().result()
        except distributed.KilledWorker as error:
            raise InputError(
                f"{address}: several workers died on the same task, most likely for lack of "
                "memory. Raise their --memory-limit, and run the same command again."
            ) from error
        except distributed.CancelledError as error:
            raise InputError(
                f"{address}: the scheduler was lost. Start it, and run the same command again."
            ) from error


def _run(task: bytes, function: Callable[[Any], Result], code: str, folder: Path) -> Result:
    from distributed import get_worker

    worker = get_worker()
    if code_digest(".") != code:
        raise InputError(f"{worker.address}: this worker has another amdprog. Install the same.")
    if not folder.is_dir():
        raise InputError(f"{worker.address}: this worker cannot see {folder}. Share it with all.")
    if worker.state.nthreads > 1:
        raise InputError(f"{worker.address}: start the workers with --nthreads 1.")
    return function(pickle.loads(task))
