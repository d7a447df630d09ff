import sys
from pathlib import Path

import pytest
import torch

from amdprog.errors import InputError
from amdprog.params import Params
from amdprog.study import Study
from amdprog.training.distributed import rank
from amdprog.training.loop import train
from amdprog.training.stage import training_run
from tests.studies import run
from tests.training.test_loop import SCHEDULE, Chase, near_five


class Greedy(Chase):
    """One process asks for too much at its third step."""

    def __init__(self, process):
        super().__init__(5)
        self.process, self.calls = process, 0

    def forward(self, targets):
        self.calls += 1
        if (rank(), self.calls) == (self.process, 3):
            torch.empty(2**60, dtype=torch.uint8)
        return super().forward(targets)


def stage(root):
    return training_run(Study(root, Params()), "pretrain", settings=["seed"], inputs=[])


def test_a_lack_of_memory_outside_the_loop_is_explained_too(tmp_path):
    message = r"pretrain ran out of memory.*batch_size.*crop"
    with pytest.raises(InputError, match=message), stage(tmp_path):
        torch.empty(2**60, dtype=torch.uint8)


@pytest.mark.slow
@pytest.mark.parametrize("process", [0, 1])
def test_under_torchrun_only_the_process_that_lacks_memory_speaks(tmp_path, process):
    command = "python", "-m", "tests.torchrun", "-m", __name__, tmp_path, process
    done = run(Path(__file__).parents[2], *command, check=False)
    assert done.returncode
    assert done.stderr.count("ran out of memory") == 1
    assert "by peer" not in done.stderr


if __name__ == "__main__":
    try:
        with stage(Path(sys.argv[1])):
            train(Greedy(int(sys.argv[2])), near_five, SCHEDULE, seed=0, label="Fit")
    except InputError as error:
        sys.exit(str(error))
