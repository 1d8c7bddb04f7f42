import sqlite3
from contextlib import closing

import pytest

from known_answers import values_of
from rlpe_offline import DataError, UsageError
from table_reading import cells, read, written

LOG = "CREATE TABLE log (state, reward); INSERT INTO log VALUES ('b', 1), ('a', 2);"
TABLE = {"state": ["b", "a"], "reward": [1, 2]}


@pytest.fixture
def database(tmp_path):
    def create(script):
        with closing(sqlite3.connect(tmp_path / "log #1.db")) as connection:
            connection.executescript(script)
        return tmp_path / "log #1.db"

    return create


@pytest.mark.parametrize("batch", [1, 100])
def test_each_cell_may_have_its_own_type(database, monkeypatch, batch):
    monkeypatch.setattr("rlpe_offline_formats.shared.databases.BATCH_ROWS", batch)
    path = database(
        "CREATE TABLE log (state, reward INTEGER);"
        "INSERT INTO log VALUES (7, NULL), ('007', 1), (x'07', 0.5), (9007199254740993, 2);"
    )
    assert cells(path) == {"state": ["7", "007", "0x07", "9007199254740993"], "reward": [None, 1, 0.5, 2]}


def test_the_one_table_with_a_log_is_found_and_read_in_its_own_order(database):
    assert (
        cells(database(LOG + "CREATE INDEX i ON log (state, reward); CREATE TABLE names (state, x);"))
        == TABLE
    )


def test_two_tables_with_logs_are_a_question(database):
    path = database(LOG + """CREATE VIEW "old ""log""; --" AS SELECT * FROM log WHERE reward = 1;""")
    with pytest.raises(DataError, match=r"'log' or .*-O table"):
        read(path)
    assert cells(path, table='old "log"; --') == {"state": ["b"], "reward": [1]}


def test_a_query_shapes_the_log(database):
    path = database(LOG)
    assert cells(path, query="SELECT state, reward * 2 AS r FROM log ORDER BY 1") == {
        "state": ["a", "b"],
        "r": [4, 2],
    }
    assert cells(path, query="SELECT * FROM log WHERE 0") == {"state": [], "reward": []}
    with pytest.raises(UsageError, match="not both"):
        read(path, table="log", query="SELECT 1")


@pytest.mark.parametrize(
    "query",
    ["DELETE FROM log RETURNING *", "DROP TABLE log", "VACUUM INTO '{}/copy.db'", "ATTACH '{}/new.db' AS n"],
)
def test_a_query_cannot_write(database, tmp_path, query):
    path = database(LOG)
    before = path.read_bytes()
    with pytest.raises(DataError, match="may only read"):
        read(path, query=query.format(tmp_path))
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == before


def test_rows_still_in_the_write_ahead_log_are_read(tmp_path):
    with closing(sqlite3.connect(tmp_path / "live.db")) as writer:
        writer.executescript("PRAGMA journal_mode = WAL;" + LOG)
        assert cells(tmp_path) == TABLE


def test_a_url_reads_the_file_and_never_creates_one(database, tmp_path):
    path = database(LOG).rename(tmp_path / "log.db")
    assert cells(f"sqlite:///{path}") == TABLE
    with pytest.raises(DataError, match="unable to open"):
        read(f"sqlite:///{tmp_path}/missing.db")
    assert list(tmp_path.iterdir()) == [path]


def test_a_cut_file_is_refused(database, tmp_path):
    with pytest.raises(DataError, match="fresh copy"):
        read(written(tmp_path / "cut.db", database(LOG).read_bytes()[:4096]))


ROWS = "(1, 1, 'home', 0, 1), (2, 1, 'buy', 1, 2), (3, 2, 'home', 0, 1), (4, 2, 'buy', 3, 2)"
COLUMNS = "episode, state, reward, at"


@pytest.mark.parametrize(
    ("definition", "options"),
    [
        (f"(id, {COLUMNS})", {}),
        (f"(id INTEGER PRIMARY KEY, {COLUMNS})", {}),
        (f"(id TEXT PRIMARY KEY, {COLUMNS})", {}),
        (f"(id, {COLUMNS}, PRIMARY KEY (episode, at)) WITHOUT ROWID", {}),
        (f"(id, {COLUMNS})", {"query": "SELECT episode, state, reward FROM log ORDER BY at -- oldest first"}),
        (f"(id, {COLUMNS})", {"query": "SELECT *, '--' FROM log ORDER /* ( */ BY abs(id) LIMIT 9;"}),
        (f"(id, {COLUMNS})", {"query": 'SELECT * FROM log ORDER BY episode DESC, "at"'}),
    ],
)
def test_rows_in_a_fixed_order_are_not_questioned(database, definition, options):
    path = database(f"CREATE TABLE log {definition}; INSERT INTO log VALUES {ROWS};")
    assert values_of(path, format_options=options) == {"home": 2, "buy": 2}


@pytest.mark.parametrize(
    ("change", "options"),
    [
        ("UPDATE log SET id = id * 7919 % 10007 * 1000", {}),
        ("CREATE VIEW v AS SELECT * FROM log", {"table": "v"}),
        (
            f"CREATE TABLE w (id TEXT PRIMARY KEY, {COLUMNS}) WITHOUT ROWID; INSERT INTO w SELECT * FROM log",
            {"table": "w"},
        ),
        ("", {"query": "SELECT * FROM log"}),
        ("", {"query": "SELECT * FROM log -- ORDER BY at"}),
        ("", {"query": "SELECT * FROM log /* ORDER BY at */ WHERE state != 'order by at'"}),
        ("", {"query": "SELECT *, rank() OVER (ORDER BY at) FROM log"}),
        ("", {"query": "SELECT * FROM log ORDER BY episode"}),
        ("", {"query": "SELECT * FROM log ORDER BY at / 10 LIMIT 9"}),
    ],
)
def test_rows_in_no_fixed_order_need_an_order_column(database, change, options):
    path = database(
        f"CREATE TABLE log (id INTEGER PRIMARY KEY, {COLUMNS}); INSERT INTO log VALUES {ROWS}; {change}"
    )
    with pytest.raises(DataError, match="--order"):
        values_of(path, format_options=options)
    assert values_of(path, format_options=options, order="at") == {"home": 2, "buy": 2}


def test_an_empty_table_is_in_order(database):
    assert (
        "__unordered__" not in read(database(f"CREATE TABLE log (id INTEGER PRIMARY KEY, {COLUMNS})")).columns
    )


def test_rows_in_no_fixed_order_may_not_tie(database):
    path = database(
        "CREATE TABLE t (episode, time, n, state, reward); CREATE VIEW log AS SELECT * FROM t;"
        "INSERT INTO t VALUES (1, 5, 2, 'buy', 2), (1, 5, 1, 'home', 1), (2, 5, 1, 'buy', 2);"
    )
    view = {"format_options": {"table": "log"}}
    for order in ({}, {"order": "time"}):
        with pytest.raises(DataError, match="episode '1': Two rows tie.*--order"):
            values_of(path, **view, **order)
    assert values_of(path, **view, order=["time", "n"]) == {"home": 3, "buy": 2}
