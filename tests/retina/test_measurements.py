import re
from dataclasses import asdict, astuple, fields, replace

import numpy as np
import pytest

from amdprog.retina.analysis import analyse
from amdprog.retina.fovea import Fovea
from amdprog.retina.image import ScaledImage
from amdprog.retina.layers import Layers
from amdprog.retina.lesions import Lesions
from amdprog.retina.maps import Maps
from amdprog.retina.measurements import MEASUREMENTS, SIDES, FundusView, Measurements, measure
from amdprog.retina.topography import Topography
from amdprog.scans.read import read_scan
from amdprog.scans.scan import Scan, Spacing
from amdprog.simulation.imaging import CLINICAL, COARSE
from benchmarks.layers import simulated
from tests.retina.banded import DEPTH_UM, X_MM, Y_MM, mound, phantom, with_pixels


def test_a_healthy_eye_has_its_thickness_and_nothing_else():
    scan, truth = phantom()
    thickness, drusen, foci = astuple(analyse(scan).measurements)[:3]
    central = (np.abs(X_MM) < 1.5) & (np.abs(Y_MM) < 1.5)
    assert thickness == pytest.approx(5 * (truth.bm - truth.ilm)[central].mean(), rel=0.01)
    assert (drusen, foci) == (0, 0)


def test_drusen_count_only_within_the_central_square():
    scan, _ = phantom(lift_um=mound(100, 0.6, 0.5) + mound(100, 0.25, -1.8, 1.8))
    volume_mm3 = 0.1 * np.pi * 0.6**2 / 2
    assert analyse(scan).measurements.drusen_volume_mm3 == pytest.approx(volume_mm3, rel=0.1)


@pytest.mark.parametrize(("half_width_mm", "volume_mm3"), [(0.045, 0.09 * 0.04 * 0.2), (0.4, 0)])
def test_a_small_bright_spot_is_a_focus_and_a_long_one_is_not(half_width_mm, volume_mm3):
    scan, truth = phantom()
    spot = (np.abs(X_MM - 0.795) < half_width_mm) & (Y_MM == 0)
    spot = spot[:, None] & (np.abs(DEPTH_UM - 5 * truth.rpe[:, None] + 100) < 20)
    foci = analyse(with_pixels(scan, np.where(spot, 220, scan.pixels))).measurements.hrf_volume_mm3
    assert foci == pytest.approx(volume_mm3, rel=0.25)


def test_a_blink_does_not_change_the_measurements():
    scan, _ = phantom(lift_um=mound(100, 0.6))
    pixels = scan.pixels.copy()
    pixels[15] = 0
    before, after = analyse(scan).measurements, analyse(replace(scan, pixels=pixels)).measurements
    assert after.retinal_thickness_um == pytest.approx(before.retinal_thickness_um, rel=0.01)
    assert after.drusen_volume_mm3 == pytest.approx(before.drusen_volume_mm3, rel=0.1)


@pytest.mark.parametrize(("noise", "binning"), [(0, 1), (15, 1), (8, 2)])
def test_levels_do_not_follow_noise_or_resolution(noise, binning):
    scan, _ = phantom(noise=noise)
    image = scan.pixels.reshape(21, -1, binning, 140).mean(axis=2)
    scan = replace(with_pixels(scan, image), spacing=Spacing(5.0 * binning, 30.0, 200.0))
    levels = analyse(scan).levels
    assert levels.dark == pytest.approx(20, abs=1.5)
    assert levels.bright == pytest.approx(205, rel=0.05)


def test_a_real_healthy_eye_has_no_drusen(real_data):
    """The volume is the temporal half of a real line scan, turned about its fovea."""
    line = read_scan(real_data / "vendor-files/line-scan.vol")
    ascans = 374 - (np.hypot(X_MM, Y_MM) * 1000 / line.spacing.lateral_um).astype(int)
    pixels = line.pixels[0][:, ascans].swapaxes(0, 1)
    retina = analyse(Scan(pixels, Spacing(line.spacing.axial_um, 30.0, 200.0)))
    assert retina.quality.passed
    assert retina.measurements.drusen_volume_mm3 < 0.01


@pytest.mark.slow
def test_coarse_simulated_scans_pass():
    passed, thickness, drusen, _ = simulated(COARSE, 200)
    assert passed >= 0.99
    assert min(thickness, drusen) >= 0.9


@pytest.mark.slow
def test_measurements_follow_the_truth_in_clinical_simulated_scans():
    passed, thickness, drusen, foci = simulated(CLINICAL, 15)
    assert passed == 1
    assert min(thickness, drusen) >= 0.9
    assert foci >= 0.8


def measured(thickness_um, *, width_mm=6.6, lift_um=lambda up, right: 0 * up, **header):
    """The zones of maps that are given as functions of mm above and to the right of the fovea."""
    bscans, columns = round(width_mm / 0.24) | 1, round(width_mm / 0.02) | 1
    across, along = np.meshgrid(
        0.24 * (np.arange(bscans) - bscans // 2),
        0.02 * (np.arange(columns) - columns // 2),
        indexing="ij",
    )
    place = (along, across) if header.get("vertical") else (across, along)
    image = ScaledImage(np.zeros((bscans, 1, columns), np.float32), 1, 20, 0, 1)
    bm, seen = np.full(across.shape, 900.0), np.ones(across.shape, bool)
    layers = bm - thickness_um(*place), bm - 20 - lift_um(*place), bm
    maps = Maps(image, 240, *layers, None, seen, None, None, 0, ~seen, None)
    scan = Scan(image.values, Spacing(1, 20, 240), **header)
    topography = Topography.of(scan, Layers(*layers), Lesions.none(image.values.shape), seen)
    fovea = Fovea(bscans // 2, columns // 2, True)
    return asdict(measure(FundusView(scan, maps, topography, fovea, np.zeros(bscans, bool))))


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
    wide_circle = {"drusen_volume_5mm_mm3", "drusen_area_5mm_mm2"}
    assert missing(eye="OD", order_known=True, width_mm=3.6) == outer | wide_circle


def test_drusen_count_in_the_circles_that_hold_them():
    def two_ridges(up, right):
        return 100 * ((np.abs(right - 0.01) < 0.1) | (np.abs(right - 2.01) < 0.1)) * (abs(up) < 0.6)

    found, area_mm2 = measured(sloping, lift_um=two_ridges), 0.2 * 1.2
    for diameter, count in (("3mm", 1), ("5mm", 2)):
        assert found[f"drusen_area_{diameter}_mm2"] == pytest.approx(count * area_mm2, rel=0.01)
        assert found[f"drusen_volume_{diameter}_mm3"] == pytest.approx(
            count * area_mm2 / 10, rel=0.01
        )


def test_a_detachment_is_no_druse_except_to_the_measurement_that_models_read():
    def dome(up, right):
        return 200 * np.maximum(1 - (np.hypot(up, right) / 0.8) ** 2, 0)

    found, dome_mm3 = measured(sloping, lift_um=dome), 0.2 * np.pi * 0.8**2 / 2
    assert found["detachment_volume_mm3"] == pytest.approx(dome_mm3, rel=0.02)
    assert found["drusen_volume_mm3"] == pytest.approx(dome_mm3, rel=0.02)
    assert found["rpe_elevation_max_um"] == pytest.approx(200)
    assert found["drusen_volume_3mm_mm3"] == found["drusen_area_5mm_mm2"] == 0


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
