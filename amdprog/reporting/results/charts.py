"""The results' figures, each drawn from its table or its examples."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from string import ascii_uppercase
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray

from amdprog.cohort.problems import count
from amdprog.evaluation.risks import EVENT_WORDS, HEADLINE_MONTHS, EventWords
from amdprog.params import GROUPS
from amdprog.reporting import wording
from amdprog.reporting.drawing import ACCENT, GREY, GROUP_COLOURS, RULE, Chart, chart, is_narrow
from amdprog.reporting.panels import Panel
from amdprog.reporting.results import verdicts
from amdprog.reporting.wording import sentence_case

_COLOURS = {"measurements": "#e08a00", "untrained": "#8a949c"}
_FEATURE_COLOURS = ("#b05aa0", "#00795a", "#b8322a", "#56b4e9", "#7a5230", "#1c2630")
_GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "linestyle": ":"}
_IN_CORNER: dict[str, Any] = {
    "xycoords": "axes fraction",
    "textcoords": "offset fontsize",
    "ha": "right",
}
# A survival curve stops where fewer remain: a tenth of its eyes (Pocock et al. 2002), or five.
_LEAST_SHARE_AT_RISK, _LEAST_AT_RISK = 0.1, 5


@dataclass(frozen=True)
class Subject:
    """What the charts of one evaluation share. `input_labels` is by the name of each input."""

    metrics: wording.Section
    model_name: str
    input_labels: Mapping[str, str]

    @property
    def horizons(self) -> list[int]:
        return [0, *self.metrics["horizons_months"]]

    @property
    def event(self) -> EventWords:
        return EVENT_WORDS[self.metrics["event"]]

    def models(self) -> Iterator[tuple[str, str, str]]:
        """The name, label and colour of the model and of each baseline."""
        yield "model", self.model_name, ACCENT
        spare = cycle(_FEATURE_COLOURS)
        for name in self.metrics["rivals"]:
            yield name, verdicts.baseline_label(name), _COLOURS.get(name) or next(spare)


@chart
def roc(figure: Figure, table: pd.DataFrame, subject: Subject) -> None:
    _panels(figure, subject, "1 − specificity", "Sensitivity")
    for months, axes in _horizons(figure, subject, lambda months: table[f"model_{months}m"]):
        axes.plot([0, 1], [0, 1], **_GUIDE)
        _models(axes, table["false_positive_rate"], table, months, subject)
        axes.set(xlim=(-0.01, 1), ylim=(0, 1.01))
        for line, (name, _, colour) in enumerate(reversed([*subject.models()])):
            sections = subject.metrics["rivals"].get(name, subject.metrics)
            if table[f"{name}_{months}m"].notna().any():
                text = f"AUC {wording.at(sections, 'auc', months).value}"
                axes.annotate(text, (1, 0), (0, 0.4 + 1.2 * line), color=colour, **_IN_CORNER)
    _legend(figure)


@chart
def calibration(figure: Figure, table: pd.DataFrame, subject: Subject) -> None:
    _panels(figure, subject, "Predicted", "Observed")
    by_months = {months: table[table["months"] == months] for months in subject.horizons}
    for months, axes in _horizons(figure, subject, lambda months: by_months[months]["observed"]):
        groups = by_months[months]
        top = max(groups[["predicted", "observed", "ci_high"]].max(axis=None), 0.1) * 1.04
        axes.plot([0, top], [0, top], **_GUIDE)
        axes.vlines(groups["predicted"], groups["ci_low"], groups["ci_high"], ACCENT, lw=1)
        axes.plot(groups["predicted"], groups["observed"], "o-", color=ACCENT, ms=4)
        axes.set(xlim=(-0.02 * top, top), ylim=(-0.02 * top, top))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1, decimals=0))


@chart
def decision(figure: Figure, table: pd.DataFrame, subject: Subject) -> None:
    _panels(figure, subject, "Threshold", "Net benefit")
    for months, axes in _horizons(figure, subject, lambda months: table[f"model_{months}m"]):
        everyone = table[f"all_{months}m"]
        _models(axes, table["threshold"], table, months, subject)
        axes.plot(table["threshold"], everyone, "--", color="k", lw=0.9, label="Flag every scan")
        axes.axhline(0, label="Flag none", **_GUIDE)
        top = max(everyone.max(), table[f"model_{months}m"].max(), 0.01)
        axes.set(xlim=(0, table["threshold"].max()), ylim=(-0.2 * top, 1.1 * top))
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    _legend(figure)


@chart
def kaplan_meier(figure: Figure, table: pd.DataFrame, subject: Subject) -> None:
    """A group without eyes is left out."""
    figure.set_figheight(4.8)
    curves, at_risk = figure.subplots(2, height_ratios=(5, 1), sharex=True)
    ticks = _month_axis(curves, table, f"Eyes without {subject.event.short}")
    groups = [name for name in GROUPS if table[f"{name}_at_risk"].any()]
    for place, name in enumerate(groups):
        colour, shown = GROUP_COLOURS[name], _while_many_remain(table, f"{name}_at_risk")
        label, month = f"{name.capitalize()} risk", shown["month"]
        curves.step(month, shown[name], where="post", color=colour, lw=2, label=label)
        band = shown[f"{name}_ci_low"], shown[f"{name}_ci_high"]
        curves.fill_between(month, *band, step="post", color=colour, alpha=0.12, lw=0)
        curves.plot(month, shown[f"{name}_turnbull"], "--", color=colour, lw=1)
        for tick, eyes in zip(ticks["month"], ticks[f"{name}_at_risk"], strict=True):
            at_risk.text(tick, place, f"{eyes:,}", ha="center", va="center", color=colour)
    curves.plot([], [], "--", color=GREY, lw=1, label="Turnbull")
    curves.set(ylim=(0, 1.02))
    curves.tick_params(labelbottom=True)
    curves.legend(loc="lower left")
    at_risk.set_yticks(range(len(groups)), [name.capitalize() for name in groups])
    at_risk.set(ylim=(2.5, -0.5))
    at_risk.set_title("Eyes at risk", loc="left", size="medium")
    at_risk.tick_params(length=0, labelbottom=False, pad=8)
    at_risk.spines[:].set_visible(False)


@chart
def incidence(figure: Figure, table: pd.DataFrame, subject: Subject) -> None:
    figure.set_figheight(3.9)
    table = _while_many_remain(table, "at_risk")
    axes, month, event = figure.subplots(), table["month"], subject.event.short
    first = wording.sentence_case(event)
    for column, label, look in (
        ("aalen_johansen", f"{first}, Aalen–Johansen", {"color": ACCENT, "lw": 2}),
        ("kaplan_meier", f"{first}, 1 − Kaplan–Meier", {"color": ACCENT, "lw": 1, "ls": "--"}),
        ("death", f"Death before {event}", {"color": GREY, "lw": 1.3}),
    ):
        axes.step(month, table[column], where="post", label=label)[0].set(**look)
    band = table["ci_low"], table["ci_high"]
    axes.fill_between(month, *band, step="post", color=ACCENT, alpha=0.12, lw=0)
    _month_axis(axes, table, "Cumulative incidence")
    axes.set_ylim(0, max(1.35 * axes.get_ylim()[1], 0.1))
    axes.set_yticks([tick for tick in axes.get_yticks() if tick <= min(axes.get_ylim()[1], 1)])
    axes.legend(loc="upper left")


@chart
def inputs(figure: Figure, table: pd.DataFrame, subject: Subject) -> None:
    """At the headline: the AUC of each input alone, and what it adds to the others."""
    labels, (prefix, _) = subject.input_labels, verdicts.basis(subject.metrics)
    rows = table[table["months"] == HEADLINE_MONTHS].set_index("variant")
    alone = {"all": "All inputs"} | {f"only:{name}": label for name, label in labels.items()}
    added = {f"without:{name}": label for name, label in labels.items()}
    narrow, height = is_narrow(figure), 1.1 + 0.33 * len(alone)
    figure.set_figheight(2 * height if narrow else height)
    panels = figure.subplots(*((2, 1) if narrow else (1, 2)))
    for axes, title, names, column, neutral in (
        (panels[0], "Alone", alone, f"{prefix}auc", 0.5),
        (panels[1], "Added to the others", added, f"{prefix}model_lead", 0.0),
    ):
        lines, places = rows.reindex(list(names)), range(len(names))
        axes.axvline(neutral, **_GUIDE)
        axes.hlines(places, lines[f"{column}_ci_low"], lines[f"{column}_ci_high"], ACCENT, lw=1.3)
        axes.plot(lines[column], places, "o", color=ACCENT, ms=4.5)
        wrapped = [fill(wording.sentence_case(label), 22) for label in names.values()]
        axes.set_yticks(places, wrapped, parse_math=False)
        auc = "AUC within sites" if prefix else "AUC"
        what = auc if neutral else "Gain in AUC"
        across = f"{what}\n({subject.event.short}, {HEADLINE_MONTHS} months)"
        axes.set(title=title, xlabel=across)
        axes.set_ylim(len(names) - 0.5, -0.5)
        axes.locator_params("x", nbins=4)
    for place, axes in enumerate(panels):
        _letter(axes, place)


@chart
def flow(figure: Figure, table: pd.DataFrame, _: Subject) -> None:
    """Totals down the left, and on the right what was left out between them or makes up the last.

    The unit of height is a line of text.
    """
    axes = figure.add_subplot()
    axes.set_axis_off()
    line = last_total = 0.0
    arrow = {"arrowstyle": "-|>", "color": GREY, "lw": 0.8, "shrinkA": 0, "shrinkB": 0}
    for step in table[(table["kind"] == "kept") | (table["visits"] > 0)].itertuples():
        kept = step.kind == "kept"
        left, width = (0.0, 0.78) if kept else (0.22, 0.78)
        sizes = (
            count(step.patients, "patient"),
            count(step.eyes, "eye"),
            count(step.visits, "visit"),
        )
        title = f"Left out: {step.step[0].lower()}{step.step[1:]}"
        title = fill(title if step.kind == "left out" else step.step, 42)
        height = 2.8 + title.count("\n")
        look: Any = {"fc": RULE if kept else "white", "ec": GREY, "lw": 0.8, "clip_on": False}
        axes.add_patch(Rectangle((left, line), width, height, **look))
        axes.text(left + 0.02, line + height / 2 - 0.55, title, va="center")
        axes.text(left + 0.02, line + height - 0.8, ", ".join(sizes), va="center")
        if not kept:
            axes.annotate("", (left, line + height / 2), (0.1, line + height / 2), arrowprops=arrow)
            if step.kind == "part":
                axes.plot([0.1, 0.1], [last_total, line + height / 2], color=GREY, lw=0.8)
        else:
            if last_total:
                axes.annotate("", (0.1, line), (0.1, last_total), arrowprops=arrow)
            last_total = line + height
        line += height + 1.1
    axes.set(xlim=(0, 1), ylim=(line - 1.1, 0))
    figure.set_figheight(0.165 * line)


CHARTS: dict[str, Callable[[pd.DataFrame, Subject], Chart]] = {
    "flow": flow,
    "roc": roc,
    "calibration": calibration,
    "decision": decision,
    "kaplan_meier": kaplan_meier,
    "incidence": incidence,
    "inputs": inputs,
}
"""The chart of each table that has one, under the table's name."""


