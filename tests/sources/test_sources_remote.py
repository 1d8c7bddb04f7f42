"""URLs, against a server on this machine that also answers as S3."""

import gzip
import json
import os
import socket
import subprocess
import sys
import threading
import traceback
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle
from pathlib import Path
from tempfile import mkdtemp
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

import rlpe_offline as rlpe
from formats.test_versioned_tables import VALUE, start_value, write_delta, write_iceberg
from rlpe_offline import DataError
from rlpe_offline.sources.discover import find_sources
from rlpe_offline.sources.secrets import masked

CSV = b"state,reward\na,1\n"
OBJECTS = {
    "logs/day=1/part-10.csv": CSV,
    "logs/day=1/part-2.csv.gz": gzip.compress(CSV),
    "logs/_SUCCESS": b"",
    "logs-old/é 1.csv": CSV,
    "run[1]/a.csv": CSV,
    "run1/b.csv": CSV,
    "a/p.csv": CSV,
    "a//p.csv": CSV,
    "marked": b"",
    "marked/deep": b"",
    "marked/deep/p.csv": CSV,
}
SIGNED = "/signed?Signature=horse%2Fx%3D"
ODDLY_SIGNED = "/odd//a%2fb%7E?Signature=x%2f%3A%7e+y"
PACKED = gzip.compress(CSV)
# For each path: the status, the body and the headers.
REPLIES = {
    ODDLY_SIGNED: (200, CSV, {}),
    "/moved": (302, b"", {"Location": ODDLY_SIGNED}),
    "/moved-to-spaces": (301, b"", {"Location": "bucket/logs-old/%C3%A9 1.csv"}),
    "/circle": (302, b"", {"Location": "/circle"}),
    "/gzip": (200, PACKED, {"Content-Encoding": "gzip"}),
    "/cut-gzip": (200, PACKED[:-6], {"Content-Encoding": "gzip"}),
    "/range": (206, CSV, {"Content-Range": "bytes 0-16/99"}),
    "/open-range": (206, CSV, {"Content-Range": "0-0/*"}),
    "/rows": (200, CSV, {"Content-Range": "0-0/2"}),
    "/whole-range": (206, CSV, {"Content-Range": "bytes 0-16/17"}),
    "/page": (200, CSV, {"Link": '</page?n=0>; rel="first", </page?n=2>; rel="next"'}),
    "/last-link": (200, CSV, {"Link": '</about>; rel="describedby"'}),
    "/accepted": (202, CSV, {}),
    "/down": (503, b"", {"Retry-After": "0"}),
}


class Server(BaseHTTPRequestHandler):
    busy = cycle([True, True, False])

    def do_GET(self):
        url = urlsplit(self.path)
        key = unquote(url.path).removeprefix("/bucket/")
        login = f"Basic {b64encode(b'me:horse').decode()}"
        if "list-type" in url.query:
            query = {name: values[0] for name, values in parse_qs(url.query).items()}
            self.answer(200, self.listing(query.get("prefix", ""), query.get("delimiter")))
        elif self.path in REPLIES:
            self.answer(*REPLIES[self.path])
        elif key == "/busy":
            self.answer(*REPLIES["/down"] if next(self.busy) else (200, CSV))
        elif key == "/to":
            self.answer(307, b"", {"Location": url.query})
        elif key in OBJECTS:
            self.answer(200, OBJECTS[key])
        elif self.path == SIGNED or (key == "/private" and self.headers["Authorization"] == login):
            self.answer(200, CSV)
        elif key == "/cut":
            self.answer(200, CSV, missing=5)
        else:
            self.answer(403 if key in ("/signed", "/private") else 404, b"")

    do_HEAD = do_GET

    def listing(self, prefix, delimiter):
        keys = [key for key in OBJECTS if key.startswith(prefix)]
        deeper = [key for key in keys if delimiter and "/" in key[len(prefix) :]]
        folders = {key[: key.index("/", len(prefix)) + 1] for key in deeper}
        items = "".join(
            f"<Contents><Key>{key}</Key><Size>{len(OBJECTS[key])}</Size></Contents>"
            for key in keys
            if key not in deeper
        ) + "".join(f"<CommonPrefixes><Prefix>{folder}</Prefix></CommonPrefixes>" for folder in folders)
        return f"<ListBucketResult><KeyCount>{len(keys)}</KeyCount>{items}</ListBucketResult>".encode()

    def answer(self, status, body, headers=None, missing=0):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body) + missing))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def host():
    with ThreadingHTTPServer(("127.0.0.1", 0), Server) as server, pytest.MonkeyPatch.context() as patch:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for name in [
            name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")
        ]:
            patch.delenv(name)
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "dummy")
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "NETRC"):
            patch.setenv(name, os.devnull)
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def find(host, tmp_path):
    def names(url):
        sources = find_sources([url.format(host)], None, lambda: Path(mkdtemp(dir=tmp_path)))
        assert {(source.format.name, Path(source.location).read_bytes()) for source in sources} == {
            ("csv", CSV)
        }
        return [source.name.replace(host, "{}") for source in sources]

    return names


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("http://{}/bucket/logs/day=1/part-2.csv.gz", None),
        ("http://{}/bucket/logs-old/é 1.csv", None),
        ("http://{}" + SIGNED, "http://{}/signed?Signature=***"),
        ("http://me:horse@{}/private", "http://me:***@{}/private"),
        ("s3://bucket/logs-old/é 1.csv", None),
    ],
)
def test_a_file_is_downloaded_and_named_without_secrets(find, url, name):
    assert find(url) == [name or url]


