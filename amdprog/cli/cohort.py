"""`amdprog index` and `amdprog check`: from a folder of scans to a checked visits table."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from amdprog.cli import table_options
from amdprog.cli.options import JsonOption
from amdprog.errors import InputError

if TYPE_CHECKING:
    from amdprog.cohort.checks import CohortReport
    from amdprog.cohort.index import Indexed
    from amdprog.cohort.index.rows import IndexReport
    from amdprog.cohort.problems import Problem
    from amdprog.study import Study

_LINES = 20


@table_options.reads_a_table
def index(
    folder: Annotated[Path, typer.Argument(help="The folder of scans, with its subfolders.")],
    out: Annotated[
        Path, typer.Option(help="The table. One that index made before is brought up to date.")
    ] = Path("visits.csv"),
    pattern: Annotated[
        str | None,
        typer.Option(help="What the paths inside the folder say, as in '{patient}/{eye}/{date}'."),
    ] = None,
    grades: Annotated[
        list[Path] | None,
        typer.Option(
            help="A CSV or Excel table of grades, with a row for each visit or each eye, such as "
            "the one from suggest. May be repeated."
        ),
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN",
            help="Also copy this column of the grades, such as a covariate. May be repeated.",
        ),
    ] = None,
    within: Annotated[
        int, typer.Option(min=0, help="The most days between a scan and its grade.")
    ] = 7,
    every: Annotated[
        bool, typer.Option("--all", help=f"Print whole lists, not their first {_LINES} lines.")
    ] = False,
    *,
    table: table_options.Given,
) -> None:
    """Make the visits table from a folder of scans and your grades, or add the new ones to it.

    Example: amdprog index exports --pattern '{patient}/{eye}/{date}' --grades grades.xlsx
    """
    from amdprog.cohort.index import index_visits
    from amdprog.study import Study, enclosing_root

    params = table_options.params_with(Study.find() if enclosing_root() else None, table)
    # A study's column names and sheet are those of its visits table, not of the grades.
    given = table_options.params_with(None, table).table
    settings = params.table.model_copy(update={"columns": given.columns, "sheet": given.sheet})
    indexed = index_visits(
        folder,
        out,
        settings,
        pattern=pattern,
        grades=grades or (),
        within_days=within,
        keep=keep or (),
        covariates=params.data.covariates,
    )
    _print_lists(indexed.report, every)
    _print_counts(out, indexed, graded=bool(grades))
    if indexed.report.problems:
        raise typer.Exit(1)


def _print_lists(report: "IndexReport", every: bool) -> None:
    for line in report.skipped:
        typer.echo(f"Skipped {line}", err=True)
    problems = "Problems. These scans are left out until they are moved to the right folder"
    lists = {"Notes": report.notes, **report.lists, problems: list(report.problems.values())}
    for title, lines in lists.items():
        shown = lines if every else lines[:_LINES]
        if rest := len(lines) - len(shown):
            shown = [*shown, f"and {rest:,} more; --all prints them"]
        if shown:
            typer.secho(title, bold=True)
            typer.echo("".join(f"  {line}\n" for line in shown))


def _print_counts(out: Path, indexed: "Indexed", *, graded: bool) -> None:
    from amdprog.cohort.problems import count
    from amdprog.cohort.sheet import KEYS

    report, scans = indexed.report, [row for row in indexed.rows if row["scan"]]
    skipped = report.left_out + len(report.problems)
    typer.echo(f"{out}: {count(len(scans), 'scan')} listed, {skipped:,} skipped.")
    if graded:
        with_grade = sum(bool(row.get("diagnosis")) for row in scans)
        others = count(len(indexed.rows) - len(scans), "row")
        typer.echo(f"{count(with_grade, 'scan')} with a diagnosis, and {others} with no scan.")
    if indexed.earlier_rows is not None:
        rows = count(len(indexed.rows), "row")
        typer.echo(f"It has {rows}, and had {indexed.earlier_rows:,}. Your changes were kept.")
    for name in KEYS:
        if blank := sum(not row[name] for row in scans):
            typer.echo(
                f"The headers give no {name} for {count(blank, 'scan')}: "
                "fill that in, or read it from the paths with --pattern."
            )
    first = "Next," if graded else "Enter iAMD or nAMD for each graded visit, or add --grades. Then"
    typer.echo(f"{first} run: amdprog check {out}")
    if not all(row.get("diagnosis") for row in scans):
        typer.echo(f"To grade more eyes: amdprog suggest --visits {out} --report queue.html")


@table_options.reads_a_table
def check(
    visits: Annotated[
        Path | None, typer.Argument(help="A CSV or Excel table. By default, the study's.")
    ] = None,
    as_json: JsonOption = False,
    table_only: Annotated[
        bool, typer.Option("--table-only", help="Neither look for the scans nor open them.")
    ] = False,
    every: Annotated[
        bool, typer.Option("--all", help="A line for each problem, not for each kind.")
    ] = False,
    event: Annotated[
        Literal["nAMD", "GA", "late"] | None,
        typer.Option(
            help="What is predicted. late is the first of nAMD and GA.",
            rich_help_panel=table_options.PANEL,
        ),
    ] = None,
    folds: Annotated[
        int | None, typer.Option(help="The number of folds.", rich_help_panel=table_options.PANEL)
    ] = None,
    set_aside: Annotated[
        float | None,
        typer.Option(
            help="The largest share of graded patients that may be used for pretraining.",
            rich_help_panel=table_options.PANEL,
        ),
    ] = None,
    *,
    table: table_options.Given,
) -> None:
    """List every problem in a visits table and its scans, and summarise the cohort.

    Example: amdprog check visits.xlsx --date-order dmy --column patient=MRN
    """
    from amdprog.cohort.checks import check_cohort
    from amdprog.study import Study, enclosing_root

    study = Study.find() if enclosing_root() else None
    visits = table_options.own_table(visits, study, "amdprog check VISITS")
    params = table_options.params_with(study, table, folds=folds, set_aside=set_aside)
    report = check_cohort(
        visits,
        params.table,
        params.split,
        event=event or params.outcome.event,
        covariates=params.data.covariates,
        open_scans=not table_only,
        pretrains=params.pretrain.from_file is None,
    )
    if study and params.pretrain.from_file:
        report = _with_reused_file(report, study)
    problems = [*report.problems, *([] if table_only else _for_dvc(visits, report, study))]
    if as_json:
        listed = [{"row": p.row, "message": p.message, "stops": p.stops} for p in problems]
        found = {"problems": listed, "notes": report.notes}
        typer.echo(json.dumps(asdict(report.summary) | found, indent=2))
    else:
        _print(visits, report, problems, table_only, every)
    if problems:
        raise typer.Exit(1)


def _with_reused_file(report: "CohortReport", study: "Study") -> "CohortReport":
    from amdprog.cohort.problems import Problem
    from amdprog.pretraining.reuse import reused_card

    try:
        if file := study.reused_file:
            reused_card(study, file)
    except InputError as error:
        return replace(report, problems=(*report.problems, Problem(None, str(error))))
    try:
        study.require_reused_unchanged()
    except InputError as error:
        return replace(report, notes=(*report.notes, f"Warning: {error}"))
    return report


def _for_dvc(path: Path, report: "CohortReport", study: "Study | None") -> "list[Problem]":
    """For the study's own table: the scans that DVC would not see, and what would stop it."""
    if study and path.resolve() == (study.root / study.params.data.visits).resolve():
        from amdprog.cohort.paths import dvc_problems
        from amdprog.cohort.problems import Problem
        from amdprog.preprocessing.study_data import with_relative_paths

        try:
            with_relative_paths(report.visits, study)
        except InputError as error:
            return [Problem(None, str(error))]
        return dvc_problems(report.visits, study)
    return []


def _print(
    path: Path, report: "CohortReport", problems: "list[Problem]", table_only: bool, every: bool
) -> None:
    from amdprog.cohort.problems import by_kind, count

    typer.echo("\n".join(report.summary.lines()))
    lines = list(map(str, problems)) if every else by_kind(problems)
    for title, items in (("Notes", report.notes), ("Problems", lines)):
        if items:
            typer.secho(f"\n{title}", bold=True)
            typer.echo("\n".join(f"  {item}" for item in items))
    verdict = count(len(problems), "problem") if problems else "no problems"
    unopened = " The scans were not opened." if table_only else ""
    hint = " Add --all for a line on each." if len(lines) < len(problems) else ""
    typer.secho(f"\n{path}: {verdict}.{hint}{unopened}", fg="red" if problems else "green")
