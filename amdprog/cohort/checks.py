"""Everything that can be known to be wrong with a cohort before a long job starts, and its size."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from amdprog.cohort.dates import is_unlikely
from amdprog.cohort.outcomes import MIN_DETECTION_EYES, shows_conversion
from amdprog.cohort.problems import Findings, Problem, count, refuse, setting
from amdprog.cohort.queue import check_sample
from amdprog.cohort.sample_size import SampleSize
from amdprog.cohort.scan_checks import check_scans
from amdprog.cohort.sheet import KEYS, mapping_hint
from amdprog.cohort.splits import (
    PAIR_GAP_MONTHS,
    PRETRAIN_ROLES,
    TooFewEventsError,
    assign_roles,
    group_of_patient,
    is_later,
    make_folds,
    paired_patients,
    roles_in_folds,
)
from amdprog.cohort.visits import follow_eyes, parse_rows, report_half_pairs
from amdprog.errors import InputError
from amdprog.params import Event, SplitParams, TableParams
from amdprog.progress import console

# The seed decides who goes where, but never how many.
_ANY_SEED = 0


@dataclass(frozen=True)
class Summary:
    """Counts over the visits that are kept.

    Follow-up runs from a graded eye's first visit to its conversion, or else its last iAMD visit.
    """

    patients: int
    eyes: int
    visits: int
    scans: int
    converted_eyes: int
    censored_eyes: int
    ungraded_eyes: int
    median_follow_up_months: float | None
    pretraining_patients: int
    set_aside_patients: int

    @classmethod
    def of(cls, visits: pd.DataFrame, roles: pd.Series) -> Self:
        first_visits = visits.drop_duplicates(["patient", "eye"])
        graded = first_visits[first_visits["graded"]]
        converted = np.isfinite(graded["t_plus"])
        follow_up = graded["t_plus"].where(converted, graded["t_minus"])
        pretraining = visits[roles != "ttc"]
        return cls(
            patients=visits["patient"].nunique(),
            eyes=len(first_visits),
            visits=len(visits),
            scans=int(visits["scan"].count()),
            converted_eyes=int(converted.sum()),
            censored_eyes=int((~converted).sum()),
            ungraded_eyes=len(first_visits) - len(graded),
            median_follow_up_months=round(float(follow_up.median()), 1) if len(graded) else None,
            pretraining_patients=pretraining["patient"].nunique(),
            set_aside_patients=pretraining.loc[pretraining["graded"], "patient"].nunique(),
        )

    def lines(self) -> list[str]:
        months = self.median_follow_up_months
        in_folds = self.patients - self.pretraining_patients
        return [
            f"Patients   {self.patients:,}: {self.pretraining_patients:,} to pretrain on, "
            f"{in_folds:,} in the folds",
            f"Eyes       {self.eyes:,}: {self.converted_eyes:,} converted, "
            f"{self.censored_eyes:,} censored, {self.ungraded_eyes:,} not graded",
            f"Visits     {self.visits:,}, with {count(self.scans, 'scan')}",
            f"Follow-up  {'no graded eye' if months is None else f'median {months} months'}",
        ]


@dataclass(frozen=True)
class CohortReport:
    """`visits` is as `read_visits` gives it, as far as the problems allow."""

    visits: pd.DataFrame
    summary: Summary
    problems: tuple[Problem, ...]
    notes: tuple[str, ...]


def check_cohort(
    path: Path,
    table: TableParams,
    split: SplitParams,
    *,
    event: Event = "nAMD",
    covariates: Sequence[str] = (),
    open_scans: bool = True,
    pretrains: bool = True,
) -> CohortReport:
    """Find every problem. Only a file in which no table can be found raises `InputError`.

    `pretrains` is false for a study that takes a finished encoder.
    """
    findings = Findings()
    rows = parse_rows(path, table, findings, covariates)
    visits = follow_eyes(rows, table, findings, event, split.test_from)
    # A visit that is left out needs no scan, but a row with a bad date will once it is fixed.
    unplaced = rows[KEYS].isna().any(axis="columns")
    in_use = rows[unplaced | rows.index.isin(visits["row"])]
    check_rows(in_use, findings)
    scanners = visits["scanner"]
    if open_scans:
        in_headers = visits["row"].map(check_scans(in_use, table, findings))
        scanners = scanners.where(scanners.notna(), in_headers)
    elif split.by == "scanner" and scanners[visits["scan"].notna()].isna().any():
        findings.note("The split by scanner is not checked, as that needs the scans' headers")
        split = split.model_copy(update={"by": "patient"})

    placed = visits.assign(scanner=scanners)
    roles = assign_roles(placed, split, _ANY_SEED, top_up=pretrains)
    summary = Summary.of(visits, roles)
    # With most rows unread, as when the date order is unknown, counts would only mislead.
    if unplaced.mean() < 0.5:
        check_sample(rows, visits, findings)
        has_folds = _check_folds(placed, roles, split, event, findings)
        if not summary.scans and open_scans:
            hint = mapping_hint("scan")
            findings.problem(
                None, f"no visit has a scan. Fill a column `scan`, or map it with {hint}."
            )
        if summary.scans and pretrains:
            _check_pretraining(placed, roles, summary, split, findings)
        if not pretrains:
            findings.note(
                "Patients whose scans the encoder of pretrain.from learnt from will only train "
                "the model, and never be tested. `register` says how many"
            )
        if summary.scans and has_folds:
            _check_detection(visits[(roles == "ttc") & visits["scan"].notna()], findings)
        training = visits[(roles == "ttc") & ~is_later(visits, split)]
        if (size := SampleSize.of(training, len(covariates))) and not size.is_enough:
            findings.note(
                f"Warning: too few conversions for a reliable forecast. {size.describe()}"
            )
    return CohortReport(visits, summary, findings.in_order(), tuple(findings.notes))


def load_cohort(
    path: Path,
    table: TableParams,
    split: SplitParams,
    *,
    event: Event = "nAMD",
    covariates: Sequence[str] = (),
    pretrains: bool = True,
) -> pd.DataFrame:
    """The visits of a cohort that is fit at least to pretrain on, but for unusable scans."""
    report = check_cohort(
        path, table, split, event=event, covariates=covariates, pretrains=pretrains
    )
    refuse(path, report.problems)
    for note in report.notes:
        console.print(f"{path.name}: {note}")
    return report.visits


def read_graded_patients(
    path: Path, table: TableParams, event: Event, covariates: Sequence[str]
) -> pd.DataFrame:
    """The checked visits of patients with a graded eye, by row, to test a finished model on."""
    findings = Findings()
    rows = parse_rows(path, table, findings, covariates, required=False)
    visits = follow_eyes(rows, table, findings, event)
    refuse(path, findings.in_order())
    visits = visits[visits["patient"].isin(visits.loc[visits["graded"], "patient"])]
    visits = visits.set_axis(visits["row"].to_numpy())
    scanned = visits[visits["scan"].notna()]
    if not scanned["graded"].any():
        raise InputError(
            f"{path}: no graded eye has a scan. Fill in the columns diagnosis and scan."
        )
    check_rows(scanned, findings)
    check_scans(rows.loc[scanned.index[scanned["graded"]]], table, findings)
    refuse(path, findings.in_order())
    for note in findings.notes:
        console.print(f"{path.name}: {note}")
    return visits


def check_rows(rows: pd.DataFrame, findings: Findings) -> None:
    """What needs no file opened. `rows` are indexed by their row in the sheet."""
    first: dict[tuple[str, str], int] = {}
    for row, scan, series in rows[["scan", "series"]].dropna(subset="scan").itertuples():
        if (earlier := first.setdefault((scan, str(series)), row)) != row:
            findings.problem(
                row,
                f"duplicate scan: row {earlier} names {scan} too. Give each visit its own scan; "
                "if the file holds several, choose one in a column `series`.",
                kind="one path twice",
            )
    report_half_pairs(rows, findings)
    findings.note(
        "The date is very early or in the future, and is taken as given",
        rows.index[is_unlikely(rows["date"])],
    )


def _check_folds(
    visits: pd.DataFrame, roles: pd.Series, split: SplitParams, event: Event, findings: Findings
) -> bool:
    """Whether the folds can be made."""
    first_visits = visits.drop_duplicates(["patient", "eye"])
    findings.note(
        f"{'Late AMD' if event == 'late' else event} at the eye's first visit, so it is used for "
        "detection but not for the forecast",
        first_visits.loc[(first_visits["t_plus"] == 0) & first_visits["scan"].notna(), "row"],
    )
    if split.test_from:
        graded = visits[(roles == "ttc") & visits["graded"]].drop_duplicates("patient")
        later = int(is_later(graded, split).sum())
        findings.note(
            f"The model trains on {count(len(graded) - later, 'graded patient')} as known before "
            f"{split.test_from}, and is tested on {later:,} first seen from then on"
        )
    if split.by != "patient":
        findings.note(
            f"Left out of pretraining and the folds, as the patient has no {split.by} or several",
            visits.loc[group_of_patient(visits, split.by).isna(), "row"],
        )
    try:
        make_folds(visits[roles == "ttc"], split, _ANY_SEED)
    except TooFewEventsError as error:
        findings.note(
            "Warning: the encoder can be pretrained, with `dvc repro pretrain`, but no model can "
            f"be trained or evaluated. `train-ttc` will stop with {str(error).removesuffix('.')}"
        )
        return False
    except InputError as error:
        findings.problem(None, str(error))
        return False
    return True


def _check_detection(scans: pd.DataFrame, findings: Findings) -> None:
    if not shows_conversion(scans):
        findings.note(
            f"Fewer than {MIN_DETECTION_EYES} eyes in the folds have a scan of their conversion "
            "visit, so the model will not learn to detect conversion, and `already_converted` "
            "will be null. Add those scans if you have them"
        )


def _check_pretraining(
    visits: pd.DataFrame, roles: pd.Series, summary: Summary, split: SplitParams, findings: Findings
) -> None:
    pair = f"two scans of one eye within {PAIR_GAP_MONTHS} months"
    paired = len(paired_patients(visits[roles != "ttc"]))
    if paired < len(PRETRAIN_ROLES):
        share = setting("split.set_aside", "0.4", "--set-aside 0.4")
        findings.problem(
            None,
            f"pretraining needs {len(PRETRAIN_ROLES)} patients with {pair}, and has {paired}. "
            f"Add ungraded patients, or set more of the graded aside, as with {share}.",
        )
    try:
        roles_in_folds(visits.assign(role=roles), split, _ANY_SEED)
    except InputError as error:
        if Problem(None, str(error)) not in findings.problems:
            findings.problem(None, str(error))
    if summary.set_aside_patients:
        findings.note(
            f"Fewer than {split.min_pretrain_patients} ungraded patients have {pair}, so "
            f"pretraining also takes {count(summary.set_aside_patients, 'graded patient')}, "
            "set aside from the folds"
        )
