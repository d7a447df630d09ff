import re
import shutil
from pathlib import Path

import pytest

from amdprog.cohort import index
from amdprog.cohort.index import update
from amdprog.errors import InputError
from tests.cohort.clinic import PER_VISIT, Clinic

GRADES = [
    PER_VISIT + ",va",
    "7,OD,2020-01-03,iAMD,0.50",
    "7,OD,2020-04-03,iAMD,",
    "7,OD,2020-07-03,iAMD,",
    "8,OD,2020-01-03,iAMD,",
    "8,OD,2020-07-03,nAMD,",
]


@pytest.fixture
def clinic(clinic):
    clinic.scan("007/OD/20200102", "007/OD/20200702", "008/OD/20200102", "008/OD/20200702")
    clinic.grade(*GRADES)
    clinic.index(keep=["VA"])
    return clinic


def files(clinic):
    return {path: path.read_bytes() for path in clinic.folder.glob("*.*")}


def test_a_second_run_changes_nothing(clinic):
    before = files(clinic)
    clinic.index()
    assert files(clinic) == before


def test_new_scans_and_grades_come_in_and_edits_stay(clinic):
    clinic.edit(
        (",va\n", ",va,My note\n"),
        ("2020-04-03,\n", "2020-04-03,,'=blurred\n"),
        ("008/OD/20200702/v.nrrd,nAMD", "008/OD/20200702/v.nrrd,"),
    )
    clinic.delete("008,OD,2020-01-02")
    clinic.scan("007/OD/20200401", "007/OD/20201001")
    clinic.grade(*GRADES[:3], "7,OD,2020-07-03,nAMD,", *GRADES[4:], "7,OD,2020-10-02,nAMD,")
    assert len(clinic.index().lists[update.CHANGED]) == 2
    for _ in range(2):
        assert clinic.rows() == [
            "007 2020-01-02 iAMD",
            "007 2020-04-01 iAMD",
            "007 2020-07-02 nAMD",
            "008 2020-07-02 -",
            "007 2020-10-01 nAMD",
        ]
        assert re.search(
            r"(?s),My note\n.*20200401/v.nrrd[^\n]*,'=blurred\n", clinic.table.read_text()
        )
        assert clinic.index().lists[update.DELETED] == ["008 OD 2020-01-02"]


@pytest.mark.parametrize("spelling", [r"\3.\2.\1", r"\2/\3/\1"])
def test_what_excel_respells_is_no_edit(clinic, spelling):
    expected = [*clinic.rows(), "007 2020-09-10 nAMD"]
    text = "sep=;\n" + clinic.table.read_text() + "007,OD,2020-09-10,,nAMD,,,\n"
    text = re.sub(r"(?m)^00", "", re.sub(r"(\d{4})-(\d\d)-(\d\d)", spelling, text))
    clinic.table.write_text(text.replace(",", ";").replace("0.50", "0,5"), encoding="utf-8-sig")
    clinic.grade(GRADES[0], "7,OD,2020-01-03,iAMD,0.63", *GRADES[2:])
    assert update.DELETED not in clinic.index().lists
    assert (clinic.rows(), clinic.rows("va")[0]) == (expected, "0.63")


def test_grades_follow_a_corrected_row(clinic):
    clinic.edit(("007,OD,2020-07-02", "007,OD,2020-08-02"))
    for _ in range(2):
        clinic.index()
        assert {"007 2020-08-02 -", "007 2020-07-03 iAMD"} < set(clinic.rows())


def test_a_patient_with_a_new_id_keeps_their_grades(clinic):
    clinic.edit(("\n007,", "\nA7,"))
    before = clinic.rows()
    for _ in range(2):
        clinic.index()
        assert clinic.rows() == before


def test_keys_that_were_filled_in_by_hand_are_joined(tmp_path, clinic):
    for path in files(clinic):
        path.unlink()
    clinic.index(pattern=None)
    clinic.edit((",,,exports/008/OD/20200702", "8,R,2020-07-02,exports/008/OD/20200702"))
    clinic.grade(*GRADES)
    clinic.index(pattern=None)
    assert clinic.rows()[3:] == ["8 2020-07-02 nAMD", "8 2020-01-03 iAMD"]


