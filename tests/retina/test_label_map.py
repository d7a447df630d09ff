"""A label map's way to a grader's program and back. The layers are those of a phantom."""

from dataclasses import replace

import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK

from amdprog.errors import InputError
from amdprog.retina.image import ScaledImage
from amdprog.retina.label_map import label_map
from amdprog.retina.layer_sources import choose_segmentation
from amdprog.retina.layers import Segmentation
from amdprog.retina.layers_file import save_layers
from amdprog.retina.lesions import Lesions
from amdprog.scans.read import read_scan
from amdprog.scans.voxels import Voxels
from tests.retina.banded import X_MM, Y_MM, mound, phantom
from tests.scans import writers

SCAN, TRUTH = phantom(lift_um=mound(90, 0.8, y=0.5), shift_um=8 * Y_MM + 6 * X_MM)
LESIONS = Lesions.none(SCAN.pixels.shape)
LESIONS.fluid[4:7, 100:106, 50:60], LESIONS.fluid[5, 125:130, 40:70] = 3, 4
LESIONS.atrophy[15:18, 100:120] = True
LABELS = label_map(TRUTH, LESIONS)
IMAGE, NOWHERE = ScaledImage.of(SCAN), np.zeros(TRUTH.bm.shape, np.float32)
FOUND = Segmentation(TRUTH, NOWHERE, NOWHERE, LESIONS)

# A druse that was missed, a cyst that was missed, and fluid that is none.
EDITED = LABELS.copy()
EDITED[2, 130:140, 20:30], EDITED[3, 100:104, 80:90], EDITED[5, 125:130, 40:70] = 2, 3, 1


def saved(path, scan=SCAN):
    save_layers(path, scan, TRUTH, LESIONS)
    return path


def taken_back(path, scan=SCAN):
    segmentation, source = choose_segmentation(scan, IMAGE, FOUND, path)
    assert source == "user"
    return segmentation


def assert_gives(path, labels, scan=SCAN):
    """And that every surface is exactly ours in the A-scans that were not edited."""
    back = taken_back(path, scan)
    np.testing.assert_array_equal(label_map(back.layers, back.lesions), labels)
    untouched = (labels == LABELS).all(axis=1)
    for name, rows in vars(back.layers).items():
        np.testing.assert_array_equal(rows[untouched], getattr(TRUTH, name)[untouched])


def itk_image(array, like):
    image = SimpleITK.GetImageFromArray(array)
    image.CopyInformation(like)
    return image


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    return SimpleITK.ReadImage(saved(tmp_path_factory.mktemp("exported") / "labels.nrrd"))


@pytest.mark.parametrize("suffix", [".npz", ".nii.gz", ".nrrd"])
def test_an_unedited_file_is_in_the_order_of_the_scans_file_and_changes_nothing(tmp_path, suffix):
    scan = replace(SCAN, bscans_reversed=True, ascans_reversed=True)
    path = saved(tmp_path / f"labels{suffix}", scan)
    if suffix == ".npz":
        array = np.load(path)["labels"]
    else:
        array = nrrd.read(str(path))[0].T if suffix == ".nrrd" else nibabel.load(path).get_fdata().T
    np.testing.assert_array_equal(array, LABELS[::-1, :, ::-1])
    assert_gives(path, LABELS, scan)
    np.testing.assert_array_equal(taken_back(path, scan).lesions.atrophy, LESIONS.atrophy)


def write_oblique_nifti(folder, scan):
    """In µm, with its axes in another order, and turned in space."""
    turn = np.array([[0.8, -0.6, 0], [0.6, 0.8, 0], [0, 0, 1]])
    affine = nibabel.affines.from_matvec(turn * [5, 200, 30], [12, -40, 7])
    image = nibabel.Nifti1Image(scan.pixels.transpose(1, 0, 2).astype(np.int16) * 9, affine)
    image.header.set_xyzt_units("micron")
    nibabel.save(image, folder / "scan.nii.gz")
    return folder / "scan.nii.gz"


def write_reoriented(folder, scan):
    image = SimpleITK.ReadImage(writers.write_metaimage(folder, scan))
    SimpleITK.WriteImage(SimpleITK.DICOMOrient(image, "RAS"), folder / "ras.nrrd")
    return folder / "ras.nrrd"


def write_placed_dicom(folder, scan, *, frames=None, name="scan.dcm"):
    dataset = writers.dicom_dataset(scan, frames or range(len(scan.pixels))[::-1])
    dataset.InstanceNumber = frames[0] + 1 if frames else 1
    orientation = writers.item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])
    dataset.SharedFunctionalGroupsSequence[0].PlaneOrientationSequence = [orientation]
    return writers.save_dicom(folder / name, dataset)


