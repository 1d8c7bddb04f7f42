import itertools
from pathlib import Path

import pytest

from rlpe_offline import DataError, atomic

NAMES = ("a", "b", "c")


def write(folder, content):
    with atomic.writing_files(folder) as write_file:
        for name in NAMES:
            write_file(name, content)


def versions(folder):
    return {atomic.current(folder, name).read_bytes() for name in NAMES}


def test_a_file_is_replaced_only_when_its_writing_succeeds(tmp_path):
    path = tmp_path / "new" / "page"
    atomic.write_file(path, b"old")
    with (
        pytest.raises(DataError, match=r"Cannot write .*page: No space"),
        atomic.replacing(path) as temporary,
    ):
        temporary.write_bytes(b"ha")
        raise OSError(28, "No space left on device")
    assert [found.read_bytes() for found in path.parent.iterdir()] == [b"old"]


def test_files_that_fail_to_come_leave_nothing_behind(tmp_path):
    with pytest.raises(KeyboardInterrupt), atomic.writing_files(tmp_path / "out") as write_file:
        write_file("a", b"1")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("renames", "survivor"), [(0, b"old"), (1, b"new"), (2, b"new"), (3, b"new")])
def test_a_write_stopped_at_any_rename_shows_all_old_files_or_all_new(
    tmp_path, monkeypatch, renames, survivor
):
    write(tmp_path / "out", b"old")
    done, rename = itertools.count(), Path.replace

    def stopping(source, target):
        if next(done) == renames:
            raise KeyboardInterrupt
        return rename(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", stopping)
        patch.setattr(Path, "rename", stopping)
        write(tmp_path / "out", b"new")
    assert versions(tmp_path / "out") == {survivor}
    write(tmp_path / "out", b"next")
    assert {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()} == dict.fromkeys(
        NAMES, b"next"
    )
