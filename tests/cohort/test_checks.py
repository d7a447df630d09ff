import datetime
import re
import shutil
from dataclasses import replace

import pytest
from PIL import Image

from amdprog.cohort import scan_checks
from amdprog.cohort.checks import Summary, check_cohort, load_cohort
from amdprog.errors import InputError
from amdprog.params import SplitParams, TableParams
from amdprog.scans.write import write_nrrd, write_vol
from tests.cohort.sheets import HEADER, clinic_rows, small_scan, write_rows, write_scans
from tests.scans.writers import write_folder

SETTINGS = TableParams(), SplitParams(folds=2, min_pretrain_patients=3)


@pytest.fixture
def rows(tmp_path):
    write_scans(tmp_path, clinic_rows())
    return clinic_rows()


def assert_problems(report, *expected):
    assert len(report.problems) == len(expected), report.problems
    for problem, (row, words) in zip(report.problems, expected, strict=True):
        assert problem.row == row
        assert words in problem.message


def row_notes(report):
    return [note for note in report.notes if ": row" in note]


def test_a_sound_cohort(tmp_path, rows):
    rows[1][3] = ""
    rows.append(["P000", "OD", "2021-01-15", "gone.vol", "nAMD"])
    report = check_cohort(write_rows(tmp_path, rows), *SETTINGS)
    assert_problems(report)
    assert report.summary == Summary(11, 11, 22, 21, 4, 4, 3, 6.0, 3, 0)
    assert row_notes(report) == [
        "Left out, as after the eye's first nAMD visit or injection: row 24."
    ]


def test_every_problem_at_once(tmp_path, rows):
    (tmp_path / rows[0][3]).unlink()
    rows[2][2] = "2020-01-16"
    rows[8][1] = "OS"
    shutil.copy(tmp_path / rows[10][3], tmp_path / rows[12][3])
    rows[14][3] = rows[10][3]
    rows[15][2:4] = "soon", "nowhere.vol"
    path = write_rows(tmp_path, rows)
    assert_problems(
        check_cohort(path, *SETTINGS),
        (2, "no scan"),
        (4, "date is 2020-01-16, but the header"),
        (10, "eye is OS, but the header"),
        (14, "duplicate of the scan of row 12"),
        (16, "duplicate scan: row 12"),
        (17, "not a date"),
        (17, "no scan"),
    )
    assert_problems(
        check_cohort(path, *SETTINGS, open_scans=False), (16, "duplicate"), (17, "date")
    )
    with pytest.raises(InputError, match="7 problems"):
        load_cohort(path, *SETTINGS)


def test_scans_that_differ_in_one_pixel_are_no_duplicates(tmp_path, rows):
    for index in (0, 2):
        scan = small_scan(0)
        scan.pixels[-1, -1, -1] = index
        rows[index][3] = f"{index}.vol"
        write_vol(tmp_path / rows[index][3], scan)
    assert_problems(check_cohort(write_rows(tmp_path, rows), *SETTINGS))


def test_an_unusable_scan_is_reported_but_stops_nothing(tmp_path, rows):
    (tmp_path / rows[0][3]).write_bytes(b"")
    rows[1][3] = "circle.vol"
    write_vol(tmp_path / "circle.vol", small_scan(99, pattern="circle"))
    rows[2][3] = "images"
    (tmp_path / "images").mkdir()
    for index, bscan in enumerate(small_scan(98).pixels):
        Image.fromarray(bscan).save(tmp_path / f"images/{index}.png")
    path = write_rows(tmp_path, rows)
    assert_problems(check_cohort(path, *SETTINGS), (2, "empty"), (3, "circle"), (4, "spacing"))
    assert len(load_cohort(path, *SETTINGS)) == 22


def test_layers_and_spacing_cells(tmp_path, rows):
    rows[0] += ["gone.npz", ""]
    rows[1] += ["", "10"]
    path = write_rows(tmp_path, rows, HEADER + ",layers,axial_um")
    assert_problems(check_cohort(path, *SETTINGS), (2, "no layers file"), (3, "needs both"))


def test_a_mistyped_id_is_noticed_from_the_headers(tmp_path, rows):
    rows[9][0] = "P040"
    (note,) = row_notes(check_cohort(write_rows(tmp_path, rows), *SETTINGS))
    assert note.endswith("typing error in the patient: row 11.")


