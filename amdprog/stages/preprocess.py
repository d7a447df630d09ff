"""The `preprocess` stage: a checked cohort, and each usable scan's crop and segmentation."""

import re
from collections import Counter
from dataclasses import replace
from functools import partial

import pandas as pd

from amdprog.cohort.checks import load_cohort
from amdprog.cohort.paths import dvc_problems
from amdprog.cohort.problems import count
from amdprog.cohort.sheet import KEYS
from amdprog.errors import InputError
from amdprog.files import atomic, write_json
from amdprog.preprocessing.decisions import Decisions
from amdprog.preprocessing.named_scan import NamedScan
from amdprog.preprocessing.prepare import Failure, UnreadScanError, prepare
from amdprog.preprocessing.segmentation import (
    SEGMENTATIONS,
    StoredSegmentation,
    find_stored,
    stored_name,
)
from amdprog.preprocessing.study_data import (
    cells_of,
    named_in_study,
    with_cells,
    with_relative_paths,
)
from amdprog.preprocessing.worst_scans import worst_scans
from amdprog.progress import console
from amdprog.reporting.quality import draw_scan, write_quality_page
from amdprog.retina.prepare import UnusableScanError
from amdprog.runtime.parallel import in_parallel
from amdprog.runtime.work import Work
from amdprog.study import EXCLUSIONS, PARAMS, PREPARED, QUALITY_PAGE, REPORTS, SHEET_ROWS, Study
from amdprog.tables import Row, rows_of, write_table

_OWN_COLUMNS = ("hash", "key", "cause")
_WORK_KEYS = ["piece", "reused"]
_NAMED = 8


def run(study: Study, cluster: str | None = None) -> None:
    params = study.params
    decisions = Decisions.read(study.root)
    cohort = load_cohort(
        study.root / params.data.visits,
        params.table,
        params.split,
        event=params.outcome.event,
        covariates=params.data.covariates,
        pretrains=params.pretrain.from_file is None,
    )
    for problem in dvc_problems(cohort, study):
        console.print(str(problem))
    cohort = with_relative_paths(cohort, study)
    scanned = cohort[cohort["scan"].notna()]
    scans = [named_in_study(visit, study) for visit in rows_of(scanned)]

    with Work.open(study, "preprocess") as work:
        task = partial(_process, study=study, work=work, decisions=decisions)
        records = in_parallel(task, scans, "Preparing scans", cluster)
        _refuse_unread(study, scans, records)
        found = pd.DataFrame(records, scanned.index).drop(columns=_WORK_KEYS, errors="ignore")
        visits = with_cells(cohort.assign(**dict.fromkeys(_OWN_COLUMNS)), found, params.table)
        _check_failures(study, visits)
        segmentations = [_segmentation_of(record) for record in records if "key" in record]
        with atomic(study.root / PREPARED) as folder:
            work.publish(records, folder / "crops")
            work.publish(segmentations, folder / SEGMENTATIONS.name)
            # Apart, so that sorting the sheet changes nothing that training depends on.
            write_table(folder / "visits.csv", visits.drop(columns="row"))
            write_table(folder / SHEET_ROWS.name, visits[[*KEYS, "row"]])
        work.prune(records + segmentations)

    _report(study, visits, decisions, reused=sum("reused" in record for record in records))


def _report(study: Study, visits: pd.DataFrame, decisions: Decisions, reused: int) -> None:
    statuses, kept = Counter(visits["status"]), int(visits["kept"].sum())
    scans, failed, excluded = int(visits["scan"].count()), statuses["failed"], statuses["excluded"]
    write_json(
        study.root / REPORTS / "preprocess.json",
        {"scans": scans, "failed": failed, "excluded": excluded, "kept": kept},
    )
    by_hand = f" ({kept} kept by a grader)" if kept else ""
    console.print(
        f"{scans} scans: {statuses['ok']} usable{by_hand}, {failed} failed, {excluded} excluded. "
        f"{reused} were done in an earlier run."
    )
    for verb, hashes in (("excludes", decisions.excluded), ("keeps", decisions.kept)):
        for unknown in sorted(set(hashes) - set(visits["hash"])):
            console.print(f"{EXCLUSIONS}: no scan has the hash {unknown}, so it {verb} nothing.")
    for visit in rows_of(visits[visits["hash"].isin(decisions.kept) & visits["status"].ne("ok")]):
        console.print(
            f"{EXCLUSIONS}: {visit['scan']} cannot be kept, because it has no macula to crop: "
            + visit["reason"]
        )


