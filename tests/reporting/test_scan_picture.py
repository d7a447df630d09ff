from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

from amdprog.params import CropParams
from amdprog.reporting.scan_picture import save_scan_picture
from amdprog.retina.analysis import analyse
from amdprog.retina.crop import crop
from amdprog.retina.signs import NeovascularSigns
from amdprog.scans.scan import Spacing
from tests.retina.phantoms import simulated_retina, simulated_scan


@pytest.fixture
def drawn(tmp_path, monkeypatch):
    def draw(retina, cut):
        figures = []
        save = Figure.savefig
        monkeypatch.setattr(
            Figure,
            "savefig",
            lambda figure, *a, **k: [figures.append(figure), save(figure, *a, **k)],
        )
        save_scan_picture(tmp_path / "scan.png", retina, cut, NeovascularSigns(0.9, True, (1,)))
        assert np.asarray(Image.open(tmp_path / "scan.png")).std() > 20
        return figures[0]

    return draw


def test_a_volume_shows_layers_maps_and_crop_and_says_that_it_is_simulated(drawn):
    retina = simulated_retina()
    figure = drawn(retina, crop(retina, CropParams()))
    assert "Simulated" in figure.get_suptitle()
    assert sum(len(axes.images) for axes in figure.axes) == 9
    bscan = round(retina.fovea.bscan)
    shown, pixels = figure.axes[0].images[0].get_array(), retina.scan.pixels[bscan]
    top = next(n for n in range(len(pixels)) if np.array_equal(pixels[n : n + len(shown)], shown))
    bm_mm = (retina.layers.bm[bscan] - top + 0.5) / 100
    np.testing.assert_allclose(figure.axes[0].lines[2].get_ydata(), bm_mm, rtol=1e-5)


def test_a_single_bscan_is_drawn_alone(drawn):
    scan = simulated_scan()
    line = replace(scan, pixels=scan.pixels[8:9], spacing=Spacing(10, 44, None), simulated=False)
    figure = drawn(analyse(line), None)
    assert len(figure.axes) == 1
    assert "imulated" not in figure.get_suptitle()


def test_a_blank_scan_is_drawn_with_its_verdict(drawn):
    scan = simulated_scan()
    retina = analyse(replace(scan, pixels=np.zeros_like(scan.pixels)))
    title = drawn(retina, None).get_suptitle()
    assert "Failed" in title
    assert retina.quality.reasons[0] in title.replace("\n", " ")
