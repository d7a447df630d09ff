"""What changed between an eye's visits: where, once they are aligned, and how fast."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates

from amdprog.reporting.viewer import View
from amdprog.reporting.viewer.maps import Map, shaded
from amdprog.retina.enface import EnFace
from amdprog.retina.measurements import Measurement
from amdprog.retina.registration import register
from amdprog.retina.resample import Floats

# Over a shorter time, a rate per year would be little but noise.
MIN_RATE_DAYS = 28
_YEAR_DAYS = 365.25
_LIMIT_UM = 60
_COLOURS = "#9be4ff", "#2a7fd4", "#22272c", "#e0452b", "#ffd166"
_SUMMED = {
    "Thickness": ["thickness"],
    "RPE elevation": ["drusen", "detachment"],
    "Fluid": ["intraretinal", "subretinal"],
}
_PIXELS, _BLUR_PIXELS = 160, 1
# From mm right and down, to the µm across and along the B-scans in which visits are registered.
_TO_REGISTERED = np.array([[0, -1000, 0], [1000, 0, 0], [0, 0, 1]])


def placements(fronts: Sequence[EnFace | None]) -> list[Floats | None]:
    """Each visit's `View.placement` on the first that has a front, or None if it does not match.

    An eye changes, so a visit that does not match the first may still match the one before it.
    """
    placed: list[tuple[EnFace, Floats]] = []

    def place(front: EnFace) -> Floats | None:
        for fixed, placement in placed[:1] + placed[1:][-1:]:
            if (alignment := register(fixed, front, named_as_one_eye=True)).ok:
                to_front = np.vstack([alignment.transform, [0, 0, 1]]) @ _TO_REGISTERED
                return np.asarray(placement @ np.linalg.solve(to_front, _TO_REGISTERED))
        return None if placed else np.eye(3)

    results = []
    for front in fronts:
        results.append(placement := place(front) if front else None)
        if front and placement is not None:
            placed.append((front, placement))
    return results


def change_um(earlier: View, later: View, names: Sequence[str]) -> Floats:
    """The gain in the sum of these heights, over `later`'s field. NaN beyond `earlier`'s."""
    down, right = (np.indices((_PIXELS, _PIXELS)).reshape(2, -1) + 0.5) / _PIXELS
    places_mm = later.placed_field @ [right, down, np.ones_like(down)]

    def sampled(view: View) -> Floats:
        heights = np.sum([view.heights_um[name] for name in names], axis=0, dtype=float)
        shares = np.linalg.solve(view.placed_field, places_mm)[1::-1]
        cells = shares * np.array(heights.shape)[:, None] - 0.5
        values = map_coordinates(heights, cells, order=1, mode="nearest")
        inside = ((shares >= 0) & (shares <= 1)).all(axis=0)
        return np.where(inside, values, np.nan).reshape(_PIXELS, _PIXELS)

    change = sampled(later) - sampled(earlier)
    known = np.isfinite(change)
    total, weight = (
        gaussian_filter(np.where(known, values, 0.0), _BLUR_PIXELS) for values in (change, 1)
    )
    return np.where(known, total / np.maximum(weight, 1e-9), np.nan)


def change_maps(earlier: View, later: View) -> list[Map]:
    """The zones' numbers are the differences of those that were measured."""
    before, after = (dict(view.zones) for view in (earlier, later))
    zones = [(place, after[place] - before[place]) for place in after if place in before]
    return [
        Map(
            f"{title}, µm",
            shaded(change_um(earlier, later, names), (-_LIMIT_UM, _LIMIT_UM), _COLOURS),
            later.field,
            _COLOURS,
            (f"−{_LIMIT_UM}", f"+{_LIMIT_UM}"),
            zones if title == "Thickness" else (),
        )
        for title, names in _SUMMED.items()
    ]


@dataclass(frozen=True)
class Course:
    """One measurement at each of an eye's visits, which are in the order of their dates."""

    measurement: Measurement
    dates: Sequence[datetime.date | None]
    values: Sequence[float | None]

    @property
    def points(self) -> Floats:
        """For each visit that has both, the years since the first of them, and the value."""
        pairs = zip(self.dates, self.values, strict=True)
        known = [(date.toordinal(), value) for date, value in pairs if date and value is not None]
        points = np.reshape(known, (-1, 2)).astype(float)
        points[:, 0] = (points[:, 0] - points[:1, 0]) / _YEAR_DAYS
        return points

    @property
    def per_year(self) -> float | None:
        """The slope of the least-squares line."""
        years, values = self.points.T
        if years.max(initial=0) * _YEAR_DAYS < MIN_RATE_DAYS - 0.5:
            return None
        return float(np.polyfit(years, values, 1)[0])

    @property
    def sparkline(self) -> list[tuple[float, float]]:
        """Shares of a box, right and down. A change in the last digits stays nearly level."""
        if self.per_year is None:
            return []
        years, values = self.points.T
        span = max(np.ptp(values), 30 * 10**-self.measurement.digits, 0.1 * values.max())
        down = 0.5 - (values - (values.min() + values.max()) / 2) / span
        return list(zip((years / years[-1]).tolist(), down.tolist(), strict=True))
