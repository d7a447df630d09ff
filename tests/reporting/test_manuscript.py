"""One study with every option: its figures, its methods and its page."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from amdprog.reporting.drawing import Chart
from amdprog.reporting.results.report import FILES
from amdprog.stages.evaluate import run
from amdprog.study import PREDICTIONS
from amdprog.tables import read_table, write_table
from tests.evaluation.cohorts import make_study, write_card

LABELS = {"encoder": "Morph-SSL", "clinical": "clinical data"}


def with_clinical_data(visits):
    number = visits["patient"].str[3:].astype(int)
    visits.loc[11, "status"] = "excluded"
    return visits.assign(
        t_death=(visits["t_minus"] + 2).where(number % 4 == 0),
        layers=np.where(visits.index < 2, "drawn.npz", None),
        fellow_eye=np.where(number % 3, "iAMD", "nAMD"),
        **{"covariate:age": visits["age"], "covariate:town": visits["site"]},
    )


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    study = make_study(
        tmp_path_factory.mktemp("study"),
        patients=80,
        edit=with_clinical_data,
        outcome={"event": "GA", "horizons_months": [24]},
        evaluate={"resamples": 40, "trial": {"months": 24}},
    )
    folder = study.root / PREDICTIONS
    model, other = (read_table(folder / f"{name}.csv") for name in ("model", "measurements"))
    write_table(folder / "model.csv", model.replace({"risk_group": {"low": "moderate"}}))
    variants = ["scan", *(f"{kind}:{name}" for kind in ("only", "without") for name in LABELS)]
    write_table(folder / "inputs.csv", pd.concat(other.assign(variant=name) for name in variants))
    write_card(study.root, data={"covariates": ["age", "town", "height"]})
    card = json.loads((folder / "card.json").read_text())
    card["inputs"] = {name: {"label": label, "weight": 0.5} for name, label in LABELS.items()}
    (folder / "card.json").write_text(json.dumps(card | {"covariates": ["age", "town"]}))
    run(study)
    return study.root / "reports"


def test_every_figure_is_a_linked_file_of_one_columns_width(reports):
    linked = set(re.findall(r'href="(figures/.*?)"', (reports / "index.html").read_text()))
    written = {path.relative_to(reports).as_posix() for path in reports.glob("figures/*")}
    assert linked == written == {name for name in FILES if name.startswith("figures/")}
    with Image.open(reports / "figures/roc.png") as picture:
        assert picture.width / picture.info["dpi"][0] * 25.4 == pytest.approx(89, abs=0.2)
    pdf = (reports / "figures/roc.pdf").read_bytes()
    assert b"/FontFile2" in pdf
    assert b"/Type3" not in pdf


def test_the_methods_are_a_file(reports):
    methods = (reports / "methods.md").read_text()
    for phrase in (
        "conversion to geographic atrophy (GA)",
        "In 2 of the scans, a segmentation that we supplied",
        "excluded by hand (n = 1). [Authors: by whom, and why.]",
        "The covariates were age and town.",
        "forecasts at 12 and 24 months",
        "Aalen–Johansen",
        "CVAE",
        "in pretraining or for the head, they were translated",
        "only pairs of scans from the same fold",
        "Parker BJ, Günter S, Bedo J (2007)",
        "We had also planned to use height,",
        "Bruch's",
    ):
        assert phrase in methods
    assert not re.search(r"</?(p|b|mark)>", methods)


def test_the_page_names_the_event_and_the_empty_group(reports):
    page = (reports / "index.html").read_text()
    for phrase in (
        "Predicting conversion to geographic atrophy",
        "First GA visit",
        "No eye was in the low risk group",
        "Enriching a trial of 24 months",
        "Town: North (Category",
        "What the image adds",
        "the clinical data alone (age and town)",
        "Hazard ratios of the measurements",
        'href="quality.html"',
        "comes from models that trained on it too",
    ):
        assert phrase in page
    assert "true hazard" not in page  # These eyes were simulated for nAMD.


@pytest.mark.parametrize(
    ("split", "phrases"),
    [
        (
            {"by": "site"},
            ["We left out each of the 5 sites", "from a model that saw nothing of it"],
        ),
        ({"test_from": "2021-01-01"}, ["known before 2021-01-01", "For training, or not graded"]),
    ],
)
def test_the_page_says_how_the_patients_were_split(tmp_path, monkeypatch, split, phrases):
    monkeypatch.setattr(Chart, "wide", "")
    monkeypatch.setattr(Chart, "_in_a_column", ("", {}))
    study = make_study(tmp_path, patients=12, resamples=20)
    write_card(tmp_path, split=split)
    run(study)
    page = (tmp_path / "reports/index.html").read_text()
    assert all(phrase in page for phrase in phrases)
    assert "cross-validation by patient" not in page


def test_the_tracked_files_name_no_place(reports):
    tracked = "".join(p.read_text() for p in [*reports.glob("*.json"), *reports.glob("tables/*")])
    assert not re.search("North|South", tracked)
    metrics = json.loads((reports / "metrics.json").read_text())
    assert (metrics["event"], metrics["inputs"]["weight"]["clinical"]) == ("GA", 0.5)
