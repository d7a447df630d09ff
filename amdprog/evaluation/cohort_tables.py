"""Who was studied: the flow from the visits table to the scored scans, and their baseline."""

import numpy as np
import pandas as pd

from amdprog.cohort.outcomes import outcome_at
from amdprog.cohort.sheet import KEYS
from amdprog.evaluation.bootstrap import Flags
from amdprog.evaluation.censoring import FollowUp
from amdprog.evaluation.risks import EVENT_WORDS
from amdprog.evaluation.small_groups import Table, blank, hidden_parts, is_small
from amdprog.evaluation.subgroups import hidden_levels, levels
from amdprog.params import Event, SplitParams
from amdprog.retina.measurements import CENTRAL

_EYE = ["patient", "eye"]
_STATUSES = {"no scan": "No scan", "excluded": "Excluded", "failed": "Unreadable or poor scan"}
_QUANTITIES = {
    "age": ("Age, years", 0),
    "follow_up_months": ("Follow-up, months", 1),
    "scans": ("Scans per eye", 0),
    **{name: (f"{entry.label}, {entry.unit}", entry.digits) for name, entry in CENTRAL.items()},
}


def flow_table(
    visits: pd.DataFrame, scans: pd.DataFrame, event: Event, split: SplitParams | None
) -> Table:
    """The visits at each step. `kind` is "kept", "left out", or "part" of the step above."""
    steps = _flow_steps(visits, scans, event, split)
    table = pd.DataFrame(
        [{"step": step, "kind": kind, **sizes(visits[rows])} for step, kind, rows in steps]
    )
    return Table(table, _public_flow(table, visits["patient"], [rows for *_, rows in steps]))


def _flow_steps(
    visits: pd.DataFrame, scans: pd.DataFrame, event: Event, split: SplitParams | None
) -> list[tuple[str, str, Flags]]:
    scored, now = among(visits, scans), outcome_at(visits, 0)
    steps = [("In the visits table", "kept", np.ones(len(visits), bool))]
    if "status" in visits:
        status = visits["status"].to_numpy()
        steps += [(label, "left out", status == name) for name, label in _STATUSES.items()]
        steps.append(("With a usable scan", "kept", status == "ok"))
        steps.append((_why_unscored(split), "left out", (status == "ok") & ~scored))
    else:
        steps.append(("No prediction", "left out", ~scored))
    return [
        *steps,
        ("Scored", "kept", scored),
        ("Not yet converted", "part", scored & (now == 0)),
        (f"First {EVENT_WORDS[event].short} visit", "part", scored & (now == 1)),
        ("State unknown", "part", scored & np.isnan(now)),
    ]


def _why_unscored(split: SplitParams | None) -> str:
    if split and split.test_from:
        return "For training, or not graded"
    if split and split.by != "patient":
        return f"For pretraining, not graded, or of no single {split.by}"
    return "For pretraining, or not graded"


def _public_flow(table: pd.DataFrame, patients: pd.Series, groups: list[Flags]) -> pd.DataFrame:
    hidden = np.zeros(len(groups), bool)
    for kind in ("left out", "part"):
        places = np.flatnonzero(table["kind"] == kind)
        hidden[places] = hidden_parts(patients, [groups[place] for place in places])
    # metrics.json counts the scored scans, so another total gives the sum of the steps each side.
    left_out = np.flatnonzero(hidden & (table["kind"] == "left out"))
    for total in np.flatnonzero(table["kind"] == "kept")[:-1]:
        below = [groups[place] for place in left_out if place > total]
        above = [groups[place] for place in left_out if place < total and not hidden[0]]
        sums = (np.any(part, axis=0) for part in (above, below) if part)
        hidden[total] = is_small(patients, *sums)
    hidden |= [is_small(patients, group) for group in groups]
    return blank(table, hidden, ["patients", "eyes", "visits"])


def among(table: pd.DataFrame, others: pd.DataFrame) -> np.ndarray:
    """Which rows of `table` have the patient, eye and date of a row of `others`."""
    keys, known = (pd.MultiIndex.from_frame(rows[KEYS]) for rows in (table, others))
    return np.asarray(keys.isin(known))


def sizes(visits: pd.DataFrame) -> dict[str, int]:
    eyes = len(visits.drop_duplicates(_EYE))
    return {"patients": visits["patient"].nunique(), "eyes": eyes, "visits": len(visits)}


def characteristics_table(scans: pd.DataFrame) -> Table:
    """Each eye at its first scan of known state: median (quartiles), or count (share)."""
    eyes = _first_scans(scans)
    converted = eyes["converted"].to_numpy()
    columns = [np.ones(len(eyes), bool), converted, ~converted]
    rows = [
        ("Eyes", *(f"{column.sum():,}" for column in columns)),
        ("Patients", *(f"{eyes['patient'][column].nunique():,}" for column in columns)),
    ]
    for name, (label, digits) in _QUANTITIES.items():
        if name in eyes and eyes[name].notna().any():
            rows.append((label, *(_quartiles(eyes[name][column], digits) for column in columns)))
    for level in levels(eyes):
        rows.append((level.label, *(_share(level.rows[column]) for column in columns)))
    table = pd.DataFrame(rows, columns=["characteristic", "all", "converted", "not_converted"])
    return Table(table, _public_characteristics(table, eyes))


def _first_scans(scans: pd.DataFrame) -> pd.DataFrame:
    """Each eye's first scan of known state, with `scans`, `follow_up_months` and `converted`."""
    known = scans[~np.isnan(outcome_at(scans, 0))].sort_values("date")
    eyes = known.assign(scans=known.groupby(_EYE)["date"].transform("size")).drop_duplicates(_EYE)
    follow_up = FollowUp.to_diagnosis(eyes["t_minus"], eyes["t_plus"])
    return eyes.assign(follow_up_months=follow_up.months, converted=follow_up.converted)


def _public_characteristics(table: pd.DataFrame, eyes: pd.DataFrame) -> pd.DataFrame:
    patients, converted = eyes["patient"], eyes["converted"].to_numpy()
    outcomes, by_outcome = [converted, ~converted], ["converted", "not_converted"]
    table = table.set_index("characteristic")
    for name, (label, _) in _QUANTITIES.items():
        if label in table.index:
            given = eyes[name].notna().to_numpy()
            if is_small(patients, *(given & outcome for outcome in outcomes)):
                table.loc[label, by_outcome] = ""
            if is_small(patients, given):
                table.loc[label] = ""
    for level, dropped, split_hidden in hidden_levels(eyes, outcomes):
        if dropped:
            table = table.drop(index=level.label)
        elif split_hidden:
            table.loc[level.label, by_outcome] = ""
    if is_small(patients, *outcomes):
        table[by_outcome] = ""
    if is_small(patients, np.ones(len(eyes), bool)):
        table["all"] = ""
    return table.reset_index()


def _quartiles(values: pd.Series, digits: int) -> str:
    if values.isna().all():
        return ""
    return "{:.{d}f} ({:.{d}f}–{:.{d}f})".format(*values.quantile([0.5, 0.25, 0.75]), d=digits)


def _share(chosen: np.ndarray) -> str:
    return f"{chosen.sum():,} ({chosen.mean():.0%})" if chosen.size else ""
