"""What an input is, and what it may know of a scan."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from amdprog.conversion.inputs.contrast import Contrast
from amdprog.params import AugmentParams, CropParams, Section
from amdprog.retina.crop import Crop
from amdprog.retina.prepare import Prepared


@dataclass(frozen=True)
class Record:
    """What a visits table adds to a scan. It holds nothing from after the scan's day.

    Attributes:
        earlier: The measurements of the eye's earlier scans, by how many months ago they were.
        clinical: The covariates and `fellow_eye`, as text, without those that are blank.
    """

    earlier: Mapping[float, Mapping[str, Any]] = field(default_factory=dict)
    clinical: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Known:
    """All that is known on the day of a scan. `crop` has no margin."""

    crop: Crop
    measurements: Mapping[str, Any]
    record: Record = Record()

    @classmethod
    def of(cls, prepared: Prepared, record: Record | None = None) -> Self:
        return cls(prepared.crop, asdict(prepared.retina.measurements), record or Record())


class Covariate(Section):
    """A number, or else one of `levels`."""

    name: str
    levels: tuple[str, ...] = ()


@dataclass(frozen=True)
class Design:
    """What is the same for all of a model's scans."""

    crop: CropParams
    covariates: Sequence[Covariate] = ()
    contrast: Contrast = field(default_factory=Contrast)

    def grey(self, crop: Crop) -> NDArray[np.float64]:
        return self.contrast.even(crop, self.crop)


@dataclass(frozen=True, kw_only=True)
class Input:
    """An entry of `INPUTS`.

    Attributes:
        vector: NaN stands for what is not known, and counts as the training mean.
        augmented: A random variant of vectors (scans, size), if the input has any.
        rising: Whether a higher value is known never to mean less risk.
    """

    label: str
    sentence: str
    vector: Callable[[Known, Design], NDArray[np.float64]]
    augmented: (
        Callable[[NDArray[np.float64], AugmentParams, np.random.Generator], NDArray[np.float64]]
        | None
    ) = None
    rising: bool = False
