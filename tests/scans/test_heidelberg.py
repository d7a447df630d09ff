import struct
from dataclasses import replace
from datetime import date

import eyepy
import numpy as np
import pytest
from eyepy.core.utils import from_vol_intensity
from eyepy.io import HeE2eReader, HeVolReader

from amdprog.errors import InputError
from amdprog.scans.read import find_scans, read_header, read_scan
from tests.scans.samples import patch, sample_scan
from tests.scans.writers import e2e_bytes, e2e_records, write_e2e, write_vol, write_xml

FIRST_BSCAN = 2048 + 64 * 64
BSCAN_HEADER = 256 + 17 * 4 * 24
BSCAN = BSCAN_HEADER + 4 * 40 * 24


def test_eyepy_reads_our_vol_as_we_do(tmp_path):
    scan = sample_scan()
    theirs = HeVolReader(write_vol(tmp_path, scan))
    pixels = [from_vol_intensity(bscan.data.copy()) for bscan in theirs.parsed_file.bscans]
    np.testing.assert_array_equal(pixels, scan.pixels)
    np.testing.assert_array_equal(theirs.layers[:2], [scan.layers["ilm"], scan.layers["bm"]])
    meta = theirs.meta
    assert [meta[f"scale_{axis}"] for axis in "yxz"] == pytest.approx([0.0039, 0.0115, 0.12])
    assert (meta["laterality"], meta["exam_time"][:10]) == ("OS", "2019-03-04")


def test_missing_pixels_are_black_and_trailing_bytes_are_ignored(tmp_path):
    path = write_vol(tmp_path, sample_scan())
    odd = np.array([np.finfo(np.float32).max, np.nan, -1, 1], "<f4")
    patch(path, FIRST_BSCAN + BSCAN_HEADER, odd.tobytes())
    path.write_bytes(path.read_bytes() + b"a thickness grid")
    assert read_scan(path).pixels[0, 0, :4].tolist() == [0, 0, 0, 255]


def test_the_rpe_has_slot_16(tmp_path):
    path = write_vol(tmp_path, sample_scan(layers={}))
    patch(path, FIRST_BSCAN + 256 + 16 * 4 * 24, struct.pack("<f", 17.5))
    layers = read_scan(path).layers
    assert (list(layers), layers["rpe"][0, 0]) == (["rpe"], 17.5)


def test_the_visit_date_stands_in_for_a_zeroed_exam_time(tmp_path):
    path = patch(write_vol(tmp_path, sample_scan()), 88, bytes(8))
    assert read_scan(path).date == date(2019, 3, 4)


def test_a_star_is_known_by_its_lines_when_the_header_names_no_pattern(tmp_path):
    path = patch(write_vol(tmp_path, sample_scan()), 96, bytes(4))
    patch(path, FIRST_BSCAN + BSCAN + 16, struct.pack("<4d", 4, 1, 4, 7))
    assert read_scan(path).pattern == "radial"


def test_bscans_out_of_order_are_refused(tmp_path):
    path = write_vol(tmp_path, sample_scan())
    patch(path, FIRST_BSCAN + 5 * BSCAN, path.read_bytes()[FIRST_BSCAN:][:BSCAN])
    with pytest.raises(InputError, match="missing or out of order"):
        read_scan(path)


def several_series(path, *scans):
    records = [
        record for number, scan in enumerate(scans, 1) for record in e2e_records(scan, number)
    ]
    path.write_bytes(e2e_bytes(records))
    return path


def test_e2e_gives_its_only_raster_though_it_has_no_layers(tmp_path):
    line, raster = sample_scan((1, 40, 24), eye="OD"), sample_scan(layers={})
    scan = read_scan(several_series(tmp_path / "a.E2E", line, raster))
    assert (scan.eye, scan.pixels.shape) == ("OS", raster.pixels.shape)


def test_e2e_with_two_rasters_makes_the_user_choose(tmp_path):
    later = sample_scan((5, 40, 24), eye="OD", date=date(2021, 12, 1))
    path = several_series(tmp_path / "a.e2e", sample_scan(), later)
    listed = [(header.series, header.eye, header.date.year) for header in read_header(path)]
    assert listed == [("1", "OS", 2019), ("2", "OD", 2021)]
    listed = r"2 \(OD, raster, 2021-12-01, 5 B-scans, 0.3 × 0.5 mm\). Choose one with --series"
    with pytest.raises(InputError, match=listed):
        read_scan(path)
    with pytest.raises(InputError, match="no series 3"):
        read_scan(path, series="3")
    np.testing.assert_array_equal(read_scan(path, series="2").pixels, later.pixels)


