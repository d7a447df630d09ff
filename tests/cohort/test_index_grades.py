import datetime

import openpyxl
import pytest

from amdprog.cohort.index import join
from amdprog.cohort.visits import read_visits
from amdprog.errors import InputError
from amdprog.params import TableParams
from tests.cohort.clinic import PER_VISIT
from tests.cohort.sheets import read

YEAR = "20200115", "20200415", "20200715", "20201015"


def test_each_scan_takes_the_nearest_grade_within_the_window(clinic):
    clinic.scan(*(f"007/OD/{day}" for day in YEAR))
    book = openpyxl.Workbook()
    for row in (
        ["Patient ID", "First name", "GD", "Eye", "Date", "Diagnosis", "Sphere"],
        [7, "secret", datetime.date(1941, 2, 3), "R", datetime.date(2020, 1, 22), "dry", -1.5],
        [7, "secret", datetime.date(1941, 2, 3), "R", datetime.date(2020, 4, 23), "dry"],
        [7, "secret", datetime.date(1941, 2, 3), "R", datetime.date(2020, 7, 12), "dry"],
        ["007", "secret", None, "R", datetime.date(2020, 7, 17), "wet"],
        [8, "secret", None, "R", datetime.date(2020, 7, 17), "wet"],
    ):
        book.active.append(row)
    book.save(clinic.folder / "grades.xlsx")
    report = clinic.index(keep=["Sphere"])
    assert clinic.rows("patient date diagnosis date_in_grades sphere") == [
        "007 2020-01-15 iAMD 2020-01-22 -1.5",
        "007 2020-04-15 - - -",
        "007 2020-04-23 iAMD 2020-04-23 -",
        "007 2020-07-12 iAMD 2020-07-12 -",
        "007 2020-07-15 nAMD 2020-07-17 -",
        "007 2020-10-15 - - -",
    ]
    assert report.notes[0].endswith("--keep: first_name, gd.")
    assert report.lists[join.UNGRADED] == ["007 OD: 2020-04-15, 2020-10-15"]
    assert report.lists[join.UNUSED] == ["8 OD: row 6"]
    assert len(report.lists[join.UNSCANNED]) == 2


def test_an_ambiguous_match_is_left_blank(clinic):
    clinic.scan(*(f"{patient}/OD/20200115" for patient in ("A", "B", "C", "007", "07")))
    clinic.grade(
        PER_VISIT,
        *("A,OD,2020-01-13,iAMD", "A,OD,2020-01-17,nAMD"),
        *("B,OD,2020-01-15,iAMD", "B,OD,2020-01-15,nAMD"),
        *("C,OD,2020-01-13,iAMD", "C,OD,2020-01-17,iAMD", "C,OD,2020-01-17,dry"),
        "7,OD,2020-01-15,nAMD",
    )
    assert len(clinic.index().lists[join.AMBIGUOUS]) == 3
    assert [row for row in clinic.rows() if "01-15" in row and "AMD" in row] == [
        "C 2020-01-15 iAMD"
    ]
    assert len(clinic.rows()) == 8


def test_an_id_that_was_saved_as_a_number_joins(clinic):
    clinic.scan(*(f"{patient}/OD/20200115" for patient in ("010", "007", "7")))
    clinic.grade(
        PER_VISIT, "10.0,OD,2020-01-15,iAMD", "007,OD,2020-01-15,nAMD", "7,OD,2020-01-15,iAMD"
    )
    clinic.index()
    assert clinic.rows("patient diagnosis") == ["007 nAMD", "010 iAMD", "7 iAMD"]


def test_a_row_for_each_eye(clinic):
    clinic.scan(*(f"{patient}/OD/{day}" for patient in "ABCDEF" for day in YEAR))
    clinic.grade(
        "patient,eye,Conversion date,Last visit,converted,sex",
        "A,OD,2020-07-18,2021-01-01,yes,F",
        "B,OD,,2020-06-01,no,M",
        "C,OD,2020-09-01,2020-04-14,yes,F",
        "D,OD,,,,F",
        "E,OD,,2020-10-15,yes,F",
        "F,OD,2019-01-01,,yes,F",
    )
    assert len(clinic.index().lists[join.AMBIGUOUS]) == 1
    grades = {}
    for patient, diagnosis in map(str.split, clinic.rows("patient diagnosis")):
        grades[patient] = grades.get(patient, "") + diagnosis[0]
    assert grades == {
        "A": "iin-",
        "B": "iii--",
        "C": "ii-n-",
        "D": "----",
        "E": "----",
        "F": "n----",
    }
    first = read_visits(clinic.table, TableParams()).drop_duplicates("patient").set_index("patient")
    assert list(first["graded"]) == [True, True, True, False, False, True]
    assert [first["t_plus"]["A"], first["t_minus"]["B"]] == pytest.approx([6, 4.5], abs=0.05)


def test_a_conversion_date_alone_and_a_wide_window(clinic):
    clinic.scan(*(f"{patient}/OD/{day}" for patient in "ABC" for day in YEAR[:2]))
    clinic.grade("patient,eye,conversion_date", "A,OD,2020-04-27", "B,OD,")
    assert "taken as iAMD in all its scans" in clinic.index(within=14).notes[0]
    visits = read_visits(clinic.table, TableParams())
    assert list(visits["diagnosis"].fillna("")) == ["iAMD", "nAMD", "iAMD", "iAMD", "", ""]