def write_placed_series(folder, scan):
    (folder := folder / "series").mkdir()
    for number in range(len(scan.pixels)):
        write_placed_dicom(folder, scan, frames=[number], name=f"{number}.dcm")
    return folder


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
@pytest.mark.parametrize(
    "write", [write_oblique_nifti, write_reoriented, write_placed_dicom, write_placed_series]
)
def test_a_map_lies_over_the_users_own_file_voxel_for_voxel(tmp_path, write, suffix):
    file = write(tmp_path, SCAN)
    scan = read_scan(file)
    assert np.corrcoef(scan.pixels.ravel(), SCAN.pixels.ravel())[0, 1] > 0.99
    names = SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(file) if file.is_dir() else file
    own, labels = SimpleITK.ReadImage(names), saved(tmp_path / f"labels{suffix}", scan)
    overlay = SimpleITK.ReadImage(labels)
    assert overlay.GetSize() == own.GetSize()
    for name in ("GetSpacing", "GetOrigin", "GetDirection"):
        assert getattr(overlay, name)() == pytest.approx(getattr(own, name)(), abs=1e-5)
    grey = SimpleITK.GetArrayFromImage(own)[SimpleITK.GetArrayFromImage(overlay) == 3]
    factor = 9 if write is write_oblique_nifti else 1
    assert sorted(grey // factor) == sorted(SCAN.pixels[LABELS == 3])
    if factor > 1 and suffix == ".nii.gz":
        np.testing.assert_array_equal(nibabel.load(labels).affine, nibabel.load(file).affine)
    assert_gives(labels, LABELS, scan)


@pytest.mark.parametrize("write", [writers.write_vol, writers.write_dicom])
def test_a_file_that_itk_cannot_open_needs_a_copy(tmp_path, write):
    assert Voxels.of(read_scan(write(tmp_path, SCAN))).reader is None


def by_itk(change):
    return lambda path, image: SimpleITK.WriteImage(change(image), path)


def by_nibabel(change, spacing=(1, 1, 1)):
    def save(path, image):
        array = change(SimpleITK.GetArrayFromImage(image))
        nibabel.save(nibabel.Nifti1Image(array, np.diag([*spacing, 1])), path)

    return save


SAVINGS = {
    "as ITK-SNAP does": by_itk(lambda image: SimpleITK.Cast(image, SimpleITK.sitkUInt16)),
    "reoriented": by_itk(lambda image: SimpleITK.DICOMOrient(image, "SAR")),
    "a slab": by_itk(lambda image: image[:, 40:200, 2:6]),
    "floats with no geometry": by_nibabel(lambda array: array.astype(np.float32)),
    "only a spacing": by_nibabel(np.transpose, (0.03, 0.005, 0.2)),
    "a spacing in µm": by_nibabel(np.transpose, (30, 5, 200)),
    "a few B-scans": by_nibabel(lambda a: a * np.isin(np.arange(21), (2, 3, 5))[:, None, None]),
}


@pytest.mark.parametrize("how", SAVINGS)
def test_an_edited_map_comes_back_however_it_was_saved(tmp_path, exported, how):
    SAVINGS[how](tmp_path / "mine.nii.gz", itk_image(EDITED, exported))
    assert_gives(tmp_path / "mine.nii.gz", EDITED)


def write_like_slicer(path, channels, segments, start=(0, 0, 0), bscans=21):
    """`channels` is a list of volumes, and each segment is (name, channel, value)."""
    steps, several = np.diag([-0.03, -0.005, 0.2]), len(channels) > 1
    header = {
        "space": "right-anterior-superior",
        "space origin": start[::-1] @ steps,
        "space directions": np.vstack([[np.nan] * 3, steps]) if several else steps,
        "kinds": ["list"] * several + ["domain"] * 3,
        "Segmentation_ReferenceImageExtentOffset": " ".join(map(str, start[::-1])),
        "Segmentation_ConversionParameters": "Smoothing factor|0.5|Smoothing.&Reference image "
        f"geometry|-0.03;0;0;0;0;-0.005;0;0;0;0;0.2;0;0;0;0;1;0;139;0;219;0;{bscans - 1};|Of it.&",
    }
    for n, (name, channel, value) in enumerate(segments):
        fields = {"ID": f"2.25.{n}", "Name": name, "Layer": channel, "LabelValue": value}
        header |= {f"Segment{n}_{key}": str(text) for key, text in fields.items()}
    array = np.array(channels, np.uint8).transpose(0, 3, 2, 1)
    nrrd.write(str(path), array if several else array[0], header)
    return path


def test_slicers_cropped_file_with_overlapping_and_renumbered_segments(tmp_path):
    part = EDITED[:7, 50:170]
    layers = np.choose(part, [0, 2, 1, 2, 2])
    segments = [("RPE to BM", 0, 1), ("Segment_1", 0, 2), ("cysts", 1, 1), ("SRF", 1, 2)]
    path = write_like_slicer(tmp_path / "a.seg.nrrd", [layers, part == 3], segments, (0, 50, 0))
    assert_gives(path, EDITED)
    with pytest.raises(InputError, match="its segment 'Doe' is none of") as raised:
        taken_back(write_like_slicer(path, [layers, part == 3], [("Doe", 1, 1)], (0, 50, 0)))
    assert "Doe" not in raised.value.cause
    with pytest.raises(InputError, match="another grid: 140 × 220 × 19 voxels"):
        taken_back(write_like_slicer(path, [LABELS[:19]], [], bscans=19))


def test_fluid_alone_replaces_the_fluid_of_its_bscans(tmp_path):
    path = tmp_path / "a.seg.nrrd"
    write_like_slicer(path, [np.ones((1, 3, 5))], [("Subretinal fluid", 0, 1)], (5, 120, 30))
    expected = LABELS.copy()
    expected[5][expected[5] > 2] = 1
    expected[5, 120:123, 30:35] = 4
    assert_gives(path, expected)


def test_an_eraser_and_a_slip_of_the_brush_move_no_surface(tmp_path):
    labels = LABELS * (LABELS != 4)
    labels[8, 10:14, 30:34], labels[9, 200:203, 5:8], labels[10, 100:102, 20:22] = 1, 2, 2
    np.savez(tmp_path / "mine.npz", labels=labels)
    back = taken_back(tmp_path / "mine.npz")
    np.testing.assert_equal(vars(back.layers), vars(TRUTH))
    assert not back.lesions.fluid_rows(4).any()


@pytest.mark.parametrize("with_checksums", [True, False])
def test_in_an_npz_whichever_form_was_edited_counts(tmp_path, with_checksums):
    arrays = dict(np.load(saved(path := tmp_path / "mine.npz")))
    if not with_checksums:
        del arrays["checksums"]
    arrays["labels"] = EDITED.astype(int)
    arrays["rpe"][16, 105:110] -= 12
    np.savez(path, **arrays)
    back = taken_back(path)
    np.testing.assert_array_equal(label_map(back.layers, back.lesions)[:16], EDITED[:16])
    np.testing.assert_array_equal(back.layers.rpe[16], arrays["rpe"][16])
    assert back.lesions.atrophy.sum() == LESIONS.atrophy.sum() - 5

    arrays["bm"][2] += 3
    np.savez(path, **arrays)
    with pytest.raises(InputError, match="disagree in B-scan 3"):
        taken_back(path)


OURS = "where the scan has 140 × 220 × 21 voxels of 30 × 5 × 200 µm"


def moved(image, **places):
    for name, value in places.items():
        getattr(image, f"Set{name}")(value)
    return image


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda image: image[:, :, :20], f"140 × 220 × 20 voxels of 30 × 5 × 200 µm, {OURS}"),
        (lambda image: image[::2], f"70 × 220 × 21 voxels of 60 × 5 × 200 µm, {OURS}"),
        (lambda image: moved(image, Spacing=(0.031, 0.005, 0.2)), f"31 × 5 × 200 µm, {OURS}"),
        (lambda image: moved(image, Origin=(0, 0, 1)), rf"from \(0, 0, 1\) mm, {OURS}"),
        (lambda image: image * 50, "it has the label 50"),
        (lambda image: image * 0, "is empty"),
        (lambda image: itk_image(LABELS[:, ::-1], image), "upside down"),
        (lambda image: itk_image(LABELS[::-1], image), "opposite B-scan order"),
        (lambda image: SimpleITK.Compose(image, image), "several channels"),
    ],
)
def test_a_wrong_map_is_refused_with_its_cause(tmp_path, exported, change, message):
    SimpleITK.WriteImage(change(itk_image(LABELS, exported)), tmp_path / "bad.nrrd")
    with pytest.raises(InputError, match=f"bad.nrrd: .*{message}"):
        taken_back(tmp_path / "bad.nrrd")


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd"])
def test_a_truncated_map_is_refused(tmp_path, suffix):
    whole = saved(path := tmp_path / f"labels{suffix}").read_bytes()
    for size in (0, 100, len(whole) * 9 // 10):
        path.write_bytes(whole[:size])
        with pytest.raises(InputError, match="damaged"):
            taken_back(path)
