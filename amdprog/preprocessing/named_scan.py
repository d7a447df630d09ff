"""A scan as a user or a table names it, before it is read."""

import datetime
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from amdprog.errors import InputError, printable
from amdprog.runtime.keys import digest
from amdprog.scans.geometry import FOVEA_COLUMNS
from amdprog.scans.read import content_hash, read_header, read_scan
from amdprog.scans.scan import Eye, Header, Scan, Spacing


@dataclass(frozen=True)
class TableRow:
    """What a visits table says of a scan's visit. `read_listed_scans` defines these.

    Attributes:
        number: As a spreadsheet counts rows.
        covariates: The cells of the covariates and of `fellow_eye`, by column.
    """

    number: int
    covariates: Mapping[str, str | None] = field(default_factory=dict, repr=False)
    converted: bool = False
    event_date: datetime.date | None = None
    died: bool = False
    no_forecast: str | None = None
    problem: str | None = None
    note: str | None = None


@dataclass(frozen=True)
class NamedScan:
    """All that is known of one scan before it is read. Any process can read it from this.

    Attributes:
        path: As it was named. It is absolute or relative to `folder`, as is `layers_file`.
        series: Which volume, if the file holds several or a table names one.
        spacing: For a file that lacks it, as is `eye`.
        fovea: Its B-scan and A-scan, if the user gave them: from 1, in the order of the file.
        date: It replaces the file's own.
        patient: From a table, or from the header if the user asked for IDs.
        volume: A scan that is already in memory. `path` is then only its name.
        error: Why it must not be read, as when its header contradicts its row.
        kept: The hashes of the refused scans that a grader keeps. This scan may be among them.
    """

    path: Path
    series: str | None = None
    spacing: Spacing | None = None
    eye: Eye | None = None
    layers_file: Path | None = None
    fovea: tuple[float, float] | None = None
    date: datetime.date | None = None
    patient: str | None = field(default=None, repr=False)
    row: TableRow | None = field(default=None, repr=False)
    volume: Scan | None = field(default=None, repr=False, compare=False)
    error: InputError | None = None
    kept: tuple[str, ...] = field(default=(), compare=False)
    folder: Path = field(default_factory=Path.cwd, repr=False)

    @property
    def path_text(self) -> str:
        """The path as results give it. A file's own name need not be valid text."""
        return printable(self.path)

    @property
    def name(self) -> str:
        return scan_name(self.path_text, self.series)

    @property
    def full_path(self) -> Path:
        return self.folder / self.path

    @property
    def full_layers_path(self) -> Path | None:
        return self.layers_file and self.folder / self.layers_file

    def read(self) -> Scan:
        if self.error:
            raise self.error
        scan = self.volume or read_scan(
            self.full_path, spacing=self.spacing, eye=self.eye, series=self.series
        )
        return replace(scan, date=self.date or scan.date)

    def content_hash(self) -> str:
        return content_hash(self.full_path, self.series)

    def possible_hashes(self) -> dict[str | None, str]:
        """Its `content_hash` for each series that a table may have named it by, its own first.

        A file's only volume can be named with or without its series.
        """
        if self.volume:
            return {}
        names, rasters = [self.series], rasters_in(self.full_path)
        if len(rasters) == 1:
            names += [None, rasters[0].series]
        try:
            return {name: content_hash(self.full_path, name) for name in dict.fromkeys(names)}
        except Exception:  # Reading it fails too, and gives the reason.
            return {}

    def is_kept(self) -> bool:
        return bool(self.kept and set(self.kept) & set(self.possible_hashes().values()))

    def identity(self, scan_hash: str) -> str:
        """A name for all that decides what is read, wherever the files lie."""
        spacing = self.spacing and astuple(self.spacing)
        layers = self.full_layers_path and content_hash(self.full_layers_path)
        kept = scan_hash in self.kept
        return digest(scan_hash, self.eye, self.series, spacing, layers, self.fovea, kept)


def as_fovea(value: Any) -> tuple[float, float]:
    if np.shape(value) != (2,) or np.asarray(value).dtype.kind not in "iuf":
        raise TypeError(f"fovea must be a B-scan and an A-scan, such as (25, 256), not {value!r}")
    return float(value[0]), float(value[1])


def fovea_in(visit: Mapping[str, Any]) -> tuple[float, float] | None:
    """The fovea that a row of the visits table gives. Tables from 0.3.0 lack its columns."""
    bscan, ascan = (visit.get(name) for name in FOVEA_COLUMNS)
    return None if bscan is None or ascan is None else (float(bscan), float(ascan))


def scan_name(path: str, series: str | None) -> str:
    return f"{path}, series {series}" if series else path


def rasters_in(path: Path, series: str | None = None) -> list[Header]:
    """The headers of a file's macular volumes. Reading the file says why there are none."""
    try:
        return [header for header in read_header(path, series=series) if header.pattern == "raster"]
    except Exception:
        return []
