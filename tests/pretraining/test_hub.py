import json

import pytest
import torch
import transformers

from amdprog.errors import InputError
from amdprog.params import CropParams, HubParams, NetworkParams
from amdprog.pretraining.hub import HubEncoder, fetch
from amdprog.pretraining.pretrained import Architecture
from amdprog.training.loop import seeded

CROP = CropParams(bscans=2, rows=32, ascans=32)
VOLUMES = torch.rand(2, 1, *CROP.shape, generator=torch.Generator().manual_seed(0)) * 2 - 1
_VIT = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 16}
_STAGES = {"hidden_sizes": [4, 4, 8, 8], "depths": [1, 1, 1, 1]}
TINY = {
    **dict.fromkeys(("dinov2", "dinov2_with_registers", "dinov3_vit", "vit", "vit_mae"), _VIT),
    **dict.fromkeys(("resnet", "convnext", "convnextv2"), _STAGES),
}


def publish(folder, kind="dinov2"):
    with seeded(0):
        config = transformers.AutoConfig.for_model(kind, **TINY[kind])
        transformers.AutoModel.from_config(config).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("kind", TINY)
@torch.no_grad()
def test_each_kind_is_rebuilt_from_its_description_alone(tmp_path, kind):
    fetched = fetch(HubParams(name=publish(tmp_path / "own", kind).name), CROP, tmp_path)
    architecture = Architecture(
        method="hub", crop=CROP, network=NetworkParams(hub=fetched.settings)
    )
    rebuilt = architecture.new_encoder().eval()
    rebuilt.load_state_dict(fetched.state_dict())
    assert fetched(VOLUMES).shape[1:] == architecture.features
    torch.testing.assert_close(rebuilt(VOLUMES), fetched(VOLUMES))
    assert str(tmp_path) not in architecture.model_dump_json()


@pytest.mark.slow
@torch.no_grad()
def test_dinov2_gives_each_bscan_the_patches_that_the_library_does(tmp_path):
    crop = CropParams(bscans=2, rows=42, ascans=42)
    volume = torch.rand(1, 1, *crop.shape, generator=torch.Generator().manual_seed(0))
    encoder = fetch(HubParams(name="facebook/dinov2-small"), crop, tmp_path)
    library = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    mean, sd = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    tokens = library((volume[:, :, 1] - mean) / sd).last_hidden_state[0, 1:]
    ours = encoder(2 * volume - 1)[0, :, 1]
    torch.testing.assert_close(ours.flatten(1).T, tokens, atol=1e-3, rtol=0)
    assert len(encoder.settings.revision) == 40


def test_a_folders_revision_follows_its_weights(tmp_path):
    first, second = (publish(tmp_path / kind, kind) for kind in ("dinov2", "vit"))
    revisions = [
        fetch(HubParams(name=str(f)), CROP, tmp_path).settings.revision
        for f in (first, second, first)
    ]
    assert revisions[0] == revisions[2] != revisions[1]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_type": "bert"}, "its model_type is bert"),
        ({"num_hidden_layers": 2}, "its file lacks"),
        ({"hidden_size": 16}, "do not fit its config"),
    ],
)
def test_a_folder_that_is_not_a_whole_image_encoder_is_refused(tmp_path, change, cause):
    file = publish(tmp_path / "own", "vit") / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(InputError, match=cause):
        fetch(HubParams(name="own"), CROP, tmp_path)


def test_nothing_is_fetched_unless_it_is_named(tmp_path):
    with pytest.raises(InputError, match=r"name an encoder in pretrain\.hub\.name"):
        fetch(HubParams(), CROP, tmp_path)


def test_a_model_file_cannot_name_code_to_run(tmp_path):
    settings = fetch(HubParams(name=str(publish(tmp_path / "own"))), CROP, tmp_path).settings
    config = json.loads(settings.config) | {"_attn_implementation": "someone/kernel"}
    encoder = HubEncoder(settings.model_copy(update={"config": json.dumps(config)}))
    assert encoder.model.config._attn_implementation == "eager"
