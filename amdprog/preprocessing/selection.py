"""Which scans a command or a Python call means: paths, volumes in memory, or a visits table."""

import datetime
import os
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from amdprog.errors import InputError, explain
from amdprog.params import Event, TableParams
from amdprog.preprocessing.decisions import Decisions
from amdprog.preprocessing.named_scan import NamedScan, TableRow, as_fovea, fovea_in, rasters_in
from amdprog.scans.geometry import spacing_in
from amdprog.scans.memory import scan_from
from amdprog.scans.read import AnyPath, AnySpacing, as_eye, as_path, as_spacing, find_scans, survey
from amdprog.scans.scan import Eye, Header, Spacing
from amdprog.scans.source import PassedOver
from amdprog.study import Study, enclosing_root
from amdprog.tables import COVARIATE, Row, rows_of

Dates = Sequence[datetime.date | str]


class ArgumentError(InputError, ValueError):
    """A command prints it as any bad input. To a Python caller it is a wrong argument."""


class NoScanError(InputError, TypeError):
    """To a Python caller it is a missing argument."""


@dataclass(frozen=True)
class Selection:
    """Each scan once, in the order in which it was named, and the other files in its folders."""

    scans: list[NamedScan]
    passed_over: list[PassedOver]

    def warn_of_other_files(self) -> None:
        """For the caller of the Python function that calls this."""
        if self.passed_over:
            warnings.warn("\n".join(["Passed over:", *map(str, self.passed_over)]), stacklevel=3)


def select_scans(
    scans: Sequence[Any],
    *,
    visits: AnyPath | None = None,
    table: Mapping[str, Any] | None = None,
    spacing: AnySpacing | None = None,
    eye: str | None = None,
    series: str | int | None = None,
    layers: AnyPath | None = None,
    fovea: Sequence[float] | None = None,
    dates: Dates | None = None,
    ids: bool = False,
    covariates: Sequence[str] = (),
    event: Event = "nAMD",
) -> Selection:
    """Resolve the arguments that `amdprog.risk` describes. Only headers are read.

    Arguments that do not fit together raise an error. What is wrong with one scan does not: it is
    kept as that scan's `error`, or shows when the scan is prepared.

    Args:
        covariates: The columns of `visits` that a model reads.
        event: What counts as a conversion in `visits`.
    """
    step, side = as_spacing(spacing), as_eye(eye)
    if visits is not None:
        if scans:
            raise ArgumentError("Name scans or a table with --visits, not both.")
        of_one_scan: dict[str, object] = {"--eye": eye, "--series": series, "--layers": layers}
        of_one_scan |= {"--fovea": fovea, "--dates": dates}
        for option, value in of_one_scan.items():
            if value is not None:
                raise ArgumentError(f"{option} cannot be used with --visits. Put it in the table.")
        path = as_path(visits)
        settings = table_settings(path, table or {})
        return Selection(_with_kept(_in_table(path, settings, step, covariates, event)), [])

    if not scans:
        raise NoScanError("No scan was named. Name files or folders, or a table with --visits.")
    if table:
        raise ArgumentError(
            "The options for reading a table need the table. Name it with --visits."
        )
    if not isinstance(series, str | int | None):
        raise TypeError(f"series must be a string, not {series!r}")
    named, passed_over = _named(scans, step, side, None if series is None else str(series), ids)
    if layers is not None:
        file = as_path(layers)
        if len(named) > 1:
            raise ArgumentError(
                f"{file}: layers belong to one scan. Name only that one, "
                "with --series if its file holds several."
            )
        named = [replace(scan, layers_file=file) for scan in named]
    if fovea is not None:
        if len(named) > 1:
            raise ArgumentError("A fovea belongs to one scan. Name only that one, or use a table.")
        named = [replace(scan, fovea=as_fovea(fovea)) for scan in named]
    return Selection(_with_kept(with_dates(named, dates)), passed_over)


def _with_kept(scans: list[NamedScan]) -> list[NamedScan]:
    """A refused scan that a grader keeps in the enclosing study is kept by every command."""
    kept = Decisions.read(enclosing_root()).kept
    return [replace(scan, kept=kept) for scan in scans]


