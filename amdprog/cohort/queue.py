"""The graders' queue as a table: its columns, its order, and whether it was graded fairly."""

import re
from collections.abc import Iterable

import pandas as pd

from amdprog.cohort.keys import patient_key
from amdprog.cohort.problems import Findings, count
from amdprog.cohort.sheet import FLAGGED_IN_QUEUE, LAST_GRADED
from amdprog.cohort.splits import shuffled
from amdprog.runtime.keys import digest

SUGGESTED_DATES = ["last_clear", "first_flagged"]
GRADED_DATES = [LAST_GRADED, "conversion_date"]
COLUMNS = ["patient", "eye", *SUGGESTED_DATES, "bscans", "note", *GRADED_DATES, "key"]
KEY = re.compile(r"scan_(?P<date>\d{4}-\d\d-\d\d)_[0-9a-f]{10}_[0-9a-f]{6}")

_BY_CHANCE = 0.01
_MOSTLY_CONVERTED, _ENOUGH_EYES = 0.9, 10
_REMEDY = (
    "The cohort is then no sample of the archive, so its risks and its test are biased. Grade the "
    "rows of `amdprog suggest` in their order from the top, flagged or not"
)


def in_queue_order(patients: Iterable[str]) -> list[str]:
    """Each patient keeps their place among the others, whoever joins or leaves.

    The seed is not a study's, so that the order is the same inside a study and outside it.
    """
    return shuffled(set(patients), 0, "queue")


def key_of(date: str, scan_hash: str, patient: str) -> str:
    """Names an eye by one of its scans. Unlike the hash of an ID alone, it cannot be guessed.

    Its last part only tells apart two patients under whom the same scan is filed.
    """
    return f"scan_{date}_{scan_hash[:10]}_{digest(scan_hash, patient_key(patient))[:6]}"


def check_sample(rows: pd.DataFrame, visits: pd.DataFrame, findings: Findings) -> None:
    """Warn if eyes were chosen for grading by what their scans show.

    Args:
        rows: As `parse_rows` gives them.
        visits: As `follow_eyes` gives them.
    """
    eye = ["patient", "eye"]
    eyes = visits.groupby(eye).agg(diagnoses=("diagnosis", "count"), t_plus=("t_plus", "min"))
    has_grade = visits.groupby(eye)["graded"].any() | (eyes["diagnoses"] > 0)
    if has_grade.all():
        return
    flags = rows.groupby(eye)[FLAGGED_IN_QUEUE].first().reindex(eyes.index)
    flagged, others = has_grade[flags == "yes"], has_grade[flags == "no"]
    converted = (eyes["t_plus"][has_grade] < float("inf")).sum()
    if flagged.sum() > 1 and not others.any():
        found = f"only flagged eyes were graded from the queue ({flagged.sum():,} of them)"
    elif _differ(flagged, others):
        found = (
            f"of the queue, {flagged.mean():.0%} of the flagged eyes were graded, but "
            f"{others.mean():.0%} of the others"
        )
    elif has_grade.sum() >= _ENOUGH_EYES and converted >= _MOSTLY_CONVERTED * has_grade.sum():
        found = (
            f"{converted:,} of the {count(int(has_grade.sum()), 'graded eye')} converted, as if "
            "only flagged eyes were graded"
        )
    else:
        return
    findings.note(f"Warning: {found}. {_REMEDY}")


def _differ(one: pd.Series, other: pd.Series) -> bool:
    """Whether the shares of true values differ, by Fisher's exact test."""
    if not (one.any() or other.any()):
        return False
    from scipy.stats import fisher_exact  # It is slow to load.

    counts = [[group.sum(), len(group) - group.sum()] for group in (one, other)]
    return bool(fisher_exact(counts).pvalue < _BY_CHANCE)