@chart
def training(figure: Figure, table: pd.DataFrame) -> None:
    """A panel for each `measure`, with a line for each `series`, of `value` against `step`."""
    panels = list(table.groupby("measure", sort=False))
    series = list(table["series"].unique())
    columns = min(len(panels), 2 if is_narrow(figure) else 4)
    rows = -(-len(panels) // columns)
    figure.set_figheight(0.5 + 2.3 * rows)
    for place, (measure, lines) in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, place)
        for name, line in lines.groupby("series", sort=False):
            look: Any = {"color": f"C{series.index(name)}", "marker": "." if len(line) < 10 else ""}
            axes.plot(line["step"], line["value"], lw=1.3, label=name, **look)
        title = str(measure).capitalize().replace("_", " ").replace("auc", "AUC")
        axes.set(title=title, xlabel="Step")
        axes.locator_params(nbins=4)
        axes.locator_params("x", integer=True)
    _legend(figure)


def _while_many_remain(table: pd.DataFrame, at_risk: str) -> pd.DataFrame:
    least = max(_LEAST_AT_RISK, _LEAST_SHARE_AT_RISK * table[at_risk].max())
    return table[(table[at_risk] >= least) | (table["month"] == 0)]


def _letter(axes: Axes, place: int) -> None:
    axes.set_title(ascii_uppercase[place % 26], loc="left", weight="bold", x=-0.16)


