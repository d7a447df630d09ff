"""Measuring scans for the review page, and writing it."""

import datetime
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path

from amdprog.outputs import Outputs
from amdprog.predict.measure import Measured, measured, with_row
from amdprog.predict.results import Refusal
from amdprog.predict.same_eye import EyeView
from amdprog.preprocessing.named_scan import NamedScan
from amdprog.preprocessing.prepare import Failure, PreparedScan, prepare
from amdprog.progress import progress
from amdprog.reporting.album import Album, Label, address
from amdprog.reporting.pages import write_html
from amdprog.reporting.review.change import MIN_RATE_DAYS, Course, change_maps, placements
from amdprog.reporting.viewer import View
from amdprog.reporting.viewer.maps import Map
from amdprog.retina.enface import EnFace, en_face
from amdprog.retina.measurements import BSCAN_MEASUREMENTS, CENTRAL, MEASUREMENTS
from amdprog.retina.prepare import as_horizontal
from amdprog.runtime.parallel import streamed

# What a browser opens at once, even on a phone. An eye's visits are never parted.
_PAGE_BYTES, _PAGE_EYES = 30_000_000, 200
_PARTS = ["part-*.html"]


@dataclass(frozen=True)
class Visit:
    """Its `View` and `EnFace` wait at `offset`, and take about `size` bytes of a page."""

    label: Label
    result: Measured
    scanner: str | None
    offset: int
    size: int


@dataclass(frozen=True)
class Eye:
    """`visits` are by date, and `apart` is why no other scan joined them."""

    number: int
    visits: Sequence[Visit]
    apart: str | None

    @property
    def latest(self) -> Visit:
        return self.visits[-1]

    @property
    def patient(self) -> str | None:
        return next(filter(None, (visit.result.patient for visit in self.visits)), None)

    @property
    def courses(self) -> list[Course]:
        results = [visit.result for visit in self.visits]
        dates, rows = [result.date for result in results], [result.to_row() for result in results]
        return [
            Course(measurement, dates, values)
            for name, measurement in (MEASUREMENTS | BSCAN_MEASUREMENTS).items()
            if set(values := [row[name] for row in rows]) != {None}
        ]


@dataclass(frozen=True)
class ShownEye:
    """An eye with its pictures. Each list has an item for each visit.

    Attributes:
        unaligned: Whether it is sound, and yet does not match the other visits.
        changes: The earlier visits that it is compared with, each with the maps of the change.
    """

    eye: Eye
    views: list[View]
    unaligned: list[bool]
    changes: list[list[tuple[Visit, list[Map]]]]


