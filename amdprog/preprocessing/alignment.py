"""Registering an eye's visits to one of them, and cropping each at the same place."""

import datetime
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import combinations
from pathlib import Path

from amdprog.errors import InputError
from amdprog.params import CropParams
from amdprog.preprocessing.prepare import Failure, PreparedScan, UnreadScanError
from amdprog.preprocessing.study_data import (
    ChangedScanError,
    named_in_study,
    retina_of,
)
from amdprog.retina.crop import Crop, crop
from amdprog.retina.enface import EnFace, en_face
from amdprog.retina.prepare import as_horizontal
from amdprog.retina.registration import IDENTITY, register
from amdprog.runtime.keys import digest
from amdprog.runtime.parallel import in_parallel
from amdprog.runtime.work import Work
from amdprog.study import Study
from amdprog.tables import Row

# `Alignment.transform`, row by row.
TRANSFORM_COLUMNS = ("t_bb", "t_ba", "t_b_um", "t_ab", "t_aa", "t_a_um")
_VISITS_WORTH_WORKERS = 50


def align_scans(scans: Sequence[PreparedScan], settings: CropParams) -> list[Crop]:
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
    reference, *others = (as_horizontal(scan.retina) for scan in scans)
    fixed, crops = en_face(reference), [crop(reference, settings)]
    for scan, retina in zip(scans[1:], others, strict=True):
        alignment = register(fixed, en_face(retina), named_as_one_eye=True)
        if not alignment.ok:
            reason = str(alignment.reason).replace("the reference visit", "that scan")
            raise InputError(f"{scan.name}: not aligned to {scans[0].name}, as {reason} {remedy}")
        crops.append(crop(retina, settings, transform=alignment.transform))
    return crops


def by_date(scans: Sequence[PreparedScan]) -> list[PreparedScan]:
    """In order of date. Each scan must have one, and a different one."""
    example = ",".join(f"2024-{1 + 4 * n:02}-15" for n in range(len(scans)))
    remedy = f"Give the dates in the order of the scans, as in --dates {example}"
    dated: dict[datetime.date, PreparedScan] = {}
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


def align_eye(visits: list[Row], study: Study, work: Work) -> list[Row]:
    """Align an eye's usable visits, which are rows of the prepared table, to the first.

    If the first visit is the odd one out, the second is the `reference`. Each result names its
    `piece` of `work`, says whether it is `aligned`, and has the crop's `key` or else a `reason`.
    """

    def aligned_to(place: int) -> list[Row]:
        reference, *others = _align_or_recall(visits[place], visits, study, work)
        others = [result | {"reference": False} for result in others]
        return [*others[:place], reference | {"reference": True}, *others[place:]]

    def successes(results: list[Row]) -> int:
        return sum(result["aligned"] for result in results)

    results = aligned_to(0)
    if len(visits) > 2 and successes(results) <= len(visits) / 2:
        return max(results, aligned_to(1), key=successes)
    return results


def _align_or_recall(reference: Row, visits: list[Row], study: Study, work: Work) -> Iterator[Row]:
    """The reference's result, and then those of the other visits."""
    align = _aligner(reference, study)
    fixed = named_in_study(reference, study).identity(reference["hash"])
    for visit in [reference, *(visit for visit in visits if visit is not reference)]:
        piece = digest(fixed, named_in_study(visit, study).identity(visit["hash"]))
        if result := work.recall(piece):
            result["reused"] = True
        else:
            result, aligned = align(visit)
            # Without a transform it met an error, and is tried again next time.
            if TRANSFORM_COLUMNS[0] in result:
                result = work.keep(piece, result, aligned)
        yield result | {"piece": piece}


def align_runs(
    study: Study, runs: Sequence[list[Row]], folder: Path, label: str
) -> list[list[Path | None]]:
    """For each run of one eye's visits, the files of their crops, aligned to the run's first.

    The crops are cut from the scans, into `folder`. A visit that cannot be aligned gets None.
    """
    task, numbered = partial(_align_into, study=study, folder=folder), list(enumerate(runs))
    few = sum(map(len, runs)) < _VISITS_WORTH_WORKERS
    return list(map(task, numbered)) if few else in_parallel(task, numbered, label)


def _align_into(task: tuple[int, list[Row]], study: Study, folder: Path) -> list[Path | None]:
    number, run = task
    files: list[Path | None] = []
    for place, (_, aligned) in enumerate(map(_aligner(run[0], study), run)):
        file = folder / f"{number}-{place}.npz"
        if aligned:
            aligned.save(file)
        files.append(file if aligned else None)
    return files


def _aligner(reference: Row, study: Study) -> Callable[[Row], tuple[Row, Crop | None]]:
    """A function from a visit to its cells of the registered table, and its crop if it aligns.

    Only one scan is in memory at a time.
    """

    @cache
    def fixed() -> EnFace:
        return en_face(retina_of(reference, study))

    def align(visit: Row) -> tuple[Row, Crop | None]:
        try:
            return _align(visit, None if visit is reference else fixed(), study)
        except ChangedScanError:
            raise
        except Exception as error:
            failure = Failure.of(named_in_study(visit, study), error)
            if isinstance(failure.error, UnreadScanError):
                raise failure.error from error
            return {"aligned": False, "reason": failure.error.cause}, None

    return align


def _align(visit: Row, fixed: EnFace | None, study: Study) -> tuple[Row, Crop | None]:
    """Without `fixed`, the visit is the reference and stays where it is."""
    retina, transform, cells = retina_of(visit, study), IDENTITY, Row(aligned=True)
    if fixed is not None:
        alignment = register(fixed, en_face(retina), named_as_one_eye=True)
        transform = alignment.transform
        cells.update(aligned=alignment.ok, reason=alignment.reason, alignment_score=alignment.score)
    cells.update(zip(TRANSFORM_COLUMNS, transform.ravel().tolist(), strict=True))
    if not cells["aligned"]:
        return cells, None
    return cells, crop(retina, study.params.crop, margin=True, transform=transform)
