"""Tables of predictions: reading anyone's, and joining them to the visits that they are for."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from amdprog.cohort import cells
from amdprog.cohort.keys import read_keyed_table
from amdprog.cohort.outcomes import outcome_at
from amdprog.cohort.problems import Findings, name_rows, refuse
from amdprog.cohort.sheet import KEYS
from amdprog.cohort.visits import follow_eyes, parse_rows
from amdprog.errors import InputError
from amdprog.evaluation.cohort_tables import among
from amdprog.evaluation.risks import HEADLINE_MONTHS
from amdprog.evaluation.tasks import chance_columns, detects, months_of
from amdprog.params import GROUPS, HORIZONS_MONTHS, Event, TableParams, TrainedOn

# Room for probabilities that were computed in single precision.
_ROUNDING = 1e-6
_OPTIONAL = ["fold", "threshold", "risk_group", "may_have_converted"]


class MismatchError(ValueError):
    """The tables do not hold predictions for the same scans."""


def read_predictions(
    visits_path: Path, path: Path, settings: TableParams, event: Event = "nAMD"
) -> tuple[pd.DataFrame, pd.DataFrame, int]:
    """The visits, their predictions, and how many more were for visits that do not count.

    Those are the sheet's visits before an eye's follow-up for the event, or after its end.
    """
    findings = Findings()
    listed = parse_rows(visits_path, settings, findings)
    visits = follow_eyes(listed, settings, findings, event)
    refuse(visits_path, findings.in_order())

    required = chance_columns([0, HEADLINE_MONTHS])
    table = read_keyed_table(path, settings, required=required, patients=visits["patient"])
    unused = [name for name in table if name not in required and table[name].isna().all()]
    table = table.drop(columns=unused if len(table) else [])
    if "may_have_converted" in table:
        table["may_have_converted"] = table["may_have_converted"].map(_yes_or_no)
    faults = _faults(table)
    unmatched = f"no visit in {visits_path} has this patient, eye and date. Correct or delete it"
    faults[unmatched] = ~among(table, listed)
    lines = [
        f"  {name_rows(list(table.index[rows]))}: {fault}."
        for fault, rows in faults.items()
        if rows.any()
    ]
    if lines:
        raise InputError("\n".join([f"{path}: cannot be scored.", *lines]))

    counted = among(table, visits)
    if np.isnan(outcome_at(visits[among(visits, table)], 0)).all():
        raise InputError(
            f"{path}: no prediction is for a visit whose state {visits_path} gives. "
            "Give predictions for graded eyes, up to their conversion."
        )
    return visits, table[counted], int((~counted).sum())


def _faults(table: pd.DataFrame) -> dict[str, pd.Series]:
    """The rows that have each fault, under its cause and remedy."""
    months = months_of(table)[0 if detects(table) else 1 :]
    p = table[chance_columns(months)].apply(pd.to_numeric, errors="coerce")
    faults = {
        "a probability is blank or no number. Fill it in, or delete the row": p.isna().any(axis=1),
        "a probability is outside 0 to 1. Give 0.25, not 25 or a logit": _outside(p).any(axis=1),
        "the probability falls over time. Each is the chance of having converted by then, "
        "so it includes p_0m": (p.diff(axis=1) < -_ROUNDING).any(axis=1),
    }
    if "threshold" in table:
        threshold = pd.to_numeric(table["threshold"], errors="coerce")
        fault = "threshold is not a number from 0 to 1. Correct it, or delete the column"
        faults[fault] = threshold.isna() | _outside(threshold)
    if "risk_group" in table:
        fault = f"risk_group is none of {', '.join(GROUPS)}. Correct it, or delete the column"
        faults[fault] = ~table["risk_group"].isin(GROUPS)
    if "may_have_converted" in table:
        fault = "may_have_converted is not yes or no. Correct it, or delete the column"
        faults[fault] = table["may_have_converted"].isna()
    if "fold" in table:
        faults["fold is blank. Fill it in, or delete the column"] = table["fold"].isna()
    return faults


def _yes_or_no(cell: str | float) -> bool | None:
    """None for a blank or for anything else. A column of 1 and 0 arrives as numbers."""
    try:
        return cells.yes_or_no(str(cell).removesuffix(".0")) == "yes"
    except ValueError:
        return None


def _outside(values: pd.DataFrame) -> pd.DataFrame:
    return (values < -_ROUNDING) | (values > 1 + _ROUNDING)


def trained_on(predictions: pd.DataFrame) -> TrainedOn | None:
    """One row marked as simulated is enough. No other text of the user's goes into the results."""
    marks = {str(cell).strip().casefold() for cell in predictions.get("trained_on", ())}
    if "simulated" in marks:
        return "simulated"
    return "clinical" if marks == {"clinical"} else None


def with_outcomes(
    visits: pd.DataFrame, predictions: pd.DataFrame, months: Sequence[int] = ()
) -> pd.DataFrame:
    """The predictions beside their visits, with a column for `months` and the paper's horizons.

    An optional column that is all blank is dropped.
    """
    optional = [
        name for name in _OPTIONAL if name in predictions and predictions[name].notna().any()
    ]
    chances = chance_columns(sorted({*HORIZONS_MONTHS, *months}))
    given = predictions.reindex(columns=[*KEYS, *chances, *optional])
    given = given.astype(dict.fromkeys(chances, float))
    if given.dropna(axis=1, how="all").isna().any(axis=None):
        raise MismatchError("some predictions are blank")
    outcomes = visits.drop(columns=[*chances, *_OPTIONAL], errors="ignore")
    scans = given.merge(outcomes, on=KEYS, validate="1:1").sort_values(KEYS, ignore_index=True)
    if len(scans) < len(given):
        raise MismatchError(f"{len(given) - len(scans)} predictions belong to no visit")
    return scans
