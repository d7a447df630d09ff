"""The `register` stage: each pretraining eye's visits, cropped where its first visit was."""

from functools import partial

import pandas as pd

from amdprog.cohort.problems import count
from amdprog.cohort.splits import assign_roles, roles_in_folds
from amdprog.files import atomic, write_json
from amdprog.preprocessing.alignment import TRANSFORM_COLUMNS, align_eye
from amdprog.preprocessing.worst_scans import worst_scans
from amdprog.progress import console
from amdprog.reporting.quality import draw_scan, write_quality_page
from amdprog.runtime.parallel import in_parallel
from amdprog.runtime.work import Work
from amdprog.study import (
    PREPARED,
    PRETRAINING_COHORT,
    QUALITY_PAGE,
    REGISTERED,
    REPORTS,
    SHEET_ROWS,
    Study,
)
from amdprog.tables import COVARIATE, read_table, rows_of, write_table

# Pretraining reruns when this table changes, so it holds only what pretraining reads.
_KEPT_COLUMNS = ("patient", "eye", "date", "role", "hash", "simulated")
_ADDED_COLUMNS = ("key", "aligned", "reason", "alignment_score", "reference", *TRANSFORM_COLUMNS)


def run(study: Study, cluster: str | None = None) -> None:
    prepared = read_table(study.made_by("preprocess", PREPARED / "visits.csv"))
    prepared["row"] = read_table(study.made_by("preprocess", SHEET_ROWS))["row"]
    roles = _roles(study, prepared)
    pretraining = prepared.assign(role=roles)[roles != "ttc"]
    in_folds = pd.DataFrame()
    if not study.reused_file:
        split, seed = study.params.split, study.params.seed
        in_folds = roles_in_folds(prepared.assign(role=roles), split, seed)
    visits = pretraining[pretraining["status"] == "ok"].join(in_folds)
    visits = visits.sort_values(["patient", "eye", "date"], ignore_index=True)
    eyes = [rows_of(eye) for _, eye in visits.groupby(["patient", "eye"], sort=False)]

    with Work.open(study, "register") as work:
        task = partial(align_eye, study=study, work=work)
        by_eye = in_parallel(task, eyes, "Aligning eyes", cluster)
        records = [record for eye in by_eye for record in eye]
        visits = visits.assign(**pd.DataFrame(records).reindex(columns=_ADDED_COLUMNS))
        with atomic(study.root / REGISTERED) as folder:
            work.publish(records, folder / "crops")
            write_table(folder / "visits.csv", visits[[*_KEPT_COLUMNS, *in_folds, *_ADDED_COLUMNS]])
            unused = ["row", *(name for name in pretraining if name.startswith(COVARIATE))]
            write_table(folder / PRETRAINING_COHORT.name, pretraining.drop(columns=unused))
        work.prune(records)

    failed = sum(not record["aligned"] for record in records)
    write_json(
        study.root / REPORTS / "register.json",
        {"eyes": len(eyes), "scans": len(records), "not_aligned": failed},
    )
    write_quality_page(study.root / QUALITY_PAGE, worst_scans(study, prepared, visits, draw_scan))
    console.print(
        f"{len(records)} scans of {len(eyes)} pretraining eyes: {failed} could not be aligned and "
        f"are left out. {sum('reused' in record for record in records)} were done in an earlier "
        f"run. Look through {QUALITY_PAGE}."
    )


def _roles(study: Study, prepared: pd.DataFrame) -> pd.Series:
    """Whoever a finished encoder has learnt from counts as a pretraining patient."""
    split, seed = study.params.split, study.params.seed
    if (file := study.reused_file) is None:
        return assign_roles(prepared, split, seed)

    from amdprog.pretraining.reuse import reused_card, seen_patients  # It loads torch.

    seen = seen_patients(reused_card(study, file), prepared, split, file)
    if seen is None:
        console.print(
            f"Warning: {file} does not record which scans it learnt from. If it saw patients who "
            "are tested here, the results may be optimistic. The methods text and the model's "
            "card say so."
        )
        return assign_roles(prepared, split, seed)
    graded = seen & set(prepared.loc[prepared["graded"], "patient"])
    console.print(
        f"{file} learnt from scans of {count(len(seen), 'patient')} of this cohort. "
        f"So {count(len(graded), 'graded patient')} will only train the model, and never be tested."
    )
    return assign_roles(prepared, split, seed, seen=seen, top_up=False)