@pytest.mark.parametrize("url", ["s3://bucket/logs", "s3://bucket/logs/", "s3://bucket/logs/*/part-*"])
def test_a_prefix_or_pattern_is_a_folder(find, url):
    assert find(url) == ["s3://bucket/logs/day=1/part-2.csv.gz", "s3://bucket/logs/day=1/part-10.csv"]


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("http://{}/missing?token=horse", "Nothing is at this address"),
        ("http://{}/signed?Signature=a%2Fhorse", "answered 403"),
        ("http://me:bad-horse@{}/private", "answered 403"),
        ("http://me:horse@{}/cut", "Could not download"),
        ("s3://bucket/missing", "Nothing is at this address"),
        ("http://{}/circle", "redirects more than"),
        ("http://{}/range", r"only a part of it \(0-16/99\)"),
        ("http://{}/open-range", "only a part"),
        ("http://{}/rows", "only a part"),
        ("http://{}/page", "one page of several"),
        ("http://{}/accepted", "answered 202"),
        ("http://{}/down", "answered 503. Try again later"),
    ],
)
def test_failures_name_the_cause_and_no_secret(find, url, message):
    with pytest.raises(DataError, match=message) as caught:
        find(url)
    assert "horse" not in repr(caught.value.__context__)
    assert "horse" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("path", ["moved", "moved-to-spaces", "gzip", "whole-range", "last-link", "busy"])
def test_a_whole_reply_is_read_however_it_comes(find, path):
    assert find("http://{}/" + path) == ["http://{}/" + path]


def test_a_cut_gzip_body_is_refused(find):
    with pytest.raises(DataError, match="cut or damaged"):
        find("http://{}/cut-gzip")


def test_a_login_follows_a_redirect_only_within_its_server(find):
    assert find("http://me:horse@{0}/to?http://{0}/private")
    with ThreadingHTTPServer(("127.0.0.1", 0), Server) as other:
        threading.Thread(target=other.handle_request, daemon=True).start()
        with pytest.raises(DataError, match="answered 403"):
            find(f"http://me:horse@{{}}/to?http://127.0.0.1:{other.server_port}/private")


@pytest.mark.parametrize(
    ("paging", "goes_on"),
    [
        ({"next": "/log?page=2"}, True),
        ({"has_more": True}, True),
        ({"nextPageToken": "abc"}, True),
        ({"@odata.nextLink": "/log?skip=1"}, True),
        ({"_links": {"next": {"href": "/log?page=2"}}}, True),
        ({"next": None, "has_more": False, "meta": {"next_cursor": ""}, "next_state": "b"}, False),
    ],
)
def test_a_page_of_json_is_refused(host, monkeypatch, paging, goes_on):
    body = json.dumps({"results": [{"episode": 1, "state": "a", "reward": 2}], **paging})
    monkeypatch.setitem(REPLIES, "/log", (200, body.encode()))
    if goes_on:
        with pytest.raises(DataError, match="one page of several"):
            rlpe.evaluate(f"http://{host}/log")
    else:
        assert rlpe.evaluate(f"http://{host}/log").start_value == pytest.approx(2)


