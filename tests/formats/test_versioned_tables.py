"""Delta and Iceberg tables, written by their own libraries."""

import shutil

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyarrow import parquet
from pyiceberg.catalog.sql import SqlCatalog

import rlpe_offline as rlpe
from rlpe_offline.testing import check_format
from rlpe_offline_formats import delta, iceberg


def visits(episodes, step):
    rewards = [step * episode for episode in episodes]
    rows = len(episodes)
    return pa.table({"episode": episodes, "t": [step] * rows, "state": ["ab"[step]] * rows, "pay": rewards})


# The later steps are written first, and the episode that paid 100 is deleted.
COMMITS, VALUE = [visits([1, 3, 100], 1), visits([1, 3, 100], 0)], 0.5 * (1 + 3) / 2


def write_delta(folder):
    for rows in COMMITS:
        write_deltalake(folder / "shop/visits", rows, mode="append", partition_by=["state"])
    DeltaTable(folder / "shop/visits").delete("episode = 100")
    return folder / "shop/visits"


def catalog_at(folder):
    catalog = SqlCatalog("test", uri="sqlite:///:memory:", warehouse=folder.as_uri())
    catalog.create_namespace("shop")
    return catalog


def write_iceberg(folder):
    table = catalog_at(folder).create_table("shop.visits", COMMITS[0].schema)
    for rows in COMMITS:
        table.append(rows)
    table.delete("episode = 100")
    return folder / "shop/visits"


@pytest.fixture(
    scope="module", params=[(delta, write_delta), (iceberg, write_iceberg)], ids=["delta", "iceberg"]
)
def written(request, tmp_path_factory):
    plugin, write = request.param
    return plugin, write(tmp_path_factory.mktemp("warehouse"))


def start_value(log, **options):
    return rlpe.evaluate(log, reward="pay", gamma=0.5, smoothing="none", **options).start_value


def test_the_contract_is_kept(written):
    check_format(*written, rows=4)


@pytest.mark.parametrize("log", ["{}", "{}/**", "{}/..", "{}/../*"])
def test_only_the_current_version_counts(written, log):
    assert start_value(log.format(written[1])) == pytest.approx(VALUE)


def test_its_files_are_never_read_as_plain_parquet(written):
    plugin, table = written
    files = sorted(table.rglob("*.parquet"))
    for log in (f"{table}/**/*.parquet", f"{table}/*", files, files[0], files[0].parent):
        with pytest.raises(rlpe.DataError, match=f"{plugin.name.title()} table 'visits'.*own folder"):
            start_value(log)
    with pytest.raises(rlpe.DataError, match="and no format"):
        start_value(table, format="parquet")


def test_a_moved_table_is_read_where_it_is_now(tmp_path):
    table = write_iceberg(tmp_path).rename(tmp_path / "moved")
    assert start_value(shutil.make_archive(tmp_path / "packed", "zip", table)) == pytest.approx(VALUE)


def test_its_rows_need_an_order_column(tmp_path):
    write_deltalake(tmp_path / "delta", rows := pa.concat_tables(COMMITS).drop_columns("t"))
    catalog_at(tmp_path).create_table("shop.visits", rows.schema).append(rows)
    for table in ("delta", "shop/visits"):
        with pytest.raises(rlpe.DataError, match="--order"):
            start_value(tmp_path / table)


def test_a_store_takes_a_table_once(written, tmp_path):
    outcomes = [rlpe.ingest(written[1], to=tmp_path / "store")["outcome"].item() for _ in range(2)]
    assert (outcomes, start_value(tmp_path / "store")) == (["added", "unchanged"], pytest.approx(VALUE))


def test_a_commit_after_loading_is_not_seen(tmp_path):
    log = rlpe.load(table := write_delta(tmp_path), reward="pay")
    write_deltalake(table, visits([50], 1), mode="append")
    assert log.counts.episodes == 2


def test_an_iceberg_table_that_was_made_again_asks_for_its_metadata(tmp_path):
    folder = write_iceberg(tmp_path)
    table = catalog_at(tmp_path).create_table("shop.visits", COMMITS[0].schema)
    table.append(visits([7], 1))
    with pytest.raises(rlpe.DataError, match="-O metadata"):
        start_value(folder)
    assert start_value(folder, format_options={"metadata": table.metadata_location}) == pytest.approx(7)


@pytest.mark.parametrize(("beside", "is_plain"), [("metadata/.keep", True), (".hoodie/commit", False)])
def test_a_hudi_table_is_refused_and_a_plain_folder_is_not(tmp_path, beside, is_plain):
    parquet.write_table(visits([4], 1), tmp_path / "part.parquet")
    (tmp_path / beside).parent.mkdir()
    (tmp_path / beside).touch()
    if is_plain:
        assert start_value(tmp_path) == pytest.approx(4)
    else:
        with pytest.raises(rlpe.DataError, match="Hudi table"):
            start_value(tmp_path)
