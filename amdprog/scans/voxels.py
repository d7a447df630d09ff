"""A scan's voxels as ITK-SNAP and 3D Slicer place them, for images that are to lie over it.

Both programs read with ITK, so ITK is asked where the scan's own file puts its voxels.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import permutations, product
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from amdprog.errors import InputError, printable
from amdprog.scans.formats.research import COPY_MARK, SIMULATED_KEY
from amdprog.scans.scan import Scan
from amdprog.scans.source import check_size, decoding

SUFFIXES = (".nii.gz", ".nii", ".nrrd")

_NIFTI, _DICOM = "NiftiImageIO", "GDCMImageIO"
_PLACING_FORMATS = (_NIFTI, _DICOM, "NrrdImageIO", "MetaImageIO")
_UNREADABLE = "it is truncated, or no image in the format that its name says"
# The grid that a segmentation was drawn on: a matrix, then each axis's first and last index.
_SLICER_GRID = re.compile(r"Reference image geometry\|(?:[^;|]+;){16}((?:-?\d+;){6})")
_SAMPLES_A_BSCAN = 500
# Invalid values, which a reader sets to black, break the order of a few grey levels.
_MAX_DISORDER = 0.05
_SAME_STEP, _SAME_PLACE_VOXELS = 0.005, 0.3


@dataclass(frozen=True)
class Turn:
    """Takes an array to the order of another: by transposing it, then reversing some axes."""

    axes: tuple[int, ...] = (0, 1, 2)
    reversed_axes: tuple[int, ...] = ()

    def apply(self, array: NDArray[Any]) -> NDArray[Any]:
        return np.flip(array.transpose(self.axes), self.reversed_axes)

    def undo(self, array: NDArray[Any]) -> NDArray[Any]:
        return np.flip(array, self.reversed_axes).transpose(np.argsort(self.axes))


@dataclass(frozen=True)
class Placing:
    """Where an array lies in space. Its axes are NumPy's, with the slowest first.

    Attributes:
        steps_mm: (axes, coordinates): from one voxel to the next along each axis.
        origin_mm: The first voxel's centre.
    """

    shape: tuple[int, ...]
    steps_mm: NDArray[np.float64]
    origin_mm: NDArray[np.float64]

    @classmethod
    def of(cls, image: Any) -> Self:
        """Of a SimpleITK image. A flat one gets a first axis of one voxel."""
        count = image.GetDimension()
        steps = np.eye(3)
        steps[:count, :count] = np.reshape(image.GetDirection(), (count, -1)) * image.GetSpacing()
        origin = np.array([*image.GetOrigin(), 0][:3], float)
        return cls((*image.GetSize(), 1)[2::-1], steps.T[::-1], origin)

    @property
    def spacing_um(self) -> NDArray[np.float64]:
        return np.asarray(1000 * np.linalg.norm(self.steps_mm, axis=1))

    @property
    def has_spacing(self) -> bool:
        """Programs write steps of 1 mm when they are told none."""
        return not np.allclose(self.spacing_um, 1000)

    def __str__(self) -> str:
        """With the fastest axis first, as the viewers list them."""
        text = f"{' × '.join(map(str, self.shape[::-1]))} voxels"
        if self.has_spacing:
            text += f" of {' × '.join(f'{step:.4g}' for step in self.spacing_um[::-1])} µm"
        if self.origin_mm.any():
            text += f" from ({', '.join(f'{place + 0:.4g}' for place in self.origin_mm)}) mm"
        return text


@dataclass(frozen=True)
class Voxels:
    """The image of a scan that a viewer shows.

    Attributes:
        turn: From the viewer's array to `scan.pixels`.
        reader: ITK's name for the format of the scan's own file, if a viewer can show that file.
        flat: Whether that file has only two axes.
    """

    scan: Scan
    placing: Placing
    turn: Turn
    reader: str | None = None
    flat: bool = False

    @classmethod
    def of(cls, scan: Scan) -> Self:
        """Those of the scan's own file, or else its B-scans in the order of that file."""
        with suppress(RuntimeError):  # As for the many DICOM files that ITK cannot open.
            for reader, image in _images_at(scan.path):
                if turn := _matching_turn(image, scan):
                    return cls(scan, Placing.of(image), turn, reader, image.GetDimension() == 2)
        flips = (0,) * scan.bscans_reversed + (2,) * scan.ascans_reversed
        steps_mm = np.diag(_spacing_um(scan) / 1000)[:, ::-1]
        return cls(scan, Placing(scan.pixels.shape, steps_mm, np.zeros(3)), Turn((0, 1, 2), flips))

    @property
    def needs_copy(self) -> bool:
        """Whether a viewer may need a copy. Which DICOM files it opens depends on its version."""
        return self.reader in (None, _DICOM)

    def write(
        self, path: Path, values: NDArray[np.uint8], mark: str, fields: Mapping[str, str]
    ) -> None:
        """`values` are in the order of `scan.pixels`. NIfTI keeps the mark, but no `fields`."""
        import SimpleITK

        array = self.turn.undo(values)
        if self.reader == _NIFTI and path.name.endswith(SUFFIXES[:2]):
            self._write_like_own_nifti(path, array, mark)
            return
        count = 2 if self.flat else 3
        image = SimpleITK.GetImageFromArray(array[0] if self.flat else array)
        spacing_mm = self.placing.spacing_um[::-1] / 1000
        image.SetSpacing(spacing_mm[:count])
        image.SetOrigin(self.placing.origin_mm[:count])
        image.SetDirection((self.placing.steps_mm[::-1].T / spacing_mm)[:count, :count].ravel())
        for name, text in {"ITK_FileNotes": mark, "descrip": mark, **fields}.items():
            image.SetMetaData(name, text)
        SimpleITK.WriteImage(image, _for_itk(path), useCompression=True)

    def write_copy(self, path: Path) -> None:
        """The scan's grey levels, and nothing about the patient."""
        fields = {SIMULATED_KEY: "yes"} if self.scan.simulated else {}
        self.write(path, self.scan.pixels, COPY_MARK, fields)

    def _write_like_own_nifti(self, path: Path, array: NDArray[np.uint8], mark: str) -> None:
        """Programs differ in which of NIfTI's two matrices and which units they heed. Keep all."""
        import nibabel

        own: Any = nibabel.load(str(self.scan.path))
        nifti: Any = nibabel.Nifti1Image
        image = nifti(array.T.reshape(own.shape), None)
        for name in own.header:
            if name.startswith(("pixdim", "xyzt", "qform", "sform", "quatern", "qoffset", "srow")):
                image.header[name] = own.header[name]
        image.header["descrip"] = mark
        nibabel.save(image, path)

    def laid_over(
        self, array: NDArray[np.uint8], placing: Placing, fields: Mapping[str, str]
    ) -> NDArray[np.uint8]:
        """An image on this grid, in the order of `scan.pixels`, and 0 where it does not reach.

        A smaller one that begins at the first voxel is another scan's, unless 3D Slicer cropped it.
        """
        if reference := _SLICER_GRID.search(fields.get("Segmentation_ConversionParameters", "")):
            low, high = np.array(reference[1].split(";")[:6], int).reshape(3, 2).T
            if sorted(shape := tuple(high - low + 1)[::-1]) != sorted(self.placing.shape):
                raise self._another_grid(replace(placing, shape=shape))
        cropped = "Segmentation_ReferenceImageExtentOffset" in fields
        if turn_and_start := self._by_place(placing):
            turn, start = turn_and_start
            part = turn.apply(array)
            if cropped or start.any() or part.shape == self.placing.shape:
                whole = np.zeros(self.placing.shape, np.uint8)
                whole[tuple(map(slice, start, start + part.shape))] = part
                return self.turn.apply(whole)
        if transposing := self._by_shape(placing):
            return self.turn.apply(transposing.apply(array))
        raise self._another_grid(placing)

    def _another_grid(self, placing: Placing) -> InputError:
        return InputError(
            f"it is on another grid: {placing}, where the scan has {self.placing}. Give the map "
            "that belongs to this scan, and save it without resampling."
        )

    def _by_place(self, placing: Placing) -> tuple[Turn, NDArray[np.intp]] | None:
        """How to turn an image whose voxels are some of these, and where it then begins."""
        to_index, shape = np.linalg.inv(self.placing.steps_mm), np.array(placing.shape)
        steps = placing.steps_mm @ to_index
        first = (placing.origin_mm - self.placing.origin_mm) @ to_index
        axes = np.abs(steps).argmax(axis=0)
        whole = np.sign(steps) * (np.arange(3)[:, None] == axes)
        drift = (shape - 1) @ np.abs(steps - whole) + np.abs(first - first.round())
        ends = np.array([first, first + (shape - 1) @ whole]).round().astype(np.intp)
        inside = (ends >= 0).all() and (ends < self.placing.shape).all()
        if len(set(axes)) < 3 or drift.max() > _SAME_PLACE_VOXELS or not inside:
            return None
        return Turn(tuple(axes), tuple(np.flatnonzero(whole.sum(axis=0) < 0))), ends.min(axis=0)

    def _by_shape(self, placing: Placing) -> Turn | None:
        """For a script's image, which has no place of its own, and maybe no spacing or no unit."""
        if placing.origin_mm.any() and not np.allclose(placing.origin_mm, self.placing.origin_mm):
            return None
        true_um = _spacing_um(self.scan)[np.argsort(self.turn.axes)]
        expected = np.array([self.placing.spacing_um, true_um, 1000 * true_um])
        counted = np.array(self.placing.shape) > 1
        for axes in permutations(range(3)):
            alike = np.isclose(placing.spacing_um[list(axes)], expected, _SAME_STEP)[:, counted]
            fits = alike.all(axis=1).any() or not placing.has_spacing
            if fits and tuple(placing.shape[axis] for axis in axes) == self.placing.shape:
                return Turn(axes)
        return None


