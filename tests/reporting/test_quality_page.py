"""The quality page, with faults planted in simulated scans."""

from dataclasses import replace

import numpy as np
import pytest

from amdprog.params import CropParams
from amdprog.reporting.quality import draw_scan
from amdprog.retina.analysis import analyse
from tests.retina.phantoms import simulated_scan


def blink(pixels):
    pixels[5:9] = 0


def freeze(pixels):
    pixels[5:9] = pixels[5]


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("plant", [blink, freeze])
def test_the_bscans_at_fault_come_first_between_their_neighbours(plant, backwards):
    scan = simulated_scan()
    plant(pixels := scan.pixels.copy())
    retina = analyse(replace(scan, pixels=pixels, bscans_reversed=backwards))
    assert not retina.quality.passed
    row = draw_scan(retina, CropParams(), None)[0]
    numbers = (8, 9, 12, 13) if backwards else (5, 6, 9, 10)
    labels = "Neighbour", "Suspect", "Suspect", "Neighbour"
    titles = [f"{label}: B-scan {n} of 17" for label, n in zip(labels, numbers, strict=True)]
    assert [panel.title for panel in row] == titles
    assert row[0].image != row[1].image == row[2].image != row[3].image


def test_a_sound_scan_has_no_suspect_and_a_blank_one_is_still_drawn():
    scan = simulated_scan()
    for pixels in (scan.pixels, np.zeros_like(scan.pixels)):
        (row,) = draw_scan(analyse(replace(scan, pixels=pixels)), CropParams(), None)
        assert row[0].title.startswith("Crop’s centre")
