"""Saliency in a few held-out scans, as in figure 4 of the Morph-SSL paper."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from amdprog.reporting.drawing import chart
from amdprog.reporting.panels import Panel
from amdprog.reporting.wording import sentence_case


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
