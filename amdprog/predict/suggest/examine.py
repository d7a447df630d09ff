"""One eye, from its scans to a suggested date of conversion."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import TypeAdapter

from amdprog.cohort.queue import key_of
from amdprog.errors import InputError
from amdprog.files import remove
from amdprog.params import DAYS_PER_MONTH, CropParams
from amdprog.predict.suggest.archive import FollowedEye, Visit, segmentation_file
from amdprog.preprocessing.named_scan import NamedScan
from amdprog.preprocessing.prepare import Failure, PreparedScan, UnreadScanError, prepare
from amdprog.preprocessing.segmentation import StoredSegmentation
from amdprog.preprocessing.study_data import cells_of
from amdprog.retina.dating import Dating, date_conversion
from amdprog.runtime.keys import code_digest, digest
from amdprog.runtime.work import Work
from amdprog.study import EXCLUSIONS, Study
from amdprog.tables import Row

if TYPE_CHECKING:
    from amdprog.predict.suggest.detection import Detector


@dataclass(frozen=True)
class Suggestion:
    """What an eye's scans say. It holds no ID.

    Attributes:
        bscans: Those that show the conversion at the flagged visit, as its file counts them.
        key: As `key_of` gives it, or empty if no scan could be opened.
        faults: For each visit, why its scan could not be used, or None.
        disagreement: How the scans contradict a graded eye's grades.
        pictures: What `Examiner.draw` gave.
        reused: Whether an interrupted run had found this.
    """

    dating: Dating
    bscans: tuple[int, ...]
    key: str
    faults: tuple[str | None, ...]
    disagreement: str | None
    simulated: bool
    pictures: Any = None
    reused: bool = False


@dataclass(frozen=True)
class Look:
    """What is kept of a scan while its eye is examined, so that only one is in memory at a time.

    Attributes:
        cells: As in the prepared table, with a model's `logit` if there is one.
        fault: Why it could not be used, with no file's name.
        may_pass: Whether that is a fault of the computer.
        signs: The B-scans with signs, unless the study's table spared looking for them.
        segmentation: A file that spares segmenting it again.
    """

    named: NamedScan
    cells: Row
    fault: str | None = None
    may_pass: bool = False
    signs: tuple[int, ...] | None = None
    segmentation: Path | None = None

    def again(self, *, signs: bool = False) -> PreparedScan | None:
        """The whole raster, even if it was refused. None if there is none to look at."""
        scan = prepare(self.named, signs=signs, segmentation=_load(self.segmentation))
        return scan if isinstance(scan, PreparedScan) and scan.retina.scan.is_raster else None


Draw = Callable[[Sequence[Look], Dating, Sequence[int]], Any]
"""From an eye's looks, its dating and `Suggestion.bscans` to its pictures, as plain values."""
_STORED = TypeAdapter(Suggestion)


