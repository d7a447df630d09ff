"""Work that survives a kill. It lies outside a stage's outputs, which DVC deletes."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self

from filelock import FileLock, Timeout

from amdprog.files import file_sha256, remove, write_json
from amdprog.progress import console
from amdprog.runtime.keys import stage_key
from amdprog.study import Study

Record = dict[str, Any]

JOURNAL_VERSION = 1


class Saves(Protocol):
    def save(self, path: Path) -> None: ...


@dataclass(frozen=True)
class Work:
    """Finished pieces of one stage, for one version of the code and of the crop settings.

    A piece is a record and, if it succeeded, a crop. The record's `key` is the digest of the crop's
    file, so the same crop always has the same name in the outputs.

    Attributes:
        borrowed: Whether a queued experiment is using the folder of the study that it came from.
    """

    folder: Path
    borrowed: bool

    @classmethod
    @contextmanager
    def open(cls, study: Study, stage: str) -> Iterator[Self]:
        """Runs that need the same work take turns, so the later finds the earlier one's pieces."""
        crop = study.params.crop
        folder = study.work / stage / stage_key(stage, crop.model_dump(), crop.stored_shape)
        with held(folder):
            folder.mkdir(exist_ok=True)
            yield cls(folder, borrowed=not study.work.parent.samefile(study.root))

    def recall(self, piece: str) -> Record | None:
        """The record of a piece that is finished and whole."""
        try:
            record: Record = json.loads((self.folder / f"{piece}.json").read_bytes())
            whole = "key" not in record or record["key"] == _file_digest(self._crop_file(piece))
        except (OSError, ValueError):
            return None
        return record if whole else None

    def keep(self, piece: str, record: Record, crop: Saves | None = None) -> Record:
        if crop is not None:
            crop.save(self._crop_file(piece))
            record = record | {"key": _file_digest(self._crop_file(piece))}
        write_json(self.folder / f"{piece}.json", record)
        return record

    def publish(self, records: Iterable[Record], crops: Path) -> None:
        """Fill a new folder with the crops of records that name their `piece`, each by its key."""
        crops.mkdir(parents=True)
        pieces = {record["key"]: record["piece"] for record in records if "key" in record}
        for key, piece in pieces.items():
            # Sharing a file is safe: it is only ever replaced, and `recall` checks its content.
            try:
                os.link(self._crop_file(piece), crops / f"{key}.npz")
            except OSError:  # Another drive, or one without hard links.
                shutil.copyfile(self._crop_file(piece), crops / f"{key}.npz")

    def prune(self, records: Iterable[Record]) -> None:
        """Remove all of the stage's work but the pieces of `records`, and what a run is using."""
        if self.borrowed:  # It cannot know what the study needs.
            return
        wanted = {record.get("piece") for record in records}
        for file in self.folder.iterdir():
            if file.stem not in wanted:
                remove(file)
        for version in self.folder.parent.iterdir():
            if version.is_dir() and version != self.folder:
                with suppress(Timeout), lock_of(version).acquire(blocking=False):
                    remove(version)

    def _crop_file(self, piece: str) -> Path:
        return self.folder / f"{piece}.npz"


def lock_of(folder: Path) -> FileLock:
    return FileLock(folder.with_suffix(".lock"))


@contextmanager
def held(folder: Path) -> Iterator[None]:
    """Keep other runs out of a folder of work, after waiting for any that has it."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = lock_of(folder)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        console.print(f"Waiting for another run with the same settings, which holds {folder}.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _file_digest(path: Path) -> str:
    return file_sha256(path)[:24]


class Journal:
    """Small results, in a file that grows by a line for each. Without a `file`, none is kept."""

    def __init__(self, file: Path | None) -> None:
        self.file = file
        self.kept: dict[str, Any] = {}
        for line in file.read_bytes().splitlines() if file and file.exists() else ():
            with suppress(ValueError):  # The last line may have been cut short.
                version, key, value = json.loads(line)
                if version == JOURNAL_VERSION:
                    self.kept[key] = value

    def keep(self, key: str, value: Any) -> None:
        if self.file:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            with self.file.open("a", encoding="utf-8") as lines:
                lines.write("\n" + json.dumps([JOURNAL_VERSION, key, value]))
