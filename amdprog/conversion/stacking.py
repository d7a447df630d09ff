"""Fitting each fold's `Combination`, and finding what each input adds."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Self

import pandas as pd
import torch
from torch import Tensor

from amdprog.cohort.sheet import KEYS
from amdprog.conversion.clinical_baseline import cox_forecasts
from amdprog.conversion.combination import Combination
from amdprog.conversion.cross_validation import CrossValidation
from amdprog.conversion.fold import FoldFitter
from amdprog.conversion.inputs.kinds import INPUTS, from_table
from amdprog.conversion.inputs.vectors import Vectors
from amdprog.conversion.regression import fit_regression, stacked
from amdprog.params import InputName


@dataclass(frozen=True)
class Stacked:
    """
    Attributes:
        predictions: Out of fold, for each of `Combination.variants`.
        shares: How much of the forecast's spread between training scans comes from each input.
    """

    sizes: dict[InputName, int]
    combinations: list[Combination]
    predictions: dict[str, pd.DataFrame]
    shares: dict[InputName, float]

    @classmethod
    def of(cls, folds: CrossValidation, of_encoder: list[Tensor], vectors: Vectors) -> Self:
        """`of_encoder` is `Fitted.logits`."""
        sizes: dict[InputName, int] = {"encoder": 2} if "encoder" in folds.params.ttc.inputs else {}
        sizes |= {name: views.shape[2] for name, views in vectors.by_input.items()}
        combinations, spreads, models = [], [], defaultdict(list)
        for fitter, encoder_logits in zip(folds.fitters, of_encoder, strict=True):
            combinations.append(combination := Combination(sizes))
            logits = _fit_inputs(combination, fitter, encoder_logits, vectors)
            training = logits[fitter.train.rows]
            for name, chosen in combination.variants().items():
                regression = stacked(training, fitter.train, combination.used(chosen))
                models[name].append((fitter.calibrated(regression, logits), logits))
            combination.scan, combination.table = models["scan"][-1][0], models["table"][-1][0]
            weights = combination.table.head.weight.detach()
            spreads.append((weights[1] * training.std(dim=0, correction=0))[1::2])
        shares = torch.nn.functional.normalize(torch.stack(spreads).mean(dim=0), p=1, dim=0)
        predictions = {name: folds.predictions(pairs) for name, pairs in models.items()}
        if "clinical" in sizes:
            _by_cox(predictions["only:clinical"], folds, vectors.by_input["clinical"][0])
        if any(map(from_table, sizes)):
            alone = predictions["scan"].index.isin(folds.scans.index[~vectors.with_table])
            predictions["table"][alone] = predictions["scan"][alone]
        return cls(sizes, combinations, predictions, dict(zip(sizes, shares.tolist(), strict=True)))

    def comparison(self) -> pd.DataFrame:
        """The table of inputs.csv: every variant that is not the model itself."""
        same = {"table"} if any(map(from_table, self.sizes)) else {"table", "scan"}
        tables = [
            table[[*KEYS, "fold", *table.filter(regex=r"^p_\d+m$")]].assign(variant=name)
            for name, table in self.predictions.items()
            if name not in same
        ]
        return pd.concat(tables, ignore_index=True)


def _by_cox(table: pd.DataFrame, folds: CrossValidation, covariates: Tensor) -> None:
    """Give the clinical data alone the model that a reader expects, where a fold can fit one."""
    months = folds.params.outcome.months
    for fitter in folds.fitters:
        if (p := cox_forecasts(covariates.double().numpy(), fitter.train, months)) is not None:
            rows = table.index[table["fold"] == fitter.number + 1]
            now = table.loc[rows, ["p_0m"]].fillna(0).to_numpy()
            table.loc[rows, [f"p_{t}m" for t in months[1:]]] = now + (1 - now) * p[rows, 1:]


@torch.no_grad()
def _fit_inputs(
    combination: Combination, fitter: FoldFitter, of_encoder: Tensor, vectors: Vectors
) -> Tensor:
    """Fit each input's regression, and return all scans' logits, out of fold for training scans."""
    train, parts = fitter.train, {"encoder": of_encoder}
    for name, views in vectors.by_input.items():
        regression, detects = combination.regression(name), not from_table(name)
        out_of_fold = fit_regression(
            regression,
            views[:, train.rows],
            train,
            fitter.params.ttc,
            detects=detects,
            rising=INPUTS[name].rising,
        )
        parts[name] = regression.logits(views[0])
        parts[name][train.rows] = out_of_fold
    return torch.cat([parts[name] for name in combination.names], dim=1)