def test_shifted_dates_are_accepted_when_declared_and_an_odd_shift_is_noted(tmp_path):
    rows = [*clinic_rows(), ["P010", "OD", "2020-11-15", "scans/third.nrrd", ""]]
    write_scans(tmp_path, [[p, e, date.replace("-15", "-03"), s, d] for p, e, date, s, d in rows])
    rows[-1][2] = "2020-11-16"
    path, shifted = write_rows(tmp_path, rows), TableParams(shifted_dates=True)
    assert_problems(check_cohort(path, *SETTINGS), *((n, "shifted_dates") for n in range(2, 25)))
    report = check_cohort(path, shifted, SETTINGS[1])
    assert_problems(report)
    assert [note.rpartition(": ")[2] for note in row_notes(report)] == ["row 24."]
    rows[-1][1] = "OS"
    assert_problems(check_cohort(write_rows(tmp_path, rows), shifted, SETTINGS[1]), (24, "eye is"))


def test_shifted_dates_need_no_header_with_a_date(tmp_path):
    report = check_cohort(
        write_rows(tmp_path, clinic_rows()), TableParams(shifted_dates=True), SETTINGS[1]
    )
    assert (len(report.problems), row_notes(report)) == (22, [])


def test_events_are_counted_after_patients_are_set_aside(tmp_path):
    path = write_rows(tmp_path, clinic_rows(5, 12, 0))
    report = check_cohort(path, TableParams(), SplitParams(), open_scans=False)
    assert_problems(report)
    stop, aside, _ = report.notes
    assert "`dvc repro pretrain`" in stop
    assert "outside pretraining there are 4 and 9" in stop
    assert report.summary.set_aside_patients == 4
    assert "also takes 4 graded patients" in aside


