"""Which scans are meant: files that hold several volumes, and tables."""

import csv
import json
import re
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

import pytest

from amdprog.predict.results import percent
from amdprog.scans.write import write_vol
from tests.predict.eyes import visit
from tests.scans.writers import e2e_bytes, e2e_records, write_folder

MODEL = Path(__file__).parents[1] / "predict/released/format-1.safetensors"
RIGHT, LEFT = visit(1, 0, eye="OD"), visit(2, 4, eye="OS")
LINE = replace(RIGHT, pixels=RIGHT.pixels[8:9], spacing=replace(RIGHT.spacing, bscan_um=None))


@pytest.fixture
def risk(amdprog):
    return lambda *arguments: amdprog("risk", "--model", MODEL, *arguments)


def e2e(name, *scans):
    records = [record for n, scan in enumerate(scans, 1) for record in e2e_records(scan, n)]
    Path(name).write_bytes(e2e_bytes(records))
    return name


def test_each_volume_of_a_file_gets_the_numbers_that_it_gets_alone(risk):
    both = e2e("both.e2e", RIGHT, LINE, LEFT)
    outcome = risk(both, both, "--json", "--csv", "risks.csv")
    risk(both, "--ids", "--report", "eyes.html")
    right, left = items = json.loads(outcome.out)
    assert not outcome.failed
    assert [(item["series"], item["eye"]) for item in items] == [("1", "OD"), ("3", "OS")]
    assert right["curve"] != left["curve"]
    for item, scan in ((right, RIGHT), (left, LEFT)):
        alone = json.loads(risk(e2e("one.e2e", LINE, scan), "--json").out)
        assert alone == [item | {"scan": "one.e2e", "series": None}]
    assert json.loads(risk(both, "--series", "3", "--json").out) == [left]

    rows = csv.DictReader(Path("risks.csv").read_text().splitlines())
    assert [(row["series"], float(row["p_12m"])) for row in rows] == [
        (item["series"], item["probability"]["12"]) for item in items
    ]
    overview, *sections = Path("eyes.html").read_text().split('<section class="eye"')
    ranked = sorted(items, key=lambda item: (item["risk_group"][:3] != "may", -item["curve"][-1]))
    for item, section in zip(ranked, sections, strict=True):
        name, anchor = f"both.e2e, series {item['series']}", re.search(r"scan-\d", section)[0]
        (row,) = (row for row in overview.split("<tr") if f'<a href="#{anchor}">' in row)
        assert name in row
        assert name in section
        assert f"({item['eye']})" in section
        chance = percent(item["probability"]["12"]).replace("<", "&lt;")
        assert f'By month 12<span class="value">{chance}<' in section
    assert all(str(scan.date) in risk(both).out for scan in (RIGHT, LEFT))


def test_a_volume_that_cannot_be_judged_is_named_and_its_fellow_is_scored(risk):
    outcome = risk(e2e("both.e2e", replace(RIGHT, pixels=RIGHT.pixels[5:12]), LEFT), "--json")
    refused, scored = json.loads(outcome.out)
    assert outcome.failed
    assert (refused["scan"], refused["series"], scored["eye"]) == ("both.e2e", "1", "OS")
    assert refused["error"].startswith("both.e2e, series 1: the field is too small")


def test_layers_are_never_laid_on_two_volumes(risk):
    assert "with --series" in risk(e2e("both.e2e", RIGHT, LEFT), "--layers", "mine.npz").err


def table(*rows):
    header = "patient,eye,date,scan,axial_um,lateral_um,bscan_um"
    Path("visits.csv").write_text("\n".join([header, *rows]))
    return "visits.csv"


def test_a_table_gives_each_row_its_patient_date_and_spacing(risk, tmp_path):
    write_vol(Path("a.vol"), RIGHT)
    pictures = write_folder(tmp_path / "pictures", RIGHT)
    visits = table(
        f"007,OD,{RIGHT.date},a.vol,,,",
        f"8,OD,2021-03-04,{pictures},10,44,250",
        f"9,OS,{LEFT.date},{e2e('both.e2e', RIGHT, LEFT)},,,",
        "10,OS,2021-05-06,lost.vol,,,",
        "11,OS,2021-05-06,,,,",
    )
    outcome = risk("--visits", visits, "--json", "--csv", "risks.csv")
    file, folder, chosen, lost = items = json.loads(outcome.out)
    assert folder["curve"] == pytest.approx(file["curve"])
    assert chosen["series"] == "2"
    assert "no such file" in lost["error"]
    keys = [
        ("007", "OD", str(RIGHT.date)),
        ("8", "OD", "2021-03-04"),
        ("9", "OS", str(LEFT.date)),
        ("10", "OS", "2021-05-06"),
    ]
    rows = list(csv.DictReader(Path("risks.csv").read_text().splitlines()))
    for written in (items, rows):
        assert [(one["patient"], one["eye"], one["date"]) for one in written] == keys
    assert list(rows[0])[:3] == ["trained_on", "notice", "scan"]
    assert {row["model_sha256"] for row in rows} == {sha256(MODEL.read_bytes()).hexdigest()}


def test_a_row_that_may_name_the_wrong_scan_gets_no_number(risk):
    for name in "abc":
        write_vol(Path(f"{name}.vol"), RIGHT)
    visits = table(
        "1,OD,2022-02-02,a.vol,,,",
        f"2,OS,{RIGHT.date},b.vol,,,",
        f"3,OD,{RIGHT.date},c.vol,,,",
        f"4,OD,{RIGHT.date},c.vol,,,",
    )
    errors = [item["error"] for item in json.loads(risk("--visits", visits, "--json").out)]
    causes = "row 2 has 2022-02-02", "OS", "rows 4 and 5", "rows 4 and 5"
    assert all(cause in error for cause, error in zip(causes, errors, strict=True))
    shifted = json.loads(risk("--visits", visits, "--json", "--shifted-dates").out)[0]
    assert (shifted["date"], "error" in shifted) == ("2022-02-02", False)


def test_a_headers_id_is_given_only_on_request(risk):
    write_vol(Path("a.vol"), replace(RIGHT, patient_id="MRN-1"))
    write_vol(Path("b.vol"), replace(LEFT, patient_id="MRN-2", pixels=LEFT.pixels[5:12]))
    assert "MRN" not in risk(".", "--json").out
    scored, failed = json.loads(risk(".", "--json", "--ids").out)
    assert scored["patient"] == "MRN-1"
    assert (failed["patient"], failed["eye"], failed["date"]) == ("MRN-2", "OS", str(LEFT.date))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "No scan was named"),
        (["a.vol", "--visits", "visits.csv"], "not both"),
        (["--visits", "visits.csv", "--eye", "OD"], "Put it in the table"),
        (["a.vol", "--sheet", "2"], "need the table"),
        (["a.vol", "--patient-pages", "pages"], "each scan's patient"),
        (["a.vol", "b.vol", "--dates", "2024-01-15"], "give 2 dates"),
    ],
)
def test_options_that_do_not_fit_together_get_one_message(risk, arguments, message):
    assert message in risk(*arguments).err