def test_a_withdrawn_grade_goes_but_a_vanished_scan_s_row_stays(clinic):
    shutil.rmtree(clinic.folder / "exports/008")
    clinic.grade(*GRADES[:2], *GRADES[3:])
    before = clinic.rows("scan diagnosis")
    lists = clinic.index().lists
    assert clinic.rows("scan diagnosis") == [row for row in before if row != "- iAMD"]
    assert (len(lists[update.GONE]), len(lists[update.WITHDRAWN])) == (2, 1)


def test_without_its_record_a_table_s_filled_cells_all_stay(clinic):
    (clinic.folder / "visits.index.json").unlink()
    clinic.edit(("nAMD", "iAMD"), ("\n007,", "\n7,"))
    clinic.index()
    assert clinic.rows("patient diagnosis") == 3 * ["007 iAMD"] + 2 * ["008 iAMD"]


def test_a_run_that_fails_loses_nothing(clinic, monkeypatch):
    def refused(cause):
        before = files(clinic)
        with pytest.raises(InputError, match=cause):
            clinic.index()
        assert files(clinic) == before

    def locked(*_):
        raise PermissionError(13, "Permission denied")

    clinic.scan("007/OD/20201001")
    with monkeypatch.context() as patch:
        patch.setattr(index, "write_text", locked)
        with pytest.raises(InputError, match="cannot be written"):
            clinic.index()
    clinic.index()
    assert len(clinic.rows()) == 6
    clinic.grade(GRADES[0], "7,OD,2020-10-02,nAMD,")
    refused("5 of its 5 grades would be lost")
    clinic.table.write_text("patient,eye,date,scan\n1,OD,2020-01-01,other.vol\n")
    refused("not a table that index made")
    (clinic.folder / "visits.index.json").write_text('{"format": 2, "columns": [], "rows": []}')
    refused("not a record that this version")


@pytest.mark.parametrize("day", ["2020-10-01", "2020-10-05"])
@pytest.mark.parametrize("before", [[], ["iAMD"]], ids=["ungraded", "regraded"])
@pytest.mark.parametrize("file_stays", [True, False])
def test_a_deleted_row_takes_no_newer_grade_with_it(clinic, day, before, file_stays):
    clinic.scan("007/OD/20201001")
    clinic.grade(*GRADES, *(f"7,OD,{day},{grade}," for grade in before))
    clinic.index()
    clinic.delete("007,OD,2020-10-01")
    if not file_stays:
        shutil.rmtree(clinic.folder / "exports/007/OD/20201001")
    clinic.grade(*GRADES, f"7,OD,{day},nAMD,")
    for _ in range(3):
        assert update.LOST not in clinic.index().lists
        assert clinic.rows("patient date scan diagnosis")[5:] == [f"007 {day} - nAMD"]
    clinic.delete(f"007,OD,{day}")
    for _ in range(2):
        assert clinic.index().lists[update.LOST] == [f"007 OD: nAMD on {day}"]
        assert len(clinic.rows()) == 5


def test_a_table_of_0_3_0_keeps_its_cells_and_gets_no_more_addresses(tmp_path):
    clinic = Clinic(shutil.copytree(Path(__file__).parent / "released", tmp_path / "old"))
    clinic.scan(*(scan[8:-7] for scan in clinic.rows("scan") if scan != "-"), "009/OS/20210104")
    clinic.edit(("2020-07-03,0.25", "2020-07-03,0.32"))
    clinic.delete("009,OS,2020-01-02")
    before = clinic.table.read_text()
    with (clinic.folder / "grades.csv").open("a") as grades:
        grades.write("9,OS,2021-01-04,nAMD,0.63,ZZ3 3CC\n")
    for _ in range(2):
        notes = clinic.index().notes
        new = "009,OS,2021-01-04,exports/009/OS/20210104/v.nrrd,nAMD,,2021-01-04,0.63,\n"
        assert clinic.table.read_text() == before + new
        assert "ZZ" not in (clinic.folder / "visits.index.json").read_text()
        assert notes[1].endswith("may identify a patient: postcode.")
