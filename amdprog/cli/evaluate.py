"""`amdprog evaluate`: the study's last stage, or anyone's predictions."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from amdprog.cli import table_options
from amdprog.cli.study import run_stage
from amdprog.errors import InputError
from amdprog.runtime.machine import quick_imports


@table_options.reads_a_table
def evaluate(
    visits: Annotated[Path | None, typer.Option(help="The table with the outcomes.")] = None,
    predictions: Annotated[
        Path | None,
        typer.Option(help="A table of patient, eye, date, p_0m, p_12m and any other p_<n>m."),
    ] = None,
    features: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[NAME=]FILE",
            help="In a study: a table of patient, eye, date and numbers, as a baseline. "
            "Repeat it for several.",
        ),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The folder for the results.")] = None,
    threshold: Annotated[
        float | None, typer.Option(help="The p from which a prediction counts as positive.")
    ] = None,
    event: Annotated[
        Literal["nAMD", "GA", "late"] | None,
        typer.Option(help="What the predictions are of. By default, the study's event, or nAMD."),
    ] = None,
    *,
    table: table_options.Given,
) -> None:
    """Score the study's out-of-fold predictions into reports/, or anyone's into a folder.

    Example: amdprog evaluate --visits visits.csv --predictions theirs.csv --out scores

    Example: amdprog evaluate --features retfound=a.csv --features dino=b.csv --out baselines
    """
    if not table and all(x is None for x in (visits, predictions, features, out, threshold, event)):
        run_stage("evaluate")
        return

    from amdprog.study import Study, enclosing_root

    if features:
        others = table.keys() - {"columns", "date_order"}
        if not out or visits or predictions or event or others or threshold is not None:
            raise InputError(
                "Give --features with --out, and at most --column and --date-order: "
                "the outcomes and the folds are the study's."
            )
        study = Study.find()

        from amdprog.compare.features import score_features

        score_features(study, features, out, table_options.params_with(study, table).table)
        return
    if not (visits and predictions and out):
        raise InputError(
            "Give --visits, --predictions and --out together, or no option for the study's stage."
        )

    with quick_imports():
        from amdprog.stages.evaluate import score_predictions

    params = table_options.params_with(Study.find() if enclosing_root() else None, table)
    score_predictions(visits, predictions, out, params, event=event, threshold=threshold)
