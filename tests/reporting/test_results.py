import json
import re

import numpy as np
import pytest

from amdprog.reporting.results.charts import examples
from amdprog.stages.evaluate import run
from tests.evaluation.cohorts import make_study, write_card
from tests.reporting.browser import open_page

pytestmark = pytest.mark.slow

MARKUP = "<img src=x.png onerror=\"document.title='run'\"><b id=user>{{ 7 * 7 }} $x^$"
FORMULA = "=1+2"


def page_of(root, **options):
    run(make_study(root, **options))
    return root / "reports/index.html"


def test_the_page_is_whole_offline_and_keeps_a_users_text_as_text(tmp_path):
    path = page_of(tmp_path, edit=lambda visits: visits.assign(site=MARKUP, scanner=FORMULA))
    auc = json.loads(path.with_name("metrics.json").read_text())["forecast"]["auc_12m"]
    with open_page(path) as page:
        text = page.inner_text("body")
        assert text.startswith("Simulated data")
        assert text.count(f"Site: {MARKUP}") == 2
        assert page.locator("#user").count() == 0
        assert page.title().startswith("Simulated results")
        assert f"{auc:.2f}" in page.locator(".card", has_text="Forecast AUC").inner_text()
        assert page.locator(".verdict").count() == 2
        assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 19
        assert page.locator("img.heat").count() == 4
        assert page.evaluate(
            "[...document.querySelectorAll('main nav a')]"
            ".every(a => document.querySelector(a.hash))"
        )
        links = [link.get_attribute("href") for link in page.locator("header a").all()]
        assert links == ["quality.html", "index.html", "next-visit.html"]
        assert not re.search(r"\b(nan|None|inf)\b|[a-z]\.[A-Z]", text)
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == 400
        page.emulate_media(media="print")
        page.set_viewport_size({"width": 680, "height": 800})  # A4 less its margins
        assert page.evaluate("document.documentElement.scrollWidth") == 680
    assert FORMULA not in (path.parent / "tables/subgroups.csv").read_text()


def test_a_cohort_without_conversions_gives_reasons_and_no_figures(tmp_path):
    path = page_of(tmp_path, edit=lambda visits: visits[np.isinf(visits["t_plus"])])
    with open_page(path) as page:
        text = page.inner_text("body")
        assert page.locator(".card .value").all_inner_texts() == ["not estimable"] * 5
    assert "no eye is known to convert within 12 months" in text
    assert "Morph-SSL with matching cannot be compared with" in text
    assert not re.search(r"\b(nan|None|inf)\b", text)


def test_the_methods_follow_the_settings_that_trained_the_model(tmp_path):
    study = make_study(tmp_path, trained_on="clinical", data={"visits": "visits.csv"})
    ttc = {"head": "paper", "encoder": "scratch", "end_to_end": {"epochs": 7}}
    write_card(tmp_path, "clinical", split={"folds": 3}, crop={"bscans": 8}, ttc=ttc)
    run(study)
    with open_page(tmp_path / "reports/index.html") as page:
        methods, text = page.inner_text("#methods-text"), page.inner_text("body")
    for phrase in ("3-fold", "8 B-scans", "3,500 steps", "from random weights", "0.33 to 0.67"):
        assert phrase in methods
    assert "pretrained" not in methods
    assert not re.search(
        "[Ss]imulated|true hazard|Morph-SSL( with matching)? (beats|does not)", text
    )


def test_the_methods_tell_a_reused_encoders_scans_from_the_cohorts(tmp_path):
    study, file = make_study(tmp_path), tmp_path / "data/predictions/card.json"
    size = "By the criteria of Riley et al. (2019), 90 conversions are needed."
    reused = {"reused_encoder": True, "eyes_are": "clinical", "sample_size_text": size}
    file.write_text(json.dumps(json.loads(file.read_text()) | reused))
    run(study)
    methods = (tmp_path / "reports/methods.md").read_text(encoding="utf-8")
    for phrase in ("encoder was pretrained on simulated scans", size, "Stat Med 38:1276"):
        assert phrase in methods
    for phrase in ("The data were simulated", "in pretraining or for", "set aside for pretraining"):
        assert phrase not in methods
    page = (tmp_path / "reports/index.html").read_text(encoding="utf-8")
    assert "<b>Clinical data</b>" in page
    assert "<b>Simulated data.</b>" in page


def test_an_eye_without_saliency_shows_its_middle_bscan():
    volume = np.arange(5, dtype=np.uint8).reshape(1, 5, 1, 1)
    outcome = {"t_plus": [np.inf], "p_0m": [0.01], "forecast_12m": [0.02]}
    (example,) = examples({"volume": volume, "saliency": np.zeros(volume.shape), **outcome})
    assert example.overlaid.pixels.item() == 2
