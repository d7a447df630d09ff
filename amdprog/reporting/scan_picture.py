"""The picture of `amdprog inspect`."""

import textwrap
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.image import AxesImage
from matplotlib.patches import Circle

from amdprog.params import CropParams
from amdprog.reporting import drawing
from amdprog.reporting.drawing import GREY
from amdprog.reporting.pages import COLOURS
from amdprog.reporting.panels import (
    Panel,
    bscan_numbered,
    bscan_panel,
    crop_panel,
    en_face_panel,
    least_regular_bscan,
)
from amdprog.reporting.viewer.maps import etdrs_zones
from amdprog.retina.analysis import Retina
from amdprog.retina.crop import Crop
from amdprog.retina.lesions import INTRARETINAL, SUBRETINAL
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
            for axes, (why, bscan) in zip(
                parts[0].subplots(1, 3), _bscans(retina, signs).items(), strict=True
            ):
                _draw_bscan(axes, retina, bscan, f"{why}: B-scan")
            *maps, grid = parts[1].subplots(1, 4)
            _draw_maps(maps, retina, settings)
            _draw_etdrs(grid, retina.measurements, retina.scan.eye)
            grid.set_title("ETDRS thickness, µm")
            if crop is not None:
                for quarter, axes in enumerate(parts[2].subplots(1, 3), 1):
                    _draw(axes, crop_panel(crop, quarter * len(crop.volume) // 4, settings))
        else:
            _draw_bscan(figure.subplots(), retina, len(retina.scan.pixels) // 2, "B-scan")
        fine = retina.quality.passed and not signs.flagged
        figure.suptitle(_title(retina, signs), color="black" if fine else "firebrick")
        drawing.save(figure, path)


def _title(retina: Retina, signs: NeovascularSigns) -> str:
    scan, quality = retina.scan, retina.quality
    passed = quality.passed and not quality.kept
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
        "Passed the quality check" if passed else "Failed the quality check:",
    )
    lines = [" · ".join(str(fact) for fact in facts if fact)]
    return "\n".join(lines + textwrap.wrap("; ".join(quality.reasons + quality.notes), 130))


def _bscans(retina: Retina, signs: NeovascularSigns) -> dict[str, int]:
    layers, centre = retina.layers, "Fovea" if retina.fovea.found else "No fovea; centre"
    chosen = {centre: round(retina.fovea.bscan)}
    if signs.flagged:
        chosen["Signs of nAMD"] = bscan_numbered(retina, signs.bscans[len(signs.bscans) // 2])
    else:
        chosen["Highest RPE"] = int((layers.bm - layers.rpe).mean(axis=1).argmax())
    chosen["Least regular"] = least_regular_bscan(retina)
    return chosen


def _draw(axes: Axes, panel: Panel) -> AxesImage:
    axes.set(xlabel="mm", ylabel="mm")
    return panel.draw(axes)


def _draw_bscan(axes: Axes, retina: Retina, bscan: int, label: str) -> None:
    """With its fluid tinted, and a bar over its atrophy and its detachments."""
    panel = bscan_panel(retina, bscan, label)
    extent = _draw(axes, panel).get_extent()
    fluid = bscan_panel(
        replace(retina, scan=replace(retina.scan, pixels=retina.lesions.fluid)), bscan
    ).pixels
    for name, kind in {"intraretinal": INTRARETINAL, "subretinal": SUBRETINAL}.items():
        if (inside := fluid == kind).any():
            axes.imshow(
                inside[..., None] * np.array(to_rgba(COLOURS[name], 0.5)),
                extent=extent,
                aspect="auto",
            )
            axes.fill([], [], COLOURS[name], label=f"{name} fluid")
    topography, along_mm = retina.topography, np.linspace(0, panel.width_mm, fluid.shape[1])
    bars = {"atrophy": topography.atrophy, "detachment": topography.detachment_um > 0}
    for name, where in bars.items():
        if where[bscan].any():
            down_mm = np.where(where[bscan], 0.02 * panel.height_mm, np.nan)
            axes.plot(along_mm, down_mm, COLOURS[name], lw=4, label=name, solid_capstyle="butt")
    axes.legend(loc="lower right", ncols=3, fontsize="small", frameon=True)


def _draw_maps(row: list[Axes], retina: Retina, settings: CropParams) -> None:
    topography = retina.topography
    en_face = en_face_panel(retina, settings, "En face, with the crop")
    _draw(row[0], en_face)
    # Fixed scales, so that the pictures of two visits can be compared.
    maps = (
        ("Thickness, ILM to BM", topography.thickness_um, "viridis", (150, 450)),
        ("Drusen and detachments", topography.elevation_um, "magma", (0, 150)),
    )
    for axes, (title, values_um, colours, limits_um) in zip(row[1:], maps, strict=True):
        image = _draw(axes, replace(en_face, pixels=values_um[::-1], title=title))
        image.set(cmap=colours, clim=limits_um)
        axes.figure.colorbar(image, ax=axes, label="µm", extend="max")
    for axes in row:
        axes.set(aspect="equal")


def _draw_etdrs(axes: Axes, measurements: Measurements, eye: Eye | None) -> None:
    """As the fundus image shows it: superior on top, and nasal to the right in a right eye."""
    centred: Any = {"ha": "center", "va": "center"}
    for place_mm, thickness_um in etdrs_zones(measurements, eye):
        axes.text(place_mm.real, -place_mm.imag, f"{thickness_um:.0f}", **centred)
    for name, diameters_mm in RINGS_MM.items():
        if any(getattr(measurements, f"thickness_{name}_{side}_um") for side in SIDES):
            ends = np.outer(diameters_mm, np.exp(0.5j * np.pi * (np.arange(4) + 0.5))) / 2
            axes.plot(ends.real, ends.imag, color=GREY, lw=0.8)
    for diameter_mm in np.unique(list(RINGS_MM.values())):
        axes.add_patch(Circle((0, 0), diameter_mm / 2, fill=False, color=GREY, lw=0.8))
    if eye:
        for right_mm, side in zip((-3.3, 3.3), "NT" if eye == "OS" else "TN", strict=True):
            axes.text(right_mm, 0, side, color=GREY, **centred)
    axes.set(xlim=(-3.6, 3.6), ylim=(-3.1, 3.1), aspect="equal")
    axes.set_axis_off()
