"""How numbers are put into words, for the pages and the terminal alike."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from amdprog.evaluation.risks import NO_DETECTION

NOT_ESTIMABLE = "not estimable"
NOT_LEARNT = "not learnt"
_MORE_DIGITS = 3

Section = Mapping[str, Any]


@dataclass(frozen=True)
class Shown:
    """A metric as text. `spread` is its interval or SD, and `reason` says why a part is missing."""

    value: str
    spread: str = ""
    reason: str = ""

    def __str__(self) -> str:
        return f"{self.value} ({self.spread})" if self.spread else self.value


@dataclass(frozen=True)
class Verdict:
    """A claim and the numbers behind it. The pages and the terminal set a warning apart."""

    claim: str
    evidence: str
    is_warning: bool


def show(section: Section, key: str, style: str = ".2f") -> Shown:
    """The metric under `key`, with its interval. `style` is a format, or "p" for a p-value."""
    value, interval = section[key], section.get(f"{key}_ci")
    reason = section.get(f"{key}_reason", "")
    if value is None:
        return missing(reason)
    low, high = interval or (float("nan"),) * 2
    return with_interval(value, low, high, style, reason)


def with_interval(value: float, low: float, high: float, style: str, reason: str = "") -> Shown:
    style = precise(style, value, low, high)
    return Shown(number(value, style), span(low, high, style), reason)


def precise(style: str, value: float, low: float = float("nan"), high: float = float("nan")) -> str:
    """The style with more decimals, if rounding would change what a reader concludes.

    That is so if a share rounds up to 1, an interval to one point, or a bound to a value that
    means no effect: 0 for a difference, 0.5 for an AUC and 1 for a ratio.
    """
    if not (parts := re.fullmatch(r"(.*\.)(\d)([f%])", style)):
        return style
    for digits in range(int(parts[2]), int(parts[2]) + _MORE_DIGITS + 1):
        finer = f"{parts[1]}{digits}{parts[3]}"
        seems_perfect = value < 1 and not high > 1 and format(value, finer) == format(1, finer)
        seems_certain = low < high and format(low, finer) == format(high, finer)
        shown = [round(bound, digits) for bound in (low, high)]
        seems_null = parts[3] == "f" and (
            (low > shown[0] and shown[0] in (0, 0.5, 1)) or high < shown[1] == 0
        )
        if not (seems_perfect or seems_certain or seems_null):
            return finer
    return style


def missing(reason: str) -> Shown:
    return Shown(NOT_LEARNT) if reason == NO_DETECTION else Shown(NOT_ESTIMABLE, reason=reason)


def at(sections: Section, name: str, months: int, style: str = ".2f") -> Shown:
    """A metric of detection, at month 0, or of the forecast at a later month."""
    if months == 0:
        return show(sections["detection"], name, style)
    return show(sections["forecast"], f"{name}_{months}m", style)


def number(value: float | None, style: str = ".2f") -> str:
    if value is None or value != value:
        return "–"
    if style == "p":
        return "< 0.001" if value < 0.001 else f"{value:.3f}"
    return format(value, style.replace("+", "+z")).replace("-", "−")


def bootstrap_p(section: Section, key: str, resamples: int) -> Shown:
    """A bootstrap gives no p under 2 / (resamples + 1), so that value is only a bound."""
    if (p := section[key]) is not None and p < 3 / (resamples + 1):
        return Shown(f"≤ {math.ceil(1000 * p) / 1000:.3f}")
    return show(section, key, "p")


def rounded(cell: object) -> object:
    """To four significant digits, which spares small p-values. Whole numbers are counts."""
    return float(f"{cell:.4g}") if isinstance(cell, float) and not cell.is_integer() else cell


def span(low: float, high: float, style: str = ".2f") -> str:
    if low != low:
        return ""
    between = " to " if low < 0 or "+" in style else "–"
    return number(low, style).removesuffix("%") + between + number(high, style)


def horizon(months: int) -> str:
    return f"{months} months" if months else "Detection"


def level(name: str, names: Mapping[str, str]) -> str:
    """A subgroup's real name, and the neutral label that the files have for it."""
    return f"{names[name]} ({name})" if name in names else name


def sentence_case(text: str) -> str:
    """Unlike `capitalize`, this keeps the spelling of names such as Morph-SSL and nAMD."""
    return text if text[1:2].isupper() else text[:1].upper() + text[1:]


def covariates(names: Iterable[str]) -> str:
    """Columns of the visits table, as a reader would call them."""
    own_words = {"fellow_eye": "the fellow eye's state"}
    return listed(own_words.get(name, name.replace("_", " ")) for name in names)


def listed(items: Iterable[object]) -> str:
    *first, last = map(str, items)
    return f"{', '.join(first)} and {last}" if first else last
