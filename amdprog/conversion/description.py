"""A trained model in words and counts, for the results page and for `amdprog model`."""

from collections.abc import Mapping

from amdprog.cohort.problems import count
from amdprog.conversion.card import Card
from amdprog.conversion.covariates import covariate_words
from amdprog.conversion.inputs import INPUTS, from_table
from amdprog.conversion.model import Model
from amdprog.evaluation.risks import EVENT_WORDS
from amdprog.params import InputName, Params, TrainedOn
from amdprog.pretraining.pretrained import METHODS, Architecture, Origin, PretrainedCard

_COUNTS = {"trained_on", "amdprog_version", "patients", "eyes", "scans", "detection_learnt"}


def describe_model(
    model: Model, shares: Mapping[InputName, float], params: Params
) -> dict[str, object]:
    card, labels = model.card, input_labels(model.card)
    return card.model_dump(include={*_COUNTS, "group_cuts"}) | {
        "label": "The model" if card.inputs or card.ttc.encoder == "scratch" else labels["encoder"],
        "event": card.outcome.event,
        "folds": card.folds,
        "inputs": {name: {"label": labels[name], "weight": shares[name]} for name in shares},
        "covariates": card.covariate_names,
        "head": card.ttc.head,
        "encoder": card.ttc.encoder,
        "parameters": sum(weight.numel() for weight in model.parameters()),
        "whole_bscans": card.pooling is not None,
        "likelihood": card.head.likelihood,
        "reused_encoder": card.origin is not None,
        "model_labelled_text": card.model_labelled and card.model_labelled.describe(),
        "eyes_are": eyes_are(card),
        "training_text": _training(card, params),
        "head_text": card.head.sentence(card, card.ttc) + _combining(card),
        "score_text": card.head.score_words,
        "params": params.model_dump(mode="json"),
    }


def card_facts(card: Card) -> dict[str, str]:
    labels, horizons = input_labels(card), ", ".join(map(str, card.horizons_months))
    inputs = [f"{labels[n]} (with --visits)" if from_table(n) else labels[n] for n in card.inputs]
    scanners, others = ", ".join(card.provenance.scanners), card.recalibrated_on_eyes
    facts = {
        "Predicts": f"Conversion from intermediate AMD to {EVENT_WORDS[card.outcome.event].name}",
        "Horizons": f"{horizons} months, and any time up to {card.longest_months}",
        "Inputs": "\n".join(inputs or [labels["encoder"]]),
        "Covariates": "\n".join(f"{labels[one.name]}: {one.describe()}" for one in card.covariates),
        "Network": f"{card.ttc.head} head, {card.ttc.encoder} encoder, {card.folds} folds",
        "Trained on": f"{count(card.scans, 'scan')} of {card.eyes:,} {eyes_are(card)} eyes, of "
        f"{count(card.patients, 'patient')}, by amdprog {card.amdprog_version}",
        "Ungraded eyes": card.model_labelled.describe() if card.model_labelled else "",
        "Encoder": _origin(card.origin) if card.origin else "",
        "Scanners": scanners or "not known",
        "Recalibrated on": count(others, "other eye") if others else "",
        "Cross-validation": card.describe_for([(), card.table_inputs]),
        "Risk groups": "moderate above {:g} and high above {:g}".format(*card.group_cuts)
        + f", on {card.head.score_words}",
        "Training scans": card.provenance.describe(),
        "Limits": "For research use only. The risk is for a patient who lives that long. Before "
        "you use it on other scanners or patients, test it with amdprog validate.",
    }
    return {name: text for name, text in facts.items() if text}


