import numpy as np
import pandas as pd

from amdprog.conversion.provenance import Provenance
from amdprog.params import CropParams
from amdprog.retina.crop import Crop


def test_the_ranges_describe_no_single_patient_and_admit_the_training_scans():
    rng, settings = np.random.default_rng(0), CropParams(bscans=8, rows=64, ascans=64)
    scans = pd.DataFrame({"patient": np.arange(80) // 2, "hash": "0", "make": None, "t_minus": 1})
    scans = scans.assign(
        retinal_thickness_um=rng.normal(320, 25, 80),
        drusen_volume_mm3=rng.gamma(2, 0.05, 80),
        axial_um=3.872,
        lateral_um=rng.normal(11.4, 0.4, 80),
        bscan_um=119.28,
    )
    crop = Crop(np.full(settings.shape, 90, np.uint8), np.ones(settings.shape, bool))
    provenance = Provenance.of(scans, scans, [crop] * 80, settings)

    assert provenance.ranges["retinal_thickness_um"] == (260, 380)
    assert provenance.ranges["axial_um"] == (3.872, 3.872)
    for name in ("drusen_volume_mm3", "lateral_um"):
        assert not np.isclose(scans[[name]], provenance.ranges[name], rtol=1e-4).any()
    assert not any(provenance.far_outside(s, crop, settings) for s in scans.to_dict("records"))
    swollen = scans.iloc[0].to_dict() | {"retinal_thickness_um": 500}
    assert provenance.far_outside(swollen, crop, settings) == [
        "its retinal thickness in µm is 500, against 260 to 380 in training"
    ]
