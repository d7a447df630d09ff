import csv
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import amdprog as package
from amdprog.cli.terminal import stdout
from amdprog.conversion.card import Performance
from amdprog.conversion.model import Model
from amdprog.predict.results import SIGNS_NOTICE, percent
from amdprog.preprocessing import named_scan, prepare
from amdprog.retina.signs import NeovascularSigns
from amdprog.scans.read import read_scan
from amdprog.scans.write import write_nrrd, write_vol
from tests.scans.writers import write_folder


@pytest.fixture
def model(smoke_study):
    return smoke_study / "models/model.safetensors"


@pytest.fixture
def scans(smoke_study):
    return sorted((smoke_study / "data/simulated/scans").iterdir())


def altered(model, path, **changes):
    loaded = Model.load(model)
    loaded.card = loaded.card.model_copy(update=changes)
    loaded.save(path)
    return path


def test_json_keeps_the_contract_and_python_agrees(amdprog, model, smoke_study):
    example = smoke_study / "data/simulated/example.vol"
    (item,) = json.loads(
        amdprog("risk", example, "--model", model, "--months", "18,0,1.5", "--json").out
    )
    assert (item["scan"], item["eye"], item["trained_on"]) == (str(example), "OD", "simulated")
    assert list(item["probability"]) == ["0", "1.5", "18"]
    now, soon, late = item["probability"].values()
    assert 0 < item["already_converted"] == now < soon < late < 1
    assert item["risk_score"] == pytest.approx((late - now) / (1 - now))
    assert item["quality"]["passed"]
    assert 250 < item["measurements"]["retinal_thickness_um"] < 400
    (result,) = package.risk(example, model=model, months=[0, 1.5, 18])
    assert json.loads(json.dumps(result.to_json())) == item


def test_every_output_and_row_says_simulated(amdprog, model, scans, tmp_path):
    assert "simulated eyes" in amdprog("risk", scans[0], "--model", model).out.splitlines()[1]
    shutil.copy(scans[1], "=[bold]x.nrrd")
    table = amdprog("risk", scans[0], "=[bold]x.nrrd", "--model", model, "--csv", "risks.csv").out
    assert "demonstration" in "".join(table.splitlines()[:3])
    assert sum(line.rstrip().endswith("simulated") for line in table.splitlines()[3:]) == 2
    assert "=[bold]" in table
    rows = list(csv.DictReader((tmp_path / "risks.csv").read_text().splitlines()))
    assert [row["trained_on"] for row in rows] == ["simulated"] * 2
    assert rows[1]["scan"] == "'=[bold]x.nrrd"
    assert float(rows[0]["p_6m"]) < float(rows[0]["p_12m"])


@pytest.mark.parametrize("months", ["6,12,18", "3,6,12,18", "3,6,9,12,18", "1,2,3,4,5,6,9,12,18"])
def test_a_narrow_terminal_loses_no_name_and_no_digit(amdprog, model, scans, months, monkeypatch):
    monkeypatch.setattr(stdout, "_width", 80)
    copies = [
        shutil.copy(scan, name) for scan, name in zip(scans, ("a.nrrd", "b.nrrd"), strict=False)
    ]
    command = "risk", *copies, "--model", model, "--months", months
    shown = amdprog(*command).out
    first, second = shown.split("a.nrrd")[1].split("b.nrrd")
    for text, item in zip(
        (first, second), json.loads(amdprog(*command, "--json").out), strict=True
    ):
        chances = [percent(p) for p in (item["already_converted"], *item["probability"].values())]
        assert re.findall(r"\S+%", text)[: len(chances)] == chances
    assert "…" not in shown


def test_scans_that_cannot_be_judged_get_a_reason_and_the_rest_a_number(
    amdprog, model, scans, tmp_path
):
    good = read_scan(scans[0])
    noise = np.random.default_rng(0).integers(256, size=good.pixels.shape, dtype=np.uint8)
    for name, pixels in {
        "blank": 0 * noise,
        "noise": noise,
        "upside": good.pixels[:, ::-1],
    }.items():
        write_nrrd(tmp_path / f"{name}.nrrd", replace(good, pixels=pixels.copy()))
    write_nrrd(tmp_path / "small.nrrd", replace(good, pixels=good.pixels[5:12]))
    one = replace(good, pixels=good.pixels[8:9], spacing=replace(good.spacing, bscan_um=None))
    for pattern in ("line", "circle"):
        write_vol(tmp_path / f"{pattern}.vol", replace(one, pattern=pattern))
    write_vol(tmp_path / "good.vol", good)
    (tmp_path / "cut.vol").write_bytes((tmp_path / "good.vol").read_bytes()[:200_000])
    write_folder(tmp_path, good, "pictures")

    outcome = amdprog("risk", ".", "absent.vol", "--model", model, "--json")
    items = {item["scan"].split(".")[0]: item for item in json.loads(outcome.out)}
    assert outcome.failed
    assert "risk_score" in items.pop("good")
    causes = dict.fromkeys(("blank", "noise", "upside"), "quality") | {
        "small": "too small",
        "line": "line scan",
        "circle": "circle scan",
        "cut": "again",
        "pictures": "--spacing",
        "absent": "no such file",
    }
    assert items.keys() == causes.keys()
    for name, item in items.items():
        assert item.keys() == {"scan", "error"}
        assert causes[name] in item["error"]
        assert outcome.err.count(item["error"]) == 1


