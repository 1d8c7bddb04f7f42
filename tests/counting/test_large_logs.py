"""Scratch files, other processes and a real Dask cluster give what one pass in memory gives."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import polars as pl
import psutil
import pytest
from distributed import Client, LocalCluster
from polars.testing import assert_frame_equal

import rlpe_offline as rlpe


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """Interleaved episodes whose rows are spread over a CSV and a Parquet file."""
    random, size, folder = np.random.default_rng(0), 120_000, tmp_path_factory.mktemp("logs")
    labels = {
        name: random.integers(n, size=size).astype(str) for name, n in (("episode", 9000), ("state", 30))
    }
    frame = pl.DataFrame({**labels, "step": random.permutation(size), "reward": random.normal(size=size)})
    frame[: size // 2].write_csv(folder / "a.csv")
    frame[size // 2 :].write_parquet(folder / "b.parquet")
    return folder


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as started:
        yield started


def assert_counts_as_usual(log, scratch, options=None, **resources):
    found = rlpe.load(log, scratch=scratch, finished=True, **options or {}, **resources).counts
    usual = rlpe.load(log, finished=True, **options or {}).counts
    assert_frame_equal(found.steps, usual.steps, rel_tol=1e-9)
    assert_frame_equal(found.states, usual.states)
    assert found.provenance.rows == usual.provenance.rows
    assert_frame_equal(found.sample.steps, usual.sample.steps)
    assert not any(scratch.iterdir())


def test_past_the_memory_allowed_rows_go_through_scratch_files(logs, tmp_path, monkeypatch):
    written, write = [], pl.DataFrame.write_ipc
    monkeypatch.setattr(pl.DataFrame, "write_ipc", lambda *a, **k: written.append(a[1]) or write(*a, **k))
    assert_counts_as_usual(logs, tmp_path, memory="5MB")
    assert written
    assert all(tmp_path in path.parents for path in written)


def test_scratch_files_go_after_an_error(logs, tmp_path, write):
    bad, scratch = write("episode,state,step,reward\n1,A,-1,oops\n"), tmp_path / "scratch"
    scratch.mkdir()
    with pytest.raises(rlpe.DataError, match="oops"):
        rlpe.evaluate([logs, bad], memory="5MB", scratch=scratch)
    assert not any(scratch.iterdir())


@pytest.mark.skipif(os.name == "nt", reason="Ctrl-C cannot be sent to one process")
def test_scratch_files_go_after_ctrl_c(logs, tmp_path):
    command = [
        sys.executable,
        "-m",
        "rlpe_offline",
        "evaluate",
        logs,
        "--memory",
        "1MB",
        "--scratch",
        tmp_path,
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not any(files for _, _, files in os.walk(tmp_path)):
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130
    assert not any(tmp_path.iterdir())


def test_a_pool_of_processes(logs, tmp_path):
    with ProcessPoolExecutor(2, mp_context=get_context("spawn")) as pool:
        assert_counts_as_usual(logs, tmp_path, {"where": "reward > -2"}, executor=pool, memory="100MB")


@pytest.mark.parametrize("options", [{}, {"one_step": True}], ids=["episodes", "one step"])
def test_a_cluster(cluster, logs, tmp_path, options):
    assert_counts_as_usual(logs, tmp_path, options, scheduler=cluster.scheduler_address, memory="100MB")


def test_a_workers_message_reaches_the_user(cluster, tmp_path, write):
    with pytest.raises(rlpe.DataError, match="row 1.*oops"):
        rlpe.evaluate(
            write("episode,state,reward\n" + "1,A,oops\n"),
            scheduler=cluster.scheduler_address,
            scratch=tmp_path,
        )


def test_a_worker_killed_midway(cluster, logs, tmp_path):
    with Client(cluster, set_as_default=False) as client:
        workers, killed = list(client.run(os.getpid).values()), []

        def kill_one_that_is_writing():
            for _ in range(6000):
                if any(files for _, _, files in os.walk(tmp_path)):
                    psutil.Process(workers[0]).kill()
                    return killed.append(workers[0])
                time.sleep(0.005)
            return None

        killer = threading.Thread(target=kill_one_that_is_writing)
        killer.start()
        assert_counts_as_usual(logs, tmp_path, executor=client.get_executor(pure=False), memory="10MB")
        killer.join()
    assert killed


def test_workers_with_another_version_are_refused(cluster, logs, tmp_path, monkeypatch):
    monkeypatch.setattr(pl, "__version__", "1.0.0")
    with pytest.raises(rlpe.DataError, match="A worker has .* this process has .*polars 1.0.0"):
        rlpe.evaluate(logs, scheduler=cluster.scheduler_address, scratch=tmp_path)


def test_a_scheduler_needs_shared_scratch(cluster, logs):
    with pytest.raises(rlpe.UsageError, match="--scratch"):
        rlpe.evaluate(logs, scheduler=cluster.scheduler_address)


def test_a_few_episodes_that_go_on_later_are_joined_up(tmp_path):
    day = pl.DataFrame(
        {"episode": np.arange(30_000) // 3, "step": np.arange(30_000) % 3, "state": "A", "reward": 1}
    )
    next_day = pl.DataFrame({"episode": [5, 7000], "step": 3, "state": "B", "reward": 1}).cast(day.schema)
    result = rlpe.evaluate([day, next_day], memory="1MB", scratch=tmp_path)
    assert result.summary["episodes"] == 10_000
    assert result.transitions.filter(state="A", next_state="B")["n"].item() == 2


def sessions(ids):
    """Sorted by time, with some dozens under way at once."""
    random, row = np.random.default_rng(0), np.arange(60_000)
    frame = pl.DataFrame(
        {
            "episode": row // 12,
            "step": 1_800_000_000 + row // 12 * 10 + row % 12 * 40,
            "state": random.integers(9, size=len(row)).astype(str),
            "reward": random.normal(size=len(row)),
        }
    )
    return frame.cast({"episode": ids}).sort("step", maintain_order=True)


def assert_counts_as_if_contiguous(log, **resources):
    found = rlpe.load(log, memory="8MB", finished=True, **resources).counts
    usual = rlpe.load(log.sort("episode", "step"), finished=True).counts
    assert_frame_equal(found.steps, usual.steps, rel_tol=1e-9)
    assert found.episodes == usual.episodes == 5000


@pytest.mark.parametrize("ids", [pl.Int64, pl.String])
def test_sessions_that_are_soon_over_need_no_scratch(tmp_path, ids):
    assert_counts_as_if_contiguous(sessions(ids), scratch=tmp_path / "absent")
    assert not (tmp_path / "absent").exists()


@pytest.mark.parametrize("ids", [pl.Int64, pl.String])
@pytest.mark.parametrize("late", [[59_000], [22_000], range(21_000, 50_000, 100)], ids=len)
def test_a_session_that_comes_back_or_goes_on_stays_whole(tmp_path, ids, late):
    log = sessions(ids)
    log = log.with_columns(log["episode"].clone().scatter(list(late), log["episode"][20_000]))
    assert_counts_as_if_contiguous(log, scratch=tmp_path)
