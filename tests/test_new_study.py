from pathlib import Path

import grimp
import pytest
from ruamel.yaml import YAML

from amdprog.params import Params
from amdprog.profiles import params_text
from amdprog.runtime.keys import STAGE_CODE
from amdprog.stages import train_ttc
from amdprog.study import TEMPLATES, read_params
from tests.studies import run, set_params

CHECKOUT = Path(__file__).parents[1]
STAGES = YAML(typ="safe").load(CHECKOUT / "dvc.yaml")["stages"]


def profile(name):
    return YAML(typ="safe").load(params_text(name, {}))


def test_the_full_profile_spells_out_every_default():
    assert profile("full") == Params().model_dump(mode="json")


def test_the_paper_profile_is_the_papers():
    paper = Params.model_validate(profile("paper"))
    assert (paper.ttc.head, paper.ttc.centre, paper.network.scaling) == ("paper", False, "l2")
    assert paper.crop.stored_shape == (37, 224, 224)
    assert paper.pretrain.epochs * paper.pretrain.steps_per_epoch == 320_000


def test_the_checkout_is_a_demo_study():
    assert read_params(CHECKOUT / "params.yaml") == Params.model_validate(profile("demo"))


def test_every_parameter_has_a_comment():
    lines = (TEMPLATES / "params.yaml").read_text().splitlines()
    assert [line for line in lines if ": " in line and "#" not in line] == []


@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_depends_on_its_own_module_and_on_the_code_that_keys_its_work(stage):
    deps = {dep.removeprefix("amdprog/") for dep in STAGES[stage]["deps"] if "amdprog/" in dep}
    assert {f"stages/{stage.replace('-', '_')}.py", *STAGE_CODE.get(stage, ())} <= deps
    assert all((CHECKOUT / "amdprog" / dep).exists() for dep in deps)


def test_the_conversion_results_need_nothing_of_the_cvae():
    graph = grimp.build_graph("amdprog", cache_dir=None)
    for stage in ("train-ttc", "evaluate"):
        used = graph.find_upstream_modules(f"amdprog.stages.{stage.replace('-', '_')}")
        assert not [name for name in used if "next_visit" in name]
        assert not [dep for dep in STAGES[stage]["deps"] if "forecast" in dep]


def test_a_changed_parameter_that_has_no_effect_is_named(capsys):
    changes = {"ttc": {"hidden": 1024, "forecast_prior": 3}, "groups": {"paper": [0.2, 0.4]}}
    params = Params.model_validate(YAML(typ="safe").load(params_text("demo", changes)))
    train_ttc._check_settings(params)
    assert capsys.readouterr().err.splitlines() == [
        f"Warning: {name} has no effect with ttc.head: survival."
        for name in ("ttc.hidden", "groups.paper")
    ]


def test_init_says_when_git_does_not_know_the_user(amdprog, monkeypatch, tmp_path):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.delenv("GIT_COMMITTER_NAME", raising=False)
    assert "git config --global user.name" in amdprog("init", "a", "--profile=smoke").out
    (tmp_path / "gitconfig").write_text("[user]\nname = tests\nemail = tests@localhost\n")
    assert "git config" not in amdprog("init", "b", "--profile=smoke").out


def test_experiments_can_share_every_stage_before_the_last():
    """DVC keeps no record of a run with an uncached output, unless that is a metric."""
    uncached = [name for name, of in STAGES.items() if any(isinstance(o, dict) for o in of["outs"])]
    assert uncached == ["evaluate"]


def test_dvc_finds_one_pipeline_in_the_checkout():
    assert run(CHECKOUT, "git", "ls-files", "*dvc.yaml").stdout.split() == ["dvc.yaml"]


def test_init_refuses_a_used_folder_and_a_full_study_without_a_table(amdprog, tmp_path):
    assert "--visits" in amdprog("init", "study").err
    (tmp_path / "notes.txt").write_text("mine")
    assert "not empty" in amdprog("init", ".", "--profile", "smoke").err
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_study_tracks_nothing_that_the_user_puts_in_it(amdprog, tmp_path):
    amdprog("init", ".", "--profile", "smoke")
    (tmp_path / "reports").mkdir()
    for name in ("visits.csv", "scan.vol", "reports/risks.json", "reports/eye.html"):
        (tmp_path / name).write_text("patient")
    assert run(tmp_path, "git", "status", "--porcelain").stdout == ""
    assert run(tmp_path, "dvc", "config", "core.analytics").stdout.strip() == "false"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ttc.haed": "paper"}, "ttc: unknown parameter 'haed'; did you mean 'head'?"),
        ({"ttc.head": "papre"}, "be 'survival', 'paper' or 'multilabel', not 'papre'"),
        ({"crop.rows": 30}, "crop.rows is 30, but with network.blocks at 3"),
        ({"pretrain.min_rate": 1}, "min_rate 1.0 is above max_rate"),
        ({"amdprog_version": "0.2.0"}, "Set amdprog_version to"),
        ({}, "Run `dvc repro`, or `amdprog register` first"),
    ],
)
def test_a_bad_parameter_or_a_missing_input_gets_one_message(amdprog, tmp_path, changes, message):
    amdprog("init", ".", "--profile", "smoke")
    set_params(tmp_path, changes)
    outcome = amdprog("pretrain")
    assert outcome.failed
    assert message in outcome.err
    assert len(outcome.err.splitlines()) == 1


def test_only_a_simulated_study_has_the_simulator_s_parameters(amdprog, tmp_path):
    (tmp_path / "visits.csv").write_text(
        "patient,eye,date,scan,diagnosis\nA,OD,2020-01-15,scans/a.vol,iAMD\n"
    )
    amdprog("init", "own", "--profile=smoke", "--visits=visits.csv")
    amdprog("init", "simulated", "--profile=smoke")
    own, simulated = ((tmp_path / n / "params.yaml").read_text() for n in ("own", "simulated"))
    assert simulated == params_text("smoke", {})
    assert set(YAML().load(simulated)) - set(YAML().load(own)) == {"simulate"}
    assert "\n\ndata:\n" in own
