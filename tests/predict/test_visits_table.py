"""What a visits table changes in a scan's result."""

import csv
import json
import os
import sys
import zipfile
from pathlib import Path

import pytest

import amdprog as package
from amdprog.conversion.card import Performance
from amdprog.conversion.model import Model
from amdprog.predict.results import times
from amdprog.scans.read import content_hash
from amdprog.scans.write import write_nrrd
from tests.predict.eyes import visit
from tests.preprocessing import spies

# It has learnt age, of about 65 to 95, and smoking.
MODEL = Path(__file__).parent / "released/format-3.safetensors"
segmented = spies.segmented


@pytest.fixture(autouse=True)
def scans(amdprog):
    """Three visits of one eye, with no dates in their headers."""
    for number, name in enumerate("abc"):
        write_nrrd(Path(f"{name}.nrrd"), visit(1, 4 * number, date=None, eye="OD"))


def table(columns, *rows):
    Path("visits.csv").write_text("\n".join([f"patient,eye,date,scan,{columns}", *rows]))
    return "visits.csv"


def risks(columns, *rows, model=MODEL, **options):
    return package.risk(visits=table(columns, *rows), model=model, **options)


def changed_model(**changes):
    model = Model.load(MODEL)
    model.card = model.card.model_copy(update=changes)
    model.save(Path("changed.safetensors"))
    return "changed.safetensors"


@pytest.mark.parametrize(
    ("columns", "rows"),
    [
        ("diagnosis", ["1,OD,2020-01-02,a.nrrd,nAMD"]),
        ("diagnosis", ["1,OD,2020-01-02,a.nrrd,", "1,OD,2019-03-01,,nAMD"]),
        ("conversion_date", ["1,OD,2020-01-02,a.nrrd,2019-03-01"]),
        ("diagnosis,first_injection", ["1,OD,2020-01-02,a.nrrd,nAMD,2019-03-01"]),
    ],
)
def test_a_converted_eye_gets_no_chances_in_any_output(amdprog, columns, rows):
    command = "risk", "--visits", table(columns, *rows), "--model", MODEL
    outcome = amdprog(*command, "--json", "--csv", "risks.csv")
    (item,), (result,) = json.loads(outcome.out), risks(columns, *rows)
    (row,) = csv.DictReader(Path("risks.csv").read_text().splitlines())
    assert not outcome.failed
    assert item["risk_group"] == row["risk_group"] == result.risk_group == "converted"
    assert item["probability"] == dict.fromkeys(["6", "12", "18"])
    assert (item["already_converted"], item["risk_score"], item["curve"]) == (None, None, [])
    chances = [name for name in row if name.startswith(("p_", "forecast_", "already", "risk_s"))]
    assert [row[name] for name in chances] == [""] * 8
    assert package.to_frame([result])[chances].isna().all(axis=None)
    assert "shows neovascular AMD in this eye" in row["notice"]
    assert 250 < item["measurements"]["retinal_thickness_um"] < 400


def test_a_later_conversion_or_death_changes_no_number():
    (alone,) = risks("diagnosis", "1,OD,2020-01-02,a.nrrd,iAMD")
    before, after = risks(
        "diagnosis,death_date",
        "1,OD,2020-01-02,a.nrrd,iAMD,",
        "1,OD,2020-07-02,b.nrrd,nAMD,2021-01-01",
    )
    assert (before.curve, before.risk_group) == (alone.curve, alone.risk_group)
    assert (alone.died, before.died, after.died, after.converted) == (False, True, True, True)
    assert "has died" in before.notice


def test_a_converted_eye_is_known_as_such_when_its_scan_fails():
    (refusal,) = risks("diagnosis", "1,OD,2020-01-02,lost.vol,nAMD")
    assert "no such file" in refusal.error
    assert refusal.to_json()["risk_group"] == "converted"


def test_a_problem_in_the_table_costs_only_its_patients_risk(amdprog):
    rows = "1,OD,2020-01-02,a.nrrd,wet?", "2,OD,2020-01-02,b.nrrd,iAMD"
    doubted, sound = risks("diagnosis", *rows)
    assert "row 2: " in doubted.error
    assert "wet?" not in doubted.cause
    assert sound.probability[12] > 0
    measured = package.measure(visits="visits.csv")
    assert [bool(one.notice) for one in measured] == [True, False]
    assert measured[0].measurements.retinal_thickness_um > 250
    assert "wet?" in amdprog("embed", "--visits=visits.csv", "--model", MODEL, "--out=f.csv").err


def test_a_covariate_far_from_training_gets_no_number_unless_forced():
    rows = "1,OD,2020-01-02,a.nrrd,75,0", "2,OD,2020-01-02,b.nrrd,75,40"
    usual, odd = risks("age,smoking", *rows)
    assert (usual.missing_covariates, usual.inputs[-2:]) == ((), ("age", "smoking"))
    assert "its smoking is 40" in odd.error
    assert "its smoking is 40" in risks("age,smoking", *rows, force=True)[1].doubts[0]


def test_a_missing_covariate_is_named_and_the_doubts_are_those_without_it():
    model = changed_model(table_performance=Performance(auc_12m=0.9, low=0.8, high=0.95))
    row = "1,OD,2020-01-02,a.nrrd,75,0"
    (whole,), (misnamed,) = (risks(f"age,{name}", row, model=model) for name in ("smoking", "sm"))
    assert misnamed.missing_covariates == ("smoking",)
    assert "the table does not give: smoking" in misnamed.notice
    assert "better than chance" in misnamed.doubts[0]
    assert "better than chance" not in " ".join(whole.doubts)