def pretrained_facts(card: PretrainedCard) -> dict[str, str]:
    method, crop = METHODS[card.method], card.crop
    channels, *grid = card.features
    folds, scans = len(card.fold_scans), None if card.scans is None else len(card.scans)
    facts = {
        "Kind": "A pretrained encoder. It gives features, and predicts nothing by itself.",
        "Method": f"{method.name_encoder(card.network)} {_pretraining(card, card.training)}",
        "Made from": f"{_scans(scans, card.trained_on)}, by amdprog {card.amdprog_version}",
        "Crop": f"{crop.bscans} B-scans of {crop.rows} rows by {crop.ascans} A-scans, over "
        f"{crop.width_mm:g} × {crop.width_mm:g} mm and {crop.depth_um:g} µm",
        "Features": f"{channels} channels on a grid of {' × '.join(map(str, grid))}",
        "Fold encoders": f"{folds} more, each without one site or scanner" if folds else "",
        "Use": "With amdprog embed, pretrain.from in a study, or amdprog.load_encoder in Python.",
        "Limits": "For research use only.",
    }
    return {name: text for name, text in facts.items() if text}


def input_labels(card: Card) -> dict[str, str]:
    """Plain words for each name that `Model.inputs_in` can give, and for `clinical`."""
    encoder = "Encoder" if card.ttc.encoder == "scratch" else METHODS[card.method].label
    labels = {name: covariate_words(name) for name in card.covariate_names}
    return labels | {"encoder": encoder} | {name: entry.label for name, entry in INPUTS.items()}


def _combining(card: Card) -> str:
    if not card.inputs:
        return ""
    inputs = [INPUTS[n].sentence if n in INPUTS else "the encoder's features" for n in card.inputs]
    names = ", ".join(map(covariate_words, card.covariate_names))
    mixed = (
        " The encoder had learnt from the training patients, so it was left out of that "
        "regression. Its logits were then averaged with the result, with weights fitted on the "
        "validation patients."
    )
    return (
        f" One such regression was fitted to each of these inputs: {'; '.join(inputs)}"
        f"{names and f' ({names})'}. Their cross-validated logits were combined by a second "
        "regression, with non-negative weights (stacking). For the forecast these were shrunk "
        "towards preset values, and for detection they had an elastic-net penalty."
    ) + (mixed if "encoder" in card.inputs and card.ttc.encoder != "frozen" else "")


def _training(card: Card, params: Params) -> str:
    method, settings = METHODS[card.method], card.ttc
    encoder, together = method.name_encoder(card.network), settings.end_to_end.describe()
    if settings.encoder == "scratch":
        fitted = ", after the head had been fitted to the untrained features"
        first = fitted if card.head.likelihood else ""
        return f"{encoder} was trained from random weights with the head ({together}){first}."
    copies = f" and of {count(settings.views - 1, 'augmented view')}" if settings.views > 1 else ""
    tuned = "" if settings.encoder == "frozen" else f", and both were then fine-tuned ({together})"
    pretraining = method.sentence(params.pretrain)
    if card.origin:
        pretraining = f"{_pretraining(card, card.origin.training)} {_origin(card.origin)}"
    return (
        f"{encoder} {pretraining} A head was fitted to the frozen encoder's "
        f"features of each scan{copies} ({card.head.fitted_by(settings)}){tuned}."
    )


def eyes_are(card: Card) -> TrainedOn:
    """A model of clinical eyes counts as simulated if its encoder learnt from simulated ones."""
    return card.origin.used_on if card.origin else card.trained_on


def _pretraining(card: Architecture, recorded: str | None) -> str:
    label = METHODS[card.method].label
    return recorded or f"was made by the method {label}, with settings that were not recorded."


def _origin(origin: Origin) -> str:
    overlap = (
        "The file does not record its scans, so the encoder may have seen test patients, without "
        "their outcomes, and the results may be optimistic."
        if origin.scans is None
        else "Its scans were compared with this cohort's by content hash, and no patient with such "
        "a scan was scored."
    )
    if origin.scans_elsewhere:
        overlap += (
            f" For {count(origin.scans_elsewhere, 'scan')} from outside the cohort, the patient, "
            "site, scanner and date could not be checked."
        )
    return (
        f"It had been made beforehand by amdprog {origin.amdprog_version}, from "
        f"{_scans(origin.scans, origin.trained_on)}, and was taken from that file (SHA-256 "
        f"{origin.sha256[:12]}) with no further pretraining. {overlap} Any graded patients who "
        "counted as pretraining's were used only for training, never for validation or testing."
    )


def _scans(number: int | None, kind: TrainedOn) -> str:
    return f"{kind} scans" if number is None else count(number, f"{kind} scan")
