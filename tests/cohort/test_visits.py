import datetime
import re
import zipfile
from contextlib import suppress

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from amdprog.cohort.checks import check_cohort
from amdprog.cohort.sheet import MAX_TABLE_MB
from amdprog.cohort.visits import read_listed_scans, read_visits
from amdprog.errors import InputError
from amdprog.params import SplitParams, TableParams
from tests.cohort.sheets import HEADER, read, write

TIDY = """\
patient,eye,date,scan,diagnosis,age,site
007,OD,2020-01-15,scans/a.vol,iAMD,71.5,Zürich
007,OD,2020-07-03,scans/b.vol,nAMD,72,Zürich
012,OS,2019-03-04,scans/c.vol,,80.25,Leeds
"""
UNTIDY = {
    "semicolons and decimal commas": TIDY.replace(",", ";")
    .replace("1.5", "1,5")
    .replace(".25", ",25"),
    "tabs": TIDY.replace(",", "\t"),
    "padding": TIDY.replace(",", " , "),
    "title": "Visits, by date; draft 2\n\n" + TIDY,
    "separator line": "sep=,\n" + TIDY,
    "empty rows": TIDY.replace("\n", "\n,,,,,,\n\n"),
    "remark below": TIDY + "Exported on Monday\n",
    "repeated header": TIDY.replace("012", TIDY.splitlines()[0] + "\n012"),
    "windows": TIDY.replace("\n", "\r\n").replace("/", "\\"),
    "header case": TIDY.replace("patient,eye,date", "Patient ID,EYE,Visit date"),
    "words": TIDY.replace("OD", "Right").replace("OS", "l").replace("nAMD", "Wet AMD"),
    "cnv": TIDY.replace("nAMD", "CNV").replace("iAMD", "intermediate").replace(",,", ",n/a,"),
    "kept as text": TIDY.replace("007", "'007").replace("012", '"=""012"""'),
    "reversed": "\n".join([TIDY.splitlines()[0], *TIDY.splitlines()[:0:-1]]),
}


def content(path, **settings):
    return read_visits(path, TableParams(**settings)).drop(columns="row")


@pytest.fixture
def tidy(tmp_path):
    return content(write(tmp_path, TIDY, name="tidy.csv"))


