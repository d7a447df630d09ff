"""Whether a scan can be trusted, and if not, why."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from amdprog.retina.blinks import gap_fault
from amdprog.retina.fovea import Fovea, pit_aspect
from amdprog.retina.layers import second_estimate
from amdprog.retina.maps import CENTRAL_WIDTH_UM, GreyLevels, Maps
from amdprog.retina.sequence import roughness_um, sequence_fault, sideways_jump
from amdprog.scans.scan import Flags, Scan, name_bscans

MIN_GREY_LEVELS = 15.0
MIN_SIGNAL_TO_NOISE = 8.0
MAX_CUT_OFF = 0.05
MIN_SURFACE_CONTRAST = 0.3
THICKNESS_RANGE_UM = (180.0, 550.0)
MIN_VISIBLE = 0.85
MIN_COVERAGE = 0.75
MAX_JUMP_UM = 250.0
MIN_SWELLING_UM = 40.0
MAX_DISAGREEMENT = 0.15
# A third of a usual optic disc.
MAX_DISC_MM2 = 0.7
MAX_INVERTED = 0.7
# A healthy pit is a little wider than it is tall.
MIN_OBLONG, USUAL_PIT_ASPECT, MAX_PIT_STRETCH = 1.4, 0.85, 1.5
# With less, there is no macula for a grader to keep.
MIN_KEPT_SIGNAL, MIN_KEPT_SHARE = 4.0, 0.6
WRONG_SPACING = "its spacing seems wrong"
UPSIDE_DOWN = "the scan seems to be upside down"

MAX_APART_UM = 40.0
_CHECKED_BSCANS = 5


@dataclass(frozen=True)
class Quality:
    """The verdict, and the values behind it. Shares are of the 3 × 3 mm around the fovea.

    Attributes:
        notes: What was done to the scan, or assumed about it, that the user should know.
        score: For ranking: under 0.5 for a scan that fails, up to 1 for one far from every limit.
        weakest_check: The check behind `score`, with its value and its limit.
        measurable: Whether sound layers cover the centre. A short blink, motion or a missing
            pit allows that.
        signal_to_noise: The RPE's brightness over the vitreous, in standard deviations of noise.
        surface_contrast: The step in brightness at the ILM, as a share of the RPE's brightness.
        visible: The share in which light reaches the RPE.
        cut_off: The share in which the retina meets the top or the bottom of the image.
        coverage: The share that lies within the scan.
        roughness_um, sideways_jump_um: See `sequence`.
        disagreement: With a second segmentation. It is 0 for a user's own layers.
        kept: Whether a grader overruled a refusal. The scan then passes, and a note gives the
            reasons.
    """

    passed: bool
    reasons: tuple[str, ...]
    notes: tuple[str, ...]
    score: float
    weakest_check: str
    measurable: bool
    signal_to_noise: float
    surface_contrast: float
    visible: float
    cut_off: float
    coverage: float
    fovea_found: bool
    roughness_um: float
    sideways_jump_um: float
    disagreement: float
    kept: bool = False


@dataclass(frozen=True)
class _Check:
    """`margin` runs from 1 in an ideal scan to 0 at the limit, and is negative past it.

    Only a check with a `summary` ranks the scans that pass. The others are those that disease
    brings near their limit, however well the scan is segmented.
    """

    margin: float
    reason: str
    summary: str | None = None


def _check(value: float, *, limit: float, ideal: float, reason: str, shown: str = "") -> _Check:
    """`shown` names the value, with a place for it, as in "signal to noise {:.0f}"."""
    passes = f"{'at least' if ideal > limit else 'at most'} {shown[shown.find('{') :]} passes"
    summary = f"{shown.format(value)}; {passes.format(limit)}" if shown else None
    return _Check(float(np.clip((value - limit) / (ideal - limit), -1, 1)), reason, summary)


def _failures(checks: list[_Check]) -> tuple[str, ...]:
    return tuple(check.reason for check in checks if check.margin < 0)


def check_quality(
    scan: Scan,
    maps: Maps,
    fovea: Fovea,
    levels: GreyLevels,
    lost: Flags,
    *,
    own_layers: bool,
    keep: bool = False,
) -> Quality:
    """`maps` has the `lost` B-scans interpolated. `keep` overrules a refusal of any macula."""
    weights = maps.central_shares(fovea.bscan, fovea.ascan)
    central = weights > 0
    image, ilm = maps.image, maps.ilm_um

    span = levels.bright - levels.dark
    signal = 1 / max(maps.noise, 0.5 / span) if span >= MIN_GREY_LEVELS else 0.0
    # The choroid must show too, or the deepest band in view may not be the RPE.
    at_edge = (ilm < 10) | (maps.bm_um > image.depths_um[-1] - 80)
    cut_off = float(np.average(at_edge & (maps.inner_brightness > 0.15), weights=weights))
    step = image.mean_along(ilm, 5, 25) - image.mean_along(ilm, -25, -5)
    surface = float(np.median(step[central]))
    # Over the whole scan, because fluid can double the thickness of the centre.
    # Even half of it can be swollen, but a wrong spacing thickens the thinnest part too.
    thinnest, median = np.percentile(maps.thickness_um, [10, 50]).tolist()
    thickness = min(median, max(1.25 * thinnest, THICKNESS_RANGE_UM[1]))
    # What hides the middle of the scan may hide the true fovea.
    middle = maps.central_shares(*maps.centre)
    # The RPE does not stand out from bright material that lies on it, but light does reach it.
    lit = (maps.nearby(image.mean_along(maps.rpe_um, -10, 10), 100) > 0.5) & (maps.disc < 0.5)
    seen = (maps.visible | lit) & ~lost[:, None]
    visible = min(float(np.average(seen, weights=area)) for area in (weights, middle))
    coverage = min(float(weights.sum()), 1.0)
    roughness, (jump, jumped_at) = roughness_um(maps, weights), sideways_jump(maps, weights)

    disputed = 0.0 if own_layers else disagreement(maps, weights)

    content_checks = _content_checks(maps, middle)
    layer_checks = [
        *content_checks,
        *_layer_checks(signal, cut_off, surface, thickness, visible, disputed),
    ]
    field_check = _field_check(scan, coverage)
    measurable = not _failures([*layer_checks, field_check])
    if gap := gap_fault(scan, lost, fovea):
        # Where the scan is noise or cuts off the retina, some B-scans are dim for that reason.
        layer_checks.insert(len(content_checks) + 2, _Check(-1, gap))
    jumped = jump > MAX_JUMP_UM
    comparable = scan.is_raster and not _failures(layer_checks)
    if comparable and (disorder := sequence_fault(scan, maps, fovea, lost, jumped=jumped)):
        layer_checks.append(_Check(-1, disorder))
        measurable = False
    if comparable and (stretched := _stretch_fault(scan, maps, fovea)):
        layer_checks.append(_Check(-1, stretched))
        measurable = False
    eye_checks = [
        *_motion_checks(scan, maps, roughness, jump, jumped_at),
        _fovea_check(maps, fovea),
    ]
    # Each check of the layers relies on those before it, so only the first failure is a cause.
    unsound = _failures(layer_checks)[:1]
    if scan.is_raster:
        reasons = unsound or _failures([*eye_checks, field_check])
    else:
        reasons = (field_check.reason, *unsound)

    shown = min(1 - cut_off, *(float(area[~lost].sum()) for area in (weights, middle)))
    has_macula = scan.is_raster and not _failures(content_checks)
    keepable = has_macula and signal >= MIN_KEPT_SIGNAL and shown >= MIN_KEPT_SHARE
    # A gap that passes here can still be refused by a wider crop.
    kept = keep and keepable and bool(reasons or lost.any())
    notes = scan.notes
    if lost.any() and (kept or not gap):
        notes += (f"interpolated {name_bscans(scan, lost)}, which a blink or a shadow hid",)
    if kept:
        notes += (f"kept by a grader, although {'; '.join(reasons) or 'B-scans are lost'}",)
        reasons, measurable = (), True

    ranking = (c for c in (*layer_checks, field_check, *eye_checks) if c.summary or c.margin < 0)
    weakest = min(ranking, key=lambda check: check.margin)
    return Quality(
        passed=not reasons,
        reasons=reasons,
        notes=notes,
        score=(1 + weakest.margin) / 2,
        weakest_check=weakest.summary or weakest.reason,
        measurable=measurable,
        signal_to_noise=signal,
        surface_contrast=surface,
        visible=visible,
        cut_off=cut_off,
        coverage=coverage,
        fovea_found=fovea.found,
        roughness_um=roughness,
        sideways_jump_um=jump,
        disagreement=disputed,
        kept=kept,
    )


def _content_checks(maps: Maps, middle: NDArray[np.float64]) -> list[_Check]:
    """What the network sees in the middle of the scan, whatever the layers are."""
    inverted = float(np.average(maps.inverted, weights=middle))
    disc_mm2 = float((middle * (maps.disc > 0.8)).sum()) * (CENTRAL_WIDTH_UM / 1000) ** 2
    disc = "this is a scan of the optic disc, not a volume of the macula"
    return [
        _check(inverted, limit=MAX_INVERTED, ideal=0.1, reason=UPSIDE_DOWN),
        _check(disc_mm2, limit=MAX_DISC_MM2, ideal=0, reason=disc),
    ]


def _layer_checks(
    signal: float,
    cut_off: float,
    surface: float,
    thickness_um: float,
    visible: float,
    disputed: float,
) -> list[_Check]:
    thinnest, thickest = THICKNESS_RANGE_UM
    weak = "the signal is too weak to show a retina: the scan is blank or mostly noise"
    cut = f"the edge of the image cuts off the retina in {cut_off:.0%} of the central 3 mm"
    blurred = "the retina has no sharp inner surface: the scan is upside down, or its spacing wrong"
    impossible = f"a retina cannot be {thickness_um:.0f} µm thick: check the axial spacing"
    hidden = (
        f"the RPE cannot be seen in {1 - visible:.0%} of the central 3 mm: "
        "a shadow, a scar, or the optic disc"
    )
    unsure = (
        f"the segmentation is unreliable: two estimates disagree in {disputed:.0%} of the "
        "central 3 mm"
    )
    return [
        _check(
            signal,
            limit=MIN_SIGNAL_TO_NOISE,
            ideal=30,
            reason=weak,
            shown="signal to noise is {:.0f}",
        ),
        _check(cut_off, limit=MAX_CUT_OFF, ideal=0, reason=cut, shown="the edge cuts off {:.0%}"),
        _check(
            surface,
            limit=MIN_SURFACE_CONTRAST,
            ideal=0.5,
            reason=blurred,
            shown="contrast at the ILM is {:.2f}",
        ),
        _check(thickness_um, limit=thinnest, ideal=250, reason=impossible),
        _check(thickness_um, limit=thickest, ideal=400, reason=impossible),
        _check(
            visible, limit=MIN_VISIBLE, ideal=1, reason=hidden, shown="the RPE is visible in {:.0%}"
        ),
        _check(
            disputed,
            limit=MAX_DISAGREEMENT,
            ideal=0,
            reason=unsure,
            shown="two segmentations disagree in {:.0%}",
        ),
    ]


def _field_check(scan: Scan, coverage: float) -> _Check:
    if scan.is_raster:
        reason = f"the scan covers only {coverage:.0%} of the 3 × 3 mm around the fovea"
        return _check(
            coverage, limit=MIN_COVERAGE, ideal=1, reason=reason, shown="the scan covers {:.0%}"
        )
    kinds = {"raster": "a single B-scan", "disc": "a scan of the optic disc"}
    kind = kinds.get(scan.pattern, f"a {scan.pattern} scan")
    return _Check(-1, f"this is {kind}, not a volume of the macula")


def _fovea_check(maps: Maps, fovea: Fovea) -> _Check:
    """Fluid or a membrane can level the pit, but then the middle of the scan is swollen."""
    reason = "no foveal pit was found: the scan may not be centred on the macula"
    if fovea.found:
        return _Check(1, reason)
    thickness = maps.blurred(maps.thickness_um, 250)
    distance_um = np.hypot(*maps.offsets_um(*maps.centre))
    middle = thickness[distance_um <= max(1000, distance_um.min())]
    swollen = middle.max() - np.median(thickness) > MIN_SWELLING_UM
    return _Check(0.3 if swollen else -0.3, reason)


def _stretch_fault(scan: Scan, maps: Maps, fovea: Fovea) -> str | None:
    """A spacing that was meant for a denser or sparser scan stretches field and pit alike.

    Either alone is no evidence: some fields are oblong, and disease deforms the pit.
    """
    if scan.order_known and not scan.spacing_given:  # The device recorded each B-scan's place.
        return None
    height_mm = len(scan.pixels) * maps.bscan_um / 1000
    width_mm = scan.pixels.shape[2] * scan.spacing.lateral_um / 1000
    way = 1 if height_mm > width_mm else -1
    if (height_mm / width_mm) ** way < MIN_OBLONG:
        return None
    aspect = pit_aspect(maps, fovea)
    if (aspect / USUAL_PIT_ASPECT) ** way < MAX_PIT_STRETCH:
        return None
    shape = "as tall as it is wide" if way > 0 else "as wide as it is tall"
    return (
        f"{WRONG_SPACING}: the field would be {width_mm:.1f} × {height_mm:.1f} mm, and the "
        f"foveal pit {aspect**way:.1f} times {shape}. Give this scan's own spacing"
    )


def _motion_checks(
    scan: Scan, maps: Maps, roughness: float, jump_um: float, at: Flags
) -> list[_Check]:
    jumbled = "neighbouring B-scans do not match: the eye may have moved, or they are out of order"
    jumped = f"the eye seems to have moved sideways by {jump_um / 1000:.1f} mm"
    if at.any():
        jumped += f", between {name_bscans(scan, at)}"
    return [
        # B-scans that lie further apart differ more in a still eye too.
        _check(roughness, limit=4 + maps.bscan_um**2 / 8000, ideal=0, reason=jumbled),
        _check(
            jump_um,
            limit=MAX_JUMP_UM,
            ideal=0,
            reason=jumped,
            shown="the sideways jump is {:.0f} µm",
        ),
    ]


def disagreement(maps: Maps, weights: NDArray[np.float64]) -> float:
    """The share of an area in which the two estimates put the ILM or BM far apart.

    The crop is cut by these two surfaces. A few B-scans across the area stand for all, and the
    worst is left out, since one poor B-scan does not spoil a volume.
    """
    inside = np.flatnonzero(weights.any(axis=1))
    places = (np.arange(_CHECKED_BSCANS) + 0.5) * len(inside) / _CHECKED_BSCANS
    bscans = np.unique(inside[places.astype(int)])
    # In grey levels again, and with the darkest at 0, as the network expects.
    values = maps.image.values[bscans]
    ilm, _, bm = second_estimate(replace(maps.image, values=255 * (values - values.min())))
    # BM fades under a tall detachment, so there no estimate can be as exact.
    allowed_um = np.maximum(MAX_APART_UM, (maps.bm_um - maps.rpe_um)[bscans] / 4)
    apart = np.abs(ilm - maps.ilm_um[bscans]) > MAX_APART_UM
    apart |= np.abs(bm - maps.bm_um[bscans]) > allowed_um
    shares = np.sort(np.average(apart, axis=1, weights=weights[bscans]))
    return float(shares[: max(len(shares) - 1, 1)].mean())
