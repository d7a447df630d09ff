"""What became of the eyes in each risk group, from each eye's first unconverted scan."""

from typing import Any

import numpy as np
import pandas as pd
from lifelines import KaplanMeierFitter
from lifelines.statistics import multivariate_logrank_test

from amdprog.evaluation.follow_up import FollowUp
from amdprog.evaluation.resampling import Floats
from amdprog.evaluation.turnbull import turnbull_survival
from amdprog.params import GROUPS

_CURVE_HALF_YEARS = 3, 10


def first_unconverted(scans: pd.DataFrame) -> pd.DataFrame:
    """One scan an eye, earliest first. No later event has a part in the choice."""
    unconverted = scans[scans["t_minus"] >= 0]
    return unconverted.sort_values(["date", "eye", "patient"]).drop_duplicates(["patient", "eye"])


def survival_curves(eyes: pd.DataFrame) -> pd.DataFrame:
    """By month: each group's Kaplan–Meier curve, its band, the eyes at risk and Turnbull's curve.

    The table ends with follow-up, or at five years. A curve is blank past its group's follow-up.
    """
    half_years = np.clip(np.ceil(_to_diagnosis(eyes).months.max(initial=0) / 6), *_CURVE_HALF_YEARS)
    months = np.arange(6 * half_years + 1)
    table = pd.DataFrame({"month": months.astype(int)})
    for name in GROUPS:
        parts = ("", "_ci_low", "_ci_high", "_at_risk", "_turnbull")
        group = eyes[eyes["risk_group"] == name]
        curves = _curves(group, months) if len(group) else (np.nan, np.nan, np.nan, 0, np.nan)
        table = table.assign(**dict(zip((name + part for part in parts), curves, strict=True)))
    return table


def log_rank(eyes: pd.DataFrame) -> dict[str, Any]:
    """The test across groups, on the eye of each patient that was scanned first."""
    eyes = eyes.drop_duplicates("patient")
    follow_up = _to_diagnosis(eyes)
    # A group that is gone before the first conversion would add only a degree of freedom.
    tested = follow_up.months >= follow_up.months[follow_up.converted].min(initial=np.inf)
    groups, follow_up = eyes["risk_group"].to_numpy()[tested], follow_up[tested]
    found = {"log_rank_eyes": len(eyes), "log_rank_p": None}
    if not follow_up.converted.any():
        return found | {"log_rank_p_reason": "none of these eyes converted"}
    if len(set(groups)) < 2:
        return found | {"log_rank_p_reason": "the eyes at risk are all in one group"}
    test = multivariate_logrank_test(follow_up.months, groups, follow_up.converted)
    return {"log_rank_eyes": len(eyes), "log_rank_p": float(test.p_value)}


def _curves(group: pd.DataFrame, months: Floats) -> tuple[Any, ...]:
    follow_up = _to_diagnosis(group)
    fitted = KaplanMeierFitter().fit(follow_up.months, follow_up.converted)
    steps = pd.concat([fitted.survival_function_, fitted.confidence_interval_], axis=1)
    survival, low, high = steps.reindex(months, method="ffill").to_numpy().T
    at_risk = (follow_up.months[:, None] >= months).sum(axis=0)
    # Greenwood's variance is 0 at either end of the scale, which is not certainty.
    banded = (at_risk > 0) & (survival > 0) & (survival < 1)
    return (
        np.where((at_risk > 0) | (survival == 0), survival, np.nan),
        np.where(banded, low, np.nan),
        np.where(banded, high, np.nan),
        at_risk,
        turnbull_survival(group["t_minus"].to_numpy(), group["t_plus"].to_numpy(), months),
    )


def _to_diagnosis(eyes: pd.DataFrame) -> FollowUp:
    return FollowUp.to_diagnosis(eyes["t_minus"].to_numpy(float), eyes["t_plus"].to_numpy(float))