def test_e2e_may_begin_with_a_multi_volume_prefix(tmp_path):
    path = write_e2e(tmp_path, sample_scan())
    path.write_bytes(b"E2EMultipleVolumeFile".ljust(64, b"\0") + path.read_bytes())
    np.testing.assert_array_equal(read_scan(path).pixels, sample_scan().pixels)


def test_e2e_with_fewer_bscans_than_stated_is_refused(tmp_path):
    records = [record for record in e2e_records(sample_scan(), 1) if record[1] < 18]
    (path := tmp_path / "a.e2e").write_bytes(e2e_bytes(records))
    with pytest.raises(InputError, match="9 of its 11 B-scans"):
        read_scan(path)


def test_eyepy_reads_the_same_e2e_but_for_the_mantissa(tmp_path):
    path = write_e2e(tmp_path, sample_scan())
    ours = read_scan(path)
    with HeE2eReader(path) as reader:
        (series,) = reader.series
        slices = [series.slices[2 * index] for index in range(11)]
        pixels = from_vol_intensity(np.stack([one.get_bscan() for one in slices]))
        np.testing.assert_array_equal([one.get_layers()[0] for one in slices], ours.layers["ilm"])
    factor_of_two = np.log(2) * 255 / 8.285
    assert np.abs(pixels.astype(int) - ours.pixels).max() <= factor_of_two + 1


def test_eyepy_reads_the_same_xml(tmp_path):
    path = write_xml(tmp_path, sample_scan())
    # eyepy knows only the exports that name the eye for the whole series.
    path.write_text(path.read_text().replace("<Series>", "<Series><Laterality>L</Laterality>"))
    ours, theirs = read_scan(path), eyepy.import_heyex_xml(path)
    np.testing.assert_array_equal(theirs.data, ours.pixels)
    np.testing.assert_array_equal(theirs.layers["BM"].data, ours.layers["bm"])
    assert 1000 * theirs.scale_z == pytest.approx(ours.spacing.bscan_um)


def test_xml_is_read_through_its_folder_and_needs_all_its_pictures(tmp_path):
    path = write_xml(tmp_path, replace(sample_scan(), layers={}))
    assert read_scan(path.parent).date == date(2019, 3, 4)
    picture = max(file for file in path.parent.glob("*.tif") if file.stem != "F00D")
    picture.unlink()
    with pytest.raises(InputError, match=picture.name):
        read_scan(path)


@pytest.mark.parametrize("suffix", [".sdb", ".edb", ".pdb"])
def test_a_heyex_database_file_is_told_how_to_export(tmp_path, suffix):
    (path := tmp_path / f"00001{suffix}").write_bytes(b"CMDb")
    with pytest.raises(InputError, match=r"HEYEX database.*export it as E2E"):
        read_scan(path)
    assert find_scans(tmp_path) == ([path] if suffix == ".sdb" else [])


def test_the_visit_date_is_the_clinics_where_universal_time_is_a_day_behind(tmp_path):
    path = write_vol(tmp_path, sample_scan())
    ticks = ((date(2019, 3, 3) - date(1601, 1, 1)).days * 24 + 22) * 3600 * 10**7
    (header,) = read_header(patch(path, 88, struct.pack("<Q", ticks)))
    assert (header.date, header.allows(date(2019, 3, 3))) == (date(2019, 3, 4), False)
    (header,) = read_header(patch(path, 200, bytes(8)))
    assert (header.date, header.allows(date(2019, 3, 4))) == (date(2019, 3, 3), True)


def test_an_e2e_date_may_be_a_day_off(tmp_path):
    (header,) = read_header(write_e2e(tmp_path, sample_scan()))
    assert [day for day in range(1, 8) if header.allows(date(2019, 3, day))] == [3, 4, 5]


def test_the_eye_of_real_xml_exports_is_read(real_data):
    for folder in (real_data / "xml-exports").iterdir():
        assert [header.eye for header in read_header(folder)] == ["OD"]


def test_e2e_without_positions_is_read_with_a_given_spacing(tmp_path):
    sample = sample_scan()

    def without(unwanted):
        records = [r for r in e2e_records(sample, 1) if not unwanted(*r[1:3])]
        (path := tmp_path / "a.e2e").write_bytes(e2e_bytes(records))
        return path

    path = without(lambda _, kind: kind == 10004)
    scan = read_scan(path, spacing=sample.spacing)
    np.testing.assert_array_equal(scan.pixels, sample.pixels)
    assert (scan.eye, scan.date, scan.order_known) == ("OS", None, False)
    with pytest.raises(InputError, match="lacks the positions of its B-scans"):
        read_scan(path)
    with pytest.raises(InputError, match="some are missing"):
        read_scan(without(lambda at, kind: kind == 10004 or at == 8), spacing=sample.spacing)
    with pytest.raises(InputError, match="positions of only 10 of its 11"):
        read_scan(without(lambda at, kind: kind == 10004 and at == 8))