def test_the_model_is_the_option_else_the_variable_else_the_studys(
    amdprog, model, scans, smoke_study, monkeypatch
):
    assert "ships no conversion model" in amdprog("risk", scans[0]).err
    monkeypatch.chdir(smoke_study / "data")
    assert not amdprog("risk", scans[0]).failed
    monkeypatch.setenv("AMDPROG_MODEL", "gone.safetensors")
    assert "gone.safetensors: there is no such model" in amdprog("risk", scans[0]).err
    assert not amdprog("risk", scans[0], "--model", model).failed


def test_a_wrong_model_file_is_named(amdprog, model, scans, tmp_path):
    (tmp_path / "cut").write_bytes(model.read_bytes()[:-100])
    with safe_open(model, "pt") as file:
        header = json.loads(file.metadata()["amdprog"])
    save_file(load_file(model), "newer", {"amdprog": json.dumps(header | {"format": 99})})
    for path, cause in {
        "cut": "damaged",
        scans[0]: "not an amdprog model",
        "newer": "newer amdprog",
        model.with_name("pretrained.safetensors"): "not a model",
    }.items():
        assert cause in amdprog("risk", scans[0], "--model", path).err


@pytest.mark.parametrize(
    "option",
    [("--months", "24"), ("--months", "nan"), ("--spacing", "3,9,11,2"), ("--eye", "both")],
)
def test_a_bad_option_is_quoted(amdprog, model, scans, option):
    outcome = amdprog("risk", scans[0], "--model", model, *option)
    assert (outcome.failed, outcome.out) == (True, "")
    assert option[1] in outcome.err


def test_csv_replaces_only_its_own_kind(amdprog, model, scans, tmp_path):
    (tmp_path / "visits.csv").write_text("patient,eye\n")
    assert amdprog("risk", scans[0], "--model", model, "--csv", "visits.csv").failed
    assert (tmp_path / "visits.csv").read_text() == "patient,eye\n"
    for _ in range(2):
        assert not amdprog("risk", scans[0], "--model", model, "--csv", "risks.csv").failed
    header, row = (tmp_path / "risks.csv").read_text().splitlines()
    for edited in (f"{header},recall\n{row},yes\n", f"{header}\n{row},yes\n"):
        (tmp_path / "risks.csv").write_text(edited)
        assert (
            "would be lost" in amdprog("risk", scans[0], "--model", model, "--csv", "risks.csv").err
        )
        assert (tmp_path / "risks.csv").read_text() == edited
    (tmp_path / "mine.html").write_text("notes")
    assert "would be lost" in amdprog("risk", scans[0], "--model", model, "--report=mine.html").err


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (MemoryError(), "not enough memory"),
        (OSError(5, "Input/output error", "Jane Doe/b.nrrd"), "could not be read (Input/output"),
        (RuntimeError("in Jane Doe/b.nrrd"), "report this bug"),
    ],
)
def test_no_fault_in_one_scan_ends_a_batch(amdprog, model, scans, monkeypatch, error, cause):
    def read_but_one(path, **options):
        if path == scans[0]:
            raise error
        return read_scan(path, **options)

    monkeypatch.setattr(named_scan, "read_scan", read_but_one)
    amdprog("risk", *scans[:2], "--model", model, "--csv", "risks.csv")
    failed, scored = csv.DictReader(Path("risks.csv").read_text().splitlines())
    assert cause in failed["error"]
    assert "Jane Doe" not in failed["error"]
    assert float(scored["p_12m"]) > 0


def test_every_other_file_in_a_folder_is_named(amdprog, model, scans, tmp_path):
    (folder := tmp_path / "Jane Doe").mkdir()
    shutil.copy(scans[0], folder)
    (folder / "visit.OCT").write_bytes(bytes(999))
    outcome = amdprog("risk", folder, "--model", model, "--report", "eye.html")
    page = Path("eye.html").read_text()
    for text in (outcome.err, page):
        assert "Files passed over: 1" in text
    assert "visit.OCT" in outcome.err
    assert "visit.OCT" not in page
    amdprog("risk", folder, "--model", model, "--report", "named.html", "--ids")
    named = Path("named.html").read_text()
    assert "visit.OCT" in named
    assert "Jane Doe" not in page + named
    with pytest.warns(UserWarning, match=r"visit\.OCT: not in a known"):
        assert len(package.risk(folder, model=model)) == 1


