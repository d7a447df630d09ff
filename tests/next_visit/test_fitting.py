import numpy as np
import pandas as pd

from amdprog.next_visit.fitting import training_ranges
from amdprog.next_visit.history import ScanHistory, sequences_in


def test_the_stored_ranges_hold_no_patients_own_measurement():
    thickness = [*np.linspace(281.3, 318.7, 19), 412.34]
    volumes, rows = np.zeros((4, 1, 1, 1), np.uint8), []
    for patient, own in enumerate(thickness):
        measured = np.tile([own, own / 3000, 0.0], (4, 1))
        history = ScanHistory(np.array([0.0, 3, 7, 13]), volumes, volumes > 0, measured)
        rows.append({"patient": patient, "sequence": sequences_in(history, 12)[0]})
    ranges = training_ranges(pd.DataFrame(rows))
    # The five lowest average 285.5 and the five highest 334.9. An SD of 27 rounds them by 20.
    assert ranges["retinal_thickness_um"] == (280, 340)
    assert ranges["hrf_volume_mm3"] == (0, 0)
    assert (ranges["gap_months"], ranges["ahead_months"]) == ((3, 4), (6, 6))
