"""How risks are ordered, and shown beside their cut-offs, on the pages and the terminal alike."""

from collections.abc import Iterable

import numpy as np

from amdprog.params import GROUPS
from amdprog.predict.results import CONVERTED, MAY_HAVE_CONVERTED, Risk

RANKED_MONTH = 18
GROUP_ORDER = (CONVERTED, *GROUPS, MAY_HAVE_CONVERTED)
_MOST_DECIMALS = 8

Urgency = tuple[bool, int, float]


def urgency(risk: Risk) -> Urgency:
    """Signs of neovascular AMD count first, then the group, then the chance by `RANKED_MONTH`."""
    if risk.converted:
        return False, 0, 0
    chance = risk.curve[: RANKED_MONTH + 1][-1]
    return risk.neovascular_signs.flagged, GROUP_ORDER.index(risk.risk_group), chance


def needs_forecast(risk: Risk) -> bool:
    """Not if its table shows that the eye converted, then or since, or that the patient died."""
    return not (risk.died or (risk.table_row and risk.table_row.event_date))


def beside(value: float, cuts: Iterable[float], decimals: int = 2) -> str:
    """The value with as many more decimals as it takes to show its side of each cut-off.

    >>> beside(0.2511, [0.1, 0.25]), beside(0.2611, [0.1, 0.25])
    ('0.251', '0.26')
    """
    limits = np.array(list(cuts))
    sides = np.sign(value - limits)
    while decimals < _MOST_DECIMALS and (np.sign(round(value, decimals) - limits) != sides).any():
        decimals += 1
    return f"{value:.{decimals}f}"
