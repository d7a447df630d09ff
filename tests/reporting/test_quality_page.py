"""The quality page, with faults planted in simulated scans."""

import re
from dataclasses import replace

import numpy as np
import pytest

from amdprog.params import CropParams
from amdprog.reporting.pages import STUDY_PAGES
from amdprog.reporting.quality import draw_scan
from amdprog.retina.analysis import analyse
from amdprog.retina.registration import MIN_SCORE
from amdprog.study import REGISTERED
from amdprog.tables import read_table
from tests.reporting.browser import check_on_phone, open_page
from tests.retina.phantoms import simulated_scan
from tests.stages import clinic
from tests.studies import run, set_params, stages_run


def blink(pixels):
    pixels[5:9] = 0


def freeze(pixels):
    pixels[5:9] = pixels[5]


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("plant", [blink, freeze])
def test_the_bscans_at_fault_come_first_between_their_neighbours(plant, backwards):
    scan = simulated_scan()
    plant(pixels := scan.pixels.copy())
    retina = analyse(replace(scan, pixels=pixels, bscans_reversed=backwards))
    assert not retina.quality.passed
    drawn = draw_scan(retina, CropParams(), None)
    numbers = (8, 9, 12, 13) if backwards else (5, 6, 9, 10)
    labels = "Neighbour", "Suspect", "Suspect", "Neighbour"
    assert drawn.suspects[0] == dict(zip(numbers, labels, strict=True))
    images = [drawn.view.bscans[number - 1].image for number in numbers]
    assert images[0] != images[1] == images[2] != images[3]
    assert "suspect" in drawn.view.bscans[drawn.view.start].marks


def test_a_sound_scan_has_no_suspect_and_a_blank_one_is_still_drawn():
    scan = simulated_scan()
    for pixels in (scan.pixels, np.zeros_like(scan.pixels)):
        drawn = draw_scan(analyse(replace(scan, pixels=pixels)), CropParams(), None)
        assert not drawn.suspects
        assert set(drawn.samples) <= {bscan.number for bscan in drawn.view.bscans}


@pytest.mark.slow
def test_a_grader_judges_a_planted_fault_and_excludes_a_scan_by_its_hash(tmp_path):
    clinic.write_clinic(source := tmp_path / "clinic")
    lit = ~np.isin(np.arange(17), range(5, 9))[:, None, None]
    clinic.change_scan(clinic.study_at(source), "G0-1.nrrd", lambda pixels: pixels * lit)
    run(tmp_path, "amdprog", "init", "study", "--profile=smoke", "--visits", source / "visits.csv")
    set_params(study := tmp_path / "study", {"split.min_pretrain_patients": 3})
    run(study, "dvc", "repro", "register")
    with open_page(study / "reports/quality.html") as page:
        failed, later = page.locator("#row-9"), page.locator("#row-3")
        assert "B-scans 6–9" in failed.inner_text()
        failed.get_by_role("button", name="Neighbour: B-scan 5").get_by_role("img").first.click()
        assert failed.locator("output").inner_text() == "5"
        assert f"at least {MIN_SCORE} is needed" in later.inner_text()
        assert "The reference visit is row 2, 2020-01-15." in later.inner_text()
        assert not re.search(r"\b[UG]\d\b|nrrd", page.inner_text("body"))
        check_on_phone(page)
        (study / "exclusions.txt").write_text(later.locator(".hash").inner_text())
        links = [link.get_attribute("href") for link in page.locator("nav a").all()]
    assert links == list(STUDY_PAGES)
    assert all((study / "reports" / link).exists() for link in links)
    assert "dvc repro evaluate<" in (study / "reports/index.html").read_text()

    assert stages_run(run(study, "dvc", "repro", "register")) == ["preprocess", "register"]
    registered = read_table(study / REGISTERED / "visits.csv").query("patient == 'U0'")
    assert registered["date"].astype(str).tolist() == ["2020-01-15"]
    with open_page(study / "reports/quality.html") as page:
        assert not page.locator("#row-3").count()
        assert page.locator("tr", has_text="excluded").locator("td").first.inner_text() == "3"
