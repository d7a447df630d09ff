"""An eye's visits as a grader compares them: the same lines of each, flattened and in one frame.

Each picture is one of the scan's own B-scans, the nearest to its line. None is interpolated.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial
from PIL import Image, ImageFilter

from amdprog.predict.suggest.change import Placed, Reference, numbers_in_file
from amdprog.predict.suggest.examine import Look
from amdprog.reporting.pages import data_uri
from amdprog.retina.analysis import Retina
from amdprog.retina.dating import Dating
from amdprog.retina.resample import shift_columns

_ABOVE_BM_UM, _ABOVE_ILM_UM, _BELOW_BM_UM = 620, 120, 280
_VITREOUS_GREY, _RPE_GREY = 8, 215
# The most columns and rows, and WebP's quality.
_FINE, _SMALL = (768, 300, 70), (400, 160, 45)
_BYTES_FOR_FINE = 1_500_000
_COARSE_COLUMNS = 300
_BLUR_PIXELS = 0.7
# The two visits that are shown first get this many B-scans for each that another visit gets.
_SHARE_OF_PAIR = 3
_FEWEST_OF_PAIR = 5


@dataclass(frozen=True)
class Painter:
    """`budget` is the bytes that an eye may take in the page, as far as it stays usable."""

    budget: int

    def __call__(
        self, looks: Sequence[Look], dating: Dating, signs: Sequence[int]
    ) -> dict[str, Any] | None:
        """What queue.js reads. Lines are B-scans of the visit that is shown on the right."""
        left, right = _pair(looks, dating)
        if right is None or not (scan := looks[right].again()):
            return None
        reference, retina = Reference(scan.retina), scan.retina

        def placed(visit: int) -> Placed | None:
            other = scan if visit == right else looks[visit].again()
            return reference.place(other.retina) if other else None

        marked = [n for n, number in enumerate(numbers_in_file(retina)) if number in signs]
        earlier = None if left is None else placed(left)
        start = reference.most_changed(earlier, marked)
        frame = _Frame.of(retina, _FINE if self.budget >= _BYTES_FOR_FINE else _SMALL)
        lines = _by_worth(retina, start)
        pictures = self.budget // len(frame.picture(reference.place(retina), start)[1])
        others = max(len(looks) - 2, 0)
        of_pair = pictures * _SHARE_OF_PAIR // (2 * _SHARE_OF_PAIR + others)
        of_pair = min(max(of_pair, _FEWEST_OF_PAIR), len(lines))
        of_other = max((pictures - 2 * of_pair) // max(others, 1), 1)

        visits = []
        for visit in range(len(looks)):
            own = earlier if visit == left else placed(visit)
            count = of_pair if visit in (left, right) else min(of_other, of_pair)
            visits.append(own and frame.visit(own, lines[:count]))
        return {
            "left": left,
            "right": right,
            "start": start,
            "lines": sorted(lines[:of_pair]),
            "count": len(lines),
            "signs": marked,
            "width_um": retina.layers.bm.shape[1] * retina.scan.spacing.lateral_um,
            "height_um": frame.above_um + _BELOW_BM_UM,
            "visits": visits,
        }


def _pair(looks: Sequence[Look], dating: Dating) -> tuple[int | None, int | None]:
    """The last clear and the first flagged visit or, if none is flagged, the first and the last."""
    if dating.first_converted is not None:
        return dating.last_clear, dating.first_converted
    usable = [n for n, look in enumerate(looks) if not look.fault]
    usable = usable or [n for n, look in enumerate(looks) if look.again()]
    return usable[0] if usable[1:] else None, usable[-1] if usable else None


def _by_worth(retina: Retina, start: int) -> list[int]:
    """All B-scans: `start`, the fovea's, and then each time the one that fills the worst gap.

    A gap counts for more near those two.
    """
    lines = np.arange(len(retina.scan.pixels))
    fovea = int(np.clip(round(retina.fovea.bscan), 0, lines[-1]))
    chosen = list(dict.fromkeys([start, fovea]))
    gaps = np.abs(lines[:, None] - chosen).min(axis=1)
    weights = 1 / (1 + gaps / len(lines) * 10) ** 1.5
    while gaps.any():
        chosen.append(int((gaps * weights).argmax()))
        gaps = np.minimum(gaps, np.abs(lines - chosen[-1]))
    return chosen


@dataclass(frozen=True)
class _Frame:
    above_um: float
    columns: int
    rows: int
    quality: int

    @classmethod
    def of(cls, retina: Retina, size: tuple[int, int, int]) -> "_Frame":
        thickest_um = np.max(retina.layers.bm - retina.layers.ilm) * retina.scan.spacing.axial_um
        return cls(
            float(np.clip(thickest_um + _ABOVE_ILM_UM, _ABOVE_BM_UM, 2 * _ABOVE_BM_UM)), *size
        )

    def visit(self, placed: Placed, lines: Sequence[int]) -> dict[str, Any]:
        return {
            "aligned": placed.aligned,
            "count": len(placed.retina.scan.pixels),
            "whole": not placed.retina.quality.passed,
            "bscans": {line: self.picture(placed, line) for line in lines},
        }

    def picture(self, placed: Placed, line: int) -> tuple[int, str]:
        """The number of the nearest B-scan in its file, and its data URI."""
        retina, (across, along) = placed.retina, placed.places[:, line]
        (count, depth, ascans), axial_um = retina.scan.pixels.shape, retina.scan.spacing.axial_um
        bscan = int(np.clip(round(across.mean()), 0, count - 1))
        # A refused scan is shown whole, as its layers may not be where the retina is.
        starts, rows = np.zeros(ascans), depth
        if retina.quality.passed:
            # A parabola takes out tilt and the eye's curve, and leaves every lesion its shape.
            _, bm = Polynomial.fit(range(ascans), retina.layers.bm[bscan], 2).linspace(ascans)
            starts = bm.real - self.above_um / axial_um
            rows = round((self.above_um + _BELOW_BM_UM) / axial_um)
        levels, columns = retina.levels, retina.scan.pixels[bscan].T
        flat = shift_columns(columns[None], starts[None], rows, levels.dark)[0].T
        gain = (_RPE_GREY - _VITREOUS_GREY) / max(levels.bright - levels.dark, 1)
        grey = ((flat - levels.dark) * gain + _VITREOUS_GREY).clip(0, 255).astype(np.uint8)

        # Beyond the scan's own field, a cut is black.
        image = Image.fromarray(grey).crop((round(along[0]), 0, round(along[-1]) + 1, rows))
        size = min(image.width, self.columns), min(rows, self.rows)
        # A coarse scan is much enlarged, and the ripples of compression with it.
        quality = self.quality + 20 * (image.width < _COARSE_COLUMNS)
        # Speckle would take half of the bytes.
        image = image.filter(ImageFilter.GaussianBlur(_BLUR_PIXELS * image.width / self.columns))
        image.resize(size).save(content := BytesIO(), "WEBP", quality=quality)
        return numbers_in_file(retina)[bscan], data_uri(content.getvalue(), "image/webp")
