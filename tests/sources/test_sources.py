import bz2
import gzip
import io
import lzma
import os
import pickle
import sys
import tarfile
import threading
import zipfile
from pathlib import Path
from tempfile import mkdtemp

import lz4.frame
import pyarrow as pa
import pytest

from rlpe_offline import DataError, UsageError, evaluate, ingest
from rlpe_offline.sources import archives
from rlpe_offline.sources.discover import find_sources
from table_reading import written

CSV = b"state,reward\n" + b"".join(b"s%d,1\n" % number for number in range(500))
JSONL = b'{"state": "a"}\n{"state": "b"}\n'


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


CODECS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "lz4": lz4.frame.compress,
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
}
PACKERS = CODECS | {
    "zip": lambda c: zipped({"log.csv": c}),
    "tgz": lambda c: gzip.compress(tarred({"a.csv": c})),
}


@pytest.fixture
def find(tmp_path_factory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scratch = tmp_path_factory.mktemp("scratch")
    return lambda *logs, format=None: find_sources(logs, format, lambda: Path(mkdtemp(dir=scratch)))


def files(*names):
    for name in names:
        written(Path(name), CSV)


def names(sources):
    return [source.name.replace("\\", "/") for source in sources]


def content(sources):
    [source] = sources
    return source.format.name, Path(source.location).read_bytes()


@pytest.mark.parametrize("log", ["logs", "logs/", "logs/**", "logs/*"])
def test_a_folder_is_read_whole_in_natural_order(find, log):
    logs = ["logs/2024/x", "logs/_late.csv", "logs/part-2.csv", "logs/part-10.txt"]
    files(*logs, "logs/_SUCCESS", "logs/.part-2.csv.crc", "logs/~$x.xlsx", "logs/__MACOSX/a.csv")
    assert names(find(log)) == logs


def test_what_is_passed_over_is_mentioned(find, caplog):
    files("logs/a.csv", "logs/a.csv.bak", "logs/README.md")
    assert names(find("logs")) == ["logs/a.csv"]
    assert "README.md, a.csv.bak" in caplog.text
    assert names(find("logs/a.csv.bak")) == ["logs/a.csv.bak"]


def test_a_file_of_no_known_format_stops_the_folder(find):
    files("logs/a.csv")
    written(Path("logs/b.avro"), b"Obj\x01\x00\x00")
    with pytest.raises(DataError, match=r"logs/b\.avro: .*--format"):
        find("logs")


@pytest.mark.parametrize("out", ["logs", "logs/result"])
@pytest.mark.parametrize("log", ["logs", "logs/*", "logs/**/*.*"])
def test_a_saved_result_among_the_logs_is_passed_over(find, out, log):
    written(Path("logs/a.csv"), "episode,state,reward\n1,a,2\n")
    evaluate("logs").save(out)
    written(Path(out, "z.csv"), CSV)
    assert names(find(log)) == ["logs/a.csv", f"{out}/z.csv"]
    assert len(find(f"{out}/transitions.parquet")) == 1


def test_a_log_may_be_called_summary(find):
    written(Path("logs/summary.json"), '[{"saved": 1}]')
    assert names(find("logs")) == ["logs/summary.json"]


def test_a_scratch_folder_is_made(tmp_path):
    log = written(tmp_path / "log.gz", gzip.compress(b"episode,state,reward\n1,a,2\n"))
    assert evaluate(log, scratch=tmp_path / "not/yet").start_value == pytest.approx(2)
    assert (tmp_path / "not/yet").is_dir()


def test_an_existing_folder_is_no_pattern(find):
    files("run[1]/a.csv", "run1/b.csv")
    assert names(find("run[1]/*.csv")) == ["run[1]/a.csv"]
    assert names(find("./run[0-9]/*.csv")) == ["./run1/b.csv"]


def test_an_existing_name_is_no_pattern(find):
    files("x[1].csv", "x1.csv")
    assert names(find("x[1].csv")) == ["x[1].csv"]
    assert names(find("x[0-9].csv")) == ["x1.csv"]


def test_a_file_named_twice_counts_once(find, tmp_path):
    files("logs/a.csv", "logs/b.csv")
    assert names(find("logs/b.csv", "logs", tmp_path / "logs/a.csv", "logs/*")) == [
        "logs/b.csv",
        "logs/a.csv",
    ]


def test_folder_names_give_keys(find):
    files("t/date=2024-01-01/site=a%2Fb/x=1.csv", "t/date=__HIVE_DEFAULT_PARTITION__/p.csv")
    assert [source.keys for source in find("t")] == [{"date": "2024-01-01", "site": "a/b"}, {"date": ""}]


@pytest.mark.parametrize("folder", ["step=1000", "state=CA", "episode=1/reward=5", "Timestamp=1", "obs=2"])
def test_a_files_own_columns_beat_its_folders(tmp_path, folder):
    rows = "session_id,timestamp,event,rew\n1,1,buy,2\n1,0,home,0\n2,1,buy,6\n2,0,home,0\n"
    log = written(tmp_path / folder / "log.csv", rows)
    ingest(log, to=tmp_path / "store")
    for source in (log, tmp_path / "store"):
        assert evaluate(source, gamma=0.5, smoothing="none").start_value == pytest.approx(2)


@pytest.mark.parametrize(("column", "options"), [("note", {}), ("t", {"order": "step"})])
def test_folders_fill_an_open_role_or_a_named_one(tmp_path, column, options):
    written(tmp_path / "a/step=1/log.csv", f"episode,{column},state,reward\n1,0,buy,4\n")
    written(tmp_path / "b/step=0/log.csv", f"episode,{column},state,reward\n1,1,home,0\n")
    assert evaluate(tmp_path, gamma=0.5, smoothing="none", **options).start_value == pytest.approx(2)


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ("vistis.csv", "no such file.*Did you mean 'visits.csv'"),
        ("*.json", "No file matches"),
        ("empty", "holds no logs"),
        ("buffer.pkl", "pickle"),
        ("log.xes", "The file is empty"),
    ],
)
def test_refusals_name_the_cause(find, log, message):
    files("visits.csv", "empty/.keep")
    written(Path("log.xes"), "")
    written(Path("buffer.pkl"), pickle.dumps([1]))
    with pytest.raises(DataError, match=message):
        find(log)