@dataclass(frozen=True)
class Examiner:
    """
    Attributes:
        excluded: The hashes of the scans that the study leaves out.
        work: Where finished eyes are kept for a run that is interrupted. Pictures need it.
        draw: Its `repr` must name all that decides the pictures.
    """

    study: Study | None
    excluded: frozenset[str]
    model: "Detector | None" = None
    work: Work | None = None
    draw: Draw | None = None

    def __call__(self, eye: FollowedEye) -> Suggestion:
        hashes = list(map(_hash, eye.visits))
        piece = self._piece(eye, hashes) if self.work and any(hashes) else None
        if self.work and piece and (record := self.work.recall(piece)):
            return replace(_STORED.validate_python(record["found"]), reused=True)

        spares = [
            self.work.folder / f"{eye.row}-{n}.npz" if self.work and eye.on_page else None
            for n in range(len(hashes))
        ]
        looks = list(map(self._look, eye.visits, hashes, spares))
        found = _suggestion(eye, looks, hashes)
        if self.draw and eye.on_page and (found.disagreement or not eye.graded):
            found = replace(found, pictures=self.draw(looks, found.dating, found.bscans))
        if self.work and piece and not any(look.may_pass for look in looks):
            self.work.keep(piece, {"found": _STORED.dump_python(found, mode="json")})
        for spare in filter(None, spares):
            remove(spare)
        return found

    @property
    def _crop(self) -> CropParams:
        """A scan counts only if training could use it."""
        if self.model:
            return self.model.crop
        return self.study.params.crop if self.study else CropParams()

    def _piece(self, eye: FollowedEye, hashes: list[str | None]) -> str | None:
        """A name for all that decides the result, or None if a layers file is missing."""
        with suppress(InputError, OSError):
            visits = [
                (name and visit.named.identity(name), name in self.excluded, visit.grade)
                for visit, name in zip(eye.visits, hashes, strict=True)
            ]
            dates = [str(visit.date) for visit in eye.visits]
            settings = self.model and self.model.sha256, eye.on_page and repr(self.draw)
            return digest(
                code_digest("."),
                repr(self._crop),
                *settings,
                eye.patient,
                eye.graded,
                dates,
                visits,
            )
        return None

    def _look(self, visit: Visit, scan_hash: str | None, spare: Path | None) -> Look:
        named, row, stored = visit.named, visit.prepared, None
        if scan_hash in self.excluded:
            fault = f"it is listed in {EXCLUSIONS}."
            return Look(replace(named, error=InputError(fault)), {}, fault)
        if row and row["status"] != "ok":
            return Look(named, row, row["cause"])
        if row and self.study:
            stored = segmentation_file(self.study, named, row["hash"])
            if not self.model:
                return Look(named, row, segmentation=stored)

        scan = prepare(named, self._crop, signs=not row, segmentation=_load(stored))
        signs = scan.signs.bscans if scan.signs else None
        if isinstance(scan, Failure):
            cells: Row = {"neovascular_signs_score": scan.signs and scan.signs.score}
            passing = isinstance(scan.error, UnreadScanError) or bool(named.error)
            return Look(named, cells, scan.error.cause, passing, signs)
        if spare and not stored:
            StoredSegmentation.of(scan.retina).save(stored := spare)
        cells = (row or cells_of(scan)) | {"logit": self.model and self.model.logit(scan)}
        return Look(named, cells, signs=signs, segmentation=stored)


def _load(file: Path | None) -> StoredSegmentation | None:
    with suppress(Exception):  # A damaged file only costs the time to segment.
        return StoredSegmentation.load(file) if file else None
    return None


def _hash(visit: Visit) -> str | None:
    with suppress(InputError, OSError):  # Reading it fails too, and gives the reason.
        return visit.prepared["hash"] if visit.prepared else visit.named.content_hash()
    return None


def _suggestion(eye: FollowedEye, looks: list[Look], hashes: list[str | None]) -> Suggestion:
    dates, cells = [visit.date for visit in eye.visits], [look.cells for look in looks]
    months = [(date - dates[0]).days / DAYS_PER_MONTH for date in dates]
    logits = np.array([own.get("logit") for own in cells], float)
    dating = date_conversion(months, cells, logits if np.isfinite(logits).any() else None)
    disagreement = _disagreement(eye, looks, dating) if eye.graded else None
    # A scan that can be used is sure to be in the table that `index` makes.
    keys = sorted(
        (look.fault is not None, key_of(str(date), name, eye.patient))
        for look, date, name in zip(looks, dates, hashes, strict=True)
        if name
    )
    return Suggestion(
        dating,
        _flagged_bscans(looks, dating) if disagreement or not eye.graded else (),
        keys[0][1] if keys else "",
        tuple(look.fault for look in looks),
        disagreement,
        any(own.get("simulated") for own in cells),
    )


def _flagged_bscans(looks: list[Look], dating: Dating) -> tuple[int, ...]:
    """Those with signs of nAMD, or else the one that changed most."""
    if dating.first_converted is None:
        return ()
    flagged = looks[dating.first_converted]
    if flagged.signs:
        return flagged.signs
    if not (scan := flagged.again(signs=True)):
        return ()
    if scan.signs and scan.signs.flagged:
        return scan.signs.bscans

    from amdprog.predict.suggest.change import Reference, numbers_in_file  # It is slow to load.

    reference = Reference(scan.retina)
    clear = None if dating.last_clear is None else looks[dating.last_clear].again()
    bscan = reference.most_changed(reference.place(clear.retina) if clear else None)
    return (numbers_in_file(scan.retina)[bscan],)


def _disagreement(eye: FollowedEye, looks: list[Look], dating: Dating) -> str | None:
    if dating.first_converted is None:
        if looks and not looks[-1].fault and (last := eye.visits[-1]).grade == "nAMD":
            return f"Graded nAMD on {last.date}, but that scan shows no conversion."
        return None
    flagged, *_ = since = eye.visits[dating.first_converted :]
    if dry := [visit for visit in since if visit.grade not in (None, "nAMD")]:
        return (
            f"Looks converted on {flagged.date}, but is graded {dry[-1].grade} on {dry[-1].date}."
        )
    return None
