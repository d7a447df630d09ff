"""`amdprog measure --report`."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from joblib import parallel_config
from PIL import Image

from amdprog.preprocessing import prepare as preparing
from amdprog.reporting.review import review
from amdprog.retina.signs import Finding, NeovascularSigns
from amdprog.scans.write import write_nrrd
from tests.predict.eyes import visit
from tests.reporting.browser import check_on_phone, open_page, sheets_of

HOSTILE = "<img src=x onerror=alert(1)>{{7*7}}"


@pytest.fixture
def report(amdprog):
    """Write the page for these scans by name. Gives its text without pictures, and the JSON."""

    def make(scans, *options):
        for name, scan in scans.items():
            write_nrrd(Path(f"Jane Doe/{name}.nrrd"), scan)
        named = [] if "--visits" in options else ["Jane Doe"]
        with parallel_config(backend="sequential"):
            outcome = amdprog("measure", *named, *options, "--json", "--report=review.html")
        page = Path("review.html").read_text(encoding="utf-8")
        return re.sub(r'data:[^"]+', "", page), json.loads(outcome.out)

    return make


def test_it_has_every_bscan_and_number_and_no_identifier(report, amdprog):
    page, (item,) = report({"MRN1": visit(1, 0, patient_id="MRN-4711")}, "--csv=table.csv")
    assert re.findall(r'data-number="(\d+)"', page) == [str(n) for n in range(1, 18)]
    assert f">{item['measurements']['thickness_centre_um']:.0f}</text>" in page
    assert f"<dd>{item['measurements']['drusen_volume_3mm_mm3']:.3f} mm³" in page
    assert "Simulated data" in page
    assert not re.search("MRN|Jane", page)
    amdprog("measure", "Jane Doe", "--csv=plain.csv")
    assert Path("table.csv").read_text() == Path("plain.csv").read_text()


def test_only_one_eyes_visits_are_joined_and_they_get_a_rate(report):
    page, items = report({"a": visit(1, 12), "b": visit(2, 4), "c": visit(1, 0)})
    _, followed, other = page.split('<section class="eye')
    assert re.findall(r'data-visit="\d">([^<]+)', followed) == ["15 Jan 2020", "9 Jan 2021"]
    assert followed.count("Change since 15 Jan 2020") == 1
    later, _, first = (item["measurements"]["drusen_volume_mm3"] for item in items)
    assert f'rate">{(later - first) * 365.25 / 360:+.3f}<' in followed
    assert "Change since" not in other
    assert "the vessels do not match" in other


def test_a_table_joins_failed_and_foreign_scans_which_are_shown_but_not_compared(report):
    scans = {
        name: visit(n, 0, date=None, eye="OD") for name, n in zip("abc", (1, 1, 2), strict=True)
    }
    scans["a"] = replace(scans["a"], pixels=0 * scans["a"].pixels)
    rows = [f"MRN7,OD,202{n}-01-01,Jane Doe/{name}.nrrd,see MRN8" for n, name in enumerate("abcd")]
    Path("visits.csv").write_text("\n".join(["patient,eye,date,scan,diagnosis", *rows]))
    page, _ = report(scans, "--visits", "visits.csv")
    _, blank, sound, foreign = page.split('<div class="visit"')
    assert "Failed the quality check" in blank
    assert "<text" not in blank
    assert "Not aligned" in foreign
    assert "Not aligned" not in sound
    assert "Change since" not in page
    assert "Row 5" in page.partition('id="refused"')[2]
    assert "have a remark on this row" in page
    assert not re.search("MRN|nrrd", page)


def test_a_large_batch_is_a_list_with_parts_and_leaves_none_behind(report, monkeypatch):
    monkeypatch.setattr(review, "_PAGE_BYTES", 1)
    page, _ = report({"a": visit(1, 0), "b": visit(2, 0), "c": visit(1, 6)})
    assert 'class="bscan"' not in page
    links = re.findall(r'href="(review_files/[^#]+)#([^"]+)', page)
    parts = [Path(file).read_text(encoding="utf-8") for file, _ in links]
    assert [part.count('class="bscan"') for part in parts] == [34, 17]
    assert all(f'id="{eye}"' in part for part, (_, eye) in zip(parts, links, strict=True))
    assert all('href="../review.html"' in part for part in parts)
    monkeypatch.setattr(review, "_PAGE_BYTES", 10**9)
    assert report({})[0].count('class="bscan"') == 51
    assert not list(Path().glob("review_files/*.html"))


def test_each_of_a_folders_unrelated_bscans_gets_a_row(report, amdprog):
    Path("Jane Doe").mkdir()
    for name, n in (("1", 1), ("2", 2), ("4", 3), ("other", 4)):
        Image.fromarray(np.asarray(visit(n, 0).pixels[8, :, n:])).save(f"Jane Doe/{name}.png")
    page, items = report({}, "--spacing", "10,44", "--ids")
    assert [Path(item["scan"]).stem for item in items] == ["1", "2", "4", "other"]
    assert page.count('class="bscan"') == 4
    assert "Failed" not in page
    for item in items:
        assert f"<dd>{item['bscan_measurements']['bscan_thickness_um']:.0f} µm" in page
    printed = amdprog("measure", "Jane Doe/1.png", "--spacing", "10,44").out
    assert "Mean thickness" in printed
    assert "not a volume" not in printed
    assert "only two numbers" in amdprog("measure", "Jane Doe", "--spacing", "10,44,250").err


def test_the_flag_says_what_it_saw_and_leads_there(report, monkeypatch):
    seen = Finding("cysts", (3,)), Finding("subretinal fluid", (4, 5, 6))
    signs = NeovascularSigns(0.9, True, (3, 4, 5, 6), seen)
    monkeypatch.setattr(preparing, "find_signs", lambda *_: signs)
    page, _ = report({"a": visit(1, 0)})
    assert signs.describe() in page
    buttons = re.findall(r'data-bscan="(\d+)">Show the ([^<]+)', page)
    assert buttons == [("3", "cysts"), ("5", "subretinal fluid")]
    assert re.findall(r'data-number="(\d+)".*<b class="signs"', page) == list("3456")


def test_a_scan_that_cannot_be_drawn_keeps_its_numbers(report, monkeypatch):
    monkeypatch.setattr(review.View, "of", None)
    page, (item,) = report({"a": visit(1, 0)})
    assert "Not shown: 1 scan" in page
    assert item["measurements"]["thickness_centre_um"] > 200


def test_risk_without_a_model_points_to_measure(amdprog):
    write_nrrd(Path("a.nrrd"), visit(1, 0))
    assert "amdprog measure" in amdprog("risk", "a.nrrd").err


@pytest.mark.slow
def test_a_grader_works_through_it_in_a_browser(report, tmp_path):
    scans = {HOSTILE: visit(1, 8, scanner=HOSTILE), "b": visit(1, 0), "c": visit(2, 0)}
    report(scans, "--ids")
    with open_page(tmp_path / "review.html") as page:
        viewer, other = page.locator(".viewer").all()
        shown, slider = viewer.locator(".bscan:visible"), viewer.locator("[type=range]:visible")
        assert f"{HOSTILE}.nrrd · {HOSTILE}" in viewer.inner_text()

        def number():
            assert (
                shown.get_attribute("data-number") == viewer.locator("output:visible").inner_text()
            )
            return int(shown.get_attribute("data-number"))

        slider.fill("0")
        assert number() == 1
        for key, expected in (
            ("End", 17),
            ("ArrowRight", 17),
            ("ArrowDown", 16),
            ("ArrowLeft", 15),
        ):
            page.keyboard.press(key)
            assert number() == expected
        viewer.locator(".frame:visible").hover()
        top = page.evaluate("scrollY")
        page.mouse.wheel(0, -100)
        viewer.locator("[data-number='14']:visible").wait_for()
        assert page.evaluate("scrollY") == top

        front = viewer.locator(".map svg:visible").first
        side = front.bounding_box()["width"]
        front.click(position={"x": side / 2, "y": 0.8 * side})
        assert 2 <= (chosen := number()) <= 5
        swipe = {"pointerType": "touch", "buttons": 1, "clientY": 0}
        front.dispatch_event("pointermove", swipe)
        assert number() == chosen
        heights = []
        for date in ("11 Sep 2020", "15 Jan 2020"):
            assert viewer.locator("[aria-pressed=true]").inner_text() == date
            assert page.inner_text(".courses th.current") == date
            heights.append(float(front.locator(".spot").get_attribute("cy")))
            page.keyboard.press("v")
        assert heights[0] == pytest.approx(heights[1], abs=0.15)
        assert number() == chosen

        assert shown.locator(".ILM").is_visible()
        page.keyboard.press("l")
        assert not shown.locator(".ILM").is_visible()
        assert not other.get_by_label("Layers").is_checked()
        drusen = viewer.locator(".visit:visible .bscan:has(.lesions path)").first
        slider.fill(str(int(drusen.get_attribute("data-number")) - 1))
        assert shown.locator(".lesions path").first.is_visible()
        other.get_by_label("Lesions").uncheck()
        assert not shown.locator(".lesions path").first.is_visible()

        assert all("Simulated data" in sheet for sheet in sheets_of(page.pdf()))
        check_on_phone(page)
