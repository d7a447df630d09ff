import errno
import os
import pickle
import sys

import numpy as np
import pytest

from amdprog.errors import InputError
from amdprog.training.checkpoints import Checkpoint
from amdprog.training.mapped import mapped_array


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
