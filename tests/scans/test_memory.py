from dataclasses import replace

import numpy as np
import pytest

from amdprog.errors import InputError
from amdprog.scans.memory import scan_from
from amdprog.scans.read import as_spacing, find_scans, read_header, read_scan, survey
from amdprog.scans.scan import Spacing
from tests.scans import writers
from tests.scans.samples import sample_scan, steps

SCAN = sample_scan()


@pytest.mark.parametrize("kind", [tuple, list, np.array])
def test_strings_and_plain_numbers_are_taken(tmp_path, kind):
    path = writers.write_tiff(tmp_path, SCAN)
    scan = read_scan(str(path), spacing=kind(steps(SCAN)), eye="os")
    assert (scan.spacing, scan.eye) == (SCAN.spacing, "OS")
    assert read_header(str(path))[0].bscans == 11
    assert find_scans(str(tmp_path)) == survey(str(tmp_path)).scans == [path]


def test_a_single_bscan_needs_two_steps():
    assert as_spacing((3.9, 11)) == as_spacing([3.9, 11, None]) == Spacing(3.9, 11, None)
    assert scan_from(SCAN.pixels[0], spacing=(3.9, 11)).pattern == "line"


@pytest.mark.parametrize(
    ("arguments", "error", "expected"),
    [
        ({"path": ["a.vol", "b.vol"]}, TypeError, "one string or path, not list"),
        ({"path": ""}, ValueError, "empty"),
        ({"spacing": 3.9}, TypeError, "three positive numbers"),
        ({"spacing": ("3.9", "11", "30")}, TypeError, "three positive numbers"),
        ({"spacing": (3.9,)}, ValueError, "three positive numbers"),
        ({"spacing": (3.9, -11, 30)}, ValueError, "three positive numbers"),
        ({"spacing": (3.9, np.nan, 30)}, ValueError, "three positive numbers"),
        ({"eye": "both"}, ValueError, '"OD" or "OS"'),
    ],
)
def test_a_wrong_argument_says_what_is_expected(arguments, error, expected):
    with pytest.raises(error, match=expected):
        read_scan(**{"path": "a.vol", **arguments})


@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 2, 0)])
def test_an_array_is_read_like_a_file(axes):
    array = SCAN.pixels.transpose(axes) / 255
    scan = scan_from(array, spacing=steps(SCAN), eye="OD")
    np.testing.assert_array_equal(scan.pixels, SCAN.pixels)
    assert (scan.spacing, scan.eye, bool(scan.notes)) == (SCAN.spacing, "OD", axes[0] != 0)
    with pytest.raises(InputError, match=r"in memory: .*impossible"):
        scan_from(array, spacing=(0.0039, 0.0115, 0.12))


def test_a_torchio_image_is_read_like_its_file(tmp_path):
    import torchio

    scan = scan_from(torchio.ScalarImage(writers.write_nifti(tmp_path, SCAN)))
    np.testing.assert_array_equal(scan.pixels, SCAN.pixels)
    assert steps(scan) == pytest.approx(steps(SCAN))


def test_a_scan_keeps_what_it_says():
    assert scan_from(replace(SCAN, eye=None), spacing=(5, 5, 5), eye="OD").spacing == SCAN.spacing
    with pytest.raises(ValueError, match="eye OS, but OD"):
        scan_from(SCAN, eye="OD")


def test_a_wrong_volume_says_what_is_expected():
    with pytest.raises(ValueError, match="no spacing of its own"):
        scan_from(SCAN.pixels)
    with pytest.raises(ValueError, match=r"its shape is \(2, 11, 40, 24\)"):
        scan_from(np.stack([SCAN.pixels] * 2), spacing=SCAN.spacing)
    with pytest.raises(TypeError, match="not dict"):
        scan_from({"pixels": SCAN.pixels}, spacing=SCAN.spacing)
