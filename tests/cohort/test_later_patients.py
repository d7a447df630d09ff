import pandas as pd
import pytest

from amdprog.cohort.checks import check_cohort
from amdprog.cohort.splits import assign_roles, make_folds
from amdprog.errors import InputError
from amdprog.params import DAYS_PER_MONTH, SplitParams, TableParams
from tests.cohort.sheets import HEADER, write

SPLIT = SplitParams(folds=2, min_pretrain_patients=3, test_from="2014-01-01")


def rows(name, first_year, grades):
    words = {"i": "iAMD", "n": "nAMD", ".": ""}
    return [
        f"{name}{n},OD,{year}-01-01,{name}{n}-{year}.vol,{words[grade]}"
        for n in range(4)
        for year, grade in enumerate(grades, first_year)
    ]


def cohort(folder, *, future="n", split=SPLIT):
    lines = [*rows("early", 2011, "iin"), *rows("across", 2012, f"ii{future}")]
    lines += [*rows("ungraded", 2012, "...."), *rows("later-ungraded", 2014, "..")]
    lines += [*rows("later", 2014, "in"), *rows("later-dry", 2015, "ii")]
    return check_cohort(write(folder, HEADER, *lines), TableParams(), split, open_scans=False)


def test_nothing_from_the_test_period_reaches_training(tmp_path):
    report = cohort(tmp_path)
    visits, later = report.visits, report.visits["patient"].str.startswith("later")
    assert not report.problems
    assert visits.loc[~later, "date"].max() == pd.Timestamp(2013, 1, 1)
    # Whether the earlier patients convert on the day itself must change nothing.
    pd.testing.assert_frame_equal(visits, cohort(tmp_path, future="i").visits)

    roles = assign_roles(visits, SPLIT, 0)
    assert list(roles != "ttc") == list(visits["patient"].str.startswith("ungraded"))
    folds = make_folds(visits[visits["graded"]], SPLIT, 0)
    tested = sorted(patient for fold in folds for patient in fold.test)
    assert tested == sorted(set(visits.loc[later & visits["graded"], "patient"]))
    for fold in folds:
        assert fold.train | fold.validation == set(visits.loc[~later & visits["graded"], "patient"])
        assert len(fold.validation - fold.train) == 2


def test_a_later_outcome_in_the_training_data_is_caught(tmp_path):
    uncensored = cohort(tmp_path, split=SplitParams()).visits
    planted = uncensored[
        (uncensored["date"] < "2014") | uncensored["patient"].str.contains("later")
    ]
    for visits in (uncensored, planted):
        with pytest.raises(InputError, match="reach past that day"):
            make_folds(visits[visits["graded"]], SPLIT, 0)


@pytest.mark.parametrize(
    ("day", "remedy"), [("2012-06-01", "a later"), ("2016-06-01", "an earlier")]
)
def test_a_day_with_too_few_events_on_one_side(tmp_path, day, remedy):
    report = cohort(tmp_path, split=SplitParams(folds=2, test_from=day))
    assert any(f"Set {remedy} split.test_from" in note for note in report.notes)


def test_an_eye_s_only_row_is_censored_on_the_day_before(tmp_path):
    dates = ",2016-01-01", "2015-01-01,", "2015-01-01,2013-12-11", "2013-12-21,"
    lines = [f"P{n},OD,2013-12-01,{both}" for n, both in enumerate(dates)]
    path = write(tmp_path, "patient,eye,date,conversion_date,last_graded", *lines)
    visits = check_cohort(path, TableParams(), SPLIT, open_scans=False).visits
    assert list(visits["t_minus"] * DAYS_PER_MONTH) == pytest.approx([30, 30, 10, 0])
    assert list(visits["t_plus"] < 1) == [False, False, False, True]


@pytest.mark.parametrize(
    "old", ["OS,2010-01-01,,nAMD,", "OD,2010-01-01,,iAMD,", "OS,2010-01-01,os.vol,,2008-01-01"]
)
def test_a_patient_with_nothing_to_train_on_is_a_later_one(tmp_path, old):
    lines = f"W,{old}", "W,OD,2014-02-01,a.vol,iAMD,", "W,OD,2015-02-01,b.vol,nAMD,"
    path = write(tmp_path, HEADER + ",first_injection", *lines)
    visits = check_cohort(path, TableParams(), SPLIT, open_scans=False).visits
    assert list(visits["t_plus"].round()) == [12, 0]
    assert list(visits["fellow_eye"]) == ["nAMD" if "OS" in old else None] * 2
