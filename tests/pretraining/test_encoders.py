import pickle
import sys

import pytest
import torch

from amdprog.conversion.heads import HEADS
from amdprog.conversion.heads.paper import PAPER
from amdprog.conversion.likelihood import HORIZONS
from amdprog.errors import InputError
from amdprog.params import CropParams, NetworkParams, ResNetParams, TtcParams
from amdprog.pretraining.pretrained import Architecture
from amdprog.pretraining.twins import BScanEncoder
from amdprog.pretraining.video import VideoEncoder, read_kinetics
from amdprog.training.loop import seeded
from tests.pretraining.kinetics import write_random_kinetics
from tests.studies import run

CROP = CropParams(bscans=4, rows=32, ascans=32)
NETWORK = NetworkParams(channels=4, blocks=3, features=4, resnet=ResNetParams(depth=18, channels=2))
VOLUMES = torch.rand(2, 1, *CROP.shape, generator=torch.Generator().manual_seed(0)) * 2 - 1


@pytest.mark.parametrize("method", ["interval", "genesis", "barlow", "vicreg", "i3d", "x3d"])
def test_every_head_fits_every_encoder(method):
    architecture = Architecture(method=method, crop=CROP, network=NETWORK)
    with seeded(0), torch.no_grad():
        features = architecture.new_encoder()(VOLUMES)
        assert features.shape[1:] == architecture.features
        for name in ("paper", "survival", "multilabel"):
            head = HEADS[name].build(architecture, TtcParams(head=name, hidden=8)).eval()
            p = head(features, HORIZONS)
            assert p.shape == (2, 4)
            assert ((p >= 0) & (p <= 1)).all()
            assert name == "multilabel" or (p.diff(dim=1) >= 0).all()
            saliency = (
                head.evidence(features)[:, 1] if name == "survival" else head.saliency(features)
            )
            assert saliency.shape == (2, *architecture.features[1:])
            assert name == "survival" or (saliency >= 0).all()


def test_the_papers_resnet_is_resnet_50_and_its_head_pools_2048_by_32():
    architecture = Architecture(method="vicreg", crop=CropParams(), network=NetworkParams())
    weights = sum(weight.numel() for weight in architecture.new_encoder().parameters())
    # ResNet-50 has 25,557,032, with 1,000 classes and three colours.
    assert weights == 25_557_032 - 2049 * 1000 - 2 * 64 * 49
    assert architecture.features == (2048, 32, 1, 1)
    head = PAPER.build(architecture, TtcParams(head="paper"))
    assert sum(weight.numel() for weight in head.parameters()) == 32 + 2049 * 1024 + 1025 * 2


def test_the_resnet_sees_each_bscan_alone():
    encoder = BScanEncoder(NETWORK.resnet).eval()
    alone = encoder.resnet(VOLUMES[1:, :, 2])
    torch.testing.assert_close(encoder(VOLUMES)[1, :, 2, 0, 0], alone[0])


def test_a_pooled_heads_saliency_points_to_the_bscan_that_raises_the_risk():
    architecture = Architecture(method="barlow", crop=CROP, network=NETWORK)
    with seeded(0):
        head = PAPER.build(architecture, TtcParams(head="paper", hidden=8))
        features = torch.zeros(1, *architecture.features)
        features[0, :, 2] = torch.randn(architecture.features[0], 1, 1) / 10
    both = torch.cat([features, -features])
    with torch.no_grad():
        worse = head(both, HORIZONS)[:, 0].argmax()
        assert head.saliency(both).flatten(1).nonzero().tolist() == [[worse, 2]]


@pytest.mark.parametrize("method", ["i3d", "x3d"])
def test_a_video_encoder_computes_what_the_library_does_from_the_same_file(method, tmp_path):
    library = write_random_kinetics(tmp_path / "weights.pyth", method).eval()
    encoder = read_kinetics(tmp_path / "weights.pyth", method).eval()
    x = ((VOLUMES + 1) / 2).repeat(1, 3, 1, 1, 1).sub(0.45).div(0.225)
    with torch.no_grad():
        for block in library.blocks[:-1]:
            x = block(x)
        if method == "x3d":  # At this size a frame is one place, so only the layers count.
            library.blocks[-1].pool.pool = torch.nn.Identity()
            x = library.blocks[-1].pool(x)
        torch.testing.assert_close(encoder(VOLUMES), x.mean(dim=(3, 4), keepdim=True))
    assert x.std() > 0
    assert "torchvision.ops" not in sys.modules or hasattr(sys.modules["torchvision.ops"], "nms")


@pytest.mark.slow
def test_a_video_encoder_can_be_sent_to_a_new_process(tmp_path):
    encoder = VideoEncoder("x3d")
    (tmp_path / "sent").write_bytes(pickle.dumps(encoder))
    code = "import pickle; print([*pickle.load(open('sent', 'rb')).parameters()][-1].max().item())"
    assert float(run(tmp_path, "python", "-c", code).stdout) == [*encoder.parameters()][-1].max()


@pytest.mark.parametrize("content", [b"", b"text", {"model_state": {}}, {"other": 1}, [1]])
def test_a_file_that_is_not_the_networks_weights_is_refused(content, tmp_path):
    file = tmp_path / "weights.pyth"
    file.write_bytes(content) if isinstance(content, bytes) else torch.save(content, file)
    with pytest.raises(InputError, match=r"not the weights of x3d. Name X3D_M\.pyth"):
        read_kinetics(file, "x3d")


def test_without_the_extra_the_message_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "monai", None)
    with pytest.raises(InputError, match=r'Models Genesis needs .* pip install "\.\[rivals\]"'):
        Architecture(method="genesis", crop=CROP, network=NETWORK).new_encoder()
    assert Architecture(method="interval", crop=CROP, network=NETWORK).new_encoder()
