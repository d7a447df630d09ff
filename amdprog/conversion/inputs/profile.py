"""Depth profiles: which grey levels occur at each height above Bruch's membrane, or the RPE."""

import numpy as np

from amdprog.conversion.inputs.input import Input, InputSettings, ScanData
from amdprog.conversion.inputs.outer_retina import OuterRetina
from amdprog.evaluation.bootstrap import Floats
from amdprog.params import AugmentParams
from amdprog.retina.crop import RPE_GREY, VITREOUS_GREY
from amdprog.training.augmentation import RandomGamma

_PERCENTILES = (2, 10, 50, 90, 98)


def _profile(scan: ScanData, settings: InputSettings) -> Floats:
    return _by_row(settings.grey(scan.crop))


def _rpe_profile(scan: ScanData, settings: InputSettings) -> Floats:
    outer = OuterRetina.of(scan.crop, settings)
    return _by_row(np.hstack([outer.retina, outer.choroid]))


def _by_row(grey: Floats) -> Floats:
    """On the crop's own scale, so that gain and gamma act as they do on the crop."""
    levels = VITREOUS_GREY + (RPE_GREY - VITREOUS_GREY) * np.maximum(grey, 0)
    return np.asarray(np.percentile(levels, _PERCENTILES, axis=(0, 2)).ravel() / 255)


def _in_other_contrast(grey: Floats, settings: AugmentParams, rng: np.random.Generator) -> Floats:
    """Gain and gamma keep the order of grey levels, so they act on percentiles as on the crop."""
    return RandomGamma.draw(settings.contrast, rng, shape=(len(grey), 1))(grey)


PROFILE = Input(
    label="Depth profile",
    sentence="five percentiles of the grey levels in each row of the flattened crop",
    vector=_profile,
    augmented=_in_other_contrast,
)
RPE_PROFILE = Input(
    label="Profile along the RPE",
    sentence="five percentiles of the grey levels at each height above the RPE and in the choroid",
    vector=_rpe_profile,
    augmented=_in_other_contrast,
)
