"""The inputs of a whole cohort."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from amdprog.conversion.covariates import TableData, learn_covariates, table_data_of
from amdprog.conversion.inputs import INPUTS, from_table
from amdprog.conversion.inputs.contrast import Contrast, inner_grey
from amdprog.conversion.inputs.input import InputSettings, ScanData
from amdprog.params import InputName, Params
from amdprog.progress import progress
from amdprog.retina.crop import Crop
from amdprog.tables import Row, rows_of

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class InputVectors:
    """`by_input` is (views, scans, size). It lacks an input that is known for no scan."""

    by_input: dict[InputName, Tensor]
    settings: InputSettings

    @classmethod
    def of(cls, scans: "DataFrame", untested: "DataFrame", params: Params) -> Self:
        """The grey scale is set by the `untested` scans, which are in no fold."""
        from joblib import Parallel, delayed  # `risk` does not need it.

        def plain_crop(path: Path) -> Crop:
            return Crop.load(path).centre(params.crop)

        rows, names = rows_of(scans), [name for name in INPUTS if name in params.ttc.inputs]
        tables = table_data_of(rows)
        covariates = learn_covariates(tables, list(scans["patient"])) if "clinical" in names else []
        greys = untested["crop"].map(lambda path: inner_grey(plain_crop(path), params.crop))
        settings = InputSettings(params.crop, covariates, Contrast.of(greys, untested["scanner"]))

        def of_scan(row: Row, table: TableData) -> list[NDArray[np.float64]]:
            scan = ScanData(plain_crop(row["crop"]), row, table)
            return [INPUTS[name].vector(scan, settings) for name in names]

        threads = Parallel(n_jobs=-1, prefer="threads", return_as="generator")
        by_scan = progress(threads(map(delayed(of_scan), rows, tables)), "Other inputs", len(rows))
        by_input, rng = {}, np.random.default_rng(params.seed)
        for name, vectors in zip(names, zip(*by_scan, strict=True), strict=True):
            views = [plain := np.array(vectors)]
            if augmented := INPUTS[name].augmented:
                views += [augmented(plain, params.augment, rng) for _ in range(1, params.ttc.views)]
            if np.isfinite(plain).any():
                by_input[name] = torch.tensor(np.array(views), dtype=torch.float32)
        return cls(by_input, settings)

    @property
    def plain(self) -> dict[InputName, Tensor]:
        """Each input's (scans, size), without augmentation."""
        return {name: views[0] for name, views in self.by_input.items()}

    @property
    def with_table(self) -> Tensor:
        """Whether the table adds anything to each scan. `risk` takes the others as a scan alone."""
        added = [x.isfinite().any(dim=1) & from_table(name) for name, x in self.plain.items()]
        return torch.stack(added).any(dim=0)

    def with_only(self, given: Collection[str]) -> Self:
        """As if the table were blank but for the `given` covariates, and `change` if given."""
        by_input = dict(self.by_input)
        if "change" in by_input and "change" not in given:
            by_input["change"] = by_input["change"] * torch.nan
        if "clinical" in by_input:
            kept = [c.name in given for c in self.settings.covariates for _ in range(c.size)]
            by_input["clinical"] = by_input["clinical"].where(torch.tensor(kept), torch.nan)
        return replace(self, by_input=by_input)
