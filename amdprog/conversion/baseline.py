"""What the simplest baseline reads: a scan's three measurements, and the patient's age."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from amdprog.conversion.inputs.measurements import evened
from amdprog.retina.measurements import CENTRAL
from amdprog.tables import rows_of

if TYPE_CHECKING:
    from pandas import DataFrame

BASELINE_SIZE = len(CENTRAL) + 1


def baseline_vectors(scans: "DataFrame") -> Tensor:
    rows = [[*evened(scan), scan["age"]] for scan in rows_of(scans)]
    return torch.from_numpy(np.array(rows, np.float32))
