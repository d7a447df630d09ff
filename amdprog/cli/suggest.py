"""`amdprog suggest`: a queue of the ungraded eyes, each with a suggested date of conversion."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from amdprog.cli import options, table_options
from amdprog.cli.terminal import print_notice, stdout
from amdprog.errors import InputError
from amdprog.outputs import Outputs
from amdprog.progress import console
from amdprog.runtime.machine import quick_imports

if TYPE_CHECKING:
    from amdprog.predict.suggest.archive import FollowedEye
    from amdprog.predict.suggest.examine import Suggestion
    from amdprog.runtime.work import Work

_FIRST_ROWS = 20


@table_options.reads_a_table
def suggest(
    visits: Annotated[
        Path | None, typer.Option(help="The visits table. By default, the study's.")
    ] = None,
    model: Annotated[
        Path | None, typer.Option(help="Also use this model's detection. By default, none is used.")
    ] = None,
    csv: Annotated[
        Path | None, typer.Option(metavar="F.csv", help="Write a row for each ungraded eye.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="F.html", help="Write a page to grade those eyes on.")
    ] = None,
    page_eyes: Annotated[
        int, typer.Option(min=1, help="The most eyes on the page. Fewer get more B-scans each.")
    ] = 1000,
    ids: Annotated[bool, typer.Option("--ids", help="Show patient IDs on the page.")] = False,
    cluster: options.ClusterOption = None,
    spacing: options.SpacingOption = None,
    *,
    table: table_options.Given,
) -> None:
    """Suggest when each ungraded eye converted, for a grader to confirm. It needs no model.

    An interrupted run continues. Give the grader's table to index with --grades.

    Example: amdprog suggest --visits visits.csv --csv queue.csv --report queue.html
    """
    with quick_imports():
        from amdprog.predict.suggest import suggest as suggest_dates
        from amdprog.predict.suggest.archive import read_archive, with_first_on_page
        from amdprog.predict.suggest.detection import Detector
        from amdprog.predict.suggest.examine import Examiner
        from amdprog.preprocessing.decisions import Decisions
        from amdprog.preprocessing.selection import table_settings
        from amdprog.reporting.queue.table import queue_row, write_queue
        from amdprog.study import Study, enclosing_root

    study = Study.find() if enclosing_root() else None
    visits = table_options.own_table(visits, study, "amdprog suggest --visits VISITS")
    outputs = Outputs("suggest", inputs=[visits])
    outputs.check_file(csv, ".csv")
    outputs.check_file(report, ".html")
    naming = options.naming(visits, table, spacing, None)
    excluded = frozenset(Decisions.read(study.root if study else None).excluded)
    examiner = Examiner(study, excluded, Detector.open(model) if model else None)
    settings = table_settings(visits, naming["table"])
    eyes = read_archive(visits, settings, naming["spacing"], study)

    with ExitStack() as stack:
        if output := csv or report:
            examiner = replace(examiner, work=stack.enter_context(_unfinished(output)))
        if report:
            from amdprog.reporting.queue.page import QueuePage, painter_for

            eyes, page = with_first_on_page(eyes, page_eyes), stack.enter_context(QueuePage(ids))
            examiner = replace(examiner, draw=painter_for(eyes))
        results, rows = [], []
        for eye, found in zip(eyes, suggest_dates(eyes, examiner, cluster), strict=True):
            row = queue_row(eye, found, simulated=settings.simulated or found.simulated)
            rows += [] if eye.graded else [row]
            if eye.on_page and (found.disagreement or not eye.graded):
                page.add(eye, found, row)
            results.append((eye, replace(found, pictures=None)))
        simulated = settings.simulated or any(found.simulated for _, found in results)
        if csv:
            with outputs.file(csv) as scratch:
                write_queue(scratch, rows)
        if report:
            with outputs.file(report) as scratch:
                page.write(scratch, ungraded=len(rows), simulated=simulated)

    if simulated:
        print_notice("Simulated data. These suggestions say nothing about any patient.")
    elif examiner.model and examiner.model.simulated:
        print_notice("The model was trained on simulated scans. Leave out --model for real ones.")
    _print_faults(results)
    _print_results(results, [] if output else rows)
    for path in filter(None, (csv, report)):
        console.print(f"Wrote {path}.")
    if rows and output:
        stdout.print(
            "Grade from the top, flagged or not. Then give index that table with --grades."
        )
    elif rows:
        stdout.print("--csv writes the whole queue, and --report a page to grade it on.")


@contextmanager
def _unfinished(output: Path) -> Iterator["Work"]:
    """A hidden folder beside the output, which stays only if the run is interrupted."""
    from amdprog.files import remove
    from amdprog.runtime.work import Work, held, lock_of

    folder = output.absolute().with_name(f".{output.name}.unfinished")
    with held(folder):
        yield Work(folder, borrowed=False)
        remove(folder)
    Path(lock_of(folder).lock_file).unlink(missing_ok=True)


def _print_faults(results: "Sequence[tuple[FollowedEye, Suggestion]]") -> None:
    faults = [
        (visit.named.name, fault)
        for eye, found in results
        for visit, fault in zip(eye.visits, found.faults, strict=True)
    ]
    for name, fault in faults:
        if fault:
            console.print(f"Not used: {name}: {fault}")
    if all(fault for _, fault in faults):
        raise InputError("No scan could be used, so no date is suggested. The causes are above.")


def _print_results(
    results: "Sequence[tuple[FollowedEye, Suggestion]]", rows: Sequence[dict[str, str]]
) -> None:
    from amdprog.cohort.problems import count

    if reused := sum(found.reused for _, found in results):
        console.print(f"Continued an interrupted run, which had done {count(reused, 'eye')}.")
    for row in rows[:_FIRST_ROWS]:
        flag = row["first_flagged"] and f"Flagged on {row['first_flagged']}. "
        stdout.print(f"{row['patient']} {row['eye']}: {flag}{row['note']}", soft_wrap=True)
    if doubted := [(eye, found) for eye, found in results if found.disagreement]:
        stdout.print("For a second look, as the scans disagree with the grades", style="bold")
        for eye, found in doubted:
            stdout.print(f"  {eye.patient} {eye.side}: {found.disagreement}", soft_wrap=True)
    queue = [found.dating for eye, found in results if not eye.graded]
    flagged = sum(dating.first_converted is not None for dating in queue)
    stdout.print(
        f"{count(len(queue), 'ungraded eye')}, of which {flagged:,} flagged. "
        f"{count(len(results) - len(queue), 'graded eye')}, of which {len(doubted):,} in doubt."
    )
