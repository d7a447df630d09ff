import numpy as np
import pytest

from amdprog.cohort.checks import check_cohort
from amdprog.cohort.visits import read_visits
from amdprog.errors import InputError
from amdprog.params import DAYS_PER_MONTH, SplitParams, TableParams
from tests.cohort.sheets import read, write

INF = np.inf
WORDS = {"0": "No AMD", "e": "early", "i": "iAMD", "d": "dry", "g": "cRORA", "n": "wet", ".": ""}


def yearly(folder, grades):
    rows = [f"A,OD,{2010 + n}-01-01,{WORDS[grade]}" for n, grade in enumerate(grades)]
    return write(folder, "patient,eye,date,diagnosis", *rows)


def years(visits, column):
    return list((visits[column] / 12).round())


@pytest.mark.parametrize(
    ("event", "grades", "kept", "last_free", "conversion"),
    [
        ("nAMD", "iggng", "iAMD GA GA nAMD", 2, 3),
        ("nAMD", "i.gd", "iAMD iAMD GA GA", 3, INF),
        ("nAMD", "0e.ien", "iAMD early nAMD", 1, 2),
        ("nAMD", "een", "nAMD", -1, 0),
        ("nAMD", "0e", "no early", -INF, INF),
        ("GA", "iiggn", "iAMD iAMD GA", 1, 2),
        ("GA", "igi", "iAMD GA", 0, 1),
        ("GA", "iing", "iAMD iAMD", 1, INF),
        ("GA", "gg", "GA", -INF, 0),
        ("late", "iggn", "iAMD GA", 0, 1),
        ("late", "iing", "iAMD iAMD nAMD", 1, 2),
    ],
)
def test_each_event(tmp_path, event, grades, kept, last_free, conversion):
    visits = read_visits(yearly(tmp_path, grades), TableParams(), event=event)
    assert " ".join(visits["diagnosis"]).replace(" AMD", "") == kept
    assert years(visits, "t_minus") == [last_free - n for n in range(len(visits))]
    assert years(visits, "t_plus") == [conversion - n for n in range(len(visits))]
    assert set(visits["graded"]) == {grades != "0e"}


def test_a_scan_days_from_the_first_ga_is_its_visit(tmp_path):
    rows = "A,OD,2020-01-01,a,iAMD", "A,OD,2020-06-01,b,", "A,OD,2020-06-04,,GA"
    path = write(tmp_path, "patient,eye,date,scan,diagnosis", *rows)
    visits = read_visits(path, TableParams(), event="GA")
    assert list(visits["t_plus"] * DAYS_PER_MONTH) == pytest.approx([152, 0])


def test_how_dry_was_taken_is_said_and_is_not_guessed_for_atrophy(tmp_path):
    path = yearly(tmp_path, "ddn")
    notes = check_cohort(path, TableParams(), SplitParams(), open_scans=False).notes
    assert any("dry is read as iAMD in 2 visits" in note for note in notes)
    with pytest.raises(InputError, match="dry may include it"):
        read_visits(path, TableParams(), event="late")
    assert len(read_visits(path, TableParams(diagnoses={"Dry": "iAMD"}), event="late")) == 3


def test_a_clinic_s_own_codes(tmp_path):
    lines = ["patient,eye,date,diagnosis"]
    lines += [f"A,OD,{2010 + n}-01-01,{code}" for n, code in enumerate(("3", "4.0", "9"))]
    visits = read(tmp_path, *lines, diagnoses={3: "intermediate", 4: "GA", 9: None})
    assert list(visits["diagnosis"].fillna("")) == ["iAMD", "GA", ""]
    with pytest.raises(InputError, match=r"row 2: diagnosis '3'.*--diagnosis"):
        read(tmp_path, *lines)
    with pytest.raises(InputError, match="'late', for the code '3', is not a grade"):
        read(tmp_path, *lines, diagnoses={3: "late"})


def test_death_is_of_the_patient_and_nothing_follows_it(tmp_path):
    lines = "patient,eye,date,diagnosis,Date of death", "A,OD,2010-01-01,iAMD,2012-01-01"
    visits = read(tmp_path, *lines, "A,OS,2011-01-01,iAMD,", "B,OD,2011-01-01,iAMD,")
    assert years(visits, "t_death")[:2] == [2, 1]
    assert np.isnan(visits["t_death"][2])
    assert list(visits["t_minus"]) == [0, 0, 0]
    with pytest.raises(InputError, match="row 3: date is after the patient's death_date"):
        read(tmp_path, *lines, "A,OS,2013-01-01,iAMD,")
    with pytest.raises(InputError, match="row 3: death_date differs"):
        read(tmp_path, *lines, "A,OS,2011-01-01,iAMD,2012-02-02")


@pytest.mark.parametrize("title", ["last_graded", "Last follow-up"])
def test_a_row_for_each_eye(tmp_path, title):
    dates = ",2013-01-01", "2012-01-01,2011-01-01", "2012-01-01,2015-01-01", ","
    rows = [f"P{n},OD,2010-01-01,{both}" for n, both in enumerate(dates)]
    visits = read(tmp_path, f"patient,eye,date,conversion_date,{title}", *rows)
    assert years(visits, "t_minus") == [3, 1, 0, -INF]
    assert years(visits, "t_plus") == [INF, 2, 2, INF]


@pytest.mark.parametrize("treated", ["yes,2008-01-01,", "no,2008-01-01,", "yes,,2008-01-01"])
def test_a_treated_fellow_eye_is_ordinary(tmp_path, treated):
    header = "patient,eye,date,graded,conversion_date,first_injection"
    visits = read(tmp_path, header, "A,OD,2010-01-01,yes,,", f"A,OS,2010-01-01,{treated}")
    assert visits[["eye", "fellow_eye"]].to_numpy().tolist() == [["OD", "nAMD"]]


def test_index_takes_codes_deaths_and_a_fellow_eye_with_no_scan(clinic):
    clinic.scan("A/OD/20200115", "A/OD/20210115")
    clinic.grade(
        "patient,eye,date,diagnosis,Date of death",
        *("A,OD,2020-01-15,3,", "A,OD,2021-01-15,atrophy,15 Jan 2022"),
        *("A,OS,2020-01-15,3,", "A,OS,2020-06-15,wet,", "A,OS,2021-01-15,wet,"),
    )
    clinic.index(diagnoses={"3": "iAMD"})
    assert clinic.rows("eye diagnosis") == ["OD iAMD", "OD GA", "OS nAMD"]
    visits = read_visits(clinic.table, TableParams())[:2]
    assert list(visits["fellow_eye"]) == [None, "nAMD"]
    assert years(visits, "t_death") == [2, 1]


def test_index_does_not_date_the_ga_of_an_eye_s_only_row(clinic):
    clinic.scan("A/OD/20200115", "B/OD/20200115")
    clinic.grade("patient,eye,conversion_date,diagnosis", "A,OD,,GA", "B,OD,,early")
    clinic.index()
    assert clinic.rows("diagnosis") == ["dry", "early AMD"]