def test_a_graded_eye_s_newer_scans_are_not_graded(clinic):
    clinic.scan(*(f"A/OD/{day}" for day in YEAR[:2]))
    clinic.grade("patient,eye,date,conversion_date,graded", "A,OD,2020-01-16,,yes")
    clinic.index()
    assert list(read_visits(clinic.table, TableParams())["t_minus"] >= 0) == [True, False]


def test_a_grade_never_crosses_to_another_site(clinic):
    clinic.scan("north/1/OD/20200115", "south/2/OD/20200115")
    clinic.grade(PER_VISIT + ",site", "1,OD,2020-01-15,nAMD,South", "2,OD,2020-01-15,iAMD,South")
    clinic.index("{site}/{patient}/{eye}/{date}")
    assert clinic.rows("patient site diagnosis") == ["1 north -", "2 south iAMD"]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([PER_VISIT, "A,OD,03/04/2020,nAMD"], "--date-order"),
        ([PER_VISIT, "B,OD,2020-01-15,nAMD"], "no row has the patient and eye of a scan"),
        (["patient,eye,seen,diagnosis", "A,OD,2020-01-15,nAMD"], "no column for date"),
        (["patient,eye,date,dx", "A,OD,2020-01-15,nAMD"], "no column for diagnosis"),
        (["patient,eye,conversion_date", "A,OD,2099-12-31"], "placeholder"),
    ],
)
def test_grades_that_cannot_be_joined_are_refused(clinic, lines, cause):
    clinic.scan("A/OD/20200115")
    clinic.grade(*lines)
    with pytest.raises(InputError, match=cause):
        clinic.index()
    assert not clinic.table.exists()


def test_only_columns_that_are_read_or_asked_for_are_copied(clinic):
    clinic.scan("A/OD/20200115")
    clinic.grade(
        PER_VISIT + ",Gender,Smoker,Wohnort,Ref 2,Surname",
        "A,OD,2020-01-15,iAMD,F,yes,secret,secret,secret",
    )
    assert clinic.index().notes[0].endswith("--keep: smoker, wohnort, ref_2, surname.")
    for keep in (["smoker"], []):
        clinic.index(keep=keep)
        assert clinic.rows("sex smoker") == ["F yes"]
    assert not any("secret" in path.read_text() for path in clinic.folder.glob("visits.*"))
    for name, cause in (("Surname", "never stores"), ("BMI", "has no column 'BMI'")):
        with pytest.raises(InputError, match=cause):
            clinic.index(keep=[name])


@pytest.mark.parametrize(
    ("title", "undated", "dated", "never"),
    [
        ("Converted (Y/N)", "Y", "yes", "N"),
        ("Wet AMD", "x", "x", ""),
        ("Ereignis", "ja", "Ja", "nein"),
        ("Code", "2", "2", "1"),
        ("Censored", "0", "0", "1"),
        ("Course", "converted - date unknown", "converted", "stable"),
        ("Final", "CNV", "wet AMD", "dry"),
        ("Injections", "12", "7", "0"),
        ("Referred", "2020-05-01", "2020-04-16", ""),
    ],
)
def test_a_conversion_with_no_date_shows_in_any_column(clinic, title, undated, dated, never):
    clinic.scan(*(f"{patient}/OD/{YEAR[0]}" for patient in "ABC"))
    rows = f"A,OD,{undated},", f"B,OD,{dated},2020-04-15", f"C,OD,{never},"
    clinic.grade(f"patient,eye,{title},conversion_date", *rows)
    (doubt,) = clinic.index().lists[join.AMBIGUOUS]
    assert doubt.startswith("A OD: row 2 has")
    assert clinic.rows("patient diagnosis") == ["A -", "B iAMD", "B nAMD", "C iAMD"]

    header = f"patient,eye,{title},conversion_date,date,graded"
    with pytest.raises(InputError, match=r"(?s)1 problem.*row 2: has .*no conversion_date"):
        read(clinic.folder, header, *(f"{row},2020-01-15,yes" for row in rows))


def test_a_risk_factor_is_no_sign_of_a_conversion(clinic):
    clinic.scan("0/OD/20200115")
    rows = [
        f"{n},OD,{'2021-01-01' if n < 12 else ''},{int(n < 12 or n % 2)},{60 + n % 7},{n % 3}"
        for n in range(60)
    ]
    clinic.grade("patient,eye,conversion_date,drusen,letters,grader", *rows)
    assert join.AMBIGUOUS not in clinic.index().lists


@pytest.mark.parametrize(
    "lines",
    [
        ["conversion_date,first_injection", "A,OD,,", "A,OS,,2019-05-01"],
        ["date,graded,conversion_date", "A,OD,2020-01-15,yes,", "A,OS,2020-01-15,,2019-05-01"],
    ],
)
def test_a_fellow_eye_s_conversion_is_kept_in_whatever_column(clinic, lines):
    clinic.scan("A/OD/20200115")
    clinic.grade(f"patient,eye,{lines[0]}", *lines[1:])
    clinic.index()
    assert clinic.rows("eye date") == ["OD 2020-01-15", "OS 2019-05-01"]
    assert read_visits(clinic.table, TableParams()).loc[0, "fellow_eye"] == "nAMD"


def test_a_missing_measurement_is_no_sign_of_a_conversion(clinic):
    clinic.scan("A/OD/20200115")
    clinic.grade("patient,eye,conversion_date,bmi", "A,OD,,24", "B,OD,2021-01-01,31", "C,OD,,")
    assert join.AMBIGUOUS not in clinic.index().lists
