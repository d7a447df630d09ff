"""Signs of neovascular AMD, found by a small network that was trained on real B-scans.

docs/signs.md says what the flag means, and weights/signs.md how well it does.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.special import expit

from amdprog.retina import shipped
from amdprog.retina.numbering import name_runs
from amdprog.retina.quality import UPSIDE_DOWN, Quality
from amdprog.retina.signs_input import network_input
from amdprog.scans.scan import Scan

Scores = NDArray[np.float64]

CUT = 0.8
"""The score from which a scan is flagged."""

_AGREEMENT_UM = 240
_BATCH = 8


@dataclass(frozen=True)
class NeovascularSigns:
    """Whether a scan looks like neovascular AMD, active or scarred.

    Attributes:
        score: From 0 to 1. It ranks scans, and is not a calibrated probability.
        bscans: Those that show signs, counted from 1 in the file's order. Empty unless `flagged`.
    """

    score: float
    flagged: bool
    bscans: tuple[int, ...]

    def describe(self) -> str:
        if not self.flagged:
            return "none found"
        return f"FOUND in {name_runs(np.isin(np.arange(1, max(self.bscans) + 1), self.bscans))}"


def find_signs(scan: Scan, quality: Quality | None = None) -> NeovascularSigns:
    """Look for signs in a volume or a single B-scan.

    Upside down, a dry retina looks diseased. So the scan is turned if its `quality` says so.
    """
    if quality and UPSIDE_DOWN in quality.reasons:
        scan = replace(scan, pixels=scan.pixels[:, ::-1])
    scores = bscan_scores(scan)
    return agreed_signs(scores[::-1] if scan.bscans_reversed else scores, scan.spacing.bscan_um)


def bscan_scores(scan: Scan) -> Scores:
    """A score for each B-scan of `scan.pixels`. One that shows no retina scores 0."""
    scores = np.zeros(len(scan.pixels))
    for start in range(0, len(scores), _BATCH):
        pictures = {
            index: picture
            for index, bscan in enumerate(scan.pixels[start : start + _BATCH], start)
            if (picture := network_input(bscan, scan.spacing)) is not None
        }
        if pictures:
            batch = np.stack(list(pictures.values()))[:, None]
            scores[list(pictures)] = expit(shipped.run("signs", batch)[0])
    return scores


def agreed_signs(scores: Scores, bscan_um: float | None) -> NeovascularSigns:
    """The signs on which neighbouring B-scans agree, from their scores in the file's order.

    Among the many B-scans of a dry volume, one or two often score high by chance. So a stretch of
    240 µm, and of at least two B-scans, gets the score that over three quarters of them reach, and
    the volume gets the score of its highest stretch.
    """
    steps = max(1, round(_AGREEMENT_UM / bscan_um)) if bscan_um else 1
    count = min(steps + 1, len(scores))
    agreed = np.sort(sliding_window_view(scores, count), axis=1)[:, (count - 1) // 4]
    in_flagged_stretch = np.convolve(agreed >= CUT, np.ones(count)) > 0
    numbers = np.flatnonzero(in_flagged_stretch & (scores >= CUT)) + 1
    return NeovascularSigns(float(agreed.max()), bool(numbers.size), tuple(numbers.tolist()))
