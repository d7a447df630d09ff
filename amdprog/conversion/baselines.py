"""The simple models that ours is compared with: on measurements and age, and on clinical data."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from amdprog.conversion.inputs.measurements import evened
from amdprog.conversion.likelihood import Labels
from amdprog.evaluation.bootstrap import Floats
from amdprog.retina.measurements import CENTRAL
from amdprog.tables import rows_of

if TYPE_CHECKING:
    from pandas import DataFrame

BASELINE_SIZE = len(CENTRAL) + 1
# The standard deviation of the prior on each log hazard ratio, for one SD of its covariate.
_COX_PRIOR = 1.0


def baseline_vectors(scans: "DataFrame") -> Tensor:
    """Each scan's three measurements, and the patient's age."""
    rows = [[*evened(scan), scan["age"]] for scan in rows_of(scans)]
    return torch.from_numpy(np.array(rows, np.float32))


def cox_forecasts(covariates: Floats, train: Labels, months: tuple[int, ...]) -> Floats | None:
    """(scans, months) for every row of `covariates`, or None if no such model can be fitted.

    Each training scan of an unconverted eye starts its own follow-up. A blank counts as the mean.
    """
    # These load pandas, which `risk` avoids.
    import pandas as pd
    from lifelines import CoxPHFitter
    from lifelines.exceptions import ConvergenceError

    from amdprog.evaluation.censoring import FollowUp

    t_minus, t_plus = train.t_minus.numpy(), train.t_plus.numpy()
    dry = t_minus >= 0
    follow_up = FollowUp.to_conversion(t_minus[dry], t_plus[dry])
    table = pd.DataFrame(covariates).add_prefix("x")
    known = table.iloc[train.rows[dry]]
    table = ((table - known.mean()) / known.std()).loc[:, known.std() > 0].fillna(0)
    if table.empty or not follow_up.converted.any():
        return None
    fitted = table.iloc[train.rows[dry]].assign(months=follow_up.months, event=follow_up.converted)
    try:
        model = CoxPHFitter(penalizer=1 / (_COX_PRIOR**2 * train.eyes)).fit(
            fitted, "months", "event"
        )
    except ConvergenceError:
        return None
    staying = model.predict_survival_function(table, times=months).to_numpy().T
    return np.asarray(1 - staying)
