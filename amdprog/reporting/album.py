"""What the pages of `risk` and `measure` share: naming a batch's scans, and joining each eye's."""

import datetime
import os
import pickle
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from io import SEEK_END
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, Protocol, Self
from urllib.parse import quote

from amdprog.predict.results import Refusal, short_names
from amdprog.predict.same_eye import EyeView, group_by_eye
from amdprog.preprocessing.selection import Selection
from amdprog.scans.scan import Eye


@dataclass(frozen=True)
class Label:
    """`place` is such as "Row 16". A `file` may be named after the patient, as an ID is."""

    place: str
    file: str


class Dated(Protocol):
    @property
    def patient(self) -> str | None: ...
    @property
    def eye(self) -> Eye | None: ...
    @property
    def date(self) -> datetime.date | None: ...


@dataclass
class Album:
    """The scans of one command. What is large waits in a nameless file, so use a `with` block."""

    selection: Selection
    _file: IO[bytes] = field(default_factory=TemporaryFile, kw_only=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def put_aside(self, content: object) -> int:
        """Returns what `fetch` needs."""
        offset = self._file.seek(0, SEEK_END)
        pickle.dump(content, self._file)
        return offset

    def fetch(self, offset: int) -> Any:
        self._file.seek(offset)
        return pickle.load(self._file)

    @cached_property
    def from_table(self) -> bool:
        return any(scan.row for scan in self.selection.scans)

    @property
    def passed_over(self) -> list[tuple[str, int, str]]:
        """For each kind of other file, the first one's name, the count and the reason."""
        return [(self._names[str(e.path)], e.count, e.reason) for e in self.selection.passed_over]

    def label(self, name: str, row: int | None, number: int) -> Label:
        """By its row in a visits table, or else by its number among the results."""
        return Label(f"Row {row}" if row else f"Scan {number}", self._names[name])

    def eyes(
        self, results: Sequence[Dated], views: Sequence[EyeView | None]
    ) -> list[tuple[list[int], str | None]]:
        """The indices of each eye's results and, without a table, why no other joined them."""
        if not self.from_table:
            return [(group.indices, group.apart) for group in group_by_eye(views)]
        by_key = defaultdict(list)
        for index, result in enumerate(results):
            by_key[result.patient, result.eye].append(index)
        return [(indices, None) for indices in by_key.values()]

    @cached_property
    def _names(self) -> dict[str, str]:
        scans = [Refusal(scan.path_text, "", scan.series) for scan in self.selection.scans]
        others = [Refusal(str(entry.path), "") for entry in self.selection.passed_over]
        return short_names([*scans, *others])


def address(path: Path, start: Path) -> str:
    """Relative, so that the pages can be moved together, unless they are on different drives."""
    if path.resolve().anchor != start.resolve().anchor:
        return path.resolve().as_uri()
    return quote(os.fsencode(Path(os.path.relpath(path, start)).as_posix()))
