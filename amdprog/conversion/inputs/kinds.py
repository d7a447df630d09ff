"""The choices of `ttc.inputs`, other than the encoder's features, which the head reads."""

from amdprog.conversion.inputs.biomarkers import BIOMARKERS
from amdprog.conversion.inputs.clinical import CLINICAL
from amdprog.conversion.inputs.input import Input
from amdprog.conversion.inputs.measurements import CHANGE, MEASUREMENTS
from amdprog.conversion.inputs.profile import PROFILE, RPE_PROFILE
from amdprog.conversion.inputs.signs import SIGNS
from amdprog.params import SCAN_INPUTS, InputName

INPUTS: dict[InputName, Input] = {
    "profile": PROFILE,
    "rpe_profile": RPE_PROFILE,
    "biomarkers": BIOMARKERS,
    "signs": SIGNS,
    "measurements": MEASUREMENTS,
    "change": CHANGE,
    "clinical": CLINICAL,
}


def from_table(name: InputName) -> bool:
    """Such an input needs a `Record`, and enters only the forecast."""
    return name not in SCAN_INPUTS
