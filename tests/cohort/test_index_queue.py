"""The graders' queue, read back beside the clinic's own grades."""

import datetime

import openpyxl
import pytest

from amdprog.cohort.checks import check_cohort
from amdprog.cohort.index import join
from amdprog.cohort.queue import COLUMNS, in_queue_order, key_of
from amdprog.cohort.visits import read_visits
from amdprog.errors import InputError
from amdprog.params import SplitParams, TableParams
from amdprog.scans.read import content_hash
from tests.cohort.clinic import PER_VISIT
from tests.cohort.sheets import write

DAYS = ONE, TWO, THREE = "2020-01-02", "2020-04-03", "2020-07-04"


def scan(clinic, *patients, days=DAYS):
    for patient in patients:
        clinic.scan(*(f"{patient}/OD/{day}" for day in days), scanner=f"of {patient}")


def row(patient, last="", conversion="", *, flagged="", key=""):
    return f"{patient},OD,{ONE},{flagged},{flagged and '3 4'},A note.,{last},{conversion},{key}"


def queue(clinic, *rows, name="queue.csv"):
    write(clinic.folder, ",".join(COLUMNS), *rows, name=name)


def key(clinic, patient, then_called=None):
    scan_hash = content_hash(clinic.folder / f"exports/{patient}/OD/{ONE}/v.nrrd")
    return key_of(ONE, scan_hash, then_called or patient)


def courses(clinic):
    found = {}
    for patient, _, grade in sorted(map(str.split, clinic.rows())):
        found[patient] = found.get(patient, "") + grade[0]
    return found


def warnings(clinic):
    report = check_cohort(clinic.table, TableParams(), SplitParams(), open_scans=False)
    return [note for note in report.notes if "flagged" in note]


def test_only_the_grader_s_dates_are_grades(clinic):
    scan(clinic, *"ABCDEFG")
    clinic.grade(PER_VISIT, f"A,OD,{ONE},iAMD", f"A,OD,{THREE},nAMD")
    queue(
        clinic,
        row("B", ONE, TWO, flagged=TWO),
        row("C", THREE, flagged=TWO),
        row("D", "", ONE, flagged=ONE),
        row("E", flagged=TWO),
        row("F"),
        row("G", THREE, "Cannot tell"),
    )
    assert join.AMBIGUOUS not in clinic.index().lists
    expected = {"A": "i-n", "B": "in-", "C": "iii", "D": "n--", "E": "---", "F": "---", "G": "---"}
    assert courses(clinic) == expected
    visits = read_visits(clinic.table, TableParams()).drop_duplicates("patient")
    assert list(visits["graded"]) == [True] * 4 + [False] * 3


def test_an_unreadable_scan_before_an_eye_s_first_wet_one_is_not_dry(clinic):
    scan(clinic, "A", "B")
    queue(clinic, f"A,OD,,{TWO},,,,{TWO},", row("B", "", TWO, flagged=TWO))
    clinic.index()
    assert courses(clinic) == {"A": "n--", "B": "in-"}


def test_an_untouched_queue_grades_nothing_even_without_its_last_graded(clinic):
    scan(clinic, "A")
    write(clinic.folder, "patient,eye,first_flagged,conversion_date", "A,OD,,", name="queue.csv")
    clinic.index()
    assert not read_visits(clinic.table, TableParams())["graded"].any()


def test_each_file_has_its_own_sheet_and_columns(clinic):
    scan(clinic, "A", "B")
    book = openpyxl.Workbook()
    book.active.title = "Eyes"
    for cells in (
        ["MRN", "Eye", "Graded", "Conversion date", "Smoker"],
        ["A", "R", "yes", datetime.date(2020, 7, 4), "no"],
        ["B", "R", "no", None, "yes"],
    ):
        book.active.append(cells)
    book.save(clinic.folder / "grades.xlsx")
    queue(clinic, row("B", ONE, TWO))
    clinic.index(keep=["smoker"], sheet="eyes", columns={"patient": "MRN"})
    assert clinic.rows("diagnosis graded conversion_date smoker")[2:5] == [
        f"nAMD yes {THREE} no",
        f"iAMD - {TWO} yes",
        f"nAMD - {TWO} yes",
    ]
    assert read_visits(clinic.table, TableParams())["graded"].all()
    with pytest.raises(InputError, match="has no sheet 'Eys'"):
        clinic.index(sheet="Eys", columns={"patient": "MRN"})
    with pytest.raises(InputError, match="has no column 'Wet'"):
        clinic.index(columns={"patient": "MRN", "diagnosis": "Wet"})


