import sys
from pathlib import Path

import pytest
import torch

from amdprog.conversion.head_training import EndToEndObjective
from amdprog.errors import InputError
from amdprog.params import HubParams, TtcParams
from amdprog.pretraining.hub import KINDS, fetch
from amdprog.pretraining.twins import vicreg_loss
from amdprog.training.distributed import gather_rows, process_count, process_group, rank
from amdprog.training.loop import seeded
from amdprog.training.steps import Job, Objective, Stepper, batch_share, share_steps
from tests.conversion.heads import build_head
from tests.pretraining.test_hub import publish
from tests.studies import run
from tests.training.objectives import CROP, SCHEDULE, graded_visit, gradient, job, pair

UNEQUAL = ("resnet", "dinov3_vit")


class Twins(Objective):
    """A loss that is a statistic of the whole batch, without batch norm's share in that."""

    def __init__(self):
        super().__init__()
        with seeded(0):
            self.embed = torch.nn.Linear(4 * 16 * 16, 3)

    def forward(self, first, first_mask, second, second_mask):
        both = (gather_rows(self.embed(view.flatten(1))) for view in (first, second))
        return {"loss": vicreg_loss(*both)}


class Branching(Objective):
    """One weight is never used, one only for a logged term, and one for some examples only."""

    def __init__(self):
        super().__init__()
        self.always, self.sometimes, self.logged, self.never = (
            torch.nn.Parameter(torch.ones(())) for _ in range(4)
        )

    def forward(self, xs):
        losses = [x * self.always * (self.sometimes if x > 0.9 else 1) for x in xs]
        return {"loss": torch.stack(losses).square().mean(), "other": 2 * self.logged}


def number(rng):
    return (torch.tensor(rng.random()),)


def fine_tuning(kind, folder):
    settings = HubParams(name=str(publish(folder / kind, kind)))
    with seeded(0):
        encoder = fetch(settings, CROP, folder)
        channels, *grid = encoder.settings.features
        head = build_head((channels, CROP.bscans, *grid), TtcParams(head="survival"))
        torch.nn.init.normal_(head.regression.weight, std=0.1)
    return Job(EndToEndObjective(encoder, head, None), graded_visit, SCHEDULE, 0)


def three_steps(folder):
    """Each job's terms and gradients at each step."""
    jobs = {
        "morph": job("morph"),
        "twins": Job(Twins(), pair, SCHEDULE, 0),
        "branching": Job(Branching(), number, SCHEDULE, 0),
        **{kind: fine_tuning(kind, folder) for kind in KINDS},
    }
    found = {}
    for name, work in jobs.items():
        stepper = Stepper(work)
        found[name] = [(stepper.step(), gradient(stepper)) for _ in range(3)]
    return found


@pytest.mark.slow
def test_two_processes_find_the_gradients_and_losses_of_one(tmp_path):
    root = Path(__file__).parents[2]
    run(root, "python", "-m", "tests.torchrun", "-m", __name__, tmp_path)
    count, shared = torch.load(tmp_path / "steps.pt")
    assert count == 2
    # Batch norms see only their process's share, and each process draws its own noise.
    assert all(terms["loss"].isfinite() for name in UNEQUAL for terms, _ in shared.pop(name))
    alone = three_steps(tmp_path)
    for name, steps in shared.items():
        for (terms, together), (expected, own) in zip(steps, alone[name], strict=True):
            torch.testing.assert_close(terms, expected, rtol=1e-4, atol=1e-9, msg=name)
            assert (together - own).norm() < 1e-4 * own.norm(), name


def test_a_batch_that_cannot_be_shared_is_refused():
    assert batch_share(SCHEDULE, 2) == 2
    with pytest.raises(InputError, match=r"3 processes .* batch_size of 4 .* multiple of 3"):
        batch_share(SCHEDULE, 3)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with process_group():
        if rank() == 0:
            torch.save((process_count(), three_steps(folder)), folder / "steps.pt")
        else:
            share_steps()
