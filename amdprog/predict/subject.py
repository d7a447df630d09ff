"""A scan and its segmentation for TorchIO."""

import warnings
from typing import Any

import numpy as np
import torch
import torchio as tio

from amdprog.preprocessing.prepare import prepare, required
from amdprog.preprocessing.selection import ArgumentError, select_scans
from amdprog.retina.label_map import label_map
from amdprog.retina.lesions import Lesions
from amdprog.scans.read import AnyPath, AnySpacing


def to_subject(
    scan: Any,
    *,
    spacing: AnySpacing | None = None,
    eye: str | None = None,
    series: str | None = None,
    layers: AnyPath | None = None,
) -> tio.Subject:
    """One scan, given as to `risk`, with the axes (1, A-scans, depth, B-scans) and spacing in mm.

    The subject has the image `oct`, `eye`, `date`, and the label map `mask`: 1 from the ILM to the
    RPE, 2 from the RPE to Bruch's membrane, and 0 elsewhere. A failed quality check is a warning.
    """
    selection = select_scans([scan], spacing=spacing, eye=eye, series=series, layers=layers)
    selection.warn_of_other_files()
    if (count := len(selection.scans)) != 1:
        raise ArgumentError(f"scan must be one scan, not {count}. Name one, or its series")
    retina = required(prepare(named := selection.scans[0])).retina
    if not retina.quality.passed:
        reasons = "; ".join(retina.quality.reasons)
        warnings.warn(f"{named.name}: the mask may be wrong: {reasons}", stacklevel=2)

    pixels, step = retina.scan.pixels, retina.scan.spacing
    mask = label_map(retina.layers, Lesions.none(pixels.shape))
    voxel_um = step.lateral_um, step.axial_um, step.bscan_um or step.lateral_um
    affine = np.diag([*np.divide(voxel_um, 1000), 1])
    return tio.Subject(
        oct=tio.ScalarImage(tensor=torch.from_numpy(pixels.T[None].copy()), affine=affine),
        mask=tio.LabelMap(tensor=torch.from_numpy(mask.T[None].copy()), affine=affine),
        # Text, which a data loader can put into batches.
        eye=retina.scan.eye or "",
        date=str(retina.scan.date or ""),
    )
