"""The runs of a study's visits that the CVAE learns from and is scored on, registered."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from amdprog.dataset.alignment import align_eye
from amdprog.files import remove
from amdprog.next_visit.history import History
from amdprog.params import DAYS_PER_MONTH
from amdprog.retina.crop import Crop
from amdprog.retina.measurements import CENTRAL
from amdprog.runtime.parallel import in_parallel
from amdprog.runtime.work import Work
from amdprog.study import Study
from amdprog.tables import rows_of
from amdprog.training.storage import mapped_array

_VISITS_WORTH_WORKERS = 50


def usable(visits: pd.DataFrame) -> pd.DataFrame:
    """The prepared visits that have a crop and every measurement."""
    return visits[visits["status"] == "ok"].dropna(subset=list(CENTRAL))


def runs_before_conversion(
    visits: pd.DataFrame, *, length: int | None, shortest: int
) -> list[pd.DataFrame]:
    """Each eye's visits before its conversion visit, by date, cut into runs without overlap.

    Args:
        length: Of a run, or None for one run an eye. An eye's last run may fall short of it.
        shortest: Runs with fewer visits are left out.
    """
    before = visits[visits["t_plus"] > 0].sort_values(["patient", "eye", "date"], kind="stable")
    # One scan under two dates would pass for an eye that does not change.
    before = before.drop_duplicates(["patient", "eye", "date"]).drop_duplicates(
        ["patient", "eye", "key"]
    )
    place = before.groupby(["patient", "eye"]).cumcount().to_numpy()
    number = place // length if length else np.zeros_like(place)
    runs = before.groupby([before["patient"], before["eye"], number])
    return [run for _, run in runs if len(run) >= shortest]


def align_runs(
    study: Study, runs: list[pd.DataFrame], reference: int, label: str, scratch: Path
) -> list[tuple[pd.DataFrame, History]]:
    """For each run, the visits that could be aligned, and their crops of the central field.

    `reference` is the place in each run of the visit that stays where it is. Aligning to a
    pretraining eye's first visit costs nothing: `register` has done it. The crops stay in the
    folder `scratch`, which is emptied first, since a cohort's may not fit in memory.
    """
    if not runs:
        return []
    tasks = [rows_of(run) for run in runs]
    for visits in tasks:
        visits.insert(0, visits.pop(reference))
    remove(scratch, ignore_errors=True)
    with Work.open(study, "register") as work:
        align = partial(align_eye, study=study, work=work)
        few = sum(map(len, tasks)) < _VISITS_WORTH_WORKERS
        by_run = list(map(align, tasks)) if few else in_parallel(align, tasks, label)
        for records in by_run:
            records.insert(reference, records.pop(0))
        kept = [record for records in by_run for record in records if record["aligned"]]
        work.publish(kept, scratch / "crops")

    settings = study.params.crop
    store = mapped_array(scratch / "runs", np.uint8, (2, max(len(kept), 1), *settings.shape))
    volumes, masks = store[0], store[1].view(bool)
    for n, record in enumerate(kept):
        crop = Crop.load(scratch / f"crops/{record['key']}.npz")
        volumes[n], masks[n] = crop.volume[settings.centre], crop.mask[settings.centre]

    aligned, start = [], 0
    for run, records in zip(runs, by_run, strict=True):
        visits = run[[record["aligned"] for record in records]]
        months = (visits["date"] - run["date"].min()).dt.days.to_numpy() / DAYS_PER_MONTH
        own = slice(start, start := start + len(visits))
        measured = visits[list(CENTRAL)].to_numpy(float)
        aligned.append((visits, History(months, volumes[own], masks[own], measured)))
    return aligned
