"""URLs, against a server on this machine that also answers as S3."""

import gzip
import os
import socket
import sys
import threading
import traceback
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import mkdtemp
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from rlpe_offline import DataError
from rlpe_offline.sources.discover import find_sources
from rlpe_offline.sources.secrets import masked

CSV = b"state,reward\na,1\n"
OBJECTS = {
    "logs/day=1/part-10.csv": CSV,
    "logs/day=1/part-2.csv.gz": gzip.compress(CSV),
    "logs/_SUCCESS": b"",
    "logs-old/é 1.csv": CSV,
}
SIGNED = "/signed?Signature=horse%2Fx%3D"


class Server(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        key = unquote(url.path).removeprefix("/bucket/")
        login = f"Basic {b64encode(b'me:horse').decode()}"
        if "list-type" in url.query:
            self.answer(200, self.listing(parse_qs(url.query).get("prefix", [""])[0]))
        elif key in OBJECTS:
            self.answer(200, OBJECTS[key])
        elif self.path == SIGNED or (key == "/private" and self.headers["Authorization"] == login):
            self.answer(200, CSV)
        elif key == "/cut":
            self.answer(200, CSV, missing=5)
        else:
            self.answer(403 if key in ("/signed", "/private") else 404, b"")

    do_HEAD = do_GET

    def listing(self, prefix):
        keys = [key for key in OBJECTS if key.startswith(prefix)]
        items = "".join(
            f"<Contents><Key>{key}</Key><Size>{len(OBJECTS[key])}</Size></Contents>" for key in keys
        )
        return f"<ListBucketResult><KeyCount>{len(keys)}</KeyCount>{items}</ListBucketResult>".encode()

    def answer(self, status, body, missing=0):
        self.send_response(status)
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
    ],
)
def test_failures_name_the_cause_and_no_secret(find, url, message):
    with pytest.raises(DataError, match=message) as caught:
        find(url)
    assert caught.value.__context__ is None
    assert "horse" not in "".join(traceback.format_exception(caught.value))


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
