"""A study's scans as `preprocess` and `register` store them under `data/`.

The stored tables name each scan relative to the folder `data.scans`, so that a study can move.
"""

import os
from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path

import pandas as pd

from amdprog.cohort.keys import look_alike_key
from amdprog.cohort.problems import count
from amdprog.errors import InputError
from amdprog.params import TableParams, TrainedOn
from amdprog.preprocessing.named_scan import NamedScan, fovea_in
from amdprog.preprocessing.prepare import PreparedScan, prepare, required
from amdprog.preprocessing.segmentation import find_stored
from amdprog.retina.analysis import ORIGIN_COLUMNS, Retina
from amdprog.retina.crop import Crop
from amdprog.retina.hole import has_hole
from amdprog.retina.measurements import Measurements
from amdprog.retina.prepare import as_horizontal
from amdprog.scans.geometry import SPACING_COLUMNS, spacing_in
from amdprog.scans.scan import known_make, make_of
from amdprog.study import PARAMS, PREPARED, PRETRAINING_COHORT, Study
from amdprog.tables import Row, read_table

_SCAN_COLUMNS = (
    *("status", "reason", "notes", "simulated", "scanner", "make", *SPACING_COLUMNS),
    *("kept", "quality_score", "weakest_check", "neovascular_signs", "neovascular_signs_score"),
    "macular_hole",
    *(field.name for field in fields(Measurements)),
    *ORIGIN_COLUMNS,
)


class ChangedScanError(InputError):
    """No fault of one scan: the prepared data as a whole is out of date."""


def named_in(visit: Row, settings: TableParams, folder: Path) -> NamedScan:
    """The scan of a checked or stored row, whose paths are absolute or relative to `folder`."""
    given = {name: visit.get(f"given_{name}", visit[name]) for name in SPACING_COLUMNS}
    return NamedScan(
        Path(visit["scan"]),
        series=visit["series"],
        spacing=spacing_in(given, overrules=settings.overrule_spacing),
        eye=visit["eye"],
        layers_file=Path(visit["layers"]) if visit["layers"] else None,
        fovea=fovea_in(visit),
        kept=(visit["hash"],) if visit.get("kept") else (),
        folder=folder,
    )


def named_in_study(visit: Row, study: Study) -> NamedScan:
    return named_in(visit, study.params.table, study.root / study.params.data.scans)


def retina_of(visit: Row, study: Study) -> Retina:
    """`unturned_retina_of` the visit, but lying like its crop."""
    return as_horizontal(unturned_retina_of(visit, study))


def unturned_retina_of(visit: Row, study: Study) -> Retina:
    """A prepared visit's whole scan, along its own B-scans, as `preprocess` segmented it.

    Only a scan whose segmentation is not stored, as one that failed, is segmented.
    """
    named = named_in_study(visit, study)
    if not named.full_path.exists() or named.content_hash() != visit["hash"]:
        raise ChangedScanError(
            f"{named.full_path}: changed or gone since it was prepared. "
            "Run `amdprog preprocess` again."
        )
    stored = find_stored(study.root, named, {named.series: visit["hash"]})
    return required(prepare(named, segmentation=stored)).retina


def cells_of(prepared: PreparedScan) -> Row:
    """What a table of visits gains from a scan that could be prepared."""
    retina, signs = prepared.retina, prepared.signs
    scan = retina.scan.as_horizontal()
    return {
        "status": "ok",
        "simulated": scan.simulated,
        "scanner": scan.scanner,
        "make": make_of(scan),
        "notes": "; ".join(retina.quality.notes) or None,
        "kept": retina.quality.kept,
        "quality_score": retina.quality.score,
        "weakest_check": retina.quality.weakest_check,
        "neovascular_signs": signs and signs.flagged,
        "neovascular_signs_score": signs and signs.score,
        "macular_hole": has_hole(retina),
        **asdict(retina.measurements),
        **retina.origin,
        **{name: getattr(scan.spacing, name) for name in SPACING_COLUMNS},
    }


