"""The finished results that a risk page shows."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from amdprog.predict.results import CONVERTED, MAY_HAVE_CONVERTED, Refusal, Risk
from amdprog.reporting.album import Label
from amdprog.reporting.risk.ranking import GROUP_ORDER, Urgency, urgency
from amdprog.reporting.viewer import View

if TYPE_CHECKING:
    from amdprog.conversion.card import Card
    from amdprog.conversion.explanation import MapPart


@dataclass(frozen=True)
class Details:
    """What the page needs to show a scan in full. `map_part` is what the saliency shows."""

    view: View
    map_part: "MapPart | None"
    scanner: str | None
    layers_source: str
    simulated: bool


@dataclass(frozen=True, eq=False)
class Scored:
    """`spread` has, by month, the lowest and the highest of the fold models' chances."""

    label: Label
    risk: Risk
    spread: dict[float, tuple[float, float]]
    details: Details | None = None

    @property
    def flagged(self) -> bool:
        return self.risk.neovascular_signs.flagged

    @property
    def may_have_converted(self) -> bool:
        return self.risk.risk_group == MAY_HAVE_CONVERTED


@dataclass(frozen=True)
class Unscored:
    label: Label
    refusal: Refusal

    @property
    def alarming(self) -> bool:
        """Whether it shows signs of neovascular AMD that are news, and can still be treated."""
        known = self.refusal.risk_group == CONVERTED or self.refusal.died
        return self.refusal.neovascular_signs is not None and not known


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
        return any(one.alarming for one in self.newer_unscored)

    @property
    def may_have_converted(self) -> bool:
        return self.newer_signs or self.latest.may_have_converted

    @property
    def not_ranked(self) -> str | None:
        """Why the eye needs no forecast, if so."""
        risk, reasons = self.latest.risk, []
        if risk.table_row and risk.table_row.event_date:
            when = "by the day of" if risk.converted else "after"
            reasons.append(f"The table shows that this eye converted {when} this scan.")
        if risk.died:
            reasons.append("The patient has died.")
        return " ".join(reasons) or None

    @property
    def urgency(self) -> tuple[bool, Urgency]:
        with_signs = True, GROUP_ORDER.index(MAY_HAVE_CONVERTED), 0
        return not self.not_ranked, with_signs if self.newer_signs else urgency(self.latest.risk)


@dataclass(frozen=True)
class RiskReport:
    """
    Attributes:
        eyes: The most urgent first.
        passed_over: For each kind of other file, the first one's name, the count and the reason.
        simulated: Whether the model or any scan is.
        from_table: Whether a visits table said who is who.
        ids: Whether the page shows patient IDs and the names of files.
        input_labels: The plain name of each of the model's inputs and covariates.
        patient: Whose page it is, if it is for filing.
        patient_links: By ID, the address of each patient's own page.
    """

    card: "Card"
    converted_threshold: float | None
    eyes: Sequence[FollowedEye]
    unscored: Sequence[Unscored]
    passed_over: Sequence[tuple[str, int, str]]
    simulated: bool
    from_table: bool
    ids: bool
    input_labels: Mapping[str, str]
    patient: str | None = None
    patient_links: Mapping[str, str] = field(default_factory=dict)
