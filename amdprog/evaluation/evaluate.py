"""From tables of predictions to every metric and table of an evaluation. No file is touched."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd

from amdprog.cohort.sheet import KEYS
from amdprog.evaluation.bootstrap import Resamples
from amdprog.evaluation.cohort_tables import (
    characteristics_table,
    flow_table,
    sizes,
    subgroup_table,
    with_neutral_labels,
)
from amdprog.evaluation.comparisons import baseline_metrics, input_metrics, input_table
from amdprog.evaluation.curves import calibration_table, decision_table, roc_table
from amdprog.evaluation.enrichment import enrichment_table
from amdprog.evaluation.hazard_ratios import clinical_hazard_ratios, measurement_hazard_ratios
from amdprog.evaluation.metrics import (
    Metrics,
    as_keys,
    as_rows,
    brief_metrics,
    by_task,
    flag_metrics,
    model_metrics,
    paper_section,
    signs_section,
)
from amdprog.evaluation.predictions import MismatchError, with_outcomes
from amdprog.evaluation.risks import HEADLINE_MONTHS, forecast, risk_group
from amdprog.evaluation.small_groups import Table, has_rare_outcome, public_metrics
from amdprog.evaluation.survival import first_unconverted, incidence_table, log_rank, survival_table
from amdprog.evaluation.tasks import (
    SITE_AND_SCANNER,
    Task,
    answers,
    chance_columns,
    detects,
    months_of,
    strata,
)
from amdprog.params import HORIZONS_MONTHS, Event, GroupParams, SplitParams, TrialParams
from amdprog.progress import progress

FORMAT_VERSION = 1
_GROUP_MONTHS = 18


@dataclass(frozen=True)
class TableInputs:
    """What the tables are made from.

    Attributes:
        scans: The visits that have a prediction, beside it.
        eyes: Each eye's first unconverted scan, with its index in `scans`.
        models: The same scans for the `model` and for each baseline.
        tasks: Of the scans: detection, then each horizon.
        screening: Of the eyes: each horizon.
    """

    visits: pd.DataFrame
    scans: pd.DataFrame
    eyes: pd.DataFrame
    models: Mapping[str, pd.DataFrame]
    resamples: Resamples
    tasks: Sequence[Task]
    screening: Sequence[Task]
    metrics: Metrics
    public_metrics: Metrics
    event: Event
    trial: TrialParams
    split: SplitParams | None


TABLES: dict[str, Callable[[TableInputs], Table | None]] = {
    "figures": lambda of: Table(_as_table(of.metrics), _as_table(of.public_metrics)),
    "flow": lambda of: flow_table(of.visits, of.scans, of.event, of.split),
    "baseline": lambda of: characteristics_table(of.scans),
    "roc": lambda of: roc_table(of.tasks, of.models),
    "calibration": lambda of: calibration_table(of.tasks, of.scans),
    "decision": lambda of: decision_table(of.tasks, of.models),
    "kaplan_meier": lambda of: survival_table(of.eyes),
    "incidence": lambda of: incidence_table(of.eyes, of.resamples[of.eyes.index.to_numpy()]),
    "enrichment": lambda of: enrichment_table(of.screening, of.eyes, of.trial),
    "subgroups": lambda of: subgroup_table(of.scans, of.resamples, [t.months for t in of.tasks]),
    "inputs": lambda of: input_table(of.metrics),
    "hazard_ratios": lambda of: clinical_hazard_ratios(of.eyes),
    "measurement_hazard_ratios": lambda of: measurement_hazard_ratios(of.eyes),
}
"""Each table of the results, under the name of its file. None if there is nothing to put in it."""


@dataclass(frozen=True)
class Evaluation:
    """`metrics` and `tables` are whole, for the page. The public ones are metrics.json and the
    CSV files by name, without small groups. `names` says what a label such as "Site 1" stands for.
    A table that would be empty is absent. `trial` is the one that the enrichment table sizes.
    """

    metrics: Metrics
    tables: dict[str, pd.DataFrame]
    public_metrics: Metrics
    public_tables: dict[str, pd.DataFrame]
    names: dict[str, str]
    trial: TrialParams


def evaluate(
    visits: pd.DataFrame,
    predictions: pd.DataFrame,
    *,
    baselines: Mapping[str, pd.DataFrame] | None = None,
    oracle: pd.DataFrame | None = None,
    variants: pd.DataFrame | None = None,
    horizons: Sequence[int] | None = None,
    event: Event = "nAMD",
    trial: TrialParams | None = None,
    split: SplitParams | None = None,
    trained_on: str | None = None,
    resamples: int,
    seed: int,
) -> Evaluation:
    """Score `predictions` against the outcomes in `visits`. Tables join on patient, eye and date.

    Args:
        predictions: p_0m, p_12m and any other `p_<n>m`, and perhaps `fold`, `threshold`,
            `risk_group` and `may_have_converted`. Without a group, the 18-month forecast is cut
            at the survival head's defaults. A month that the model does not answer is blank
            throughout, as p_0m is if the model did not learn detection.
        baselines: Other models' predictions for the same scans, by name.
        oracle: The true forecasts `p_<n>m` of every unconverted scan.
        variants: The model's predictions from fewer inputs, under the column `variant`.
        horizons: In months; by default, those of `predictions`. The headline's and the trial's
            are always among them.
        split: How a study chose the scans to score, which the flow table says.
    """
    trial = trial or TrialParams()
    asked = months_of(predictions) if horizons is None else horizons
    months = sorted({0, HEADLINE_MONTHS, trial.months, *asked})
    scans, names = with_neutral_labels(with_outcomes(visits, predictions, months))

    def of_same_scans(kind: str, tables: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
        joined = {name: with_outcomes(visits, table, months) for name, table in tables.items()}
        for name, table in joined.items():
            if not table[KEYS].equals(scans[KEYS]):
                raise MismatchError(f"{kind} '{name}' did not score the same scans as the model")
        return joined

    baselines = of_same_scans("the baseline", baselines or {})
    by_variant = {} if variants is None else dict(iter(variants.groupby("variant", sort=False)))
    by_variant = of_same_scans("the variant", by_variant)
    drawn = Resamples.draw(scans["patient"], resamples=resamples, seed=seed)
    tasks = [Task.at(horizon, scans, drawn) for horizon in months]
    if oracle is not None:
        given = oracle.reindex(columns=[*KEYS, *chance_columns(months)]).assign(p_0m=0.0)
        truth = scans[KEYS].merge(given, how="left", on=KEYS, validate="1:1")
        tasks[1:] = [replace(task, truth=task.predicted(truth)) for task in tasks[1:]]
    if not (grouped := "risk_group" in scans):
        scans["risk_group"] = _default_groups(scans)
    eyes = first_unconverted(scans)

    metrics = {
        "version": FORMAT_VERSION,
        "trained_on": trained_on,
        "event": event,
        "horizons_months": months[1:],
        "detection_learnt": detects(scans),
        "resamples": resamples,
        "seed": seed,
        "scored": sizes(scans)
        | {
            "folds": len(set(strata(scans, ["fold"]))),
            "strata": len(set(strata(scans, SITE_AND_SCANNER))),
        },
        **by_task(
            progress(tasks, "Bootstrapping each horizon", len(tasks)),
            partial(model_metrics, scans=scans),
        ),
        **_flag_and_paper(tasks[0], scans, drawn),
        "groups": {"given": grouped, **log_rank(eyes)},
        "rivals": {
            name: by_task(tasks, partial(baseline_metrics, model=scans, baseline=table))
            | _flag_and_paper(tasks[0], table, drawn)
            for name, table in baselines.items()
        },
    }
    signs = scans.reindex(columns=["neovascular_signs", "neovascular_signs_score"])
    if event == "nAMD" and signs.notna().all(axis=None):
        metrics["signs"] = signs_section(tasks[0], scans)
    if by_variant:
        metrics["inputs"] = input_metrics(tasks[1:], scans, by_variant, baselines.get("untrained"))
    if oracle is not None:
        metrics["oracle"] = by_task(tasks[1:], partial(brief_metrics, scans=truth))["forecast"]
    every_task = [*tasks, *(Task.at(horizon, scans, drawn) for horizon in HORIZONS_MONTHS)]
    public = public_metrics(metrics, {task.months for task in every_task if has_rare_outcome(task)})

    screening = [Task.at(horizon, eyes, drawn[eyes.index.to_numpy()]) for horizon in months[1:]]
    models = {"model": scans, **baselines}
    inputs = TableInputs(
        visits, scans, eyes, models, drawn, tasks, screening, metrics, public, event, trial, split
    )
    steps = progress(TABLES.items(), "Making tables", len(TABLES))
    tables = {name: table for name, make in steps if (table := make(inputs))}
    return Evaluation(
        metrics,
        {name: table.whole for name, table in tables.items()},
        public,
        {name: table.public for name, table in tables.items()},
        names,
        trial,
    )


def summary(metrics: Metrics) -> Metrics:
    """The few metrics that keep `dvc exp show` readable."""
    aucs = {
        "detect": metrics["detection"]["auc"],
        **{f"auc_{t}m": metrics["forecast"][f"auc_{t}m"] for t in metrics["horizons_months"]},
        **{f"{name}_12m": of["forecast"]["auc_12m"] for name, of in metrics["rivals"].items()},
        **({"oracle_12m": metrics["oracle"]["auc_12m"]} if "oracle" in metrics else {}),
    }
    rounded = {name: None if auc is None else round(auc, 3) for name, auc in aucs.items()}
    return {"trained_on": metrics["trained_on"], **rounded}


def _default_groups(scans: pd.DataFrame) -> object:
    """Without an 18-month forecast, the headline's is carried on at a constant hazard."""
    if answers(scans, _GROUP_MONTHS):
        score = forecast(scans["p_0m"], scans[f"p_{_GROUP_MONTHS}m"])
    else:
        staying = 1 - forecast(scans["p_0m"], scans[f"p_{HEADLINE_MONTHS}m"])
        score = 1 - staying ** (_GROUP_MONTHS / HEADLINE_MONTHS)
    return risk_group(score, GroupParams().survival)


def _flag_and_paper(detection: Task, scans: pd.DataFrame, drawn: Resamples) -> Metrics:
    sections = {}
    if "may_have_converted" in scans:
        sections["flag"] = as_keys(flag_metrics(detection, scans["may_have_converted"]), "")
    return sections | {"paper": paper_section(scans, drawn)}


def _as_table(metrics: Metrics) -> pd.DataFrame:
    """The inputs have a table of their own."""
    return pd.DataFrame(as_rows({key: of for key, of in metrics.items() if key != "inputs"}))
