"""The rasters under a folder, with what their headers and paths say, and one for each visit."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import date, time
from pathlib import Path

from amdprog.cohort.index.pattern import PathPattern
from amdprog.cohort.index.rows import (
    Cells,
    FoundRow,
    IndexReport,
    label,
    scan_cell,
    scan_id,
    visit_id,
)
from amdprog.cohort.keys import look_alike_key
from amdprog.cohort.problems import count
from amdprog.errors import InputError, printable
from amdprog.params import TableParams
from amdprog.progress import progress
from amdprog.scans.read import read_header, survey
from amdprog.scans.scan import Header

_UTC = "the date is in universal time (UTC), and may be a day off the clinic's"
_SEVERAL = (
    "Several rasters of one eye on one day. Taken is the one already in the table, or else the "
    "widest up to 5 mm, then the one with most B-scans, then the latest"
)
_WIDE_ENOUGH_MM = 5
_MANY_PATIENTS = 3


@dataclass
class Raster(FoundRow):
    """`standing` is 1 if the table already names it, and -1 if it does but the scan is gone."""

    header: Header = field(default_factory=Header)
    standing: int = 0


def read_rasters(
    folder: Path, own_files: list[Path], report: IndexReport
) -> list[tuple[Path, Header]]:
    """Every raster's header. `own_files` are the tables, which may lie among the scans."""
    found = survey(folder)
    rasters = []
    for path in progress(found.scans, "Reading headers", len(found.scans)):
        try:
            rasters += [(path, header) for header in _headers(path)]
        except InputError as error:
            report.skip(str(error))
        except OSError as error:
            report.skip(
                f"{path}: cannot be read ({error.strerror}). Check the disk and your access."
            )
    own = {path.resolve() for path in own_files}
    for entry in found.passed_over:
        if entry.count > 1 or entry.path.resolve() not in own:
            report.skip(str(entry), entry.count)
    if not rasters:
        cause = "holds no raster scan that can be read. Check that it is the right folder."
        raise InputError("\n  ".join([f"{folder}: {cause}", *report.skipped]))
    return rasters


def identify(
    headers: list[tuple[Path, Header]],
    folder: Path,
    pattern: PathPattern | None,
    table_folder: Path,
    settings: TableParams,
    report: IndexReport,
) -> list[Raster]:
    """Give each raster its cells, and leave out those whose path is unreadable or contradicted."""
    paths = [path for path, _ in headers]
    in_paths = pattern.read(paths, folder, settings.date_order) if pattern else {}
    if pattern and not in_paths:
        raise InputError(
            f"--pattern '{pattern.text}' fits no scan's path. It starts inside {folder}, where one "
            f"path is {paths[0].relative_to(folder).as_posix()}. Write * for a part to skip, and "
            "an unusual date with its form, as in {date:YYMMDD}."
        )
    readings = [_likeliest(in_paths.get(path, []), header) for path, header in headers]
    other_ids = _other_ids(
        [(h.patient_id, r[0]) for (_, h), r in zip(headers, readings, strict=True) if len(r) == 1]
    )
    if other_ids:
        report.notes.append("Headers have IDs of another kind than the paths. The paths' are used.")
    rasters = []
    notes: Counter[str] = Counter()
    for (path, header), fits in zip(headers, readings, strict=True):
        in_path = fits[0] if fits else {}
        cells = _cells(header, scan_cell(path, table_folder))
        cells |= {name: text for name, text in in_path.items() if text}
        if printable(cells["scan"]) != cells["scan"]:
            report.skip(f"{path}: its name is not valid UTF-8, so no table can hold it. Rename it.")
        elif len(fits) > 1:
            report.skip(f"{path}: {_why_ambiguous(*fits[:2])}")
        elif pattern and not all(cells.get(name) for name in pattern.columns):
            report.skip(f"{path}: {_why_unfit(in_path)}")
        elif causes := list(_contradictions(header, in_path, other_ids, settings)):
            report.problems[scan_id(cells)] = f"{path}: {'; '.join(causes)}."
        else:
            rasters.append(Raster(cells, header=header))
            notes.update(header.notes)
            notes.update(
                [_UTC] if header.date_is_utc and header.date and not in_path.get("date") else []
            )
    for note, scans in notes.items():
        logging.getLogger(__name__).warning("In %s, %s.", count(scans, "scan"), note)
    return rasters


