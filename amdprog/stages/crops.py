"""Reading the crops that `preprocess` or `register` wrote."""

from pathlib import Path

import pandas as pd

from amdprog.errors import InputError
from amdprog.retina.crop import Crop
from amdprog.study import Study
from amdprog.tables import read_table


def read_visits_with_crops(study: Study, folder: Path, stage: str) -> pd.DataFrame:
    """The stage's table, with each visit's file, if it has one, in the column `crop`."""
    visits = read_table(study.made_by(stage, folder / "visits.csv"))
    folder = study.root / folder
    visits["crop"] = visits["key"].map(lambda key: folder / f"crops/{key}.npz", na_action="ignore")
    for path in visits["crop"].dropna()[:1]:
        if Crop.load(path).volume.shape != study.params.crop.stored_shape:
            raise InputError(
                f"{folder}: made with other crop settings. "
                f"Run `dvc repro`, or `amdprog {stage}` first."
            )
    return visits