def _month_axis(axes: Axes, table: pd.DataFrame, up: str) -> pd.DataFrame:
    """Set up a share against months. Gives the table's rows at the ticks."""
    last = table["month"].max()
    ticks = table[table["month"] % (6 if last <= 42 else 12) == 0]
    axes.set(xticks=ticks["month"], xlim=(-1, last + 1), xlabel="Months since the scan", ylabel=up)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return ticks


def _panels(figure: Figure, subject: Subject, across: str, up: str) -> None:
    panels, event = len(subject.horizons), wording.sentence_case(subject.event.short)
    rows = -(-panels // (2 if is_narrow(figure) else 4))
    columns = -(-panels // rows)
    figure.set_figheight(1 + 2.2 * rows)
    for place, months in enumerate(subject.horizons):
        axes = figure.add_subplot(rows, columns, place + 1)
        axes.set(title=f"{event}, {months} months" if months else f"{event} now", xlabel=across)
        _letter(axes, place)
        axes.set_ylabel("" if place % columns else up)
        axes.locator_params(nbins=4)


def _horizons(
    figure: Figure, subject: Subject, values: Callable[[int], pd.Series]
) -> Iterator[tuple[int, Axes]]:
    """The panels that have something to show. The others say why not."""
    for months, axes in zip(subject.horizons, figure.axes, strict=True):
        if np.isfinite(values(months)).any():
            yield months, axes
        else:
            learnt = months or subject.metrics["detection_learnt"]
            text = wording.NOT_ESTIMABLE if learnt else wording.NOT_LEARNT
            axes.text(0.5, 0.5, text, ha="center", color=GREY, transform=axes.transAxes)
            axes.set(xticks=[], yticks=[])


def _models(axes: Axes, x: pd.Series, table: pd.DataFrame, months: int, subject: Subject) -> None:
    for name, label, colour in subject.models():
        look: Any = {"lw": 2, "zorder": 3} if name == "model" else {"lw": 1.1}
        wrapped = fill(wording.sentence_case(label), 22)
        axes.plot(x, table[f"{name}_{months}m"], label=wrapped, color=colour, **look)


def _legend(figure: Figure) -> None:
    lines = {
        label: line
        for axes in figure.axes
        for line, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if lines:
        narrow = 3 if max(map(len, lines)) < 12 else 2
        columns = narrow if is_narrow(figure) else 6
        figure.legend(
            lines.values(), lines, loc="outside lower center", ncols=columns, columnspacing=1
        )


@dataclass(frozen=True)
class SaliencyExample:
    """The B-scan with the most saliency. `p_0m` is None if the model did not learn detection."""

    overlaid: Panel
    outcome: str
    p_0m: float | None
    forecast_12m: float

    @property
    def plain(self) -> Panel:
        return replace(self.overlaid, heat=None)


def examples(saved: Mapping[str, NDArray[Any]], event: str = "nAMD") -> list[SaliencyExample]:
    """From saliency.npz, whose `volume` and `saliency` are (scans, B-scans, rows, A-scans)."""
    names = ("volume", "saliency", "t_plus", "p_0m", "forecast_12m")
    found = []
    for volume, saliency, t_plus, now, later in zip(*(saved[name] for name in names), strict=True):
        totals = saliency.sum(axis=(1, 2), dtype=float)
        bscan = totals.argmax() if totals.any() else len(totals) // 2
        panel = Panel(volume[bscan], heat=saliency[bscan].astype(np.float32))
        p_0m = None if np.isnan(now) else float(now)
        found.append(SaliencyExample(panel, _outcome(t_plus, event), p_0m, float(later)))
    return found


@chart
def saliency_figure(figure: Figure, shown: Sequence[SaliencyExample]) -> None:
    figure.set_figheight(1.4 * len(shown))
    for example, row in zip(shown, figure.subplots(len(shown), 2, squeeze=False), strict=True):
        for panel, axes in zip((example.plain, example.overlaid), row, strict=True):
            panel.draw(axes)
            axes.set_axis_off()
        row[0].set_title(example.outcome, loc="left", size="medium", pad=3)
        forecast = f"12-month forecast {example.forecast_12m:.0%}"
        row[1].set_title(forecast, loc="left", size="medium", pad=3)


def _outcome(t_plus: float, event: str) -> str:
    if t_plus == 0:
        return f"First {event} visit"
    return (
        f"{sentence_case(event)} {t_plus:.1f} months later"
        if t_plus < np.inf
        else "No conversion seen"
    )