def copy_beside(path: Path) -> Path:
    """Where the copy of the scan goes, for a label map at this path."""
    return path.with_name(re.sub(r"(\.seg)?(\.nii|\.nii\.gz|\.nrrd)$", r"-scan\2", path.name))


def read_image(path: Path) -> tuple[NDArray[Any], Placing, dict[str, str]]:
    """An array with a last axis for its channels, where it lies, and the header's fields."""
    import nibabel
    import SimpleITK

    reader = SimpleITK.ImageFileReader()
    reader.SetFileName(_for_itk(path))
    with decoding(_UNREADABLE):
        reader.ReadImageInformation()
        check_size(1, *reader.GetSize(), reader.GetNumberOfComponents())
        if reader.GetImageIOFromFileName(str(path)) == _NIFTI:
            # ITK reads a truncated NIfTI without complaint.
            np.asarray(nibabel.load(path).dataobj[..., -1])  # type: ignore[attr-defined]
        image = reader.Execute()
    if image.GetDimension() > 3:
        raise InputError("it holds a series of volumes. Save one volume.")
    placing = Placing.of(image)
    fields = {name: image.GetMetaData(name) for name in image.GetMetaDataKeys()}
    return SimpleITK.GetArrayFromImage(image).reshape(*placing.shape, -1), placing, fields