def with_cells(visits: pd.DataFrame, cells: pd.DataFrame, settings: TableParams) -> pd.DataFrame:
    """Lay the scans' cells over their rows. The table's own spacing moves to `given_*`."""
    found = cells.reindex(visits.index, columns=cells.columns.union(_SCAN_COLUMNS, sort=False))
    typed_make = visits["scanner"].map(known_make, na_action="ignore")
    return visits.assign(
        **{f"given_{name}": visits[name] for name in SPACING_COLUMNS}, **found
    ).assign(
        status=_first(found["status"], "no scan"),
        kept=found["kept"].eq(True),
        simulated=found["simulated"].eq(True) | settings.simulated,
        scanner=_first(visits["scanner"], found["scanner"]),
        make=_first(found["make"], typed_make),
        **{name: found[name].astype(float).fillna(visits[name]) for name in SPACING_COLUMNS},
    )


def _first(column: pd.Series, otherwise: object) -> pd.Series:
    return column.astype(object).where(column.notna(), otherwise)


def with_relative_paths(visits: pd.DataFrame, study: Study) -> pd.DataFrame:
    """Name files relative to `data.scans`, and refuse any that DVC would not see change.

    Layers files may also lie in another folder that `preprocess` depends on.
    """
    folder, watched = study.root / study.params.data.scans, study.dependencies("preprocess")

    def name_layers(path: str) -> str | None:
        seen = watched is None or any(_within(other, Path(path)) for other in watched)
        return _within(folder, Path(path)) or (path if seen else None)

    names = {
        "scan": visits["scan"].map(lambda path: _within(folder, Path(path)), na_action="ignore"),
        "layers": visits["layers"].map(name_layers, na_action="ignore"),
    }
    remedies = {
        "scan": f"Set data.scans in {PARAMS} to a folder that holds every scan.",
        "layers": "Add their folder to the `deps` of the stage preprocess in dvc.yaml.",
    }
    for column, name in names.items():
        if len(outside := visits[visits[column].notna() & name.isna()]):
            row, path = outside.iloc[0][["row", column]]
            raise InputError(
                f"{study.params.data.visits}: {len(outside)} of its {column} files lie outside "
                f"{folder}, where DVC would not see them change (first, row {row}: {path}). "
                + remedies[column]
            )
    return visits.assign(**names)


def _within(folder: Path, path: Path) -> str | None:
    # As written first, so that a link in the folder may point anywhere.
    for normalise in (os.path.normpath, os.path.realpath):
        inner, outer = Path(normalise(path)), Path(normalise(folder))
        if inner.is_relative_to(outer):
            return inner.relative_to(outer).as_posix()
    return None


def read_visits_with_crops(study: Study, folder: Path, stage: str) -> pd.DataFrame:
    """The stage's table, with each visit's file, if it has one, in the column `crop`."""
    visits = read_table(study.made_by(stage, folder / "visits.csv"))
    folder = study.root / folder
    visits["crop"] = visits["key"].map(lambda key: folder / f"crops/{key}.npz", na_action="ignore")
    for path in visits["crop"].dropna()[:1]:
        if Crop.load(path).volume.shape != study.params.crop.stored_shape:
            raise InputError(
                f"{folder}: made with other crop settings. "
                f"Run `dvc repro`, or `amdprog {stage}` first."
            )
    return visits


def pretraining_visits(study: Study) -> pd.DataFrame:
    """The prepared visits of the patients who pretrain, with `role`. Only `register` decides."""
    return read_table(study.made_by("register", PRETRAINING_COHORT))


def visits_with_roles(study: Study) -> pd.DataFrame:
    """The prepared visits, with `crop` and `role`. Whoever does not pretrain is in the folds."""
    visits = read_visits_with_crops(study, PREPARED, "preprocess")
    saved = pretraining_visits(study)
    roles = dict(zip(saved["patient"].map(look_alike_key), saved["role"], strict=True))
    return visits.assign(role=[roles.get(look_alike_key(p), "ttc") for p in visits["patient"]])


def trained_on(visits: pd.DataFrame) -> TrainedOn:
    return "simulated" if visits["simulated"].any() else "clinical"


def refuse_if_seen(tested: pd.DataFrame, seen: Sequence[str] | None, network: Path) -> None:
    """`seen` are the hashes of the scans that the network in this file learnt from."""
    if seen is None:
        cause = "it does not record which scans it learnt from"
    elif patients := tested.loc[tested["hash"].isin(seen), "patient"].nunique():
        cause = f"it learnt from {count(patients, 'patient')} that it would now be tested on"
    else:
        return
    raise InputError(
        f"{network}: {cause}. Run `dvc repro`, so that it is trained again. "
        "An encoder is trained again only while pretrain.from is null."
    )
