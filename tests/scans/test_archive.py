import shutil
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

from amdprog.errors import InputError
from amdprog.scans import archive
from amdprog.scans.read import read_header, read_scan, survey
from tests.scans import writers
from tests.scans.samples import sample_scan

SCAN = sample_scan()


@pytest.fixture(autouse=True)
def nothing_is_left_on_disk(tmp_path_factory, monkeypatch):
    scratch = tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    yield
    assert not any(scratch.iterdir())


def zipped(folder):
    return Path(shutil.make_archive(folder, "zip", folder))


def zip_of(path, files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as packed:
        for name, content in files.items():
            packed.writestr(name, content)
    return path


@pytest.mark.parametrize("name", sorted(writers.WRITERS.keys() - {"img"}))
def test_a_zip_reads_as_its_scan(tmp_path, name):
    plain = read_scan(writers.WRITERS[name](tmp_path / "a", SCAN), spacing=SCAN.spacing)
    scan = read_scan(zipped(tmp_path / "a"), spacing=SCAN.spacing)
    np.testing.assert_array_equal(scan.pixels, plain.pixels)
    assert (scan.spacing, scan.eye, scan.date) == (plain.spacing, plain.eye, plain.date)


def test_pictures_at_the_top_of_a_zip(tmp_path):
    path = zipped(writers.write_folder(tmp_path, SCAN))
    np.testing.assert_array_equal(read_scan(path, spacing=SCAN.spacing).pixels, SCAN.pixels)


def test_several_scans_are_series_and_a_damaged_one_spoils_no_other(tmp_path):
    writers.write_e2e(tmp_path / "a/left", SCAN)
    writers.write_nrrd(tmp_path / "a/right", sample_scan(eye="OD"))
    (tmp_path / "a/bad.vol").write_bytes(b"cut")
    path = zipped(tmp_path / "a")
    assert [one.series for one in read_header(path)] == [
        "bad.vol",
        "left/scan.e2e:1",
        "right/scan.nrrd",
    ]
    assert read_scan(path, series="right/scan.nrrd").eye == "OD"
    with pytest.raises(InputError, match=r"bad\.vol in it: the file is damaged"):
        read_scan(path, series="bad.vol")


def test_a_zip_is_listed_only_if_it_adds_a_scan(tmp_path):
    scan = writers.write_vol(tmp_path / "a", SCAN)
    packed = zipped(tmp_path / "a")
    zip_of(tmp_path / "letters.zip", {"letter.pdf": "text"})
    assert survey(tmp_path).scans == [scan]
    writers.write_vol(tmp_path / "a", sample_scan(eye="OD"))
    assert survey(tmp_path).scans == [scan, packed]


@pytest.mark.parametrize("name", ["../a.vol", "/a.vol", "C:a.vol", "b\\..\\..\\a.vol"])
def test_a_path_that_leads_out_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="leads out of the archive"):
        read_scan(zip_of(tmp_path / "a.zip", {name: "data"}))


@pytest.mark.parametrize("suffix", [".mhd", ".mha"])
def test_a_header_may_not_name_a_file_outside(tmp_path, suffix):
    header = writers.write_metaimage(tmp_path, SCAN, suffix=".mhd").read_text()
    files = {f"a{suffix}": header.replace("scan.raw", str(tmp_path / "scan.raw"))}
    with pytest.raises(InputError, match="not in the archive"):
        read_scan(zip_of(tmp_path / "a.zip", files))


def test_what_cannot_be_unpacked_safely_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "_RATIO_FROM_BYTES", 1000)
    with pytest.raises(InputError, match="over the size limit"):
        read_scan(zip_of(tmp_path / "a.zip", {"a.vol": bytes(10**6)}))
    with pytest.raises(InputError, match="usual method"):
        read_scan(zip_of(tmp_path / "b.zip", {"a.vol": "data"}, zipfile.ZIP_BZIP2))
    with pytest.raises(InputError, match="holds no scan"):
        read_scan(zip_of(tmp_path / "c.zip", {"a.zip": (tmp_path / "a.zip").read_bytes()}))


def test_a_zips_other_files_are_named_as_a_folders_are(tmp_path_factory, tmp_path):
    scan = writers.write_vol(tmp_path_factory.mktemp("plain"), SCAN).read_bytes()
    inner = zip_of(tmp_path / "inner.zip", {"2.vol": scan}).read_bytes()
    path = zip_of(tmp_path / "a.zip", {"1.vol": scan, "b/2.zip": inner, "3.OCT": "data"})
    (tmp_path / "1.vol").write_bytes(scan)
    zip_of(tmp_path / "zips.zip", {"2.zip": inner})
    inside = {
        path / "3.OCT": "not in a known scan format",
        path / "b/2.zip": "an archive, to be unpacked first",
    }
    assert {other.path: other.reason for other in survey(path).passed_over} == inside
    assert {other.path: other.reason for other in survey(tmp_path).passed_over} == inside | {
        tmp_path / "zips.zip": "an archive of other archives, to be unpacked first"
    }
    with pytest.raises(InputError, match="an archive, to be unpacked first"):
        read_scan(tmp_path / "zips.zip")
