"""What `amdprog morph` draws: the paper's figure 5, an animation, and the morph's two parts."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from amdprog.files import atomic
from amdprog.reporting.drawing import as_image
from amdprog.reporting.generated import notice, picture, place, sheet, show, telling_bscans
from amdprog.retina.crop import Crop

if TYPE_CHECKING:
    from amdprog.pretraining.morph.morphing import Frames, Volume

_GREY_LEVELS = 127.5
_FRAME_MS, _PAUSE_MS = 200, 800
_ARROWS = 10
# Scales go no finer, so that a morph of next to nothing looks like one.
_LEAST_UM, _LEAST_GREY = 10.0, 10.0


@dataclass(frozen=True)
class MorphPictures:
    """The frames' ρ runs from 0 to 1."""

    frames: "Frames"
    later: Crop
    trained_on: str

    @cached_property
    def later_volume(self) -> "Volume":
        return np.asarray(self.later.volume / _GREY_LEVELS - 1, np.float32)

    @cached_property
    def bscans(self) -> list[int]:
        return telling_bscans((self.frames.volumes[-1] - self.frames.volumes[0]) * self.later.mask)

    def save_strip(self, path: Path) -> None:
        shown = len(self.frames.rhos) - self.frames.from_both_ends
        between = (f"ρ = {rho:.2f}" for rho in self.frames.rhos[1:shown])
        titles = ["Earlier scan (ρ = 0)", *between, "Later scan"]
        volumes = [*self.frames.volumes[:shown], self.later_volume]
        caption = "Each row is a B-scan, at its distance from the fovea."
        with picture(path, len(self.bscans), len(titles), self.trained_on, caption) as grid:
            for (row, column), axes in np.ndenumerate(grid):
                image, title = volumes[column][self.bscans[row]], "" if row else titles[column]
                show(axes, image, generated=0 < column < shown, title=title)
            self._label_rows(grid[:, 0])

    def save_animation(self, path: Path) -> None:
        """There and back, with a pause at each end."""
        frames, crop = [], self.frames.crop
        with sheet(3.2 * max(len(self.bscans), 2), 3, self.trained_on) as figure:
            panels = figure.subplots(1, len(self.bscans), squeeze=False)[0]
            images = {
                bscan: show(
                    axes, self.frames.volumes[0][bscan], generated=True, title=place(bscan, crop)
                )
                for axes, bscan in zip(panels, self.bscans, strict=True)
            }
            for rho, volume in zip(self.frames.rhos, self.frames.volumes, strict=True):
                for bscan, image in images.items():
                    image.set_data(volume[bscan])
                figure.supxlabel(f"ρ = {rho:.2f}")
                frames.append(as_image(figure))
                figure.set_layout_engine("none")
        with atomic(path) as scratch:
            frames[0].save(
                scratch,
                append_images=frames[1:] + frames[-2:0:-1],
                save_all=True,
                duration=[_PAUSE_MS, *[_FRAME_MS] * (len(frames) - 2)] * 2,
                loop=0,
                comment=notice(self.trained_on),
            )

    def save_deformation(self, path: Path) -> None:
        _, down, along = self.frames.movement_um
        crop = self.frames.crop
        gain = max(round(crop.depth_um / _ARROWS / max(np.abs(down).max(), _LEAST_UM)), 1)
        caption = f"Arrows show the movement within the B-scan, magnified {gain} ×.\n"
        label = "Upward movement, µm"
        with self._part(path, -down, _LEAST_UM, label, caption) as panels:
            y, x = np.meshgrid(*(_spaced(size) for size in crop.shape[1:]), indexing="ij")
            for axes, bscan in zip(panels, self.bscans, strict=True):
                u = along[bscan, y, x] * crop.ascans / (1000 * crop.width_mm)
                v = down[bscan, y, x] * crop.rows / crop.depth_um
                axes.quiver(x, y, u, v, angles="xy", scale_units="xy", scale=1 / gain)

    def save_added(self, path: Path) -> None:
        added = self.frames.added * _GREY_LEVELS
        caption = "What the deformation cannot explain, such as new foci or fluid.\n"
        with self._part(path, added, _LEAST_GREY, "Added intensity, grey levels", caption):
            pass

    @contextmanager
    def _part(
        self, path: Path, values: "Volume", least: float, label: str, caption: str
    ) -> Iterator[Iterable[Axes]]:
        """The whole morph's `values` between the two scans. Yields the axes that show them."""
        top = max(np.percentile(np.abs(values), 99.9), least)
        scale = "RdBu_r", -top, top
        with picture(path, len(self.bscans), 3, self.trained_on, caption) as grid:
            for (before, between, after), bscan in zip(grid, self.bscans, strict=True):
                show(before, self.frames.volumes[0][bscan], generated=False)
                heat = show(between, values[bscan], generated=True, scale=scale)
                show(after, self.later_volume[bscan], generated=False)
            for axes, title in zip(grid[0], ("Earlier scan", label, "Later scan"), strict=True):
                axes.set_title(title)
            self._label_rows(grid[:, 0])
            grid[0, 0].figure.colorbar(heat, ax=grid, label=label, aspect=40)
            yield grid[:, 1]

    def _label_rows(self, panels: Iterable[Axes]) -> None:
        for axes, bscan in zip(panels, self.bscans, strict=True):
            axes.set_ylabel(place(bscan, self.frames.crop))


def _spaced(size: int) -> NDArray[np.int64]:
    return ((np.arange(_ARROWS) + 0.5) * size / _ARROWS).astype(np.int64)
