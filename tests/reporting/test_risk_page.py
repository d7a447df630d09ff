import json
import re
from base64 import b64decode
from dataclasses import replace
from html import unescape
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
from PIL import Image
from pypdf import PdfReader
from scipy.ndimage import center_of_mass

from amdprog import risk as score
from amdprog.cli.risk_text import print_risks
from amdprog.conversion import explanation
from amdprog.conversion.description import input_labels
from amdprog.conversion.model import Model
from amdprog.evaluation.risks import risk_group
from amdprog.params import GROUPS
from amdprog.predict.results import SIMULATED_NOTICE, percent
from amdprog.preprocessing import prepare as preparing
from amdprog.preprocessing.named_scan import NamedScan
from amdprog.reporting.risk import charts, gallery
from amdprog.reporting.risk.page import patient_page_name
from amdprog.reporting.risk.ranking import beside
from amdprog.reporting.viewer import View
from amdprog.retina.signs import NeovascularSigns
from amdprog.scans.write import write_nrrd
from amdprog.tables import read_table
from tests.predict.eyes import visit
from tests.reporting.browser import check_on_phone, open_page, print_in_firefox, sheets_of

HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.fixture
def report(amdprog, smoke_study, tmp_path):
    """Write the page for these scans by name. Gives its text and the JSON."""

    def make(scans, *more, flag_from=1.0):
        model = Model.load(smoke_study / "models/model.safetensors")
        for fold in model.answering:
            fold.converted_threshold.fill_(flag_from)
        model.save(tmp_path / "model")
        for name, scan in scans.items():
            write_nrrd(tmp_path / "Jane Doe" / f"{name}.nrrd", scan)
        named = [] if "--visits" in more else ["Jane Doe"]
        outcome = amdprog("risk", *named, *more, "--model=model", "--json", "--report=eye.html")
        return (tmp_path / "eye.html").read_text(), json.loads(outcome.out)

    return make


def text_of(page):
    return unescape(re.sub(r"<[^>]*>", "", page[page.index("<body>") : page.index("<footer>")]))


def decoded(uri):
    return np.asarray(Image.open(BytesIO(b64decode(uri.partition(",")[2]))).convert("RGBA"))


def test_the_page_has_the_numbers_and_no_identifier(report):
    page, (item,) = report({"a": visit(1, 0, patient_id="MRN-4711")})
    cards = re.findall(r'By month (\d+)<span class="value">(.*?)<', page)
    assert cards == [(month, percent(p)) for month, p in item["probability"].items()]
    assert f"{item['measurements']['drusen_volume_mm3']:.3f} mm³" in page
    assert "research use only" in page
    assert "12-month AUC" in page
    for absent in (
        "MRN-4711",
        "Jane Doe",
        "a.nrrd",
        "folds:",
        "may already have converted",
        "Trend:",
    ):
        assert absent not in page
    assert page.index('class="cards"') < page.index('id="performance"')
    assert not re.search(r"\b[a-z]+_[a-z]+\b", text_of(page))


def test_the_notice_comes_first_and_then_a_conversion(report):
    page, _ = report({"a": visit(1, 0)}, flag_from=0.0)
    said = SIMULATED_NOTICE, "may already have converted", "<h1>"
    assert sorted(said, key=page.index) == list(said)


def test_only_one_eyes_visits_make_a_trend_and_each_is_encoded_once(report, monkeypatch):
    calls, encode = [], Model.encode
    monkeypatch.setattr(Model, "encode", lambda *given: calls.append(1) or encode(*given))
    page, _ = report({"a": visit(1, 8), "b": visit(2, 4), "c": visit(1, 0)}, "--ids")
    second, first = sorted(page.split('<section class="eye"')[1:], key=len)
    assert len(calls) == 3
    assert re.findall(r"\w\.nrrd", first)[:3] == ["a.nrrd", "c.nrrd", "a.nrrd"]
    assert "Trend:" in first
    assert "b.nrrd" not in first
    assert "Trend:" not in second
    assert "Kept apart from the other scans: the vessels do not match" in second


