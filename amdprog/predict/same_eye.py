"""Which scans are visits of one eye. In doubt they are not: a trend must never mix two eyes."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter, map_coordinates

from amdprog.retina.analysis import Retina
from amdprog.retina.enface import PIXEL_UM, EnFace, en_face
from amdprog.retina.registration import register
from amdprog.scans.scan import Eye

# Without an ID, the most similar of many scans is tried, so a chance match scores higher.
MIN_SCORE_WITHOUT_ID = 0.35
# A group is finished when this many of its most similar pairs with other groups do not register.
_TRIES = 10
# The small picture by which pairs are ranked, and how many of its pixels the fovea may be off.
_THUMBNAIL_UM, _THUMBNAIL_PIXELS, _SHIFT = 100.0, 36, 3


@dataclass(frozen=True)
class EyeView:
    """What tells whose eye a scan shows, and when."""

    patient_id: str | None = field(repr=False)
    eye: Eye | None
    date: datetime.date
    en_face: EnFace

    @classmethod
    def of(cls, retina: Retina) -> Self | None:
        """None for a scan without a date, which has no place in a trend."""
        scan = retina.scan
        return cls(scan.patient_id, scan.eye, scan.date, en_face(retina)) if scan.date else None

    def shares_id(self, other: Self) -> bool:
        return bool(self.patient_id) and self.patient_id == other.patient_id

    def matches(self, other: Self) -> bool:
        """The vessels must agree even under one ID, as anonymisers give many patients the same."""
        alignment = register(self.en_face, other.en_face)
        return alignment.ok and (self.shares_id(other) or alignment.score >= MIN_SCORE_WITHOUT_ID)


@dataclass(frozen=True)
class Group:
    """The indices of one eye's scans by date, and why no other scan was joined to them."""

    indices: list[int]
    apart: str


def group_by_eye(scans: Sequence[EyeView | None]) -> list[Group]:
    """Merge any two groups of which one pair of scans matches. The order is that of `scans`."""
    indices = [index for index, scan in enumerate(scans) if scan]
    dated = [scan for scan in scans if scan]
    groups = [
        Group([index], "it has no date. Give the dates with --dates, or use --visits")
        for index, scan in enumerate(scans)
        if not scan
    ]
    if dated:
        labels, allowed = _merge(dated)
        for label in np.unique(labels):
            members = sorted(np.flatnonzero(labels == label), key=lambda n: dated[n].date)
            others = np.flatnonzero(_candidates(labels, allowed, label))
            same_id = any(
                dated[one].shares_id(dated[other]) for one, other in product(members, others)
            )
            groups.append(Group([indices[n] for n in members], _why_apart(len(others), same_id)))
    return sorted(groups, key=lambda group: min(group.indices))


def _why_apart(candidates: int, same_id: bool) -> str:
    if same_id:
        return (
            "other scans have the same patient ID and side, but their vessels do not match. They "
            "show another eye, or the eye has changed much. To join them, use --visits"
        )
    if candidates:
        return "the vessels do not match those of any other scan"
    return "every other scan has another patient ID, another side, or no date"


def _merge(scans: Sequence[EyeView]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """A label for each scan, and for each pair whether their headers allow one eye."""
    allowed = _agree([scan.patient_id for scan in scans]) & _agree([scan.eye for scan in scans])
    similarity = _similarity([scan.en_face for scan in scans])
    matches = cache(lambda one, other: scans[one].matches(scans[other]))
    labels = np.arange(len(scans))

    def partner(label: int) -> int | None:
        ours = np.flatnonzero(labels == label)
        theirs = np.flatnonzero(_candidates(labels, allowed, label))
        for pair in np.argsort(-similarity[np.ix_(ours, theirs)], axis=None)[:_TRIES]:
            one, other = ours[pair // len(theirs)], theirs[pair % len(theirs)]
            if matches(min(one, other), max(one, other)):
                return int(labels[other])
        return None

    for label in range(len(scans)):
        while labels[label] == label and (other := partner(label)) is not None:
            labels[labels == other] = label
    return labels, allowed


def _candidates(
    labels: NDArray[np.int64], allowed: NDArray[np.bool_], label: int
) -> NDArray[np.bool_]:
    """The scans of other groups in which no header contradicts one of this group."""
    contradicting = labels[~allowed[labels == label].all(axis=0)]
    return ~np.isin(labels, [label, *contradicting])


def _agree(values: Sequence[str | None]) -> NDArray[np.bool_]:
    texts = np.array([value or "" for value in values])
    return np.asarray((texts[:, None] == texts) | (texts[:, None] == "") | (texts == ""))


def _similarity(views: Sequence[EnFace]) -> NDArray[np.float32]:
    """The vessels' best correlation over small shifts. It is far quicker than registering."""
    thumbnails = np.stack([_thumbnail(view) for view in views])
    side = _THUMBNAIL_PIXELS

    def window(top: int, left: int) -> NDArray[np.float32]:
        part = thumbnails[:, top : top + side, left : left + side].reshape(len(views), -1)
        return np.asarray(part / (np.linalg.norm(part, axis=1, keepdims=True) + 1e-6))

    centred, best = window(_SHIFT, _SHIFT), np.zeros((len(views),) * 2, np.float32)
    for top, left in product(range(2 * _SHIFT + 1), repeat=2):
        np.maximum(best, centred @ window(top, left).T, out=best)
    return np.maximum(best, best.T)


def _thumbnail(view: EnFace) -> NDArray[np.float32]:
    side = _THUMBNAIL_PIXELS + 2 * _SHIFT
    from_fovea_um = (np.indices((side, side)) - (side - 1) / 2) * _THUMBNAIL_UM
    vessels = gaussian_filter(view.shadows + view.choroid, _THUMBNAIL_UM / PIXEL_UM / 2)
    pixels = (from_fovea_um - view.origin_um[:, None, None]) / PIXEL_UM
    return np.asarray(map_coordinates(vessels, pixels, order=1), np.float32)
