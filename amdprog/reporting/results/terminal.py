"""The main results, as the terminal shows them."""

from collections.abc import Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from amdprog.evaluation.risks import EVENT_WORDS
from amdprog.progress import console as stderr
from amdprog.reporting import wording
from amdprog.reporting.results import verdicts


def print_summary(
    metrics: wording.Section,
    model_name: str,
    conclusions: Sequence[wording.Verdict],
    *,
    simulated: bool,
    notes: Sequence[str],
    warnings: Sequence[str],
    page: Path,
) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if simulated:
        console.print(
            "Simulated data: a demonstration, not evidence about patients.", style="yellow"
        )
    for note in notes:
        console.print(note)
    _print_aucs(console, metrics, model_name, "auc", f"AUC, {EVENT_WORDS[metrics['event']].short}")
    if verdicts.is_stratified(metrics):
        console.print()
        _print_aucs(console, metrics, model_name, "within_auc", f"AUC {verdicts.WITHIN}")
    console.print()
    if not metrics["detection_learnt"]:
        console.print(verdicts.no_detection(metrics), style="yellow")
    if "flag" in metrics:
        console.print(verdicts.flag(metrics["flag"]))
    for verdict in conclusions:
        console.print(verdict.claim, style="yellow" if verdict.is_warning else "green")
    for warning in warnings:
        stderr.print(f"Warning: {warning}", style="yellow")
    console.print(f"Full report: {page}", soft_wrap=True)


def _print_aucs(
    console: Console, metrics: wording.Section, model_name: str, key: str, title: str
) -> None:
    baselines = {
        verdicts.baseline_label(name).capitalize(): of for name, of in metrics["rivals"].items()
    }
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column(title, max_width=16)
    table.add_column(f"{model_name} (95% CI)", no_wrap=True)
    for name in [*baselines, *(["Oracle"] if "oracle" in metrics else [])]:
        table.add_column(name, max_width=12)
    reasons = {}
    for months in (0, *metrics["horizons_months"]):
        auc = wording.at(metrics, key, months)
        others = [wording.at(baseline, key, months).value for baseline in baselines.values()]
        if months and "oracle" in metrics:
            others.append(wording.show(metrics["oracle"], f"{key}_{months}m").value)
        table.add_row(wording.horizon(months), str(auc), *others)
        reasons[wording.horizon(months)] = auc.reason
    console.print(table)
    for label, reason in reasons.items():
        if reason:
            console.print(f"{label}: {reason}.")