@pytest.mark.parametrize("by", ["patient", "site"])
def test_an_archive_with_no_grades_can_only_be_pretrained_on(tmp_path, by):
    rows = [[*row, "AB"[number // 6]] for number, row in enumerate(clinic_rows(0, 0, 6))]
    path = write_rows(tmp_path, rows, HEADER + ",site")
    report = check_cohort(path, TableParams(), SplitParams(by=by), open_scans=False)
    assert_problems(report)
    (note,) = report.notes
    assert "`train-ttc` will stop with too few events: no eye" in note


def test_a_finished_encoder_needs_no_patient_set_aside(tmp_path):
    path = write_rows(tmp_path, clinic_rows(5, 5, 0))
    report = check_cohort(path, *SETTINGS, open_scans=False, pretrains=False)
    assert_problems(report)
    assert report.summary.pretraining_patients == 0


@pytest.mark.parametrize(("converters", "warned"), [(12, True), (140, False)])
def test_too_few_conversions_are_warned_of_with_the_number_needed(tmp_path, converters, warned):
    path = write_rows(tmp_path, clinic_rows(converters, 3 * converters))
    notes = check_cohort(path, *SETTINGS, open_scans=False).notes
    # With six months of follow-up, the precision of the overall risk decides: about 520 eyes.
    assert any(re.search("at least 13[01] conversions in 52", note) for note in notes) == warned
    assert any("too few conversions" in note for note in notes) == warned


def test_too_little_to_pretrain_on(tmp_path):
    path = write_rows(tmp_path, clinic_rows(5, 5, 0))
    assert_problems(check_cohort(path, *SETTINGS, open_scans=False), (None, "split.set_aside"))
    path = write_rows(tmp_path, clinic_rows(), HEADER.replace("scan", "file"))
    assert_problems(check_cohort(path, *SETTINGS), (None, "no visit has a scan"))


def test_an_unknown_date_order_is_one_problem(tmp_path):
    rows = [[p, e, f"03/0{date[6]}/2020", s, d] for p, e, date, s, d in clinic_rows()]
    report = check_cohort(write_rows(tmp_path, rows), *SETTINGS, open_scans=False)
    assert_problems(report, (2, "date_order"))


def test_a_copied_folder_is_a_duplicate_whatever_else_lies_in_it(tmp_path, rows):
    for index in (0, 2):
        rows[index][3] = write_folder(tmp_path, small_scan(98), f"copy {index}").name
    (tmp_path / "copy 2/Thumbs.db").write_bytes(bytes(100_000))
    spaced = [[*row, "10", "44", "250"] for row in rows]
    path = write_rows(tmp_path, spaced, f"{HEADER},axial_um,lateral_um,bscan_um")
    assert_problems(check_cohort(path, *SETTINGS), (4, "duplicate of the scan of row 2"))


def test_a_cohort_with_too_few_scans_of_conversion_is_told_so(tmp_path):
    def warned(rows):
        report = check_cohort(write_rows(tmp_path, rows), *SETTINGS, open_scans=False)
        return any("`already_converted` will be null" in note for note in report.notes)

    rows = clinic_rows(converters=10)
    assert not warned(rows)
    for row in rows[1:12:2]:  # Four are left, whoever is set aside.
        row[3] = ""
    assert warned(rows)


def test_every_moved_conversion_is_listed(tmp_path):
    rows = [[*row[:4], "2020-07-17", "yes"] for row in clinic_rows(12, 0, 0)]
    path = write_rows(tmp_path, rows, "patient,eye,date,scan,conversion_date,graded")
    (note,) = row_notes(check_cohort(path, *SETTINGS, open_scans=False))
    assert note.startswith("Taken as the conversion visit, as it is within 7 days")
    assert note.endswith(f"rows {', '.join(map(str, range(3, 26, 2)))}.")


def with_header_ids(folder, rows, ids):
    for index, patient_id in ids.items():
        write_nrrd(folder / rows[index][3], small_scan(index, patient_id=patient_id))
    return check_cohort(write_rows(folder, rows, HEADER + ",same_person"), *SETTINGS)


def test_two_header_ids_are_two_people_unless_the_table_says_otherwise(tmp_path, rows):
    assert_problems(with_header_ids(tmp_path, rows, {1: "p-0"}))
    assert_problems(with_header_ids(tmp_path, rows, {1: "X9"}), (3, "another patient ID"))
    rows[0].append("yes")
    assert_problems(with_header_ids(tmp_path, rows, {}))


def test_header_ids_that_name_nobody_are_no_problem(tmp_path, rows):
    assert_problems(with_header_ids(tmp_path, rows, dict.fromkeys((1, 3, 5), "anonymous")))
    report = with_header_ids(tmp_path, rows, {n: f"export {n}" for n in range(len(rows))})
    assert_problems(report)
    assert "Each visit has its own patient ID" in report.notes[0]


@pytest.mark.parametrize(("day", "problems"), [(14, 0), (16, 0), (17, 1)])
def test_a_date_in_utc_may_be_one_day_off(tmp_path, rows, monkeypatch, day, problems):
    def in_utc(path, series, read=scan_checks.read_header):
        return [replace(header, date_is_utc=True) for header in read(path, series=series)]

    monkeypatch.setattr(scan_checks, "read_header", in_utc)
    write_nrrd(tmp_path / rows[0][3], small_scan(0, date=datetime.date(2020, 1, day)))
    assert len(check_cohort(write_rows(tmp_path, rows), *SETTINGS).problems) == problems


def test_other_visits_near_a_conversion_are_listed(tmp_path, rows):
    rows += [["P000", "OD", "2020-07-13", "", "iAMD"], ["P001", "OD", "2020-07-13", "", ""]]
    left_out, kept = row_notes(check_cohort(write_rows(tmp_path, rows), *SETTINGS))
    assert (left_out[:27], left_out[-7:]) == ("Left out, as a second visit", "row 25.")
    assert (kept[:15], kept[-7:]) == ("Check the grade", "row 24.")


def test_one_kind_of_problem_is_one_line(tmp_path):
    rows = clinic_rows()
    rows[8][4], rows[10][4], rows[12][4], rows[5][3] = "?", "it's dry", "?", ""
    with pytest.raises(InputError, match="24 problems") as refusal:
        load_cohort(write_rows(tmp_path, rows), *SETTINGS)
    _, scans, grades = str(refusal.value).splitlines()
    assert scans.startswith("  row 2: no scan")
    assert scans.endswith("The same in 20 more rows: 3-6, 8-23.")
    assert grades.endswith('Other rows have "it\'s dry". The same in 2 more rows: 12, 14.')


@pytest.mark.parametrize(
    ("cell", "problems"),
    [
        ("2020-01-14T23:00:00.000Z", 0),
        ("2020-01-16 02:00:00 UTC", 0),
        ("2020-01-14T18:00-05:00", 0),
        ("2020-01-13T23:00:00Z", 1),
        ("2020-01-14T23:00:00", 1),
    ],
)
def test_a_timestamp_with_a_zone_may_be_one_day_off(tmp_path, rows, cell, problems):
    rows[0][2] = cell
    assert len(check_cohort(write_rows(tmp_path, rows), *SETTINGS).problems) == problems
