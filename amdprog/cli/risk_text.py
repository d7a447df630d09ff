"""`risk`'s answers on a terminal: a block for one scan, and a short table for a batch."""

import datetime
import math
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain

from rich import box
from rich.table import Table
from rich.text import Text

from amdprog.cli.terminal import (
    facts,
    lesion_facts,
    measurement_facts,
    print_notice,
    signs_fact,
    stdout,
)
from amdprog.conversion.card import Card
from amdprog.conversion.description import input_labels
from amdprog.predict.results import (
    CONVERTED,
    MAY_HAVE_CONVERTED,
    SIGNS_SOURCE,
    Refusal,
    Risk,
    notices,
    percent,
    short_names,
    times,
)
from amdprog.reporting.risk.ranking import GROUP_ORDER, beside, needs_forecast, urgency

_STYLES = {"low": "green", "moderate": "yellow", "high": "red", MAY_HAVE_CONVERTED: "bold red"}
_BARS = " ▁▂▃▄▅▆▇█"
_CURVE_LINES = 4
_WIDEST_CURVE = 64
_NARROWEST_NAME = 10
_SCANS_NAMED = 8
_MOST_ROWS = 20

Key = tuple[str, int | None]
"""A scan's name and its row, since two rows may name one file."""


def print_risks(results: Sequence[Risk | Refusal], card: Card) -> None:
    risks = [result for result in results if isinstance(result, Risk)]
    names = _names(results)
    if not risks:
        _print_alarms(results, names)
        return
    for notice in notices(card.trained_on, card.detection_learnt, card.outcome.event):
        print_notice(notice)
    shown = results if len(results) <= _MOST_ROWS else _most_urgent(risks)
    if len(results) == 1:
        title = (risks[0].name, risks[0].patient, risks[0].eye, risks[0].date)
        _print_one(risks[0], "  ".join(map(str, filter(None, title))), card)
        if not (stdout.options.ascii_only or risks[0].neovascular_signs.flagged) and risks[0].curve:
            stdout.print(f"\n{_curve(risks[0].curve)}\n")
    else:
        refusals = [result for result in results if isinstance(result, Refusal)]
        _print_alarms([*(one for one in shown if isinstance(one, Risk)), *refusals], names)
        _print_batch(shown, names, card)
        _print_summary(results, len(shown))
    listed = {names[_key(risk)]: risk for risk in shown if isinstance(risk, Risk)}
    notes = {name: (*risk.remarks, *risk.quality.notes) for name, risk in listed.items()}
    _print_once("Note", notes, len(risks), "none")
    _print_once("Warning", {name: r.doubts for name, r in listed.items()}, len(risks), "yellow")
    _print_model(card, [risk for risk in risks if not risk.converted])


def _names(results: Sequence[Risk | Refusal]) -> dict[Key, str]:
    """A scan goes by its patient and date if both are known, and otherwise by its file."""
    files = short_names(results)
    names = {}
    for result in results:
        file = None if result.patient and result.date else files[result.name]
        parts = result.patient, file, result.eye, result.date
        names[_key(result)] = " ".join(map(str, filter(None, parts)))
    return names


def _key(result: Risk | Refusal) -> Key:
    return result.name, result.row


def _most_urgent(risks: Sequence[Risk]) -> list[Risk]:
    """Each eye by its latest scan, if it is known whose it is and the eye is still at risk."""
    by_date = sorted(risks, key=lambda risk: (risk.date or datetime.date.min, urgency(risk)))
    latest = {(r.patient, r.eye) if r.patient and r.eye and r.date else r.name: r for r in by_date}
    return sorted(filter(needs_forecast, latest.values()), key=urgency, reverse=True)[:_MOST_ROWS]


def _print_alarms(results: Sequence[Risk | Refusal], names: Mapping[Key, str]) -> None:
    for result in results:
        signs = result.neovascular_signs
        flagged = signs and signs.flagged and result.risk_group != CONVERTED
        if flagged or result.risk_group == MAY_HAVE_CONVERTED:
            warning = f"{names[_key(result)]}: this eye may already have converted."
            where = f" Signs {signs.describe()}" if signs and flagged else ""
            stdout.print(warning + where, style=_STYLES[MAY_HAVE_CONVERTED])


def _print_batch(results: Sequence[Risk | Refusal], names: Mapping[Key, str], card: Card) -> None:
    risks = [result for result in results if isinstance(result, Risk)]
    if risks and _fits(table := _table(results, names, list(risks[0].probability), card)):
        stdout.print(table)
        return
    for risk in risks:
        _print_one(risk, names[_key(risk)], card)
        stdout.print()


def _print_summary(results: Sequence[Risk | Refusal], shown: int) -> None:
    risks = [result for result in results if isinstance(result, Risk)]
    groups = Counter(risk.risk_group for risk in risks)
    counts = {group: groups[group] for group in reversed(GROUP_ORDER)}
    counts["with no number"] = len(results) - len(risks)
    stdout.print(f"{len(results):,} scans: {_listed(counts)}.", style="bold")
    if shown == len(results):
        return
    among = {
        "with a warning": sum(bool(risk.doubts) for risk in risks),
        "that the model was trained on": sum(risk.seen_in_training for risk in risks),
        "of patients who have died": sum(risk.died for risk in risks),
    }
    if any(among.values()):
        stdout.print(f"Among them: {_listed(among)}.")
    stdout.print(
        f"Shown: the most urgent eyes that are still at risk ({shown}), by their latest scan. "
        "--csv, --json and --report give every scan."
    )


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)


