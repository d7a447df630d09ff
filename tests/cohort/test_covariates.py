import pandas as pd
import pytest

from amdprog.cohort.checks import check_cohort
from amdprog.cohort.visits import read_listed_scans
from amdprog.errors import InputError
from amdprog.params import SplitParams, TableParams
from amdprog.tables import read_table, write_table
from tests.cohort.sheets import write


def sheet(folder, title, *cells):
    rows = [f"A;OD;{2010 + n}-01-15;{n}.vol;iAMD;{cell}" for n, cell in enumerate(cells)]
    return write(folder, f"patient;eye;date;scan;diagnosis;{title}", *rows)


def checked(path, *names, **settings):
    table = TableParams(**settings)
    return check_cohort(path, table, SplitParams(), covariates=names, open_scans=False)


@pytest.mark.parametrize(
    ("title", "cells", "expected"),
    [
        ("BMI", ["", "24,5", "1,250", "-3", "unknown"], [None, "24.5", "1.25", "-3", "-3"]),
        ("Smoker", ["n/a", "Y", "FALSE", "1"], [None, "yes", "no", "yes"]),
        ("Smoking status", ["Ex  Smoker", "None", "N", "0"], ["ex smoker", "none", "no", "0"]),
        ("Risk alleles", ["0", "1.0", "1"], ["0", "1", "1"]),
        ("Age", ["", "70,5", ""], [None, "70.5", "71.5"]),
        ("Gender", ["", "unknown", "female"], ["F", "F", "F"]),
    ],
)
def test_a_covariate_is_the_same_text_everywhere(tmp_path, title, cells, expected):
    path, name = sheet(tmp_path, title, *cells), title.upper()
    visits, column = checked(path, name).visits, f"covariate:{name}"
    assert list(visits[column]) == expected
    assert list(read_listed_scans(path, TableParams(), [name])[column]) == expected
    write_table(tmp_path / "saved.csv", visits)
    assert list(read_table(tmp_path / "saved.csv")[column].dropna()) == list(filter(None, expected))


def test_a_covariate_may_be_mapped_and_is_needed_only_for_training(tmp_path):
    path = sheet(tmp_path, "Raucher", "yes")
    for name in ("smoking", "raucher"):
        visits = checked(path, name, columns={"smoking": "Raucher"}).visits
        assert list(visits[f"covariate:{name}"]) == ["yes"]
    with pytest.raises(InputError, match="has no column 'bmi'"):
        checked(path, "bmi")
    assert "covariate:bmi" not in read_listed_scans(path, TableParams(), ["bmi"])


def test_a_word_among_numbers_and_free_text_are_problems(tmp_path):
    report = checked(sheet(tmp_path, "letters", "70", ">85", "64"), "letters")
    assert [str(p)[:36] for p in report.problems if p.row] == [
        "row 3: letters '>85' is not a number"
    ]
    rows = [f"P{n},OD,2020-01-15,iAMD,seen by doctor {n}" for n in range(30)]
    report = checked(write(tmp_path, "patient,eye,date,diagnosis,remark", *rows), "remark")
    assert any("free text" in problem.message for problem in report.problems)


@pytest.mark.parametrize(
    ("name", "cell", "cause"),
    [
        *((name, "a", "identifies") for name in ("site", "Surname", "DOB", "Hospital no")),
        *((name, "", "outcome") for name in ("conversion_date", "Months to nAMD", "death_date")),
        ("Cataract surgery", "14.03.2019", "dates"),
        ("layers", "", "not a clinical fact"),
    ],
)
def test_some_columns_are_no_covariates(tmp_path, name, cell, cause):
    with pytest.raises(InputError, match=f"cannot be a covariate, as .*{cause}"):
        checked(sheet(tmp_path, name, cell), name)


def test_a_mapping_hides_no_outcome(tmp_path):
    with pytest.raises(InputError, match="gives the outcome away"):
        checked(sheet(tmp_path, "Beginn", ""), "Beginn", columns={"first_injection": "Beginn"})


HEADER = "patient,eye,date,scan,diagnosis,conversion_date,first_injection,letters"
RIGHT = [f"A,OD,{year}-06-01,{year}.vol,iAMD,,,{year}" for year in range(2015, 2019)]


@pytest.mark.parametrize(
    ("left", "expected"),
    [
        (["2016-06-01,,iAMD,,", "2017-06-02,,nAMD,,"], [None, "dry", "dry", "nAMD"]),
        (["2015-01-01,,iAMD,2017-01-01,"], ["dry", "dry", "nAMD", "nAMD"]),
        (["2015-01-01,,,2017-01-01,"], [None, None, "nAMD", "nAMD"]),
        (["2018-01-01,,nAMD,,2016-01-01"], [None, "nAMD", "nAMD", "nAMD"]),
        (["2015-01-01,,,,"], [None] * 4),
    ],
)
def test_the_fellow_eye_is_as_it_was_known_on_the_day(tmp_path, left, expected):
    path = write(tmp_path, HEADER, *RIGHT, *(f"A,OS,{row}," for row in left))
    visits = checked(path).visits
    assert list(visits.loc[visits["eye"] == "OD", "fellow_eye"]) == expected
    assert list(read_listed_scans(path, TableParams())["fellow_eye"]) == expected


