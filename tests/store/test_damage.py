"""Crashes, full disks, damage and company."""

import errno
import json
import os
import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest

import rlpe_offline as rlpe
from rlpe_offline import DataError, atomic
from rlpe_offline.store import incremental, snapshot
from rlpe_offline.store.manifest import MANIFEST


def flip_a_byte(path):
    """As a careful forger would, with the size and the time as they were."""
    status, content = path.stat(), bytearray(path.read_bytes())
    content[30] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


DAMAGE = {
    "is missing": Path.unlink,
    "was cut short": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "was altered": flip_a_byte,
}


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("problem", DAMAGE)
def test_a_damaged_part_is_named_and_can_be_mended(day, ingest, held, store, problem, large, monkeypatch):
    if large and os.name != "nt":  # where a file's ctime says when it was made
        monkeypatch.setattr(snapshot, "ALWAYS_CHECKED", 0)
        monkeypatch.setattr(incremental, "WORTH_KEEPING", 0)
    ingest([day([1], "a.csv"), day([2], "b.csv")])
    held()
    part = max(store.glob("*.parquet"))
    DAMAGE[problem](part)
    for attempt in (held, lambda: ingest(day([3]))):
        with pytest.raises(DataError, match=rf"{part.name}, which holds rows of .*b\.csv, {problem}"):
            attempt()
    assert rlpe.store_sources(store)["problem"].is_null().to_list() == [True, False]
    rlpe.remove_source(store, day([2], "b.csv"))
    ingest(day([2], "b.csv"))
    assert held() == (2, 3)


