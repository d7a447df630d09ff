"""Choosing a cohort's worst scans, and opening them again to be drawn."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from amdprog.params import CropParams
from amdprog.preprocessing.alignment import TRANSFORM_COLUMNS
from amdprog.preprocessing.study_data import unturned_retina_of
from amdprog.retina.analysis import Retina
from amdprog.retina.resample import Floats
from amdprog.runtime.parallel import in_parallel
from amdprog.study import Study
from amdprog.tables import Row, rows_of

# Each kind has its own share of the pictures, so that many failures hide nothing else.
_PICTURED = {
    "failed": 10,
    "kept": 4,
    "not aligned": 6,
    "lowest quality": 12,
    "weakest alignment": 4,
}
_MAX_LISTED = 1000


@dataclass(frozen=True)
class Entry:
    """One scan on the page, with no name of a patient or a file. `kind` says why it is there.

    `reference` is the visit that it was registered to.
    """

    kind: str
    row: int
    visit: str
    content_hash: str | None
    reason: str | None
    layers: bool
    notes: str | None
    weakest_check: str | None
    quality_score: float | None
    alignment_score: float | None
    reference: str | None = None
    panels: Sequence[object] = ()


Draw = Callable[[Retina, CropParams, tuple[Retina, Floats] | None], Sequence[object]]
"""A scan's panels, given the visit that it was registered to, if any, and the transform."""


@dataclass(frozen=True)
class WorstScans:
    """`counts` has the usable, kept, failed, excluded and, once known, not aligned scans."""

    pictured: Sequence[Entry]
    listed: Sequence[Entry]
    unlisted: int
    counts: dict[str, int | None]
    simulated: bool


def worst_scans(
    study: Study, prepared: pd.DataFrame, registered: pd.DataFrame | None, draw: Draw
) -> WorstScans:
    """From the two stages' tables."""
    # A table that version 0.3.0 prepared has no such column.
    visits = _with_alignments(prepared.assign(kept=prepared.get("kept", False)), registered)
    failed, usable = visits[visits["status"] == "failed"], visits[visits["status"] == "ok"]
    kept = usable[usable["kept"]]
    unaligned = usable[usable["aligned"].eq(False)].sort_values("alignment_score", kind="stable")
    aligned = usable[usable["aligned"].eq(True) & usable["alignment_score"].notna()]
    kinds = {
        "failed": failed,
        "kept": kept,
        "not aligned": unaligned,
        "lowest quality": usable.drop(kept.index).sort_values("quality_score", kind="stable"),
        "weakest alignment": aligned.sort_values("alignment_score", kind="stable"),
    }
    chosen = pd.concat(rows.head(_PICTURED[kind]).assign(kind=kind) for kind, rows in kinds.items())
    references = {
        row["row"]: row for row in rows_of(visits[visits["row"].isin(chosen["reference_row"])])
    }
    tasks = [
        (visit, None if visit["t_bb"] is None else references[visit["reference_row"]])
        for visit in rows_of(chosen.drop_duplicates("row"))
    ]
    others = {
        "failed": failed,
        "not aligned": unaligned,
        "kept": kept,
        "excluded": visits[visits["status"] == "excluded"],
        "corrected": usable[usable["layers"].notna() & ~usable["aligned"].eq(False)],
    }
    listed = pd.concat(rows.assign(kind=kind) for kind, rows in others.items())
    counts = Counter(visits["status"])
    return WorstScans(
        pictured=in_parallel(
            partial(_draw, study=study, draw=draw), tasks, "Drawing the worst scans"
        ),
        listed=[_entry(visit) for visit in rows_of(listed.head(_MAX_LISTED))],
        unlisted=max(len(listed) - _MAX_LISTED, 0),
        counts={
            "usable": counts["ok"],
            "of them kept by a grader": len(kept) or None,
            "failed": counts["failed"],
            "excluded": counts["excluded"],
            "not aligned": None if registered is None else len(unaligned),
        },
        simulated=bool(visits["simulated"].any()),
    )


def _with_alignments(prepared: pd.DataFrame, registered: pd.DataFrame | None) -> pd.DataFrame:
    columns = ["aligned", "alignment_score", "reference_row", *TRANSFORM_COLUMNS]
    if registered is None or registered.empty:
        return prepared.assign(**dict.fromkeys(columns, np.nan))
    eyes = [registered["patient"], registered["eye"]]
    reference_row = (
        registered["row"].where(registered["reference"]).groupby(eyes).transform("first")
    )
    later = registered.assign(reference_row=reference_row, why=registered["reason"])
    later = later[~later["reference"] | ~later["aligned"]]
    visits = prepared.merge(later[["row", "why", *columns]], on="row", how="left")
    return visits.assign(reason=visits["reason"].where(visits["why"].isna(), visits["why"]))


def _entry(visit: Row) -> Entry:
    return Entry(
        kind=visit["kind"],
        row=visit["row"],
        visit=f"{visit['eye']} {visit['date']:%Y-%m-%d}",
        content_hash=visit["hash"],
        reason=visit.get("cause") or visit["reason"],
        layers=bool(visit["layers"]),
        notes=visit["notes"],
        weakest_check=visit["weakest_check"],
        quality_score=visit["quality_score"],
        alignment_score=visit["alignment_score"],
    )


def _draw(task: tuple[Row, Row | None], study: Study, draw: Draw) -> Entry:
    visit, reference = task
    entry = _entry(visit)
    if reference is not None:
        entry = replace(entry, reference=f"row {reference['row']}, {reference['date']:%Y-%m-%d}")
    # These are the worst scans. One that cannot be drawn still has its entry, with its reason.
    with suppress(Exception):
        registration = None
        if reference is not None:
            transform = np.reshape([visit[name] for name in TRANSFORM_COLUMNS], (2, 3))
            registration = unturned_retina_of(reference, study), transform
        return replace(
            entry, panels=draw(unturned_retina_of(visit, study), study.params.crop, registration)
        )
    return entry
