"""What the training stages share: a folder for unfinished work, a clean stop, and live curves."""

import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import Timeout

from amdprog.files import file_sha256, remove
from amdprog.runtime.keys import stage_key
from amdprog.runtime.work import held, lock_of
from amdprog.study import Study
from amdprog.training.devices import explaining_lack_of_memory
from amdprog.training.distributed import process_group, rank
from amdprog.training.loop import Epoch
from amdprog.training.steps import share_steps

SCRATCH = "scratch"
"""The subfolder for large files that can be made again."""


@contextmanager
def training_run(
    study: Study, stage: str, *, settings: Iterable[str], inputs: Iterable[Path]
) -> Iterator[Path]:
    """Yield the folder for checkpoints, which goes when the block succeeds.

    It is named for the `settings` sections of the parameters, the content of the `inputs` and the
    stage's code. A table of visits stands for its crops, whose keys are digests.
    Under `torchrun` only the main process enters the block. The others help it train, and exit.
    """
    with process_group(), explaining_lack_of_memory(stage):
        if is_main := rank() == 0:
            # The stage itself explains a missing input.
            files = [study.root / path for path in inputs]
            data = [file_sha256(file) for file in files if file.is_file()]
            key = stage_key(stage, study.params.model_dump(mode="json", include={*settings}), data)
            with _stopping_cleanly(stage), _claimed(study.work / stage / key) as folder:
                yield folder
        else:
            share_steps()
    if not is_main:
        sys.exit()


@contextmanager
def _claimed(folder: Path) -> Iterator[Path]:
    """Other stopped runs lose their large files, and keep the checkpoints that cost them days."""
    with held(folder):
        for scratch in folder.parent.glob(f"*/{SCRATCH}"):
            if scratch.parent != folder:
                with suppress(Timeout), lock_of(scratch.parent).acquire(blocking=False):
                    remove(scratch, ignore_errors=True)
        for cut_short in folder.rglob(".partial-*"):
            remove(cut_short)
        yield folder
        remove(folder, ignore_errors=True)


@contextmanager
def _stopping_cleanly(stage: str) -> Iterator[None]:
    def stop(*_: object) -> None:
        if sys.platform != "win32":  # The loader's workers get the signal too, which is no news.
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        sys.exit(f"{stage} was stopped. Run the same command to resume from its last checkpoint.")

    before = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def live_curves(folder: Path) -> Iterator[Callable[[Epoch], None]]:
    """Yield a function that logs an epoch. Curves that were in `folder` are replaced."""
    from dvclive import Live  # type: ignore[attr-defined]

    def log(epoch: Epoch) -> None:
        # A score only repeats another metric, if there is one.
        named = {name: value for name, value in epoch.validation.items() if name != "score"}
        live.step = epoch.step
        for part, values in (("train", epoch.train), ("validation", named or epoch.validation)):
            for name, value in values.items():
                live.log_metric(f"{part}/{name}", value)

    remove(folder, ignore_errors=True)
    with Live(str(folder), dvcyaml=None, save_dvc_exp=False) as live:
        yield log
