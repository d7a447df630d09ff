"""Today's rows laid over the earlier table. Whatever the user changed there stays."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from amdprog.cohort.index.earlier import EarlierRow, EarlierTable, is_iso
from amdprog.cohort.index.grades import OUTCOME, late_amd_dates
from amdprog.cohort.index.join import AMBIGUOUS
from amdprog.cohort.index.rasters import Raster
from amdprog.cohort.index.rows import (
    Cells,
    FoundRow,
    IndexReport,
    label,
    scan_id,
    visit_id,
)
from amdprog.cohort.keys import patient_key
from amdprog.cohort.sheet import GRADE_DATE, KEYS
from amdprog.errors import InputError

CHANGED = "Cells that changed, as the scans or the grades did"
KEPT = "Your cells that were kept, although the scans or the grades now say otherwise"
WITHDRAWN = "Rows whose grade is no longer in the grades file"
DELETED = "Rows that you deleted, which stay out"
GONE = "Scans that are no longer found. Their rows stay"
LOST = "Conversions in the grades that the table lacks, as you deleted or changed their cells"
RENAMED = "New rows with an ID that you changed in other rows. Check that they have the right one"


def as_in_table(
    rasters: list[Raster], entries: list[EarlierRow], table_folder: Path, report: IndexReport
) -> list[Raster]:
    """The rasters with the user's patient, eye and date, and any others that the table names.

    Grades must be joined by those, or a scan that was filed wrongly would get another eye's.
    """
    by_id = {scan_id(raster.cells): raster for raster in rasters}
    files = {raster.cells["scan"] for raster in rasters}
    for entry in entries:
        raster = by_id.get(entry.scan)
        if entry.deleted or not entry.scan:
            if raster:
                raster.standing = 1
            continue
        report.problems.pop(entry.scan, None)
        if raster is None:
            scan = {"scan": entry.scan[0], "series": entry.cells.get("series", ""), "diagnosis": ""}
            raster = by_id[entry.scan] = Raster(dict.fromkeys(KEYS, "") | scan, standing=-1)
        if raster.standing >= 0 or (
            entry.scan[0] not in files and (table_folder / entry.scan[0]).exists()
        ):
            raster.standing = 1
        swapped = entry.scan != scan_id(entry.recorded)
        for name in KEYS:
            found = raster.cells[name] or entry.recorded.get(name, "")
            own = _usable(name, entry.cells[name]) and (swapped or entry.is_edited(name))
            raster.cells[name] = entry.cells[name] if own else found
            if raster.cells[name] != found:
                raster.found[name] = found
    return list(by_id.values())


def merge_tables(
    path: Path, earlier: EarlierTable, rows: list[FoundRow], report: IndexReport
) -> tuple[list[Cells], list[Cells]]:
    """The rows of the table, with the new ones last, and the rows of its record."""
    entries = earlier.entries
    rows = rows + _new_grades_of_deleted(entries, rows)
    partners = _partners(entries, rows)
    _refuse_losing_grades(path, entries, partners, report)
    table: list[Cells] = []
    record: list[Cells] = []
    deleted: list[Cells] = []
    for index, entry in enumerate(entries):
        row = partners.get(index)
        if entry.deleted and row and scan_id(row.cells) not in ((), entry.scan):
            # A new scan is no deleted row, but a grade that was deleted stays so.
            blank = {name: "" for name in entry.recorded if name not in KEYS and not entry.scan}
            entry = EarlierRow(entry.recorded | blank, (), entry.recorded)
        if row is None and entry.recorded and not entry.recorded["scan"] and not entry.deleted:
            edited = any(map(entry.is_edited, entry.cells))
            fate = "kept, as you edited it" if edited else "removed"
            report.lists[WITHDRAWN].append(f"{label(entry.cells)}: {fate}")
            if not edited:
                continue
        if entry.deleted:
            report.lists[DELETED].append(label(entry.cells) or entry.cells["scan"])
        else:
            table.append(_merge(entry, row.cells, report) if row else entry.cells)
        if isinstance(row, Raster) and row.standing < 0:
            report.lists[GONE].append(row.cells["scan"])
        if base := (entry.recorded | row.cells | row.found if row else entry.recorded):
            (deleted if entry.deleted else record).append(base)

    taken = set(map(id, partners.values()))
    new = sorted((row.cells for row in rows if id(row) not in taken), key=_order)
    renamed = {patient_key(row.found.get("patient", "")) for row in rows} - {""}
    for cells in new:
        if patient_key(cells["patient"]) in renamed:
            report.lists[RENAMED].append(label(cells))
    _list_lost_conversions(
        [row.cells for row in rows], table + new, earlier.deleted_columns, report
    )
    return table + new, record + new + deleted


def _new_grades_of_deleted(entries: list[EarlierRow], rows: list[FoundRow]) -> list[FoundRow]:
    """A deleted row takes with it only the grade that it had. A newer one gets a row of its own."""
    deleted = {entry.scan: entry.recorded for entry in entries if entry.deleted and entry.scan}
    placed = {_grade_id(row.cells) for row in rows if scan_id(row.cells) not in deleted}
    unscanned = []
    for row in rows:
        was, grade = deleted.get(scan_id(row.cells)), _grade_id(row.cells)
        if was and grade and _is_regraded(row.cells, was):
            if grade not in placed:
                keys = {"date": row.cells[GRADE_DATE], "scan": "", "series": "", "scanner": ""}
                unscanned.append(FoundRow(row.cells | keys))
                placed.add(grade)
            # The record keeps what the user deleted, so that the grade stays new next time.
            row.cells |= {
                name: was.get(name, "") for name in (*OUTCOME, GRADE_DATE) if name in row.cells
            }
    return unscanned


def _is_regraded(today: Cells, was: Cells) -> bool:
    """Whether a row has a grade that it did not have, or tells of a conversion that it did not."""
    new = [name for name in OUTCOME if today.get(name, "") not in ("", was.get(name))]
    return "diagnosis" in new or bool(new and late_amd_dates([today]) != late_amd_dates([was]))


def _list_lost_conversions(
    graded: list[Cells], table: list[Cells], deleted_columns: set[str], report: IndexReport
) -> None:
    """However a conversion was lost on its way to the table, the user hears of it."""
    hidden = dict.fromkeys(deleted_columns, "")
    written = _by_eye([cells | hidden for cells in table])
    for eye, rows in _by_eye(graded).items():
        in_table = late_amd_dates(written[eye])
        for stage, day in late_amd_dates(rows).items():
            if stage not in in_table or in_table[stage] > day:
                report.lists[LOST].append(f"{rows[0]['patient']} {eye[1]}: {stage} on {day}")


def _by_eye(rows: list[Cells]) -> dict[tuple[str, ...], list[Cells]]:
    eyes = defaultdict(list)
    for cells in filter(visit_id, rows):
        eyes[visit_id(cells)[:2]].append(cells)
    return eyes


def _usable(name: str, cell: str) -> bool:
    """Whether grades can be joined by a cell. `check` reports any other."""
    return {"eye": cell in ("OD", "OS"), "date": is_iso(cell)}.get(name, bool(cell))


def _partners(entries: list[EarlierRow], rows: list[FoundRow]) -> dict[int, FoundRow]:
    """Today's row for each entry, by its index: by the scan, or else the visit, or the grade."""
    keys: list[tuple[Callable[[EarlierRow], object], Callable[[Cells], object]]] = [
        (lambda entry: entry.scan or scan_id(entry.recorded), scan_id),
        (lambda entry: visit_id(entry.cells), visit_id),
        (lambda entry: entry.recorded and _grade_id(entry.recorded), _grade_id),
    ]
    partners: dict[int, FoundRow] = {}
    for entry_key, row_key in keys:
        taken = set(map(id, partners.values()))
        waiting = {row_key(row.cells): row for row in rows if id(row) not in taken}
        for index, entry in enumerate(entries):
            if index in partners or not (key := entry_key(entry)) or key not in waiting:
                continue
            today = waiting[key].cells
            if not (entry.deleted and not today["scan"] and _is_regraded(today, entry.recorded)):
                partners[index] = waiting.pop(key)
    return partners


