import errno
import os

import pytest

from perfcast.core.errors import InputError
from perfcast.core.files import open_regular, replacing, write_atomically


def test_an_existing_file_is_kept_unless_forced(tmp_path):
    write_atomically(tmp_path / "f", b"old", overwrite=False)
    with pytest.raises(InputError, match="--force"):
        write_atomically(tmp_path / "f", b"new", overwrite=False)
    assert (tmp_path / "f").read_bytes() == b"old"
    write_atomically(tmp_path / "f", b"new", overwrite=True)
    assert (tmp_path / "f").read_bytes() == b"new"


def test_a_full_disk_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "f").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match="no space left"):
        write_atomically(tmp_path / "f", b"new", overwrite=True)
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("f", b"old")]


def test_ctrl_c_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "f").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "f", overwrite=True) as partial:
        partial.write_bytes(b"half")
        raise KeyboardInterrupt
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("f", b"old")]


def test_a_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="pipe"):
        open_regular(tmp_path / "pipe")