@pytest.mark.parametrize(("factor", "word"), [(1.2, "thicker"), (0.8, "thinner")])
def test_a_wrong_axial_step_raises_a_doubt(amdprog, model, scans, factor, word):
    step = read_scan(scans[0]).spacing
    spacing = f"--spacing={factor * step.axial_um},{step.lateral_um},{step.bscan_um}"
    command = "risk", scans[0], "--model", model, "--json", spacing
    assert "throughout" not in amdprog(*command).out
    assert f"{word} throughout than the dry" in amdprog(*command, "--overrule-spacing").out


def test_an_unseen_make_of_scanner_raises_a_doubt(model, scans, tmp_path):
    def doubts(scanner, trained):
        provenance = Model.load(model).card.provenance.model_copy(update={"scanners": trained})
        write_nrrd(tmp_path / "scan.nrrd", replace(read_scan(scans[0]), scanner=scanner))
        path = altered(model, tmp_path / "m", provenance=provenance)
        return " ".join(package.risk(tmp_path / "scan.nrrd", model=path)[0].doubts)

    assert "made by Zeiss" in doubts("Carl Zeiss Meditec CIRRUS", ["Heidelberg"])
    assert "made by Madeup" in doubts("Madeup Optics", ["Heidelberg"])
    assert "made by" not in doubts("Heidelberg Engineering Spectralis", ["Heidelberg", "Zeiss"])
    assert "made by" not in doubts(None, ["Heidelberg"])


def test_a_clinical_model_declines_where_a_simulated_one_warns(model, scans, tmp_path):
    sound = Performance(auc_12m=0.7, low=0.6, high=0.8)
    provenance = Model.load(model).card.provenance
    thin = provenance.ranges | {"retinal_thickness_um": (150, 200)}

    def answer(force=False, **changes):
        path = altered(
            model, tmp_path / "m", **{"trained_on": "clinical", "performance": sound} | changes
        )
        return package.risk(scans[0], model=path, force=force)[0]

    assert answer().doubts == ()
    assert "notice" not in answer(provenance=provenance.model_copy(update={"scans": []})).to_json()
    for cause, change in {
        "better than chance": {"performance": Performance(auc_12m=0.6, low=0.49, high=0.7)},
        "against 150 to 200": {"provenance": provenance.model_copy(update={"ranges": thin})},
    }.items():
        assert cause in answer(**change).error
        assert cause in answer(force=True, **change).doubts[0]
        assert cause in answer(trained_on="simulated", **change).doubts[0]


@pytest.mark.parametrize("p_0", [0.01, 0.9])
def test_signs_are_never_shown_beside_a_reassuring_number(amdprog, model, scans, monkeypatch, p_0):
    def ensemble(self, fold_curves, months):
        p = 1 - (1 - p_0) * 0.99**months
        return p, p[None]

    monkeypatch.setattr(Model, "ensemble", ensemble)
    monkeypatch.setattr(prepare, "find_signs", lambda *_: NeovascularSigns(0.9, True, (3, 4, 5)))
    path = altered(model, Path("m").absolute(), detection_learnt=True)
    command = "risk", scans[0], "--model", path
    (item,) = json.loads(amdprog(*command, "--json", "--csv", "risks.csv").out)
    (row,) = csv.DictReader(Path("risks.csv").read_text().splitlines())
    assert item["neovascular_signs"] == {
        "score": 0.9,
        "flagged": True,
        "bscans": [3, 4, 5],
        "seen": [],
    }
    assert (row["neovascular_signs"], row["neovascular_signs_bscans"]) == ("True", "3 4 5")
    assert item["risk_group"] == row["risk_group"] == "may have converted"
    assert "too few of its training" not in item["notice"] + row["notice"]
    assert float(row["forecast_12m"]) == pytest.approx(1 - 0.99**12)
    if p_0 > 0.5:
        assert item["already_converted"] == pytest.approx(p_0)
    else:
        assert (item["already_converted"], row["already_converted"]) == (None, "")
        assert item["probability"]["12"] == pytest.approx(1 - 0.99**12)
        assert SIGNS_NOTICE in row["notice"]
    for shown in (amdprog(*command).out, amdprog(*command, scans[1]).out):
        assert "B-scans 3–5" in shown
        assert not re.search(r"\b1%", shown.partition("12-month AUC")[0])


def test_a_refused_scan_keeps_its_signs(amdprog, model, scans, monkeypatch):
    monkeypatch.setattr(prepare, "find_signs", lambda *_: NeovascularSigns(0.9, True, (3, 4)))
    good = read_scan(scans[0])
    write_nrrd(Path("small.nrrd"), replace(good, pixels=good.pixels[5:12]))
    command = "risk", "small.nrrd", "--model", model
    (item,) = json.loads(amdprog(*command, "--json", "--report", "eye.html").out)
    assert ("too small" in item["error"], item["neovascular_signs"]["bscans"]) == (True, [3, 4])
    for text in (amdprog(*command).out, Path("eye.html").read_text()):
        assert "B-scans 3–4" in text