def _process(scan: NamedScan, study: Study, work: Work, decisions: Decisions) -> Row:
    """The scan's cells of the prepared table. Its crop and its segmentation go into `work`.

    Beside the cells, `piece` is the scan's name in `work`, `key` is its crop's file name, and
    `reused` marks what an earlier run did.
    """
    cells: Row = {}
    scan = replace(scan, kept=decisions.kept)
    try:
        cells["hash"] = scan.content_hash()
        if cells["hash"] in decisions.excluded:
            return cells | {"status": "excluded", "reason": f"listed in {EXCLUSIONS}"}
        piece = cells["piece"] = scan.identity(cells["hash"])
    except Exception as error:
        return cells | _failed(Failure.of(scan, error))
    record = work.recall(piece)
    if record and ("key" not in record or work.recall(_segmentation_piece(piece))):
        return cells | record | {"reused": True}

    # A study that was pulled has its outputs, and no work.
    stored = find_stored(study.root, scan, {scan.series: cells["hash"]})
    prepared = prepare(scan, study.params.crop, margin=True, signs=True, segmentation=stored)
    if isinstance(prepared, Failure):
        # Only what the scan itself shows is sure to be the same next time.
        lasting = isinstance(prepared.error, UnusableScanError)
        return cells | (work.keep(piece, _failed(prepared)) if lasting else _failed(prepared))
    work.keep(_segmentation_piece(piece), {}, StoredSegmentation.of(prepared.retina))
    return cells | work.keep(piece, cells_of(prepared), prepared.crop)


def _failed(failure: Failure) -> Row:
    status = "unread" if isinstance(failure.error, UnreadScanError) else "failed"
    cells: Row = {"status": status, "reason": failure.reason, "cause": failure.error.cause}
    if signs := failure.signs:
        cells |= {"neovascular_signs": signs.flagged, "neovascular_signs_score": signs.score}
    return cells


def _segmentation_piece(piece: str) -> str:
    return f"{piece}-segmentation"


def _segmentation_of(record: Row) -> Row:
    return {"piece": _segmentation_piece(record["piece"]), "key": stored_name(record["piece"])}


def _refuse_unread(study: Study, scans: list[NamedScan], records: list[Row]) -> None:
    """DVC would take the stage for done, and never try these scans again."""
    unread = [
        f"  {scan.name}: {record['reason']}"
        for scan, record in zip(scans, records, strict=True)
        if record["status"] == "unread"
    ]
    if unread:
        raise InputError(
            f"{study.params.data.scans}: {count(len(unread), 'scan')} could not be opened.\n"
            + "\n".join(unread[:_NAMED])
            + "\nFix the cause and run the same command: the finished scans are kept. "
            "To continue without a scan, clear its cell in the visits table."
        )


def _check_failures(study: Study, visits: pd.DataFrame) -> None:
    reasons = list(visits.loc[visits["status"] == "failed", "reason"])
    tried = len(reasons) + int((visits["status"] == "ok").sum())
    table, allowed = study.params.data.visits, study.params.preprocess.max_failed
    if not tried:
        raise InputError(
            f"{table}: no scan to prepare. Name scans in its scan column, and check {EXCLUSIONS}."
        )
    if len(reasons) / tried <= allowed and len(reasons) < tried:
        return
    write_quality_page(study.root / QUALITY_PAGE, worst_scans(study, visits, None, draw_scan))
    kinds: dict[str, list[str]] = {}
    for reason in reasons:
        kinds.setdefault(re.sub(r"[-\d.]+", "", reason), []).append(reason)
    commonest = sorted(kinds.values(), key=len, reverse=True)[:3]
    raise InputError(
        f"{table}: {len(reasons)} of {tried} scans failed, and preprocess.max_failed allows "
        f"{allowed:.0%}. The commonest reasons:\n"
        + "".join(f"  {len(alike)} like: {alike[0]}\n" for alike in commonest)
        + f"See the scans in {QUALITY_PAGE}. Fix the scans, exclude or keep them in {EXCLUSIONS}, "
        f"or raise preprocess.max_failed in {PARAMS}. The finished scans are kept."
    )
