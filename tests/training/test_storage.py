import errno
import os
import pickle
import sys

import numpy as np
import pytest
import torch

from amdprog.errors import InputError
from amdprog.params import Schedule
from amdprog.training import storage
from amdprog.training.loop import seeded, train
from amdprog.training.steps import Objective
from amdprog.training.storage import Checkpoint, mapped_array

SCHEDULE = Schedule(
    epochs=3, steps_per_epoch=5, batch_size=4, min_rate=0.01, max_rate=0.1, weight_decay=0.1
)


class PowerCutError(Exception):
    pass


class Noisy(Objective):
    """Has every kind of state: weights, running statistics and dropout. Its first epoch is best."""

    def __init__(self, trouble_at=None, trouble=None):
        super().__init__()
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(3, 8),
            torch.nn.BatchNorm1d(8),
            torch.nn.Dropout(),
            torch.nn.Linear(8, 1),
        )
        self.calls, self.trouble_at, self.trouble = 0, trouble_at, trouble

    def forward(self, x):
        self.calls += 1
        loss = (self.layers(x) - x.sum(dim=1, keepdim=True)).square().mean()
        return {"loss": self.trouble(loss) if self.calls == self.trouble_at else loss}

    def validate(self):
        steps = self.layers[1].num_batches_tracked.item()
        return {"score": -steps, "output": self.layers(torch.ones(1, 3)).item()}


def cut_power(loss):
    raise PowerCutError


def fit(file, *trouble):
    """The weights, the epochs, the next random number, and how many steps it took."""
    epochs = []
    with seeded(0):
        train(
            objective := Noisy(*trouble),
            lambda rng: (torch.tensor(rng.normal(size=3)).float(),),
            SCHEDULE,
            seed=0,
            label="Fit",
            on_epoch=epochs.append,
            checkpoint=file,
        )
        weights = [tensor.tolist() for tensor in objective.state_dict().values()]
        return (weights, epochs, torch.rand(1).item()), objective.calls


@pytest.mark.parametrize(("every_s", "cut_at", "redone"), [(0, 3, 13), (0, 9, 7), (1e9, 14, 5)])
def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path, monkeypatch, every_s, cut_at, redone):
    monkeypatch.setattr(storage, "SAVE_EVERY_S", every_s)
    unbroken, _ = fit(None)
    with pytest.raises(PowerCutError):
        fit(tmp_path / "run.pt", cut_at, cut_power)
    assert fit(tmp_path / "run.pt") == (unbroken, redone)
    assert fit(tmp_path / "run.pt") == (unbroken, 0)


@pytest.mark.parametrize(
    ("trouble", "message"),
    [
        (lambda loss: loss * torch.inf, "the loss is not finite at step 10"),
        (lambda loss: (0 * loss).sqrt(), "a gradient is not finite by step 10"),
    ],
)
def test_divergence_leaves_the_last_good_checkpoint(tmp_path, trouble, message):
    with pytest.raises(InputError, match=f"Fit: {message}. Lower max_rate"):
        fit(tmp_path / "run.pt", 10, trouble)
    assert fit(tmp_path / "run.pt") == (fit(None)[0], 10)


def test_a_full_disk_leaves_the_last_good_checkpoint(tmp_path, monkeypatch):
    def no_space(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    def fill_disk(loss):
        monkeypatch.setattr(os, "fsync", no_space)
        return loss

    with pytest.raises(InputError, match=r"run.pt: .*No space left.*same command"):
        fit(tmp_path / "run.pt", 7, fill_disk)
    monkeypatch.undo()
    assert [file.name for file in tmp_path.iterdir()] == ["run.pt"]
    assert fit(tmp_path / "run.pt") == (fit(None)[0], 10)


@pytest.mark.parametrize(
    "damage", [lambda content: content[:-99], lambda content: content.replace(b"\x80?", b"\x81?")]
)
def test_a_damaged_checkpoint_is_not_used(tmp_path, capsys, damage):
    checkpoint = Checkpoint(tmp_path / "run.pt")
    checkpoint.save({"weights": torch.ones(99)})
    assert checkpoint.load()["weights"].sum() == 99
    checkpoint.file.write_bytes(damage(checkpoint.file.read_bytes()))
    assert checkpoint.load() is None
    assert "damaged" in capsys.readouterr().err


@pytest.fixture
def array(tmp_path):
    array = mapped_array(tmp_path / "array", np.uint8, (4, 300, 200))
    array[:] = np.random.default_rng(0).integers(2, size=array.shape)
    return array


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a,
        lambda a: a.reshape(2, 2, -1)[1],
        lambda a: a[1:][1:, 7::2, ::-1],
        lambda a: a[3].view(bool)[5:],
    ],
)
def test_a_view_pickles_as_its_place_in_the_file(array, view):
    pickled = pickle.dumps(view(array))
    assert len(pickled) < 1000
    np.testing.assert_array_equal(pickle.loads(pickled), np.array(view(array)), strict=True)


@pytest.mark.parametrize("derive", [lambda a: a + 1, lambda a: a[[2, 0]], lambda a: a[1].copy()])
def test_what_is_computed_from_it_pickles_by_value(array, derive):
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(derive(array))), derive(array))


@pytest.mark.parametrize("platform", ["linux", "darwin"])
def test_the_space_is_claimed_at_once_and_the_content_is_kept(tmp_path, monkeypatch, platform):
    if platform == "linux" != sys.platform:
        pytest.skip("needs Linux")
    monkeypatch.setattr(sys, "platform", platform)
    mapped_array(tmp_path / "array", np.float32, (2**18,))[5] = 7
    assert (tmp_path / "array").stat().st_blocks * 512 >= 2**20
    assert mapped_array(tmp_path / "array", np.float32, (2**18,)).sum() == 7


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_a_full_disk_is_a_message(tmp_path, monkeypatch):
    def no_space(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "posix_fallocate", no_space)
    with pytest.raises(InputError, match=r"4 GB of scratch space .*No space left.*Free some"):
        mapped_array(tmp_path / "array", np.float32, (10**9,))
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
@pytest.mark.parametrize("code", ["EBADF", "EOPNOTSUPP", "EINVAL", "ENOSYS", "ENODEV", "EPERM"])
def test_a_file_system_that_cannot_reserve_space_is_filled_instead(tmp_path, monkeypatch, code):
    def refuse(*arguments):
        raise OSError(getattr(errno, code), code)

    monkeypatch.setattr(os, "posix_fallocate", refuse)
    mapped_array(tmp_path / "array", np.float32, (2**17,))[5] = 7
    grown = mapped_array(tmp_path / "array", np.float32, (2**18,))
    assert (grown[5], grown.sum()) == (7, 7)
    assert (tmp_path / "array").stat().st_blocks * 512 >= 2**20


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_the_file_is_opened_as_the_c_librarys_imitation_needs(tmp_path, monkeypatch):
    """On NFS before 4.2, glibc reads and writes a byte of each block, and refuses to append."""
    import fcntl

    flags = []
    monkeypatch.setattr(
        os, "posix_fallocate", lambda file, *_: flags.append(fcntl.fcntl(file, fcntl.F_GETFL))
    )
    mapped_array(tmp_path / "array", np.uint8, (9,))
    assert flags[0] & (os.O_APPEND | os.O_ACCMODE) == os.O_RDWR


@pytest.mark.parametrize(
    "write",
    [lambda file: mapped_array(file, np.uint8, (9,)), lambda file: Checkpoint(file).save({})],
)
def test_only_a_full_disk_is_called_one(tmp_path, write):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot be") as refusal:
        write(tmp_path / "file/array")
    assert "Free some space" not in str(refusal.value)