def test_a_big_batch_ranks_eyes_by_their_latest_scan_and_keeps_their_trends(report, monkeypatch):
    monkeypatch.setattr(gallery, "MAX_SHOWN", 2)
    monkeypatch.setattr(gallery, "_BSCANS_A_PAGE", 10)
    visits = (1, 0), (1, 8), (2, 0), (2, 4), (3, 0), (3, 8)
    page, items = report({f"s{n}-{month}": visit(n, month) for n, month in visits}, "--ids")
    ranked = sorted(
        items[1::2],
        key=lambda item: (-GROUPS.index(item["risk_group"]), -item["probability"]["18"]),
    )
    names = [item["scan"][-9:] for item in ranked]
    top, *sections = page.split('<section class="eye"')
    assert re.findall(r"s\d-\d\.nrrd", top.split("<details>")[0]) == names
    assert top.index('id="all"') < top.index('id="groups"') < top.index('id="performance"')
    assert [re.search(r"s\d-\d\.nrrd", section)[0] for section in sections] == names[:2]
    assert all("Trend:" in section for section in sections)
    assert 2 < page.count('class="bscan"') <= 10


def listed(**rows):
    """Write a table of (patient, date) by scan name. Gives the options that name it."""
    lines = [f"{who},OD,{date},Jane Doe/{name}.nrrd" for name, (who, date) in rows.items()]
    Path("visits.csv").write_text("\n".join(["patient,eye,date,scan", *lines]))
    return "--visits", "visits.csv"


def undated(*numbers):
    return {f"MRN{n}": visit(n, 0, date=None, eye="OD") for n in numbers}


def test_a_table_says_who_is_who_and_its_ids_are_shown_only_on_request(report):
    options = listed(
        MRN1=("MRN-A", "2021-06-01"), MRN2=("MRN-A", "2021-01-01"), MRN9=("MRN-A", "2022-02-02")
    )
    page, _ = report(undated(1, 2), *options)
    assert page.count('<section class="eye"') == 1
    assert "Right eye (OD), 1 Jun 2021" in page
    assert "Trend:" in page
    assert "A scan of 2 Feb 2022 got no number" in page
    assert "MRN" not in re.sub(r"data:[^\"]+", "", page)
    assert "<b>MRN-A</b>" in report({}, *options, "--ids")[0]


def test_given_dates_make_a_trend(report):
    scans = {name: visit(1, month, date=None) for name, month in (("a", 8), ("b", 0))}
    assert "it has no date" in report(scans)[0]
    page, items = report({}, "--dates", "2024-09-01,2024-01-01")
    assert [item["date"] for item in items] == ["2024-09-01", "2024-01-01"]
    assert "Trend:" in page


def test_each_patient_has_a_page_that_prints_with_their_id_on_every_sheet(report, tmp_path):
    options = listed(
        MRN1=("../A/7", "2021-06-01"), MRN2=("../A/7", "2021-01-01"), MRN3=("B-8", "2021-01-01")
    )
    report(undated(1, 2, 3), *options, "--patient-pages", "pages")
    plain, odd = sorted((tmp_path / "pages").glob("*.html"))
    assert plain.name == "patient-B-8.html"
    assert "A/7" not in re.sub(r"data:[^\"]+", "", plain.read_text())
    with open_page(odd) as page:
        assert not page.locator("details").count()
        sheets = sheets_of(page.pdf())
    assert all("../A/7" in sheet and "simulated eyes" in sheet for sheet in sheets)
    assert "1 Jan 2021" in " ".join(sheets)


@pytest.mark.release
def test_firefox_too_prints_the_id_on_every_sheet(report, tmp_path):
    options = listed(MRN1=("A-7", "2021-06-01"), MRN2=("A-7", "2021-01-01"))
    report(undated(1, 2), *options, "--patient-pages", "pages")
    (pdf,) = print_in_firefox([tmp_path / "pages/patient-A-7.html"], tmp_path / "profile")
    assert len(sheets := sheets_of(pdf)) > 1
    assert all("Patient A-7" in sheet and "simulated eyes" in sheet for sheet in sheets)


def test_no_two_patients_share_a_file_name():
    patients = ["A/1", "A_1", "A-1", "a-1", "CON", "..", "é", "É", "9" * 300, "9" * 301]
    names = [patient_page_name(patient) for patient in patients]
    assert len({name.lower() for name in names}) == len(patients)
    assert all(re.fullmatch(r"patient-[\w.-]{1,80}", name, re.ASCII) for name in names)


