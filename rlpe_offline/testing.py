"""A conformance test for format plugins, to call from a plugin's own tests."""

import inspect
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import polars as pl
from polars.testing import assert_frame_equal

from rlpe_offline.options.groups import LogOptions
from rlpe_offline.sources.plugins import Format
from rlpe_offline.sources.roles import wanted_by

__all__ = ["check_format"]

_AWKWARD_NAME = "lóg [1] #2 100%"
_JUNK = bytes(range(256)) * 4


def check_format(
    plugin: Any, sample: str | os.PathLike[str], *, rows: int | None = None, **options: Any
) -> pl.DataFrame:
    """Raise AssertionError unless `plugin` keeps the contract on `sample`, and return the table that it read.

    `sample` is a small, sound file or folder with `rows` rows; `options` are the plugin's `-O` options.
    """
    _check_declarations(plugin)
    format = Format(plugin.name, plugin)
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        copy = _copied(Path(sample), Path(folder, "plain", Path(sample).name))
        before = _contents(copy)
        _expect(format.recognises(str(copy)) is not False, "recognises() must be true of the sample")
        table = _read_twice(format, copy, options, folder)
        _expect(rows in (None, table.height), f"the sample should give {rows} rows, not {table.height}")
        _check_columns(table)
        _expect(
            all(isinstance(key, str) for key in format.hints(str(copy), options)), "hints() names options"
        )
        _expect(_contents(copy) == before, "scan() must leave the source as it is")
        awkward = _copied(Path(sample), Path(folder, _AWKWARD_NAME, copy.name))
        _expect(_height(format, awkward, options, folder) == table.height, "a path is no pattern or URL")
        if copy.is_file():
            for kind, content in {"an empty file": b"", "binary junk": _JUNK}.items():
                copy.write_bytes(content)
                _expect(not _height(format, copy, options, folder), f"{kind} must not give sound rows")
            _expect(not format.recognises(str(copy)), "recognises() must be false of binary junk")
    return table


def _expect(holds: object, rule: str) -> None:
    if not holds:
        raise AssertionError(f"The plugin breaks the contract: {rule}.")


def _check_declarations(plugin: Any) -> None:
    for part in ("name", "extensions", "scan"):
        _expect(hasattr(plugin, part), f"it needs `{part}`")
    _expect(re.fullmatch(r"[a-z][a-z0-9_-]*", str(plugin.name)), "`name` is one word in lower case")
    dotted = isinstance(plugin.extensions, tuple) and all(
        re.fullmatch(r"\.\w+", e) for e in plugin.extensions
    )
    _expect(dotted, '`extensions` is a tuple such as (".abc",)')
    for option in list(inspect.signature(plugin.scan).parameters.values())[1:]:
        _expect(option.kind in (option.KEYWORD_ONLY, option.VAR_KEYWORD), f"`{option.name}` is keyword-only")


def _check_columns(table: pl.DataFrame) -> None:
    _expect(table.height, "the sample gives rows")
    _expect(pl.Object not in table.dtypes, "no column holds Python objects")
    _expect(table.schema.get("__fault__", pl.String) == pl.String, "`__fault__` is text")
    _expect(table.schema.get("__line__", pl.Int64()).is_integer(), "`__line__` is a whole number")
    _expect(_sound(table).height == table.height, "a sound sample has no `__fault__`")


def _scan(format: Format, source: Path, options: Mapping[str, Any], folder: str) -> pl.LazyFrame:
    return format.scan(
        str(source),
        options,
        wanted=wanted_by(LogOptions()),
        scratch=lambda: Path(mkdtemp(dir=folder)),
    )


def _read_twice(format: Format, source: Path, options: Mapping[str, Any], folder: str) -> pl.DataFrame:
    frame = _scan(format, source, options, folder)
    table = frame.collect()
    _expect(frame.collect_schema() == table.schema, "the frame's schema is that of its rows")
    for again in (frame, _scan(format, source, options, folder)):
        try:
            assert_frame_equal(again.collect(), table)
        except AssertionError:
            _expect(False, "every run of the frame gives the same rows in the same order")
    last = table.columns[-1]
    _expect(
        frame.select(pl.selectors.by_name(last)).collect().equals(table[[last]]), "one column reads alone"
    )
    return table


def _height(format: Format, source: Path, options: Mapping[str, Any], folder: str) -> int:
    """How many sound rows are read: none if the source is refused."""
    try:
        return _sound(_scan(format, source, options, folder).collect()).height
    except (Exception, pl.exceptions.PanicException):
        return 0


def _sound(table: pl.DataFrame) -> pl.DataFrame:
    return table.filter(pl.col("__fault__").is_null()) if "__fault__" in table.columns else table


def _copied(source: Path, target: Path) -> Path:
    target.parent.mkdir()
    if source.is_dir():
        return Path(shutil.copytree(source, target, copy_function=shutil.copyfile))
    return Path(shutil.copyfile(source, target))


def _contents(source: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in source.parent.rglob("*") if path.is_file()}