@pytest.mark.parametrize(
    ("key", "found"),
    [
        ("run[1]", ["run[1]/a.csv"]),
        ("run[1]/*.csv", ["run[1]/a.csv"]),
        ("run[1]/a.csv", ["run[1]/a.csv"]),
        ("run[0-9]/*.csv", ["run1/b.csv"]),
        ("a", ["a/%2F/p.csv", "a/p.csv"]),
        ("a//p.csv", ["a//p.csv"]),
        ("marked", ["marked/deep/p.csv"]),
    ],
)
def test_keys_are_taken_as_they_are(find, key, found):
    assert find(f"s3://bucket/{key}") == [f"s3://bucket/{name}" for name in found]


def test_a_prefix_with_two_slashes_is_its_own(find):
    assert len(find("s3://bucket/a//")) == 1


@pytest.mark.parametrize("write", [write_delta, write_iceberg])
def test_a_versioned_table_is_read_only_whole(host, tmp_path, monkeypatch, write):
    table = write(tmp_path)
    keys = {f"t/{path.relative_to(table).as_posix()}": path for path in table.rglob("*") if path.is_file()}
    for key, path in keys.items():
        monkeypatch.setitem(OBJECTS, key, path.read_bytes())
    assert start_value("s3://bucket/t") == pytest.approx(VALUE)
    part = next(key for key in keys if key.endswith(".parquet"))
    for key in ("t/**/*.parquet", part, part.rpartition("/")[0]):
        with pytest.raises(DataError, match="deleted rows"):
            start_value(f"s3://bucket/{key}")


@pytest.mark.parametrize("url", ["http://me:***@{}/private", "http://{}/signed?Signature=***"])
def test_a_masked_url_asks_for_its_secret(find, url):
    with pytest.raises(rlpe.UsageError, match="stands for a secret"):
        find(url)


def test_inspect_takes_a_url_with_a_secret_from_the_shell(host):
    summary = rlpe.inspect(url := f"http://me:horse@{host}/private").summary
    assert "horse" not in str(summary)
    assert summary["config"].startswith("# Put the secret back")
    echo = ["sh", "-c", f"echo {summary['command']}"]
    assert b"URL with its secret" in subprocess.run(echo, capture_output=True).stderr
    assert url in subprocess.check_output(echo, env=os.environ | {"LOG_URL": url}, text=True)


def test_a_closed_port_is_a_clear_error(find):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(DataError, match="Could not download"):
            find(f"http://127.0.0.1:{closed.getsockname()[1]}/log.csv")


def test_a_missing_extra_gives_the_install_command(find, monkeypatch):
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    with pytest.raises(DataError, match=r'pip install "\.\[http\]"'):
        find("http://{}/log.csv")


@pytest.mark.parametrize(
    ("location", "shown"),
    [
        ("postgresql://me:p@ss/w:rd@host:5432/db", "postgresql://me:***@host:5432/db"),
        (
            "postgresql://me@host:5432/db?sslmode=require&password=x",
            "postgresql://me@host:5432/db?sslmode=require&password=***",
        ),
        ("postgresql://me@corp:secret@host/db", "postgresql://me@corp:***@host/db"),
        ("mssql+pyodbc:///?odbc_connect=UID%3Dme%3BPWD%3Dx", "mssql+pyodbc:///?odbc_connect=***"),
        ("https://token@host/a.csv?day=2024-01-01", "https://***@host/a.csv?day=2024-01-01"),
        ("https://host/a.csv?x=0123456789abcdef0123", "https://host/a.csv?x=***"),
        ("C://logs/a:b@c.csv", "C://logs/a:b@c.csv"),
    ],
)
def test_secrets_are_masked(location, shown):
    assert masked(location) == shown