def test_an_unreadable_file_is_named(find, monkeypatch):
    def refuse(*arguments, **keywords):
        raise PermissionError(13, "Permission denied")

    files("log.csv")
    monkeypatch.setattr(Path, "open", refuse)  # root could read a file of any mode
    with pytest.raises(DataError, match=r"log\.csv: .*Permission denied"):
        find("log.csv")


def test_a_named_format_wins(find):
    files("log.json")
    assert content(find("log.json", format="CSV")) == ("csv", CSV)
    with pytest.raises(UsageError, match="Did you mean 'parquet'"):
        find("log.json", format="parket")


@pytest.mark.parametrize("packing", PACKERS)
def test_packed_files_are_unpacked_under_any_name(find, packing):
    for name in (f"log.csv.{packing}", "log.csv", "log"):
        assert content(find(written(Path(name), PACKERS[packing](CSV)))) == ("csv", CSV)


@pytest.mark.parametrize("codec", CODECS)
def test_streams_joined_end_to_end_are_all_read(find, codec):
    joined = CODECS[codec](CSV[:100]) + CODECS[codec](CSV[100:])
    assert content(find(written(Path("log"), joined))) == ("csv", CSV)


@pytest.mark.parametrize("packing", PACKERS)
@pytest.mark.parametrize("end", [100, -2])
def test_a_cut_archive_is_refused(find, packing, end):
    with pytest.raises(DataError, match="cut or damaged"):
        find(written(Path(f"log.csv.{packing}"), PACKERS[packing](CSV)[:end]))


def test_a_tar_cut_between_members_is_refused(find):
    with pytest.raises(DataError, match="cut or damaged"):
        find(written(Path("logs.tar"), tarred({"a.jsonl": JSONL, "b.jsonl": JSONL})[:1024]))


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_members_are_named_and_stay_inside_scratch(find, pack):
    members = {
        "d/p10.csv": CSV,
        "d/p2.jsonl.gz": gzip.compress(JSONL),
        "../../out.csv": CSV,
        "d/.hidden": b"",
    }
    sources = find(written(Path("logs"), pack(members)))
    assert [(source.name, source.format.name) for source in sources] == [
        ("logs/d/p2.jsonl.gz", "jsonl"),
        ("logs/d/p10.csv", "csv"),
        ("logs/out.csv", "csv"),
    ]
    assert Path(sources[2].location).parents[1].name.startswith("scratch")


@pytest.mark.parametrize("packing", ["bz2", "zip"])
def test_expansion_is_limited(find, monkeypatch, packing):
    monkeypatch.setattr(archives, "EXPANSION_FLOOR", 1 << 20)
    with pytest.raises(DataError, match="500 times its size"):
        find(written(Path("log"), PACKERS[packing](b"a" * (8 << 20))))


def test_nesting_is_limited(find):
    packed = CSV
    for _ in range(5):
        packed = gzip.compress(packed)
    with pytest.raises(DataError, match="more than 4 times"):
        find(written(Path("log"), packed))


def test_standard_input_is_known_by_its_content(find, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(JSONL))))
    assert content(find("-")) == ("jsonl", JSONL)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes here")
def test_a_pipe_is_copied(find):
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_bytes, args=[CSV], daemon=True).start()
    assert content(find("pipe")) == ("csv", CSV)
