"""XES event logs (IEEE 1849), streamed: a row for each event, with its trace's attributes under `case:`.

`case:index` numbers the traces and is the episode, since trace names may repeat or be missing.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.parsers import expat

import polars as pl

from rlpe_offline import DataError
from rlpe_offline_formats.shared.batches import concat_cells
from rlpe_offline_formats.shared.cells import MAX_DEPTH, to_frame
from rlpe_offline_formats.shared.files import read_opening

name = "xes"
extensions = (".xes",)
description = "XES event logs from process mining"

LONGEST_TAG = 16 << 20
_BLOCK = 1 << 20
_BATCH_EVENTS = 20_000
_EPISODE, _TIME = "case:index", "time:timestamp"
_TRACE, _LINE = "\0trace", "\0line"  # no key in XML can be these
_SIMPLE = ("string", "date", "int", "float", "boolean", "id")


def recognises(source: str) -> bool:
    head = read_opening(source, 1 << 14)
    return head.startswith(b"<") and bool(re.search(rb"<(\w+:)?log[\s>]", head))


def hints(source: str) -> dict[str, Any]:
    return {"episode": [_EPISODE], "episode_scope": "file", "state": ["concept:name"]}


def scan(source: str, *, scratch: Path, hints: dict[str, Any] | None = None) -> pl.LazyFrame:
    events = concat_cells(_read_batches(source), scratch)
    if not events.collect_schema():
        raise DataError("It holds no events.")
    if hints is not None:  # without times, events are in the order of the file
        hints["order"] = [_TIME if _TIME in events.collect_schema() else ""]
    return events


def _read_batches(source: str) -> Iterator[pl.DataFrame]:
    reader = _Reader()
    with Path(source).open("rb") as file:
        while block := file.read(_BLOCK):
            reader.feed(block)
            if file.tell() - reader.parser.CurrentByteIndex > LONGEST_TAG:
                raise DataError(
                    f"Line {reader.line}: a tag is longer than {LONGEST_TAG >> 20} MB. Is this XES?"
                )
            yield from reader.take()
    reader.feed(b"")
    reader.close_batch()
    yield from reader.take()


class _Reader:
    """Collects attributes as they come. Depth tells an event's own from defaults and nested ones."""

    def __init__(self) -> None:
        self.parser = expat.ParserCreate()
        self._ready: list[pl.DataFrame] = []
        self._events: list[dict[str, Any]] = []
        self._traces: list[dict[str, Any]] = []
        self._trace_count = 0
        self._event_keys: dict[str, set[str]] = {tag: set() for tag in _SIMPLE}
        self._trace_keys: dict[str, set[str]] = {tag: set() for tag in _SIMPLE}
        self._event: dict[str, Any] | None = None
        self._in_trace = False
        self._depth = 0
        self._closed: list[str] = []
        self.parser.StartElementHandler = self._start
        self.parser.EndElementHandler = self._closed.append  # a builtin: half as many calls into Python
        self.parser.EntityDeclHandler = self.parser.SkippedEntityHandler = self._refuse_entity

    @property
    def line(self) -> int:
        return self.parser.CurrentLineNumber

    def feed(self, block: bytes) -> None:
        try:
            self.parser.Parse(block, not block)
        except expat.ExpatError as error:
            if not block:
                raise DataError(f"The XML is cut short at line {error.lineno}. Get a fresh copy.") from None
            raise DataError(f"This is not valid XML: {error}. Correct it there.") from None
        except (LookupError, ValueError) as error:
            raise DataError(f"Its encoding cannot be read ({error}). Save it as UTF-8.") from None
        self._depth -= len(self._closed)
        self._closed.clear()

    def take(self) -> list[pl.DataFrame]:
        ready, self._ready = self._ready, []
        return ready

    def close_batch(self) -> None:
        if self._events:
            events = _cast_declared_types(to_frame(self._events), self._event_keys)
            traces = _cast_declared_types(to_frame(self._traces), self._trace_keys)
            own = traces[events[_TRACE] - self._traces[0][_TRACE]].drop(_TRACE)
            columns = events.to_dict()
            # Some exporters copy the trace's attributes to its events, under these same names. Its own win.
            for series in own:
                copied = columns.get(series.name)
                columns[series.name] = (
                    series if copied is None else pl.select(pl.coalesce(series, copied)).to_series()
                )
            columns |= {_EPISODE: columns.pop(_TRACE), "__line__": columns.pop(_LINE)}
            self._ready.append(pl.DataFrame(columns))
        self._events, self._traces = [], []

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        depth = self._depth - len(self._closed)
        if depth == 4 and self._event is not None and tag in self._event_keys:  # nearly every element
            try:
                key = attributes["key"]
                self._event[key] = attributes["value"]
                self._event_keys[tag].add(key)
            except KeyError:
                pass  # an attribute without a value is an empty cell
        elif ":" in tag:
            self._depth -= 1
            self._start(tag.rpartition(":")[2], attributes)
        elif depth == 3 and self._in_trace:
            self._start_in_trace(tag, attributes)
        else:
            self._start_elsewhere(tag, depth)

    def _start_in_trace(self, tag: str, attributes: dict[str, str]) -> None:
        self._event = None
        if tag == "event":
            self._event = {_TRACE: self._trace_count, _LINE: self.line}
            self._events.append(self._event)
        elif tag in self._trace_keys and "key" in attributes:
            key = f"case:{attributes['key']}"
            self._traces[-1][key] = attributes.get("value")
            self._trace_keys[tag].add(key)
        elif tag == "trace":
            self._start_elsewhere(tag, 3)

    def _start_elsewhere(self, tag: str, depth: int) -> None:
        if depth == 1 and tag != "log":
            raise DataError(f"This XML is not XES: it starts with <{tag}>, not <log>.")
        if depth > MAX_DEPTH:
            raise DataError(f"Line {self.line}: elements are nested more than {MAX_DEPTH} deep.")
        if tag == "event" or (tag == "trace" and depth != 2):
            home = "<trace>" if tag == "event" else "<log>"
            raise DataError(f"Line {self.line}: this <{tag}> is not directly in a {home}. Export it by case.")
        if depth == 2:
            self._event, self._in_trace = None, tag == "trace"
        if tag == "trace":
            if len(self._events) + len(self._traces) >= _BATCH_EVENTS:
                self.close_batch()
            self._trace_count += 1
            self._traces.append({_TRACE: self._trace_count})

    def _refuse_entity(self, entity: str, *details: object) -> None:
        raise DataError(
            f"Line {self.line}: the XML entity {entity!r} is not expanded. Write its text in place."
        )


def _cast_declared_types(batch: pl.DataFrame, keys: dict[str, set[str]]) -> pl.DataFrame:
    """Columns in the type that their tags declare, if every value is of it. The rest stay text."""
    columns = batch.to_dict()
    for key, text in columns.items():
        tags = {tag for tag in keys if key in keys[tag]}
        if text.dtype != pl.String:
            continue
        if tags == {"date"}:
            zoned = text.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%#z", time_unit="us", strict=False)
            typed = zoned.cast(pl.Datetime("us", "UTC"))
        elif tags in ({"int"}, {"float"}):
            typed = text.cast(pl.Int64 if tags == {"int"} else pl.Float64, strict=False)
        elif tags == {"boolean"}:
            truths = {"true": True, "1": True, "false": False, "0": False}
            typed = text.str.to_lowercase().replace_strict(truths, default=None, return_dtype=pl.Boolean)
        else:
            continue
        if typed.null_count() == text.null_count():
            columns[key] = typed
    return pl.DataFrame(columns)
