"""Pictures that are not plain grey B-scans are converted exactly, or refused by name."""

from dataclasses import replace
from itertools import permutations

import matplotlib
import nibabel
import numpy as np
import pytest
import SimpleITK
from nibabel import orientations
from PIL import Image

from amdprog.errors import InputError
from amdprog.scans.intensity import heidelberg_reflectivity
from amdprog.scans.read import read_scan
from amdprog.scans.scan import Scan, Spacing
from tests.scans import writers

SPACING = Spacing(3.9, 30.0, 120.0)
ROW, COLUMN = np.indices((400, 200))
ILM = 120 + 15 * np.sin(COLUMN / 40)
# Vitreous, nerve fibres, inner retina, outer nuclear layer, RPE, choroid and sclera.
LEVELS = np.interp(
    ROW - ILM,
    [-2, 0, 5, 8, 40, 45, 65, 68, 76, 80, 130],
    [25, 190, 190, 140, 130, 85, 85, 225, 225, 130, 25],
)
PIXELS = (LEVELS + np.random.default_rng(0).normal(0, 9, (3, 400, 200))).clip(0, 255).astype("u1")
LINEAR = heidelberg_reflectivity(PIXELS)


def read_pictures(folder, frames, suffix="png", mode=None):
    for number, frame in enumerate(frames):
        image = Image.fromarray(np.asarray(frame).clip(0, 255).astype(np.uint8))
        (image.quantize() if mode == "P" else image).save(folder / f"{number}.{suffix}")
    return read_scan(folder, spacing=SPACING)


def read_as(name, folder, values):
    scan = Scan(values, SPACING)
    if name == "nrrd":
        path = writers.write_metaimage(folder, scan, suffix=".nrrd")
    elif name == "dicom":
        dataset = writers.dicom_dataset(scan, range(3))
        bits = 8 * values.itemsize
        dataset.update({"BitsAllocated": bits, "BitsStored": bits, "HighBit": bits - 1})
        path = writers.save_dicom(folder / "a.dcm", dataset)
    else:
        path = writers.WRITERS[name](folder, scan)
    return read_scan(path, spacing=SPACING)


def with_line(colour, *, rows=1):
    """Anti-aliased, on the ILM."""
    cover = ((rows + 1) / 2 - abs(ROW - ILM)).clip(0, 1)[..., None]
    return PIXELS[..., None] * (1 - cover) + cover * colour


@pytest.mark.parametrize("name", ["tiff", "nifti", "nrrd", "metaimage"])
def test_spectralis_reflectivities_are_converted_exactly(tmp_path, name):
    values = LINEAR.copy()
    values[:, -1] = np.finfo(np.float32).max
    scan = read_as(name, tmp_path, values)
    np.testing.assert_array_equal(scan.pixels[:, :-1], PIXELS[:, :-1])
    assert "linear values" in scan.notes[0]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *((name, (LINEAR * 60_000).astype("u2")) for name in ("tiff", "nifti", "dicom", "folder")),
        ("folder", (LINEAR * 250).astype("u1")),
        ("nifti", (LINEAR * 250).astype("u1") / 255),
        ("nifti", LINEAR * 1e7),
        ("nifti", np.sqrt(LINEAR)),
    ],
)
def test_linear_values_of_unknown_scale_are_refused(tmp_path, name, values):
    with pytest.raises(InputError, match="linear values"):
        read_as(name, tmp_path, values)


@pytest.mark.parametrize("gamma", [0.6, 1, 1.6])
def test_another_grey_curve_is_not_taken_for_linear_values(tmp_path, gamma):
    assert read_as("nifti", tmp_path, (PIXELS / 255) ** gamma).notes == ()


def test_grey_levels_in_percent_are_stretched(tmp_path):
    scan = read_as("dicom", tmp_path, (PIXELS / PIXELS.max() * 100).round().astype("u2"))
    np.testing.assert_allclose(scan.pixels, PIXELS / PIXELS.max() * 255, atol=2)


@pytest.mark.parametrize("scale", ["jet", "hot", "viridis", "cividis", "copper", "nipy_spectral"])
@pytest.mark.parametrize(("suffix", "mode"), [("png", None), ("png", "P"), ("jpg", None)])
def test_false_colour_is_refused(tmp_path, scale, suffix, mode):
    frames = matplotlib.colormaps[scale](PIXELS, bytes=True)[..., :3]
    with pytest.raises(InputError, match=r"colour.*grey scale"):
        read_pictures(tmp_path, frames, suffix, mode)