def test_an_unreadable_grade_of_the_fellow_eye_is_a_problem_of_this_one(tmp_path):
    path = write(tmp_path, HEADER, *RIGHT, "A,OS,2015-01-01,,iAMD,,,", "A,OS,2015-03-01,,wet?,,,")
    problems = read_listed_scans(path, TableParams())["problem"]
    assert problems.str.startswith("row 7: diagnosis 'wet?'").all()


def test_later_rows_change_no_input_of_a_visit(tmp_path):
    early = ["A,OD,2014-01-01,a.vol,iAMD,,,", "A,OS,2014-01-01,b.vol,,,,"]
    late = [*RIGHT, "A,OS,2014-01-02,,nAMD,2014-01-02,2014-01-03,55"]
    inputs = [
        read_listed_scans(write(tmp_path, HEADER, *rows), TableParams(), ["letters"])[:2]
        for rows in (early, early + late)
    ]
    pd.testing.assert_frame_equal(*(rows.filter(regex="fellow|covariate") for rows in inputs))


@pytest.mark.parametrize(
    ("column", "later"),
    [
        ("graded", ",yes"),
        ("graded", "2021-06-01,"),
        ("last_graded", ",2022-01-01"),
        ("last_graded", "2021-06-01,"),
    ],
)
def test_a_dry_fellow_eye_is_dry_whether_or_not_it_converts_later(tmp_path, column, later):
    header = f"patient,eye,date,scan,conversion_date,{column}"
    path = write(tmp_path, header, "A,OD,2020-01-02,a.vol,,", f"A,OS,2020-01-02,b.vol,{later}")
    assert list(read_listed_scans(path, TableParams())["fellow_eye"]) == ["dry", None]


@pytest.mark.parametrize(
    ("cell", "other_eye", "level"),
    [
        *((cell, "", "nAMD") for cell in ("nAMD", "NAMD", "Wet AMD")),
        *((cell, "", "dry") for cell in ("Dry", "iAMD", "no AMD")),
        ("geographic atrophy", "iAMD", "GA"),
        ("", "nAMD", "nAMD"),
        ("dry", "nAMD", "nAMD"),
        ("Y", "nAMD", "yes"),
    ],
)
def test_a_typed_fellow_eye_has_the_levels_of_a_derived_one(tmp_path, cell, other_eye, level):
    lines = f"A,OD,2020-01-02,a.vol,iAMD,{cell}", f"A,OS,2018-05-01,,{other_eye},"
    path = write(tmp_path, "patient,eye,date,scan,diagnosis,Fellow eye", *lines)
    listed = read_listed_scans(path, TableParams(), ["fellow_eye"])
    assert list(listed["covariate:fellow_eye"]) == [level]


BMI = [22 + n % 11 + 0.4 for n in range(20)]
PACK_YEARS = list(range(0, 60, 3))
SPHERE = [n / 4 for n in range(-10, 14, 3)] * 2


@pytest.mark.parametrize(
    ("others", "codes", "honest"),
    [
        (BMI, [999, -99, -9, -1, 9999, 888, 99, "999,0", 999.9, 998], [45, 16]),
        (BMI[:2], [999, -99], [9, 77]),
        (PACK_YEARS, [-1, -9, 999], [9, 77, 99]),
        (SPHERE, [-99, 99], [-1, -7]),
        ([0, 1, 2] * 4, [9, -9, 99], [3]),
        (list(range(60, 86)), [999], [88, 99]),
        (list(range(100, 1500, 100)), [9999, -99], [999, 888, 99]),
        (["never", "former"] * 3, [999, -9], ["current"]),
    ],
)
def test_a_code_for_missing_is_a_problem_and_an_honest_value_is_not(
    tmp_path, others, codes, honest
):
    values = [*codes, *honest, *others]
    rows = [f"P{n};OD;2020-01-15;{n}.vol;iAMD;{value}" for n, value in enumerate(values)]
    path = write(tmp_path, "patient;eye;date;scan;diagnosis;score", *rows)
    problems = [p.row for p in checked(path, "score").problems if "missing value" in p.message]
    assert problems == list(range(2, 2 + len(codes)))
    listed = read_listed_scans(path, TableParams(), ["score"])
    assert list(listed.loc[listed["problem"].notna(), "row"]) == problems
