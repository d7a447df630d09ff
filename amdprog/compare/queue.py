"""DVC's experiment queue, as far as `amdprog compare` needs it."""

import json
import math
import sys
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import closing, redirect_stdout, suppress
from io import BytesIO, StringIO
from pathlib import Path
from typing import Any

import pandas as pd
import psutil
from dvc.api import DVCFileSystem
from dvc.exceptions import DvcException
from dvc.repo import Repo
from scmrepo.exceptions import SCMError

from amdprog.errors import InputError
from amdprog.progress import console
from amdprog.tables import read_table

_POLL_S, _PATIENCE_S = 2.0, 30.0
# Each question to the workers leaves files that every later look at the queue must read.
_CHECK_BUSY_S, _CHECK_IDLE_S = 1800.0, 15.0


class Experiments:
    """A study's experiments, by name."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._repo: Any = Repo(str(root))
        self._queue = self._repo.experiments.celery_queue

    def close(self) -> None:
        self._repo.close()

    def finished(self) -> dict[str, str]:
        """Their commits, whichever commit of the study they started from."""
        by_baseline = self._repo.experiments.ls(all_commits=True)
        return {name: commit for found in by_baseline.values() for name, commit in found}

    def table(self, name: str, path: Path) -> pd.DataFrame:
        try:
            with closing(DVCFileSystem(str(self.root), rev=self.finished()[name])) as files:
                return read_table(BytesIO(files.read_bytes(path.as_posix())))
        except FileNotFoundError as error:
            raise InputError(
                f"{name}: its {path} has left DVC's cache. Fetch it with `dvc exp pull`, "
                f"or run `dvc exp remove {name}` to have it made again."
            ) from error

    def run(self, wanted: Mapping[str, Mapping[str, object]], jobs: int) -> None:
        """Queue those that are not finished, with their changes to the parameters, and wait.

        An interruption stops them and takes them off the queue. Their checkpoints stay.
        """
        if not (names := [name for name in wanted if name not in self.finished()]):
            return
        try:
            self._check_workers(names, jobs=0)
            self._forget(_named(names, (done.entry for done in self._queue.iter_done())))
            for name in [name for name in names if name not in self._pending(names)]:
                overrides = [f"++{key}={_literal(value)}" for key, value in wanted[name].items()]
                with redirect_stdout(StringIO()):
                    self._repo.experiments.run(queue=True, name=name, params=overrides)
            self._wait(names, jobs)
        except (DvcException, SCMError) as error:
            raise InputError(
                f"DVC could not queue the experiments: {error}. Look at `git status` and "
                "`git stash list`, commit your changes, and run the same command."
            ) from error
        except KeyboardInterrupt:
            self._stop(names)
            raise

    def _stop(self, names: Collection[str]) -> None:
        self._forget(_named(names, self._queue.iter_queued()))
        deadline_s = time.monotonic() + _PATIENCE_S
        told = set()
        while self._pending(names) and time.monotonic() < deadline_s:
            for entry in self._queue.iter_active():
                if entry.name in names and entry.name not in told:
                    with suppress(ProcessLookupError):  # It is still being set up.
                        end_with_stage(self._queue.proc, entry.stash_rev)
                        told.add(entry.name)
            time.sleep(_POLL_S)

    def _wait(self, names: list[str], jobs: int) -> None:
        checked_s, started, left = -math.inf, set[str](), set(names)
        while left:
            if time.monotonic() - checked_s >= (_CHECK_BUSY_S if started & left else _CHECK_IDLE_S):
                self._check_workers(names, jobs)
                checked_s = time.monotonic()
            time.sleep(_POLL_S)
            for name in _named(left - started, self._queue.iter_active()):
                console.print(f"Running {name}. To watch: dvc queue logs --follow {name}")
                started.add(name)
            for name in left - self._pending(left):
                console.print(f"{'Finished' if name in self.finished() else 'Failed:'} {name}.")
                left.remove(name)

    def _check_workers(self, names: Collection[str], jobs: int) -> None:
        """Keep workers going. If none is left, what counts as running died with them."""
        if (running := _named(names, self._queue.iter_active())) and not self._workers_answer():
            self._queue.kill(running)
        if jobs and _named(names, self._queue.iter_queued()):
            self._queue.start_workers(jobs)

    def _workers_answer(self) -> bool:
        return bool(self._queue.celery.control.ping(timeout=_PATIENCE_S, limit=1))

    def _pending(self, names: Collection[str]) -> set[str]:
        # In this order, so that one which starts meanwhile is not missed.
        return _named(names, self._queue.iter_queued()) | _named(names, self._queue.iter_active())

    def _forget(self, names: Collection[str]) -> None:
        if names:
            self._queue.remove(names)


def end_with_stage(manager: Any, name: str) -> None:
    """By SIGTERM to the experiment's group: DVC's own forced kill leaves the stage running."""
    started: list[Any] = []
    if sys.platform == "win32":  # It has no groups, and DVC then ends its own process alone.
        with suppress(KeyError, psutil.NoSuchProcess):
            started = psutil.Process(manager[name].pid).children(recursive=True)
    manager.terminate(name, group=True)
    for process in started:
        with suppress(psutil.NoSuchProcess):
            process.terminate()


def _named(names: Collection[str], entries: Iterable[Any]) -> set[str]:
    return {entry.name for entry in entries if entry.name in names}


def _literal(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
