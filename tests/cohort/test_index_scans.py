import datetime
import os
import sys
from dataclasses import replace

import pytest

from amdprog.cohort.index import index_visits
from amdprog.cohort.index.pattern import PathPattern
from amdprog.errors import InputError
from amdprog.params import TableParams
from amdprog.scans.scan import Spacing
from amdprog.scans.write import write_nrrd
from tests.cohort.sheets import small_scan
from tests.scans.samples import sample_scan
from tests.scans.writers import write_vol


def test_every_file_is_listed_or_named_or_counted(tmp_path):
    for name in ("visit", "visit_Angio"):
        write_vol(tmp_path, sample_scan(), name)
    for name in ("a.rar", "cut.vol", "Thumbs.db", *(f"{number}.doc" for number in range(6))):
        (tmp_path / name).write_bytes(b"data")
    for _ in range(2):
        indexed = index_visits(tmp_path, tmp_path / "visits.csv", TableParams())
        assert ([row["scan"] for row in indexed.rows], indexed.report.left_out) == (
            ["visit.vol"],
            9,
        )
    starts = ("cut.vol: the file is", "0.doc and 5", "a.rar: an arch", "visit_Angio.vol: angio")
    for line, start in zip(indexed.report.skipped, starts, strict=True):
        assert line.startswith(str(tmp_path / start))


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        ("{patient}/{eye}/{date}", "007/OD/20180111/x/v.nrrd", "007 OD 2018-01-11"),
        ("{patient}_{eye}_{date}", "A_07_left_2018_01_11.nii.gz", "A_07 OS 2018-01-11"),
        (
            r"{site}\ID {patient}\*_{date}_{eye}.*",
            "B/id 7/a_b_20180111093000_R.e2e",
            "B 7 2018-01-11 OD",
        ),
        ("**/{patient}{eye}/*{date}*", "x/y/007OS/cube 31012018 (2).vol", "007 OS 2018-01-31"),
        ("{date:YYYY/MM/DD}/{patient}", "2018/1/11/007.vol", "2018-01-11 007"),
        ("{date:YYMMDD}", "180111.vol", "2018-01-11"),
        ("{date}", "11Jan2018.vol", "2018-01-11"),
        ("{date}", "11012018.vol", ""),
        ("{date}", "11-01-2018.vol", ""),
        ("{date}", "20181311.vol", ""),
        ("{date}", "18-01-11.vol", None),
        ("{date:YYYYMMDD}", "2018111.vol", None),
        ("{patient}/{eye}", "007/OU/v.vol", None),
        ("{site}_{patient}_{eye}", "St_Mary_7_OD.vol", "St Mary_7 OD | St_Mary 7 OD"),
        ("*_{date}*", "a_19410203_20180111.vol", "1941-02-03 | 2018-01-11"),
        ("*_{eye}_*", "a_R_L_R_b.vol", "OD | OS"),
        ("*_{eye}_*", "a_R_OD_b.vol", "OD"),
        ("*{date}*", "a_2018_01_11_0930.vol", "2018-01-11"),
    ],
)
def test_what_a_pattern_reads(tmp_path, pattern, path, expected):
    found = PathPattern(pattern).read([tmp_path / path], tmp_path, None).get(tmp_path / path)
    assert (found and " | ".join(" ".join(cells.values()) for cells in found)) == expected


@pytest.mark.parametrize(
    "pattern",
    ["x", "{patient", "{patient}*", "{site}{patient}", "{eye}/{eye}", "{dob}", "{date:YY}"],
)
def test_a_pattern_that_cannot_work_is_refused(pattern):
    with pytest.raises(InputError, match="--pattern"):
        PathPattern(pattern)


def test_a_header_that_contradicts_the_path_is_a_problem(clinic):
    day = datetime.date(2020, 1, 15)
    clinic.scan("007/OD/20200115", patient_id="7", eye="OD", date=day)
    clinic.scan("007/OD/20200116", date=day)
    clinic.scan("007/OS/20200115", eye="OD")
    clinic.scan("008/OD/20200115", patient_id="7")
    clinic.scan("test")
    report = clinic.index()
    assert (len(report.problems), len(report.skipped)) == (3, 1)
    assert clinic.rows() == ["007 2020-01-15 -"]
    assert len(clinic.index(shifted_dates=True).problems) == 2
    with pytest.raises(InputError, match=r"fits no scan's path.*007/OD/20200115/v\.nrrd"):
        clinic.index("exports/{patient}/{eye}/{date}")


@pytest.mark.parametrize("in_header", ["anonymous", "MRN{}"])
def test_folders_may_have_pseudonyms(clinic, in_header):
    for number in range(3):
        clinic.scan(f"P{number}/OD/20200115", patient_id=in_header.format(number))
    assert not clinic.index().problems
    assert clinic.rows("patient") == ["P0", "P1", "P2"]


def test_one_raster_of_a_day_is_chosen_and_the_choice_holds(clinic):
    def raster(name, bscans, field_mm):
        scan = small_scan(0)
        spacing = Spacing(10, 250, 1000 * field_mm / (5 * bscans - 1))
        scan = replace(scan, pixels=scan.pixels.repeat(bscans, axis=0), spacing=spacing)
        write_nrrd(clinic.folder / f"exports/7/OD/20200115/{name}.nrrd", scan)

    raster("dense strip", 8, 1.5)
    raster("cube", 4, 6)
    raster("wide", 3, 9)
    ((line,),) = clinic.index().lists.values()
    assert clinic.rows("scan") == ["exports/7/OD/20200115/cube.nrrd"]
    assert "wide.nrrd (15 B-scans" in line.partition("Not:")[2]
    clinic.edit(("cube", "wide"))
    for _ in range(2):
        clinic.index()
        assert clinic.rows("scan") == ["exports/7/OD/20200115/wide.nrrd"]


def test_a_path_that_fits_in_two_ways_is_skipped_unless_its_header_tells(clinic):
    clinic.scan("B_cube/OD/20200115", "A_1_cube/OD/20200115")
    clinic.scan("A_2_cube/OD/20200115", patient_id="A-2")
    (line,) = clinic.index("{patient}_*/{eye}/{date}").skipped
    assert "ambiguous, as it fits --pattern in two ways: the patient may be 'A' or 'A_1'" in line
    assert clinic.rows("patient") == ["A_2", "B"]


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems allow no such name")
def test_a_name_that_is_not_utf8_is_named_and_skipped(clinic):
    clinic.scan("A/OD/20200115", "B/OD/20200115")
    (clinic.folder / "exports/B").rename(clinic.folder / "exports" / os.fsdecode(b"M\xe4nn"))
    (line,) = clinic.index().skipped
    assert r"M\xe4nn/OD/20200115/v.nrrd: its name is not valid UTF-8" in line
    assert clinic.rows("patient") == ["A"]
