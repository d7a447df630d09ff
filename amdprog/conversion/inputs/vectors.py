"""The inputs of a whole cohort."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from joblib import Parallel, delayed
from numpy.typing import NDArray
from torch import Tensor

from amdprog.conversion.covariates import TableData, learn_covariates, table_data_of
from amdprog.conversion.cross_validation import CrossValidation
from amdprog.conversion.inputs.contrast import Contrast, inner_grey
from amdprog.conversion.inputs.input import InputSettings, ScanData
from amdprog.conversion.inputs.kinds import INPUTS, from_table
from amdprog.params import InputName
from amdprog.tables import Row, rows_of


@dataclass(frozen=True)
class Vectors:
    """`by_input` is (views, scans, size). It lacks an input that is known for no scan."""

    by_input: dict[InputName, Tensor]
    design: InputSettings

    @classmethod
    def of(cls, folds: CrossValidation) -> Self:
        scans, params, load = folds.scans, folds.params, folds.plain_crop
        rows = rows_of(scans)
        records, names = table_data_of(rows), [name for name in INPUTS if name in params.ttc.inputs]
        covariates = learn_covariates(records, list(scans["patient"])) * ("clinical" in names)
        untested = folds.visits[(folds.visits["role"] != "ttc") & folds.visits["crop"].notna()]
        greys = untested["crop"].map(lambda path: inner_grey(load(path), params.crop))
        design = InputSettings(params.crop, (*covariates,), Contrast.of(greys, untested["scanner"]))

        def of_scan(row: Row, record: TableData) -> list[NDArray[np.float64]]:
            known = ScanData(load(row["crop"]), row, record)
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
