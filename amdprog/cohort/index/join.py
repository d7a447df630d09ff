"""Each scan takes the nearest grade of its eye. Where that is in doubt, it takes none."""

from collections import defaultdict
from collections.abc import Collection
from datetime import date

from amdprog.cohort.history import OTHER_EYE
from amdprog.cohort.index.combine import Account, combine
from amdprog.cohort.index.grades import (
    OUTCOME,
    GradedEye,
    GradeRow,
    Grades,
    from_eye_rows,
    from_visit_rows,
    late_amd_dates,
)
from amdprog.cohort.index.rows import Cells, FoundRow, IndexReport, label, visit_id
from amdprog.cohort.keys import patient_key
from amdprog.cohort.problems import count, name_rows
from amdprog.cohort.queue import GRADED_DATES
from amdprog.cohort.sheet import GRADE_DATE, LAST_GRADED
from amdprog.errors import InputError
from amdprog.params import TableParams

AMBIGUOUS = "Ambiguous grades, left blank. Correct the grades file, or fill in the table"
UNGRADED = "Scans with no grade"
UNSCANNED = "Graded visits with no scan, kept as rows because they inform the outcome"
FELLOW = "Fellow eyes with no scan, whose first visit with nAMD or GA is kept as a row"
UNUSED = "Grades left out, as there is no scan for them"


def join_grades(
    scans: list[FoundRow],
    files: list[Grades],
    within_days: int,
    settings: TableParams,
    report: IndexReport,
) -> list[FoundRow]:
    """Fill in the scans' rows, and return them with a row for each graded visit with no scan."""
    scanned = defaultdict(list)
    for scan in scans:
        if key := visit_id(scan.cells):
            scanned[key[:2]].append(scan)
    graded = defaultdict(list)
    for grades in files:
        by_eye = _by_eye(scans, grades, report)
        _require_a_match(grades, by_eye, scanned)
        for key, own in by_eye.items():
            graded[key].append((grades, own))
    columns = _columns(scans, files)
    patients = {patient for patient, _ in graded}
    for scan in scans:
        if scan.found.get("patient") and patient_key(scan.cells["patient"]) not in patients:
            del scan.cells["diagnosis"]  # Under an ID of the user's own, a row keeps its grade.
        else:
            scan.cells = dict.fromkeys(columns, "") | scan.cells

    rows = list(scans)
    for key, in_files in graded.items():
        fellow = key[0], OTHER_EYE[key[1]]
        accounts = []
        for grades, own in in_files:
            if key in scanned:
                copies = [dict(scan.cells) for scan in scanned[key]]
                found = _of_scanned(copies, own, grades, columns, within_days, settings, report)
            else:
                fellows = scanned.get(fellow, []) if fellow in graded else []
                found = _of_unscanned(fellows, own, grades, columns, settings, report)
            source = f"{grades.path} ({_name_rows(own)})"
            accounts.append(Account(source, found, any(grade.undated for grade in own)))
        combined, disagreement = combine(accounts, settings.conversion_window_days)
        if disagreement:
            report.lists[AMBIGUOUS].append(f"{_name_eye(own[0].cells)}: {disagreement}")
        with_scan = (cells for cells in combined if cells["scan"])
        for scan, cells in zip(scanned.get(key, ()), with_scan, strict=True):
            scan.cells = cells
        rows += [FoundRow(cells) for cells in combined if not cells["scan"]]
    _list_ungraded(list(scanned.values()), report)
    report.notes += [
        f"{grades.path.name}: A graded eye with no conversion_date is taken as iAMD in all its "
        "scans. If a column has its last graded visit, name it with --column last_graded=NAME."
        for grades in files
        if grades.per_eye and LAST_GRADED not in grades.columns
    ]
    return rows


def _require_a_match(
    grades: Grades,
    graded: Collection[tuple[str, ...]],
    scanned: dict[tuple[str, ...], list[FoundRow]],
) -> None:
    if scanned.keys().isdisjoint(graded):
        example = next((f"such as {label(own[0].cells)}" for own in scanned.values()), None)
        raise InputError(
            f"{grades.path}: no row has the patient and eye of a scan, "
            f"{example or 'as their headers lack the patient, the eye or the date'}. "
            "Check --pattern, and name the column of IDs with --column patient=NAME."
        )


