"""The same episodes in every table format: each keeps the contract and gives the same values."""

import json
import sqlite3
from contextlib import closing
from importlib import import_module
from types import SimpleNamespace

import pandas as pd
import polars as pl
import pytest
import rdata

import rlpe_offline
from rlpe_offline.testing import check_format
from table_reading import written

LOG = pl.DataFrame(
    {
        "episode": [1, 1, 1, 2, 2, 3],
        "state": ["007", "7", "NA", "007", "NA", "7"],
        "reward": [1.0, 0.5, 2.0, 0.0, 4.0, 1.5],
    }
)
# NA pays 3 on average. Half of 7's steps go on to NA. Half of 007's go to 7, and half to NA.
VALUES = {"NA": 3, "7": 1 + 3 / 2, "007": 0.5 + (2.5 + 3) / 2}


def write_sqlite(path):
    with closing(sqlite3.connect(path)) as database:
        LOG.to_pandas().to_sql("log", database, index=False)


def write_episodes(path):
    episodes = LOG.partition_by("episode", include_key=False)
    written(path, json.dumps({"runs": [{"steps": episode.to_dicts()} for episode in episodes]}))


def write_xes(path):
    event = '<event><string key="concept:name" value="{1}"/><float key="reward" value="{2}"/></event>'
    traces = ("".join(event.format(*row) for row in trace.rows()) for trace in LOG.partition_by("episode"))
    written(path, f"<log>{''.join(f'<trace>{events}</trace>' for events in traces)}</log>")


def write_r(path):
    rdata.write_rds(
        path, pd.DataFrame(LOG.to_dict(as_series=False)).astype({"state": object}), compression=None
    )


WRITERS = {
    "log.csv": ("csv", LOG.write_csv),
    "log.parquet": ("parquet", LOG.write_parquet),
    "log.arrow": ("arrow", LOG.write_ipc),
    "log.jsonl": ("jsonl", LOG.write_ndjson),
    "log.json": ("json", LOG.write_json),
    "episodes.json": ("json", write_episodes),
    "log.xes": ("xes", write_xes),
    "log.xlsx": ("excel", LOG.write_excel),
    "log.rds": ("rdata", write_r),
    "log.db": ("sqlite", write_sqlite),
}


def values_of(log):
    return dict(rlpe_offline.evaluate(log, smoothing="none").values.select("state", "value").rows())


@pytest.fixture(params=WRITERS)
def sample(request, tmp_path):
    format, write = WRITERS[request.param]
    write(tmp_path / request.param)
    return import_module(f"rlpe_offline_formats.{format}"), tmp_path / request.param


def test_the_contract_is_kept(sample):
    check_format(*sample, rows=3 if sample[1].stem == "episodes" else LOG.height)


def test_the_values_are_the_same_with_and_without_the_extension(sample):
    path = sample[1]
    assert values_of(path) == pytest.approx(VALUES)
    assert values_of(path.rename(path.with_suffix(""))) == pytest.approx(VALUES)


def test_the_values_are_the_same_through_a_database_url(tmp_path):
    write_sqlite(tmp_path / "log.db")
    assert values_of(f"sqlite:///{tmp_path}/log.db") == pytest.approx(VALUES)


def test_traces_in_two_files_stay_apart(tmp_path):
    write_xes(tmp_path / "a.xes")
    write_xes(tmp_path / "b.xes")
    assert values_of(tmp_path) == pytest.approx(VALUES)


@pytest.mark.parametrize(
    ("flaw", "rule"),
    [
        ({"extensions": "parquet"}, "is a tuple"),
        ({"recognises": lambda source: False}, "true of the sample"),
        ({"recognises": lambda source: True}, "false of binary junk"),
        ({"scan": lambda source, option=1: LOG.lazy()}, "keyword-only"),
        ({"scan": lambda source: LOG.lazy()}, "an empty file"),
        ({"scan": lambda source: pl.scan_parquet(source)}, "no pattern"),
        ({"scan": lambda source: pl.concat([LOG] * 9).sample(fraction=1, shuffle=True)}, "same order"),
    ],
)
def test_a_flawed_plugin_fails(tmp_path, flaw, rule):
    LOG.write_parquet(tmp_path / "log.parquet")
    plugin = SimpleNamespace(**vars(import_module("rlpe_offline_formats.parquet")) | flaw)
    with pytest.raises(AssertionError, match=rule):
        check_format(plugin, tmp_path / "log.parquet")
