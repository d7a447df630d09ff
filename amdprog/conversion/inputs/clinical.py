"""The table's covariates, and the state of the fellow eye."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from amdprog.conversion.inputs.input import Covariate, Design, Input, Known, Record
from amdprog.evaluation.resampling import Floats

# A rarer value could point to a patient from the model file, and would teach nothing.
MIN_PATIENTS = 5


def learn_covariates(records: Sequence[Record], patients: Sequence[str]) -> list[Covariate]:
    """Those that differ between enough patients to be of use."""
    holders: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for record, patient in zip(records, patients, strict=True):
        for name, value in record.clinical.items():
            holders[name][value].add(patient)
    found = []
    for name, values in sorted(holders.items()):
        if all(np.isfinite(_number(value)) for value in values):
            if len(set().union(*values.values())) - max(map(len, values.values())) >= MIN_PATIENTS:
                found.append(Covariate(name=name))
            continue
        levels = sorted(value for value, who in values.items() if len(who) >= MIN_PATIENTS)
        if len(levels) > 1:
            found.append(Covariate(name=name, levels=tuple(levels)))
    return found


def encoded(covariate: Covariate, record: Record) -> Floats:
    """All NaN for a blank, and for a value that the model has not learnt."""
    value = record.clinical.get(covariate.name)
    if not covariate.levels:
        return np.array([_number(value)])
    chosen = np.array([value == level for level in covariate.levels], float)
    return chosen if chosen.any() else chosen * np.nan


def _number(text: str | None) -> float:
    if not text:
        return np.nan
    from pandas import to_numeric  # Only a visits table gives text, and has loaded it by now.

    return float(to_numeric(text, errors="coerce"))


def _clinical(known: Known, design: Design) -> Floats:
    return np.concatenate([[], *(encoded(one, known.record) for one in design.covariates)])


CLINICAL = Input(
    label="Clinical data",
    sentence="the clinical covariates",
    vector=_clinical,
)
