"""Preparing a named scan, or saying why that cannot be done."""

import datetime
from contextlib import suppress
from dataclasses import dataclass
from os import sep

from amdprog.errors import InputError, explain, printable
from amdprog.params import CropParams
from amdprog.preprocessing.named_scan import NamedScan
from amdprog.preprocessing.segmentation import StoredSegmentation
from amdprog.retina.analysis import Retina, analyse
from amdprog.retina.crop import Crop
from amdprog.retina.prepare import UnusableScanError, field_fault, prepare_retina
from amdprog.retina.signs import NeovascularSigns, classifier_signs, find_signs
from amdprog.scans.scan import Scan


class UnreadScanError(InputError):
    """A fault of the computer, such as a lost drive. It may be gone at the next try."""


@dataclass(frozen=True)
class PreparedScan:
    """A segmented scan. `crop` and `signs` are there if `prepare` was asked for them.

    Attributes:
        retina: Along the file's own B-scans, which may be vertical. The crop is always horizontal.
        hashes: Its possible content hashes, for a caller that has added them.
    """

    named: NamedScan
    retina: Retina
    crop: Crop | None
    signs: NeovascularSigns | None
    hashes: frozenset[str] = frozenset()

    @property
    def name(self) -> str:
        return self.named.name

    @property
    def date(self) -> datetime.date | None:
        return self.retina.scan.date


@dataclass(frozen=True)
class Failure:
    """A scan that could not be prepared.

    Attributes:
        error: It names the scan as the user did. Its class tells whether trying again may help.
        signs: If they were asked for, and the scan could be read.
    """

    named: NamedScan
    error: InputError
    signs: NeovascularSigns | None = None

    @classmethod
    def of(
        cls, named: NamedScan, error: Exception, signs: NeovascularSigns | None = None
    ) -> "Failure":
        """From an error of any kind, whether or not it names the scan."""
        if isinstance(error, InputError):
            kind, text = type(error), str(error).removeprefix(f"{printable(named.full_path)}: ")
            text = text.removeprefix(f"{named.path_text}: ")
            if not named.path.is_absolute():
                text = text.replace(f"{printable(named.folder)}{sep}", "")
        else:
            passing = isinstance(error, OSError | MemoryError | ImportError)
            kind, text = UnreadScanError if passing else InputError, explain(error)
        return cls(named, kind(text, cause=explain(error)).about(named.name), signs)

    @property
    def reason(self) -> str:
        """The message without the scan's own name."""
        return str(self.error).removeprefix(f"{self.named.name}: ")


def prepare(
    named: NamedScan,
    crop: CropParams | None = None,
    *,
    margin: bool = False,
    signs: bool = False,
    segmentation: StoredSegmentation | None = None,
) -> PreparedScan | Failure:
    """Read a scan, segment it and cut its crop. No error escapes, so no scan can end a batch.

    Args:
        crop: With these settings, a scan fails unless a sound crop can be cut from it. Without
            them, any scan that can be read is segmented, and its quality check tells how well.
        margin: Cut the larger crop from which training draws its translations.
        signs: Look for signs of neovascular AMD, also in a scan that then fails.
        segmentation: What an earlier call found in this very scan.
    """
    scan = retina = None
    try:
        scan = named.read()
        if crop and (fault := field_fault(scan, crop)):
            raise UnusableScanError(fault)
        if segmentation:
            retina = segmentation.restore(scan)
        else:
            retina = analyse(
                scan, layers_file=named.full_layers_path, fovea_at=named.fovea, keep=named.is_kept()
            )
        return PreparedScan(
            named,
            retina,
            prepare_retina(retina, crop, margin=margin).crop if crop else None,
            find_signs(scan, retina) if signs else None,
        )
    except Exception as error:
        return Failure.of(named, error, _signs_of_failed(scan, retina) if signs and scan else None)


def required(result: PreparedScan | Failure) -> PreparedScan:
    """For what cannot go on without the scan."""
    if isinstance(result, Failure):
        raise result.error
    return result


def _signs_of_failed(scan: Scan, retina: Retina | None) -> NeovascularSigns | None:
    """An eye with fluid needs attention whether or not its scan gets a number."""
    signs = None
    with suppress(Exception):  # What failed once may fail again, and the first error is reported.
        signs = classifier_signs(scan)
        signs = find_signs(scan, retina)
    return signs
