"""The rows of the Morph-SSL paper's tables I and II, and the experiment behind each."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from amdprog.params import MethodName
from amdprog.pretraining.pretrained import METHODS
from amdprog.pretraining.video import ZOO_FILES

_PAPER_SETUP = {
    "ttc.head": "paper",
    "ttc.slope": "entropy",
    "ttc.train_share": 1.0,
    "ttc.untrained_rival": False,
}
_ABLATIONS: dict[str, tuple[str, Mapping[str, object]]] = {
    "no-slope-penalty": ("No penalty on a", {"ttc.slope_penalty": 0.0}),
    "no-outside-penalty": ("No penalty outside the retina", {"ttc.outside_penalty": 0.0}),
    "multilabel": ("Multi-label head", {"ttc.head": "multilabel"}),
    "separate-slope": ("Separately predicted a", {"ttc.slope": "separate"}),
}
_PRETRAINING = [method for method in METHODS if method not in (*ZOO_FILES, "hub", "morph_match")]
_MODES = {"frozen": "frozen", "finetune": "fine-tuned"}
_WITH_UNTRAINED = {"ttc.untrained_rival": True}
_SEEDS = 3


@dataclass(frozen=True)
class Setup:
    """An experiment. `changes` are to the study's parameters, by dotted name."""

    name: str
    method: MethodName = "morph"
    mode: str = "frozen"
    changes: Mapping[str, object] = field(default_factory=dict)

    @property
    def settings(self) -> dict[str, object]:
        own = {"pretrain.method": self.method, "ttc.encoder": self.mode}
        return {**_PAPER_SETUP, **own, **self.changes}


@dataclass(frozen=True)
class ComparisonRow:
    """The `predictions` of an experiment, tested against the model of `reference`.

    `sets` are the names under which `amdprog compare` runs it.
    """

    table: str
    section: str
    label: str
    setup: Setup
    reference: Setup
    sets: frozenset[str]
    predictions: str = "model"


def rows(seed: int) -> list[ComparisonRow]:
    return [*_table_1(), *_table_2(), *_seeds(seed), *_hub()]


def _pretrained(method: MethodName, mode: str, *, third: bool = False) -> Setup:
    if third:
        return Setup(f"{method}-{mode}-third", method, mode, {"ttc.train_share": 1 / 3})
    is_main = (method, mode) == ("morph", "frozen")
    return Setup(f"{method}-{mode}", method, mode, _WITH_UNTRAINED if is_main else {})


def _table_1() -> Iterator[ComparisonRow]:
    frozen = _pretrained("morph", "frozen")

    def row(label: str, setup: Setup, part: str, reference: Setup = frozen) -> ComparisonRow:
        return ComparisonRow("table-1", "", label, setup, reference, frozenset({"table-1", part}))

    yield row("Random start", Setup("random-start", mode="scratch"), "starts")
    for mode, words in _MODES.items():
        yield row(f"Morph-SSL, {words}", _pretrained("morph", mode), "starts")
    for name, (label, changes) in _ABLATIONS.items():
        yield row(label, Setup(name, changes=changes), "ablations")
    for method in ZOO_FILES:
        yield row(METHODS[method].label, Setup(method, method, "finetune"), "video")
    survival = Setup("survival-head", changes={"ttc.head": "survival"})
    yield row("Morph-SSL, survival head", survival, "starts")
    default = Setup("default", "morph_match", changes={"ttc.head": "survival", **_WITH_UNTRAINED})
    yield row(
        "amdprog's default: Morph-SSL with matching, survival head", default, "starts", survival
    )


def _table_2() -> Iterator[ComparisonRow]:
    for section, third in (("All training data", False), ("One-third of it", True)):
        for method in _PRETRAINING:
            for mode, words in _MODES.items():
                setup, reference = (_pretrained(m, mode, third=third) for m in (method, "morph"))
                sets = {"table-2", "frozen"} if mode == "frozen" and not third else {"table-2"}
                label = f"{METHODS[method].label}, {words}"
                yield ComparisonRow("table-2", section, label, setup, reference, frozenset(sets))


def _seeds(first: int) -> Iterator[ComparisonRow]:
    for seed in range(first, first + _SEEDS):
        other = Setup(f"morph-frozen-seed-{seed}", changes={"seed": seed, **_WITH_UNTRAINED})
        setup = _pretrained("morph", "frozen") if seed == first else other
        for label, name in (("Morph-SSL", "model"), ("Untrained encoder", "untrained")):
            section, sets = f"Seed {seed}", frozenset({"seeds"})
            yield ComparisonRow("seeds", section, f"{label}, frozen", setup, setup, sets, name)


def _hub() -> Iterator[ComparisonRow]:
    """A published encoder against Morph-SSL, each frozen and as the survival head's only input."""
    alone = {"ttc.head": "survival", "ttc.inputs": ("encoder",)}
    morph = Setup("morph-alone", "morph", changes=alone)
    hub = Setup("hub-alone", "hub", changes=alone)
    for setup in (morph, hub):
        yield ComparisonRow(
            "hub", "", METHODS[setup.method].label, setup, morph, frozenset({"hub"})
        )
