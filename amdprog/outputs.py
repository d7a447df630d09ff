"""The guard on every file and folder that a user names as an output.

An output replaces only what amdprog wrote there for the same purpose, and that nobody has changed
since. To know that, each folder keeps a hidden list of digests. They name no file and no patient,
and they move with the folder.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from amdprog.errors import InputError
from amdprog.files import atomic, file_sha256, remove

RECORD = ".amdprog-outputs"
_FORMAT = "1"
# Beside B-scans, a picture could be taken for one later.
_PICTURES = (".png", ".gif")


@dataclass(frozen=True)
class Outputs:
    """What one command writes. Check each output before any work, and then write through this.

    Attributes:
        kind: Only an output of the same kind is replaced, so risks never replace measurements.
        inputs: The files and folders that the command reads.

    Example:
        outputs = Outputs("measure", inputs=[visits])
        outputs.check_file(csv, ".csv")
        ...
        with outputs.file(csv) as scratch:
            write_table(scratch, table)
    """

    kind: str
    inputs: Sequence[Path | None] = ()

    def check_file(self, path: Path | None, *suffixes: str, new: bool = False) -> None:
        """Refuse a file that may not be written. A `new` one, such as a model, replaces nothing."""
        if path is None:
            return
        if not path.name.lower().endswith(suffixes) or path.is_dir():
            raise InputError(f"{path}: name a file that ends in {' or '.join(suffixes)}.")
        if path.suffix.lower() in _PICTURES:
            self._check_outside_inputs(path)
        _check_writable(path.parent)
        self._check_replaceable(path.parent, [path])
        if new and path.exists():
            raise InputError(f"{path}: it exists, and is never replaced. Name a new file.")

    def check_folder(self, folder: Path | None, names: Sequence[str]) -> None:
        """Refuse a folder in which files of these `names`, which are globs, may not be written."""
        if folder is None:
            return
        if any(name.endswith(_PICTURES) for name in names):
            self._check_outside_inputs(folder)
        for parent in {folder, *((folder / name).parent for name in names)}:
            _check_writable(parent)
        self._check_replaceable(folder, _matching(folder, names))

    @contextmanager
    def file(self, path: Path) -> Iterator[Path]:
        """Yield a scratch path, which becomes `path` if the block succeeds."""
        with atomic(path) as scratch:
            yield scratch
            self._check_replaceable(path.parent, [path])  # It may have been edited meanwhile.
            _record(path.parent, [self._digest(scratch, path.name)])

    @contextmanager
    def folder(self, folder: Path, stale: Sequence[str] = ()) -> Iterator[Path]:
        """Yield an empty scratch folder, whose files move into `folder` if the block succeeds.

        Earlier outputs that match the globs `stale` are then removed, so that two runs never mix.
        Inputs, edited files and the user's own files stay.
        """
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".partial-", dir=folder) as name:
            yield (scratch := Path(name))
            written = [path.relative_to(scratch) for path in scratch.rglob("*") if path.is_file()]
            self._check_replaceable(folder, [folder / path for path in written])
            recorded = _recorded(folder)
            _record(folder, [self._digest(scratch / path, path.as_posix()) for path in written])
            for path in _matching(folder, stale):
                if self._is_unedited(path, folder, recorded) and not self._input_at(path):
                    remove(path)
            for path in written:
                with atomic(folder / path) as moved:
                    (scratch / path).replace(moved)

    def _check_outside_inputs(self, path: Path) -> None:
        for given in filter(None, self.inputs):
            if path.resolve().is_relative_to(given.resolve()):
                raise _changes_input(path, given)

    def _check_replaceable(self, folder: Path, paths: Iterable[Path]) -> None:
        recorded = _recorded(folder)
        for path in filter(Path.exists, paths):
            if given := self._input_at(path):
                raise _changes_input(path, given)
            is_empty = path.is_file() and not path.stat().st_size
            if not (is_empty or self._is_unedited(path, folder, recorded)):
                raise InputError(
                    f"{path}: it exists and would be lost: it was edited, or this command has no "
                    "record of writing it. Name another place, or move or delete it."
                )

    def _input_at(self, path: Path) -> Path | None:
        existing = filter(Path.exists, filter(None, self.inputs))
        return next((given for given in existing if given.samefile(path)), None)

    def _is_unedited(self, path: Path, folder: Path, recorded: set[str]) -> bool:
        name = path.relative_to(folder).as_posix()
        return bool(recorded) and path.is_file() and self._digest(path, name) in recorded

    def _digest(self, file: Path, name: str) -> str:
        """It covers the name, so a copy that the user keeps under another name is theirs."""
        text = "\0".join([self.kind, name, file_sha256(file)])
        return f"{_FORMAT} {hashlib.sha256(os.fsencode(text)).hexdigest()}"


def _changes_input(path: Path, given: Path) -> InputError:
    return InputError(f"{path}: that would change the input {given}. Write it elsewhere.")


def _matching(folder: Path, globs: Sequence[str]) -> list[Path]:
    return sorted({path for glob in globs for path in folder.glob(glob)})


def _check_writable(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest}: it is a file. Name a folder.")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest}: you may not write in this folder. Name another.")
    if (record := folder / RECORD).exists() and not os.access(record, os.W_OK):
        raise InputError(
            f"{record}: this list of amdprog's outputs is read-only. Make it writable, or name "
            "another folder."
        )


def _recorded(folder: Path) -> set[str]:
    record = folder / RECORD
    return set(record.read_text("ascii", "replace").splitlines()) if record.is_file() else set()


def _record(folder: Path, digests: Iterable[str]) -> None:
    """Only ever append, since several commands may write into one folder at once."""
    lines = "".join(f"{digest}\n" for digest in sorted(set(digests) - _recorded(folder)))
    with (folder / RECORD).open("ab", buffering=0) as record:
        record.write(lines.encode())
    with suppress(OSError):  # Whoever may write in the folder must be able to add to the list.
        (folder / RECORD).chmod(folder.stat().st_mode & 0o666)
