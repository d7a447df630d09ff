from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from amdprog.errors import InputError
from amdprog.scans.read import content_hash, find_scans, read_scan
from amdprog.scans.scan import Spacing
from tests.scans.samples import sample_scan
from tests.scans.writers import write_folder, write_tiff, write_vol

SCAN = sample_scan()
FUNDUS = Image.new("RGB", (30, 30))


def pixels(path):
    return read_scan(path, spacing=SCAN.spacing).pixels


def test_what_else_lies_in_a_folder_is_passed_over(tmp_path):
    folder = write_folder(tmp_path, SCAN, "bscans")
    FUNDUS.save(folder / "0.png")
    before = content_hash(folder)
    FUNDUS.resize((24, 40)).save(folder / "fundus.png")
    for clutter in (folder / "Thumbs.db", folder / "._1.png", tmp_path / "layers.npz"):
        clutter.write_bytes(b"clutter")
    np.testing.assert_array_equal(pixels(tmp_path), SCAN.pixels)
    assert (find_scans(tmp_path), content_hash(tmp_path)) == ([tmp_path], before)


@pytest.mark.parametrize(
    "convert", [lambda grey: np.dstack([grey] * 3), lambda grey: grey.astype(np.uint16) * 257]
)
def test_bscans_may_be_rgb_or_16_bit_and_evenly_thinned(tmp_path, convert):
    for index, bscan in enumerate(SCAN.pixels):
        Image.fromarray(convert(bscan)).save(tmp_path / f"P7_{2 * index}-Input.TIF")
    np.testing.assert_array_equal(pixels(tmp_path), SCAN.pixels)


def test_a_missing_or_odd_bscan_is_refused(tmp_path):
    folder = write_folder(tmp_path, SCAN)
    FUNDUS.save(folder / "3.png")
    with pytest.raises(InputError, match=r"3\.png: it differs in size"):
        pixels(folder)
    (folder / "3.png").unlink()
    with pytest.raises(InputError, match=r"missing or repeated after 2\.png"):
        pixels(folder)


@pytest.mark.parametrize("prefixes", [("OD", "OS"), ("visit1", "visit2")])
def test_two_volumes_in_one_folder_are_never_joined(tmp_path, prefixes):
    for prefix in prefixes:
        for index, bscan in enumerate(SCAN.pixels):
            Image.fromarray(bscan).save(tmp_path / f"{prefix}_{index}.png")
    with pytest.raises(InputError, match="a folder of its own"):
        pixels(tmp_path)


@pytest.mark.parametrize("write", [write_vol, write_folder])
@pytest.mark.parametrize("place", ["", "export"])
def test_a_few_numbered_photos_beside_a_scan_are_no_scan(tmp_path, write, place):
    scan = write(tmp_path / place, SCAN)
    folder = scan if write is write_folder and not place else tmp_path
    before = find_scans(folder), content_hash(folder)
    for number in range(3):
        FUNDUS.save(folder / f"fundus{number}.jpg")
    assert (find_scans(folder), content_hash(folder)) == before
    np.testing.assert_array_equal(pixels(folder), SCAN.pixels)


def test_a_few_bscans_are_a_scan_if_no_larger_one_lies_beside_them(tmp_path):
    few = sample_scan((5, 40, 24))
    folder = write_folder(tmp_path, few)
    write_folder(folder, replace(few, pixels=0 * few.pixels), "masks")
    np.testing.assert_array_equal(pixels(folder), few.pixels)


def test_a_single_picture_is_a_line_scan(tmp_path):
    scan = read_scan(write_folder(tmp_path, SCAN) / "2.png", spacing=SCAN.spacing)
    assert (scan.pattern, scan.spacing) == ("line", Spacing(3.9, 11.5, None))
    np.testing.assert_array_equal(scan.pixels, SCAN.pixels[1:2])


def test_numbered_multi_page_tiffs_are_a_scan_each(tmp_path):
    paths = [write_tiff(tmp_path, SCAN, f"eye{number}") for number in range(3)]
    assert find_scans(tmp_path) == paths
    with pytest.raises(InputError, match="holds 3 scans"):
        pixels(tmp_path)


def test_a_link_back_up_finds_no_scan_twice(tmp_path):
    path = write_vol(tmp_path / "visit", SCAN)
    (tmp_path / "visit" / "up").symlink_to(tmp_path)
    assert find_scans(tmp_path) == [path]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("gone.vol", "no such file"), ("notes.txt", "not in a known format"), ("", "holds no scan")],
)
def test_what_is_no_scan_says_so(tmp_path, name, cause):
    (tmp_path / "notes.txt").write_text("notes")
    with pytest.raises(InputError, match=cause):
        read_scan(tmp_path / name)
