"""From scans to their risk."""

import datetime
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from numbers import Real
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from amdprog.conversion.inputs.input import Known
from amdprog.conversion.model import Model
from amdprog.errors import InputError
from amdprog.evaluation.risks import forecast
from amdprog.files import file_sha256
from amdprog.predict.arguments import gather
from amdprog.predict.examining import Examined, covariates_of, examine, examine_all
from amdprog.predict.history import with_history
from amdprog.predict.reading import Found, FoundScan
from amdprog.predict.results import MAY_HAVE_CONVERTED, Refusal, Risk
from amdprog.retina.analysis import Retina
from amdprog.retina.prepare import Prepared
from amdprog.runtime.cluster import on_cluster
from amdprog.scans.makes import make_of
from amdprog.scans.memory import AnyPath, AnySpacing, as_path
from amdprog.study import find_model

# Beside signs of neovascular AMD, a lower chance of having converted would reassure.
_LEAST_BESIDE_SIGNS = 0.5


class MonthsError(InputError, ValueError):
    """To a Python caller it is a wrong argument."""


def risk(
    *scans: Any,
    model: AnyPath | None = None,
    months: float | Iterable[float] | None = None,
    visits: AnyPath | None = None,
    table: Mapping[str, Any] | None = None,
    spacing: AnySpacing | None = None,
    eye: str | None = None,
    series: str | None = None,
    layers: AnyPath | None = None,
    dates: Sequence[datetime.date | str] | None = None,
    ids: bool = False,
    force: bool = False,
) -> list[Risk | Refusal]:
    """Score scans, as `amdprog risk` does.

    A scan that cannot be judged gives a `Refusal` with the reason, and the others go on. A wrong
    argument raises `TypeError` or `ValueError`. Files that are no scans are named in a warning.

    Args:
        scans: Files, folders, volumes in memory, or lists of these. A volume is a `Scan`, a
            TorchIO image, or an array (B-scans, depth, A-scans), which needs `spacing`.
        model: A model file. By default `AMDPROG_MODEL`, else that of the enclosing study.
        months: The times at which to give the chance of having converted. By default, the model's
            own horizons.
        visits: A visits table, in place of `scans`. The model then uses each eye's earlier visits
            and covariates too.
        table: How to read it, with the keys under `table` in params.yaml.
        spacing: Axial, lateral and between B-scans, in µm. For scans that lack it, as is `eye`.
        series: Which volume of a file that holds several. By default, each.
        layers: A file of your own layers, for a single scan.
        dates: One for each scan. They replace the files' own.
        ids: Give each result the `patient` of its header.
        force: For research: give a number even where a clinically trained model would decline.
    """
    times = None if months is None else _as_months(months)
    file = None if model is None else as_path(model)
    given: dict[str, Any] = {"spacing": spacing, "eye": eye, "series": series, "layers": layers}
    given["covariates"] = () if visits is None else covariates_of(find_model(file))
    found = gather(scans, visits=visits, table=table, dates=dates, ids=ids, **given)
    assessor = Assessor.load(find_model(file), times, force)
    return list(assessor.assess_all(assessor.informed(found)))


def _as_months(months: Any) -> list[float]:
    times = list(months) if isinstance(months, Iterable) else [months]
    if not all(isinstance(month, Real) for month in times):
        raise TypeError(f"months must be numbers, such as (6, 12, 18), not {months!r}")
    if not times or not all(month >= 0 for month in times):
        raise ValueError(f"months must be 0 or more, not {months!r}")
    return times


@dataclass(frozen=True)
class Assessment:
    """A risk and all that lies behind it, which is too large to keep for a whole batch.

    Attributes:
        spread: By month, the lowest and the highest of the fold models' chances.
        features: As `Model.encode` gave them.
        turned: As in `Examined`.
    """

    risk: Risk
    spread: dict[float, tuple[float, float]]
    retina: Retina
    features: list[torch.Tensor]
    turned: bool


