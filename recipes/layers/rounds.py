"""The whole recipe: a first round on exact labels and outlines, then three that add its own."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import torch

from amdprog.retina.shipped import WEIGHTS
from recipes.graded import Graded, list_graded
from recipes.layers import bscans
from recipes.layers.drawing import drawn
from recipes.layers.network import Network, export
from recipes.layers.teaching import self_labelled
from recipes.layers.training import Pool, train

# Each round's steps, and its highest learning rate.
ROUNDS = ((3500, 1.0), (6000, 0.7), (8000, 0.6), (10000, 0.4))


def main(real_folder: Path) -> None:
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    rng, network = np.random.default_rng(0), Network()
    exact, real = exact_pools(real_folder, rng), training_bscans(real_folder)
    for number, (steps, rate) in enumerate(ROUNDS):
        pools = taught_pools(real, network) if number else outlined_pools(real)
        train(network, exact + pools, steps, rate, rng)
    export(network, WEIGHTS / "layers.onnx")


def training_bscans(real_folder: Path) -> list[Graded]:
    both = list_graded(real_folder) + list_graded(real_folder, "bscans-outlined")
    return [bscan for bscan in both if not bscan.held_out]


def exact_pools(real_folder: Path, rng: np.random.Generator) -> list[Pool]:
    simulated = bscans.simulated(rng, 240)
    films = [one for one in simulated if 0 < np.count_nonzero(one.fluid) < 400]
    return [
        Pool([drawn(rng) for _ in range(800)], share=0.15, disease=1),
        Pool(simulated, share=0.09, disease=0.15, as_it_is=0.5),
        Pool(films, share=0.04, disease=0, as_it_is=0.8),
        Pool(bscans.healthy(real_folder), share=0.06, disease=1),
    ]


def outlined_pools(real: list[Graded]) -> list[Pool]:
    outlined = [one for bscan in real if bscan.mask for one in bscans.outlined(bscan)]
    return [
        Pool([one for one in outlined if one.fluid.any()], share=0.05, disease=0),
        Pool([one for one in outlined if not one.fluid.any()], share=0.02, disease=0),
    ]


def taught_pools(real: list[Graded], network: Network) -> list[Pool]:
    with tempfile.TemporaryDirectory() as folder:
        export(network, path := Path(folder) / "teacher.onnx")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    pools = {
        "normal": Pool([], share=0.24, disease=1.1, as_it_is=0.15),
        "drusen": Pool([], share=0.12, disease=0.3, as_it_is=0.2),
        "neovascular": Pool([], share=0.06, disease=0),
        "outlined, dry": Pool([], share=0.09, disease=0.15, as_it_is=0.2),
        "outlined, wet": Pool([], share=0.15, disease=0, as_it_is=0.3),
    }
    for bscan in real:
        (one,) = self_labelled(bscan, lambda images: session.run(None, {"images": images}))
        outlined = "outlined, wet" if one.fluid.any() else "outlined, dry"
        pools.get(outlined if bscan.mask else bscan.label, pools["neovascular"]).bscans.append(one)
    return list(pools.values())