def test_a_training_scan_is_marked_under_any_name():
    provenance = Model.load(MODEL).card.provenance
    seen = provenance.model_copy(update={"scans": [content_hash(Path("a.nrrd"))]})
    Path("a.nrrd").rename("copy.nrrd")
    copy, other = package.risk("copy.nrrd", "b.nrrd", model=changed_model(provenance=seen))
    assert (copy.seen_in_training, other.seen_in_training) == (True, False)
    assert "trained on this scan" in copy.notice


def test_rows_keep_their_order_and_only_earlier_visits_of_the_eye_count():
    rows = ["1,OD,2020-09-02,c.nrrd,", "2,OD,2020-05-02,b.nrrd,", "1,OD,2020-01-02,a.nrrd,"]
    results = risks("age", *rows)
    assert [Path(result.scan).stem for result in results] == ["c", "b", "a"]
    assert ["change" in result.inputs for result in results] == [True, False, False]
    assert [r.curve for r in risks("age", *rows[::-1])] == [r.curve for r in results[::-1]]


@pytest.mark.parametrize("pages", [[], ["--report", "eyes.html", "--patient-pages", "pages"]])
def test_each_scan_is_segmented_once(amdprog, segmented, pages):
    """With more scans than a page keeps pictures of."""
    rows, scan = [], visit(1, 0, date=None, eye="OD")
    for number in range(32 if pages else 3):
        write_nrrd(Path(f"{number}.nrrd"), scan)
        rows.append(
            f"{number % 2},OD,{1995 + number // 4}-{1 + 3 * (number % 4):02}-02,{number}.nrrd,"
        )
    assert not amdprog("risk", "--visits", table("age", *rows), "--model", MODEL, *pages).failed
    assert len(segmented) == len(rows)
    if pages:
        assert "data:image" in Path("eyes.html").read_text()


def test_a_studys_settings_hold_for_its_own_table_in_python_too():
    Path("visits.csv").write_text("MRN,side,date,scan\n007,OD,2020-01-02,a.nrrd\n")
    settings = {"data": {"visits": "visits.csv"}, "table": {"columns": {"patient": "MRN"}}}
    Path("params.yaml").write_text(json.dumps(settings))
    (result,) = package.measure(visits="visits.csv", table={"columns": {"eye": "side"}})
    assert (result.patient, result.eye) == ("007", "OD")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such name")
@pytest.mark.parametrize("command", [["measure"], ["risk", "--model", MODEL]])
def test_an_odd_name_gets_its_row_and_a_zips_other_files_are_named(amdprog, segmented, command):
    Path("a.nrrd").rename(os.fsdecode("Männ.nrrd".encode("latin-1")))
    with zipfile.ZipFile("c.zip", "w") as archive:
        archive.write("c.nrrd")
        archive.writestr("other.OCT", bytes(999))
    Path("c.nrrd").unlink()
    outcome = amdprog(*command, ".", "--csv", "table.csv")
    rows = csv.DictReader(Path("table.csv").read_text().splitlines())
    assert not outcome.failed
    assert [row["scan"] for row in rows] == [r"M\xe4nn.nrrd", "b.nrrd", "c.zip"]
    assert "other.OCT" in outcome.err


def test_every_output_gives_the_same_sources_of_the_forecast(amdprog):
    rows = "1,OD,2020-01-02,a.nrrd,iAMD,88,", "1,OD,2020-05-02,b.nrrd,iAMD,88,"
    first, second, converted = risks(
        "diagnosis,age,smoking", *rows, "1,OD,2020-09-02,c.nrrd,nAMD,88,"
    )
    assert [words for words, _ in first.explanation.odds_ratios] == ["the image", "age"]
    assert second.explanation.earlier_visits is not None
    assert second.explanation.this_eye == pytest.approx(second.to_row()["forecast_12m"])
    assert converted.to_json()["explanation"] is None

    model = Model.load(MODEL)
    for fold in model.answering:
        fold.converted_threshold.fill_(1)
    model.save(Path("never-flags.safetensors"))
    command = (
        "risk",
        "--visits",
        table("age", "1,OD,2020-01-02,a.nrrd,88"),
        "--model=never-flags.safetensors",
    )
    (item,) = json.loads(amdprog(*command, "--json", "--report=eye.html").out)
    image, age = (
        times(item["explanation"]["image"]),
        times(item["explanation"]["covariates"]["age"]),
    )
    assert f"the image {image}; age {age}" in amdprog(*command).out
    page = Path("eye.html").read_text()
    assert f'The image</th><td class="number">{image}<' in page
    assert f'Age</th><td class="number">{age}<' in page
    assert f'of the image\'s <span class="whole">{image}<' in page
    assert "The scan, and where it raised the risk" in page


def test_an_eye_that_may_have_converted_shows_why_and_no_reason_for_its_forecast(amdprog):
    model = Model.load(MODEL)
    for fold in model.answering:
        fold.converted_threshold.fill_(0)
    model.save(Path("always-flags.safetensors"))
    outcome = amdprog("risk", "a.nrrd", "--model=always-flags.safetensors", "--report=eye.html")
    page = Path("eye.html").read_text()
    assert "The scan, and where it raised the chance of having converted already" in page
    assert "Why this risk" not in page
    assert "average eye" not in outcome.out


def test_an_odds_ratio_has_two_digits():
    ratios = 0.004, 0.354, 0.996, 2.14, 9.96, 250
    assert [times(x)[2:] for x in ratios] == ["<0.01", "0.35", "1.0", "2.1", "10", ">99"]
