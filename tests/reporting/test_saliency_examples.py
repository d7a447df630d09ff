import numpy as np

from amdprog.reporting.results.charts import examples


def test_the_most_salient_bscan_is_coloured_where_the_saliency_is():
    volume = np.broadcast_to(np.uint8([40, 120, 200])[:, None, None], (1, 3, 16, 16))
    saliency = np.zeros(volume.shape)
    saliency[0, 1, :8, 8:] = 1
    saved = {"t_plus": [4.0], "p_0m": [0.1], "forecast_12m": [0.4]}
    [example] = examples({"volume": volume, "saliency": saliency, **saved})
    assert (example.plain.pixels == 120).all()
    assert example.plain.heat is None
    assert np.array_equal(example.overlaid.heat, saliency[0, 1])
    assert example.outcome == "nAMD 4.0 months later"
