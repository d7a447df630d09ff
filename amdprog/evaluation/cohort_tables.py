"""The tables that describe the cohort, and the results by group of patients."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pandas as pd

from amdprog.cohort.outcomes import outcome_at
from amdprog.cohort.sheet import KEYS
from amdprog.evaluation.bootstrap import Flags, Resamples
from amdprog.evaluation.censoring import FollowUp
from amdprog.evaluation.metrics import auc_and_calibration
from amdprog.evaluation.risks import EVENT_WORDS
from amdprog.evaluation.small_groups import Table, blank, hidden_parts, is_small
from amdprog.evaluation.tasks import Task
from amdprog.params import Event, SplitParams
from amdprog.retina.measurements import CENTRAL

_AGE_BANDS = {"under 75": 0, "75 to 84": 75, "85 and over": 85}
_MAX_LEVELS = 12
_NEUTRAL_WORDS = {"site": "Site", "scanner": "Scanner", "sex": "Category"}
_COLUMNS = [
    *("by", "level", "months", "patients", "scans", "converted"),
    *("auc", "auc_ci_low", "auc_ci_high"),
    *("observed_expected", "observed_expected_ci_low", "observed_expected_ci_high", "reason"),
]


class Level(NamedTuple):
    by: str
    name: str
    rows: Flags

    @property
    def label(self) -> str:
        return f"{self.by.capitalize()}: {self.name}"


def with_neutral_labels(scans: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, str]]:
    """Replace what a user typed, which may name a place or a person, by "Site 1" and the like.

    The numbers go from the most scans to the fewest. Also gives the name behind each label.
    """
    names: dict[str, str] = {}
    for by, word in _NEUTRAL_WORDS.items():
        if by in scans:
            counts = (
                scans[by].value_counts().sort_index().sort_values(ascending=False, kind="stable")
            )
            typed = [name for name in counts.index if by != "sex" or name not in ("F", "M")]
            labels = {name: f"{word} {number}" for number, name in enumerate(typed, 1)}
            scans = scans.assign(**{by: [labels.get(name, name) for name in scans[by]]})
            names |= {label: str(name) for name, label in labels.items()}
    return scans, names


def subgroup_table(scans: pd.DataFrame, resamples: Resamples, horizons: Sequence[int]) -> Table:
    """The AUC and observed/expected at each horizon, for each variable that the table has."""
    rows = []
    for by, level, chosen in levels(scans):
        subgroup = scans[chosen]
        for months in horizons:
            task = Task.at(months, subgroup, resamples[chosen])
            auc, calibration = auc_and_calibration(task, task.predicted(subgroup))
            rows.append(
                (
                    *(by, level, months, subgroup["patient"][task.rows].nunique()),
                    *(len(task.outcome), np.sum(task.outcome == 1)),
                    *(auc.value, auc.low, auc.high),
                    *(calibration.value, calibration.low, calibration.high),
                    auc.reason or calibration.reason,
                )
            )
    table = pd.DataFrame(rows, columns=_COLUMNS).astype(dict.fromkeys(_COLUMNS[6:-1], float))
    return Table(table, _public(table, scans))


def _public(table: pd.DataFrame, scans: pd.DataFrame) -> pd.DataFrame:
    dropped, emptied = np.zeros((2, len(table)), bool)
    now = outcome_at(scans, 0)
    for months in table["months"].unique():
        rows = now == 0 if months else ~np.isnan(now)
        outcome = outcome_at(scans, months)
        for level, gone, hidden in hidden_levels(scans, [outcome == 1, outcome == 0], rows):
            line = (table[["by", "level", "months"]] == (level.by, level.name, months)).all(axis=1)
            dropped[line], emptied[line] = gone, hidden
    table = blank(table, emptied, list(table.loc[:, "converted":"observed_expected_ci_high"]))
    # A forecast's scans are those of detection, less the converted ones.
    table = blank(table, emptied & (table["months"] == 0), ["scans"])
    return table[~dropped]


def levels(scans: pd.DataFrame) -> Iterator[Level]:
    """Each variable, level and its rows. The rarest levels of a long list share one entry."""
    for by in ("scanner", "site", "sex", "age"):
        if by not in scans or scans[by].isna().all():
            continue
        values = scans[by]
        if by == "age":
            names = list(_AGE_BANDS)
            values = pd.cut(values, [*_AGE_BANDS.values(), np.inf], right=False, labels=names)
        else:
            names = sorted(values.value_counts().index[:_MAX_LEVELS], key=lambda n: (len(n), n))
        rows = {str(name): values == name for name in names}
        rows["(all others)"] = values.notna() & ~values.isin(names)
        rows["(not given)"] = values.isna()
        yield from (
            Level(by, name, chosen.to_numpy()) for name, chosen in rows.items() if chosen.any()
        )


def hidden_levels(
    scans: pd.DataFrame, outcomes: Sequence[Flags], rows: Flags | bool = True
) -> list[tuple[Level, bool, bool]]:
    """Each level, whether to drop it, and whether to hide how its `rows` divide by outcome."""
    found: list[tuple[Level, bool, bool]] = []
    for _, of_variable in groupby(levels(scans), lambda level: level.by):
        these = list(of_variable)
        parts = [level.rows & rows for level in these]
        dropped, hidden = (hidden_parts(scans["patient"], parts, by) for by in ((), outcomes))
        found += zip(these, dropped, hidden, strict=True)
    return found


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
        unscored = (status == "ok") & ~scored
        if "model_labelled" in visits:
            labelled = unscored & visits["model_labelled"].to_numpy()
            steps.append(("Model-labelled, for training only", "left out", labelled))
            unscored &= ~labelled
        steps.append((_why_unscored(split), "left out", unscored))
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
