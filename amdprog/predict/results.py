"""What `risk` answers for one scan, and results as a table. It needs no torch."""

import datetime
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, fields
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self

from amdprog.conversion.covariates import covariate_words
from amdprog.evaluation.risks import EVENT_WORDS, forecast
from amdprog.params import Event, TrainedOn
from amdprog.preprocessing.named_scan import TableRow, scan_name
from amdprog.preprocessing.prepare import Failure
from amdprog.retina.analysis import ORIGIN_COLUMNS
from amdprog.retina.fovea import FoveaOrigin
from amdprog.retina.layer_sources import Origin
from amdprog.retina.measurements import Measurements
from amdprog.retina.quality import Quality
from amdprog.retina.signs import NeovascularSigns
from amdprog.scans.scan import Eye

if TYPE_CHECKING:
    import pandas as pd

    from amdprog.conversion.explanation import Explanation

CONVERTED = "converted"
MAY_HAVE_CONVERTED = "may have converted"
SIMULATED_NOTICE = (
    "This model was trained on simulated eyes. "
    "Its numbers are a demonstration, not an estimate for this patient."
)
SIMULATED_PICTURES_NOTICE = (
    "This model was trained on simulated eyes. "
    "Its pictures and numbers are a demonstration, not an estimate for this patient."
)
NO_DETECTION_NOTICE = (
    "This model cannot tell whether an eye has already converted, because too few of its training "
    "scans showed one. Its chances hold only for an eye that is still dry."
)
SIGNS_NOTICE = (
    "A detector that was trained on real scans found signs of neovascular AMD in this scan. "
    "The chances hold only if the eye is still dry."
)
SIGNS_SOURCE = (
    "The signs of neovascular AMD come from a detector that was trained on real scans. "
    "They and the measurements do not depend on the model."
)


def notices(trained_on: TrainedOn, detection_learnt: bool, event: Event) -> list[str]:
    """What every output of a model says first."""
    said = {SIMULATED_NOTICE: trained_on == "simulated", NO_DETECTION_NOTICE: not detection_learnt}
    said[f'This model predicts {EVENT_WORDS[event].defined}: "converted" means that.'] = (
        event != "nAMD"
    )
    return [notice for notice, applies in said.items() if applies]


def percent(p: float | None) -> str:
    """Rounded, but never to certainty."""
    if p is None:
        return "unknown"
    return "<1%" if p < 0.005 else ">99%" if p >= 0.995 else f"{p:.0%}"


def times(ratio: float) -> str:
    """An odds ratio, to two digits. Far from 1 they would mean nothing."""
    if not 0.01 <= ratio < 99.5:
        return "× <0.01" if ratio < 1 else "× >99"
    return f"× {ratio:.{2 if ratio < 0.995 else 1 if ratio < 9.95 else 0}f}"


def signs_columns(signs: NeovascularSigns | None) -> dict[str, Any]:
    """`neovascular_signs` in a table."""
    return {
        "neovascular_signs": signs and signs.flagged,
        "neovascular_signs_score": signs and signs.score,
        "neovascular_signs_bscans": signs and (" ".join(map(str, signs.bscans)) or None),
        "neovascular_signs_seen": signs and (", ".join(signs.kinds) or None),
    }


@dataclass(frozen=True)
class Risk:
    """A scan's numbers.

    Attributes:
        patient: From a table, or from the header on request.
        series: Which volume it is, if its file holds several.
        already_converted: None if the model did not learn detection, or if it gives under 50%
            for a scan with `neovascular_signs`.
        probability: By month, the chance of having converted by then, which never falls. It
            includes `already_converted`, or without that supposes that the eye is still dry.
        risk_group: `low`, `moderate`, `high`, `may have converted`, or `converted` if its table
            shows the event by that day. Such an eye has None for every chance, and no `curve`.
        neovascular_signs: From a detector that was trained on real scans, whatever the model.
        doubts: Reasons to distrust these numbers, for which a clinically trained model gives
            none unless forced.
        curve: The chance at each whole month from 0 to the model's longest horizon.
        event: What the model predicts: `nAMD`, `GA`, or `late` for the first of the two.
        inputs: What the model had for this scan, with each covariate by its name.
        missing_covariates: Those of the model that the scan's row lacks.
        explanation: How much of the forecast came from the image, the earlier visits and each
            covariate. None for a converted eye, and for the paper's head in formats 2 and 3.
        seen_in_training: Whether the model has learnt from this very scan.
        died: Whether its table has a date of death. That changes no number.
        layers_source, fovea_source, amdprog_version: How the scan was measured.
    """

    trained_on: TrainedOn
    scan: str
    series: str | None
    patient: str | None = field(repr=False)
    eye: Eye | None
    date: datetime.date | None
    already_converted: float | None
    probability: dict[float, float | None]
    risk_score: float | None
    risk_group: str
    neovascular_signs: NeovascularSigns
    measurements: Measurements
    quality: Quality
    doubts: tuple[str, ...]
    curve: tuple[float, ...] = field(repr=False)
    detection_learnt: bool
    model_sha256: str = field(repr=False)
    event: Event
    inputs: tuple[str, ...]
    missing_covariates: tuple[str, ...]
    seen_in_training: bool
    died: bool
    explanation: "Explanation | None"
    layers_source: Origin
    fovea_source: FoveaOrigin
    amdprog_version: str
    table_row: TableRow | None = field(repr=False, compare=False)

    @property
    def name(self) -> str:
        return scan_name(self.scan, self.series)

    @property
    def row(self) -> int | None:
        return self.table_row.number if self.table_row else None

    @property
    def converted(self) -> bool:
        return self.risk_group == CONVERTED

    @property
    def remarks(self) -> list[str]:
        """What to know about this one scan, in whole sentences."""
        remarks, row, event = [], self.table_row, EVENT_WORDS[self.event].name
        if self.converted:
            remarks.append(
                f"The table shows {event} in this eye by this day, so it gets no chances."
            )
        if self.died:
            remarks.append("The table shows that this patient has died.")
        if self.seen_in_training and not self.converted:
            remarks.append(
                "The model was trained on this scan, so it is no fair test of the model."
            )
        if names := ", ".join(map(covariate_words, self.missing_covariates)):
            remarks.append(f"For this visit, the table does not give: {names}.")
        if row and row.note:
            remarks.append(as_sentence(row.note))
        return remarks

    @property
    def notice(self) -> str:
        said = notices(self.trained_on, self.detection_learnt, self.event)
        if self.neovascular_signs.flagged and self.already_converted is None and not self.converted:
            said.append(SIGNS_NOTICE)
        return " ".join(said + self.remarks)

    def to_json(self) -> dict[str, Any]:
        item = {"notice": self.notice} | asdict(self)
        del item["table_row"]
        item["date"] = self.date and self.date.isoformat()
        item["probability"] = {f"{month:g}": p for month, p in self.probability.items()}
        return {key: x for key, x in item.items() if x or key not in ("notice", "patient")}

    def to_row(self) -> dict[str, Any]:
        """The cells of a table, none of which is nested."""
        item = self.to_json()
        nested = (
            "probability",
            "measurements",
            "quality",
            "curve",
            "detection_learnt",
            "explanation",
        )
        return {
            **{key: value for key, value in item.items() if key not in nested},
            **{f"p_{month}m": p for month, p in item["probability"].items()},
            **{
                f"forecast_{month}m": float(forecast(self.already_converted or 0, p))
                for month, p in item["probability"].items()
                if p is not None
            },
            **item["measurements"],
            **signs_columns(self.neovascular_signs),
            "quality_score": self.quality.score,
            "inputs": "; ".join(self.inputs) or None,
            "missing_covariates": "; ".join(self.missing_covariates) or None,
            "doubts": "; ".join(self.doubts) or None,
            "notes": "; ".join(self.quality.notes) or None,
        }


