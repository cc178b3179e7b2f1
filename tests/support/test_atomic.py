import errno
import os
import stat
import tempfile
from pathlib import Path

import pytest

from shallowfast._support.atomic import atomic_write


def write(path, content):
    with atomic_write(path) as file:
        file.write(content)


@pytest.fixture
def folder_of_a_plain_user():
    """Root may write to any file, so it acts as another user for the test."""
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    if is_root:
        os.seteuid(65534)
    try:
        with tempfile.TemporaryDirectory() as name:
            yield Path(name)
    finally:
        if is_root:
            os.seteuid(0)


def test_a_write_protected_file_is_refused(folder_of_a_plain_user):
    path = folder_of_a_plain_user / "model"
    write(path, b"old")
    path.chmod(0o444)
    with pytest.raises(PermissionError) as refusal:
        write(path, b"new")
    assert refusal.value.filename == str(path)
    assert [x.read_bytes() for x in path.parent.iterdir()] == [b"old"]


def test_work_that_cannot_replace_the_target_is_kept(tmp_path, monkeypatch):
    def in_use(*paths):
        raise PermissionError(errno.EACCES, "Access is denied", *map(str, paths))

    (path := tmp_path / "labels.csv").write_bytes(b"old")
    monkeypatch.setattr(Path, "replace", in_use)
    with pytest.raises(PermissionError) as failure:
        write(path, b"new")
    (kept,) = tmp_path.glob("labels.csv.*.new")
    assert (path.read_bytes(), kept.read_bytes()) == (b"old", b"new")
    assert failure.value.filename == str(path)
    assert kept.name in failure.value.strerror


@pytest.mark.skipif(os.name != "posix", reason="only POSIX can sync a folder")
def test_the_file_is_synced_before_the_rename_and_the_folder_after(tmp_path, monkeypatch):
    path, synced = tmp_path / "model", []

    def record(descriptor):
        synced.append((stat.S_ISDIR(os.fstat(descriptor).st_mode), path.exists()))

    monkeypatch.setattr(os, "fsync", record)
    write(path, b"new")
    assert synced == [(False, False), (True, True)]