@dataclass(frozen=True)
class Assessor:
    model: Model
    model_sha256: str
    months: Sequence[float]
    force: bool

    @classmethod
    def load(cls, file: Path, months: Sequence[float] | None, force: bool) -> Self:
        model = Model.for_scoring(file)
        months, longest = months or model.card.horizons_months, model.card.longest_months
        if not all(0 <= month <= longest for month in months):
            given = ", ".join(f"{month:g}" for month in months)
            raise MonthsError(
                f"Months must lie from 0 to {longest} for this model. These were given: {given}."
            )
        return cls(model, file_sha256(file), sorted(set(months)), force)

    def informed(self, found: Sequence[Found], cluster: str | None = None) -> list[Found]:
        """The scans with their eyes' earlier measurements, if the model reads those."""
        return with_history(found, cluster) if "change" in self.model.card.inputs else list(found)

    def assess_all(self, scans: Sequence[Found]) -> Iterator[Risk | Refusal]:
        return map(self.answer, scans, examine_all(scans, self.model.card.crop))

    def assess_on_cluster(self, scans: Sequence[Found], address: str) -> Iterator[Risk | Refusal]:
        """As `assess_all`, on the workers of a Dask scheduler."""
        return on_cluster(address, self.answer, scans)

    def answer(
        self,
        found: Found,
        examined: Examined | Refusal | None = None,
        on_risk: Callable[[Assessment], None] | None = None,
    ) -> Risk | Refusal:
        """`on_risk` sees what lies behind a risk before that is let go."""
        if isinstance(examined := examined or examine(found, self.model.card.crop), Refusal):
            return examined
        assert isinstance(found, FoundScan)
        try:
            assessment = self._assess(found, examined)
            if on_risk:
                on_risk(assessment)
        except Exception as error:  # One scan must not end a batch, whatever the cause.
            return found.refused(error, examined.signs)
        return assessment.risk

    def _assess(self, found: FoundScan, examined: Examined) -> Assessment:
        path, card, prepared, signs = found.path, self.model.card, examined.prepared, examined.signs
        retina = prepared.retina
        doubts = self._doubts(prepared, self.model.reads_table(found.record))
        if doubts and card.trained_on == "clinical" and not self.force:
            raise InputError(
                f"{path}: no risk is given, because {'; and '.join(doubts)}. "
                "Use a model that suits this scan, or --force for research."
            )
        scoring, whole = self.model.scoring, card.longest_months + 1
        times = torch.tensor([*range(whole), *self.months], dtype=torch.float64)
        features = self.model.encode(prepared.crop)
        known = Known.of(prepared, found.record)
        p, folds = (curve.numpy() for curve in self.model.curves(known, features, times))
        if not np.isfinite(p).all():
            raise InputError(f"{path}: the model's output is not a number. Train the model again.")
        summary = scoring.summarise(p[None, scoring.months])
        (converted,), (group,) = summary["may_have_converted"], summary["risk_group"]
        if_dry = not card.detection_learnt or (signs.flagged and p[0] < _LEAST_BESIDE_SIGNS)
        if if_dry:
            p, folds = forecast(p[:1], p), forecast(folds[:, :1], folds)
        answer = Risk(
            scan=str(path),
            series=found.series,
            patient=found.patient,
            eye=retina.scan.eye,
            date=retina.scan.date,
            trained_on=card.trained_on,
            already_converted=None if if_dry else float(p[0]),
            probability=dict(zip(self.months, p[whole:].tolist(), strict=True)),
            risk_score=float(summary["risk_score"][0]),
            risk_group=MAY_HAVE_CONVERTED if converted or signs.flagged else str(group),
            neovascular_signs=signs,
            measurements=retina.measurements,
            quality=retina.quality,
            doubts=tuple(doubts),
            curve=tuple(p[:whole].tolist()),
            detection_learnt=card.detection_learnt,
            model_sha256=self.model_sha256,
            event=card.outcome.event,
            inputs=tuple(self.model.inputs_in(found.record)),
        )
        spread = dict(
            zip(times.tolist(), zip(folds.min(0), folds.max(0), strict=True), strict=True)
        )
        return Assessment(answer, spread, retina, features, examined.turned)

    def _doubts(self, prepared: Prepared, with_table: bool) -> list[str]:
        card, retina = self.model.card, prepared.retina
        facts = asdict(retina.measurements) | asdict(retina.scan.spacing)
        facts["make"] = make_of(retina.scan)
        doubts = []
        if outside := card.provenance.far_outside(facts, prepared.crop, card.crop):
            doubts.append(f"the scan is far from the training scans ({'; '.join(outside)})")
        if not card.performance_with(with_table).beats_chance:
            doubts.append(
                "the model was not shown to forecast better than chance on its own test eyes"
            )
        if card.detection and card.detection.may_be_chance:
            doubts.append("the model was not shown to detect conversion better than chance")
        return doubts
