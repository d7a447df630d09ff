"""Temporary folders for patients' data, which go even if the run is killed."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from amdprog.files import remove

_PREFIX, _LOCK, _FILES = "amdprog-", "lock", "files"
# Its input ends when the process that started it does, however that happens.
_CLEANER = """
import shutil, signal, sys
signal.signal(signal.SIGTERM, signal.SIG_IGN)
sys.stdin.read()
shutil.rmtree(sys.argv[1], ignore_errors=True)
"""


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """An empty folder that only this user can read.

    No code runs in a process after SIGKILL, so a small second process stands by to remove it.
    If that one dies too, as in a power cut, the next run removes it.
    """
    _remove_abandoned()
    root = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
    with subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _CLEANER, root],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # Out of reach of a signal to the whole group.
    ) as cleaner:
        try:
            with FileLock(root / _LOCK):
                (root / _FILES).mkdir()
                yield root / _FILES
        finally:
            remove(root, ignore_errors=True)
            cleaner.kill()


def _remove_abandoned() -> None:
    """A folder gets its files only once it is locked, so one with files and no lock is dead."""
    for files in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_FILES}"):
        with suppress(OSError):  # It is in use, or another user's.
            with FileLock(files.with_name(_LOCK), blocking=False):
                remove(files)
            remove(files.parent)
