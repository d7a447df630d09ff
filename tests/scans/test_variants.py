"""What anonymisers, other programs and whole exports do to vendors' files and to TIFFs."""

import struct

import nibabel
import numpy as np
import pytest
from PIL import Image

from amdprog.errors import InputError
from amdprog.scans.read import read_header, read_scan, survey
from tests.scans import writers
from tests.scans.samples import sample_scan, steps

SCAN = sample_scan()


@pytest.mark.parametrize("start", [5000, 10**8])
def test_an_anonymised_e2e_has_lost_only_its_patient(tmp_path, start):
    content = bytearray(writers.e2e_bytes(writers.e2e_records(SCAN, 1)))
    struct.pack_into("<I", content, 88 + 52 + 4, start)
    (tmp_path / "a.e2e").write_bytes(content)
    scan = read_scan(tmp_path / "a.e2e")
    np.testing.assert_array_equal(scan.pixels, SCAN.pixels)
    assert (scan.eye, scan.patient_id) == ("OS", None)


def test_an_e2e_names_the_eye_and_the_disc_in_other_records(tmp_path):
    records = []
    for series, structure in enumerate(("ONH", "Retina"), start=1):
        records += [record for record in writers.e2e_records(SCAN, series) if record[2] != 11]
        text = struct.pack("<2I256s", 1, 256, structure.encode("utf-16-le"))
        records += [(series, -1, 3, bytes(4) + b"L" + bytes(91)), (series, -1, 9005, text)]
    (path := tmp_path / "a.e2e").write_bytes(writers.e2e_bytes(records))
    assert [(one.eye, one.pattern) for one in read_header(path)] == [
        ("OS", "disc"),
        ("OS", "raster"),
    ]
    assert read_scan(path).pattern == "raster"


def test_an_xml_export_names_the_disc(tmp_path):
    path = writers.write_xml(tmp_path, SCAN)
    path.write_text(
        path.read_text().replace("<Series>", "<Series><ExaminedStructure>ONH</ExaminedStructure>")
    )
    assert read_header(path)[0].pattern == "disc"


def test_one_cirrus_acquisition_is_one_scan(tmp_path):
    stem = "P7_Macular Cube 200x200_3-24-2021_9-5-30_OD_sn4_cube_"
    raw, cube = tmp_path / f"{stem}raw.img", tmp_path / f"{stem}z.img"
    lines = tmp_path / "P7_HD 5 Line Raster_3-24-2021_9-8-1_OD_sn5_lineEnhanced.img"
    for path in (raw, cube, lines):
        with path.open("wb") as file:
            file.truncate(200 * 200 * 1024)
    found = survey(tmp_path)
    reasons = {entry.path: entry.reason for entry in found.passed_over}
    assert found.scans == [cube]
    assert "cube_z" in reasons[raw]
    assert "line scan" in reasons[lines]
    assert read_header(cube)[0].details() == ["09:05:30", "200 B-scans", "6.0 × 6.0 mm"]
    with pytest.raises(InputError, match="line scan"):
        read_scan(lines)
    cube.unlink()
    assert survey(tmp_path).scans == [raw]


def imagej_tiff(folder, description, x_um=11.5, y_um=3.9):
    first, *rest = map(Image.fromarray, SCAN.pixels)
    tags = {270: "ImageJ=1.54f\n" + description, 282: 1 / x_um, 283: 1 / y_um}
    first.save(folder / "a.tif", save_all=True, append_images=rest, tiffinfo=tags)
    return folder / "a.tif"


def test_imagejs_calibration_is_used_unless_its_pixels_are_square(tmp_path):
    description = "images=11\nslices=11\nunit=micron\nspacing=120.0\n"
    assert steps(read_scan(imagej_tiff(tmp_path, description))) == pytest.approx(steps(SCAN))
    with pytest.raises(InputError, match="Give the spacing"):
        read_scan(imagej_tiff(tmp_path, description, x_um=3.9))


@pytest.mark.parametrize(
    ("description", "cause"),
    [("channels=2\nslices=5\n", "hyperstack"), ("images=49\n", "only 11 of its 49")],
)
def test_imagej_stacks_that_are_not_one_whole_volume(tmp_path, description, cause):
    with pytest.raises(InputError, match=cause):
        read_scan(imagej_tiff(tmp_path, description), spacing=SCAN.spacing)


@pytest.mark.parametrize(
    ("description", "um_a_unit"),
    [
        ('<OME><Pixels PhysicalSizeX="11.5" PhysicalSizeY="3.9" PhysicalSizeZ="120"/></OME>', 1),
        ("ImageJ=1.54\nunit=cm\nspacing=1.2E-2\n", 1e4),
        ("ImageJ=1.54\nunit=inch\nspacing=0.00472441\n", 25_400),
    ],
)
def test_a_tiffs_spacing_is_read_in_any_unit(tmp_path, description, um_a_unit):
    path = imagej_tiff(tmp_path, description, 11.5 / um_a_unit, 3.9 / um_a_unit)
    assert steps(read_scan(path)) == pytest.approx(steps(SCAN), rel=1e-4)


def test_a_nifti_may_hold_its_spacing_in_the_matrix_alone(tmp_path):
    image = nibabel.Nifti1Image(SCAN.pixels.T, None)
    image.header.set_sform(np.diag([*writers.steps_mm(SCAN), 1]), "scanner")
    nibabel.save(image, tmp_path / "a.nii")
    assert steps(read_scan(tmp_path / "a.nii")) == pytest.approx(steps(SCAN))


def test_a_spacing_that_cannot_be_used_is_not_called_missing(tmp_path):
    np.savez(tmp_path / "a.npz", volume=SCAN.pixels, spacing=steps(SCAN))
    nibabel.save(nibabel.Nifti1Image(SCAN.pixels.T, np.diag([1, 1, 0.12, 1])), tmp_path / "a.nii")
    square = imagej_tiff(tmp_path, "ImageJ=1.54\nunit=um\n", x_um=3.9)
    causes = {"a.npz": "order or unit", "a.nii": "are 1, 1, 0.12", square.name: "3.9 µm wide"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"spacing cannot be told: .*{cause}"):
            read_scan(tmp_path / name)
