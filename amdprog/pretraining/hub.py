"""A published image encoder, by its Hugging Face name or from a folder, on each B-scan.

`transformers` takes seconds to import, so that waits until one is built.
"""

import inspect
import json
import math
import os
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from amdprog.errors import InputError
from amdprog.files import file_sha256
from amdprog.networks.encoder import Shape
from amdprog.params import CropParams, HubModel, HubParams, NetworkParams
from amdprog.pretraining.method import EncoderOnly, Method, PretrainingResult, PretrainingRun
from amdprog.runtime.keys import digest
from amdprog.study import PARAMS

# Other kinds may fetch a backbone or run their own code when a model file is opened.
KINDS = (
    *("dinov2", "dinov2_with_registers", "dinov3_vit", "vit", "vit_mae"),
    *("resnet", "convnext", "convnextv2"),
)
_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
# Rows are layers of the retina, so more of them are kept than of the columns.
_MAX_ROWS, _MAX_COLUMNS = 7, 3
_CONVOLUTIONS_STRIDE = 32


class HubEncoder(nn.Module):
    """The library's model on each B-scan, with its map of features averaged down to a grid."""

    def __init__(self, settings: HubModel) -> None:
        super().__init__()
        self.settings = settings
        config = _safe(json.loads(settings.config), settings.name)
        library = _library()
        self.model = library.AutoModel.from_config(
            library.AutoConfig.for_model(**config), attn_implementation="eager"
        ).float()

    def forward(self, volume: Tensor) -> Tensor:
        maps = self.maps(volume.movedim(2, 1).flatten(0, 1))
        pooled = F.adaptive_avg_pool2d(maps, self.settings.features[1:])
        return pooled.reshape(len(volume), -1, *pooled.shape[1:]).movedim(1, 2)

    def maps(self, bscans: Tensor) -> Tensor:
        """From (B-scans, 1, depth, A-scans) to (B-scans, channels, rows, columns)."""
        settings = self.settings
        grey = F.interpolate((bscans + 1) / 2, settings.pixels, mode="bilinear", antialias=True)
        mean, sd = (grey.new_tensor(x).view(-1, 1, 1) for x in (settings.mean, settings.sd))
        resizes = "interpolate_pos_encoding" in inspect.signature(self.model.forward).parameters
        options = {"interpolate_pos_encoding": True} if resizes else {}
        output = self.model((grey - mean) / sd, **options)
        features: Tensor = output.last_hidden_state
        if features.ndim == 4:
            return features
        side = settings.pixels // self.model.config.patch_size
        patches = features[:, -(side**2) :]
        if "ids_restore" in output:  # A masked autoencoder shuffles its patches.
            patches = patches.take_along_dim(output.ids_restore[..., None], dim=1)
        return patches.mT.reshape(len(patches), -1, side, side)


def fetch(settings: HubParams, crop: CropParams, root: Path) -> HubEncoder:
    """Only a name that is no folder under `root` is downloaded."""
    if not (name := settings.name):
        raise InputError(
            f"{root / PARAMS}: pretrain.method is hub, so name an encoder in pretrain.hub.name, "
            "such as facebook/dinov2-small."
        )
    local = (root / name).is_dir()
    folder = root / name if local else _download(name, settings.revision)
    weights = sorted(folder.glob("*.safetensors"))
    if not weights or not (folder / "config.json").is_file():
        raise InputError(f"{name}: it needs a config.json, and weights in the safetensors format.")
    config = _safe(_read_json(folder / "config.json"), name)
    scaling = _IMAGENET | _read_json(folder / "preprocessor_config.json")
    transformer = "vit" in config["model_type"] or "dino" in config["model_type"]
    step = config.get("patch_size", 16) if transformer else _CONVOLUTIONS_STRIDE
    side, colours = math.ceil(max(crop.rows, crop.ascans) / step), config.get("num_channels", 3)
    described = HubModel(
        name=folder.name if local else name,
        revision=digest(*map(file_sha256, weights)) if local else folder.name,
        config=json.dumps(config),
        mean=scaling["image_mean"][:colours],
        sd=scaling["image_std"][:colours],
        pixels=side * step,
        features=(0, min(side, _MAX_ROWS), min(side, _MAX_COLUMNS)),
    )
    encoder = HubEncoder(described).eval()
    _load_weights(encoder, folder, name)
    with torch.no_grad():
        channels = encoder.maps(torch.zeros(1, 1, crop.rows, crop.ascans)).shape[1]
    encoder.settings = described.model_copy(
        update={"features": (channels, *described.features[1:])}
    )
    return encoder


def _download(name: str, revision: str | None) -> Path:
    """The folder is named after the commit."""
    _library()
    try:
        folder = import_module("huggingface_hub").snapshot_download(
            name, revision=revision, allow_patterns=["*.json", "*.safetensors"]
        )
    except Exception as error:  # The library's errors have no common class.
        raise InputError(
            f"{name}: it is no folder, and Hugging Face did not give it "
            f"({str(error).splitlines()[0]}). Check the name, the revision and your access."
        ) from error
    return Path(folder)


def _load_weights(encoder: HubEncoder, folder: Path, name: str) -> None:
    try:
        published, report = type(encoder.model).from_pretrained(
            folder, config=encoder.model.config, use_safetensors=True, output_loading_info=True
        )
    except Exception as error:
        raise InputError(f"{name}: its weights are damaged, or do not fit its config.") from error
    # The library would leave these random. A classifier's file has no pooler, and we use none.
    if missing := [key for key in report["missing_keys"] if not key.startswith("pooler.")]:
        raise InputError(f"{name}: its file lacks {len(missing)} weights, such as {min(missing)}.")
    encoder.model.load_state_dict(published.state_dict())


def _safe(config: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Without whatever names code to run or to fetch, and with nothing masked."""
    if (kind := config.get("model_type")) not in KINDS:
        raise InputError(f"{name}: its model_type is {kind}. Name one of {', '.join(KINDS)}.")
    unwanted = "_", "auto_map", "attn_implementation", "quantization", "id2label", "label2id"
    kept = {key: value for key, value in config.items() if not key.startswith(unwanted)}
    return kept | ({"mask_ratio": 0.0} if kind == "vit_mae" else {})


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{path}: damaged. Fetch it again.") from error


def _library() -> Any:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    library = import_module("transformers")
    library.logging.set_verbosity_error()
    library.logging.disable_progress_bar()
    return library


def _pretrain(run: PretrainingRun) -> PretrainingResult:
    params = run.study.params
    encoder = fetch(params.pretrain.hub, params.crop, run.study.root)
    message = f"Took {_named(encoder.settings)} as it is."
    return PretrainingResult(EncoderOnly(encoder), {}, message, encoder.settings)


def _described(network: NetworkParams) -> HubModel:
    assert network.hub
    return network.hub


def _named(model: HubModel) -> str:
    return f"{model.name} (revision {model.revision[:12]})"


def _features(crop: CropParams, network: NetworkParams) -> Shape:
    channels, rows, columns = _described(network).features
    return channels, crop.bscans, rows, columns


HUB = Method(
    label="Published encoder",
    encoder=lambda network: HubEncoder(_described(network)),
    features=_features,
    pretrain=_pretrain,
    name_encoder=lambda network: f"The image encoder {_named(_described(network))}",
    sentence=lambda settings: "started from its published weights, and read each B-scan alone.",
    settings=("pretrain.hub",),
    needs_extra=True,
)
