"""Affine registration of two visits' en-face views, and whether to believe it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import SimpleITK as sitk
from scipy.ndimage import affine_transform, gaussian_filter
from scipy.signal import correlate

from amdprog.retina.enface import PIXEL_UM, EnFace
from amdprog.retina.resample import Floats

IDENTITY: Floats = np.eye(2, 3)
MIN_SCORE, MIN_RELIEF_SCORE = 0.28, 0.55
MAX_SHIFT_UM = 750.0
MAX_ROTATION_DEG = 15.0
MAX_STRETCH = 0.1

# Lengths are in this unit for the optimiser, so that a step in any parameter moves the crop's edge
# about as far as the same step in any other.
_UNIT_UM = 1500.0
# Coarse to fine: the blur in pixels, and every how many pixels are compared.
_LEVELS = ((3.0, 4), (1.5, 2), (0.8, 2))
# The kind of transform at each level.
_RIGID, _SIMILAR = (sitk.Euler2DTransform,) * 3, (sitk.Similarity2DTransform,) * 3
_AFFINE = (*_SIMILAR[:2], partial(sitk.AffineTransform, 2))
# With B-scans further apart, a fit may stretch one raster until its lines lie on the other's.
# So it gets no shear, and a scale that is this unusual counts only if the scans fit no other way.
_DENSE_UM, _USUAL_STRETCH = 150.0, 0.035
# The pit and the drusen are broad, so they place sparse B-scans that step over the vessels.
_THICKNESS_WEIGHT = 1.3
# Two patterns agree by chance more often the less of them is seen. Under this area, the score that
# is asked for rises as the spread of a chance correlation does.
_FULL_OVERLAP_MM2 = 14.0
_RING_UM = 80

_Map = Callable[[EnFace], Floats]
_Kinds = Sequence[Callable[[], Any]]


@dataclass(frozen=True)
class Alignment:
    """How one visit lies on another.

    Attributes:
        transform: (2, 3). Takes (across B-scans, along them, 1), in µm from the fixed scan's fovea,
            to the same place in µm from the moving scan's fovea.
        score: The correlation, once aligned, of the two vessel patterns or else of the reliefs.
        reason: Why the alignment is not to be believed, if so.
    """

    transform: Floats
    score: float
    reason: str | None

    @property
    def ok(self) -> bool:
        return self.reason is None


def register(fixed: EnFace, moving: EnFace, *, named_as_one_eye: bool = False) -> Alignment:
    """Align `moving` to `fixed`. The same views always give the same result.

    Only the vessels are sure enough to find an eye among many. For scans that the user has
    `named_as_one_eye`, the retina's relief may stand in for them.
    """
    by_vessels = partial(_align, fixed, moving, _blend, _vessels, MIN_SCORE)
    if max(fixed.bscan_um, moving.bscan_um) <= _DENSE_UM:
        return by_vessels(_AFFINE)
    # Where two sparse rasters interleave, a slanting vessel is a row of dots in each, at different
    # places. Drusen and the retina's own relief are broad enough to show in both.
    by_relief = partial(_align, fixed, moving, _thickness_and_relief, _relief, MIN_RELIEF_SCORE)
    scaled = []
    for align in (by_vessels, by_relief) if named_as_one_eye else (by_vessels,):
        scaled.append(found := align(_SIMILAR))
        if _stretch(found.transform) > _USUAL_STRETCH:
            found = align(_RIGID)
        if found.ok:
            return found
    return max(scaled, key=lambda found: found.ok)


def _align(
    fixed: EnFace, moving: EnFace, guide: _Map, pattern: _Map, min_score: float, kinds: _Kinds
) -> Alignment:
    """Align the `guide` maps, and judge by the `pattern` maps, which differ from eye to eye."""
    transform = np.column_stack([np.eye(2), _best_shift_um(fixed, moving, guide)])
    try:
        for (blur, stride), kind in zip(_LEVELS, kinds, strict=True):
            images = _image(fixed, guide, blur, stride), _image(moving, guide, blur, 1)
            transform = _refine(*images, kind(), transform, blur * PIXEL_UM / 2)
    except RuntimeError:  # ITK's way to say that the images have drifted apart.
        return Alignment(IDENTITY, 0.0, "the two scans do not overlap.")
    score, overlap_mm2 = _match(fixed, moving, pattern, transform)
    return Alignment(transform, score, _fault(transform, score, overlap_mm2, min_score))


def warp(image: Floats, moving: EnFace, fixed: EnFace, transform: Floats) -> Floats:
    """Bring one of `moving`'s maps onto `fixed`'s pixels, with NaN beyond its field."""
    offset = (transform @ [*fixed.origin_um, 1] - moving.origin_um) / PIXEL_UM
    moved: Floats = affine_transform(
        image, transform[:, :2], offset, fixed.shadows.shape, order=1, cval=np.nan
    )
    return moved


def _blend(view: EnFace) -> Floats:
    return view.shadows + view.choroid + _THICKNESS_WEIGHT * view.thickness


def _vessels(view: EnFace) -> Floats:
    """Thickness is left out: its pit makes any two eyes look alike."""
    return view.shadows + view.choroid


def _thickness_and_relief(view: EnFace) -> Floats:
    return view.thickness + _relief(view)


def _relief(view: EnFace) -> Floats:
    """The thickness less what all eyes share: a pit that may be oval, and deeper on one side."""
    across, along = np.indices(view.thickness.shape) * PIXEL_UM + view.origin_um[:, None, None]
    rings, angles = np.hypot(across, along) // _RING_UM, np.arctan2(across, along)
    relief = view.thickness.copy()
    for ring in np.unique(rings):
        on = rings == ring
        waves = np.outer(angles[on], [1, 2])
        shared = np.column_stack([np.ones(on.sum()), np.cos(waves), np.sin(waves)])
        relief[on] -= shared @ np.linalg.lstsq(shared, relief[on])[0]
    return relief


def _best_shift_um(fixed: EnFace, moving: EnFace, guide: _Map) -> Floats:
    """Try every shift, since a lesion can put either fovea too far off for gradient descent."""
    first, second = (gaussian_filter(guide(view), 2)[::2, ::2] for view in (fixed, moving))
    agreement = correlate(second, first, method="fft")
    lags = np.indices(agreement.shape).reshape(2, -1).T - np.array(first.shape) + 1
    shifts_um = lags * 2 * PIXEL_UM + moving.origin_um - fixed.origin_um
    near = np.hypot(*shifts_um.T) <= MAX_SHIFT_UM
    best: Floats = shifts_um[np.where(near, agreement.ravel(), -np.inf).argmax()]
    return best


def _image(view: EnFace, guide: _Map, blur: float, stride: int) -> sitk.Image:
    image = sitk.GetImageFromArray(gaussian_filter(guide(view), blur)[::stride, ::stride].T)
    image.SetSpacing([stride * PIXEL_UM / _UNIT_UM] * 2)
    image.SetOrigin((view.origin_um / _UNIT_UM).tolist())
    return image


def _refine(
    fixed: sitk.Image, moving: sitk.Image, model: Any, start: Floats, step_um: float
) -> Floats:
    model.SetMatrix(start[:, :2].ravel().tolist())
    model.SetTranslation((start[:, 2] / _UNIT_UM).tolist())
    method = sitk.ImageRegistrationMethod()
    # With more, the order of the sums would depend on the machine.
    method.SetNumberOfWorkUnits(1)
    method.SetMetricAsCorrelation()
    method.MetricUseFixedImageGradientFilterOff()
    method.MetricUseMovingImageGradientFilterOff()
    method.SetOptimizerAsRegularStepGradientDescent(
        learningRate=step_um / _UNIT_UM,
        minStep=step_um / _UNIT_UM / 10,
        numberOfIterations=30,
        gradientMagnitudeTolerance=1e-8,
    )
    method.SetInitialTransform(model, inPlace=True)
    method.Execute(fixed, moving)
    matrix = np.reshape(model.GetMatrix(), (2, 2))
    return np.column_stack([matrix, np.multiply(model.GetTranslation(), _UNIT_UM)])


def _match(fixed: EnFace, moving: EnFace, pattern: _Map, transform: Floats) -> tuple[float, float]:
    """The score and its area in mm²."""
    first, second = pattern(fixed), warp(pattern(moving), moving, fixed, transform)
    shared = np.isfinite(second)
    first, second = first[shared], second[shared]
    overlap_mm2 = len(first) * (PIXEL_UM / 1000) ** 2
    if not (len(first) and first.std() and second.std()):
        return 0.0, overlap_mm2
    return float(np.corrcoef(first, second)[0, 1]), overlap_mm2


def _stretch(transform: Floats) -> float:
    return float(np.abs(np.linalg.svd(transform[:, :2], compute_uv=False) - 1).max())


def _fault(transform: Floats, score: float, overlap_mm2: float, min_score: float) -> str | None:
    (a, b), (c, d) = transform[:, :2]
    turn_deg = abs(np.degrees(np.arctan2(c - b, a + d)))
    if score * min(1, np.sqrt(overlap_mm2 / _FULL_OVERLAP_MM2)) < min_score:
        return "its vessels do not match the reference visit's. It may be poor, or another eye."
    if _stretch(transform) > MAX_STRETCH or turn_deg > MAX_ROTATION_DEG:
        return "it matches the reference visit only when turned or stretched more than eyes are."
    return None
