"""The inputs of a whole cohort."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import torch
from joblib import Parallel, delayed
from numpy.typing import NDArray
from torch import Tensor

from amdprog.conversion.inputs.clinical import learn_covariates
from amdprog.conversion.inputs.contrast import Contrast, inner_grey
from amdprog.conversion.inputs.input import Design, Known, Record
from amdprog.conversion.inputs.kinds import INPUTS, from_table
from amdprog.conversion.inputs.records import records_of
from amdprog.params import InputName, Params
from amdprog.retina.crop import Crop
from amdprog.tables import Row, rows_of


@dataclass(frozen=True)
class Vectors:
    """`by_input` is (views, scans, size). It lacks an input that is known for no scan."""

    by_input: dict[InputName, Tensor]
    design: Design

    @classmethod
    def of(cls, scans: pd.DataFrame, load: Callable[[Path], Crop], params: Params) -> Self:
        """`load` reads the plain crop in a file."""
        rows = rows_of(scans)
        records, names = records_of(rows), [name for name in INPUTS if name in params.ttc.inputs]
        covariates = learn_covariates(records, list(scans["patient"])) * ("clinical" in names)
        greys = scans["crop"].map(lambda path: inner_grey(load(path), params.crop))
        design = Design(params.crop, (*covariates,), Contrast.of(greys, scans["scanner"]))

        def of_scan(row: Row, record: Record) -> list[NDArray[np.float64]]:
            known = Known(load(row["crop"]), row, record)
            return [INPUTS[name].vector(known, design) for name in names]

        threads = Parallel(n_jobs=-1, prefer="threads")
        by_scan = threads(map(delayed(of_scan), rows, records))
        by_input, rng = {}, np.random.default_rng(params.seed)
        for name, vectors in zip(names, zip(*by_scan, strict=True), strict=True):
            views = [plain := np.array(vectors)]
            if augmented := INPUTS[name].augmented:
                views += [augmented(plain, params.augment, rng) for _ in range(1, params.ttc.views)]
            if np.isfinite(plain).any():
                by_input[name] = torch.tensor(np.array(views), dtype=torch.float32)
        return cls(by_input, design)

    @property
    def with_table(self) -> NDArray[np.bool_]:
        """Whether the table adds anything to each scan. `risk` takes the others as a scan alone."""
        added = [
            views[0].isfinite().any(dim=1) & from_table(n) for n, views in self.by_input.items()
        ]
        return np.asarray(np.any(added, axis=0))