def _columns(scans: list[FoundRow], files: list[Grades]) -> list[str]:
    """Those that the grades fill.

    What a path says is about that very scan, so the grades do not overrule it. The queue's dates
    become diagnoses, since as columns they would change how the other files' eyes are read.
    """
    in_paths = {name for scan in scans for name in scan.cells} - {"diagnosis", "scanner"}
    given = [n for f in files for n in f.columns if not (f.from_queue and n in GRADED_DATES)]
    return [n for n in dict.fromkeys(["diagnosis", GRADE_DATE, *given]) if n not in in_paths]


def _graded_eye(
    own: list[GradeRow], grades: Grades, scans: list[Cells], settings: TableParams
) -> GradedEye:
    if grades.per_eye:
        return from_eye_rows(own, [scan["date"] for scan in scans], settings)
    return from_visit_rows(own, settings)


def _of_scanned(
    scans: list[Cells],
    own: list[GradeRow],
    grades: Grades,
    columns: list[str],
    within_days: int,
    settings: TableParams,
    report: IndexReport,
) -> list[Cells]:
    """One eye's rows by one file: its `scans` filled in, and then its graded visits without one."""
    eye, rows = _graded_eye(own, grades, scans, settings), list(scans)
    for visit in _join_eye(scans, eye, columns, within_days, settings.conversion_window_days):
        kept = "conversion_date" in grades.columns or any(map(visit.cells.get, OUTCOME))
        rows += [_unscanned(visit, scans[0], columns)] if kept else []
        line = f"{label(visit.cells)}: row {visit.row}{grades.named}"
        report.lists[UNSCANNED if kept else UNUSED].append(line)
    if eye.doubts:
        report.lists[AMBIGUOUS] += [doubt + grades.named for doubt in eye.doubts]
    return rows


def _of_unscanned(
    fellows: list[FoundRow],
    own: list[GradeRow],
    grades: Grades,
    columns: list[str],
    settings: TableParams,
    report: IndexReport,
) -> list[Cells]:
    """The rows of an eye with no scan. It has some only if its fellow has grades and scans."""
    late = _first_late(_graded_eye(own, grades, [], settings), own[0]) if fellows else []
    line = f"{_name_eye(own[0].cells)}: {_name_rows(own)}{grades.named}"
    report.lists[FELLOW if late else UNUSED].append(line)
    return [_unscanned(visit, fellows[0].cells, columns) for visit in late]


def _first_late(eye: GradedEye, first: GradeRow) -> list[GradeRow]:
    """The eye's first visits with GA and with nAMD, which matter to its fellow."""
    visits = {visit.cells["date"]: visit for visit in eye.visits}
    rows = [visit.cells for visit in eye.visits]
    # The row of a whole eye may give nothing but an injection.
    rows.append(eye.shared | {"date": eye.shared.get("first_injection", "")})
    injections = {row.get("first_injection") for row in rows}
    late = {}
    for stage, day in late_amd_dates(rows).items():
        visit = visits.get(day) or GradeRow(first.row, {"eye": first.cells["eye"], "date": day})
        if stage == "nAMD" and day in injections:
            late[day] = GradeRow(visit.row, visit.cells | {"first_injection": day})
        else:
            late[day] = GradeRow(visit.row, visit.cells | {"diagnosis": stage})
    return list(late.values())


def _unscanned(visit: GradeRow, scan: Cells, columns: list[str]) -> Cells:
    """A row for the visit, with the patient's ID spelt as for their `scan`."""
    keys = {"patient": scan["patient"], "eye": visit.cells["eye"], "scan": ""}
    return keys | {"date": visit.cells["date"]} | _carried(visit, columns)


def _by_eye(
    scans: list[FoundRow], grades: Grades, report: IndexReport
) -> dict[tuple[str, ...], list[GradeRow]]:
    """The grades under the IDs that the scans have."""
    sites = defaultdict(set)
    for scan in scans:
        sites[patient_key(scan.cells["patient"])].add(patient_key(scan.cells.get("site", "")))
    all_sites = set().union(*sites.values()) - {""}
    meanings = _meanings({patient_key(g.cells["patient"]) for g in grades.rows}, set(sites) - {""})
    eyes: dict[tuple[str, ...], list[GradeRow]] = defaultdict(list)
    unsure, padded = defaultdict(list), set()
    for grade in grades.rows:
        written = patient_key(grade.cells["patient"])
        patient, *others = meanings[written]
        site = patient_key(grade.cells.get("site", ""))
        if others:
            unsure[written].append(grade)
        elif site in all_sites and not sites.get(patient, {""}) & {site, ""}:
            report.lists[UNUSED].append(
                f"{label(grade.cells)}: row {grade.row}{grades.named}, of another site"
            )
        else:
            eyes[patient, grade.cells["eye"]].append(grade)
            padded |= {written} - {patient}
    for written, own in unsure.items():
        choices = " or ".join(meanings[written])
        report.lists[AMBIGUOUS].append(
            f"{written} may be patient {choices}: {_name_rows(own)}{grades.named}"
        )
    if padded:
        ids = count(len(padded), "ID")
        report.notes.append(f"{grades.path.name}: Leading zeros were ignored to join {ids}.")
    return eyes


