"""`pretrain.from`: a finished pretrained file in place of a study's own pretraining."""

from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from amdprog.cohort.problems import count
from amdprog.cohort.splits import group_of_visit, is_later
from amdprog.errors import InputError
from amdprog.files import file_sha256
from amdprog.params import Params, SplitParams
from amdprog.preprocessing.study_data import trained_on
from amdprog.pretraining.pretrained import METHODS, Origin, PretrainedCard
from amdprog.study import PARAMS, Study


def reused_card(study: Study, file: Path) -> PretrainedCard:
    """The card of the file that `pretrain.from` names, if the study's parameters are its own."""
    card = PretrainedCard.read(file)
    if changes := [f"  {name}: {value}" for name, value in _differences(card, study.params)]:
        raise InputError(
            f"{file}: made with other settings than this study's. To use it, set these in "
            f"{PARAMS}:\n" + "\n".join(changes)
        )
    return card


def _differences(card: PretrainedCard, params: Params) -> Iterator[tuple[str, object]]:
    """The file's values that are not the study's, but for those that its method never reads."""
    every = set(chain(*(method.settings for method in METHODS.values())))
    unused = every - set(METHODS[card.method].settings) | {"network.hub"}

    def differing(name: str, theirs: Any, ours: Any) -> Iterator[tuple[str, object]]:
        if name in unused or theirs == ours:
            return
        if not isinstance(theirs, Mapping):
            yield name, theirs
            return
        for key in theirs:
            yield from differing(f"{name}.{key}", theirs[key], ours.get(key))

    yield from differing("pretrain.method", card.method, params.pretrain.method)
    yield from differing("crop", card.crop.model_dump(), params.crop.model_dump())
    yield from differing("network", card.network.model_dump(), params.network.model_dump())


def seen_patients(
    card: PretrainedCard, visits: pd.DataFrame, split: SplitParams, file: Path
) -> set[str] | None:
    """The patients with a scan that an encoder in the file learnt from, or None if it does not say.

    Leaving them untested is not enough where a whole period, site or scanner is to be new to the
    model. A file that may have seen any of that is refused.
    """
    remedy = f"Set pretrain.from to null in {PARAMS}, to pretrain without them"
    if split.test_from:
        unseen = f"scans from {split.test_from} on"
        remedy += ", or change split.test_from."
    else:
        unseen = f"scans of each {split.by} that is tested"
        remedy += ", or set split.by to patient."
    if card.scans is None:
        if split.test_from or split.by != "patient":
            raise InputError(
                f"{file}: it does not record which scans it learnt from, and {unseen} must be new "
                f"to it. {remedy}"
            )
        return None

    seen = visits["hash"].isin([*card.scans, *chain(*card.fold_scans)])
    leaked = seen & is_later(visits, split)
    # Encoders that were made for the folds are checked against them in `train-ttc`.
    if split.by != "patient" and not card.fold_scans:
        groups = group_of_visit(visits, split.by)
        leaked = seen & groups.isin(groups[visits["graded"]].dropna())
    if leaked.any():
        raise InputError(
            f"{file}: {unseen} must be new to it, and it learnt from "
            f"{count(int(leaked.sum()), 'such scan')}. {remedy}"
        )
    return set(visits.loc[seen, "patient"])


def origin_of(card: PretrainedCard, visits: pd.DataFrame, file: Path) -> Origin:
    return Origin(
        sha256=file_sha256(file),
        amdprog_version=card.amdprog_version,
        trained_on=card.trained_on,
        scans=None if card.scans is None else len(card.scans),
        scans_elsewhere=len(set(card.scans or ()) - set(visits["hash"])),
        training=card.training,
        used_on=trained_on(visits),
    )