def with_dates(scans: list[NamedScan], dates: Dates | None) -> list[NamedScan]:
    if dates is None:
        return scans
    if isinstance(dates, str) or not all(isinstance(day, datetime.date | str) for day in dates):
        raise TypeError(f'dates must be a list of dates or of "year-month-day", not {dates!r}')
    try:
        days = [datetime.date.fromisoformat(str(day).strip()[:10]) for day in dates]
    except ValueError:
        days = []
    if len(days) != len(scans):
        wanted = "1 date" if len(scans) == 1 else f"{len(scans)} dates"
        raise ArgumentError(
            f"--dates {','.join(map(str, dates))}: give {wanted} as year-month-day, in the order "
            "of the scans, as in --dates 2024-01-15,2024-05-02,2024-09-20"
        )
    return [replace(scan, date=day) for scan, day in zip(scans, days, strict=True)]


def _named(
    given: Sequence[Any], spacing: Spacing | None, eye: Eye | None, series: str | None, ids: bool
) -> tuple[list[NamedScan], list[PassedOver]]:
    scans: dict[object, NamedScan] = {}
    passed_over: list[PassedOver] = []
    for number, one in enumerate(_flat(given), 1):
        if not isinstance(one, str | os.PathLike):
            scans[number] = _in_memory(Path(f"volume {number} in memory"), one, spacing, eye, ids)
            continue
        path = as_path(one)
        try:
            files = survey(path, spacing)
        except (InputError, OSError) as error:
            stated = error if isinstance(error, InputError) else InputError(explain(error))
            scans.setdefault((path.absolute(), None), NamedScan(path, error=stated))
            continue
        passed_over += files.passed_over
        # Reading a path in which nothing was found explains what is wrong with it.
        for file in files.scans or [path]:
            for name, header in _volumes(file, series):
                scan = NamedScan(file, name, spacing, eye)
                if ids:
                    side = eye or header.eye
                    scan = replace(scan, patient=header.patient_id, eye=side, date=header.date)
                scans.setdefault((file.absolute(), name), scan)
    return list(scans.values()), list(dict.fromkeys(passed_over))


def _flat(given: Iterable[Any]) -> Iterator[Any]:
    for one in given:
        # A pandas column of paths has `__array__`, as a volume has, but only one dimension.
        is_column = getattr(one, "ndim", None) == 1
        is_group = isinstance(one, list | tuple | set | Iterator) or is_column
        yield from _flat(one) if is_group else [one]


def _in_memory(
    name: Path, volume: Any, spacing: Spacing | None, eye: Eye | None, ids: bool
) -> NamedScan:
    try:
        scan = scan_from(volume, spacing=spacing, eye=eye)
    except InputError as error:
        return NamedScan(name, error=InputError(error.cause))
    except TypeError as error:
        raise TypeError(f"a scan must be a path or a volume, and {error}") from None
    return NamedScan(name, eye=scan.eye, patient=scan.patient_id if ids else None, volume=scan)


def _volumes(path: Path, series: str | None) -> list[tuple[str | None, Header]]:
    """The series to read, each with its header. A file's only volume needs no name."""
    headers = rasters_in(path)
    if series and any(header.series for header in headers):
        named = [header for header in headers if header.series == series]
        if len(headers) > 1 or not named:
            return [(series, named[0] if named else Header())]
    if len(headers) > 1:
        return [(header.series, header) for header in headers]
    return [(None, headers[0] if headers else Header())]


def table_settings(table: Path, given: Mapping[str, Any]) -> TableParams:
    """A study's settings describe its own table, and not another clinic's."""
    study = Study.find() if enclosing_root() else None
    if not study or (study.root / study.params.data.visits).resolve() != table.resolve():
        return TableParams.model_validate(given)
    settings = study.params.table.model_dump()
    for name, value in TableParams.model_validate(given).model_dump(exclude_unset=True).items():
        settings[name] = settings[name] | value if isinstance(value, dict) else value
    return TableParams.model_validate(settings)


