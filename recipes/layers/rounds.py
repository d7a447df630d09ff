"""The whole recipe: a first round on exact labels, then two that add the network's own."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import torch

from amdprog.retina.shipped import WEIGHTS
from recipes.layers import bscans
from recipes.layers.drawing import drawn
from recipes.layers.network import Network, export
from recipes.layers.teaching import self_labelled
from recipes.layers.training import Pool, train

# Each round's steps, and its highest learning rate.
ROUNDS = ((3000, 1.0), (3500, 0.7), (6500, 0.6))


def main(real_folder: Path) -> None:
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    rng, network = np.random.default_rng(0), Network()
    pools = exact_pools(real_folder, rng)
    for number, (steps, rate) in enumerate(ROUNDS):
        taught = taught_pools(real_folder, network, number) if number else []
        train(network, pools + taught, steps, rate, rng)
    export(network, WEIGHTS / "layers.onnx")


def exact_pools(real_folder: Path, rng: np.random.Generator) -> list[Pool]:
    return [
        Pool([drawn(rng) for _ in range(1000)], share=0.28, disease=1),
        Pool(bscans.simulated(rng, 60), share=0.08, disease=0.2),
        Pool(bscans.healthy(real_folder), share=0.1, disease=1),
    ]


def taught_pools(real_folder: Path, network: Network, number: int) -> list[Pool]:
    """The rounds take turns at the two halves, so a teacher labels what it has not just learnt."""
    with tempfile.TemporaryDirectory() as folder:
        export(network, path := Path(folder) / "teacher.onnx")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    normal, diseased = [], []
    for scan, grade in bscans.graded(real_folder, held_out=False)[number % 2 :: 2]:
        kept = self_labelled(scan, grade, lambda images: session.run(None, {"images": images}))
        (normal if grade == "normal" else diseased).extend(kept)
    print(f"labelled {len(normal)} normal and {len(diseased)} other B-scans", flush=True)
    return [Pool(normal, share=0.3, disease=1), Pool(diseased, share=0.26, disease=0.5)]
