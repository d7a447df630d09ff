"""Where one visit's scan lies in another's, and which B-scan changed most between them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from amdprog.retina.analysis import Retina
from amdprog.retina.crop import field_pitch_um, fovea_position
from amdprog.retina.enface import EnFace, en_face
from amdprog.retina.registration import IDENTITY, register
from amdprog.retina.resample import Floats

_LESION_UM = 300


@dataclass(frozen=True)
class Placed:
    """A scan, as seen from a `Reference`.

    Attributes:
        places: (2, B-scans, A-scans). For each column of the reference, the B-scan and the A-scan
            at which this scan shows that place.
        aligned: If not, only the two foveas lie on each other.
    """

    retina: Retina
    places: Floats
    aligned: bool


@dataclass(frozen=True)
class Reference:
    """The visit to which an eye's others are aligned."""

    retina: Retina

    def place(self, other: Retina) -> Placed:
        own, transform, aligned = self.retina, IDENTITY, other is self.retina
        if not aligned and own.scan.vertical == other.scan.vertical:
            alignment = register(self._front, en_face(other), named_as_one_eye=True)
            transform, aligned = alignment.transform if alignment.ok else IDENTITY, alignment.ok
        columns = np.moveaxis(np.indices(own.layers.bm.shape), 0, -1)
        from_fovea_um = (columns - fovea_position(own)) * field_pitch_um(own.scan)
        moved_um = from_fovea_um @ transform[:, :2].T + transform[:, 2]
        places = moved_um / field_pitch_um(other.scan) + fovea_position(other)
        return Placed(other, np.moveaxis(places, -1, 0), aligned)

    def most_changed(self, earlier: Placed | None, among: Sequence[int] = ()) -> int:
        """The B-scan where the retina thickened most since `earlier`, or is thickest without it.

        Args:
            among: Indices of the B-scans to choose from. By default, all that were not lost.
        """
        retina = self.retina
        rise_um = _thickness_um(retina)
        if earlier:
            before_um = _thickness_um(earlier.retina)
            rise_um -= ndimage.map_coordinates(before_um, earlier.places, order=1, cval=np.nan)
        width = max(round(_LESION_UM / retina.scan.spacing.lateral_um), 1)
        peaks = ndimage.uniform_filter1d(np.nan_to_num(rise_um), width).max(axis=1)
        allowed = np.isin(range(len(peaks)), among) if among else ~retina.lost
        return int(np.where(allowed, peaks, -np.inf).argmax())

    @cached_property
    def _front(self) -> EnFace:
        return en_face(self.retina)


def numbers_in_file(retina: Retina) -> list[int]:
    """Each B-scan's number in the scan's file, from 1."""
    numbers = list(range(1, len(retina.scan.pixels) + 1))
    return numbers[::-1] if retina.scan.bscans_reversed else numbers


def _thickness_um(retina: Retina) -> Floats:
    """From the ILM to BM, so with any fluid or detachment. NaN where no retina is seen."""
    layers = retina.layers
    thickness_um = (layers.bm - layers.ilm) * retina.scan.spacing.axial_um
    return np.where(retina.visible, thickness_um, np.nan)
