"""The names under which work is kept. A name is a digest of all that made the work."""

import hashlib
import json
from functools import cache
from pathlib import Path

from amdprog.files import file_sha256

_PACKAGE = Path(__file__).parents[1]
_DATA = ("scans", "retina", "preprocessing")
_LEARNING = ("networks", "training")
# The folders whose code decides what a stage computes, given its inputs and its parameters.
# The checkout's dvc.yaml lists the same, with those that only write a stage's results.
STAGE_CODE = {
    "preprocess": _DATA,
    "register": _DATA,
    "pretrain": (*_LEARNING, "pretraining"),
    "train-ttc": (*_LEARNING, "cohort", "pretraining", "conversion"),
    "train-forecast": (*_DATA, *_LEARNING, "next_visit"),
}


def digest(*parts: object) -> str:
    """A short name for plain values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


@cache
def code_digest(*folders: str) -> str:
    """Of the code and the shipped weights in these folders of the package."""
    files = (file for folder in folders for file in (_PACKAGE / folder).rglob("*"))
    return digest(*sorted(file_sha256(file) for file in files if file.suffix in (".py", ".onnx")))


def stage_key(stage: str, *inputs: object) -> str:
    return digest(code_digest(*STAGE_CODE[stage]), *inputs)
