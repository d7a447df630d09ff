"""Applying a model to prepared scans, and deciding which of its numbers may be given."""

import datetime
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from amdprog.conversion.card import Card
from amdprog.conversion.covariates import TableData, clinical_facts, earlier_visits
from amdprog.conversion.explanation import DETECTION, FORECAST, MONTHS, MapPart, explain
from amdprog.conversion.inputs.input import ScanData
from amdprog.conversion.model import Model
from amdprog.errors import InputError
from amdprog.evaluation.risks import forecast
from amdprog.files import file_sha256
from amdprog.predict.results import CONVERTED, MAY_HAVE_CONVERTED, Refusal, Risk, as_sentence
from amdprog.preprocessing.prepare import Failure, PreparedScan
from amdprog.preprocessing.selection import ArgumentError
from amdprog.scans.scan import known_make, make_of
from amdprog.tables import Row

# Beside signs of neovascular AMD, a lower chance of having converted would reassure.
_LEAST_BESIDE_SIGNS = 0.5
COVARIATE_REMEDY = "Use the unit and the values of the training table, or leave the cell blank."


@dataclass(frozen=True)
class Assessment:
    """A risk and all that lies behind it, which is too large to keep for a whole batch.

    Attributes:
        spread: By month, the lowest and the highest of the fold models' chances.
        features: As `Model.encode` gave them, or None if the model was not applied.
        map_part: What `heat_map` needs beside them.
    """

    risk: Risk
    prepared: PreparedScan
    spread: dict[float, tuple[float, float]]
    features: list[torch.Tensor] | None
    map_part: MapPart | None = None


@dataclass(frozen=True)
class Assessor:
    """`training_scans` are the content hashes of all that the model has learnt from."""

    model: Model
    model_sha256: str
    training_scans: frozenset[str]
    months: Sequence[float]
    force: bool

    @classmethod
    def load(cls, file: Path, months: Sequence[float] | None, force: bool) -> Self:
        model = Model.for_scoring(file, untrained_baseline=False)
        months, longest = months or model.card.horizons_months, model.card.longest_months
        if not all(0 <= month <= longest for month in months):
            given = ", ".join(f"{month:g}" for month in months)
            raise ArgumentError(
                f"Months must lie from 0 to {longest} for this model. These were given: {given}."
            )
        training_scans = frozenset(model.card.provenance.scans)
        return cls(model, file_sha256(file), training_scans, sorted(set(months)), force)

    def assess_all(self, scans: Iterable[PreparedScan | Failure]) -> Iterator[Assessment | Refusal]:
        """A table's scans must come eye by eye, oldest first."""
        history = EarlierVisits()
        for scan in scans:
            named, table = scan.named, TableData()
            if isinstance(scan, Failure):
                yield _refusal(scan)
                continue
            if named.row:
                earlier = history.add(named.patient, named.eye, named.date, scan)
                table = TableData(earlier, clinical_facts(named.row.covariates))
            try:
                yield self.assess(scan, table)
            except Exception as error:  # One scan must not end a batch, whatever the cause.
                yield _refusal(Failure.of(named, error, scan.signs))

    def assess(self, scan: PreparedScan, table: TableData) -> Assessment:
        """Raises `InputError` where no number may be given."""
        risk, row = self._without_chances(scan), scan.named.row
        if row and row.converted:
            return Assessment(risk, scan, {}, None)
        if row and row.problem:
            cause = (
                "no risk is given, because `amdprog check` finds a problem in this patient's rows"
            )
            raise InputError(f"{cause}: {row.problem}", cause=f"{cause}.")
        if row and row.no_forecast:
            raise InputError(f"no risk is given. {as_sentence(row.no_forecast)}")

        card, scoring, inputs = self.model.card, self.model.scoring, self.model.inputs_in(table)
        doubts = self._doubts(scan, table, inputs)
        assert scan.crop
        features = self.model.encode(scan.crop)
        whole = card.longest_months + 1
        times = torch.tensor([*range(whole), *self.months], dtype=torch.float64)
        data = ScanData(scan.crop, asdict(scan.retina.measurements), table)
        raw = self.model.fold_curves(data, features, times)
        p, folds = (curve.numpy() for curve in self.model.ensemble(raw, times))
        if not np.isfinite(p).all():
            raise InputError("the model's output is not a number. Train the model again.")

        summary = scoring.summarise(p[None, scoring.months])
        has_signs = risk.neovascular_signs.flagged
        (flagged,), (group,) = summary["may_have_converted"], summary["risk_group"]
        if_dry = not card.detection_learnt or (has_signs and p[0] < _LEAST_BESIDE_SIGNS)
        if if_dry:
            p, folds = forecast(p[:1], p), forecast(folds[:, :1], folds)
        answer = DETECTION if (flagged or has_signs) and not if_dry else FORECAST
        at_horizon = raw[:, [0, 1 + MONTHS]].cpu().numpy()
        explanation, map_part = explain(self.model, data, features, at_horizon, answer)
        risk = replace(
            risk,
            already_converted=None if if_dry else float(p[0]),
            probability=dict(zip(self.months, p[whole:].tolist(), strict=True)),
            risk_score=float(summary["risk_score"][0]),
            risk_group=MAY_HAVE_CONVERTED if flagged or has_signs else str(group),
            curve=tuple(p[:whole].tolist()),
            doubts=tuple(doubts),
            inputs=tuple(inputs),
            missing_covariates=tuple(card.missing_covariates(inputs)) if row else (),
            explanation=explanation,
        )
        ranges = zip(folds.min(0), folds.max(0), strict=True)
        spread = dict(zip(times.tolist(), ranges, strict=True))
        return Assessment(risk, scan, spread, features, map_part)

    def _without_chances(self, scan: PreparedScan) -> Risk:
        """All that does not come from the model. It is the whole result for a converted eye."""
        named, retina, card = scan.named, scan.retina, self.model.card
        assert scan.signs
        return Risk(
            trained_on=card.trained_on,
            scan=named.path_text,
            series=named.series,
            patient=named.patient,
            eye=retina.scan.eye,
            date=retina.scan.date,
            already_converted=None,
            probability=dict.fromkeys(self.months),
            risk_score=None,
            risk_group=CONVERTED,
            neovascular_signs=scan.signs,
            measurements=retina.measurements,
            quality=retina.quality,
            doubts=(),
            curve=(),
            detection_learnt=card.detection_learnt,
            model_sha256=self.model_sha256,
            event=card.outcome.event,
            inputs=(),
            missing_covariates=(),
            seen_in_training=not self.training_scans.isdisjoint(scan.hashes),
            died=bool(named.row and named.row.died),
            explanation=None,
            table_row=named.row,
            **retina.origin,
        )

    def _doubts(self, scan: PreparedScan, table: TableData, inputs: Sequence[str]) -> list[str]:
        """The reasons to distrust a number. Those that forbid one raise `InputError` unless forced.

        A wrong covariate is a fault of the table, so it stops a model of any kind.
        """
        card, doubts = self.model.card, []
        if doubt := covariate_doubt(card, table.clinical):
            if not self.force:
                raise InputError(f"no risk is given, because {doubt}. {COVARIATE_REMEDY}")
            doubts.append(doubt)
        if far := unlike_training(card, scan):
            doubts.append(f"the scan is far from the training scans ({'; '.join(far)})")
        if not card.performance_for(inputs).beats_chance:
            doubts.append(
                "the model was not shown to forecast better than chance on its own test eyes"
            )
        if card.detection and card.detection.may_be_chance:
            doubts.append("the model was not shown to detect conversion better than chance")
        if doubts and card.trained_on == "clinical" and not self.force:
            raise InputError(
                f"no risk is given, because {'; and '.join(doubts)}. "
                "Use a model that suits this scan, or --force for research."
            )
        return doubts


