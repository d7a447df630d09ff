"""The page on the CVAE and the morph, and its summary for the terminal."""

from pathlib import Path

from amdprog.files import write_text
from amdprog.reporting import wording
from amdprog.reporting.pages import data_uri, render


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