def test_an_eye_with_signs_leads_the_page_and_its_bscans_are_marked(report, monkeypatch):
    def find_signs(scan, _):
        return NeovascularSigns(0.9, True, (3, 4)) if scan.scanner == "wet" else dry

    dry = NeovascularSigns(0.1, False, ())
    monkeypatch.setattr(preparing, "find_signs", find_signs)
    for wet in "ab":
        scans = {n: visit(ord(n), 0, scanner="wet" if n == wet else None) for n in "ab"}
        page, _ = report(scans, "--ids")
        first = page.split('<section class="eye"')[1]
        assert f"{wet}.nrrd" in first
        assert "B-scans 3–4" in first
        assert not re.search(r'Already converted<span class="value">(&lt;|[1-4]?\d%)', first)
        slices = re.findall(r'data-number="(\d+)"(.*)', first)
        assert [number for number, rest in slices if 'class="signs"' in rest] == ["3", "4"]


def test_a_scan_that_cannot_be_drawn_keeps_its_numbers(report, monkeypatch):
    monkeypatch.setattr(View, "of", None)
    page, (item,) = report({"a": visit(1, 0)})
    assert "No picture could be made" in page
    assert percent(item["probability"]["18"]) in text_of(page)


def test_a_page_is_written_when_every_scan_is_refused(report):
    good = visit(1, 0)
    page, _ = report({"small": replace(good, pixels=good.pixels[5:12])})
    assert "The field is too small" in page
    assert 'class="card"' not in page


@pytest.mark.parametrize(
    ("method", "pooled"), [("interval", False), ("barlow", True), ("x3d", True)]
)
def test_the_caption_says_when_saliency_knows_only_bscans(report, monkeypatch, method, pooled):
    gather = gallery.Gallery.write_page

    def gather_as_method(kept, *arguments):
        model = kept.model
        model.card = model.card.model_copy(update={"method": method})
        kept.input_labels = input_labels(model.card)
        return gather(kept, *arguments)

    monkeypatch.setattr(gallery.Gallery, "write_page", gather_as_method)
    page, _ = report({"a": visit(1, 0)})
    assert ("cannot say where in a B-scan" in page) == pooled
    assert "Morph-SSL" not in page


def test_a_bad_name_for_the_page_is_refused_before_any_work(amdprog):
    assert "ends in .html" in amdprog("risk", "a.vol", "--report", "a.vol").err


@pytest.mark.parametrize("vertical", [False, True])
def test_saliency_is_drawn_where_it_lies(report, monkeypatch, vertical):
    in_crop, views, of = np.zeros((12, 12, 12)), [], View.of
    # 875 µm superior of the fovea, 1125 µm to its left, and 55 µm above BM.
    in_crop[9, 7:9, 1] = 1
    monkeypatch.setattr(explanation, "heat_map", lambda *_: in_crop)
    monkeypatch.setattr(View, "of", lambda *a, **k: views.append(of(*a, **k)) or views[0])
    scan, read = visit(1, 0), NamedScan.read
    turn = {"vertical": vertical, "bscans_reversed": True}
    monkeypatch.setattr(NamedScan, "read", lambda named: replace(read(named), **turn))
    report({"a": scan})
    (view,) = views
    front = decoded(view.maps[0].heat)[..., 3].astype(float)
    across, along = (np.array(center_of_mass(front)) + 0.5) / front.shape
    assert (view.field @ [along, across, 1])[:2] == pytest.approx([-1.125, -0.875], abs=0.13)
    shown = view.bscans[view.start]
    assert shown.across == pytest.approx(across, abs=0.6 / 17)
    row, ascan = center_of_mass(decoded(shown.heat)[..., 3].astype(float))
    assert ascan == pytest.approx(96 * along - 0.5, abs=1)
    # Beside the spot, the brightest band of the picture under it is the RPE, just above BM.
    rpe = decoded(shown.image)[:, round(ascan) - 2 : round(ascan) + 3, 0].mean(1).argmax()
    assert abs(row - rpe) < 6


@pytest.mark.parametrize("top", [0.05, 0.9])
def test_every_eyes_risk_is_drawn_on_one_scale(monkeypatch, top):
    monkeypatch.setattr(charts, "as_svg", lambda figure: figure.axes[0])
    curve = np.linspace(0.01, top, 19)
    axes = charts.risk_curve(curve, [(p - 0.01, p + 0.01) for p in curve])
    assert axes.get_ylim() == (0, 1)
    assert axes.lines[0].get_xydata().tolist() == [[month, p] for month, p in enumerate(curve)]


