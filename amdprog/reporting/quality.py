"""The quality page: the worst scans of a cohort, for a person to look through."""

import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from amdprog.params import CropParams
from amdprog.preprocessing.worst_scans import WorstScans
from amdprog.reporting.pages import STUDY_PAGES, write_html
from amdprog.reporting.panels import Embedded, Panel, crop_panel, en_face_panel, least_regular_bscan
from amdprog.reporting.viewer import View
from amdprog.retina.analysis import Retina
from amdprog.retina.crop import crop
from amdprog.retina.enface import en_face
from amdprog.retina.prepare import as_horizontal, field_fault
from amdprog.retina.registration import IDENTITY, MIN_SCORE, warp
from amdprog.retina.resample import Floats

# As `name_bscans` writes them: "B-scans 3, 9 and 24–26".
_NAMED_BSCANS = re.compile(r"B-scans? (\d+(?:(?:–|, | and )\d+)*)")
_MOST_RUNS = 2
_BSCANS_IF_SUSPECT, _BSCANS_OTHERWISE = 25, 9


class Drawn(NamedTuple):
    """
    Attributes:
        suspects: For each run of B-scans that is blamed, its ends between their neighbours. Like
            `samples`, they are labels by the B-scan's number.
        panels: The crop, and the registration.
    """

    view: View
    crop_mm: float
    suspects: list[dict[int, str]]
    samples: dict[int, str]
    panels: list[Embedded]


def write_quality_page(path: Path, scans: WorstScans) -> None:
    """It is a study's first page. Each later one gets a stand-in, so that no link is ever dead."""
    write_html(path, "reporting/quality.html", **vars(scans), min_alignment=MIN_SCORE)
    for name in STUDY_PAGES:
        if not (later := path.with_name(name)).exists():
            write_html(later, "reporting/pending.html", study_page=name)


def draw_scan(
    retina: Retina, settings: CropParams, registration: tuple[Retina, Floats] | None
) -> Drawn:
    """`registration` is the reference visit and the transform to it."""
    scan, blamed, level = retina.scan, _blamed(retina), as_horizontal(retina)
    count, samples, panels = len(scan.pixels), {}, []
    if scan.has_field:
        least_regular = least_regular_bscan(retina)
        number = count - least_regular if scan.bscans_reversed else least_regular + 1
        samples[number] = "Least regular"
    if field_fault(scan, settings) is None:
        middle = crop_panel(crop(level, settings), settings.bscans // 2, settings)
        panels.append(replace(middle, title="The crop", height_mm=middle.width_mm))
    if registration:
        reference, transform = registration
        panels += _registration_row(as_horizontal(reference), level, transform, settings)
    suspects = [
        {run[0] - 1: "Neighbour", run[0]: "Suspect", run[-1]: "Suspect", run.stop: "Neighbour"}
        for run in blamed[:_MOST_RUNS]
    ]
    view = View.of(
        retina,
        suspects=[number for run in blamed for number in run],
        most=_BSCANS_IF_SUSPECT if retina.quality.reasons or blamed else _BSCANS_OTHERWISE,
        keep=list(samples),
    )
    return Drawn(view, settings.width_mm, suspects, samples, [one.embedded() for one in panels])


def _blamed(retina: Retina) -> list[range]:
    """Each run of B-scans that a reason or a note names, as the file counts them."""
    quality = retina.quality
    named = " ".join(_NAMED_BSCANS.findall("; ".join(quality.reasons + quality.notes)))
    runs = re.findall(r"(\d+)(?:–(\d+))?", named)
    return [range(int(first), int(last or first) + 1) for first, last in dict.fromkeys(runs)]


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
