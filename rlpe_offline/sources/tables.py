"""Opens what the user gave (files, samples or frames) as lazy tables."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any, TypeAlias

import polars as pl

import rlpe_offline_samples
from rlpe_offline.errors import DataError, RlpeError, UsageError, did_you_mean
from rlpe_offline.options.groups import LogOptions
from rlpe_offline.sources.arrow_types import convert_extensions, decode_bytes
from rlpe_offline.sources.discover import Source, find_sources
from rlpe_offline.sources.episode_rows import expand_episodes
from rlpe_offline.sources.frames import lazy_frame
from rlpe_offline.sources.roles import folded, wanted_by
from rlpe_offline.sources.secrets import scheme_of

Types: TypeAlias = Mapping[str, pl.DataType]  # that columns of text are likely to hold

SAMPLE_PREFIX = "sample:"
LINE, FAULT, START, UNORDERED = "__line__", "__fault__", "__start__", "__unordered__"
RESERVED = (LINE, FAULT, START, UNORDERED)  # what a format may say about a row, beside its cells
POLARS_FAILURES = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)


class Hints(Mapping[str, Any]):
    """What a format suggests about one source, mostly log options. It is read-only, and can be pickled."""

    def __init__(self, hints: Mapping[str, Any] | None = None) -> None:
        self._hints = dict(hints or {})

    def __getitem__(self, name: str) -> Any:
        return self._hints[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._hints)

    def __len__(self) -> int:
        return len(self._hints)


@dataclass(frozen=True)
class Blocks:
    """The rows of `frame` in blocks, for threads to read as they need them. polars would read far ahead."""

    frame: pl.LazyFrame
    cuts: Sequence[int]  # the row at which each begins, from 0, and then the number of rows
    scan: Callable[[int, int, Types], pl.LazyFrame]
    """The rows from one cut up to a later one. It may read columns in those types, and fail on a misfit."""


@dataclass(frozen=True)
class Table:
    """The rows of one source, not yet read."""

    name: str
    frame: pl.LazyFrame
    schema: pl.Schema
    undecoded: pl.LazyFrame  # with its bytes still bytes, as a store keeps it
    hints: Hints = field(default_factory=Hints)
    size: float = math.inf  # the bytes of its file, if it is one
    blocks: Blocks | None = None

    @property
    def own_blocks(self) -> Blocks | None:
        """The blocks, unless the frame has been replaced since."""
        return self.blocks if self.blocks and self.blocks.frame is self.frame else None

    @property
    def columns(self) -> list[str]:
        return [name for name in self.schema if name not in RESERVED]

    @property
    def folder_columns(self) -> Sequence[str]:
        """The columns that its path gives, as in `date=2024-01-01/part.parquet`."""
        return tuple(self.hints.get("folder_columns", ()))


class Scratch:
    """Makes empty folders, which all go when this object is closed or collected."""

    def __init__(self, parent: Any = None) -> None:
        self._parent = Path(os.path.expanduser(parent)) if parent else None  # noqa: PTH111 - never raises
        self._root: TemporaryDirectory[str] | None = None
        self._offered: Path | None = None

    def __call__(self) -> Path:
        try:
            if self._parent:
                self._parent.mkdir(parents=True, exist_ok=True)
            self._root = self._root or TemporaryDirectory(prefix="rlpe-", dir=self._parent)
            return Path(mkdtemp(dir=self._root.name)).absolute()
        except OSError as error:
            raise DataError(f"No scratch folder can be made: {error}. Name one with --scratch.") from None

    def for_plugin(self) -> Path:
        """Return an empty folder. Most plugins write nothing, so one that stayed empty is used again."""
        if self._offered is None or any(self._offered.iterdir()):
            self._offered = self()
        return self._offered

    def close(self) -> None:
        if self._root:
            self._root.cleanup()
        self._root = self._offered = None

    __del__ = close


def is_path(log: Any) -> bool:
    return isinstance(log, str | os.PathLike)


def sample_options(logs: Sequence[Any]) -> dict[str, Any]:
    """Return the options that the named samples come with."""
    return {
        key: value for log in logs if (sample := _find_sample(log)) for key, value in sample.options.items()
    }


def _find_sample(log: Any) -> rlpe_offline_samples.Sample | None:
    if not (isinstance(log, str) and log.startswith(SAMPLE_PREFIX)):
        return None
    name, samples = log.removeprefix(SAMPLE_PREFIX), rlpe_offline_samples.SAMPLES
    if name not in samples:
        raise UsageError(f"There is no sample {name!r}.{did_you_mean(name, samples)} See `rlpe samples`.")
    return samples[name]


def find_log_sources(logs: Sequence[Any], options: LogOptions, scratch: Scratch) -> list[Source]:
    """Find the sources that paths, URLs and sample names stand for."""
    paths = [sample.path if (sample := _find_sample(log)) else log for log in logs]
    names = {str(path): log for path, log in zip(paths, logs, strict=True) if path is not log}
    sources = find_sources(paths, options.reading.format, scratch)
    return [replace(source, name=names.get(source.name, source.name)) for source in sources]


def open_tables(logs: Sequence[Any], options: LogOptions, scratch: Scratch) -> list[Table]:
    """Open files or frames as one table each."""
    if all(map(is_path, logs)):
        return [open_source(source, options, scratch) for source in find_log_sources(logs, options, scratch)]
    if any(map(is_path, logs)):
        raise UsageError("Give either files or frames, not both.")
    names = ["the frame"] if len(logs) == 1 else [f"frame {number + 1}" for number in range(len(logs))]
    return [
        _as_steps(make_table(name, lazy_frame(log)), options) for name, log in zip(names, logs, strict=True)
    ]


def open_source(source: Source, options: LogOptions, scratch: Scratch) -> Table:
    """Scan a source with its format, and add the columns that its folders give."""
    given, hints = dict(options.reading.format_options), dict[str, Any]()
    # A worker, or this process later on, may be in another folder.
    location = source.location if scheme_of(source.location) else str(Path(source.location).absolute())
    if location.encode(errors="ignore").decode() != location:
        raise DataError(f"{source.name!r}: Its name is not UTF-8, which polars needs. Rename it.")
    try:
        frame = source.format.scan(
            location,
            given,
            wanted=wanted_by(options),
            scratch=scratch.for_plugin,
            step_limit=options.endings.step_limit,
            hints=hints,
        )
        hints |= source.format.hints(location, given)
    except RlpeError as error:
        error.args = (f"{source.name}: {error}",)
        raise
    steps, blocks = hints.pop("steps", None), hints.pop("blocks", None)
    table = make_table(source.name, frame, hints)
    own = set(map(folded, table.schema)) if source.keys else set()
    keys = {
        key: pl.lit(value or None, pl.String) for key, value in source.keys.items() if folded(key) not in own
    }
    if keys:
        table = make_table(source.name, frame.with_columns(**keys), hints | {"folder_columns": [*keys]})
    return replace(
        _as_steps(table, options, steps), size=source.size, blocks=blocks and Blocks(frame, *blocks)
    )


def _as_steps(table: Table, options: LogOptions, steps: str | None = None) -> Table:
    """Give each step a row, if each row holds an episode. `steps` names their list, or is empty for none."""
    if steps == "" or not any(dtype in (pl.List, pl.Struct) for dtype in table.schema.dtypes()):
        return table
    hinted = {name: value for name, value in table.hints.items() if name in options.names()}
    try:
        frame, hints = expand_episodes(
            table.undecoded, LogOptions().updated(**hinted | options.given()), steps
        )
    except DataError as error:
        raise DataError(f"{table.name}: {error}") from None
    except POLARS_FAILURES as error:
        raise unreadable(table.name, error) from error
    return make_table(table.name, frame, {**table.hints, **hints})


def make_table(name: str, frame: pl.LazyFrame, hints: Mapping[str, Any] | None = None) -> Table:
    try:
        undecoded = convert_extensions(frame)
        frame = decode_bytes(undecoded)
        return Table(name, frame, frame.collect_schema(), undecoded, Hints(hints))
    except POLARS_FAILURES as error:
        raise unreadable(name, error) from error


def unreadable(name: str, error: BaseException) -> DataError:
    """Make the error for a table that polars failed to read."""
    cause = str(error).strip().partition("\n")[0][:300].rstrip(".")
    if "utf-8" in cause.lower() or "utf8" in cause.lower():
        return DataError(
            f"{name}: This is not all UTF-8 text. Name its encoding, such as -O encoding=cp1252."
        )
    return DataError(f"{name}: Could not read it: {cause}. If it is cut or damaged, get a fresh copy.")


def read_lines(path: Any) -> pl.Series:
    """Read the lines of a text file, in any of the encodings that a log may have."""
    whole_lines = {"header": "line", "separator": "\x1f", "quote": ""}
    return read_table(path, format="csv", format_options=whole_lines)["line"]


def read_table(source: Any, **options: Any) -> pl.DataFrame:
    """Read a small side table, such as a policy, from a file of any format or a frame."""
    scratch = Scratch()
    try:
        frames = [
            _collect(table) for table in open_tables([source], LogOptions().updated(**options), scratch)
        ]
    finally:
        scratch.close()
    return pl.concat(frames, how="diagonal_relaxed")


def _collect(table: Table) -> pl.DataFrame:
    try:
        frame = table.frame.collect()
    except POLARS_FAILURES as error:
        raise unreadable(table.name, error) from error
    if FAULT in frame.columns and len(faulty := frame[FAULT].is_not_null().arg_true()):
        raise DataError(f"{table.name}, row {faulty[0] + 1}: {frame[FAULT][faulty[0]]}.")
    return frame.drop(RESERVED, strict=False)
