"""The page on the CVAE and the morph, its summary, and the picture that `forecast` draws."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from amdprog.cohort.problems import count
from amdprog.next_visit.baselines import Pixels, mse
from amdprog.next_visit.model import NextVisit, NextVisitCard
from amdprog.params import CropParams
from amdprog.reporting import wording
from amdprog.reporting.generated import GREY_LEVELS, most_changed_bscans, picture, place, show_row
from amdprog.reporting.pages import write_html
from amdprog.reporting.panels import Embedded, Panel
from amdprog.reporting.wording import Verdict
from amdprog.retina.measurements import Measurements

if TYPE_CHECKING:  # Evaluation needs pandas, and `forecast` does not.
    from amdprog.next_visit.evaluation import Example, HeldOutResults

# The error that is drawn white, on grey levels from −1 to 1.
_WHITE_ERROR = 0.5
_SAMPLES_SHOWN = 3
_LEAST_SCALE = 5.0


@dataclass(frozen=True)
class _Figure:
    """Each panel comes with whether it is a generated scan."""

    rank: float
    place: str
    error_ratio: float
    panels: list[tuple[Embedded, bool]]


def write_page(path: Path, scored: "HeldOutResults", crop: CropParams) -> None:
    write_html(
        path,
        "next_visit/page.html",
        simulated=scored.metrics["trained_on"] == "simulated",
        metrics=scored.metrics,
        verdicts=verdicts(scored.metrics),
        figures=[_figure(example, crop) for example in scored.examples],
        white_grey_levels=_WHITE_ERROR * GREY_LEVELS,
        words=wording,
        count=count,
    )


def summarise(metrics: wording.Section) -> str:
    return "\n".join(f"{verdict.claim} {verdict.evidence}" for verdict in verdicts(metrics))


def verdicts(metrics: wording.Section) -> list[Verdict]:
    """A method that is worse than its baseline comes first."""
    found = [
        _verdict(metrics["image"], "The predicted next visit", "a smoothed average of past visits"),
        _verdict(metrics["morph"], "The morph between two visits", "a smoothed cross-fade"),
    ]
    return sorted(found, key=lambda verdict: not verdict.is_warning)


def _verdict(errors: wording.Section, subject: str, baseline: str) -> Verdict:
    ratio = wording.show(errors, "ratio_to_smoothed")
    if errors["ratio_to_smoothed"] is None:
        reason = f"{ratio.reason.rstrip('.')}."
        return Verdict(f"{subject} is not estimable:", reason, is_warning=False)
    evidence = f"On held-out patients, its error is {ratio.value} times as large"
    if not (interval := errors["ratio_to_smoothed_ci"]):
        claim = f"{subject} cannot yet be compared with {baseline}."
        return Verdict(claim, f"{evidence}, but there are {ratio.reason}.", is_warning=False)
    low, high = interval
    relation = (
        "better than" if high < 1 else "worse than" if low > 1 else "not shown to differ from"
    )
    claim = f"{subject} is {relation} {baseline}."
    return Verdict(claim, f"{evidence} (95% CI {ratio.spread}).", is_warning=low > 1)


def _figure(example: "Example", crop: CropParams) -> _Figure:
    """Of the B-scan that really changed most."""
    inputs, target = example.sequence.inputs, example.sequence.target
    truth, retina = target.grey[0], target.masks[0]
    (bscan,) = most_changed_bscans((truth - inputs.grey[-1]) * retina, count=1)

    def image(volume: Pixels, title: str) -> Embedded:
        return Panel((volume[bscan] + 1) * GREY_LEVELS, title).embedded()

    def error(volume: Pixels, title: str) -> Embedded:
        return image(2 * np.abs(volume - truth) * retina / _WHITE_ERROR - 1, title)

    titles = [f"{months:.1f} months before" for months in inputs.months[-1] - inputs.months[:-1]]
    titles += ["Last visit", f"Real visit, {example.sequence.gaps_months[-1]:.1f} months later"]
    panels = [(real, False) for real in map(image, [*inputs.grey, truth], titles)]
    for name, volume in (("Baseline", example.baseline), ("CVAE", example.predicted)):
        panels += [(image(volume, name), True), (error(volume, f"{name}'s error"), False)]
    ours, baseline = (mse(x[retina], truth[retina]) for x in (example.predicted, example.baseline))
    return _Figure(
        example.rank, place(bscan, crop), ours / baseline if baseline else np.nan, panels
    )


def save_next_visit_picture(path: Path, predicted: NextVisit, card: NextVisitCard) -> None:
    inputs, samples = predicted.inputs, predicted.samples
    visits, expected = inputs.grey, samples.mean(axis=0)
    ago = inputs.months[-1] - inputs.months
    titles = [f"{months:.1f} months before" if months else "Last visit" for months in ago]
    shown = samples[:_SAMPLES_SHOWN]
    titles.append(f"Expected, {round(predicted.ahead_months, 1):g} months on")
    titles += [f"Sample {number}" for number in range(1, len(shown) + 1)]
    titles.append("Where samples disagree")

    spread = samples.std(axis=0, ddof=1) * GREY_LEVELS * inputs.masks.any(axis=0)
    scale = "inferno", 0, max(np.percentile(spread, 99.9), _LEAST_SCALE)
    bscans = most_changed_bscans((expected - visits[-1]) * inputs.masks[-1])
    places = [place(bscan, card.crop) for bscan in bscans]
    caption = f"If the eye does not convert. Predicted: {_in_words(predicted.measurements)}."
    with picture(path, titles, places, card.trained_on, caption) as grid:
        for number, volume in enumerate([*visits, expected, *shown]):
            show_row(grid[number], volume[bscans], generated=number >= len(visits))
        heat = show_row(grid[-1], spread[bscans], generated=True, scale=scale)
        label = f"SD of {len(samples)} samples,\nin grey levels"
        grid[0, 0].figure.colorbar(heat, ax=grid[-1], label=label, aspect=10, pad=0.02)


def _in_words(predicted: Measurements) -> str:
    return (
        f"thickness {predicted.retinal_thickness_um:.0f} µm, drusen "
        f"{predicted.drusen_volume_mm3:.3f} mm³, foci {predicted.hrf_volume_mm3:.4f} mm³"
    )
