"""The quality page: the worst scans of a cohort, for a person to look through."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from amdprog.params import CropParams
from amdprog.preprocessing.worst_scans import WorstScans
from amdprog.reporting.pages import write_html
from amdprog.reporting.panels import (
    COLOURS,
    Embedded,
    Panel,
    bscan_numbered,
    bscan_panel,
    crop_panel,
    en_face_panel,
    least_regular_bscan,
)
from amdprog.retina.analysis import Retina
from amdprog.retina.crop import crop
from amdprog.retina.enface import en_face
from amdprog.retina.prepare import field_fault
from amdprog.retina.registration import IDENTITY, MIN_SCORE, warp
from amdprog.retina.resample import Floats

# As `name_bscans` writes them: "B-scans 3, 9 and 24–26".
_NAMED_BSCANS = re.compile(r"B-scans? (\d+(?:(?:–|, | and )\d+)*)")
_MOST_RUNS = 2
_BSCAN_ASPECT = 1.5


def write_quality_page(path: Path, scans: WorstScans) -> None:
    context = vars(scans) | {"colours": COLOURS, "min_alignment": MIN_SCORE}
    write_html(path, "reporting/quality.html", **context)


def draw_scan(
    retina: Retina, settings: CropParams, registration: tuple[Retina, Floats] | None
) -> list[list[Embedded]]:
    """Rows of pictures, with the evidence for a fault first.

    `registration` is the reference visit and the transform to it.
    """
    rows = [*_suspect_rows(retina), _overview(retina, settings)]
    if registration:
        reference, transform = registration
        rows.append(_registration_row(reference, retina, transform, settings))
    return [[panel.embedded() for panel in row] for row in rows]


def _suspect_rows(retina: Retina) -> list[list[Panel]]:
    """Each run of B-scans that a reason or a note names: its ends, between their neighbours."""
    quality, count = retina.quality, len(retina.scan.pixels)
    named = " ".join(_NAMED_BSCANS.findall("; ".join(quality.reasons + quality.notes)))
    rows = []
    for start, stop in re.findall(r"(\d+)(?:–(\d+))?", named)[:_MOST_RUNS]:
        first, last = int(start), int(stop or start)
        labels = {first - 1: "Neighbour", first: "Suspect", last: "Suspect", last + 1: "Neighbour"}
        rows.append(
            [
                _bscan(retina, bscan_numbered(retina, number), f"{label}: B-scan")
                for number, label in labels.items()
                if 1 <= number <= count
            ]
        )
    return rows


def _overview(retina: Retina, settings: CropParams) -> list[Panel]:
    """The layers, and as far as the scan has them, the en-face image and the crop."""
    if not retina.scan.has_field:
        return [_bscan(retina, len(retina.scan.pixels) // 2, "B-scan")]
    panels = [
        _bscan(retina, round(retina.fovea.bscan), "Crop’s centre: B-scan"),
        _bscan(retina, least_regular_bscan(retina), "Least regular: B-scan"),
        en_face_panel(retina, settings, "En face"),
    ]
    if field_fault(retina.scan, settings) is None:
        middle = crop_panel(crop(retina, settings), settings.bscans // 2, settings)
        panels.append(replace(middle, title="The crop", height_mm=middle.width_mm))
    return panels


def _registration_row(
    reference: Retina, retina: Retina, transform: Floats, settings: CropParams
) -> list[Panel]:
    """The reference's vessels in magenta and this visit's in green: dark where they agree."""
    fixed, moving = en_face(reference), en_face(retina)
    panels = [plain := en_face_panel(reference, settings, "The reference visit")]
    for title, matrix in (("Before registration", IDENTITY), ("After registration", transform)):
        moved = np.nan_to_num(warp(moving.shadows, moving, fixed, matrix))
        overlay = np.stack([moved, fixed.shadows, moved], axis=-1)[::-1] * 50 + 220
        panels.append(replace(plain, pixels=overlay, title=title, lines=()))
    return panels


def _bscan(retina: Retina, bscan: int, label: str) -> Panel:
    """Stretched in depth, so that the layers can be told apart."""
    panel = bscan_panel(retina, bscan, label)
    return replace(panel, height_mm=panel.width_mm / _BSCAN_ASPECT)
