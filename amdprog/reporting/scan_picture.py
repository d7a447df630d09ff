"""The picture of `amdprog inspect`, and the ETDRS grid, which the risk page shows too."""

import textwrap
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle

from amdprog.params import CropParams
from amdprog.reporting import drawing
from amdprog.reporting.drawing import GREY
from amdprog.reporting.panels import (
    Panel,
    bscan_numbered,
    bscan_panel,
    crop_panel,
    en_face_panel,
    least_regular_bscan,
)
from amdprog.retina.analysis import Retina
from amdprog.retina.crop import Crop
from amdprog.retina.measurements import RINGS_MM, SIDES, Measurements
from amdprog.retina.signs import NeovascularSigns
from amdprog.scans.scan import Eye

_DEFAULT_CROP = CropParams()


def save_scan_picture(
    path: Path,
    retina: Retina,
    crop: Crop | None,
    signs: NeovascularSigns,
    settings: CropParams = _DEFAULT_CROP,
) -> None:
    """Save in the format of `path`'s suffix. `crop` was cut with `settings`, without margin."""
    rows = 1 if not retina.scan.has_field else 2 if crop is None else 3
    with drawing.new_figure(15, max(3.5 * rows + 0.7, 6.5)) as figure:
        if retina.scan.has_field:
            parts = np.ravel(np.array(figure.subfigures(rows)))
            _draw(parts[0].subplots(1, 3), _bscans(retina, signs))
            *maps, grid = parts[1].subplots(1, 4)
            _draw_maps(maps, retina, settings)
            draw_etdrs(grid, retina.measurements, retina.scan.eye)
            grid.set_title("ETDRS thickness, µm")
            if crop is not None:
                slices = (quarter * len(crop.volume) // 4 for quarter in (1, 2, 3))
                _draw(parts[2].subplots(1, 3), [crop_panel(crop, n, settings) for n in slices])
        else:
            middle = len(retina.scan.pixels) // 2
            _draw([figure.subplots()], [bscan_panel(retina, middle, "B-scan")])
        figure.axes[0].legend(loc="lower right", ncols=3, fontsize="small", frameon=True)
        fine = retina.quality.passed and not signs.flagged
        figure.suptitle(_title(retina, signs), color="black" if fine else "firebrick")
        drawing.save(figure, path)


def _title(retina: Retina, signs: NeovascularSigns) -> str:
    scan, quality = retina.scan, retina.quality
    facts = (
        "Simulated scan" if scan.simulated else None,
        scan.eye,
        scan.date,
        {
            "found": "Layers found by amdprog",
            "device": "The device’s layers",
            "user": "Your layers",
        }[retina.layers_source],
        f"Signs of nAMD: {signs.describe()}",
        "Passed the quality check" if quality.passed else "Failed the quality check:",
    )
    lines = [" · ".join(str(fact) for fact in facts if fact)]
    return "\n".join(lines + textwrap.wrap("; ".join(quality.reasons + quality.notes), 130))


def _bscans(retina: Retina, signs: NeovascularSigns) -> list[Panel]:
    layers, centre = retina.layers, "Fovea" if retina.fovea.found else "No fovea; centre"
    chosen = {centre: round(retina.fovea.bscan)}
    if signs.flagged:
        chosen["Signs of nAMD"] = bscan_numbered(retina, signs.bscans[len(signs.bscans) // 2])
    else:
        chosen["Highest RPE"] = int((layers.bm - layers.rpe).mean(axis=1).argmax())
    chosen["Least regular"] = least_regular_bscan(retina)
    return [bscan_panel(retina, bscan, f"{why}: B-scan") for why, bscan in chosen.items()]


def _draw(row: list[Axes], panels: list[Panel]) -> None:
    for axes, panel in zip(row, panels, strict=True):
        panel.draw(axes)
        axes.set(xlabel="mm", ylabel="mm")


def _draw_maps(row: list[Axes], retina: Retina, settings: CropParams) -> None:
    layers, axial_um = retina.layers, retina.scan.spacing.axial_um
    en_face = en_face_panel(retina, settings, "En face, with the crop")
    en_face.draw(row[0])
    # Fixed scales, so that the pictures of two visits can be compared.
    maps = (
        ("Thickness, ILM to BM", layers.bm - layers.ilm, "viridis", (150, 450)),
        ("Drusen: the RPE’s height over BM", layers.bm - layers.rpe, "magma", (0, 150)),
    )
    for axes, (title, rows, colours, limits_um) in zip(row[1:], maps, strict=True):
        image = replace(en_face, pixels=rows[::-1] * axial_um, title=title).draw(axes)
        image.set(cmap=colours, clim=limits_um)
        axes.figure.colorbar(image, ax=axes, label="µm", extend="max")
    for axes in row:
        axes.set(xlabel="mm", ylabel="mm", aspect="equal")


def draw_etdrs(axes: Axes, measurements: Measurements, eye: Eye | None) -> None:
    """As the fundus image shows it: superior on top, and nasal to the right in a right eye.

    A ring whose sides are all unknown shows its mean instead.
    """
    nasal = -1 if eye == "OS" else 1
    places = {"superior": 1j, "nasal": nasal, "inferior": -1j, "temporal": -nasal}
    _write(axes, 0, measurements.thickness_centre_um)
    for name, (inner_mm, outer_mm) in RINGS_MM.items():
        middle_mm = (inner_mm + outer_mm) / 4
        zones = {side: getattr(measurements, f"thickness_{name}_{side}_um") for side in SIDES}
        if any(zones.values()):
            for side, value in zones.items():
                _write(axes, middle_mm * places[side], value)
            ends = np.outer(
                [inner_mm / 2, outer_mm / 2], np.exp(0.5j * np.pi * (np.arange(4) + 0.5))
            )
            axes.plot(ends.real, ends.imag, color=GREY, lw=0.8)
        else:
            _write(axes, middle_mm * 1j, getattr(measurements, f"thickness_{name}_um"))
    for diameter_mm in np.unique(list(RINGS_MM.values())):
        axes.add_patch(Circle((0, 0), diameter_mm / 2, fill=False, color=GREY, lw=0.8))
    if eye:
        for side in ("nasal", "temporal"):
            axes.text(
                3.3 * places[side].real, 0, side[0].upper(), ha="center", va="center", color=GREY
            )
    axes.set(xlim=(-3.6, 3.6), ylim=(-3.1, 3.1), aspect="equal")
    axes.set_axis_off()


def _write(axes: Axes, place_mm: complex, thickness_um: float | None) -> None:
    text = "–" if thickness_um is None else f"{thickness_um:.0f}"
    axes.text(place_mm.real, place_mm.imag, text, ha="center", va="center")