def workbook(folder, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(folder / "visits.xlsx")
    return folder / "visits.xlsx"


def test_a_tidy_table(tmp_path, tidy):
    assert list(tidy["patient"]) == ["007", "007", "012"]
    assert list(tidy["graded"]) == [True, True, False]
    assert list(tidy["age"]) == [71.5, 72, 80.25]
    assert tidy.loc[1, "date"] == pd.Timestamp(2020, 7, 3)
    assert tidy.loc[0, "scan"] == str(tmp_path.resolve() / "scans/a.vol")
    assert tidy[["sex", "scanner", "axial_um", "layers", "series"]].isna().all(axis=None)


@pytest.mark.parametrize("text", UNTIDY.values(), ids=UNTIDY)
def test_untidy_text_gives_the_same_cohort(tmp_path, tidy, text):
    pd.testing.assert_frame_equal(content(write(tmp_path, text)), tidy)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(tmp_path, tidy, encoding):
    (tmp_path / "v.csv").write_bytes(TIDY.encode(encoding))
    pd.testing.assert_frame_equal(content(tmp_path / "v.csv"), tidy)


def test_a_workbook_with_a_cover_a_title_and_merged_cells(tmp_path, tidy):
    rows = [
        [],
        [None, "Visits"],
        [None, *TIDY.splitlines()[0].split(",")],
        [None, "007", "R", datetime.datetime(2020, 1, 15, 9), "scans/a.vol", "dry", 71.5, "Zürich"],
        [None, None, "R", datetime.date(2020, 7, 3), "scans/b.vol", "wet", 72, "Zürich"],
        [None, "012", "L", 43528, "scans/c.vol", None, "80,25", "Leeds"],
    ]
    path = workbook(tmp_path, cover=[["Read me"]], data=rows)
    book = openpyxl.load_workbook(path)
    book["data"].merge_cells("B4:B5")
    book.save(path)
    pd.testing.assert_frame_equal(content(path), tidy)
    assert list(read_visits(path, TableParams())["row"]) == [4, 5, 6]


def test_a_sheet_is_never_chosen_among_several(tmp_path):
    old, new = ([HEADER.split(","), [n, "OD", "2020-01-15"]] for n in (1, 2))
    path = workbook(tmp_path, old=old, new=new)
    with pytest.raises(InputError, match=r"several sheets.*'old', 'new'.*table\.sheet"):
        content(path)
    with pytest.raises(InputError, match="no sheet 'newer'"):
        content(path, sheet="newer")
    assert list(content(path, sheet="New")["patient"]) == ["2"]


@pytest.mark.parametrize("column", ["patient", "scan", "diagnosis", "first_injection", "site"])
def test_a_formula_error_is_no_blank_in_a_workbook_or_its_csv(tmp_path, column):
    good = {"patient": "A", "eye": "OD", "date": "2020-01-15", "diagnosis": "iAMD", "age": "#N/A"}
    row = good | {column: "#REF!"}
    as_csv = write(tmp_path, ",".join(row), ",".join(row.values()))
    for path in (workbook(tmp_path, data=[list(row), list(row.values())]), as_csv):
        with pytest.raises(InputError, match=f"{column} '#REF!' is a formula's error"):
            content(path)
    assert content(workbook(tmp_path, data=[list(good), list(good.values())]))["age"].isna().all()


def test_dates_that_excel_swapped_are_refused(tmp_path):
    swapped = [datetime.date(2020, day, 3) for day in range(4, 9)]
    left_as_text = [f"{day}/03/2020" for day in range(14, 19)]
    rows = [["A", "OD", date] for date in swapped + left_as_text]
    with pytest.raises(InputError, match="swapped day and month"):
        content(workbook(tmp_path, data=[HEADER.split(","), *rows]))


def test_a_mapped_column_displaces_one_with_our_name(tmp_path):
    lines = "MRN,Patient,Auge,date,diagnosis", "7,a name,R,2020-01-15,iAMD"
    visits = read(tmp_path, *lines, columns={"patient": "mrn", "eye": "Auge"})
    assert list(visits.loc[0, ["patient", "eye"]]) == ["7", "OD"]
    with pytest.raises(
        InputError, match=r"no column for eye.*'Auge'.*table\.columns.*--column eye"
    ):
        read(tmp_path, *lines)
    with pytest.raises(InputError, match="has no column 'Spritze'"):
        read(tmp_path, *lines, columns={"eye": "Auge", "first_injection": "Spritze"})
    with pytest.raises(InputError, match="cannot map 'MRN' to 'pateint'"):
        read(tmp_path, *lines, columns={"eye": "Auge", "pateint": "MRN"})


def test_every_bad_cell_is_listed_by_its_row(tmp_path):
    with pytest.raises(InputError) as refusal:
        read(
            tmp_path,
            "A title",
            HEADER + ",axial_um",
            'A,OU,2020-01-15,"two\nlines",iAMD,',
            "",
            "A,OD,2020-02-30,,late,",
            "#N/A,OD,2020-03-15,,,0.0039",
            "B,OD,2020-03-15,,,3,9",
            "1.23457E+11,OD,2020-03-15,,,",
            ",,,lonely.vol,,",
        )
    for expected in (
        "row 3: eye 'OU'",
        "row 5: date '2020-02-30'",
        "row 5: diagnosis 'late'",
        "row 6: patient is blank",
        "row 6: axial_um '0.0039' is not between",
        "row 7: has 7 cells",
        "row 8: patient '1.23457E+11' is a long ID",
        "row 9: eye is blank",
    ):
        assert expected in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("v.csv", b"", "is empty"),
        ("v.csv", HEADER.encode(), "no rows"),
        ("v.csv", bytes(range(128)), "not a text table"),
        ("v.xlsx", TIDY.encode(), "cannot be read as a workbook"),
        ("v.csv", TIDY.replace("scans/b", '"scans/b').encode(), "row 3 is not valid CSV"),
        ("v.csv", TIDY.replace("site", "Date").encode(), "two columns are named 'date'"),
        ("v.csv", TIDY.replace("diagnosis", "dx").encode(), "no column for diagnosis"),
    ],
)
def test_files_that_hold_no_table(tmp_path, name, data, cause):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match=f"(?s){name}.*{cause}"):
        content(tmp_path / name)