def one_for_each_visit(rasters: list[Raster], report: IndexReport) -> list[FoundRow]:
    visits = defaultdict(list)
    for raster in rasters:
        visits[visit_id(raster.cells) or scan_id(raster.cells)].append(raster)
    chosen: list[FoundRow] = []
    for same_day in visits.values():
        best, *others = sorted(same_day, key=_preference, reverse=True)
        chosen.append(best)
        if others := [other for other in others if other.standing >= 0]:
            passed = "; ".join(map(_describe, others))
            report.lists[_SEVERAL].append(f"{label(best.cells)}: {_describe(best)}. Not: {passed}")
    return chosen


def _headers(path: Path) -> list[Header]:
    """The rasters in a file. A series is named only where there is a choice."""
    headers = read_header(path)
    rasters = [header for header in headers if header.pattern == "raster"]
    if not rasters:
        raise InputError(f"{path}: a {headers[0].pattern} scan, not a raster of the macula.")
    return rasters if len(headers) > 1 else [replace(rasters[0], series=None)]


def _cells(header: Header, scan: str) -> Cells:
    return {
        "patient": (header.patient_id or "").strip(),
        "eye": header.eye or "",
        "date": header.date.isoformat() if header.date else "",
        "scan": scan,
        "diagnosis": "",
        "scanner": header.scanner or "",
        "series": header.series or "",
    }


def _likeliest(readings: list[Cells], header: Header) -> list[Cells]:
    """Of several readings of a path, those that agree with the header in most."""
    own = _cells(header, "")
    agreement = [
        sum(
            look_alike_key(text) == look_alike_key(own[name])
            for name, text in cells.items()
            if own.get(name)
        )
        for cells in readings
    ]
    return [cells for cells, n in zip(readings, agreement, strict=True) if n == max(agreement)]


def _why_ambiguous(one: Cells, other: Cells) -> str:
    name = next(name for name in one if one[name] != other[name])
    return (
        f"its path is ambiguous, as it fits --pattern in two ways: the {name} may be {one[name]!r} "
        f"or {other[name]!r}. Put more of the path's fixed text in the pattern, or rename it."
    )


def _why_unfit(in_path: Cells) -> str:
    if in_path.get("date") == "":
        return (
            "the date in its path is no date, or does not show whether day or month comes first. "
            "Rename it, or give its form in --pattern, as in {date:DD-MM-YYYY}."
        )
    return "its path does not fit --pattern. Move it, or change the pattern."


def _other_ids(scans: list[tuple[str | None, Cells]]) -> set[str]:
    """The IDs in headers that say nothing about those in the paths.

    They are the likes of "anonymous", or all of them if the folders have pseudonyms.
    """
    pairs = {
        (look_alike_key(in_header), look_alike_key(in_path["patient"]))
        for in_header, in_path in scans
        if in_header and "patient" in in_path
    }
    uses = Counter(in_header for in_header, _ in pairs)
    shared = {name for name, patients in uses.items() if patients >= _MANY_PATIENTS}
    in_paths = {look_alike_key(in_path["patient"]) for _, in_path in scans if "patient" in in_path}
    pseudonyms = len({path for _, path in pairs}) >= _MANY_PATIENTS and not in_paths & set(uses)
    return set(uses) if pseudonyms else shared - in_paths


def _contradictions(
    header: Header, in_path: Cells, other_ids: set[str], settings: TableParams
) -> Iterator[str]:
    patient, eye, day = (in_path.get(name) for name in ("patient", "eye", "date"))
    if patient and header.patient_id:
        in_header = look_alike_key(header.patient_id)
        if in_header != look_alike_key(patient) and in_header not in other_ids:
            yield f"the path says patient {patient}, but the header has another ID"
    if eye and header.eye and eye != header.eye:
        yield f"the path says {eye}, but the header says {header.eye}"
    if day and not settings.shifted_dates and not header.allows(date.fromisoformat(day)):
        yield (
            f"the path says {day}, but the header says {header.date} "
            "(if an anonymiser shifted the dates, add --shifted-dates)"
        )


def _preference(raster: Raster) -> tuple[int, int, int, time]:
    header = raster.header
    width_mm = min(round(min(header.field_mm or (0,))), _WIDE_ENOUGH_MM)
    return raster.standing, width_mm, header.bscans or 0, header.time or time.min


def _describe(raster: Raster) -> str:
    series = raster.cells["series"]
    details = ", ".join([*([f"series {series}"] if series else []), *raster.header.details()])
    return raster.cells["scan"] + (f" ({details})" if details else "")
