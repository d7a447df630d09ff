"""Predict from one OCT scan when an eye with intermediate AMD will turn neovascular."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from amdprog.version import __version__

if TYPE_CHECKING:
    from amdprog.predict.embed import load_encoder, to_crop
    from amdprog.predict.measure import measure
    from amdprog.predict.results import to_frame
    from amdprog.predict.risk import risk
    from amdprog.predict.subject import to_subject

__all__ = ["__version__", "load_encoder", "measure", "risk", "to_crop", "to_frame", "to_subject"]

# Imported on first use: `amdprog --help` should not wait for torch.
_MODULES = {
    "load_encoder": "amdprog.predict.embed",
    "measure": "amdprog.predict.measure",
    "risk": "amdprog.predict.risk",
    "to_crop": "amdprog.predict.embed",
    "to_frame": "amdprog.predict.results",
    "to_subject": "amdprog.predict.subject",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'amdprog' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