def test_false_colour_is_refused_in_dicom_and_nifti(tmp_path):
    frames = np.ascontiguousarray(matplotlib.colormaps["jet"](PIXELS, bytes=True)[..., :3])
    dataset = writers.dicom_dataset(Scan(PIXELS, SPACING), range(3))
    dataset.update({"SamplesPerPixel": 3, "PhotometricInterpretation": "RGB"})
    dataset.update({"PlanarConfiguration": 0, "PixelData": frames.tobytes()})
    voxels = frames.view([(channel, "u1") for channel in "RGB"])[..., 0]
    nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), tmp_path / "a.nii")
    for path in (writers.save_dicom(tmp_path / "a.dcm", dataset), tmp_path / "a.nii"):
        with pytest.raises(InputError, match="colour"):
            read_scan(path, spacing=SPACING)


@pytest.mark.parametrize("suffix", ["png", "jpg"])
@pytest.mark.parametrize("colour", [(255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 0)])
def test_a_thin_coloured_line_is_refused(tmp_path, suffix, colour):
    with pytest.raises(InputError, match="coloured lines"):
        read_pictures(tmp_path, with_line(np.array(colour)), suffix)


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_a_white_line_is_refused(tmp_path, suffix):
    with pytest.raises(InputError, match="white lines"):
        read_pictures(tmp_path, with_line(np.full(3, 255), rows=2), suffix)


@pytest.mark.parametrize("suffix", ["png", "jpg"])
@pytest.mark.parametrize("rows", [1, 2, 3])
@pytest.mark.parametrize("drawn_on", [3, 2])
def test_a_black_line_is_refused(tmp_path, suffix, rows, drawn_on):
    cover = ((rows + 1) / 2 - abs(ROW - ILM - 72)).clip(0, 1)
    with pytest.raises(InputError, match="black lines"):
        read_pictures(tmp_path, [*PIXELS[:drawn_on] * (1 - cover), *PIXELS[drawn_on:]], suffix)


@pytest.mark.parametrize("name", ["folder", "nifti", "dicom"])
@pytest.mark.parametrize(("level", "below_ilm"), [(0, 0), (160, 72), (180, 50)])
def test_a_line_of_one_grey_level_is_refused(tmp_path, name, level, below_ilm):
    drawn = np.where(ILM.round() + below_ilm == ROW, np.uint8(level), PIXELS)
    with pytest.raises(InputError, match="black lines"):
        read_as(name, tmp_path, drawn)


@pytest.mark.parametrize("suffix", ["png", "jpg"])
@pytest.mark.parametrize("tint", [(1, 1, 1), (1, 0.95, 0.8), (0.9, 1, 1), (1.2, 1.1, 1)])
def test_a_tint_noise_and_a_label_beside_the_retina_pass(tmp_path, suffix, tint):
    frames = PIXELS[..., None] * tint + np.random.default_rng(1).normal(0, 3, (*PIXELS.shape, 3))
    frames[:, 370:380, 10:60:2] = 0, 255, 0
    frames[:, 390, 10:150] = 255
    scan = read_pictures(tmp_path, frames, suffix)
    assert np.corrcoef(scan.pixels[:, :360].ravel(), PIXELS[:, :360].ravel())[0, 1] > 0.98


def test_a_dark_scan_in_a_devices_own_format_is_left_to_the_quality_check(tmp_path):
    dark = Scan((LINEAR * 250).astype("u1"), SPACING)
    read = read_scan(writers.write_vol(tmp_path, dark))
    np.testing.assert_array_equal(read.pixels, dark.pixels)


@pytest.mark.parametrize("name", ["folder", "tiff", "nifti", "dicom"])
def test_dark_on_white_is_inverted(tmp_path, name):
    scan = read_as(name, tmp_path, 255 - PIXELS)
    np.testing.assert_array_equal(scan.pixels, PIXELS)
    assert "dark on white" in scan.notes[0]


def test_sixteen_bit_negatives_keep_their_brightest_tissue(tmp_path):
    values = PIXELS.astype(np.uint16) * 200
    plain = read_as("tiff", tmp_path, values).pixels
    pages = [Image.fromarray(65535 - page) for page in values]
    pages[0].save(tmp_path / "a.tif", save_all=True, append_images=pages[1:])
    np.testing.assert_array_equal(read_scan(tmp_path / "a.tif", spacing=SPACING).pixels, plain)
    dataset = writers.dicom_dataset(Scan(65535 - values, SPACING), range(3))
    dataset.update({"BitsAllocated": 16, "BitsStored": 16, "HighBit": 15})
    dataset.PhotometricInterpretation = "MONOCHROME1"
    scan = read_scan(writers.save_dicom(tmp_path / "a.dcm", dataset))
    np.testing.assert_array_equal(scan.pixels, plain)


