"""How well visits are aligned, and how surely two different eyes are told apart.

    AMDPROG_REAL_DATA=FOLDER python benchmarks/registration.py

There is one real volume, so both visits are made from it: the first from its even B-scans and the
later one from its odd B-scans, so that they share no speckle. Every visit is segmented afresh.
"""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter

from amdprog.retina.analysis import Retina, analyse
from amdprog.retina.crop import field_pitch_um, fovea_position
from amdprog.retina.enface import en_face
from amdprog.retina.registration import IDENTITY, Alignment, register
from amdprog.retina.resample import Floats, averaging, shift_columns
from amdprog.scans.read import read_scan
from amdprog.scans.scan import Scan, Spacing
from amdprog.simulation.eye import draw_eye
from amdprog.simulation.imaging import COARSE, Protocol, acquire

# Rows of the real volume that are kept, and how many of them lie above BM.
ROWS, ABOVE_BM = 256, 170


def read_real_volume(folder: Path) -> Scan:
    return read_scan(folder / "drusen-volume/bscans", spacing=Spacing(3.872, 11.182, 29.82))


def every(step: int, scan: Scan, start: int = 0) -> Scan:
    spacing = replace(scan.spacing, bscan_um=step * field_pitch_um(scan)[0])
    return replace(scan, pixels=scan.pixels[start::step], spacing=spacing)


def real_trials(volume: Scan, step: int, trials: int) -> Iterator[tuple[Alignment, float]]:
    """Alignments and their errors in µm, with visits that have every `step`th B-scan."""
    first, source = analyse(every(step, volume)), analyse(every(2, volume, start=1))
    fixed = en_face(first)
    middle_um = (np.array(volume.pixels.shape[::2]) - 1) / 2 * field_pitch_um(volume)
    # Takes a place in the whole volume to the same place in its odd B-scans.
    to_source = shift(-field_pitch_um(volume) * [1, 0])
    for rng in np.random.default_rng(step).spawn(trials):
        pose = shift(middle_um) @ draw_pose(rng) @ shift(-middle_um)
        later = analyse(later_visit(source, to_source @ pose, first.scan, rng))
        truth = np.linalg.inv(pose @ from_fovea(later)) @ from_fovea(first)
        alignment = register(fixed, en_face(later))
        yield alignment, error_um(alignment.transform, truth)


def draw_pose(rng: np.random.Generator) -> Floats:
    """Up to 0.5 mm along each axis, 5° and 3% of scale."""
    angle, scale = np.radians(rng.uniform(-5, 5)), rng.uniform(0.97, 1.03)
    cos, sin = scale * np.cos(angle), scale * np.sin(angle)
    across_um, along_um = rng.uniform(-500, 500, 2)
    return np.array([[cos, -sin, across_um], [sin, cos, along_um], [0, 0, 1]])


def later_visit(source: Retina, pose: Floats, like: Scan, rng: np.random.Generator) -> Scan:
    """Scan `source` again on the raster of `like`, with other drusen, tilt, gain and noise.

    `pose` takes µm in the new scan to µm in `source`. Beyond its field lies its mirror image, which
    like the unseen retina of a real visit matches nothing.
    """
    layers, axial_um = source.layers, source.scan.spacing.axial_um
    field, pitch_um = like.pixels.shape[::2], field_pitch_um(like)
    places_um = np.indices(field).reshape(2, -1) * pitch_um[:, None]
    places = (pose[:2, :2] @ places_um + pose[:2, 2:]) / field_pitch_um(source.scan)[:, None]
    last = np.array(layers.bm.shape)[:, None] - 1
    look_up = averaging(tuple(last - np.abs(last - np.abs(places))), np.ones(2), layers.bm.shape)
    flat = shift_columns(source.scan.pixels.transpose(0, 2, 1), layers.bm - ABOVE_BM, ROWS, 0)
    columns = (look_up @ flat.reshape(-1, ROWS)).reshape(*field, ROWS)
    bm, gap = (
        (look_up @ surface.ravel()).reshape(field)
        for surface in (layers.bm, np.maximum(layers.bm - layers.rpe, 1))
    )

    # Drusen shrink to nothing or double, patch by patch, and eight new ones appear.
    patches = gaussian_filter(rng.normal(size=field), 300 / pitch_um)
    lift = np.maximum(gap - np.percentile(gap, 10), 0) * np.clip(patches / patches.std(), -1, 1)
    for centre_um in places_um.mean(axis=1) + rng.uniform(-1500, 1500, (8, 2)):
        reach = np.hypot(*(places_um - centre_um[:, None])).reshape(field) / rng.uniform(100, 300)
        lift += rng.uniform(30, 90) / axial_um * np.exp(-(reach**2))
    lift, new_gap = (values[..., None].astype(np.float32) for values in (lift, gap + lift))
    height = ABOVE_BM - np.arange(ROWS, dtype=np.float32)
    # All of the lift at the RPE, none at BM, and less and less towards the ILM.
    share = np.clip(np.minimum(height / new_gap, 1 - (height - new_gap) * axial_um / 400), 0, 1)
    rows = np.rint(ABOVE_BM - height + lift * share).clip(0, ROWS - 1).astype(np.intp)
    columns = np.take_along_axis(columns, rows, axis=2)

    tilt = (rng.uniform(-0.02, 0.02, 2) @ places_um).reshape(field) / axial_um
    grey = shift_columns(columns, ABOVE_BM - bm - tilt + tilt.mean(), like.pixels.shape[1], 0)
    grey *= rng.uniform(0.7, 1.15) * rng.normal(1, 0.06, (field[0], 1, 1)).astype(np.float32)
    grey += (5 + 0.1 * grey) * rng.standard_normal(grey.shape, dtype=np.float32)
    return replace(like, pixels=grey.clip(0, 255).astype(np.uint8).transpose(0, 2, 1).copy())