def test_a_missing_or_huge_file(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        content(tmp_path / "v.csv")
    with (tmp_path / "v.csv").open("wb") as file:
        file.truncate(MAX_TABLE_MB * 10**6 + 1)
    with pytest.raises(InputError, match="limit of 200 MB"):
        content(tmp_path / "v.csv")


def test_ids_that_differ_in_case_or_spaces_are_one_patient(tmp_path):
    ids = ["ab 1", "AB1", "ab 1", "007", "7", "NA"]
    path = write(tmp_path, HEADER, *(f"{id_},OD,2020-01-1{n},," for n, id_ in enumerate(ids)))
    report = check_cohort(path, TableParams(), SplitParams(), open_scans=False)
    assert set(report.visits["patient"]) == {"ab 1", "007", "7", "NA"}
    assert "only in letter case or spaces: row 3." in report.notes[0]
    assert "'007' and '7'" in report.notes[1]


@given(st.integers(0, len(TIDY)), st.integers(0, 30), st.binary(max_size=3))
def test_damage_gives_a_report_or_a_message(tmp_path_factory, start, length, junk):
    path = tmp_path_factory.getbasetemp() / "damaged.csv"
    path.write_bytes(TIDY.encode()[:start] + junk + TIDY.encode()[start + length :])
    with suppress(InputError):
        report = check_cohort(path, TableParams(), SplitParams(), open_scans=False)
        assert report.summary.visits <= 3
        assert report.visits[["patient", "eye", "date"]].notna().all(axis=None)


def test_listed_scans_need_no_grades_and_outlast_a_conversion(tmp_path):
    lines = [
        HEADER + ",axial_um,lateral_um",
        "007,OD,03/04/2020,a.vol,nAMD,3.9,11",
        "007,OU,14/04/2020,,,,",
        "007,R,05/06/2020,b.vol,late,,",
    ]
    listed = read_listed_scans(write(tmp_path, *lines), TableParams())
    assert list(listed["converted"]) == [True, True]
    assert list(listed["row"]) == [2, 4]
    assert list(listed["date"]) == [pd.Timestamp(2020, 4, 3), pd.Timestamp(2020, 6, 5)]
    assert list(listed.loc[0, ["scan", "axial_um"]]) == [str(tmp_path.resolve() / "a.vol"), 3.9]
    for rows, cause in (
        (["007,OD,03/04/2020,,,,", lines[3]], "row 2: date .* may be"),
        (["007,OD,2020-01-15,a.vol,,3.9,"], "row 2: spacing needs both"),
        ([lines[2]], "no row names a scan"),
    ):
        with pytest.raises(InputError, match=cause):
            read_listed_scans(write(tmp_path, lines[0], *rows), TableParams())


@pytest.mark.parametrize(("first", "last"), [('"', '"'), ('"wavy lines', 'reads at 14"')])
@pytest.mark.parametrize("place", [0, 2, 5])
@pytest.mark.parametrize("mark", ",\t")
def test_stray_quotation_marks_swallow_no_rows(tmp_path, first, last, place, mark):
    def table(*comments):
        rows = [HEADER.split(","), *(["A", "OD", f"202{n}-01-15", "", "iAMD"] for n in range(3))]
        for row, comment in zip(rows, ["comment", *comments], strict=True):
            row.insert(place, comment)
        return map(mark.join, rows)

    with pytest.raises(InputError, match=r"in row 2, the cell that starts with .* spans 3 rows"):
        read(tmp_path, *table(first, "", last))
    assert len(read(tmp_path, *table('"OD dry, stable\nOS, too"', "", '14" away'))) == 3


@pytest.mark.parametrize(
    ("stored", "converted"),
    [("><v />", None), ("><v>0</v>", None), ("><v>43840</v>", True), (' t="str"><v></v>', False)],
)
def test_a_formula_counts_only_with_its_result(tmp_path, stored, converted):
    header = ["patient", "eye", "date", "graded", "unused", "conversion_date"]
    path = workbook(tmp_path, cover=[["=1"]], data=[header, ["A", "OD", 43475, "yes", "=1", "=2"]])
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    attributes, result = stored.split(">", 1)
    with zipfile.ZipFile(path, "w") as archive:
        for name, xml in parts.items():
            cell = f'<c r="F2"{attributes}><f>2</f>{result}</c>'
            archive.writestr(name, re.sub('<c r="F2".*?</c>', cell, xml))
    if converted is None:
        with pytest.raises(InputError, match=r"(?s)1 problem.*row 2: conversion_date is a formula"):
            content(path)
    else:
        assert list(content(path)["t_plus"] < 13) == [converted]


def test_an_archive_with_no_grades_is_read_as_ungraded(tmp_path):
    visits = read(tmp_path, "patient,eye,date,scan,comment", "A,OD,2020-01-15,a.vol,blurred")
    assert list(visits["graded"]) == [False]