@dataclass(frozen=True)
class Refusal:
    """A scan that got no number, and why.

    Attributes:
        patient: From a table, or from the header on request. `eye` and `date` come with it.
        neovascular_signs: Only if the scan could be read, and is flagged.
        row: Its row in a visits table.
        cause: The error without the name of any file, for a page that may be shared.
        risk_group: `converted` or None. This and `died` are as in a `Risk`.
    """

    scan: str
    error: str
    series: str | None = None
    patient: str | None = field(default=None, repr=False)
    eye: Eye | None = None
    date: datetime.date | None = None
    neovascular_signs: NeovascularSigns | None = None
    row: int | None = None
    cause: str = field(default="", repr=False)
    risk_group: str | None = None
    died: bool = False

    @classmethod
    def of(cls, failure: Failure) -> Self:
        named, signs = failure.named, failure.signs
        return cls(
            named.path_text,
            str(failure.error),
            named.series,
            named.patient,
            named.eye if named.patient else None,
            named.date,
            signs if signs and signs.flagged else None,
            named.row.number if named.row else None,
            failure.error.cause,
        )

    @property
    def name(self) -> str:
        return scan_name(self.scan, self.series)

    def to_json(self) -> dict[str, Any]:
        item = asdict(self) | {"date": self.date and self.date.isoformat()}
        return {key: x for key, x in item.items() if x and key not in ("row", "cause")}

    def to_row(self) -> dict[str, Any]:
        return self.to_json() | signs_columns(self.neovascular_signs)


def to_frame(results: Iterable[Any]) -> "pd.DataFrame":
    """The results of `risk` or `measure`, with the columns of their CSV files."""
    import pandas as pd  # It is slow to load, and `risk` on a scan needs no table.

    results = list(results)
    if strangers := [result for result in results if not hasattr(result, "to_row")]:
        raise TypeError(f"results must come from risk or measure, not be {strangers[0]!r}")
    table = pd.DataFrame([result.to_row() for result in results])
    if all(isinstance(result, Risk | Refusal) for result in results):
        months = [m for result in results if isinstance(result, Risk) for m in result.probability]
        table = table.reindex(columns=risk_columns(months))
    return table.assign(date=pd.to_datetime(table["date"])) if "date" in table else table


def risk_columns(months: Iterable[float]) -> list[str]:
    months = sorted(set(months))
    return [
        *("trained_on", "notice", "scan", "patient", "eye", "date", "already_converted"),
        *(f"p_{month:g}m" for month in months),
        *("risk_score", "risk_group", *signs_columns(None)),
        *(field.name for field in fields(Measurements)),
        *("quality_score", "doubts", "error", "series", "notes", "model_sha256", "event", "inputs"),
        *(f"forecast_{month:g}m" for month in months if month),
        *("missing_covariates", "seen_in_training", "died", *ORIGIN_COLUMNS),
    ]


def as_sentence(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:].rstrip('.')}."


class Named(Protocol):
    @property
    def scan(self) -> str: ...
    @property
    def series(self) -> str | None: ...


def short_names(results: Sequence[Named]) -> dict[str, str]:
    """Each `name` without the folders that all share, which may be named for the patient."""
    folders = zip(*(Path(result.scan).parent.parts for result in results), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, folders)))
    return {
        scan_name(one.scan, one.series): scan_name(
            str(Path(*Path(one.scan).parts[shared:])), one.series
        )
        for one in results
    }
