import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from amdprog.next_visit.runs import runs_before_conversion


def eye(patient, side, visits, *, converts):
    return pd.DataFrame(
        {
            "patient": patient,
            "eye": side,
            "date": pd.date_range("2020-01-01", periods=visits, freq="90D"),
            "t_plus": 3.0 * np.arange(visits)[::-1] if converts else np.inf,
            "key": [f"{patient} {side} {n}" for n in range(visits)],
        }
    )


def places(runs):
    return [[int(key.split()[-1]) for key in run["key"]] for run in runs]


def test_runs_stop_before_the_conversion_visit():
    visits = eye("a", "OD", 8, converts=True)
    assert places(runs_before_conversion(visits, length=4, shortest=4)) == [[0, 1, 2, 3]]
    assert places(runs_before_conversion(visits, length=4, shortest=3)) == [[0, 1, 2, 3], [4, 5, 6]]
    assert places(runs_before_conversion(visits, length=None, shortest=4)) == [[*range(7)]]
    assert runs_before_conversion(visits[:0], length=4, shortest=4) == []


def test_one_scan_under_two_dates_counts_once():
    visits = eye("a", "OD", 5, converts=False)
    visits.loc[2, "key"] = visits.loc[1, "key"]
    assert places(runs_before_conversion(visits, length=4, shortest=4)) == [[0, 1, 3, 4]]


@given(st.lists(st.tuples(st.integers(1, 13), st.booleans()), min_size=1, max_size=4))
def test_runs_are_consecutive_visits_of_one_eye_and_never_overlap(eyes):
    tables = [
        eye(str(n // 2), ("OD", "OS")[n % 2], visits, converts=converts)
        for n, (visits, converts) in enumerate(eyes)
    ]
    shuffled = pd.concat(tables, ignore_index=True).sample(frac=1, random_state=0)
    runs = runs_before_conversion(shuffled, length=4, shortest=4)
    assert len(runs) == sum((visits - converts) // 4 for visits, converts in eyes)
    assert len({key for run in runs for key in run["key"]}) == 4 * len(runs)
    assert all(len(run[["patient", "eye"]].drop_duplicates()) == 1 for run in runs)
    assert all((np.diff(run) == 1).all() for run in places(runs))
