"""The pages of `amdprog risk --report` and `--patient-pages`."""

import hashlib
import math
import re
from collections.abc import Sequence
from pathlib import Path

from amdprog.evaluation.risks import EVENT_WORDS
from amdprog.predict.results import NO_DETECTION_NOTICE, SIMULATED_NOTICE, Risk, percent, times
from amdprog.reporting.pages import write_html
from amdprog.reporting.risk import charts
from amdprog.reporting.risk.ranking import GROUP_ORDER, RANKED_MONTH, beside
from amdprog.reporting.risk.report import RiskReport, Scored
from amdprog.retina.measurements import CENTRAL, LESIONS, MEASUREMENTS

_TREND_MONTHS = 12
_LONGEST_NAME = 60
# The odds ratio, up or down, that fills its half of a bar.
_LONGEST_BAR = 8


def write_risk_page(path: Path, report: RiskReport) -> None:
    card, labels = report.card, report.input_labels
    scored = [visit for eye in report.eyes for visit in eye.visits]
    shown = [visit for visit in scored if visit.details]
    risks = [visit.risk for visit in scored if not visit.risk.converted]
    inputs = [risk.inputs for risk in risks] or [()]
    doubts = dict.fromkeys(risks[0].doubts if risks else ())
    is_worklist = len(report.eyes) > 1 and not report.patient
    write_html(
        path,
        "reporting/risk/page.html",
        **vars(report),
        **_cut_off_words(report, risks),
        scored=scored,
        event=EVENT_WORDS[card.outcome.event].name,
        performance=card.describe_for(inputs),
        missing_covariates=sorted({n for r in risks for n in card.missing_covariates(r.inputs)}),
        input_names=lambda names: [labels.get(name, name) for name in names],
        shared_doubts=[doubt for doubt in doubts if all(doubt in risk.doubts for risk in risks)],
        all_trained_on=is_worklist and all(visit.risk.seen_in_training for visit in scored),
        is_worklist=is_worklist,
        anchors={visit: f"scan-{n}" for n, visit in enumerate(shown, 1)},
        notice=SIMULATED_NOTICE,
        no_detection=NO_DETECTION_NOTICE,
        percent=percent,
        times=times,
        bar_share=lambda ratio: min(abs(math.log(ratio, _LONGEST_BAR)), 1),
        group_order=GROUP_ORDER,
        ranked_month=RANKED_MONTH,
        central=CENTRAL,
        circles={name: MEASUREMENTS[name] for name in MEASUREMENTS if name.endswith("mm_mm3")},
        lesions=LESIONS,
        curve_of=_curve,
        trends_of=_trends,
        trend_months=_TREND_MONTHS,
    )


def patient_page_name(patient: str) -> str:
    """Safe on any system. Two IDs never share one, even where letter case is ignored."""
    plain = re.sub(r"[^A-Za-z0-9-]+", "_", patient)[:_LONGEST_NAME]
    if plain == patient == patient.upper():
        return f"patient-{plain}.html"
    digest = hashlib.sha256(patient.encode(errors="backslashreplace")).hexdigest()
    return f"patient-{plain}.{digest[:8]}.html"


def _cut_off_words(report: RiskReport, risks: Sequence[Risk]) -> dict[str, object]:
    """Cut-offs and the numbers that they sort, with the digits that show which side each is on."""
    cuts, threshold = report.card.group_cuts, report.converted_threshold or 0
    scores = [risk.risk_score for risk in risks if risk.risk_score is not None]
    chances = [100 * risk.already_converted for risk in risks if risk.already_converted]
    cut_texts = [beside(cut, scores) for cut in cuts]
    threshold_text = beside(100 * threshold, [0, 100, *chances], decimals=0)

    def now_text(p: float | None) -> str:
        if p is None or percent(p) != percent(threshold):
            return percent(p)
        return f"{beside(100 * p, [0, 100, float(threshold_text)], decimals=0)}%"

    return {
        "cut_texts": cut_texts,
        "threshold_text": f"{threshold_text}%",
        "score_text": lambda score: beside(score, map(float, cut_texts)),
        "now_text": now_text,
    }


def _curve(visit: Scored) -> str:
    curve = visit.risk.curve
    return charts.risk_curve(curve, [visit.spread[month] for month in range(len(curve))])


def _trends(visits: Sequence[Scored]) -> dict[str, str | None] | None:
    """The drusen at every visit, and the risk at those before any known conversion."""
    dates = [visit.risk.date for visit in visits if visit.risk.date]
    if len(set(dates)) < 2:
        return None
    drusen = [visit.risk.measurements.drusen_volume_mm3 for visit in visits]
    at_risk, risk = [visit for visit in visits if not visit.risk.converted], None
    if len(set(days := dates[: len(at_risk)])) > 1:
        risk = charts.risk_trend(
            days,
            [visit.risk.curve[_TREND_MONTHS] for visit in at_risk],
            [visit.spread[_TREND_MONTHS] for visit in at_risk],
            [visit.may_have_converted for visit in at_risk],
        )
    return {"risk": risk, "drusen": charts.drusen_trend(dates, drusen)}
