"""The inputs of a whole cohort."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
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
        names = [name for name in INPUTS if name in params.ttc.inputs]
        tables, crop = table_data_of(rows_of(scans)), params.crop
        covariates = learn_covariates(tables, list(scans["patient"])) if "clinical" in names else []
        greys = untested["crop"].map(lambda path: inner_grey(Crop.load(path).centre(crop), crop))
        settings = InputSettings(crop, covariates, Contrast.of(greys, untested["scanner"]))
        by_input, rng = {}, np.random.default_rng(params.seed)
        for name, plain in _vectors(scans, names, settings).items():
            views = [plain]
            if augmented := INPUTS[name].augmented:
                views += [augmented(plain, params.augment, rng) for _ in range(1, params.ttc.views)]
            if np.isfinite(plain).any():
                by_input[name] = torch.tensor(np.array(views), dtype=torch.float32)
        return cls(by_input, settings)

    def of_others(self, scans: "DataFrame") -> dict[InputName, Tensor]:
        """As `plain`, for other scans."""
        found = _vectors(scans, [*self.by_input], self.settings)
        return {name: torch.tensor(plain, dtype=torch.float32) for name, plain in found.items()}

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


def _vectors(
    scans: "DataFrame", names: Sequence[InputName], settings: InputSettings
) -> dict[InputName, NDArray[np.float64]]:
    from joblib import Parallel, delayed  # `risk` does not need it.

    def of_scan(row: Row, table: TableData) -> list[NDArray[np.float64]]:
        scan = ScanData(Crop.load(row["crop"]).centre(settings.crop), row, table)
        return [INPUTS[name].vector(scan, settings) for name in names]

    rows, threads = rows_of(scans), Parallel(n_jobs=-1, prefer="threads", return_as="generator")
    by_scan = threads(map(delayed(of_scan), rows, table_data_of(rows)))
    by_input = zip(*progress(by_scan, "Other inputs", len(rows)), strict=True)
    return dict(zip(names, map(np.array, by_input), strict=True))
