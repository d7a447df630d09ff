"""A model's view on whether a scan shows a converted eye. Only `Detector.logit` loads torch."""

from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Self

from amdprog.errors import InputError
from amdprog.files import file_sha256
from amdprog.networks.weights import opened
from amdprog.params import CropParams
from amdprog.preprocessing.prepare import PreparedScan

if TYPE_CHECKING:
    from amdprog.conversion.model import Model


@dataclass(frozen=True)
class Detector:
    """It is small, so that each worker can get one and load the model itself."""

    file: Path
    sha256: str
    crop: CropParams
    simulated: bool

    @classmethod
    def open(cls, file: Path) -> Self:
        with opened(file, "model") as header:
            card = header["card"]
            crop, simulated = CropParams(**card["crop"]), card["trained_on"] == "simulated"
        return cls(file.absolute(), file_sha256(file), crop, simulated)

    def logit(self, scan: PreparedScan) -> float | None:
        """None for a scan that is far from the model's training scans."""
        import torch

        from amdprog.conversion.covariates import TableData
        from amdprog.conversion.inputs.input import ScanData
        from amdprog.predict.assess import unlike_training

        model = _model(self.file, self.sha256)
        if not scan.crop or unlike_training(model.card, scan):
            return None
        data = ScanData(scan.crop, asdict(scan.retina.measurements), TableData())
        now, _ = model.curves(data, model.encode(scan.crop), torch.zeros(1, dtype=torch.float64))
        return float(now[0].logit(1e-15))


@cache
def _model(file: Path, sha256: str) -> "Model":
    """`sha256` only tells a worker of a cluster that the file has changed."""
    from amdprog.conversion.model import Model

    model = Model.for_scoring(file, untrained_baseline=False)
    if model.card.outcome.event != "nAMD" or not model.card.detection_learnt:
        raise InputError(
            f"{file}: this model has not learnt to detect nAMD. Leave out --model: the included "
            "networks need none."
        )
    return model
