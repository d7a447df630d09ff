"""What the training stages share: a folder for unfinished work, `torchrun`, and a clean stop."""

import hashlib
import shutil
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import Timeout

from amdprog.source_code import code_digest
from amdprog.stages.work import digest, held, lock_of
from amdprog.study import Study
from amdprog.training import processes
from amdprog.training.steps import follow

SCRATCH = "scratch"
"""The subfolder for large files that can be made again."""


@contextmanager
def training_run(
    study: Study, stage: str, *, settings: Iterable[str], inputs: Iterable[Path]
) -> Iterator[Path]:
    """Yield the folder for checkpoints, which goes when the block succeeds.

    It is named for the `settings` sections of the parameters, the content of the `inputs` and the
    code, so no other run finds it. A table of visits stands for its crops, whose keys are digests.
    Under `torchrun` only the first process enters the block. The others help it train, and exit.
    """
    with processes.joined():
        if leads := processes.rank() == 0:
            data = [_content(study.root / path) for path in inputs]
            key = digest(
                study.params.model_dump(mode="json", include={*settings}), data, code_digest()
            )
            with _stopping_cleanly(stage), _claimed(study.work / stage / key) as folder:
                yield folder
        else:
            follow()
    if not leads:
        sys.exit()


def _content(file: Path) -> str | None:
    """The stage itself explains a missing input."""
    return hashlib.sha256(file.read_bytes()).hexdigest() if file.is_file() else None


@contextmanager
def _claimed(folder: Path) -> Iterator[Path]:
    """Other stopped runs lose their large files, and keep the checkpoints that cost them days."""
    with held(folder):
        for scratch in folder.parent.glob(f"*/{SCRATCH}"):
            if scratch.parent != folder:
                with suppress(Timeout), lock_of(scratch.parent).acquire(blocking=False):
                    shutil.rmtree(scratch, ignore_errors=True)
        for cut_short in folder.rglob(".partial-*"):
            cut_short.unlink()
        yield folder
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _stopping_cleanly(stage: str) -> Iterator[None]:
    def stop(*_: object) -> None:
        if sys.platform != "win32":  # The loader's workers get the signal too, which is no news.
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        sys.exit(f"{stage} was stopped. Run the same command to go on from its last checkpoint.")

    before = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
