"""All that `risk` does to a scan before the model sees it. It needs no torch."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from amdprog.networks.header import opened
from amdprog.params import CropParams
from amdprog.predict.reading import Found, FoundScan
from amdprog.predict.results import Refusal
from amdprog.retina.analysis import analyse
from amdprog.retina.prepare import Prepared, UnusableScanError
from amdprog.retina.signs import NeovascularSigns, find_signs
from amdprog.runtime.parallel import ahead


@dataclass(frozen=True)
class Examined:
    """`turned` tells that the file's B-scans are vertical, so that the retina's cut across them."""

    prepared: Prepared
    signs: NeovascularSigns
    turned: bool


def crop_of(model: Path) -> CropParams:
    with opened(model, "model") as header:
        return CropParams.model_validate(header["card"]["crop"])


def covariates_of(model: Path) -> list[str]:
    with opened(model, "model") as header:
        return [covariate["name"] for covariate in header["card"].get("covariates", ())]


def examine_all(scans: Sequence[Found], crop: CropParams) -> Iterator[Examined | Refusal]:
    """The other cores prepare the scans while this one loads torch or runs the network."""
    task = partial(examine, crop=crop)
    return ahead(task, scans, "Preparing scans", at_once="torch" not in sys.modules)


def examine(found: Found, crop: CropParams) -> Examined | Refusal:
    if not isinstance(found, FoundScan):
        return found
    signs = None
    try:
        scan = found.read()
        signs = find_signs(scan)
        return Examined(found.prepare(crop, scan), signs, scan.vertical)
    except UnusableScanError as error:
        if signs and signs.flagged:
            signs = find_signs(scan, analyse(scan).quality)
        return found.refused(error, signs)
    except Exception as error:  # One scan must not end a batch, whatever the cause.
        return found.refused(error, signs)
