import numpy as np
import onnxruntime
import pytest
import torch

from amdprog.retina.lesions import INTRARETINAL, SUBRETINAL
from recipes.layers import bscans, lesions
from recipes.layers.drawing import drawn
from recipes.layers.network import Network, export
from recipes.layers.training import Pool, Trainer, batches


@pytest.mark.parametrize("paint", [lesions.detachment, lesions.fluid, lesions.oedema])
def test_a_painted_lesion_moves_the_labels_with_the_image(paint):
    rng = np.random.default_rng(1)
    bscan = drawn(rng)
    bscan.image, before = bscan.image.astype(np.float32), bscan.surfaces.copy()
    paint(rng, bscan)
    ilm, _, bm = bscan.surfaces
    assert (before[0] - ilm).max() > 20
    assert (bm == before[2]).all()
    above, below = lesions.read(bscan.image, np.stack([ilm - 14, ilm + 8]))
    in_view = ilm > 14
    assert above[in_view].max() < 0.02 < 0.15 < below[in_view].min()


@pytest.mark.parametrize("seed", range(4))
def test_fluid_keeps_its_label_when_a_later_lesion_moves_it(seed):
    rng = np.random.default_rng(seed)
    bscan = drawn(rng)
    bscan.image = bscan.image.astype(np.float32)
    lesions.hole(rng, bscan)
    lesions.drusen(rng, bscan)
    ilm, rpe, _ = bscan.surfaces
    retina = (bscan.depths_um > ilm - 8) & (bscan.depths_um < rpe)
    assert set(np.unique(bscan.fluid)) == {0, INTRARETINAL, SUBRETINAL}
    assert retina[bscan.fluid > 0].mean() > 0.98
    assert np.median(bscan.image[bscan.fluid == SUBRETINAL]) < 0.05


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_network_learns_and_is_exported_unchanged(tmp_path):
    torch.manual_seed(0)
    rng, network = np.random.default_rng(0), Network()
    pools = [Pool([drawn(rng)], 1, 1), Pool(bscans.simulated(rng, 1), 1, 0)]
    examples = next(batches(rng, pools))
    trainer = Trainer(network)
    losses = [trainer.step(*examples, rate=1) for _ in range(12)]
    assert losses[-1] < 0.7 * losses[0]

    export(network, tmp_path / "layers.onnx")
    images = examples[0][:, None]
    session = onnxruntime.InferenceSession(tmp_path / "layers.onnx")
    for ours, theirs in zip(
        session.run(None, {"images": images.numpy()}), network(images), strict=True
    ):
        np.testing.assert_allclose(ours, theirs.detach(), atol=1e-3, rtol=1e-3)
