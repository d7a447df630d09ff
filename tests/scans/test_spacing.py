import math
import struct

import numpy as np
import pytest

from amdprog.errors import InputError
from amdprog.scans.geometry import spacing_in
from amdprog.scans.read import read_scan
from amdprog.scans.scan import Spacing
from tests.scans.samples import patch, sample_scan, steps
from tests.scans.writers import WRITERS, write_e2e, write_folder, write_nrrd, write_vol

SCAN = sample_scan()


def test_a_batchs_spacing_does_not_replace_a_files_own(tmp_path):
    path = write_vol(tmp_path, SCAN)
    assert read_scan(path, spacing=Spacing(3.9, 11.4, 120)).notes == ()
    scan = read_scan(path, spacing=Spacing(3.9, 11, 115))
    assert scan.spacing == SCAN.spacing
    assert "3.9, 11.5, 120 µm, was used" in scan.notes[0]
    assert "--overrule-spacing or set table.overrule_spacing" in scan.notes[0]


@pytest.mark.parametrize("name", sorted(WRITERS.keys() - {"img"}))
def test_a_spacing_that_overrules_wins_over_any_file(tmp_path, name):
    row = {"axial_um": 2.6, "lateral_um": 20, "bscan_um": 47}
    scan = read_scan(WRITERS[name](tmp_path, SCAN), spacing=spacing_in(row, overrules=True))
    assert scan.spacing == Spacing(2.6, 20, 47)
    np.testing.assert_array_equal(scan.pixels, SCAN.pixels)


@pytest.mark.parametrize("name", ["dicom", "nifti"])
@pytest.mark.parametrize("invented", [(3.872, 10, 50), (10, 3.872, 50), (2, 2, 4), (20, 20, 200)])
def test_a_converters_placeholder_counts_as_missing(tmp_path, name, invented):
    path = WRITERS[name](tmp_path, sample_scan(spacing=Spacing(*invented)))
    with pytest.raises(InputError, match=r"placeholder.*--spacing"):
        read_scan(path)
    scan = read_scan(path, spacing=SCAN.spacing)
    assert scan.spacing == SCAN.spacing
    np.testing.assert_array_equal(scan.pixels, SCAN.pixels)


def test_round_steps_of_another_scanner_are_no_placeholder(tmp_path):
    spacing = Spacing(2.6, 10, 50)
    assert read_scan(WRITERS["dicom"](tmp_path, sample_scan(spacing=spacing))).spacing == spacing


@pytest.mark.parametrize(
    ("stored", "overrules"),
    [((3.9, 120, 11.5), False), ((3.9, 1400, 11.5), False), ((11.5, 3.9, 120), True)],
)
def test_axes_that_a_false_spacing_arranged_are_arranged_again(tmp_path, stored, overrules):
    path = WRITERS["metaimage"](tmp_path, sample_scan(spacing=Spacing(*stored)))
    scan = read_scan(path, spacing=Spacing(*steps(SCAN), overrules=overrules))
    assert scan.spacing == SCAN.spacing
    np.testing.assert_array_equal(scan.pixels, SCAN.pixels)


def test_only_a_near_spacing_refines_an_estimate(tmp_path):
    path, near = write_e2e(tmp_path, SCAN), Spacing(3.9, 12.5, 130)
    assert read_scan(path, spacing=near).spacing == near
    assert "given spacing was used across" in read_scan(path, spacing=near).notes[0]
    kept = read_scan(path, spacing=Spacing(3.9, 11.5, 30))
    assert kept.spacing.estimated
    assert steps(kept) == pytest.approx(steps(SCAN), rel=1e-5)


def test_only_the_missing_step_is_filled_in(tmp_path):
    path = write_nrrd(tmp_path, sample_scan(spacing=Spacing(3.9, 11.5, None)))
    with pytest.raises(InputError, match="stores no B-scan spacing"):
        read_scan(path)
    assert read_scan(path, spacing=Spacing(2, 6, 47)).spacing == Spacing(3.9, 11.5, 47)


@pytest.mark.parametrize("mm", [-0.01, 1e-9, 3.9, math.inf, math.nan])
@pytest.mark.parametrize("offset", [24, 32, 40])
def test_impossible_spacing_in_a_file_is_refused(tmp_path, offset, mm):
    with pytest.raises(InputError, match="its spacing is impossible"):
        read_scan(patch(write_vol(tmp_path, SCAN), offset, struct.pack("<d", mm)))


@pytest.mark.parametrize("given", [(0.0039, 0.0115, 0.12), (120, 11.5, 3.9), (3.9, 0, 120)])
def test_spacing_given_in_mm_or_backwards_is_refused(tmp_path, given):
    with pytest.raises(InputError, match=r"the given spacing is impossible.*in µm"):
        read_scan(write_folder(tmp_path, SCAN), spacing=Spacing(*given))


def test_refining_an_estimate_keeps_the_axial_step_and_any_that_is_not_given(tmp_path):
    path = write_e2e(tmp_path, SCAN)
    axial_um, _, bscan_um = steps(SCAN)
    whole = read_scan(path, spacing=Spacing(3.5, 12.5, 130))
    assert steps(whole) == pytest.approx((axial_um, 12.5, 130), rel=1e-5)
    partial = read_scan(path, spacing=Spacing(3.5, 12.5, None))
    assert steps(partial) == pytest.approx((axial_um, 12.5, bscan_um), rel=1e-5)
    assert partial.spacing.estimated
