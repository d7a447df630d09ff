from base64 import b64decode
from dataclasses import replace
from io import BytesIO

import numpy as np
from PIL import Image

from amdprog.params import CropParams
from amdprog.reporting.drawing import as_image, new_figure
from amdprog.reporting.panels import (
    Panel,
    bscan_numbered,
    en_face_panel,
    least_regular_bscan,
    number_in_file,
)
from tests.retina.phantoms import phantom


def test_the_faulty_bscan_is_picked_and_numbered_as_in_the_file():
    retina = phantom(lambda *_: 90)
    retina.layers.bm[7, 30:50] += 10
    assert least_regular_bscan(retina) == 7
    assert number_in_file(retina, 7) == "8 of 41"
    backwards = replace(retina, scan=replace(retina.scan, bscans_reversed=True))
    assert number_in_file(backwards, 7) == "34 of 41"
    assert bscan_numbered(retina, 8) == bscan_numbered(backwards, 34) == 7


def test_the_crop_is_outlined_with_the_first_bscan_at_the_bottom():
    retina = phantom(lambda *_: 90, shape=(50, 150, 125), fovea=(19.5, 74.5))
    front = en_face_panel(retina, CropParams(bscans=4, rows=8, ascans=8)).embedded()
    assert front.lines[0][1] == "30.0,90.0 90.0,90.0 90.0,30.0 30.0,30.0 30.0,90.0"


def test_a_page_and_a_figure_show_the_same_colours_in_the_same_place():
    heat = np.zeros((16, 16))
    heat[:8, 8:] = 1
    panel = Panel(np.full((16, 16), 120), heat=heat)
    grey, colour = (
        Image.open(BytesIO(b64decode(uri.partition(",")[2]))).convert("RGBA")
        for uri in (panel.embedded().image, panel.embedded().heat)
    )
    on_page = np.asarray(Image.alpha_composite(grey, colour), int)[4::8, 4::8, :3]
    with new_figure(1, 1) as figure:
        figure.set_layout_engine("none")
        panel.draw(figure.add_axes((0, 0, 1, 1)))
        in_figure = np.asarray(as_image(figure), int)[27::55, 27::55]
    np.testing.assert_allclose(on_page, in_figure, atol=2)
    assert (np.ptp(on_page, axis=2) > 100).tolist() == [[False, True], [False, False]]
