import json
import re
import subprocess
import sys
import zipfile
from importlib.metadata import entry_points
from pathlib import Path

import polars as pl
import pytest
from hatchling.builders.wheel import WheelBuilder

import rlpe_offline
from rlpe_offline import DataError, UsageError
from rlpe_offline.sources import plugins
from rlpe_offline.testing import check_format
from table_reading import cells, read, written

GUIDE = Path(__file__).parents[2] / "docs" / "plugins.md"
SOUND = "import polars as pl\nname = 'x'\ndef scan(source): return pl.LazyFrame({'by': [__name__]})\n"


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder of installed packages."""

    def forget():
        for remembered in (plugins._installed, plugins._load, plugins._candidates):
            remembered.cache_clear()

    (folder := tmp_path / "site").mkdir()
    monkeypatch.syspath_prepend(folder)
    forget()
    yield folder
    forget()
    for module in folder.glob("*.py"):
        sys.modules.pop(module.stem, None)


def install(site, **modules):
    points = "".join(f"{name} = plugin_{name}\n" for name in modules)
    written(site / "third-1.dist-info/METADATA", "Name: third\nVersion: 1\n")
    written(site / "third-1.dist-info/entry_points.txt", f"[rlpe_offline.formats]\n{points}")
    for name, code in modules.items():
        written(site / f"plugin_{name}.py", code)


def test_the_example_in_the_guide_installs_and_works(site, tmp_path):
    for name, language in (("rlpe_pairs.py", "python"), ("pyproject.toml", "toml")):
        code = re.search(f"```{language}\n(.*?)```", GUIDE.read_text(encoding="utf-8"), re.DOTALL)[1]
        written(tmp_path / "project" / name, code)
    [wheel] = WheelBuilder(str(tmp_path / "project")).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    log = written(
        tmp_path / "visits.pairs",
        "episode=1 state=home reward=1\nepisode=1 reward=4 state=cart\n\nepisode=2 state=home reward=0\n",
    )
    check_format(plugins.format_named("pairs").plugin, log, rows=3)
    values = rlpe_offline.evaluate(log, smoothing="none").values
    assert dict(values.select("state", "value").rows()) == pytest.approx({"home": 2.5, "cart": 4})


def test_broken_plugins_are_reported_and_stop_no_other(site, tmp_path):
    install(
        site, crashes="1 / 0", exits="raise SystemExit(3)", bare="name = 'x'", odd=SOUND + "extensions = '.x'"
    )
    problems = {format.name: format.problem for format in plugins.list_formats() if format.problem}
    assert problems.keys() == {"crashes", "exits", "bare", "odd"}
    assert "ZeroDivisionError" in problems["crashes"]
    assert "lacks extensions and scan" in problems["bare"]
    log = written(tmp_path / "log", "state,reward\na,1\n")
    assert cells(log)["state"] == ["a"]
    with pytest.raises(DataError, match="crashes format failed to load"):
        read(log, format="crashes")


def test_a_plugin_may_share_an_extension_by_content(site, tmp_path):
    install(site, own=SOUND + "extensions = ('.JSON',)\ndef recognises(source): return 'own' in source[-9:]")
    assert cells(written(tmp_path / "own.json", '[{"a": 1}]')) == {"by": ["plugin_own"]}
    assert cells(written(tmp_path / "other.json", '[{"a": 1}]')) == {"a": [1]}


def test_what_a_plugin_gets_wrong_is_a_data_error(site, tmp_path):
    head = "name = 'x'\nextensions = ()\n"
    install(site, fails=head + "def scan(source): raise KeyError('k')", lazy=head + "def scan(source): pass")
    log = written(tmp_path / "log", "text")
    with pytest.raises(DataError, match="Could not read it as fails: 'k'"):
        read(log, format="fails")
    with pytest.raises(DataError, match="returned NoneType"):
        read(log, format="lazy")


def test_an_unknown_option_names_the_nearest(tmp_path):
    log = written(tmp_path / "log.jsonl", '{"a": 1}')
    with pytest.raises(UsageError, match="Did you mean 'encoding'"):
        read(log, encodng="utf-8")
    with pytest.raises(UsageError, match="no option 'scratch'"):
        read(log, scratch="elsewhere")


def test_the_listed_extensions_cover_those_that_the_plugins_declare():
    listed = {point.name for point in entry_points(group=plugins.EXTENSIONS_GROUP)}
    declared = {
        format.name + extension for format in plugins.list_formats() for extension in format.extensions
    }
    assert declared - listed <= {"csv.txt"}  # which says nothing, and is told by content


@pytest.mark.parametrize(("kind", "asked"), [("csv", {"csv"}), ("parquet", {"parquet", "minari", "rllib"})])
def test_a_plain_table_imports_no_other_format_and_no_heavy_library(tmp_path, kind, asked):
    getattr(pl.DataFrame({"state": ["a"], "reward": [1]}), f"write_{kind}")(tmp_path / f"log.{kind}")
    code = (
        "import json, sys; from rlpe_offline.sources.discover import find_sources;"
        "find_sources(sys.argv[1:], None, None); print(json.dumps(list(sys.modules)))"
    )
    modules = json.loads(subprocess.check_output([sys.executable, "-c", code, tmp_path / f"log.{kind}"]))
    assert {
        match[1] for name in modules if (match := re.match(r"rlpe_offline_formats\.([a-z]\w*)", name))
    } - {"shared"} == asked
    assert not {"pyarrow", "h5py", "fsspec", "pandas"} & set(modules)
