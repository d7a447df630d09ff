"""The eyes of a visits table, in the queue's order."""

import datetime
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from amdprog.cohort.queue import in_queue_order
from amdprog.cohort.visits import COLUMNS, read_visits
from amdprog.errors import InputError
from amdprog.params import TableParams
from amdprog.preprocessing.named_scan import NamedScan
from amdprog.preprocessing.segmentation import SEGMENTATIONS, stored_name
from amdprog.preprocessing.selection import select_scans
from amdprog.preprocessing.study_data import named_in_study
from amdprog.scans.scan import Spacing
from amdprog.study import PREPARED, Study
from amdprog.tables import Row, read_table, rows_of


@dataclass(frozen=True)
class Visit:
    """A visit with a scan.

    Attributes:
        grade: Its diagnosis, if that is known.
        prepared: Its row in the study's prepared table, if that still holds for the scan.
    """

    date: datetime.date
    named: NamedScan
    grade: str | None
    prepared: Row | None = None


@dataclass(frozen=True)
class FollowedEye:
    """
    Attributes:
        row: Its first in the visits table.
        visits: Those that training would read, oldest first. They end at a graded conversion.
        on_page: Whether its pictures are wanted. A graded eye has them only for a second look.
    """

    patient: str = field(repr=False)
    side: str
    row: int
    graded: bool
    visits: tuple[Visit, ...]
    on_page: bool = False


def read_archive(
    path: Path, settings: TableParams, spacing: Spacing | None, study: Study | None
) -> list[FollowedEye]:
    scans = select_scans((), visits=path, table=settings.model_dump(), spacing=spacing).scans
    named = {scan.row.number: scan for scan in scans if scan.row}
    columns = {ours: name for ours, name in settings.columns.items() if ours in COLUMNS}
    rows = rows_of(read_visits(path, settings.model_copy(update={"columns": columns})))
    prepared = _prepared_rows({row["row"]: named.get(row["row"]) for row in rows}, study)

    eyes = []
    for (patient, side), group in groupby(rows, itemgetter("patient", "eye")):
        own = list(group)
        visits = tuple(
            Visit(row["date"].date(), named[row["row"]], row["diagnosis"], prepared.get(row["row"]))
            for row in own
            if row["row"] in named
        )
        graded = any(row["graded"] or row["diagnosis"] for row in own)
        eyes.append(FollowedEye(patient, side, min(row["row"] for row in own), graded, visits))
    places = {patient: n for n, patient in enumerate(in_queue_order(eye.patient for eye in eyes))}
    return sorted(eyes, key=lambda eye: places[eye.patient])


def with_first_on_page(eyes: list[FollowedEye], count: int) -> list[FollowedEye]:
    """The first `count` ungraded eyes are shown, and any graded one that needs a second look."""
    shown = set([eye.row for eye in eyes if not eye.graded][:count])
    return [replace(eye, on_page=eye.graded or eye.row in shown) for eye in eyes]


def segmentation_file(study: Study, named: NamedScan, scan_hash: str) -> Path:
    return study.root / SEGMENTATIONS / f"{stored_name(named.identity(scan_hash))}.npz"


def _prepared_rows(scans: Mapping[int, NamedScan | None], study: Study | None) -> dict[int, Row]:
    """What `preprocess` found in these very scans with today's code, by their rows in the table."""
    if not study or not (table := study.root / PREPARED / "visits.csv").is_file():
        return {}
    stored = {row["hash"]: row for row in rows_of(read_table(table)) if row["hash"]}
    visits = {(row["eye"], row["date"].date()) for row in stored.values()}

    def find(named: NamedScan | None) -> Row | None:
        if named and not named.error and (named.eye, named.date) in visits:
            with suppress(InputError, OSError, KeyError):  # Preparing it will tell what is wrong.
                row = stored[scan_hash := named.content_hash()]
                if row["status"] == "ok":
                    return row if segmentation_file(study, named, scan_hash).exists() else None
                same = named_in_study(row, study).identity(scan_hash) == named.identity(scan_hash)
                return row if same and row["status"] == "failed" else None
        return None

    with ThreadPoolExecutor() as threads:
        found = dict(zip(scans, threads.map(find, scans.values()), strict=True))
    # Only a segmentation's name shows which code made it.
    is_current = any(row and row["status"] == "ok" for row in found.values())
    return {number: row for number, row in found.items() if row and is_current}