def test_a_wide_white_border_is_neither_a_negative_nor_a_fundus(tmp_path):
    framed = np.pad(PIXELS, ((0, 0), (150, 150), (200, 0)), constant_values=255)
    np.testing.assert_array_equal(read_pictures(tmp_path, framed).pixels, framed)


@pytest.mark.parametrize("signs", [(1, -1, 1), (-1, -1, 1)])
@pytest.mark.parametrize("way", [1, -1])
def test_a_negative_direction_turns_only_an_image_that_is_upside_down(tmp_path, signs, way):
    affine = np.diag([*np.multiply(signs, (0.03, 0.0039, 0.12)), 1])
    nibabel.save(nibabel.Nifti1Image(PIXELS[:, ::way].T, affine), tmp_path / "a.nii")
    scan = read_scan(tmp_path / "a.nii")
    np.testing.assert_array_equal(scan.pixels, PIXELS)
    assert any("turned" in note for note in scan.notes) == (way < 0)
    assert scan.may_be_mirrored == (signs[0] * signs[1] * way < 0)


def test_no_scan_is_turned_by_its_image_alone(tmp_path):
    stored = np.ascontiguousarray(PIXELS[:, ::-1])
    np.testing.assert_array_equal(read_as("nifti", tmp_path, stored).pixels, stored)


def test_a_segmentation_mask_is_called_one(tmp_path):
    with pytest.raises(InputError, match="segmentation mask"):
        read_as("nifti", tmp_path, np.stack([(LEVELS // 60).astype(np.uint8)] * 3))


def test_real_pictures_pass(real_data):
    sets = {"bscans-healthy": 3.87, "bscans-mixed": 3.1, "bscans-topcon": 2.6}
    for name, axial_um in sets.items():
        for file in (real_data / name).glob("*.[jp][pn]g"):
            assert read_scan(file, spacing=Spacing(axial_um, 11, None)).notes == ()
    disc = real_data / "other-volumes/optic-disc"
    assert read_scan(disc, spacing=replace(SPACING, axial_um=3.1, lateral_um=11)).notes == ()


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
@pytest.mark.parametrize("code", ["LPS", "RAS", "RPS", "LAS", "RAI", "LPI", "ASR", "IRP", "SLA"])
@pytest.mark.parametrize("origin", [(0, 0, 0), (5, -3, 1)])
def test_a_reoriented_volume_is_the_original_or_has_no_sides(tmp_path, suffix, code, origin):
    image = SimpleITK.GetImageFromArray(PIXELS)
    image.SetSpacing([0.03, 0.0039, 0.12])
    image.SetOrigin(origin)
    SimpleITK.WriteImage(SimpleITK.DICOMOrient(image, code), path := tmp_path / f"a{suffix}")
    scan = read_scan(path)
    assert scan.may_be_mirrored == (any(origin) and "R" in code)
    if not any(origin):
        np.testing.assert_array_equal(scan.pixels, PIXELS)
    elif not scan.may_be_mirrored:
        np.testing.assert_array_equal(scan.pixels[1], PIXELS[1])


@pytest.mark.parametrize("axes", list(permutations(range(3))))
@pytest.mark.parametrize("signs", [(1, 1, 1), (-1, -1, 1)])
@pytest.mark.parametrize("code", ["RAS", "LPS", "LAS", "RPI"])
def test_no_layout_of_a_reoriented_nifti_swaps_nasal_and_temporal(tmp_path, axes, signs, code):
    steps = np.array([0.12, 0.0039, 0.03])[[*axes]] * signs
    image = nibabel.Nifti1Image(PIXELS.transpose(axes), np.diag([*steps, 1]))
    turn = orientations.ornt_transform(
        orientations.io_orientation(image.affine), orientations.axcodes2ornt(code)
    )
    nibabel.save(image.as_reoriented(turn), tmp_path / "a.nii")
    scan = read_scan(tmp_path / "a.nii")
    assert scan.may_be_mirrored or np.array_equal(scan.pixels, PIXELS)
    assert axes[2] == 1 or not scan.may_be_mirrored  # With depth along z, signs tell less.
