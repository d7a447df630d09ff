"""The sheet against the files that it names. Headers are read; pixels, once for each kind."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path
from string import digits

import pandas as pd

from amdprog.cohort.keys import report_header_ids
from amdprog.cohort.paths import why_missing
from amdprog.cohort.problems import Findings, setting
from amdprog.errors import InputError
from amdprog.params import TableParams
from amdprog.progress import progress
from amdprog.scans.geometry import spacing_in
from amdprog.scans.read import content_hash, read_header, read_scan, scan_files
from amdprog.scans.scan import Header
from amdprog.tables import Row, rows_of

_SAMPLE_BYTES = 4096
_SKIPPED = "Until then, the pipeline continues without this scan."
_SHIFTED = setting("table.shifted_dates", "true", "--shifted-dates")


def check_scans(rows: pd.DataFrame, settings: TableParams, findings: Findings) -> pd.Series:
    """Check the scans and layers files of `rows`, and return the scanner that each header names.

    Both are indexed by the row in the sheet.
    """
    for row, layers in rows["layers"].dropna().items():
        if not Path(layers).is_file():
            _report_missing(row, "layers file", layers, findings)

    visits = rows_of(rows.assign(row=rows.index)[rows["scan"].notna()])
    look_alikes: dict[Hashable, list[Row]] = defaultdict(list)
    kinds_tried = set()
    headers = {}
    for visit in progress(visits, "Checking scans", len(visits)):
        row, path = visit["row"], Path(visit["scan"])
        spacing = spacing_in(visit, overrules=settings.overrule_spacing)
        try:
            if not path.exists():
                _report_missing(row, "scan", visit["scan"], findings)
                continue
            header = headers[row] = _raster_header(path, visit["series"])
            _compare(visit, header, settings, findings)
            look_alikes[_sample(path), header.series].append(visit)
            # Missing spacing or a missing decoder would otherwise show only after a night's work.
            suffix = path.suffix.rstrip(digits)  # DICOM files may be named 1.2.840…
            kind = (path.is_dir() or suffix, header.scanner, spacing is None)
            if kind not in kinds_tried:
                read_scan(path, spacing=spacing, series=visit["series"])
                kinds_tried.add(kind)
        except (InputError, OSError) as error:
            cause = str(error).replace(str(path), "")
            findings.problem(row, f"{error} {_SKIPPED}", stops=False, kind=cause)
    for group in look_alikes.values():
        _report_copies(group, findings)
    ids = pd.Series({row: header.patient_id for row, header in headers.items()}, dtype=object)
    report_header_ids(rows, ids, findings)
    _note_split_patients(rows, ids, findings)
    if settings.shifted_dates:
        _note_odd_shifts(rows, headers, findings)
    return pd.Series({row: header.scanner for row, header in headers.items()}, dtype=object)


def _report_missing(row: int, what: str, path: str, findings: Findings) -> None:
    remedy = why_missing(path)
    findings.problem(row, f"no {what} {path}. {remedy}, or blank the cell.", kind=what + remedy)


def _raster_header(path: Path, series: str | None) -> Header:
    headers = read_header(path, series=series)
    rasters = [header for header in headers if header.pattern == "raster"]
    if not rasters:
        raise InputError(f"{path}: a {headers[0].pattern} scan. Name a raster of the macula.")
    if len(rasters) > 1:
        choices = ", ".join(f"{header.series} ({header.eye}, {header.date})" for header in rasters)
        raise InputError(f"{path}: holds {choices}. Choose one in a column `series`.")
    return rasters[0]


def _compare(visit: Row, header: Header, settings: TableParams, findings: Findings) -> None:
    def differs(name: str, in_sheet: object, in_file: object, hint: str = "") -> None:
        if in_file and in_sheet and in_file != in_sheet:
            findings.problem(
                visit["row"],
                f"{name} is {in_sheet}, but the header of {visit['scan']} says {in_file}. "
                f"Correct the {name}, or name the right scan.{hint}",
                kind=f"the header's {name}",
            )

    differs("eye", visit["eye"], header.eye)
    if visit["date"] and not settings.shifted_dates and not header_allows(header, visit):
        hint = f" If an anonymiser shifted the dates, set {_SHIFTED}."
        differs("date", visit["date"].date(), header.date, hint)


def header_allows(header: Header, visit: Row) -> bool:
    """Whether the scan may be of the visit's day. A date in UTC, on either side, may be one off."""
    in_utc = header.date_is_utc or visit.get("date_is_utc", False)
    return replace(header, date_is_utc=in_utc).allows(visit["date"].date())


def _sample(path: Path) -> int:
    """A mark that copies share, so that only look-alikes need be read in full."""
    path = max(scan_files(path), key=lambda file: file.stat().st_size)
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(_SAMPLE_BYTES)
        file.seek(size // 2)
        return hash((size, start, file.read(_SAMPLE_BYTES)))


def _report_copies(look_alikes: list[Row], findings: Findings) -> None:
    first: dict[str, Row] = {}
    for visit in look_alikes if len(look_alikes) > 1 else ():
        original = first.setdefault(content_hash(Path(visit["scan"])), visit)
        # A path that the sheet gives twice is reported without opening anything.
        if (original["scan"], original["series"]) != (visit["scan"], visit["series"]):
            findings.problem(
                visit["row"],
                f"{visit['scan']} is a duplicate of the scan of row {original['row']}. "
                "Name the right scan, or blank the cell.",
                kind="a copy",
            )


def _note_split_patients(rows: pd.DataFrame, ids: pd.Series, findings: Findings) -> None:
    """A mistyped ID makes two patients of one. Only a note, as anonymisers reuse IDs."""
    if ids.nunique() > 1:
        findings.note(
            "The scan's header has the same ID as another patient's scans, so check for a typing "
            "error in the patient",
            _unusual(rows["patient"], within=ids),
        )


def _note_odd_shifts(rows: pd.DataFrame, headers: dict[int, Header], findings: Findings) -> None:
    """Most anonymisers move all of a patient's dates alike. Only a note, as some do not."""
    dates = pd.Series({row: header.date for row, header in headers.items()}, dtype="datetime64[ns]")
    findings.note(
        "The header's date is not shifted as in the patient's other scans, so check the date and "
        "the scan",
        _unusual(dates - rows["date"], within=rows["patient"]),
    )


def _unusual(values: pd.Series, within: pd.Series) -> pd.Index:
    """The rows whose value is not the commonest of their group."""
    known = pd.DataFrame({"value": values, "group": within}).dropna()
    usual = known.groupby("group")["value"].transform(lambda group: group.mode()[0])
    return known.index[known["value"] != usual]