def _in_table(
    table: Path,
    settings: TableParams,
    spacing: Spacing | None,
    covariates: Sequence[str],
    event: Event,
) -> list[NamedScan]:
    """In the table's order. `spacing` is for rows that have none."""
    # pandas takes longer to load than one scan takes to read.
    from amdprog.cohort.visits import read_listed_scans

    if spacing and settings.overrule_spacing:
        spacing = replace(spacing, overrules=True)
    rows = rows_of(read_listed_scans(table, settings, covariates, event=event))
    scans = [
        _checked_against_header(_of_row(row, settings, spacing), row, settings) for row in rows
    ]

    visits_of: dict[str, dict[object, int]] = defaultdict(dict)
    for scan, row in zip(scans, rows, strict=True):
        if not scan.error:
            visits_of[scan.name][scan.patient, scan.eye, scan.date] = row["row"]
    for place, scan in enumerate(scans):
        if not scan.error and len(sharing := sorted(visits_of[scan.name].values())) > 1:
            error = InputError(
                f"rows {' and '.join(map(str, sharing))} name it for different visits. "
                "Name each visit's own scan."
            )
            scans[place] = replace(scan, error=error)
    return scans


def _of_row(row: Row, settings: TableParams, spacing: Spacing | None) -> NamedScan:
    covariates = [name for name in row if name.startswith(COVARIATE) or name == "fellow_eye"]
    return NamedScan(
        Path(row["scan"]),
        series=row["series"],
        spacing=spacing_in(row, overrules=settings.overrule_spacing) or spacing,
        eye=row["eye"],
        layers_file=Path(row["layers"]) if row["layers"] else None,
        fovea=fovea_in(row),
        date=row["date"].date(),
        patient=row["patient"],
        row=TableRow(
            row["row"],
            covariates={name: row[name] for name in covariates},
            converted=row["converted"],
            event_date=row["event_date"] and row["event_date"].date(),
            died=row["death_date"] is not None,
            no_forecast=row["no_forecast"],
            problem=row["problem"],
            note=row["note"],
        ),
    )


def _checked_against_header(scan: NamedScan, row: Row, settings: TableParams) -> NamedScan:
    """Of a file with several volumes, the row means the only one of its eye and date."""
    from amdprog.cohort.scan_checks import header_allows

    headers = rasters_in(scan.path, scan.series)
    on_date = [h for h in headers if settings.shifted_dates or header_allows(h, row)]
    if len(headers) == 1 and not on_date:
        error = InputError(
            f"its header has the date {headers[0].date}, but row {row['row']} has {scan.date}. "
            "Correct the date or name the right scan. If an anonymiser shifted the dates, use "
            "--shifted-dates."
        )
        return replace(scan, error=error)
    fitting = [header for header in on_date if header.eye in (scan.eye, None)]
    if len(headers) > 1 and len(fitting) == 1:
        return replace(scan, series=fitting[0].series)
    return scan


def select_visits(
    paths: Sequence[Path], *, spacing: Spacing | None, eye: Eye | None, series: Sequence[str] | None
) -> list[NamedScan]:
    """One eye's visits, in the order named. A file of several gives those of `eye`, oldest first.

    `series` has one name for all files, one for each visit, or none.
    """
    files = [file for path in paths for file in find_scans(path) or [path]]
    scans = [NamedScan(file, None, spacing, eye) for file in files]
    if not series:
        return [visit for scan in scans for visit in _visits_in(scan)]
    if len(scans) == 1:
        scans *= len(series)
    if len(series) not in (1, len(scans)):
        raise InputError(
            f"--series {','.join(series)}: give one name, or one for each of the files."
        )
    names = [*series] * (len(scans) // len(series))
    return [replace(scan, series=name) for scan, name in zip(scans, names, strict=True)]


def _visits_in(scan: NamedScan) -> list[NamedScan]:
    headers = rasters_in(scan.path)
    if len(headers) < 2:
        return [scan]
    chosen = [header for header in headers if not scan.eye or header.eye in (scan.eye, None)]
    dates = {header.date for header in chosen}
    one_eye = len({(header.patient_id, header.eye) for header in chosen}) == 1
    if not one_eye or len(dates) < len(chosen) or (None in dates and len(chosen) > 1):
        listing = ", ".join(f"{h.series} ({h.eye or 'eye unknown'}, {h.date})" for h in headers)
        raise InputError(
            f"{scan.path}: it holds the series {listing}. "
            "Choose an eye with --eye, or the visits with --series NAME,NAME."
        )
    return [replace(scan, series=h.series) for h in sorted(chosen, key=lambda h: str(h.date))]