def _print_once(label: str, by_scan: Mapping[str, Sequence[str]], total: int, style: str) -> None:
    """Each remark on one line, with its scans unless it holds for all that are shown."""
    for remark in dict.fromkeys(chain(*by_scan.values())):
        scans = [name for name, remarks in by_scan.items() if remark in remarks]
        which = f", {'; '.join(scans[:_SCANS_NAMED])}"
        if len(scans) == len(by_scan):
            which = "" if len(scans) == total else ", for every scan shown"
        elif len(scans) > _SCANS_NAMED:
            which += f" and {len(scans) - _SCANS_NAMED:,} more"
        stdout.print(f"{label}{which}: {remark.rstrip('.')}.", style=style)


def _print_model(card: Card, risks: Sequence[Risk]) -> None:
    labels = input_labels(card)
    if missing := sorted({name for risk in risks for name in card.missing_covariates(risk.inputs)}):
        names = "; ".join(labels.get(name, name) for name in missing)
        which = " for one scan or more" if len(risks) > 1 else ""
        stdout.print(f"Covariates of the model that were missing{which}: {names}.", style="dim")
    if card.trained_on == "simulated":
        stdout.print(SIGNS_SOURCE, style="dim")
    if card.recalibrated_on_eyes:
        stdout.print(f"Recalibrated on {card.recalibrated_on_eyes:,} other eyes.", style="dim")
    performance = card.describe_for([risk.inputs for risk in risks] or [()])
    stdout.print(f"{performance} Research use only.", style="dim")


def _fits(table: Table) -> bool:
    """Whether folding the names is enough. Rich would go on to drop them, and cut numbers short."""
    names = table.columns[0]
    names.width = _NARROWEST_NAME
    needed = stdout.measure(table, options=stdout.options.update_width(sys.maxsize)).maximum
    names.width = None
    return needed <= stdout.width


def _print_one(risk: Risk, name: str, card: Card) -> None:
    stdout.print(name, style="bold")
    if risk.risk_group == MAY_HAVE_CONVERTED:
        stdout.print("This eye may already have converted.", style=_STYLES[MAY_HAVE_CONVERTED])
    rows: dict[str, str | Text] = {
        "Neovascular signs": signs_fact(risk.neovascular_signs),
        "Model trained on": f"{risk.trained_on} eyes",
    }
    if risk.risk_score is not None:
        labels = input_labels(card)
        dry = ", if still dry" if risk.already_converted is None else ""
        months = [month for month in risk.probability if month or not dry]
        rows |= {
            "Its inputs": "; ".join(labels.get(name, name) for name in risk.inputs),
            "Already converted": percent(risk.already_converted),
            **{f"By month {month:g}{dry}": percent(risk.probability[month]) for month in months},
            "Risk score": beside(risk.risk_score, card.group_cuts),
        }
    if risk.explanation and risk.risk_group != MAY_HAVE_CONVERTED:
        sources = (f"{words} {times(ratio)}" for words, ratio in risk.explanation.odds_ratios)
        rows["Odds vs average eye"] = "; ".join(sources)
    rows["Risk group"] = _group(risk)
    measured = measurement_facts(risk.measurements) | lesion_facts(risk.measurements)
    stdout.print(facts(rows | measured))


def _group(risk: Risk) -> Text:
    if needs_forecast(risk):
        return Text(risk.risk_group, _STYLES[risk.risk_group])
    if risk.died:
        return Text(f"{risk.risk_group} (has died)")
    return Text(CONVERTED if risk.converted else f"{risk.risk_group} (converted since)")


def _curve(curve: Sequence[float]) -> str:
    """A bar for each month, on an axis that ends at the next quarter."""
    wide = 2 if len(curve) <= _WIDEST_CURVE // 2 else 1
    top = max(math.ceil(curve[-1] * 4), 1) / 4
    eighths = [round(p / top * _CURVE_LINES * 8) for p in curve]
    lines = [
        f"{f'{top:.0%}' if line == _CURVE_LINES - 1 else '':>6} │"
        + "".join(_BARS[min(max(height - 8 * line, 0), 8)] * wide for height in eighths)
        for line in reversed(range(_CURVE_LINES))
    ]
    axis = f"{'0%':>6} └{'─' * wide * len(curve)}"
    ticks = "".join(f"{month:<{6 * wide}}" for month in range(0, len(curve), 6)).rstrip()
    return "\n".join([*lines, axis, f"{'':8}{ticks} months"])


def _table(
    results: Sequence[Risk | Refusal], names: Mapping[Key, str], months: list[float], card: Card
) -> Table:
    table = Table(box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), pad_edge=False, show_edge=False)
    table.add_column("Scan", overflow="fold")
    for name in ("Now", *(f"{month:g} m" for month in months), "Score"):
        table.add_column(name, justify="right", no_wrap=True)
    table.add_column("Group", min_width=10, max_width=18)
    table.add_column("Model", no_wrap=True)
    for result in results:
        name = names[_key(result)]
        if isinstance(result, Refusal):
            table.add_row(name, *[""] * (len(months) + 2), "no number", style="dim")
        else:
            cells = _numbers(result, card)
            table.add_row(name, *cells, _group(result), result.trained_on)
    return table


def _numbers(risk: Risk, card: Card) -> list[str]:
    blanks = ["-" for _ in range(len(risk.probability) + 1)]
    if risk.risk_score is None:
        return ["-", *blanks]
    if risk.neovascular_signs.flagged and risk.already_converted is None:
        return ["signs", *blanks]
    chances = map(percent, (risk.already_converted, *risk.probability.values()))
    return [*chances, beside(risk.risk_score, card.group_cuts)]
