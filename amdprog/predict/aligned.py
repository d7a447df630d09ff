"""From a user's scans to registered visits of one eye."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Self

from amdprog.errors import InputError
from amdprog.params import CropParams
from amdprog.predict.reading import FoundScan
from amdprog.retina.analysis import Retina
from amdprog.retina.crop import Crop, crop
from amdprog.retina.enface import en_face
from amdprog.retina.registration import register


@dataclass(frozen=True)
class GivenScan:
    """A scan under the name that the user knows it by."""

    name: str
    retina: Retina

    @classmethod
    def read(cls, found: FoundScan, settings: CropParams) -> Self:
        try:
            return cls(found.name, found.prepare(settings).retina)
        except InputError as error:
            raise InputError(found.refused(error).error) from error

    @property
    def date(self) -> datetime.date | None:
        return self.retina.scan.date


def align(scans: Sequence[GivenScan], settings: CropParams) -> list[Crop]:
    """Crop each scan where the first one's crop lies, or refuse scans that are not of one eye."""
    remedy = "Give scans of one eye."
    for one, other in combinations(scans, 2):
        first, second = one.retina.scan, other.retina.scan
        if first.eye and second.eye and first.eye != second.eye:
            raise InputError(
                f"{other.name}: it shows {second.eye}, and {one.name} shows {first.eye}. {remedy}"
            )
        if first.patient_id and second.patient_id and first.patient_id != second.patient_id:
            raise InputError(f"{other.name}: its patient ID is not that of {one.name}. {remedy}")
    fixed, crops = en_face(scans[0].retina), [crop(scans[0].retina, settings)]
    for scan in scans[1:]:
        alignment = register(fixed, en_face(scan.retina))
        if not alignment.ok:
            reason = str(alignment.reason).replace("the reference visit", "that scan")
            raise InputError(f"{scan.name}: not aligned to {scans[0].name}, as {reason} {remedy}")
        crops.append(crop(scan.retina, settings, transform=alignment.transform))
    return crops


def by_date(scans: Sequence[GivenScan]) -> list[GivenScan]:
    """In order of date. Each scan must have one, and a different one."""
    example = ",".join(f"2024-{1 + 4 * n:02}-15" for n in range(len(scans)))
    remedy = f"Give the dates in the order of the scans, as in --dates {example}"
    dated: dict[datetime.date, GivenScan] = {}
    for scan in scans:
        if scan.date is None:
            raise InputError(f"{scan.name}: it has no date. {remedy}")
        if scan.date in dated:
            raise InputError(
                f"{scan.name}: it has the date of {dated[scan.date].name}, {scan.date}. Use scans "
                "of different visits or, if the files' dates are wrong, give the right --dates."
            )
        dated[scan.date] = scan
    return [dated[date] for date in sorted(dated)]