@pytest.mark.slow
def test_the_viewer_works_in_a_browser_and_text_stays_text(report, tmp_path):
    scans = {HOSTILE: visit(1, 8, scanner=HOSTILE), "b": visit(1, 0), "c": visit(2, 0)}
    report(scans, f"Jane Doe/{HOSTILE}.vol", "--ids")
    with open_page(tmp_path / "eye.html") as page:
        assert f"{HOSTILE}.nrrd · {HOSTILE}" in page.inner_text(".eye:has(.trend) h2")
        assert f"{HOSTILE}.vol" in page.inner_text(".refusals")
        assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
        viewer = page.locator(".eye:has(.trend) .viewer").first
        shown = viewer.locator(".bscan:visible")
        assert shown.locator(".saliency").is_visible()
        viewer.get_by_label("Saliency").uncheck()
        assert not shown.locator(".saliency").is_visible()

        assert not page.is_visible(".earlier")
        page.locator(".visits tr", has_text="b.nrrd").get_by_role("link").click()
        page.wait_for_selector(".earlier", timeout=5000)

        drusen = page.locator(".overview tbody td:last-child")
        for descending in (True, False):
            page.locator(".overview").get_by_role("button", name="Drusen").click()
            assert drusen.all_inner_texts() == sorted(drusen.all_inner_texts(), reverse=descending)

        check_on_phone(page)
        last_chance = page.locator(".overview th", has_text="By 18").bounding_box()
        assert last_chance["x"] + last_chance["width"] <= 390
        assert drusen.first.is_visible()

        page.emulate_media(color_scheme="dark")
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(23, 23, 23)"
        assert shown.locator("img").first.evaluate("i => getComputedStyle(i).filter") == "none"


def test_every_printed_sheet_has_the_banner(report, tmp_path):
    report({f"s{n}": visit(n, 0) for n in range(3)})
    with open_page(tmp_path / "eye.html") as page:
        sheets = PdfReader(BytesIO(page.pdf())).pages
    assert len(sheets) >= 3
    for sheet in sheets:
        text = " ".join(sheet.extract_text().split())
        assert "trained on simulated eyes" in text
        assert not sheet.images or re.search(r"eye \(O[DS]\), \d+ \w+ 20", text)


def test_a_refusal_names_no_file_but_its_own_and_that_only_on_request(report, tmp_path):
    name = "Testerfield_Wilma_19400201"
    (folder := tmp_path / "Jane Doe").mkdir()
    with ZipFile(folder / f"{name}.zip", "w") as archive:
        archive.writestr("Inner_4473.vol", b"HSF-OCT-103" + bytes(100))
    (folder / f"{name}.txt").write_text("A letter")
    Path("visits.csv").write_text(f"patient,eye,date,scan\n4473,OD,2019-01-02,Jane Doe/{name}.zip")
    for options, place in (((), "Scan 1"), (("--visits", "visits.csv"), "Row 2")):
        text = text_of(report({}, *options)[0])
        assert place in text
        assert not re.search("Testerfield|Wilma|1940|4473|Jane", text)
        text = text_of(report({}, *options, "--ids")[0])
        assert f"{place} · {name}.zip" in text
        assert "Inner" not in text


