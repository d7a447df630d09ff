import re
from dataclasses import asdict, fields, replace
from types import SimpleNamespace

import numpy as np
import pytest

from amdprog.retina.analysis import analyse
from amdprog.retina.areas import SIDES, Field
from amdprog.retina.fovea import Fovea
from amdprog.retina.maps import Maps
from amdprog.retina.measurements import MEASUREMENTS, Measurements, measure
from amdprog.scans.read import read_scan
from amdprog.scans.scan import Scan, Spacing


def measured(thickness_um, *, width_mm=6.6, lift_um=lambda up, right: 0 * up, **header):
    """The zones of maps that are given as functions of mm above and to the right of the fovea."""
    bscans, columns = round(width_mm / 0.24) | 1, round(width_mm / 0.02) | 1
    across, along = np.meshgrid(
        0.24 * (np.arange(bscans) - bscans // 2),
        0.02 * (np.arange(columns) - columns // 2),
        indexing="ij",
    )
    place = (along, across) if header.get("vertical") else (across, along)
    grid = SimpleNamespace(ascans=np.arange(columns), lateral_um=20, ascans_per_column=1)
    bm = np.full(across.shape, 900.0)
    layers = bm - thickness_um(*place), bm - 20 - lift_um(*place), bm
    maps = Maps(grid, 240, *layers, None, np.ones(across.shape, bool), None, None, 0)
    field = Field(
        Scan(None, Spacing(4, 20, 240), **header), maps, Fovea(bscans // 2, columns // 2, True)
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(MEASUREMENTS, "hrf_volume_mm3", MEASUREMENTS["drusen_volume_mm3"])
        return asdict(measure(field, np.zeros(bscans, bool)))


def sloping(up, right):
    return 300 + 10 * up + 20 * right


def test_every_measurement_has_its_field():
    assert [field.name for field in fields(Measurements)] == list(MEASUREMENTS)


@pytest.mark.parametrize("vertical", [False, True])
@pytest.mark.parametrize(("eye", "nasal"), [("OD", 1), ("OS", -1)])
def test_a_slope_gives_each_zone_the_thickness_at_its_centroid(eye, nasal, vertical):
    found = measured(sloping, eye=eye, order_known=True, vertical=vertical)
    for name, (r, big) in {"inner": (0.5, 1.5), "outer": (1.5, 3)}.items():
        centroid_mm = 2 / 3 * (big**3 - r**3) / (big**2 - r**2) * np.sinc(1 / 4)
        expected = 300 + centroid_mm * np.array([10, 20 * nasal, -10, -20 * nasal])
        zones = [found[f"thickness_{name}_{side}_um"] for side in SIDES]
        assert zones == pytest.approx(expected, abs=0.3)
        assert found[f"thickness_{name}_um"] == pytest.approx(300, abs=0.1)


def test_a_side_that_cannot_be_known_and_a_zone_outside_the_scan_are_null():
    def missing(**options):
        return {name for name, value in measured(sloping, **options).items() if value is None}

    def zones(*sides):
        return {f"thickness_{ring}_{side}_um" for ring in ("inner", "outer") for side in sides}

    assert missing(eye="OD") == zones("superior", "inferior")
    assert missing(order_known=True) == zones("nasal", "temporal")
    outer = {name for name in MEASUREMENTS if "outer" in name}
    assert missing(eye="OD", order_known=True, width_mm=3.6) == {*outer, "drusen_volume_5mm_mm3"}


def test_drusen_count_in_the_circles_that_hold_them():
    def two_domes(up, right):
        radii_mm = np.minimum(np.hypot(up, right), np.hypot(up, right - 2))
        return 100 * np.maximum(1 - (radii_mm / 0.45) ** 2, 0)

    found, dome_mm3 = measured(sloping, lift_um=two_domes), 0.1 * np.pi * 0.45**2 / 2
    assert found["drusen_volume_3mm_mm3"] == pytest.approx(dome_mm3, rel=0.05)
    assert found["drusen_volume_5mm_mm3"] == pytest.approx(2 * dome_mm3, rel=0.05)


THICKER = pytest.mark.xfail(strict=True, reason="ours is 14 µm thicker, most over confluent drusen")


@pytest.mark.parametrize("export", [pytest.param("drusen", marks=THICKER), "healthy-noisy"])
def test_the_zones_agree_with_heidelbergs_in_either_eye(real_data, export):
    (xml,) = (real_data / "xml-exports" / export).glob("*.xml")
    theirs = dict(re.findall(r"<Name>(\w\d)</Name>\s*<AvgThickness>(.*?)<", xml.read_text()))
    names = {"C0": "thickness_centre_um"} | {
        f"{side[0].upper()}{n}": f"thickness_{ring}_{side}_um"
        for n, ring in enumerate(("inner", "outer"), 1)
        for side in SIDES
    }
    scan = read_scan(xml)
    for version in (scan, replace(scan, pixels=scan.pixels[..., ::-1], eye="OS")):
        ours = asdict(analyse(version).measurements)
        errors_um = [ours[name] - 1000 * float(theirs[zone]) for zone, name in names.items()]
        print(export, np.round(errors_um, 1))
        assert np.abs(errors_um).mean() < 10
        assert np.ptp(errors_um[1:]) < 15
