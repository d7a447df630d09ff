"""When an eye turned neovascular, from its scans in order.

This is a Bayesian change-point model. Each visit gets a likelihood ratio for "exudation began
here", from how wet its scan looks and from how far each `_Cue` rose over the eye's own earlier
scans. An eye's own ups and downs say how much of a rise is noise. After its conversion an eye may
dry and relapse, so later visits support a date but cannot replace it.

The constants are round values, meant for real eyes and adjusted on simulated and painted ones. None
was fitted to real follow-up scans.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from amdprog.retina.signs import CUT

Cells = Mapping[str, Any]
Series = NDArray[np.float64]
"""A value for each visit, or NaN."""
Verdict = Literal["clear", "converted", "wet at first", "unsure"]

# What is expected before any scan is seen. The last two are chances from one visit to the next.
_WET_AT_FIRST = 0.1
_CONVERSIONS_PER_MONTH = 0.01
_STAYS_WET, _RELAPSES = 0.6, 0.15
# The share of conversions that all of the shipped networks miss together.
_UNSEEN = 0.05

_NOISE_DOUBLES_MONTHS = 18
_LONG_GAP_MONTHS = 18
_SURE = 0.6
# Less than one large druse.
_MIN_DRUSEN_MM3 = 0.002
_HOLE = "A macular hole looks like exudation, so no scan counts from the first that shows one."


@dataclass(frozen=True)
class Dating:
    """What an eye's scans say about its conversion.

    Attributes:
        last_clear, first_converted: Indices of visits, or None where there is no such visit. The
            scans between them, if any, were refused. An `unsure` eye has its likeliest answer.
        probability: That this answer is right.
        has_drusen: Whether its first usable scan shows AMD at all, whatever came later.
    """

    verdict: Verdict
    last_clear: int | None
    first_converted: int | None
    probability: float
    has_drusen: bool
    note: str


@dataclass(frozen=True)
class _Cue:
    """A value that rises at a conversion.

    Attributes:
        noise: The least and the most that it changes by chance between visits, in different eyes.
        rise: Its mean rise at a conversion.
        missed: The share of conversions at which it does not rise.
        false: The share of dry visits at which it rises as much. So no likelihood ratio is under
            `missed` or over 1 / `false`.
    """

    name: str
    noise: tuple[float, float]
    rise: float
    missed: float
    false: float


_SIGNS = _Cue("signs of nAMD", noise=(0.1, 1.2), rise=4.0, missed=0.15, false=0.002)
_SUBRETINAL = _Cue("subretinal fluid", noise=(0.015, 0.06), rise=0.3, missed=0.25, false=0.002)
# Cysts also come with atrophy, a hole or a membrane.
_CYSTS = _Cue("cysts", noise=(0.02, 0.1), rise=0.25, missed=0.7, false=0.05)
_THICKNESS = _Cue("thickening", noise=(0.7, 5.0), rise=15.0, missed=0.5, false=0.05)
_DETECTION = _Cue("the model's detection", noise=(0.3, 10.0), rise=7.0, missed=0.5, false=0.02)


def date_conversion(
    months: ArrayLike, visits: Sequence[Cells], detection: ArrayLike | None = None
) -> Dating:
    """Date one eye.

    Args:
        months: Of its visits, in order.
        visits: Each one's `neovascular_signs_score`, `macular_hole` and `Measurements`, by name. A
            refused scan has no measurements, and counts only if it shows signs.
        detection: A model's calibrated logit that the eye has converted, at each visit.
    """

    def column(name: str) -> Series:
        return np.array([visit.get(name) for visit in visits], dtype=float)

    score, thickness = column("neovascular_signs_score"), column("retinal_thickness_um")
    holed = np.logical_or.accumulate(column("macular_hole") == 1)
    read = np.flatnonzero((np.isfinite(thickness) | (score >= CUT)) & ~holed)
    if not read.size:
        note = _HOLE if holed.any() else "No scan could be read."
        return Dating("unsure", None, None, 0.0, False, note)
    score = score.clip(1e-3, 1 - 1e-3)
    # On these scales, noise is about the same at every level.
    cues = {
        _SIGNS: np.log(score / (1 - score)),
        _SUBRETINAL: np.cbrt(column("subretinal_fluid_mm3")),
        _CYSTS: np.cbrt(column("intraretinal_fluid_mm3")),
        _THICKNESS: thickness,
    }
    months = np.asarray(months, dtype=float)[read]
    ratios = {cue: _rise_ratios(cue, months, values[read]) for cue, values in cues.items()}
    looks = _looks_wet(cues[_SIGNS][read], cues[_SUBRETINAL][read])
    evidence = _UNSEEN + (1 - _UNSEEN) * np.prod([looks, *ratios.values()], axis=0)
    if detection is not None:
        logits = np.asarray(detection, dtype=float)[read]
        ratios[_DETECTION] = _rise_ratios(_DETECTION, months, logits) * _turns_positive(logits)
        evidence *= ratios[_DETECTION]
    posterior = _posterior(months, evidence)

    at = int(posterior.argmax())
    last_clear = int(read[at - 1]) if at else None
    first_converted = int(read[at]) if at < len(read) else None
    drusen = column("drusen_volume_mm3")
    has_drusen = bool((drusen[np.isfinite(drusen)][:1] >= _MIN_DRUSEN_MM3).any())

    verdict: Verdict
    if first_converted is None:
        verdict, notes = "clear", ["No conversion was found."]
        if holed.any():
            notes.append(_HOLE)
        elif read[-1] < len(visits) - 1:
            notes.append("The scans after the last clear one were refused.")
    elif last_clear is None:
        verdict, notes = "wet at first", ["The first scan that could be read already looks wet."]
    else:
        risen = [cue.name for cue, ratio in ratios.items() if ratio[at] > 2]
        verdict, notes = "converted", [f"New: {', '.join(risen)}." if risen else "A slow change."]
        if first_converted - last_clear > 1:
            notes.append("The scans between the two visits were refused.")
        if (gap := months[at] - months[at - 1]) > _LONG_GAP_MONTHS:
            notes.append(f"The two visits are {gap:.0f} months apart.")
    if first_converted is not None and np.isnan(thickness[first_converted]):
        notes.append("The flagged scan failed the quality check.")
    if not has_drusen and np.isfinite(drusen).any():
        notes.append("Its first scan shows no drusen, so the eye may not have AMD.")
    if posterior[at] < _SURE:
        verdict, notes = "unsure", ["Unsure.", *notes]
    return Dating(
        verdict, last_clear, first_converted, float(posterior[at]), has_drusen, " ".join(notes)
    )


def _looks_wet(signs: Series, fluid: Series) -> Series:
    """The likelihood ratio of each scan on its own. Large drusen can score as high as the cut.

    What an eye has shown at every visit so far counts only once.
    """
    by_signs = np.interp(signs, [-3.0, 1.4, 4.5], np.log([0.15, 1, 200]))
    by_fluid = np.interp(fluid, np.cbrt([0.0005, 0.05]), np.log([0.5, 60]))
    logs = np.nansum([by_signs, by_fluid], axis=0)
    return np.asarray(np.exp(logs - np.r_[0, np.minimum.accumulate(logs)[:-1].clip(min=0)]))


def _turns_positive(logits: Series) -> Series:
    """A model's own odds, as far as they clear the range of the earlier ones and then hold.

    So a model can date what the shipped networks miss, but not if it is erratic or always high.
    """
    held = np.where(np.isnan(logits), np.nan, np.fmin(logits, np.r_[logits[1:], np.nan]))
    earlier = np.r_[np.nan, logits[:-1]]
    highest, lowest = np.fmax.accumulate(earlier), np.fmin.accumulate(earlier)
    margin = np.where(highest < 0, held - np.maximum(2 * highest - lowest, -3.5), 0)
    return np.asarray(np.exp(np.nan_to_num(margin).clip(0, 6)))


def _rise_ratios(cue: _Cue, months: Series, values: Series) -> Series:
    """The likelihood ratio of each visit's rise over the mean of the two before it.

    The first visit is compared with the two after it. Noise has Student's t distribution with four
    degrees of freedom, and a conversion adds an exponential rise to it. The scale of the noise is
    integrated out, given the eye's steps between other visits.
    """
    ratios, known = np.ones(len(values)), np.flatnonzero(np.isfinite(values))
    if len(known) < 2:
        return ratios
    values, gaps = values[known], np.diff(months[known])
    # Arrays are (scales of noise, steps or visits) from here on.
    scales = np.geomspace(*cue.noise, 8)[:, None] * np.sqrt(1 + 3 * gaps / _NOISE_DOUBLES_MONTHS)

    def densities(change: Series, scale: Series) -> tuple[Series, Series]:
        noise = 0.375 * (1 + (change / scale) ** 2 / 4) ** -2.5 / scale
        return noise, np.exp(-np.abs(change) / cue.rise) / cue.rise

    # One step in ten may be a conversion or a drying, which says nothing about noise.
    noise, jump = densities(np.diff(values), scales)
    fits = np.log(0.9 * noise + 0.1 * jump / 2)
    own_step = np.r_[0, : len(gaps)]
    others, scales = (fits.sum(axis=1, keepdims=True) - fits)[:, own_step], scales[:, own_step]
    weights = np.exp(others - others.max(axis=0))

    rises = values - [values[1:3].mean(), values[0], *(values[:-2] + values[1:-1]) / 2]
    noise, jump = densities(rises, scales)
    upwards = (1 + np.tanh(rises / scales - 1)) / 2
    dry, risen = (weights * noise).sum(axis=0), (weights * jump * upwards).sum(axis=0)
    wet = cue.missed * dry + (1 - cue.missed) * risen
    ratios[known] = wet / ((1 - cue.false) * dry + cue.false * risen)
    # An eye that is wet at first need not dry.
    ratios[known[0]] = max(ratios[known[0]], 1)
    return ratios


def _posterior(months: Series, ratios: Series) -> Series:
    """The probability that each visit is the first converted one and, last, that none is."""
    # Backwards, the log likelihood ratio of the later visits if the eye is now wet, or has dried.
    later, moves = np.zeros((len(months), 2)), np.array([_STAYS_WET, _RELAPSES])
    for visit in range(len(months) - 1, 0, -1):
        wet, dried = later[visit] + [np.log(ratios[visit]), 0]
        later[visit - 1] = np.logaddexp(np.log(moves) + wet, np.log(1 - moves) + dried)
    gaps = np.maximum(np.diff(months), 0.25)
    chances = np.r_[_WET_AT_FIRST, -np.expm1(-_CONVERSIONS_PER_MONTH * gaps), 1]
    prior = chances * np.cumprod(np.r_[1, 1 - chances[:-1]])
    logs = np.log(prior) + np.r_[np.log(ratios) + later[:, 0], 0]
    weights = np.exp(logs - logs.max())
    return np.asarray(weights / weights.sum())
