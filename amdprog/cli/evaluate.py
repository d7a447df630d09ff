"""`amdprog evaluate`: the study's last stage, or anyone's predictions."""

from pathlib import Path
from typing import Annotated

import typer

from amdprog.cli import table_options
from amdprog.cli.study import run_stage
from amdprog.errors import InputError


def evaluate(
    visits: Annotated[Path | None, typer.Option(help="The table with the outcomes.")] = None,
    predictions: Annotated[
        Path | None,
        typer.Option(help="A table of patient, eye, date, p_0m, p_6m, p_12m and p_18m."),
    ] = None,
    features: Annotated[
        Path | None,
        typer.Option(help="In a study: a table of patient, eye, date and numbers, as a rival."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The folder for the results.")] = None,
    threshold: Annotated[
        float | None, typer.Option(help="The p from which a prediction counts as positive.")
    ] = None,
    columns: table_options.Columns = None,
    sheet: table_options.Sheet = None,
    date_order: table_options.DateOrder = None,
    injection_without_namd: table_options.Injection = None,
) -> None:
    """Score the study's out-of-fold predictions into reports/, or anyone's into a folder.

    Example: amdprog evaluate --visits visits.csv --predictions theirs.csv --out scores

    Example: amdprog evaluate --features retfound.csv --out rival
    """
    settings = columns, sheet, date_order, injection_without_namd
    if all(option is None for option in (visits, predictions, features, out, threshold, *settings)):
        run_stage("evaluate")
        return

    from amdprog.study import Study, enclosing_root

    if features:
        if (
            not out
            or visits
            or predictions
            or sheet
            or injection_without_namd
            or threshold is not None
        ):
            raise InputError(
                "Give --features with --out, and at most --column and --date-order: "
                "the outcomes and the folds are the study's."
            )
        study = Study.find()

        from amdprog.stages.outside_features import score_features

        score_features(study, features, out, table_options.with_options(study, *settings).table)
        return
    if not (visits and predictions and out):
        raise InputError(
            "Give --visits, --predictions and --out together, or no option for the study's stage."
        )

    from amdprog.stages.outside_predictions import score_predictions

    params = table_options.with_options(Study.find() if enclosing_root() else None, *settings)
    score_predictions(
        visits,
        predictions,
        out,
        table=params.table,
        threshold=threshold,
        resamples=params.evaluate.resamples,
        seed=params.seed,
    )