def test_converted_eyes_and_the_dead_are_set_apart_and_not_ranked(report, amdprog):
    Path("visits.csv").write_text(
        "patient,eye,date,scan,diagnosis,death_date\n"
        "DRY,OD,2021-01-01,Jane Doe/MRN1.nrrd,iAMD,\n"
        "WET,OD,2020-01-01,Jane Doe/MRN2.nrrd,iAMD,\n"
        "WET,OD,2021-01-01,Jane Doe/MRN3.nrrd,nAMD,\n"
        "LATER,OD,2021-01-01,Jane Doe/MRN4.nrrd,iAMD,\n"
        "LATER,OD,2022-01-01,,nAMD,\n"
        "DEAD,OD,2021-01-01,Jane Doe/MRN5.nrrd,iAMD,2021-05-05\n"
    )
    options = "--visits", "visits.csv"
    page, _ = report(undated(1, 2, 3, 4, 5), *options, "--ids", flag_from=0.0)
    top, *sections = page.split('<section class="eye"')
    ranking, apart = (set(re.findall("<b>([A-Z]+)</b>", part)) for part in top.split('id="apart"'))
    assert (ranking, apart) == ({"DRY"}, {"WET", "LATER", "DEAD"})
    assert "An eye may already have converted" in top
    latest = next(part for part in sections if "<b>WET</b>" in part).split("Trend:")[0]
    assert "By month" not in latest
    assert "The chance by month" not in latest

    printed = amdprog("risk", *options, "--model=model").out
    assert "%" not in next(line for line in printed.splitlines() if "WET OD 2021" in line)
    assert "5 scans: 4 may have converted, 1 converted." in printed
    assert "has died" in printed


def test_training_scans_are_marked(report, smoke_study):
    card = Model.load(smoke_study / "models/model.safetensors").card
    trained = read_table(smoke_study / "data/predictions/model.csv").iloc[0]
    scan = f"{trained['patient']}-{trained['eye']}-{trained['date']:%Y-%m-%d}.nrrd"
    page, items = report({"new": visit(1, 0)}, smoke_study / "data/simulated/scans" / scan)
    assert [item["seen_in_training"] for item in items] == [False, True]
    assert page.count("(trained on)") == page.count("was trained on this scan, so it is") == 1
    assert card.describe_for([items[0]["inputs"]]) in text_of(page)


def test_the_missing_covariates_are_named(amdprog):
    write_nrrd(Path("a.nrrd"), visit(1, 0))
    write_nrrd(Path("b.nrrd"), visit(2, 0))
    model = Path(__file__).parents[1] / "predict/released/format-3.safetensors"
    amdprog("risk", "a.nrrd", "b.nrrd", "--model", model, "--report=eye.html")
    assert "missing for one scan or more: age; smoking." in text_of(Path("eye.html").read_text())


def test_the_worklist_links_to_patients_pages_only_with_ids_and_spares_an_edited_one(
    report, amdprog
):
    options = *listed(MRN1=("A-1", "2021-06-01"), MRN2=("B-8", "2021-01-01")), "--patient-pages=a b"
    assert "A-1" not in re.sub(r"data:[^\"]+", "", report(undated(1, 2), *options)[0])
    page, _ = report({}, *options, "--ids")
    assert 'href="a%20b/patient-A-1.html"' in page
    assert page.count('href="#all"') == 2
    Path("a b/patient-B-8.html").write_text(edited := "Made by amdprog, and edited")
    assert "would be lost" in amdprog("risk", *options, "--model=model").err
    assert Path("a b/patient-B-8.html").read_text() == edited


@pytest.mark.parametrize("seed", range(3))
def test_a_rounded_number_stays_on_its_side_of_every_cut_off(seed):
    rng = np.random.default_rng(seed)
    cuts = rng.random(2).round(2).tolist()
    for value in (cuts[0] + rng.normal(size=200) * 10 ** rng.uniform(-6, -1, 200)).tolist():
        shown = float(beside(value, cuts))
        assert abs(shown - value) <= 0.005
        assert [shown > cut for cut in cuts] == [value > cut for cut in cuts]


def test_a_big_batch_prints_the_most_urgent_and_a_summary(smoke_study, capsys):
    file = smoke_study / "models/model.safetensors"
    (one,) = score(visit(1, 0), model=file)
    scores = np.random.default_rng(0).permutation(np.linspace(0.001, 0.2511, 542)).tolist()
    card = Model.load(file).card.model_copy(update={"group_cuts": (0.1, 0.25)})
    risks = [
        replace(
            one,
            scan=f"s{n}.vol",
            risk_score=p,
            risk_group=str(risk_group(p, card.group_cuts)),
            curve=(0, p),
        )
        for n, p in enumerate(scores)
    ]
    print_risks(risks, card)
    printed = capsys.readouterr().out
    assert len(printed.splitlines()) < 70
    assert re.findall(r"s(\d+)\.vol", printed) == [str(n) for n in np.argsort(scores)[::-1][:20]]
    assert re.search(r"0\.251 +high", printed)
    assert "542 scans: 3 high, 324 moderate, 215 low." in printed
