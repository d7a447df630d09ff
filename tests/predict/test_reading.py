"""Files that hold several volumes."""

import csv
import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from amdprog.predict.results import percent
from tests.predict.eyes import visit
from tests.scans.writers import e2e_bytes, e2e_records

MODEL = Path(__file__).parent / "released/format-1.safetensors"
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
    outcome = risk(both, both, "--json", "--csv", "risks.csv", "--report", "eyes.html")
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
    for item, section in zip(items, sections, strict=True):
        name, anchor = f"both.e2e, series {item['series']}", re.search(r"scan-\d", section)[0]
        assert f'<a href="#{anchor}">{name}</a>' in overview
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