@dataclass
class Review(Album):
    """Use it in a `with` block: `measure`, and then `write`."""

    _visits: list[Visit] = field(default_factory=list)
    _eye_views: list[EyeView | None] = field(default_factory=list)
    _refusals: list[tuple[Label, Refusal]] = field(default_factory=list)

    def measure(self, cluster: str | None = None) -> list[Measured | Refusal]:
        scans, results = self.selection.scans, list[Measured | Refusal]()
        for result, seen in streamed(_look_at, scans, "Measuring scans", cluster):
            named = scans[len(results)]
            label = self.label(
                named.name, named.row.number if named.row else None, len(results) + 1
            )
            results.append(
                result := with_row(result, named) if isinstance(result, Measured) else result
            )
            if isinstance(seen, Refusal):
                self._refusals.append((label, seen))
            elif isinstance(result, Measured):
                offset = self.put_aside((seen.view, seen.front))
                self._visits.append(Visit(label, result, seen.scanner, offset, seen.view.size))
                self._eye_views.append(None if self.from_table else seen.eye_view)
        return results

    @staticmethod
    def check(path: Path, outputs: Outputs) -> None:
        if _folder_of(path).is_dir():
            outputs.check_folder(_folder_of(path), _PARTS)

    def write(self, path: Path, outputs: Outputs, *, ids: bool) -> Path | None:
        """One page, or else a list that links to parts in a folder beside it. Returns that."""
        parts, folder = list(_parts(self._eyes)), _folder_of(path)
        split = len(parts) > 1
        files = [f"part-{number}.html" for number in range(1, len(parts) + 1)]
        write = partial(
            write_html,
            template_name="reporting/review/page.html",
            ids=ids,
            from_table=self.from_table,
            simulated=any(visit.result.simulated for visit in self._visits),
            measurements=MEASUREMENTS | BSCAN_MEASUREMENTS,
            central=CENTRAL,
            min_rate_days=MIN_RATE_DAYS,
            parts=files if split else [],
        )
        if split or folder.is_dir():
            with outputs.folder(folder, stale=_PARTS) as scratch:
                for index in progress(range(len(parts) * split), "Writing pages", len(parts)):
                    eyes, home = parts[index], address(path, folder)
                    shown = map(self._shown, eyes)
                    write(scratch / files[index], eyes=eyes, shown=shown, part=index + 1, home=home)
        pages = {
            eye.number: address(folder / file, path.parent) if split else ""
            for file, eyes in zip(files, parts, strict=True)
            for eye in eyes
        }
        with outputs.file(path) as scratch:
            write(
                scratch,
                eyes=self._eyes,
                shown=() if split else map(self._shown, self._eyes),
                part=None,
                pages=pages,
                visits=self._visits,
                refusals=self._refusals,
                passed_over=self.passed_over,
            )
        return folder if split else None

    @cached_property
    def _eyes(self) -> list[Eye]:
        def by_date(index: int) -> datetime.date:
            return self._visits[index].result.date or datetime.date.min

        groups = self.eyes([visit.result for visit in self._visits], self._eye_views)
        return [
            Eye(number, [self._visits[index] for index in sorted(indices, key=by_date)], apart)
            for number, (indices, apart) in enumerate(groups, 1)
        ]

    def _shown(self, eye: Eye) -> ShownEye:
        views, fronts = zip(*(self.fetch(visit.offset) for visit in eye.visits), strict=True)
        found = placements(fronts)
        placed = [
            view if placement is None else replace(view, placement=placement)
            for view, placement in zip(views, found, strict=True)
        ]
        aligned = [index for index, placement in enumerate(found) if placement is not None]
        changes: list[list[tuple[Visit, list[Map]]]] = [[] for _ in views]
        for before, index in pairwise(aligned):
            changes[index] = [
                (eye.visits[earlier], change_maps(placed[earlier], placed[index]))
                for earlier in dict.fromkeys([aligned[0], before])
            ]
        unaligned = [bool(front) and n not in aligned for n, front in enumerate(fronts)]
        return ShownEye(eye, placed, unaligned, changes)


@dataclass(frozen=True)
class _Seen:
    """`front` is None unless the scan is sound enough to be compared with another."""

    scanner: str | None
    view: View
    front: EnFace | None
    eye_view: EyeView | None


def _look_at(named: NamedScan) -> tuple[Measured | Refusal, _Seen | Refusal]:
    """The result, and its pictures or why it has none."""
    prepared = prepare(named, signs=True)
    if isinstance(result := measured(prepared), Refusal):
        return result, result
    assert isinstance(prepared, PreparedScan)
    retina, scan = prepared.retina, prepared.retina.scan
    try:
        view = View.of(retina, prepared.signs)
        front = en_face(as_horizontal(retina)) if scan.is_raster else None
    except Exception as error:  # A scan that cannot be drawn keeps its numbers.
        return result, Refusal.of(Failure.of(named, error, prepared.signs))
    eye_view = EyeView(scan.patient_id, scan.eye, scan.date, front) if front and scan.date else None
    return result, _Seen(scan.scanner, view, front if retina.quality.passed else None, eye_view)


def _parts(eyes: Sequence[Eye]) -> Iterator[list[Eye]]:
    part: list[Eye] = []
    filled = 0
    for eye in eyes:
        size = sum(visit.size for visit in eye.visits)
        if part and (filled + size > _PAGE_BYTES or len(part) == _PAGE_EYES):
            yield part
            part, filled = [], 0
        part.append(eye)
        filled += size
    yield part


def _folder_of(page: Path) -> Path:
    """Named as browsers name a saved page's folder, which Windows then moves with the page."""
    return page.with_name(f"{page.stem}_files")
