"""An evaluation's outputs: the page, metrics.json, the tables, the figures and the methods."""

import html
import re
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd
from markupsafe import Markup

from amdprog.cohort.sheet import snake_case
from amdprog.errors import InputError
from amdprog.evaluation.evaluate import TABLES, Evaluation, summary
from amdprog.evaluation.hazard_ratios import REFERENCE
from amdprog.evaluation.risks import EVENT_WORDS, HEADLINE_MONTHS
from amdprog.evaluation.small_groups import MIN_PATIENTS
from amdprog.evaluation.survival import DEATH_WINDOW_MONTHS
from amdprog.files import write_json, write_text
from amdprog.outputs import Outputs
from amdprog.params import GROUPS, HORIZONS_MONTHS, GroupParams, Params
from amdprog.reporting import wording
from amdprog.reporting.drawing import FIGURE_SUFFIXES, Chart
from amdprog.reporting.pages import render, write_html
from amdprog.reporting.results import charts, verdicts
from amdprog.reporting.results.charts import SaliencyExample, saliency_figure
from amdprog.reporting.results.terminal import print_summary
from amdprog.study import PARAMS, REPORTS
from amdprog.tables import write_table

_PAGE, _METHODS, _METRICS, _SUMMARY = "index.html", "methods.md", "metrics.json", "summary.json"
_CURVES = ("pretraining", "head_training")
FILES = (
    *(_PAGE, _METHODS, _METRICS, _SUMMARY),
    *(f"tables/{name}.csv" for name in (*TABLES, *_CURVES)),
    *(f"figures/{name}.csv" for name in TABLES),
    *(
        f"figures/{name}{end}"
        for name in (*charts.CHARTS, *_CURVES, "saliency")
        for end in FIGURE_SUFFIXES
    ),
)
"""All that an evaluation may write. Git tracks `tables`, so whole tables go with the figures."""


@dataclass(frozen=True)
class Training:
    """How a study's model came about.

    Attributes:
        curves: Tables of measure, series, step and value.
        corrected: The number of usable scans whose layers the user gave.
        kept: The number that failed the quality check, and that a grader kept.
        pretraining_sizes: The `patients`, `eyes` and `visits` that were set aside for pretraining.
    """

    params: Params
    card: Mapping[str, Any]
    pretraining: Mapping[str, Any]
    curves: Mapping[str, pd.DataFrame]
    examples: Sequence[SaliencyExample]
    comparison: Sequence[Mapping[str, Any]] = ()
    corrected: int = 0
    kept: int = 0
    pretraining_sizes: Mapping[str, int] = field(default_factory=dict)

    @property
    def unused_covariates(self) -> list[str]:
        """Those that were asked for, and that the model does not have."""
        used = self.card.get("covariates") or ()
        return [name for name in self.params.data.covariates if snake_case(name) not in used]


