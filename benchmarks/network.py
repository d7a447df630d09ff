"""Time one piece of network work in this process, and print the seconds.

python -m benchmarks.network encoder|step|demo_step|paper_step plain|tuned REPEATS

With 0 repeats it does the work once, untimed.
"""

import sys
import time
from copy import deepcopy

import torch

from benchmarks import plain

FULL = {"channels": 16, "blocks": 5, "features": 64, "scaling": "rms"}
WORK = {
    "encoder": (FULL, (32, 192, 192)),
    "step": (FULL, (16, 96, 96)),
    "paper_step": (FULL, (32, 192, 192)),
    "demo_step": (FULL | {"channels": 4, "blocks": 4, "features": 16}, (8, 64, 64)),
}


def plain_parts(settings):
    network = plain.MorphNetwork(**settings)
    comparator = deepcopy(network.encoder.trunk[:3]).requires_grad_(False)
    return network, lambda *batch: plain.morph_loss(network, comparator, *batch)


def tuned_parts(settings):
    from amdprog.networks.encoder import View
    from amdprog.params import MorphLossParams, NetworkParams
    from amdprog.pretraining.morph_ssl import Comparator, MorphNetwork, morph_terms
    from amdprog.runtime.machine import reuse_freed_memory

    reuse_freed_memory()
    network = MorphNetwork(NetworkParams(**settings))
    comparator = Comparator(network.encoder)

    def loss(*batch):
        earlier, later = View(*batch[:2]), View(*batch[2:])
        terms = morph_terms(network(earlier.volume, later.volume), earlier, later, comparator)
        return sum(weight * terms[name] for name, weight in MorphLossParams())

    return network, loss


def main(work, version, repeats):
    settings, shape = WORK[work]
    torch.manual_seed(0)
    network, loss = {"plain": plain_parts, "tuned": tuned_parts}[version](settings)
    earlier, later, mask = (torch.rand(1, 1, *shape) for _ in range(3))
    if work == "encoder":
        run = torch.no_grad()(lambda: network.encoder(earlier))
    else:
        optimiser = torch.optim.Adam(network.parameters(), 1e-6, fused=version == "tuned")

        def run():
            optimiser.zero_grad()
            loss(earlier, mask, later, mask).backward()
            optimiser.step()

    run()
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - started)
    print(sorted(seconds)[repeats // 2] if seconds else "")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
