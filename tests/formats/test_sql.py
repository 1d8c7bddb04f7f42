"""Against a real PostgreSQL server, which these tests start."""

import datetime as dt
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import psycopg
import pytest

from known_answers import values_of
from rlpe_offline import DataError, RlpeError
from table_reading import cells, read

PASSWORD = "s3cret-horse"
SETUP = """
CREATE TABLE log (id serial PRIMARY KEY, state text, reward numeric);
INSERT INTO log (state, reward) VALUES ('007', 1), ('7', 2.00), ('NA', 0.5);
UPDATE log SET state = state WHERE id = 1;
CREATE TABLE states (state text, meaning text);
CREATE SCHEMA archive;
CREATE TABLE archive.drawn (id bigint PRIMARY KEY, state text);
INSERT INTO archive.drawn VALUES (870415236, 'a'), (1934, 'b');
CREATE VIEW archive."Old log" AS SELECT state FROM log WHERE id = 2;
"""
TABLE = {"id": [1, 2, 3], "state": ["007", "7", "NA"], "reward": [1.0, 2.0, 0.5]}


def url_at(port, password=PASSWORD):
    return f"postgresql://reader:{password}@127.0.0.1:{port}/postgres"


@pytest.fixture(scope="module")
def port():
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if initdb is None:
        pytest.skip("PostgreSQL is not installed")
    user = "postgres" if getattr(os, "geteuid", lambda: 1)() == 0 else None  # it will not run as root
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:

        def run(program, *arguments):
            command = [Path(initdb).with_name(program), "-D", Path(folder, "data"), *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text(PASSWORD)
        for path in (folder, Path(folder, "password")) if user else ():
            shutil.chown(path, user)
        run("initdb", "-U", "reader", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-sync")
        settings = f"-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c fsync=off"
        run("pg_ctl", "-w", "-l", "server.log", "-o", settings, "start")
        try:
            with psycopg.connect(url_at(port)) as connection:
                connection.execute(SETUP)
            yield port
        finally:
            run("pg_ctl", "-m", "immediate", "stop")


@pytest.mark.parametrize("batch", [1, 100])
def test_the_table_with_a_log_is_read_in_the_order_of_its_key(port, monkeypatch, batch):
    monkeypatch.setattr("rlpe_offline_formats.shared.databases.BATCH_ROWS", batch)
    assert cells(url_at(port)) == TABLE


def test_a_view_in_another_schema_is_read(port):
    assert cells(url_at(port).replace("postgresql", "postgres"), table="archive.Old log") == {"state": ["7"]}
    with pytest.raises(DataError, match="Did you mean 'log'"):
        read(url_at(port), table="logs")


def test_a_query_goes_to_the_server_as_typed_and_types_are_kept(port):
    query = """SELECT state, ':x' AS colon, '2024-01-01 12:00+02'::timestamptz AS time, ARRAY[1, 2] AS pair,
        12345678901234567890.5 AS long, '{"a": 1}'::jsonb AS doc FROM log WHERE state LIKE '0%';"""
    assert read(url_at(port), query=query).drop("__unordered__").row(0) == (
        "007",
        ":x",
        dt.datetime(2024, 1, 1, 10, tzinfo=dt.UTC),
        [1, 2],
        "12345678901234567890.5",
        {"a": 1},
    )


@pytest.mark.parametrize(
    "query",
    ["DELETE FROM log RETURNING *", "SELECT nextval('log_id_seq')", "SELECT 1; COMMIT; DELETE FROM log"],
)
def test_a_query_cannot_write(port, query):
    with pytest.raises(DataError, match="may only read"):
        read(url_at(port), query=query)
    assert cells(url_at(port)) == TABLE


def refusal(url, **options):
    with pytest.raises(RlpeError) as caught:
        read(url, **options)
    assert caught.value.__context__ is None
    assert "horse" not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


def test_errors_from_the_server_never_show_the_password(port):
    assert "authentication failed" in refusal(url_at(port, "wrong-horse"))
    assert "does not exist" in refusal(url_at(port), query="SELECT * FROM missing")


def test_an_unreachable_database_is_named_without_its_password():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        assert "Could not reach the database" in refusal(url_at(port))
        assert "Could not reach" in refusal(f"postgresql://127.0.0.1:{port}/x?password={PASSWORD}")
        assert "%40" in refusal(url_at(port, "a@horse"))
        assert "No driver" in refusal(url_at(port).replace("postgresql", "postgers"))


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "sqlalchemy", None)
    with pytest.raises(DataError, match=r'pip install "\.\[sql\]"'):
        read("sqlite:///log.db")


def test_rows_in_no_fixed_order_are_not_paired(port):
    query = "SELECT * FROM (VALUES (1,'B',2,2), (1,'A',1,1) ORDER BY 3) v(episode, state, reward, at)"
    with pytest.raises(DataError, match="no fixed order"):
        values_of(url_at(port), format_options={"query": query})
    assert values_of(url_at(port), format_options={"query": query}, order="at") == {"A": 3, "B": 2}
    assert values_of(url_at(port), format_options={"query": query + " ORDER BY at"}) == {"A": 3, "B": 2}
    for ending in (" -- ORDER BY at", " ORDER BY episode", " WHERE state != $$ order by at $$"):
        with pytest.raises(DataError, match="no fixed order"):
            values_of(url_at(port), format_options={"query": query + ending})


def test_a_random_key_fixes_no_order(port):
    assert "__unordered__" in read(url_at(port), table="archive.drawn").columns
    assert "__unordered__" not in read(url_at(port), table="log").columns