@dataclass(frozen=True)
class Report:
    """
    Attributes:
        simulated: Whether the model or the scans are, which the page then says first.
        notes: What the page and the terminal should say of these results.
        warnings: The same, for what may be wrong with them.
    """

    results: Evaluation
    simulated: bool
    training: Training | None = None
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()

    def write(self, folder: Path, *, in_study: bool = False) -> None:
        """`in_study`, the page links to the study's other pages."""
        results, drawn, context = self.results, self._charts(), self._context()
        methods = render("reporting/results/methods.html", **context)
        write_html(
            folder / _PAGE,
            "reporting/results/page.html",
            **context,
            methods=Markup(methods),
            charts=drawn,
            study_page=_PAGE if in_study else None,
        )
        write_text(folder / _METHODS, _as_markdown(methods))
        public = {**results.public_tables, **(self.training.curves if self.training else {})}
        for place, tables in {"tables": public, "figures": results.tables}.items():
            for name, table in tables.items():
                write_table(folder / place / f"{name}.csv", table.map(wording.rounded))
        for name, figure in drawn.items():
            figure.write(folder / "figures" / name)
        metrics = {"simulated": self.simulated, **results.public_metrics}
        if self._inputs:
            weights = {name: about["weight"] for name, about in self._inputs.items()}
            metrics["inputs"] = {"weight": weights, **results.public_metrics.get("inputs", {})}
        write_json(folder / _METRICS, metrics)
        if self.training:
            write_json(folder / _SUMMARY, summary(results.metrics))

    def print_summary(self, folder: Path) -> None:
        print_summary(
            self.results.metrics,
            self._model_name,
            self._verdicts(),
            simulated=self.simulated,
            notes=self.notes,
            warnings=self.warnings,
            page=folder / _PAGE,
        )

    @property
    def _model_name(self) -> str:
        return str(self.training.card["label"]) if self.training else "The model"

    @property
    def _inputs(self) -> Mapping[str, Mapping[str, Any]]:
        """The `label` and `weight` of each of the model's inputs, by name."""
        return (self.training and self.training.card.get("inputs")) or {}

    @property
    def _labels(self) -> dict[str, str]:
        names = self.results.metrics.get("inputs", {}).get("only", ())
        labels = {name: about["label"] for name, about in self._inputs.items()}
        return {name: name for name in names} | labels

    def _verdicts(self) -> list[wording.Verdict]:
        metrics = self.results.metrics
        covariates = self.training.card.get("covariates", ()) if self.training else ()
        return [
            verdicts.against_chance(metrics, self._model_name),
            *verdicts.input_verdicts(metrics, self._labels, covariates),
            *verdicts.baseline_verdicts(metrics, self._model_name),
        ]

    def _charts(self) -> dict[str, Chart]:
        subject = charts.Subject(self.results.metrics, self._model_name, self._labels)
        tables = self.results.tables
        drawn = {n: draw(tables[n], subject) for n, draw in charts.CHARTS.items() if n in tables}
        if not self.results.metrics.get("inputs", {}).get("without"):
            drawn.pop("inputs", None)
        if self.training:
            for name, table in self.training.curves.items():
                if table["step"].nunique() > 1:  # A regression is fitted in one step.
                    drawn[name] = charts.training(table)
            if self.training.examples:
                drawn["saliency"] = saliency_figure(self.training.examples)
        return {name: replace(chart, simulated=self.simulated) for name, chart in drawn.items()}

    def _context(self) -> dict[str, Any]:
        """What the templates may use."""
        metrics = self.results.metrics
        return {
            "simulated": self.simulated,
            "notes": self.notes,
            "warnings": self.warnings,
            "metrics": metrics,
            "tables": {name: rows.to_dict("records") for name, rows in self.results.tables.items()},
            "names": self.results.names,
            "trial": self.results.trial,
            "training": self.training,
            "model_name": self._model_name,
            "inputs": self._inputs,
            "labels": self._labels,
            "verdicts": self._verdicts(),
            "event": EVENT_WORDS[metrics["event"]],
            "horizons": [0, *metrics["horizons_months"]],
            "stratified": verdicts.is_stratified(metrics),
            "words": wording,
            "claims": verdicts,
            "headline": HEADLINE_MONTHS,
            "paper_horizons": HORIZONS_MONTHS,
            "groups": GROUPS,
            "default_cuts": GroupParams().survival,
            "min_patients": MIN_PATIENTS,
            "death_window_months": DEATH_WINDOW_MONTHS,
            "reference": REFERENCE,
        }


def results_folder(
    out: Path, *, inputs: Sequence[Path | None], beside: Sequence[str] = ()
) -> AbstractContextManager[Path]:
    """Check now that results, and the files `beside` them, may go into a folder that a user named.

    The result is a context that gives a scratch folder to write into. When it ends, those files
    take the place of all that an earlier run left. The user's own and edited files stay.
    """
    if out.resolve().name == REPORTS.name and (out.resolve().parent / PARAMS).is_file():
        raise InputError(f"{out}: holds the study's own results. Name another folder.")
    outputs = Outputs("results", inputs)
    outputs.check_folder(out, [*FILES, *beside])
    return outputs.folder(out, stale=[*FILES, "*.csv", "*.json"])


def _as_markdown(methods: str) -> str:
    """The methods' only tags are p, b and mark."""
    paragraphs = (" ".join(text.split()) for text in re.findall(r"(?s)<p>(.*?)</p>", methods))
    text = re.sub("</?b>", "**", re.sub("</?mark>", "", "\n\n".join(paragraphs)))
    return (
        f"# Methods\n\n{html.unescape(text)}\n\n"
        "<!-- Made by amdprog. Each run replaces this file, so edit a copy. -->\n"
    )
