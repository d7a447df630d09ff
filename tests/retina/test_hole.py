from dataclasses import replace

import numpy as np
import pytest

from amdprog.retina.analysis import analyse
from amdprog.retina.hole import has_hole
from amdprog.simulation.anatomy import Atrophy, Hole
from amdprog.simulation.eye import draw_eye
from amdprog.simulation.imaging import COARSE, acquire


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, False),
        ({"hole": Hole(onset_month=-1, radius_mm=0.2)}, True),
        ({"conversion_month": -3}, False),
        ({"atrophy": Atrophy(np.zeros((2, 1)), 0.01), "atrophy_month": -60}, False),
    ],
)
def test_a_hole_is_told_from_a_pit_from_fluid_and_from_atrophy(change, expected):
    rng = np.random.default_rng(0)
    scan = acquire(replace(draw_eye(rng), **change), 0, COARSE, rng).scan
    assert has_hole(analyse(scan)) == expected
