"""What the pictures of a single scan have in common."""

import numpy as np

from amdprog.retina.numbering import name_runs
from amdprog.retina.signs import NeovascularSigns


def describe_signs(signs: NeovascularSigns) -> str:
    if not signs.flagged:
        return "none found"
    flags = np.isin(np.arange(1, max(signs.bscans) + 1), signs.bscans)
    return f"FOUND in {name_runs(flags)}"