def test_damage_that_the_file_system_does_not_notice_is_found_before_rows_are_counted(
    day, ingest, store, monkeypatch
):
    ingest(day([1]))
    log = rlpe.load(store)
    log.snapshot._checked.clear()
    flip_a_byte(next(store.glob("*.parquet")))
    for attempt in (log.count, lambda: log.count(by="state")):
        with pytest.raises(DataError, match="was altered"):
            attempt()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda manifest: json.dumps(manifest | {"version": 2}), "format version 2.*Upgrade"),
        (lambda manifest: json.dumps(manifest | {"sources": []}), "list of sources was altered"),
        (lambda manifest: json.dumps(manifest | {"options": 3}), "is damaged"),
        (lambda manifest: json.dumps(manifest)[:-9], "is damaged"),
        (lambda manifest: "[]", "is damaged"),
        (lambda manifest: None, "is missing"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_stops_everything(day, ingest, held, store, edit, message):
    ingest(day([1]))
    text = edit(json.loads((store / MANIFEST).read_text()))
    (store / MANIFEST).unlink() if text is None else (store / MANIFEST).write_text(text)
    before = set(store.iterdir())
    for attempt in (held, lambda: ingest(day([2], "b.csv")), lambda: rlpe.store_sources(store)):
        with pytest.raises(DataError, match=message):
            attempt()
    assert set(store.iterdir()) == before


def test_a_crash_at_each_step_of_a_commit_leaves_all_or_nothing(day, ingest, store, tmp_path, monkeypatch):
    """The folder is copied as it is at each sync, which is what a kill there would leave."""
    ingest([day([1]), day([2], "b.csv")])
    copies, sync = [], atomic.sync

    def copy_and_sync(path):
        copies.append(shutil.copytree(store, tmp_path / f"crash-{len(copies)}"))
        sync(path)

    with monkeypatch.context() as patch:
        patch.setattr(atomic, "sync", copy_and_sync)
        ingest([day([10]), day([2, 20], "b.csv"), day([30], "c.csv")], replace=True)
    starts = [rlpe.evaluate(copy, smoothing="none").start_value for copy in copies]
    assert starts == sorted(starts)
    assert set(starts) == {3 / 2, 62 / 4}
    for copy in copies:
        rlpe.ingest(day([2], "b.csv"), to=copy, add=True)
        assert len(list(copy.iterdir())) == rlpe.store_sources(copy)["parts"].sum() + 2  # manifest and lock


def test_a_disk_that_fills_up_at_any_sync_leaves_all_or_nothing(day, ingest, held, store, monkeypatch):
    ingest(day([1]))
    sync, outcomes = atomic.sync, set()
    for failing in range(4):
        calls = count()

        def fail(path, failing=failing, calls=calls):
            if next(calls) == failing:
                raise OSError(errno.ENOSPC, "No space left on device")
            sync(path)

        monkeypatch.setattr(atomic, "sync", fail)
        with pytest.raises(DataError, match=r"No space left.*free space"):
            ingest(day([2], "b.csv"))
        outcomes.add(held())
        assert len(list(store.iterdir())) == rlpe.store_sources(store)["parts"].sum() + 2
    assert outcomes == {(1, 1), (2, 3)}


def test_a_part_that_does_not_fit_on_the_disk_changes_nothing(day, ingest, held, store):
    pytest.importorskip("resource")
    ingest(day([1]))
    limited = "from resource import *; setrlimit(RLIMIT_FSIZE, (5000, 5000)); "
    limited += "import rlpe_offline.cli as cli; cli.main()"
    command = [sys.executable, "-c", limited, "ingest", day(range(5000), "b.csv"), "--to", store]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert ran.returncode == 1
    assert "Cannot write to the store" in ran.stderr
    assert (held(), len(list(store.iterdir()))) == ((1, 1), 3)


def test_other_files_in_a_store_are_neither_read_nor_deleted(day, ingest, held, store, caplog):
    ingest(day([1]))
    names = ("mine.parquet", "part-000009-rlpe00000000.parquet")
    strangers = [shutil.copy(next(store.glob("*.parquet")), store / name) for name in names]
    ingest(day([2]), replace=True)
    assert held() == (1, 2)
    assert all(path.exists() for path in strangers)
    assert "not read, as only `rlpe ingest` adds to a store: mine.parquet" in caplog.text


def test_reading_needs_no_right_to_write(day, ingest, held, store, monkeypatch):
    ingest(day([1, 2]))
    monkeypatch.setattr(snapshot, "ALWAYS_CHECKED", 0)
    monkeypatch.setattr(incremental, "WORTH_KEEPING", 0)
    for name in (".rlpe-lock", ".rlpe-cache"):  # which stops even an administrator from writing them
        (store / name).unlink(missing_ok=True)
    (store / ".rlpe-cache").touch()
    before = set(store.iterdir())
    store.chmod(0o555)
    try:
        assert held() == held() == (2, 3)
    finally:
        store.chmod(0o755)
    assert set(store.iterdir()) == before


@pytest.mark.skipif(os.name == "nt", reason="Windows does not delete an open file")
@pytest.mark.parametrize(("held_parts", "episodes"), [(2, 3), (1, 4)])
def test_a_reader_sees_one_version_of_a_store(day, ingest, store, monkeypatch, held_parts, episodes):
    monkeypatch.setattr(snapshot, "HELD_PARTS", held_parts)
    ingest([day([1, 2]), day([3], "b.csv")])
    log = rlpe.load(store)
    ingest(day([4, 5, 6]), replace=True)
    assert log.counts.episodes == log.count().episodes == episodes


def test_kills_and_concurrent_writers(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    import kills

    for name in ("killed", "crowded"):
        (tmp_path / name).mkdir()
    killed = kills.kill_writers(tmp_path / "killed", kills=5, steps=1000)
    assert (killed["whole"] + killed["none"], killed["wrong"], killed["left"]) == (5, 0, 0)
    crowded = kills.crowd(tmp_path / "crowded", writers=3, readers=1, rounds=2, steps=100)
    assert crowded["steps"] == 1700
    assert not any(crowded[fault] for fault in ("wrong", "failed reads", "lost", "doubled", "left"))
