"""The runs of a study's visits that the CVAE learns from and is scored on, registered."""

from operator import itemgetter
from pathlib import Path

import numpy as np
import pandas as pd

from amdprog.next_visit.history import LAST_INPUT, ScanHistory
from amdprog.params import DAYS_PER_MONTH, CropParams
from amdprog.preprocessing.alignment import align_runs
from amdprog.preprocessing.study_data import read_visits_with_crops
from amdprog.retina.crop import Crop
from amdprog.retina.measurements import CENTRAL
from amdprog.study import REGISTERED, Study
from amdprog.tables import rows_of
from amdprog.training.storage import mapped_array

AlignedRun = tuple[pd.DataFrame, ScanHistory]
"""The visits of a run that could be aligned, and their crops of the central field."""

_VISIT = itemgetter("patient", "eye", "date", "hash")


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
    for same in ("date", "key"):
        before = before.drop_duplicates(["patient", "eye", same])
    place = before.groupby(["patient", "eye"]).cumcount().to_numpy()
    number = place // length if length else np.zeros_like(place)
    runs = before.groupby([before["patient"], before["eye"], number])
    return [run for _, run in runs if len(run) >= shortest]


def as_registered(study: Study, runs: list[pd.DataFrame], scratch: Path) -> list[AlignedRun]:
    """Runs of pretraining eyes, with the crops that `register` cut. No scan is opened."""
    registered = read_visits_with_crops(study, REGISTERED, "register")
    crops = {_VISIT(row): row["crop"] for row in rows_of(registered[registered["aligned"]])}
    files = [[crops.get(_VISIT(row)) for row in rows_of(run)] for run in runs]
    return _load(runs, files, study.params.crop, scratch)


def aligned_to_last_input(
    study: Study, runs: list[pd.DataFrame], label: str, scratch: Path
) -> list[AlignedRun]:
    """Each run is cut anew from its scans, registered to its third visit as in `forecast`."""
    reordered = [rows_of(run) for run in runs]
    for visits in reordered:
        visits.insert(0, visits.pop(LAST_INPUT))
    files = align_runs(study, reordered, scratch / "crops", label)
    for own in files:
        own.insert(LAST_INPUT, own.pop(0))
    return _load(runs, files, study.params.crop, scratch)


def _load(
    runs: list[pd.DataFrame], files: list[list[Path | None]], settings: CropParams, scratch: Path
) -> list[AlignedRun]:
    """The crops are mapped from a file in `scratch`, since a cohort's may not fit in memory."""
    kept = [file for own in files for file in own if file]
    store = mapped_array(scratch / "runs", np.uint8, (2, max(len(kept), 1), *settings.shape))
    volumes, masks = store[0], store[1].view(bool)
    for n, crop in enumerate(map(Crop.load, kept)):
        volumes[n], masks[n] = crop.volume[settings.centre], crop.mask[settings.centre]

    aligned, start = [], 0
    for run, own in zip(runs, files, strict=True):
        visits = run[[file is not None for file in own]]
        months = (visits["date"] - run["date"].min()).dt.days.to_numpy() / DAYS_PER_MONTH
        part = slice(start, start := start + len(visits))
        measured = visits[list(CENTRAL)].to_numpy(float)
        aligned.append((visits, ScanHistory(months, volumes[part], masks[part], measured)))
    return aligned
