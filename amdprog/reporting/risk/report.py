"""The finished results that a risk page shows."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from amdprog.predict.results import MAY_HAVE_CONVERTED, Refusal, Risk
from amdprog.reporting.risk.viewer import Viewer

if TYPE_CHECKING:
    from amdprog.conversion.card import Card


@dataclass(frozen=True)
class Details:
    """What the page needs to show a scan in full."""

    viewer: Viewer
    scanner: str | None
    layers_source: str
    simulated: bool


@dataclass(frozen=True, eq=False)
class Scored:
    """`label` is the scan's name on the page, and `spread` the folds' range by month."""

    label: str
    risk: Risk
    spread: dict[float, tuple[float, float]]
    details: Details | None = None
    converted_later: bool = False

    @property
    def flagged(self) -> bool:
        return self.risk.neovascular_signs.flagged

    @property
    def converted(self) -> bool:
        return self.risk.risk_group == MAY_HAVE_CONVERTED

    @property
    def urgency(self) -> tuple[bool, bool, float]:
        return self.flagged, self.converted, max(self.risk.curve, default=0)


@dataclass(frozen=True)
class Unscored:
    """`reason` is the refusal's error without any path."""

    label: str
    refusal: Refusal
    reason: str

    @property
    def flagged(self) -> bool:
        return self.refusal.neovascular_signs is not None


@dataclass(frozen=True)
class FollowedEye:
    """
    Attributes:
        visits: By date. There is at least one.
        apart: Why no other scan was joined to these, unless a table says who is who.
        unscored: The scans that are known to be of this eye, and got no number.
    """

    visits: Sequence[Scored]
    apart: str | None = None
    unscored: list[Unscored] = field(default_factory=list)

    @property
    def latest(self) -> Scored:
        return self.visits[-1]

    @property
    def patient(self) -> str | None:
        return next(filter(None, (visit.risk.patient for visit in self.visits)), None)

    @property
    def newer_unscored(self) -> list[Unscored]:
        """The scans that may tell more than `latest` does."""
        since = self.latest.risk.date or datetime.date.min
        return [one for one in self.unscored if (one.refusal.date or since) >= since]

    @property
    def newer_signs(self) -> bool:
        return any(one.flagged for one in self.newer_unscored)

    @property
    def urgency(self) -> tuple[bool, bool, float]:
        return (True, True, 0) if self.newer_signs else self.latest.urgency


@dataclass(frozen=True)
class RiskReport:
    """
    Attributes:
        eyes: The most urgent first.
        passed_over: For each kind of other file, a label and the reason.
        simulated: Whether the model or any scan is.
        from_table: Whether a visits table said who is who.
        ids: Whether the page shows patient IDs.
        patient: Whose page it is, if it is for filing.
    """

    card: "Card"
    converted_threshold: float | None
    eyes: Sequence[FollowedEye]
    unscored: Sequence[Unscored]
    passed_over: Sequence[tuple[str, int, str]]
    simulated: bool
    from_table: bool
    ids: bool
    patient: str | None = None