def simulated_pair(
    rng: np.random.Generator, protocol: Protocol = COARSE, months: float = 36
) -> tuple[Retina, Retina, Floats]:
    """An eye at its start and just after it converts (or at `months`), and the true transform."""
    eye = draw_eye(rng)
    retinas, to_eye = [], []
    for month in (0, min(eye.conversion_month + 1, months)):
        shot = acquire(eye, month, protocol, rng)
        retinas.append(analyse(shot.scan))
        middle_um = (np.array(protocol.shape[::2]) - 1) / 2 * field_pitch_um(shot.scan)
        # The simulator's poses are (along, across) in mm.
        pose = np.vstack([shot.pose[::-1][:, [1, 0, 2]] * [1, 1, 1000], [0, 0, 1]])
        to_eye.append(pose @ shift(-middle_um) @ from_fovea(retinas[-1]))
    return retinas[0], retinas[1], np.linalg.inv(to_eye[1]) @ to_eye[0]


def shift(offset_um: Floats) -> Floats:
    return np.vstack([np.column_stack([np.eye(2), offset_um]), [0, 0, 1]])


def from_fovea(retina: Retina) -> Floats:
    return shift(fovea_position(retina) * field_pitch_um(retina.scan))


def error_um(transform: Floats, truth: Floats) -> float:
    """The mean distance between where the two put each place of the central 3 × 3 mm."""
    across, along = np.mgrid[-1500:1500:31j, -1500:1500:31j].reshape(2, -1)
    return float(np.hypot(*(transform - truth[:2]) @ [across, along, np.ones_like(along)]).mean())


def report(name: str, trials: list[tuple[Alignment, float]]) -> None:
    errors_um = np.array([error for _, error in trials])
    print(
        f"{name}: {sum(alignment.ok for alignment, _ in trials)} of {len(trials)} kept, "
        f"{sum(alignment.ok and error <= 30 for alignment, error in trials)} kept within 30 µm; "
        f"error median {np.median(errors_um):.0f}, 95th percentile "
        f"{np.percentile(errors_um, 95):.0f}, largest {errors_um.max():.0f} µm; "
        f"lowest score {min(alignment.score for alignment, _ in trials):.2f}"
    )


def report_simulated(eyes: int) -> None:
    pairs, unaligned_um = [], []
    for rng in np.random.default_rng(2024).spawn(eyes):
        first, later, truth = simulated_pair(rng)
        pairs.append((en_face(first), en_face(later), truth))
        unaligned_um.append(error_um(IDENTITY, truth))
    trials = [
        (register(first, later, named_as_one_eye=True), truth) for first, later, truth in pairs
    ]
    report("Simulated, coarse", [(one, error_um(one.transform, truth)) for one, truth in trials])
    print(f"  centred on the fovea alone: error median {np.median(unaligned_um):.0f} µm")
    mixed = [
        register(pairs[n - gap][0], pairs[n][1], named_as_one_eye=True)
        for n in range(eyes)
        for gap in (1, 2, 3)
    ]
    print(
        f"Two different simulated eyes: {sum(one.ok for one in mixed)} of {len(mixed)} kept; "
        f"highest score {max(one.score for one in mixed):.2f}"
    )


if __name__ == "__main__":
    report_simulated(eyes=200)
    real = read_real_volume(Path(os.environ["AMDPROG_REAL_DATA"]))
    for spaced in (2, 4, 8):
        name = f"Real, B-scans {spaced * field_pitch_um(real)[0]:.0f} µm apart"
        report(name, list(real_trials(real, spaced, trials=100)))
