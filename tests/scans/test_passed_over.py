import os
import shutil
import sys

import pytest
from PIL import Image
from pydicom import uid

from amdprog.errors import InputError
from amdprog.scans.read import Survey, find_scans, read_header, read_scan, survey
from tests.scans import writers
from tests.scans.samples import sample_scan

SCAN = sample_scan()


def reasons(folder):
    return {entry.path.name: entry.reason for entry in survey(folder).passed_over}


@pytest.mark.parametrize("name", sorted(writers.WRITERS.keys() - {"img"}))
def test_a_scans_own_files_and_the_systems_need_no_line(tmp_path, name):
    path = writers.WRITERS[name](tmp_path / "visit", SCAN)
    detached = writers.write_metaimage(tmp_path / "z", SCAN, suffix=".mhd")
    for litter in ("Thumbs.db", ".DS_Store", "desktop.ini", "~$visits.xlsx"):
        (path.parent / litter).write_bytes(b"litter")
    found = survey(tmp_path)
    assert (found.scans, found.passed_over) == ([path, detached], [])


def test_every_other_file_is_named_or_counted(tmp_path):
    scan = writers.write_vol(tmp_path, SCAN)
    for name in ("a.zip", "b.OCT", "c.hdr", *(f"{number}.npy" for number in range(5))):
        (tmp_path / name).write_bytes(b"data")
    Image.new("RGB", (9, 9)).save(tmp_path / "colour.jpg")
    dataset = writers.dicom_dataset(SCAN, range(11))
    dataset.SOPClassUID = uid.OphthalmicPhotography8BitImageStorage
    writers.save_dicom(tmp_path / "IM1", dataset)
    dataset.update({"SOPClassUID": uid.RawDataStorage, "Manufacturer": "Carl Zeiss Meditec"})
    writers.save_dicom(tmp_path / "raw.dcm", dataset)

    found = survey(tmp_path)
    assert found.scans == find_scans(tmp_path) == [scan]
    assert sum(entry.count for entry in found.passed_over) == 11
    assert str(found.passed_over[0]).endswith(" and 4 more like it: not in a known scan format.")
    words = {"a.zip": "archive", "IM1": "fundus", "raw.dcm": "Zeiss", "colour.jpg": "picture"}
    assert all(word in reasons(tmp_path)[name] for name, word in words.items())


@pytest.mark.parametrize(
    ("writer", "name"), [("vol", "P1_Angio"), ("nifti", "P1_flow"), ("folder", "OCTA")]
)
def test_angiography_is_known_by_its_name(tmp_path, writer, name):
    flow = writers.WRITERS[writer](tmp_path, SCAN, name)
    scans = [writers.write_vol(tmp_path, SCAN, stem) for stem in ("Angio_study_1", "DiAngio")]
    assert find_scans(tmp_path) == scans
    (reason,) = reasons(tmp_path).values()
    assert "angiography" in reason
    with pytest.raises(InputError, match=r"angiography.*by its name"):
        read_scan(flow, spacing=SCAN.spacing)


@pytest.mark.parametrize(
    "tags", [{"SOPClassUID": "1.2.840.10008.5.1.4.1.1.77.1.5.8"}, {"SeriesDescription": "Flow 6x6"}]
)
def test_angiography_is_known_by_its_dicom_header(tmp_path, tags):
    dataset = writers.dicom_dataset(SCAN, range(11))
    dataset.SeriesDescription = "Angiography 6x6"
    structure = writers.save_dicom(tmp_path / "1.dcm", dataset)
    dataset.update(tags)
    flow = writers.save_dicom(tmp_path / "2.dcm", dataset)
    assert find_scans(tmp_path) == [structure]
    assert "angiography" in reasons(tmp_path)["2.dcm"]
    with pytest.raises(InputError, match="angiography"):
        read_scan(flow)


BINS = "$RECYCLE.BIN RECYCLER #recycle @Recycle #snapshot ~snapshot @Recently-Snapshot @eaDir"


@pytest.mark.parametrize("name", [*BINS.split(), ".Trash-1000", ".Trashes", "Network Trash Folder"])
def test_deleted_scans_and_snapshots_are_the_systems_own(tmp_path, name):
    live = writers.write_vol(tmp_path / "share/snapshots", SCAN)
    deleted = writers.write_vol(tmp_path / "share" / name / "p1", SCAN)
    assert survey(tmp_path) == Survey([live], [])
    assert find_scans(deleted.parents[1]) == [deleted]
    packed = shutil.make_archive(tmp_path / "a", "zip", tmp_path / "share")
    assert len(read_header(packed)) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux allows such names")
def test_a_name_that_is_not_utf8_is_read_and_can_be_printed(tmp_path):
    name = os.fsdecode("Männ".encode("latin-1"))
    sound = writers.write_vol(tmp_path, SCAN, name)
    for suffix in ("OCT", "e2e"):
        (tmp_path / f"{name}.{suffix}").write_bytes(b"data")
    assert read_scan(sound).eye == "OS"
    assert list(reasons(tmp_path)) == [r"M\xe4nn.OCT"]
    with pytest.raises(InputError, match=r"M\\xe4nn\.e2e: the file is damaged"):
        read_scan(tmp_path / f"{name}.e2e")