def _meanings(graded: set[str], scanned: set[str]) -> dict[str, list[str]]:
    """Whom each ID of the grades may stand for, given that 007 is saved as 7 or 7.0."""
    families = defaultdict(set)
    for patient in filter(str.isdigit, scanned):
        families[patient.lstrip("0")].add(patient)
    one_width = len({len(patient) for family in families.values() for patient in family}) == 1
    meanings = {}
    for written in graded:
        family = families.get(written.removesuffix(".0").lstrip("0"), set())
        unclaimed = family - (graded - {written})
        if not family or (written in family and written.startswith("0")):
            meanings[written] = [written]
        elif unclaimed or one_width:
            meanings[written] = sorted(unclaimed or family)
        else:  # The grades have both 007 and 7, and 7 may be somebody with no scan.
            meanings[written] = sorted({written, *family})
    return meanings


def _join_eye(
    scans: list[Cells],
    eye: GradedEye,
    columns: list[str],
    within_days: int,
    window_days: int,
) -> list[GradeRow]:
    """Fill in one eye's scans, and return the visits that no scan took."""
    taken = []
    for scan in scans:
        day = scan["date"]
        gaps = [_days_between(day, visit.cells["date"]) for visit in eye.visits]
        least = min([*gaps, within_days])
        nearest = [visit for visit, gap in zip(eye.visits, gaps, strict=True) if gap == least]
        nearest = [visit for visit in nearest if visit.cells.get("diagnosis")] or nearest
        cells = {name: cell for name, cell in eye.shared.items() if name in columns}
        if len({visit.cells.get("diagnosis") for visit in nearest}) > 1:
            both = " and ".join(f"{v.cells['diagnosis']} on {v.cells['date']}" for v in nearest)
            eye.doubts.append(f"{label(scan)}: {both} are equally near, {_name_rows(nearest)}")
        elif nearest:
            taken.append(nearest[0])
            cells |= _carried(nearest[0], columns)
        elif day in eye.dry_scans:
            cells["diagnosis"] = eye.dry_grade
        scan |= {name: cell for name, cell in cells.items() if cell}
    left = [visit for visit in eye.visits if visit not in taken]
    _follow_the_scan([*scans, *(v.cells for v in left)], window_days)
    return left


def _follow_the_scan(rows: list[Cells], window_days: int) -> None:
    """A conversion that was joined to a much earlier scan takes that scan's date."""
    for row in rows:
        stated = row.get("conversion_date", "")
        joined = row["date"] < stated == row.get(GRADE_DATE) and row["diagnosis"] == "nAMD"
        if joined and _days_between(row["date"], stated) > window_days:
            for other in rows:
                if other.get("conversion_date") == stated:
                    other["conversion_date"] = row["date"]


def _carried(visit: GradeRow, columns: list[str]) -> Cells:
    return {name: visit.cells.get(name, "") for name in columns} | {GRADE_DATE: visit.cells["date"]}


def _list_ungraded(eyes: list[list[FoundRow]], report: IndexReport) -> None:
    for scans in eyes:
        blank = [
            s.cells for s in scans if s.cells.get("diagnosis") == "" and not s.cells[GRADE_DATE]
        ]
        if blank:
            days = ", ".join(sorted(cells["date"] for cells in blank))
            report.lists[UNGRADED].append(f"{_name_eye(blank[0])}: {days}")


def _days_between(one: str, other: str) -> int:
    return abs((date.fromisoformat(one) - date.fromisoformat(other)).days)


def _name_eye(cells: Cells) -> str:
    return f"{cells['patient']} {cells['eye']}"


def _name_rows(grades: list[GradeRow]) -> str:
    return name_rows(sorted({grade.row for grade in grades}))
