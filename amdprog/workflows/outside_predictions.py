# OLD: delete this file once validate and --features use reporting.results.report.
from pathlib import Path
from typing import Any

from amdprog.evaluation.evaluate import evaluate
from amdprog.reporting.results.report import Report, results_folder


def score_tables(
    visits: Any, predictions: Any, out: Path, *, simulated: bool, threshold: Any, **options: Any
) -> None:
    notes = options.pop("notes", ())
    report = Report(evaluate(visits, predictions, **options), simulated, notes=notes)
    with results_folder(out, inputs=[]) as scratch:
        report.write(scratch)
    report.print_summary(out)


def check_results_folder(out: Path, *, inputs: Any = (), written: Any = ()) -> None:
    results_folder(out, inputs=inputs)
