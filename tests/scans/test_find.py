from pathlib import Path

import pytest

from amdprog.errors import InputError
from amdprog.scans.read import find_scans, read_header
from tests.scans.samples import sample_scan
from tests.scans.writers import write_vol


def lock(monkeypatch, *paths):
    """Permissions would not do, as they bind neither root nor Windows."""
    for name in ("open", "iterdir"):

        def guarded(path, *args, _real=getattr(Path, name), **kwargs):  # noqa: B008
            if path in paths:
                raise PermissionError(13, "Permission denied", str(path))
            return _real(path, *args, **kwargs)

        monkeypatch.setattr(Path, name, guarded)


def test_what_is_locked_does_not_hide_the_other_scans(tmp_path, monkeypatch):
    scan = write_vol(tmp_path, sample_scan())
    folder, dicom, clutter = tmp_path / "private", tmp_path / "IM1", tmp_path / "~$visits.xlsx"
    folder.mkdir()
    dicom.write_bytes(b"locked")
    clutter.write_bytes(b"locked")
    lock(monkeypatch, folder, dicom, clutter)
    assert set(find_scans(tmp_path)) == {scan, folder, dicom}
    for path in (folder, dicom):
        with pytest.raises(PermissionError):
            read_header(path)


def test_a_broken_link_to_a_scan_is_not_passed_over(tmp_path):
    for name in ("a.vol", "notes.txt"):
        (tmp_path / name).symlink_to(tmp_path / "unmounted" / name)
    assert find_scans(tmp_path) == [tmp_path / "a.vol"]
    with pytest.raises(InputError, match="no such file"):
        read_header(tmp_path / "a.vol")
