"""What a `View` holds, and where it lies."""

import re
from base64 import b64decode
from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest
from matplotlib.path import Path
from PIL import Image

from amdprog.reporting.viewer import View
from amdprog.reporting.viewer.maps import etdrs_zones
from amdprog.retina.lesions import INTRARETINAL, SUBRETINAL, Lesions
from amdprog.retina.measurements import Measurements
from amdprog.retina.signs import NeovascularSigns
from tests.retina.phantoms import simulated_retina


def decoded(uri):
    return np.asarray(Image.open(BytesIO(b64decode(uri.partition(",")[2]))).convert("RGBA"), int)


def lines_of(path):
    """Each as (points, 2), in shares of the frame."""
    parts = (np.array(re.findall(r"-?\d+", part), int) for part in path.split("M")[1:])
    return [part.reshape(-1, 2).cumsum(axis=0) / (2000, 1200) for part in parts]


def uncut(**changes):
    """A retina of which the pictures show every row."""
    retina = simulated_retina()
    return replace(retina, quality=replace(retina.quality, passed=False), **changes)


def test_layers_and_fluid_are_drawn_on_their_own_pixels():
    shape = _, depth, ascans = simulated_retina().scan.pixels.shape
    lesions = Lesions.none(shape)
    fluid = lesions.fluid[4]
    fluid[30:40, :9], fluid[20:25, 50:52] = SUBRETINAL, INTRARETINAL
    fluid[33:36, 3:6], fluid[27, 60] = 0, INTRARETINAL
    view = View.of(retina := uncut(lesions=lesions))
    shown = view.bscans[4]
    centres = (np.indices(fluid.shape).reshape(2, -1)[::-1].T + 0.5) / (ascans, depth)
    for name, label in (("intraretinal", INTRARETINAL), ("subretinal", SUBRETINAL)):
        crossed = sum(Path(line).contains_points(centres) for line in lines_of(shown.lesions[name]))
        np.testing.assert_array_equal(crossed.reshape(fluid.shape) % 2, fluid == label)
        assert [name in bscan.lesions for bscan in view.bscans] == [n == 4 for n in range(17)]
    (line,) = lines_of(shown.layers["BM"])
    np.testing.assert_allclose(line[:, 1] * depth - 0.5, retina.layers.bm[4], atol=0.1)
    assert np.abs(decoded(shown.image)[..., 0] - retina.scan.pixels[4]).mean() < 3


def test_a_picture_that_is_cut_to_the_retina_keeps_its_layers_in_place():
    retina = simulated_retina()
    pixels = np.pad(retina.scan.pixels, ((0, 0), (90, 40), (0, 0)))
    pixels[8, round(retina.layers.ilm[8, 10]) + 90] = 255
    layers = type(retina.layers)(*(surface + 90 for surface in vars(retina.layers).values()))
    scan, lesions = replace(retina.scan, pixels=pixels), Lesions.none(pixels.shape)
    shown = View.of(replace(retina, scan=scan, layers=layers, lesions=lesions)).bscans[8]
    picture, (line,) = decoded(shown.image)[..., 0], lines_of(shown.layers["ILM"])
    assert len(picture) < pixels.shape[1] - 90
    assert line[10, 1] * len(picture) - 0.5 == pytest.approx(picture.mean(1).argmax(), abs=0.6)


@pytest.mark.parametrize(("vertical", "towards"), [(False, (-1, -1)), (True, (1, 1))])
def test_a_map_lies_as_the_fundus_image_does(vertical, towards):
    """The last B-scan is superior, or at the right, and its first A-scan left, or inferior."""
    retina = simulated_retina()
    lesions = Lesions.none(retina.scan.pixels.shape)
    lesions.fluid[-1, 30:40, 0] = SUBRETINAL
    view = View.of(replace(retina, lesions=lesions, scan=replace(retina.scan, vertical=vertical)))
    image = decoded(view.maps[-1].image).sum(axis=2)
    across, along = (np.array(np.unravel_index(image.argmax(), image.shape)) + 0.5) / image.shape
    assert np.sign(view.field @ [along, across, 1])[:2].tolist() == list(towards)
    fovea = (np.array([retina.fovea.ascan, retina.fovea.bscan]) + 0.5) / image.shape[::-1]
    assert view.field @ [*fovea, 1] == pytest.approx([0, 0, 1])


def test_nasal_is_at_the_right_of_a_right_eye_and_superior_on_top():
    measured = Measurements(
        thickness_inner_nasal_um=1, thickness_inner_superior_um=2, thickness_outer_um=3
    )
    assert etdrs_zones(measured, "OD")[:2] == [(-1j, 2), (1, 1)]
    assert etdrs_zones(measured, "OS")[:2] == [(-1j, 2), (-1, 1)]
    assert [value for _, value in etdrs_zones(measured, None)] == [2, 1, 3]


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("most", [1, 6, 9, None])
def test_a_page_short_of_room_keeps_the_bscans_with_signs(most, backwards):
    retina = simulated_retina()
    retina = replace(retina, scan=replace(retina.scan, bscans_reversed=backwards))
    view = View.of(retina, NeovascularSigns(0.9, True, (3, 4)), most=most)
    numbers = [bscan.number for bscan in view.bscans]
    assert numbers == sorted(set(numbers))
    assert len(numbers) == (most or 17)
    assert most == 1 or {2, 3, 4, 5} <= set(numbers)
    assert view.bscans[view.start].marks == ["signs"]
    for bscan in view.bscans:
        assert bscan.across * 17 == pytest.approx(
            17.5 - bscan.number if backwards else bscan.number - 0.5
        )
        assert bool(bscan.marks) == (bscan.number in (3, 4))