class EarlierVisits:
    """The measurements of one eye's scans so far. A scan that failed is no part, as in training."""

    def __init__(self) -> None:
        self._visits: list[Row] = []

    def add(
        self, patient: str | None, eye: str | None, date: datetime.date | None, scan: PreparedScan
    ) -> dict[float, Mapping[str, Any]]:
        """Returns the scan's `TableData.earlier`. Another eye's scan begins a new history."""
        own = [
            visit for visit in self._visits if (visit["patient"], visit["eye"]) == (patient, eye)
        ]
        keys = {"patient": patient, "eye": eye, "date": date}
        self._visits = [*own, keys | asdict(scan.retina.measurements)]
        return earlier_visits(self._visits)[-1]


def covariate_doubt(card: Card, clinical: Mapping[str, str]) -> str | None:
    outside = card.check_covariates(clinical).outside
    return f"a covariate is unlike those in training ({'; '.join(outside)})" if outside else None


def unlike_training(card: Card, scan: PreparedScan, scanner: str | None = None) -> list[str]:
    """Each way in which a scan is far from the model's. `scanner` is for a file that names none."""
    assert scan.crop
    horizontal = scan.retina.scan.as_horizontal()
    facts = asdict(scan.retina.measurements) | asdict(horizontal.spacing)
    facts["make"] = make_of(horizontal) or (scanner and known_make(scanner))
    return card.provenance.far_outside(facts, scan.crop, card.crop)


def _refusal(failure: Failure) -> Refusal:
    """What its table says of the eye holds whatever became of the scan."""
    refusal, row = Refusal.of(failure), failure.named.row
    if not row:
        return refusal
    return replace(refusal, risk_group=CONVERTED if row.converted else None, died=row.died)
