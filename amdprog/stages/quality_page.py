"""Choosing the scans that the quality page pictures, and opening them again to draw them."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from amdprog.files import write_text
from amdprog.reporting.quality import Entry, quality_html, registration_panels, scan_panels
from amdprog.stages.parallel import in_parallel
from amdprog.stages.sources import Source
from amdprog.study import REPORTS, Study
from amdprog.tables import Row, rows_of

QUALITY_PAGE = REPORTS / "quality.html"
# `Alignment.transform`, row by row.
TRANSFORM_COLUMNS = ("t_bb", "t_ba", "t_b_um", "t_ab", "t_aa", "t_a_um")

# Each kind has its own share of the pictures, so that many failures hide nothing else.
_PICTURED = {"failed": 10, "not aligned": 6, "lowest quality": 12, "weakest alignment": 4}
_MAX_LISTED = 1000


def write_quality_page(
    study: Study, prepared: pd.DataFrame, registered: pd.DataFrame | None = None
) -> None:
    """Write the page from the two stages' tables. `registered` is in order of date."""
    visits = _with_alignments(prepared, registered)
    failed, usable = visits[visits["status"] == "failed"], visits[visits["status"] == "ok"]
    unaligned = usable[usable["aligned"].eq(False)].sort_values("alignment_score", kind="stable")
    aligned = usable[usable["aligned"].eq(True) & usable["alignment_score"].notna()]
    kinds = {
        "failed": failed,
        "not aligned": unaligned,
        "lowest quality": usable.sort_values("quality_score", kind="stable"),
        "weakest alignment": aligned.sort_values("alignment_score", kind="stable"),
    }
    chosen = pd.concat(rows.head(_PICTURED[kind]).assign(kind=kind) for kind, rows in kinds.items())
    firsts = {row["row"]: row for row in rows_of(visits[visits["row"].isin(chosen["first_row"])])}
    tasks = [
        (visit, None if visit["t_bb"] is None else firsts[visit["first_row"]])
        for visit in rows_of(chosen.drop_duplicates("row"))
    ]
    left_out = pd.concat([failed, unaligned])
    counts = Counter(visits["status"])
    page = quality_html(
        pictured=in_parallel(partial(_draw, study=study), tasks, "Drawing the worst scans"),
        listed=[_entry(visit) for visit in rows_of(left_out.head(_MAX_LISTED))],
        counts={
            "usable": counts["ok"],
            "failed": counts["failed"],
            "excluded": counts["excluded"],
            "not aligned": None if registered is None else len(unaligned),
        },
        simulated=bool(visits["simulated"].any()),
    )
    write_text(study.root / QUALITY_PAGE, page)


def _with_alignments(prepared: pd.DataFrame, registered: pd.DataFrame | None) -> pd.DataFrame:
    columns = ["aligned", "alignment_score", "first_row", *TRANSFORM_COLUMNS]
    if registered is None or registered.empty:
        return prepared.assign(**dict.fromkeys(columns, np.nan))
    first_row = registered.groupby(["patient", "eye"])["row"].transform("first")
    later = registered.assign(first_row=first_row, why=registered["reason"])
    later = later[(later["row"] != first_row) | ~later["aligned"]]
    visits = prepared.merge(later[["row", "why", *columns]], on="row", how="left")
    return visits.assign(reason=visits["reason"].where(visits["why"].isna(), visits["why"]))


def _entry(visit: Row) -> Entry:
    return Entry(
        kind=visit.get("kind", "failed" if visit["status"] == "failed" else "not aligned"),
        row=visit["row"],
        visit=f"{visit['patient']} {visit['eye']} {visit['date']:%Y-%m-%d}",
        scan=visit["scan"],
        content_hash=visit["hash"],
        reason=visit["reason"],
        quality_score=visit["quality_score"],
        alignment_score=visit["alignment_score"],
    )


def _draw(task: tuple[Row, Row | None], study: Study) -> Entry:
    visit, first = task
    panels = []
    # These are the worst scans. One that cannot be drawn still has its entry, with its reason.
    with suppress(Exception):
        retina = Source.of(visit, study).analyse()
        panels += scan_panels(retina, study.params.crop)
        if first is not None:
            transform = np.reshape([visit[name] for name in TRANSFORM_COLUMNS], (2, 3))
            panels += registration_panels(Source.of(first, study).analyse(), retina, transform)
    return replace(_entry(visit), panels=tuple(panels))
