"""The tables of `amdprog compare`, as CSV, as Markdown and for the results page."""

import json
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any

import pandas as pd

from amdprog.evaluation.risks import HEADLINE_MONTHS
from amdprog.files import atomic, file_sha256, write_json, write_text
from amdprog.params import HORIZONS_MONTHS
from amdprog.reporting import wording
from amdprog.runtime.keys import digest
from amdprog.study import COMPARISON, PREDICTIONS, Study
from amdprog.tables import write_table

FORMAT_VERSION = 1
_TITLES = {
    "table-1": (
        "Table I: ablations and video networks",
        "frozen Morph-SSL; for amdprog's default, Morph-SSL with the survival head",
    ),
    "table-2": ("Table II: ways to pretrain", "Morph-SSL in the same set-up"),
    "seeds": ("Pretrained against untrained, over seeds", "Morph-SSL with the same seed"),
    "hub": ("A published encoder, as the survival head's only input", "Morph-SSL"),
}
_FORECAST = ("forecast", HEADLINE_MONTHS)
_PAPER = [("paper", months) for months in HORIZONS_MONTHS]
_SIMULATED = "**Simulated data.** These tables are a demonstration, and say nothing about patients."


@dataclass(frozen=True)
class TextGrid:
    """Text to lay out. A line with one cell heads a section."""

    title: str
    caption: str
    header: list[str]
    lines: list[list[str]]


@dataclass(frozen=True)
class Comparison:
    """One of the paper's tables, with a grid for each metric."""

    name: str
    title: str
    grids: list[TextGrid]


def write_comparison(study: Study, metrics: pd.DataFrame) -> None:
    """`metrics` has a line for each row, protocol and horizon."""
    parts = dict(iter(metrics.groupby("table", sort=False)))
    resamples = study.params.evaluate.resamples
    tables = [
        Comparison(name, _TITLES[name][0], [*_grids(name, part, resamples)])
        for name, part in parts.items()
    ]
    simulated = (metrics["trained_on"] == "simulated").any()
    with atomic(study.root / COMPARISON) as folder:
        for name, part in parts.items():
            write_table(folder / f"{name}.csv", part.drop(columns="table").map(wording.rounded))
        write_text(folder / "tables.md", "\n".join(_markdown(tables, simulated)))
        content = {"version": FORMAT_VERSION, "study": _fingerprint(study)}
        write_json(folder / "tables.json", content | {"tables": [*map(asdict, tables)]})


def read_comparison(study: Study) -> list[dict[str, Any]]:
    """The tables as written, unless the study's settings or results have changed since."""
    path = study.root / COMPARISON / "tables.json"
    content = json.loads(path.read_bytes()) if path.is_file() else {}
    return content["tables"] if content.get("study") == _fingerprint(study) else []


def _fingerprint(study: Study) -> str:
    predictions = study.made_by("train-ttc", PREDICTIONS / "model.csv")
    return digest(study.params.model_dump(mode="json"), file_sha256(predictions))


def _grids(name: str, metrics: pd.DataFrame, resamples: int) -> Iterator[TextGrid]:
    def grid(
        title: str, caption: str, columns: list[tuple[str, int]], cell: Callable[[Any], str]
    ) -> TextGrid:
        header = [
            f"{t} months" if kind == "paper" else f"Forecast, {t} months" for kind, t in columns
        ]
        return TextGrid(title, caption, ["", *header], [*_lines(metrics, columns, cell)])

    yield grid(
        "AUC",
        "By the paper's protocol, in which eyes that have already converted count as hits: mean "
        "± SD over folds. The forecast is of unconverted eyes alone, within folds and pooled "
        "over sites, with its 95% CI.",
        [*_PAPER, _FORECAST],
        _auc,
    )
    yield grid(
        "Balanced accuracy",
        "Mean ± SD over folds, at each fold's one threshold from validation data.",
        _PAPER,
        lambda line: _mean_and_sd(line.balanced_accuracy, line.balanced_accuracy_sd),
    )
    yield grid(
        f"Difference in AUC from {_TITLES[name][1]}",
        "In brackets: p from a bootstrap of patients / p from DeLong's test, which takes each scan "
        "as independent. Both ignore randomness in training and multiple comparisons.",
        [*_PAPER, _FORECAST],
        lambda line: _difference(line, resamples),
    )
    if len(falling := metrics.groupby("row").filter(lambda lines: lines["falls"].any())):
        yield TextGrid(
            "Predictions that fall with time",
            f"Of {falling['scans'].max():,} scans. The other rows have none.",
            ["", *(f"From {a} to {b} months" for a, b in pairwise(HORIZONS_MONTHS))],
            [*_lines(falling, _PAPER[1:], lambda line: f"{line.falls:,.0f}")],
        )


def _lines(
    metrics: pd.DataFrame, columns: list[tuple[str, int]], cell: Callable[[Any], str]
) -> Iterator[list[str]]:
    for section, part in metrics.groupby("section", sort=False):
        if section:
            yield [section]
        for label, lines in part.groupby("row", sort=False):
            cells = {(line.protocol, line.months): line for line in lines.itertuples()}
            yield [label, *(cell(cells[column]) for column in columns)]


def _auc(line: Any) -> str:
    if line.protocol == "paper":
        return _mean_and_sd(line.auc, line.auc_sd)
    low, high = line.auc_ci_low, line.auc_ci_high
    interval = wording.span(low, high, wording.precise(".2f", line.auc, low, high))
    return str(wording.Shown(wording.number(line.auc, wording.precise(".3f", line.auc)), interval))


def _mean_and_sd(mean: float, sd: float) -> str:
    return wording.number(mean, wording.precise(".3f", mean)) + (
        "" if pd.isna(sd) else f" ± {sd:.2f}"
    )


def _difference(line: Any, resamples: int) -> str:
    if pd.isna(line.reference):
        return "reference"
    by_patient = wording.bootstrap_p({"p": line.p_by_patient}, "p", resamples)
    by_scan = wording.number(line.p_delong_by_scan, "p")
    return f"{wording.number(line.difference, '+.3f')} ({by_patient} / {by_scan})"


def _markdown(tables: list[Comparison], simulated: bool) -> Iterator[str]:
    yield "# Comparisons\n"
    if simulated:
        yield f"{_SIMULATED}\n"
    for table in tables:
        yield f"## {table.title}\n"
        for grid in table.grids:
            yield f"### {grid.title}\n\n{grid.caption}\n"
            rule = ["---", *["---:"] * (len(grid.header) - 1)]
            for cells in (grid.header, rule, *grid.lines):
                yield f"| {' | '.join(cells)} |" if cells[1:] else f"| **{cells[0]}** |"
            yield ""
