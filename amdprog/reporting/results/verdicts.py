"""What the results allow us to claim, in sentences for the page and the terminal alike."""

from collections.abc import Mapping, Sequence

from amdprog.evaluation.risks import EVENT_WORDS, HEADLINE_MONTHS
from amdprog.reporting.wording import Section, Verdict, at, covariates, horizon, sentence_case, show

WITHIN = "within site and scanner"
_FAR_UNDER_CHANCE = 0.3
BASELINES = {
    "measurements": "measurements model",
    "untrained": "untrained encoder",
    "graded": "model without the model-labelled eyes",
    "scan": "model given the scan alone",
    "features": "outside features",
}


def baseline_label(name: str) -> str:
    """Any other name is that of a table of outside features."""
    return BASELINES.get(name, f"{name} features")


def no_detection(metrics: Section) -> str:
    return (
        "The model did not learn detection. It cannot tell whether an eye has already converted, "
        "and its forecasts hold only for an eye that is known to be "
        f"{EVENT_WORDS[metrics['event']].before}."
    )


def flag(section: Section) -> str:
    sensitivity, specificity = (show(section, key, ".1%") for key in ("sensitivity", "specificity"))
    return (
        f'The "may have converted" flag marks {section["true_positives"]:,} of '
        f"{section['converted']:,} scans of converted eyes: sensitivity {sensitivity}. "
        f"It wrongly marks {section['unconverted'] - section['true_negatives']:,} of "
        f"{section['unconverted']:,} other scans: specificity {specificity}."
    )


def is_stratified(metrics: Section) -> bool:
    """Whether there are several sites or scanners. Every verdict is then within them."""
    return f"within_auc_{HEADLINE_MONTHS}m" in metrics["forecast"]


def against_chance(metrics: Section, model_name: str) -> Verdict:
    """The forecast is better than chance only if its AUC's interval is above 0.5."""
    prefix, where = basis(metrics)
    auc = at(metrics, f"{prefix}auc", HEADLINE_MONTHS, ".3f")
    if not auc.spread:
        claim = f"{model_name} cannot be compared with chance."
        return Verdict(claim, f"At {HEADLINE_MONTHS} months{where}, {auc.reason}.", is_warning=True)
    low, high = metrics["forecast"][f"{prefix}auc_{HEADLINE_MONTHS}m_ci"]
    relation = (
        "is better" if low > 0.5 else "is worse" if high < 0.5 else "is not shown to be better"
    )
    claim = f"{model_name} {relation} than chance at {HEADLINE_MONTHS} months{where}."
    evidence = f"The forecast AUC is {auc.value} (95% CI {auc.spread})."
    return Verdict(claim, evidence, is_warning=low <= 0.5)


def baseline_verdicts(metrics: Section, model_name: str) -> list[Verdict]:
    """Whether the headline forecast beats each baseline: only if the difference's CI is above 0."""
    return [
        _compared(metrics, (model_name, metrics), (f"the {baseline_label(name)}", theirs))
        for name, theirs in metrics["rivals"].items()
    ]


def input_verdicts(
    metrics: Section, labels: Mapping[str, str], clinical_data: Sequence[str] = ()
) -> list[Verdict]:
    """Whether the image adds to the clinical data, and whether pretraining helped the encoder."""
    inputs, found = metrics.get("inputs", {"only": {}}), []
    if clinical := inputs["only"].get("clinical"):
        both = "The model with image and clinical data", metrics
        which = f" ({covariates(clinical_data)})" if clinical_data else ""
        found.append(_compared(metrics, both, (f"the clinical data alone{which}", clinical)))
    if untrained := inputs.get("pretraining"):
        alone = f"{sentence_case(labels['encoder'])} alone", inputs["only"]["encoder"]
        found.append(_compared(metrics, alone, ("the untrained encoder", untrained)))
    return found


def gain(metrics: Section, without: Section) -> str:
    """Whether an input helps at the headline, given the sections of the model `without` it."""
    interval = without["forecast"][f"{basis(metrics)[0]}model_lead_{HEADLINE_MONTHS}m_ci"]
    if interval and interval[0] > 0 and not _may_be_chance(metrics, metrics):
        return "Yes"
    return "No, it harms" if interval and interval[1] < 0 else "No evidence"


def reversed_predictions(metrics: Section) -> list[str]:
    """A warning if an AUC is far under 0.5, as it is for the chances of staying unconverted."""
    for months in (HEADLINE_MONTHS, *metrics["horizons_months"], 0):
        section = metrics["forecast" if months else "detection"]
        key = f"auc_{months}m" if months else "auc"
        value, interval = section[key], section[f"{key}_ci"]
        if value is not None and (value < _FAR_UNDER_CHANCE or (interval and interval[1] < 0.5)):
            return [
                f"The AUC {'at' if months else 'for'} {horizon(months).lower()} is "
                f"{show(section, key)}, far below the 0.5 of chance: the eyes that convert got "
                f"the lower numbers. The column p_{months}m may hold survival, the chance of "
                "staying unconverted, and not risk. If so, give 1 minus that."
            ]
    return []


def _may_be_chance(metrics: Section, sections: Section) -> bool:
    """A higher AUC is then no gain: the other model may just have fallen below 0.5."""
    interval = sections["forecast"].get(f"{basis(metrics)[0]}auc_{HEADLINE_MONTHS}m_ci")
    return bool(interval and interval[0] <= 0.5)


def _compared(metrics: Section, ours: tuple[str, Section], theirs: tuple[str, Section]) -> Verdict:
    """Each model is a name and its sections. The difference is in the second one's."""
    (subject, first), (other, second) = ours, theirs
    prefix, where = basis(metrics)
    difference = at(second, f"{prefix}model_lead", HEADLINE_MONTHS, "+.3f")
    if not difference.spread:
        claim = f"{subject} cannot be compared with {other}."
        evidence = f"At {HEADLINE_MONTHS} months{where}, {difference.reason}."
        return Verdict(claim, evidence, is_warning=True)
    low, high = second["forecast"][f"{prefix}model_lead_{HEADLINE_MONTHS}m_ci"]
    relation = "beats" if low > 0 else "is worse than" if high < 0 else "does not beat"
    aucs = [at(of, f"{prefix}auc", HEADLINE_MONTHS, ".3f").value for of in (first, second)]
    evidence = (
        f"The forecast AUC is {aucs[0]} against {aucs[1]}: a difference of "
        f"{difference.value} (95% CI {difference.spread})"
    )
    ending = ", which may be chance." if low <= 0 <= high else "."
    if low > 0 and _may_be_chance(metrics, first):
        relation, ending = "is not shown to beat", ", but the higher AUC may itself be chance."
    claim = f"{subject} {relation} {other} at {HEADLINE_MONTHS} months{where}."
    return Verdict(claim, evidence + ending, is_warning=relation != "beats")


def basis(metrics: Section) -> tuple[str, str]:
    """The prefix of the keys that a verdict rests on, and the words that say so."""
    return ("within_", f", {WITHIN}") if is_stratified(metrics) else ("", "")
