"""The pages of `amdprog risk --report` and `--patient-pages`."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from amdprog.evaluation.events import EVENT_WORDS
from amdprog.files import write_text
from amdprog.predict.results import NO_DETECTION_NOTICE, SIMULATED_NOTICE, percent
from amdprog.reporting.pages import render
from amdprog.reporting.risk import charts
from amdprog.reporting.risk.report import RiskReport, Scored
from amdprog.retina.measurements import CENTRAL, MEASUREMENTS

_TREND_MONTHS = 12
_LONGEST_NAME = 60


def write_risk_page(path: Path, report: RiskReport) -> None:
    scored = [visit for eye in report.eyes for visit in eye.visits]
    shown = [visit for visit in scored if visit.details]
    page = render(
        "reporting/risk/page.html",
        **vars(report),
        scored=scored,
        event=EVENT_WORDS[report.card.outcome.event].name,
        used_table=any(visit.risk.used_table for visit in scored),
        anchors={visit: f"scan-{n}" for n, visit in enumerate(shown, 1)},
        notice=SIMULATED_NOTICE,
        no_detection=NO_DETECTION_NOTICE,
        percent=percent,
        central=CENTRAL,
        circles={name: MEASUREMENTS[name] for name in MEASUREMENTS if name.endswith("mm_mm3")},
        curve_of=_curve,
        trends_of=_trends,
        thickness_grid=charts.thickness_grid,
        trend_months=_TREND_MONTHS,
    )
    # A file's name need not be valid Unicode.
    write_text(path, page.encode(errors="replace").decode())


def patient_page_name(patient: str) -> str:
    """Safe on any system. Two IDs never share one, even where letter case is ignored."""
    plain = re.sub(r"[^A-Za-z0-9-]+", "_", patient)[:_LONGEST_NAME]
    if plain == patient == patient.upper():
        return f"patient-{plain}.html"
    digest = hashlib.sha256(patient.encode(errors="backslashreplace")).hexdigest()
    return f"patient-{plain}.{digest[:8]}.html"


def _curve(visit: Scored) -> str:
    curve = visit.risk.curve
    return charts.risk_curve(curve, [visit.spread[month] for month in range(len(curve))])


def _trends(visits: Sequence[Scored]) -> tuple[str, str] | None:
    dates = [visit.risk.date for visit in visits if visit.risk.date]
    if len(set(dates)) < 2:
        return None
    chances = [visit.risk.curve[_TREND_MONTHS] for visit in visits]
    spread = [visit.spread[_TREND_MONTHS] for visit in visits]
    return (
        charts.risk_trend(dates, chances, spread, [visit.converted for visit in visits]),
        charts.drusen_trend(dates, [visit.risk.measurements.drusen_volume_mm3 for visit in visits]),
    )
