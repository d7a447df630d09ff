"""However a file lays out an eye, it reads as the same volume."""

import struct
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from amdprog.retina.layers import Layers
from amdprog.retina.layers_file import load_layers, save_layers
from amdprog.retina.lesions import Lesions
from amdprog.scans.read import read_scan
from amdprog.scans.scan import Spacing
from tests.scans import writers
from tests.scans.samples import patch, sample_scan, steps

SCAN = sample_scan()
FLIPS = list(product([False, True], repeat=2))


def acquired(vertical, backwards, mirrored):
    """The sample eye for the writers, which order the B-scans but not the A-scans."""
    scan = replace(SCAN, vertical=vertical, bscans_reversed=backwards, ascans_reversed=mirrored)

    def lay(array):
        return (array.T if vertical else array)[..., :: -1 if mirrored else 1].copy()

    return replace(
        scan,
        pixels=lay(scan.pixels),
        layers={name: lay(layer) for name, layer in scan.layers.items()},
        spacing=Spacing(3.9, 120, 11.5) if vertical else scan.spacing,
    )


def assert_is_the_sample(read, vertical):
    assert read.vertical == vertical == any("vertical" in note for note in read.notes)
    scan = read.as_horizontal()
    np.testing.assert_array_equal(scan.pixels, SCAN.pixels)
    assert steps(scan) == pytest.approx(steps(SCAN), rel=1e-4)
    for name, layer in scan.layers.items():
        np.testing.assert_array_equal(layer, SCAN.layers[name])


@pytest.mark.parametrize("name", ["vol", "e2e", "xml", "dicom"])
@pytest.mark.parametrize("vertical", [False, True])
@pytest.mark.parametrize("flips", FLIPS)
def test_the_lines_on_the_fundus_tell_the_orientation(tmp_path, name, vertical, flips):
    scan = acquired(vertical, *flips)
    path = writers.WRITERS[name](tmp_path, scan)
    if name == "vol":  # The product's writer knows only horizontal lines.
        _, depth, ascans = scan.pixels.shape
        for place, index in enumerate(writers.file_order(scan)):
            start = 2048 + 64 * 64 + place * (256 + 4 * ascans * (17 + depth))
            patch(path, start + 16, struct.pack("<4d", *writers.line_um(scan, index) / 1000 + 4))
    assert_is_the_sample(read_scan(path), vertical)


@pytest.mark.parametrize(("backwards", "downwards"), FLIPS)
def test_dicom_without_a_fundus_tells_it_in_the_patients_axes(tmp_path, backwards, downwards):
    scan = acquired(True, backwards, downwards)
    dataset = writers.dicom_dataset(scan, writers.file_order(scan))
    dataset.ImageOrientationPatient = [0, 0, -1 if downwards else 1, 0, 1, 0]
    for frame in dataset.PerFrameFunctionalGroupsSequence:
        del frame.OphthalmicFrameLocationSequence
        (place,) = frame.PlanePositionSequence
        place.ImagePositionPatient = list(place.ImagePositionPatient)[::-1]
    assert_is_the_sample(read_scan(writers.save_dicom(tmp_path / "a.dcm", dataset)), True)


def test_topcon_stores_the_superior_bscan_first(tmp_path):
    path = writers.write_fda(tmp_path, SCAN)
    first = path.read_bytes().index(b"@IMG_JPEG") + 13 + 25 + 4
    assert path.read_bytes()[first:].startswith(writers.jpeg2000(SCAN.pixels[-1]))
    assert_is_the_sample(read_scan(path), False)


def test_topcons_vertical_cube_is_read_with_a_warning_about_its_directions(tmp_path):
    path = writers.write_fda(tmp_path, writers.superior_first(acquired(True, False, False)))
    read = read_scan(patch(path, path.read_bytes().index(b"@IMG_JPEG") + 13, b"\x06"))
    assert_is_the_sample(read, True)
    assert "may be mirrored" in read.notes[0]


def test_a_layers_file_is_in_the_order_of_a_mirrored_scans_file(tmp_path):
    scan = replace(SCAN, bscans_reversed=True, ascans_reversed=True)
    ilm, path = SCAN.layers["ilm"], tmp_path / "layers.npz"
    ours = Layers(ilm, ilm + 9, ilm + 12), Lesions.none(scan.pixels.shape)
    save_layers(path, scan, *ours)
    with np.load(path) as saved:
        np.testing.assert_array_equal(saved["ilm"], ilm[::-1, ::-1])
    np.testing.assert_array_equal(load_layers(path, scan, *ours).surfaces["ilm"], ilm)