def _for_itk(path: Path) -> str:
    if printable(path) != str(path):
        raise InputError("its path is not valid UTF-8, which this format needs. Rename it.")
    return str(path)


def _spacing_um(scan: Scan) -> NDArray[np.float64]:
    step = scan.spacing
    return np.array([step.bscan_um or step.lateral_um, step.axial_um, step.lateral_um])


def _images_at(path: Path | None) -> Iterator[tuple[str, Any]]:
    """Each volume that ITK finds in a file or a DICOM folder, with the name of its format."""
    import SimpleITK

    if path is None or printable(path) != str(path):
        return
    SimpleITK.ProcessObject.GlobalWarningDisplayOff()
    if path.is_dir():
        series = SimpleITK.ImageSeriesReader
        for name in series.GetGDCMSeriesIDs(str(path)):
            files = series.GetGDCMSeriesFileNames(str(path), name)
            yield _DICOM, SimpleITK.ReadImage(files if len(files) > 1 else files[0])
    elif (
        reader := SimpleITK.ImageFileReader.GetImageIOFromFileName(str(path))
    ) in _PLACING_FORMATS:
        yield reader, SimpleITK.ReadImage(str(path))


def _matching_turn(image: Any, scan: Scan) -> Turn | None:
    """The turn after which the image is the scan, up to each B-scan's scale of grey."""
    import SimpleITK

    if image.GetDimension() > 3 or image.GetNumberOfComponentsPerPixel() > 1:
        return None
    array = SimpleITK.GetArrayViewFromImage(image).reshape(Placing.of(image).shape)
    rng = np.random.default_rng(0)
    rows, ascans = rng.integers(scan.pixels.shape[1:], size=(_SAMPLES_A_BSCAN, 2)).T
    ours = scan.pixels[:, rows, ascans].astype(int)

    def disorder(turn: Turn) -> float:
        order = np.argsort(turn.apply(array)[:, rows, ascans], axis=1, kind="stable")
        steps = np.diff(np.take_along_axis(ours, order, axis=1))
        return float(np.minimum((steps < 0).mean(axis=1), (steps > 0).mean(axis=1)).max())

    turns = [
        Turn(axes, tuple(np.flatnonzero(flips)))
        for axes in permutations(range(3))
        for flips in product((False, True), repeat=3)
        if array.transpose(axes).shape == scan.pixels.shape
    ]
    best = min(turns, key=disorder, default=None)
    return best if best and disorder(best) < _MAX_DISORDER else None
