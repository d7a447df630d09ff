"""The one form that every scan takes, whatever file it came from."""

import datetime
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T", bound=np.generic)
Eye = Literal["OD", "OS"]
Pattern = Literal["raster", "line", "circle", "radial", "disc"]
Surface = NDArray[np.float32]
"""(B-scans, A-scans), in rows from the top of the image."""

_MAKES = {
    "Heidelberg": "heidelberg|spectralis",
    "Zeiss": "zeiss|cirrus|plex ?elite",
    "Topcon": "topcon|triton|maestro",
    "Optovue": "optovue|rtvue|avanti|solix|visionix",
    "Nidek": "nidek",
    "Canon": "canon|xephilio",
    "Optopol": "optopol",
    "Bioptigen": "bioptigen|envisu",
}

Flags = NDArray[np.bool_]
"""One for each B-scan."""

_MAX_NAMED = 6


@dataclass(frozen=True)
class Spacing:
    """Distances between pixel centres. A single B-scan has no `bscan_um`.

    A spacing that the user gives fills in for a file that lacks its own, unless it `overrules`.
    """

    axial_um: float
    lateral_um: float
    bscan_um: float | None
    estimated: bool = False
    overrules: bool = False


@dataclass(frozen=True)
class Scan:
    """An OCT scan. What the file does not say is None.

    Attributes:
        pixels: (B-scans, depth, A-scans), on a display scale, with the vitreous on top and,
            where the file tells, the inferior B-scan first and the A-scans from left to right
            of the fundus image.
        layers: Whichever of `ilm`, `rpe` and `bm` the device stored, NaN where it found none.
        bscans_reversed: Whether the file holds the B-scans in the order opposite to `pixels`.
        ascans_reversed: The same of the A-scans.
        vertical: Whether the B-scans are vertical. They then go from left to right, and their
            A-scans from inferior to superior.
        order_known: Whether the file tells which end of the raster is superior.
        may_be_mirrored: Whether the file leaves in doubt which way the A-scans run.
        spacing_given: Whether the user gave a step, in place of the file.
        patient_id: For drafting and checking a visits table. It goes into no other output.
        simulated: Whether the file carries the simulator's mark.
        notes: What was done to the file's pixels or geometry that the user should know of.
        path: The file or folder that it was read from.
    """

    pixels: NDArray[np.uint8]
    spacing: Spacing
    pattern: Pattern = "raster"
    eye: Eye | None = None
    date: datetime.date | None = None
    layers: dict[str, Surface] = field(default_factory=dict)
    bscans_reversed: bool = False
    scanner: str | None = None
    patient_id: str | None = field(default=None, repr=False)
    simulated: bool = False
    notes: tuple[str, ...] = ()
    ascans_reversed: bool = False
    vertical: bool = False
    order_known: bool = False
    may_be_mirrored: bool = False
    spacing_given: bool = False
    path: Path | None = field(default=None, repr=False, compare=False)

    @property
    def has_field(self) -> bool:
        """Whether the B-scans lie side by side, so that they can be seen from the front."""
        side_by_side = self.pattern in ("raster", "disc") and len(self.pixels) > 1
        return side_by_side and self.spacing.bscan_um is not None

    @property
    def is_raster(self) -> bool:
        """Whether it is a volume that may show the macula."""
        return self.has_field and self.pattern == "raster"

    def reordered(self, array: NDArray[T]) -> NDArray[T]:
        """Pixels or a surface, from the order in the scan's file to that of `pixels`, or back."""
        array = array[::-1] if self.bscans_reversed else array
        return np.ascontiguousarray(array[..., ::-1] if self.ascans_reversed else array)

    def as_horizontal(self) -> Self:
        """A vertical raster, turned to lie like a horizontal one. Any other scan is returned as is.

        Segment before turning: the turned B-scans are coarse, and cut across the eye's movements.
        """
        if not self.vertical or self.spacing.bscan_um is None:
            return self
        spacing = self.spacing
        return replace(
            self,
            pixels=np.ascontiguousarray(self.pixels.T),
            spacing=replace(spacing, lateral_um=self.spacing.bscan_um, bscan_um=spacing.lateral_um),
            layers={name: np.ascontiguousarray(layer.T) for name, layer in self.layers.items()},
            bscans_reversed=self.ascans_reversed,
            ascans_reversed=self.bscans_reversed,
            vertical=False,
        )


@dataclass(frozen=True)
class Header:
    """What a file says of one scan, short of its pixels. What it does not say is None.

    Attributes:
        series: The scan's name within its file, in formats that can hold several.
        date_is_utc: Whether `date` is by universal time, and so may be a day off the clinic's.
        notes: What the user should know of the header, such as why it has no date.
        field_mm: Of a raster: along a B-scan, and across the B-scans. It may be an estimate.
        time: Of day, to tell one day's scans apart. In `.vol` and `.e2e` it is universal time.
    """

    eye: Eye | None = None
    date: datetime.date | None = None
    patient_id: str | None = field(default=None, repr=False)
    scanner: str | None = None
    pattern: Pattern = "raster"
    series: str | None = None
    date_is_utc: bool = False
    notes: tuple[str, ...] = ()
    bscans: int | None = None
    field_mm: tuple[float, float] | None = None
    time: datetime.time | None = None

    def details(self) -> list[str]:
        """What tells this scan from others of the same eye and day, as far as it is known."""
        details = []
        if self.time:
            details.append(f"{self.time:%H:%M:%S}")
        if self.bscans:
            details.append(f"{self.bscans} B-scans" if self.bscans > 1 else "1 B-scan")
        if self.field_mm:
            details.append("{:.1f} × {:.1f} mm".format(*self.field_mm))
        return details

    def allows(self, date: datetime.date) -> bool:
        """Whether the scan can have been taken on this day of the clinic's calendar."""
        return self.date is None or abs((date - self.date).days) <= int(self.date_is_utc)


def known_make(scanner: str | None) -> str | None:
    """For a name that the user typed, which may be a site's and so is never passed on."""
    found = (make for make, words in _MAKES.items() if re.search(words, scanner or "", re.I))
    return next(found, None)


def make_of(scan: Scan) -> str | None:
    """By the file's header. A maker that is not listed is known by the header's first word."""
    if not scan.scanner or scan.scanner == "simulator":
        return None
    return known_make(scan.scanner) or "".join(scan.scanner.split()[:1]).title() or None


def runs(flags: Flags) -> list[range]:
    """The stretches of flagged B-scans."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return [range(start, stop) for start, stop in edges.reshape(-1, 2)]


def name_bscans(scan: Scan, flags: Flags) -> str:
    """As the user's own viewer counts them: from 1, in the order of the file."""
    return name_runs(flags[::-1] if scan.bscans_reversed else flags)


def name_runs(flags: Flags) -> str:
    """From flags in the order of the file, such as "B-scans 3 and 24–26"."""
    names = [
        f"{run.stop}" if len(run) == 1 else f"{run.start + 1}–{run.stop}" for run in runs(flags)
    ]
    *first, last = names if len(names) <= _MAX_NAMED else [*names[:_MAX_NAMED], "more"]
    listed = f"{', '.join(first)} and {last}" if first else last
    return f"B-scans {listed}" if flags.sum() > 1 else f"B-scan {listed}"