def _grade_id(cells: Cells) -> tuple[str, ...]:
    return visit_id(cells, GRADE_DATE)


def _refuse_losing_grades(
    path: Path, entries: list[EarlierRow], partners: dict[int, FoundRow], report: IndexReport
) -> None:
    """A few grades may be withdrawn. If most are, the file is missing or holds only new ones."""
    graded = [
        n
        for n, entry in enumerate(entries)
        if entry.recorded.get("diagnosis") and not entry.deleted
    ]
    lost = sum(n not in partners or partners[n].cells.get("diagnosis") == "" for n in graded)
    if 2 * lost > len(graded):
        raise InputError(
            f"{path}: {lost:,} of its {len(graded):,} grades would be lost, so it was not changed. "
            "Name all the grades with --grades, old and new, or name a new file with --out."
            + "".join(f"\n  {line}" for line in report.lists.get(AMBIGUOUS, ()))
        )


def _merge(entry: EarlierRow, today: Cells, report: IndexReport) -> Cells:
    cells = dict(entry.cells)
    for name, new in today.items():
        old, was = cells.get(name, ""), entry.recorded.get(name, "")
        if not entry.is_edited(name):
            cells[name] = new
            if old and new != old:
                report.lists[CHANGED].append(f"{label(entry.cells)}: {name} {old!r} is now {new!r}")
        elif new and new not in (old, was) and name != "scan":
            report.lists[KEPT].append(f"{label(entry.cells)}: {name} {old!r}, not {new!r}")
    return cells


def _order(cells: Cells) -> list[str]:
    return [cells[name] for name in (*KEYS, "scan")]
