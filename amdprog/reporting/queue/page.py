"""The page on which a grader works through the queue."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, Self

from amdprog.cohort.queue import COLUMNS
from amdprog.predict.suggest.archive import FollowedEye
from amdprog.predict.suggest.examine import Suggestion
from amdprog.reporting.pages import sentence, write_html
from amdprog.reporting.queue.pictures import Painter

# Browsers open a page of this size in seconds.
_PAGE_BYTES = 90_000_000
_MOST_BYTES_AN_EYE = 8_000_000
_NEED_A_SECOND_LOOK = 0.05


def painter_for(eyes: Sequence[FollowedEye]) -> Painter:
    shown = sum(_NEED_A_SECOND_LOOK if eye.graded else 1 for eye in eyes if eye.on_page)
    return Painter(min(round(_PAGE_BYTES / max(shown, 1)), _MOST_BYTES_AN_EYE))


@dataclass
class QueuePage:
    """Use it in a `with` block. The pictures wait in a nameless file, so that memory stays flat."""

    ids: bool
    _eyes: list[dict[str, Any]] = field(default_factory=list)
    _patients: dict[str, int] = field(default_factory=dict)
    _pictures: IO[bytes] = field(default_factory=TemporaryFile)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pictures.close()

    def add(self, eye: FollowedEye, found: Suggestion, row: dict[str, str]) -> None:
        """`row` is the eye's `queue_row`."""
        number = self._patients.setdefault(eye.patient, len(self._patients) + 1)
        visits = [
            {"date": str(visit.date), "grade": visit.grade, "fault": fault and sentence(fault)}
            for visit, fault in zip(eye.visits, found.faults, strict=True)
        ]
        self._eyes.append(
            {
                "name": eye.patient if self.ids else f"Patient {number}",
                "table_row": eye.row,
                "row": row if self.ids else row | {"patient": ""},
                "probability": found.dating.probability,
                "doubtful": found.dating.verdict == "unsure" or not found.dating.has_drusen,
                "disagreement": found.disagreement,
                "visits": visits,
            }
        )
        self._pictures.write(json.dumps(found.pictures).encode() + b"\n")

    def write(self, path: Path, *, ungraded: int, simulated: bool) -> None:
        """`ungraded` counts the whole queue, of which the page may hold only the start."""
        write_html(
            path,
            "reporting/queue/page.html",
            eyes=self._eyes,
            pictures=self._read_pictures(),
            columns=COLUMNS,
            queued=sum(not eye["disagreement"] for eye in self._eyes),
            ungraded=ungraded,
            simulated=simulated,
        )

    def _read_pictures(self) -> Iterator[Any]:
        self._pictures.seek(0)
        return map(json.loads, self._pictures)
