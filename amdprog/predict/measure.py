"""From scans to their measurements and signs of neovascular AMD. It needs no model and no torch."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from amdprog.errors import InputError
from amdprog.params import CropParams
from amdprog.predict.results import Refusal, as_sentence, signs_columns
from amdprog.preprocessing.named_scan import NamedScan, scan_name
from amdprog.preprocessing.prepare import Failure, PreparedScan, prepare
from amdprog.preprocessing.selection import Dates, select_scans
from amdprog.progress import console
from amdprog.retina.analysis import ORIGIN_COLUMNS
from amdprog.retina.fovea import FoveaOrigin
from amdprog.retina.layer_sources import Origin
from amdprog.retina.measurements import (
    BSCAN_MEASUREMENTS,
    MEASUREMENTS,
    BScanMeasurements,
    Measurements,
)
from amdprog.retina.prepare import field_fault
from amdprog.retina.quality import Quality
from amdprog.retina.signs import NeovascularSigns
from amdprog.runtime.keys import code_digest, digest
from amdprog.runtime.parallel import streamed
from amdprog.runtime.work import Journal
from amdprog.scans.read import AnyPath, AnySpacing, scan_files
from amdprog.scans.scan import Eye

COLUMNS = [
    *("scan", "patient", "eye", "date"),
    *MEASUREMENTS,
    *signs_columns(None),
    *("quality_passed", "quality_score", "quality_reasons", "notes"),
    *("simulated", "error", "series", "notice"),
    *BSCAN_MEASUREMENTS,
    *ORIGIN_COLUMNS,
]


@dataclass(frozen=True)
class Measured:
    """What one scan shows. Every measurement is None unless it passed the quality check.

    A single B-scan has `bscan_measurements` instead, if its layers are sound.
    `notice` is what `check` would say of its row in a visits table.
    """

    scan: str
    series: str | None
    patient: str | None = field(repr=False)
    eye: Eye | None
    date: datetime.date | None
    simulated: bool
    quality: Quality
    measurements: Measurements
    bscan_measurements: BScanMeasurements | None
    neovascular_signs: NeovascularSigns
    layers_source: Origin
    fovea_source: FoveaOrigin
    amdprog_version: str
    single_bscan: bool
    notice: str | None = None

    @property
    def name(self) -> str:
        return scan_name(self.scan, self.series)

    @property
    def faults(self) -> tuple[str, ...]:
        """Why nothing is measured. A single B-scan's first reason is only that it is no volume."""
        return self.quality.reasons[self.single_bscan :]

    def to_json(self) -> dict[str, Any]:
        item = asdict(self) | {"date": self.date and self.date.isoformat()}
        return {
            key: value for key, value in item.items() if value or key not in ("patient", "notice")
        }

    def to_row(self) -> dict[str, Any]:
        quality = self.quality
        cells = self.to_json() | asdict(self.measurements) | signs_columns(self.neovascular_signs)
        cells |= cells["bscan_measurements"] or {}
        cells |= {"quality_passed": quality.passed, "quality_score": quality.score}
        cells |= {"quality_reasons": "; ".join(quality.reasons), "notes": "; ".join(quality.notes)}
        return {name: cells.get(name) for name in COLUMNS}


def measure(
    *scans: Any,
    visits: AnyPath | None = None,
    table: Mapping[str, Any] | None = None,
    spacing: AnySpacing | None = None,
    eye: str | None = None,
    series: str | None = None,
    layers: AnyPath | None = None,
    dates: Dates | None = None,
    fovea: Sequence[float] | None = None,
    ids: bool = False,
) -> list[Measured | Refusal]:
    """Measure scans on all cores, as `amdprog measure` does. The arguments are those of `risk`.

    A scan that cannot be read gives a `Refusal` with the reason, and the others go on.
    """
    selection = select_scans(
        scans,
        visits=visits,
        table=table,
        spacing=spacing,
        eye=eye,
        series=series,
        layers=layers,
        dates=dates,
        fovea=fovea,
        ids=ids,
    )
    selection.warn_of_other_files()
    return measure_all(selection.scans)


def measure_all(
    scans: Sequence[NamedScan], *, cluster: str | None = None, journal_file: Path | None = None
) -> list[Measured | Refusal]:
    """Scans that an interrupted run wrote into `journal_file` are not measured again."""
    journal, stored = Journal(journal_file), TypeAdapter(Measured)
    keys = [_key(scan) if journal_file else "" for scan in scans]
    waiting = [scan for scan, key in zip(scans, keys, strict=True) if key not in journal.kept]
    if journal.kept:
        console.print(f"Continuing an interrupted run: {len(waiting):,} scans are left.")
    fresh = streamed(_measure, waiting, "Measuring scans", cluster)

    results: list[Measured | Refusal] = []
    for scan, key in zip(scans, keys, strict=True):
        result = stored.validate_python(journal.kept[key]) if key in journal.kept else next(fresh)
        if isinstance(result, Measured):
            if key not in journal.kept:
                journal.keep(key, result.to_json() | {"patient": None})
            result = with_row(result, scan)
        results.append(result)
    next(fresh, None)  # So that its progress bar and its workers end.
    return results


def with_row(result: Measured, scan: NamedScan) -> Measured:
    """With the patient, and what the checks of a visits table found."""
    return replace(result, patient=scan.patient, notice=table_notice(scan))


def table_notice(scan: NamedScan) -> str | None:
    """What the checks of a visits table found in the scan's row. No measurement depends on it."""
    found = filter(None, (scan.row.problem, scan.row.note) if scan.row else ())
    return " ".join(map(as_sentence, found)) or None


def _measure(named: NamedScan) -> Measured | Refusal:
    return measured(prepare(named, signs=True))


def measured(prepared: PreparedScan | Failure) -> Measured | Refusal:
    """Without what the table adds, so that the journal holds no patient's ID."""
    if isinstance(prepared, Failure):
        return Refusal.of(prepared)
    named, retina, scan = prepared.named, prepared.retina, prepared.retina.scan
    if scan.pattern in ("disc", "circle"):
        return Refusal.of(Failure.of(named, InputError(str(field_fault(scan, CropParams())))))
    assert prepared.signs
    return Measured(
        named.path_text,
        named.series,
        None,
        scan.eye,
        scan.date,
        scan.simulated,
        retina.quality,
        retina.measurements if retina.quality.passed else Measurements(),
        retina.bscan_measurements,
        prepared.signs,
        single_bscan=len(scan.pixels) == 1,
        **retina.origin,
    )


def _key(scan: NamedScan) -> str:
    """Of all that decides the result. The files' sizes and times stand for their content."""
    try:
        files = [*scan_files(scan.full_path), *filter(None, [scan.full_layers_path])]
        stamps = [
            (str(file), (status := file.stat()).st_size, status.st_mtime_ns) for file in files
        ]
    except (InputError, OSError):  # Reading it fails too, and gives the reason.
        stamps = []
    return digest(code_digest("scans", "retina"), repr(scan), stamps)
