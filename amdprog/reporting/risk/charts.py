"""The risk page's charts, as data URIs. Each is small enough for a phone."""

import datetime
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import DateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from amdprog.reporting.drawing import ACCENT, GROUP_COLOURS, NARROW_INCHES, as_svg, new_figure

Range = tuple[float, float]

_INCHES = NARROW_INCHES, 2.3
# The axis reaches past the usual clinical cut-off, so that noise near 0 does not look like growth.
_LEAST_DRUSEN_MM3 = 0.04
_DATE_LABELS = 4
_LINE: dict[str, Any] = {"color": ACCENT, "lw": 2, "marker": "o", "mfc": "white", "clip_on": False}


def risk_curve(curve: Sequence[float], spread: Sequence[Range]) -> str:
    """From the chance and the folds' range at each whole month."""
    with new_figure(*_INCHES) as figure:
        last = len(curve) - 1
        axes, ticks = _axes(figure), range(0, last + 1, 3 if last <= 24 else 12)
        _draw_chances(axes, range(last + 1), curve, spread, dot_every=6)
        axes.set_xticks(ticks, [str(month or "Now") for month in ticks])
        axes.set(xlim=(0, last), xlabel="Months after the scan")
        return as_svg(figure)


def risk_trend(
    dates: Sequence[datetime.date],
    chances: Sequence[float],
    spread: Sequence[Range],
    converted: Sequence[bool],
) -> str:
    with new_figure(*_INCHES) as figure:
        axes = _axes(figure)
        _draw_chances(axes, dates, chances, spread)
        if any(converted):
            x, y = np.compress(converted, np.array(dates)), np.compress(converted, chances)
            look: Any = {"color": GROUP_COLOURS["high"], "ms": 10, "clip_on": False, "zorder": 4}
            axes.plot(x, y, "X", label="May have converted", **look)
            axes.legend(frameon=True, framealpha=1)
        _label_dates(axes, dates)
        return as_svg(figure)


def drusen_trend(dates: Sequence[datetime.date], volumes_mm3: Sequence[float | None]) -> str:
    with new_figure(*_INCHES) as figure:
        axes = _axes(figure)
        axes.plot(np.array(dates), np.array(volumes_mm3, float), **_LINE)
        axes.set_ylim(0, max([_LEAST_DRUSEN_MM3, *(1.1 * v for v in volumes_mm3 if v)]))
        axes.locator_params("y", nbins=4)
        _label_dates(axes, dates)
        return as_svg(figure)


def _axes(figure: Figure) -> Axes:
    """With fixed margins, which are the same for every eye and much quicker to draw."""
    figure.set_layout_engine("none")
    axes = figure.add_axes((0.12, 0.2, 0.79, 0.76), axisbelow=True)
    axes.grid(axis="y")
    return axes


def _draw_chances(
    axes: Axes, x: Sequence[Any], p: Sequence[float], spread: Sequence[Range], dot_every: int = 1
) -> None:
    """The axis is the same for every eye: scaled to fit, a small risk would look alarming."""
    low, high = np.transpose(spread)
    axes.fill_between(x, low, high, color=ACCENT, alpha=0.15, lw=0)
    axes.plot(x, p, markevery=dot_every, zorder=3, **_LINE)
    axes.set(ylim=(0, 1), yticks=np.linspace(0, 1, 5))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def _label_dates(axes: Axes, dates: Sequence[datetime.date]) -> None:
    """The latest visit, and as many earlier ones as there is room for."""
    ticks, gap = [dates[-1]], (dates[-1] - dates[0]) / _DATE_LABELS
    for date in reversed(dates):
        if ticks[-1] - date > gap:
            ticks.append(date)
    axes.set(xticks=ticks, xlim=(dates[0], dates[-1]))
    axes.xaxis.set_major_formatter(DateFormatter("%b %Y"))  # type: ignore[no-untyped-call]
