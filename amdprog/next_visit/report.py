"""The picture of a predicted visit, the page on the CVAE and the morph, and its summary."""

from pathlib import Path

import numpy as np

from amdprog.files import write_text
from amdprog.next_visit.history import History
from amdprog.next_visit.model import NextVisit, NextVisitCard
from amdprog.reporting import wording
from amdprog.reporting.generated import picture, place, show, telling_bscans
from amdprog.reporting.pages import data_uri, render
from amdprog.retina.measurements import Measurements

_SAMPLES_SHOWN = 3


_GREY_LEVELS = 127.5


_LEAST_SCALE = 5.0


def save_next_visit_picture(
    path: Path, predicted: NextVisit, card: NextVisitCard, *, truth: History | None = None
) -> None:
    """`truth` is the visit that really came, which takes the place of one sample."""
    inputs, samples = predicted.inputs, predicted.samples
    visits, expected = inputs.volumes / _GREY_LEVELS - 1, samples.mean(axis=0)
    ago = inputs.months[-1] - inputs.months
    titles = [f"{months:.1f} months before" if months else "Last visit" for months in ago]
    columns = [(title, visit, False) for title, visit in zip(titles, visits, strict=True)]
    columns.append((f"Expected, {round(predicted.ahead_months, 1):g} months on", expected, True))
    if truth:
        columns.append(("Real next visit", truth.volumes[0] / _GREY_LEVELS - 1, False))
    shown = samples[: _SAMPLES_SHOWN - bool(truth)]
    columns += [(f"Sample {n}", sample, True) for n, sample in enumerate(shown, 1)]

    spread = samples.std(axis=0, ddof=1) * _GREY_LEVELS * inputs.masks.any(axis=0)
    top = max(np.percentile(spread, 99.9), _LEAST_SCALE)
    bscans = telling_bscans((expected - visits[-1]) * inputs.masks[-1])
    caption = (
        f"If the eye does not convert. Predicted: {_in_words(predicted.measurements)}.\n"
        "Each row is a B-scan, at its distance from the fovea."
    )
    with picture(path, len(bscans), len(columns) + 1, card.trained_on, caption) as grid:
        for row, (panels, bscan) in enumerate(zip(grid, bscans, strict=True)):
            for axes, (title, volume, generated) in zip(panels, columns, strict=False):
                show(axes, volume[bscan], generated=generated, title="" if row else title)
            title = "" if row else "Where samples disagree"
            scale = "inferno", 0, top
            heat = show(panels[-1], spread[bscan], generated=True, title=title, scale=scale)
            panels[0].set_ylabel(place(bscan, card.crop))
        label = f"SD of {len(samples)} samples, in grey levels"
        grid[0, 0].figure.colorbar(heat, ax=grid[:, -1], label=label, aspect=40)


def _in_words(predicted: Measurements) -> str:
    return (
        f"thickness {predicted.retinal_thickness_um:.0f} µm, drusen "
        f"{predicted.drusen_volume_mm3:.3f} mm³, foci {predicted.hrf_volume_mm3:.4f} mm³"
    )


def write_page(path: Path, metrics: wording.Section, example: Path | None) -> None:
    page = render(
        "next_visit/page.html",
        simulated=metrics["trained_on"] == "simulated",
        metrics=metrics,
        example=example and data_uri(example.read_bytes()),
        words=wording,
    )
    write_text(path, page)


def summarise(metrics: wording.Section) -> str:
    lines = []
    for label, part, words in (
        ("CVAE", "image", "the smoothed average of the three visits"),
        ("morph", "morph", "a smoothed cross-fade"),
    ):
        ratio = wording.show(metrics[part], "ratio_to_smoothed")
        missing = ratio.value == wording.NOT_ESTIMABLE
        ending = f": {ratio.reason}" if missing else f" times that of {words}."
        lines.append(f"On held-out patients, the {label}'s error is {ratio}{ending}")
    return "\n".join(lines)
