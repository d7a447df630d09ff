import json

import numpy as np
import pandas as pd

from amdprog.conversion.model import Model
from amdprog.retina.prepare import prepare
from amdprog.study import MODEL


def test_the_card_says_what_the_model_is_and_holds_no_hashes(smoke_study, amdprog):
    card = Model.load(smoke_study / MODEL).card
    text = " ".join(amdprog("model", smoke_study / MODEL).out.replace("│", "").split())
    for words in ("simulated eyes", "neovascular AMD", "6, 12, 18 months", "Biomarker scores"):
        assert words in text
    assert f"{card.performance.auc_12m:.2f}" in text
    printed = amdprog("model", smoke_study / MODEL, "--json").out
    assert json.loads(printed)["eyes"] == card.eyes
    assert card.provenance.scans[0] not in printed


def test_embed_gives_each_channels_mean_and_sd_by_row_and_goes_past_a_bad_scan(
    smoke_study, amdprog, tmp_path
):
    scan, model = smoke_study / "data/simulated/example.vol", Model.load(smoke_study / MODEL)
    (tmp_path / "bad.vol").write_bytes(b"nothing")
    outcome = amdprog(
        "embed", tmp_path / "bad.vol", scan, "--model", smoke_study / MODEL, "--out=f.csv"
    )
    assert outcome.failed
    bad, good = pd.read_csv("f.csv").itertuples()
    assert "bad.vol" in bad.error
    row = model.encode(prepare(scan, model.card.crop).crop)[0][0, 2, :, 1].numpy()
    found = good.mean_channel2_row1, good.sd_channel2_row1
    np.testing.assert_allclose(found, (row.mean(), row.std()), rtol=1e-3, atol=1e-5)
