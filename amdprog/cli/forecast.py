"""`amdprog forecast`: an eye's next visit, from its last three."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from amdprog.cli import options
from amdprog.cli.terminal import facts, measurement_facts, print_notice, stdout
from amdprog.errors import InputError
from amdprog.outputs import Outputs

if TYPE_CHECKING:
    from amdprog.next_visit.model import NextVisit
    from amdprog.preprocessing.prepare import PreparedScan

_MONTHS = 6.0


def forecast(
    scans: Annotated[
        list[Path],
        typer.Argument(help="Three visits of one eye, in any order, or one file that holds them."),
    ],
    months: Annotated[
        float | None,
        typer.Option(help="How long after the last visit. By default 6, if the model can."),
    ] = None,
    picture: Annotated[Path, typer.Option(metavar="F.png", help="Where to draw it.")] = Path(
        "forecast.png"
    ),
    model: Annotated[
        Path | None,
        typer.Option(help="The next-visit model. By default forecast.safetensors beside risk's."),
    ] = None,
    as_json: options.JsonOption = False,
    dates: options.DatesOption = None,
    spacing: options.SpacingOption = None,
    overrule_spacing: options.OverruleOption = False,
    eye: options.EyeOption = None,
    series: options.VisitSeriesOption = None,
) -> None:
    """Predict and draw an eye's next visit from its last three, if the eye does not convert.

    Example: amdprog forecast january.vol may.vol september.vol --months 6
    """
    from amdprog.next_visit.history import INPUT_VISITS
    from amdprog.preprocessing.selection import select_visits, with_dates

    named = select_visits(
        scans,
        spacing=options.parse_spacing(spacing, overrule_spacing),
        eye=options.parse_eye(eye),
        series=options.parse_list(series),
    )
    outputs = Outputs("forecast", inputs=[scan.path for scan in named])
    outputs.check_file(picture, ".png")
    if len({scan.path for scan in named}) == len(scans) == 1 and series is None:
        named = named[-INPUT_VISITS:]
    if len(named) != INPUT_VISITS:
        raise InputError(
            f"The next visit needs three scans of one eye, not {len(named)}. Name its last three."
        )
    named = with_dates(named, options.parse_list(dates))

    from amdprog.next_visit.history import history_of
    from amdprog.next_visit.model import NextVisitModel, check_months_ahead, predict_next_visit
    from amdprog.next_visit.report import save_next_visit_picture
    from amdprog.predict.results import SIMULATED_PICTURES_NOTICE
    from amdprog.preprocessing.alignment import by_date
    from amdprog.preprocessing.prepare import prepare, required
    from amdprog.study import NEXT_VISIT_MODEL

    file = options.model_beside_risks(model, NEXT_VISIT_MODEL)
    loaded = NextVisitModel.load(file)
    if months is None:
        fit = loaded.card.fit
        months = min(_MONTHS, round(fit.ranges["ahead_months"][1], 1)) if fit else _MONTHS
    check_months_ahead(loaded, str(file), months)
    card = loaded.card
    read = by_date([required(prepare(scan, card.crop)) for scan in named])
    prediction = predict_next_visit(loaded, history_of(read, card.crop), months)
    with outputs.file(picture) as scratch:
        save_next_visit_picture(scratch, prediction, card)
    if as_json:
        typer.echo(json.dumps(_describe(read, prediction, card.trained_on, picture), indent=2))
    else:
        if card.trained_on == "simulated":
            print_notice(SIMULATED_PICTURES_NOTICE)
        _print(read, prediction, picture)


def _describe(
    scans: "list[PreparedScan]", prediction: "NextVisit", trained_on: str, picture: Path
) -> dict[str, object]:
    from amdprog.predict.results import SIMULATED_PICTURES_NOTICE
    from amdprog.retina.measurements import CENTRAL

    return ({"notice": SIMULATED_PICTURES_NOTICE} if trained_on == "simulated" else {}) | {
        "trained_on": trained_on,
        "generated": True,
        "visits": [
            {"scan": s.name, "date": str(s.date), "measurements": asdict(s.retina.measurements)}
            for s in scans
        ],
        "months": prediction.ahead_months,
        "measurements": {name: getattr(prediction.measurements, name) for name in CENTRAL},
        "method": prediction.method,
        "doubts": prediction.doubts,
        "picture": str(picture),
    }


def _print(scans: "list[PreparedScan]", prediction: "NextVisit", picture: Path) -> None:
    from rich import box
    from rich.table import Table

    stdout.print(facts({str(scan.date): scan.name for scan in scans}))
    columns = {str(scan.date): measurement_facts(scan.retina.measurements) for scan in scans}
    predicted = measurement_facts(prediction.measurements)
    columns[f"Predicted, {prediction.ahead_months:g} months on"] = predicted
    table = Table("", box=box.SIMPLE_HEAD)
    for title in columns:
        table.add_column(title, justify="right", min_width=10)
    for name in predicted:
        table.add_row(name, *(column[name] for column in columns.values()))
    stdout.print(table)
    for doubt in prediction.doubts:
        stdout.print(f"Warning: {doubt}.", style="yellow")
    stdout.print(f"Generated picture: {picture}", soft_wrap=True)
    stdout.print("This supposes that the eye does not convert. Research use only.", style="dim")