def test_files_that_disagree_are_both_named_and_neither_counts(clinic):
    scan(clinic, *"ABC")
    grades = f"A,OD,{TWO},nAMD", f"B,OD,{ONE},iAMD", f"C,OD,{TWO},nAMD"
    clinic.grade(PER_VISIT, *grades)
    clinic.index()
    queue(clinic, row("A", TWO, THREE), row("B", TWO, THREE), row("C", ONE, TWO))
    (line,) = clinic.index().lists[join.AMBIGUOUS]
    assert line.replace(f"{clinic.folder}/", "") == (
        f"A OD: grades.csv (row 2) has nAMD on {TWO}, but queue.csv (row 2) has iAMD on {TWO}"
    )
    assert courses(clinic) == {"A": "---", "B": "iin", "C": "in-"}

    queue(clinic, row("C", THREE))
    with pytest.raises(InputError, match=r"(?s)would be lost.*grades\.csv.*queue\.csv"):
        clinic.index()


def test_a_later_queue_grades_what_an_earlier_one_left_empty(clinic):
    scan(clinic, "A", "B")
    queue(clinic, row("A", THREE), row("B"), name="queue-1.csv")
    queue(clinic, row("B", ONE, TWO, flagged=TWO), name="queue-2.csv")
    clinic.index()
    assert courses(clinic) == {"A": "iii", "B": "in-"}


def test_the_key_finds_an_eye_whose_id_is_missing_or_spoilt(clinic):
    patients = "007", "7", "1-2", "1234567890123456", "Ö"
    scan(clinic, *patients)
    spoilt = "7", "", "02-Jan", "1.23457E+15", "Ã–"
    dates = [("2/1/2020", "3/4/2020"), ("4/7/2020", ""), ("", "2/1/2020"), ("3/4/2020", ""), ()]
    rows = [row(s, *d, key=key(clinic, p)) for s, d, p in zip(spoilt, dates, patients, strict=True)]
    queue(clinic, *rows, row("", key=key_of(ONE, "0" * 64, "7")))
    clinic.index()
    assert courses(clinic) == dict(zip(patients, ["in-", "iii", "n--", "ii-", "---"], strict=True))

    queue(clinic, *rows, row("", THREE, key=key_of(ONE, "0" * 64, "7")))
    with pytest.raises(InputError, match="row 7: no scan in this folder fits its key"):
        clinic.index()


def test_the_key_tells_copies_of_a_scan_apart_and_outlasts_a_new_id(clinic):
    clinic.scan(*(f"{patient}/OD/{ONE}" for patient in "AB"))
    scan(clinic, "C", days=[ONE])
    keys = key(clinic, "A"), key(clinic, "B"), key(clinic, "C", "old")
    queue(clinic, row("", key=keys[0]), row("", "", ONE, key=keys[1]), row("", ONE, key=keys[2]))
    clinic.index()
    assert courses(clinic) == {"A": "-", "B": "n", "C": "i"}


@pytest.mark.parametrize(
    ("is_graded", "listed", "warned"),
    [
        (lambda n, flagged: n < 20, lambda n, flagged: True, None),
        (lambda n, flagged: n < 20, lambda n, flagged: n < 20, None),
        (lambda n, flagged: flagged, lambda n, flagged: True, "only flagged eyes"),
        (lambda n, flagged: flagged, lambda n, flagged: flagged, "only flagged eyes"),
        (lambda n, flagged: flagged or n < 8, lambda n, flagged: True, "100% of the flagged"),
    ],
)
def test_check_notices_that_flagged_eyes_were_picked(clinic, is_graded, listed, warned):
    eyes = [(n, n % 4 == 0) for n in range(32)]
    scan(clinic, *(f"P{n}" for n, _ in eyes), days=[ONE])
    rows = [
        row(f"P{n}", ONE if is_graded(n, flagged) else "", flagged=TWO if flagged else "")
        for n, flagged in eyes
        if listed(n, flagged)
    ]
    queue(clinic, *rows)
    clinic.index()
    assert [warned in note for note in warnings(clinic)] == ([True] if warned else [])


def test_check_notices_it_also_when_the_dates_were_typed_elsewhere(clinic):
    rows = [f"P{n},OD,{ONE},{'nAMD' if n < 10 else ''}" for n in range(30)]
    write(clinic.folder, PER_VISIT, *rows)
    assert "10 of the 10 graded eyes converted" in warnings(clinic)[0]


def test_the_order_is_random_and_stays_as_patients_come_and_go():
    patients = [f"P{n:03}" for n in range(200)]
    order = in_queue_order(patients)
    assert sorted(order) == patients
    assert 35 < sum(patient < "P100" for patient in order[:100]) < 65
    assert in_queue_order(patients[::-3]) == [p for p in order if p in patients[::-3]]
