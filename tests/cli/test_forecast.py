import json
from dataclasses import replace

import pytest
from PIL import Image

from amdprog.next_visit.model import NextVisitModel
from amdprog.retina.measurements import CENTRAL
from tests.cli.visits import DATES, altered_visits, simulated_visits, written
from tests.scans.real_volume import real_scan  # noqa: F401
from tests.scans.writers import e2e_bytes, e2e_records, write_folder

SCANS = simulated_visits(1)


@pytest.fixture
def forecast(amdprog, smoke_study):
    model = smoke_study / "models/forecast.safetensors"
    return lambda *arguments: amdprog("forecast", "--model", model, *arguments)


@pytest.fixture
def paths(tmp_path):
    return written(tmp_path / "eye", SCANS)


def test_a_forecast_is_marked_and_the_same_in_any_order(forecast, paths, tmp_path):
    answer = json.loads(forecast(*paths, "--months", "4", "--json").out)
    assert (answer["generated"], answer["trained_on"], answer["months"]) == (True, "simulated", 4)
    assert [visit["date"] for visit in answer["visits"]] == [*map(str, DATES)]
    last = {name: answer["visits"][-1]["measurements"][name] for name in CENTRAL}
    assert answer["measurements"] != last
    assert answer["measurements"] == pytest.approx(last, rel=0.05, abs=0.03)
    with Image.open(tmp_path / "forecast.png") as picture:
        assert picture.text["Description"].startswith("GENERATED")
        assert "simulated eyes" in picture.text["Description"]
        width_mm, height_mm = (25.4 * pixels / picture.info["dpi"][0] for pixels in picture.size)
        assert width_mm <= 210 - 30
        assert height_mm <= 297 - 30

    shown = forecast(*paths[::-1], "--months", "4", "--picture", "again.png").out
    assert "trained on simulated eyes" in shown.splitlines()[1]
    assert f"{answer['measurements']['drusen_volume_mm3']:.3f} mm³" in shown
    assert (tmp_path / "again.png").read_bytes() == (tmp_path / "forecast.png").read_bytes()


def test_image_folders_need_dates_and_then_agree_with_their_files(forecast, paths, tmp_path):
    folders = [write_folder(tmp_path / f"images{n}", scan) for n, scan in enumerate(SCANS)][::-1]
    given = *folders, "--spacing", "10,44,250", "--json"
    assert "it has no date" in forecast(*given).err
    answer = json.loads(forecast(*given, "--dates", ",".join(map(str, DATES[::-1]))).out)
    expected = json.loads(forecast(paths[0].parent, "--json").out)
    assert answer["measurements"] == pytest.approx(expected["measurements"])


@pytest.mark.parametrize(
    ("third", "message"),
    [
        (replace(SCANS[2], eye="OS"), "Give scans of one eye"),
        (simulated_visits(2)[2], "another eye"),
        (replace(SCANS[2], patient_id="B-2"), "patient ID is not that of"),
        (replace(SCANS[2], date=DATES[0]), "it has the date of"),
        (replace(SCANS[2], date=None), "--dates 2024-01-15,2024-05-15,2024-09-15"),
    ],
)
def test_visits_that_do_not_belong_together_get_one_message(forecast, tmp_path, third, message):
    outcome = forecast(*written(tmp_path, [replace(SCANS[0], patient_id="A-1"), SCANS[1], third]))
    assert outcome.failed
    assert message in outcome.err
    assert len(outcome.err.splitlines()) == 1
    assert "A-1" not in outcome.err
    assert not (tmp_path / "forecast.png").exists()


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["eye/visit0.vol"], "three scans of one eye, not 4"),
        (["--months", "60"], "has learnt to look up to"),
        (["--months", "0"], "Give a time above 0"),
        (["--months", "nan"], "Give a time above 0"),
        (["--dates", "2024-01-15,2024-05-15"], "give 3 dates"),
        (["--dates", "01/02/2024,01/06/2024,01/09/2024"], "year-month-day"),
        (["--picture", "forecast.jpg"], "ends in .png"),
    ],
)
def test_bad_options_get_one_message(forecast, paths, more, message):
    assert message in forecast(*paths, *more).err


def test_one_file_gives_the_last_three_visits_of_the_chosen_eye(forecast, tmp_path):
    oldest = replace(SCANS[0], date=DATES[0].replace(year=2023))
    scans = [replace(scan, eye="OD") for scan in (SCANS[2], oldest, *SCANS[:2])]
    scans.append(replace(SCANS[2], eye="OS"))
    records = [record for n, scan in enumerate(scans, 1) for record in e2e_records(scan, n)]
    (tmp_path / "all.e2e").write_bytes(e2e_bytes(records))
    assert "Choose an eye with --eye" in forecast("all.e2e").err
    for option, series in ((("--eye", "OD"), "341"), (("--series", "4,2,3"), "234")):
        visits = json.loads(forecast("all.e2e", *option, "--json").out)["visits"]
        assert [visit["scan"] for visit in visits] == [f"all.e2e, series {n}" for n in series]


def test_two_scans_are_too_few(forecast, paths):
    assert "three scans of one eye, not 2" in forecast(*paths[:2]).err


def test_unfamiliar_gaps_are_a_warning(forecast, paths):
    answer = forecast(*paths, "--dates", "2015-01-01,2024-05-15,2024-09-15", "--json")
    assert any("gap between visits" in doubt for doubt in json.loads(answer.out)["doubts"])


def test_the_model_is_found_beside_the_risk_model(
    amdprog, smoke_study, paths, monkeypatch, tmp_path
):
    assert "ships no conversion model" in amdprog("forecast", *paths).err
    risk_model = smoke_study / "models/model.safetensors"
    assert "not a forecast model" in amdprog("forecast", *paths, "--model", risk_model).err

    model = NextVisitModel.load(risk_model.with_name("forecast.safetensors"))
    model.card = model.card.model_copy(update={"trained_on": "clinical"})
    model.save(tmp_path / "models/forecast.safetensors")
    monkeypatch.setenv("AMDPROG_MODEL", str(tmp_path / "models/model.safetensors"))
    outcome = amdprog("forecast", *paths)
    assert not outcome.failed
    assert "simulated" not in outcome.out


@pytest.mark.slow
def test_the_real_volume_with_altered_copies(forecast, real_scan, tmp_path):  # noqa: F811
    answer = json.loads(forecast(*written(tmp_path, altered_visits(real_scan)), "--json").out)
    drusen = [visit["measurements"]["drusen_volume_mm3"] for visit in answer["visits"]]
    assert drusen == sorted(drusen)
    assert answer["measurements"]["drusen_volume_mm3"] == pytest.approx(drusen[-1], abs=0.05)
