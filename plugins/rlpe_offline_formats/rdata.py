"""A data frame, a matrix, or a list of columns or sequences, saved by R's `save` or `saveRDS`.

Nothing in the file is evaluated.
Options: object (its name in the file; `results$log` for a member of a list).
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from rlpe_offline import DataError
from rlpe_offline_formats.shared.cells import to_series, unique_names
from rlpe_offline_formats.shared.choice import Wanted, anything, choose_part
from rlpe_offline_formats.shared.files import read_head

name = "rdata"
extensions = (".rda", ".rdata", ".rds")
description = "A data frame, a matrix or a list of sequences saved by R"
extra = "r"
requires = ("rdata",)

_WORKSPACE_STARTS = tuple(b"RD%c%c\n" % (style, version) for style in b"XAB" for version in b"23")
_LATIN_1 = 1 << 2  # in a string's flags
_SECONDS = {"secs": 1, "mins": 60, "hours": 3600, "days": 86400, "weeks": 604800}
_SEARCH_DEPTH = 3
_ATOMIC = ("STR", "LGL", "INT", "REAL")


def recognises(source: str) -> bool:
    return read_head(source, 8).startswith((*_WORKSPACE_STARTS, b"X\n\0\0\0", b"A\n2\n", b"A\n3\n"))


def scan(
    source: str, *, wanted: Wanted = anything, hints: dict[str, Any] | None = None, object: str | None = None
) -> pl.LazyFrame:
    from rdata.parser import parse_data

    data = Path(source).read_bytes()
    is_workspace = data.startswith(_WORKSPACE_STARTS)
    file = parse_data(data, extension=".rda" if is_workspace else ".rds")
    members = _pairlist_to_dict(file.object) if is_workspace else {"": file.object}
    tables = dict(_find_tables(members, 0))
    if not tables:
        raise DataError(
            "It holds no data frame, matrix or list of sequences. In R, save as.data.frame() of it."
        )

    def merit(key: str) -> int:
        return wanted(_column_names(tables[key])) if _has_columns(tables[key], wanted) else 1

    table = tables[choose_part(tables, object, "object", merit, hints)]
    if not _has_columns(table, wanted):
        if hints is not None:
            hints["episode_scope"] = "file"
        return _read_sequences(table).lazy()
    names = unique_names(_column_names(table), wanted)
    columns = _matrix_columns(table) if _is_matrix(table) else list(map(_read_column, table.value))
    return pl.LazyFrame(
        {name: column for name, column in zip(names, columns, strict=True) if column is not None}
    )


def _has_columns(table: Any, wanted: Wanted) -> bool:
    """Whether it is a data frame, a matrix, or a list of vectors of one length, named as columns."""
    if "data.frame" in _text_attribute(table, "class") or _is_matrix(table):
        return True
    words = [
        name for name in _text_attribute(table, "names") if len(name) > 1
    ]  # sequences may be called a, b, c
    return len({len(vector.value) for vector in table.value}) == 1 and wanted(words) > 0


def _read_sequences(sequences: Any) -> pl.DataFrame:
    """A row for each state of each sequence. They are numbered, since their names may repeat."""
    states = [_read_column(vector) for vector in sequences.value]
    if len({series.dtype.is_numeric() for series in states if series is not None and len(series)}) > 1:
        raise DataError(
            "Its list mixes numbers with other vectors. In R, save a data frame, or the sequences alone."
        )
    rows = pl.DataFrame(
        {"state": to_series([[] if series is None else series.to_list() for series in states])}
    )
    if names := _text_attribute(sequences, "names"):
        rows = rows.with_columns(name=pl.Series(names))
    return rows.with_row_index("episode", offset=1).filter(pl.col("state").list.len() > 0).explode("state")


def _is_list_of_vectors(value: Any) -> bool:
    if value.info.type.name != "VEC" or _text_attribute(value, "class"):
        return False
    vectors = [item for item in value.value if item.info.type.name in _ATOMIC and not _is_matrix(item)]
    return len(vectors) == len(value.value) and any(len(vector.value) > 1 for vector in vectors)


def _find_tables(members: dict[str, Any], depth: int) -> Iterator[tuple[str, Any]]:
    for key, value in members.items():
        if "data.frame" in _text_attribute(value, "class") or _is_matrix(value) or _is_list_of_vectors(value):
            yield key, value
        elif value.info.type.name == "VEC" and depth < _SEARCH_DEPTH:
            names = _text_attribute(value, "names") or [""] * len(value.value)
            paths = (f"{key}${name or position}".lstrip("$") for position, name in enumerate(names, start=1))
            yield from _find_tables(dict(zip(paths, value.value, strict=True)), depth + 1)


def _pairlist_to_dict(node: Any) -> dict[str, Any]:
    """One of R's linked lists, by tag."""
    found = {}
    while node is not None and node.info.type.name == "LIST":
        symbol = node.tag.referenced_object or node.tag
        found[_text(symbol.value) or ""], node = node.value
    return found


def _text(characters: Any) -> str | None:
    if characters.value is None:
        return None
    return str(
        characters.value.decode("cp1252" if characters.info.gp & _LATIN_1 else "utf-8", "backslashreplace")
    )


def _text_attribute(value: Any, attribute: str) -> list[str]:
    return _strings(_pairlist_to_dict(value.attributes).get(attribute))


def _strings(vector: Any) -> list[str]:
    is_text = vector is not None and vector.info.type.name == "STR"
    return [_text(item) or "" for item in vector.value] if is_text else []


def _is_matrix(value: Any) -> bool:
    shape = _pairlist_to_dict(value.attributes).get("dim")
    return shape is not None and len(shape.value) == 2 and value.info.type.name != "VEC"


def _column_names(table: Any) -> list[str]:
    if not _is_matrix(table):
        return _text_attribute(table, "names")
    attributes = _pairlist_to_dict(table.attributes)
    given = _strings(attributes["dimnames"].value[1]) if "dimnames" in attributes else []
    return given or [f"V{number + 1}" for number in range(attributes["dim"].value[1])]


def _matrix_columns(matrix: Any) -> list[pl.Series | None]:
    rows, columns = map(int, _pairlist_to_dict(matrix.attributes)["dim"].value)
    cells = _read_vector(matrix)
    return [None if cells is None else cells.slice(column * rows, rows) for column in range(columns)]


def _read_column(value: Any) -> pl.Series | None:
    """A data frame's column, or None for one that is no data, such as a column of fitted models."""
    if _is_matrix(value):
        parts = {str(i): part for i, part in enumerate(_matrix_columns(value)) if part is not None}
        return pl.DataFrame(parts).to_struct() if parts else None
    if value.info.type.name != "VEC":
        return _read_vector(value)
    if "POSIXlt" in _text_attribute(value, "class"):
        return _clock_times(value)
    parts = {str(i): part for i, part in enumerate(map(_read_column, value.value)) if part is not None}
    if "data.frame" in _text_attribute(value, "class"):
        names = unique_names(_text_attribute(value, "names"))
        return pl.DataFrame({names[int(i)]: part for i, part in parts.items()}).to_struct() if parts else None
    return to_series([parts[str(i)].to_list() if str(i) in parts else None for i in range(len(value.value))])


def _read_vector(value: Any) -> pl.Series | None:
    kind, classes = value.info.type.name, _text_attribute(value, "class")
    if kind == "STR":
        texts = {key: _text(item) for key, item in {id(item): item for item in value.value}.items()}
        return pl.Series([texts[id(item)] for item in value.value], dtype=pl.String)
    if kind not in _ATOMIC:
        return None
    numbers = np.ma.getdata(value.value)
    missing = np.ma.getmaskarray(value.value)
    if "integer64" in classes:  # bit64 keeps its integers in the bits of doubles
        numbers = numbers.view(np.int64)
        missing = numbers == np.iinfo(np.int64).min
    series = pl.Series(numbers, nan_to_null=True).scatter(np.flatnonzero(missing), None)
    if "factor" in classes:
        levels = _read_vector(_pairlist_to_dict(value.attributes)["levels"])
        if levels is not None and "ordered" in classes:
            levels = levels.cast(pl.Enum(levels.drop_nulls()))
        return None if levels is None else levels.gather(series - 1)
    if "Date" in classes:
        times = _microseconds(series, _SECONDS["days"]).cast(pl.Datetime("us"))
        return (
            times.dt.date() if (series == series.floor()).all() else times
        )  # R prints no fraction, but keeps it
    if "POSIXct" in classes:
        return _microseconds(series, 1).cast(pl.Datetime("us", _time_zone(value) or "UTC"))
    if "difftime" in classes:
        return _microseconds(series, _SECONDS[_text_attribute(value, "units")[0]]).cast(pl.Duration("us"))
    return series


def _time_zone(times: Any) -> str | None:
    """None for the zone of the machine that saved them, which the file does not name."""
    zone = next(iter(_text_attribute(times, "tzone")), "")
    try:
        return zone if zone and pl.Series([0]).cast(pl.Datetime("us", zone)).dt.hour().count() else None
    except pl.exceptions.PolarsError:
        return None


def _clock_times(times: Any) -> pl.Series:
    """POSIXlt keeps a vector for each field of the clock. A field may run over, as in the 40th of May."""
    vectors = zip(_text_attribute(times, "names"), map(_read_vector, times.value), strict=True)
    fields = pl.select(
        pl.lit(v.first() if len(v) == 1 else v, v.dtype).alias(name) for name, v in vectors if v is not None
    )
    month = pl.date(1900 + pl.col("year") + pl.col("mon") // 12, pl.col("mon") % 12 + 1, 1)
    elapsed = pl.duration(
        days=pl.col("mday") - 1, hours="hour", minutes="min", microseconds=(pl.col("sec") * 1e6).round()
    )
    clock, is_summer = month.cast(pl.Datetime("us")) + elapsed, pl.col("isdst") > 0
    if zone := _time_zone(times):  # the hour that comes twice in autumn is summer time first
        which = pl.when(is_summer).then(pl.lit("earliest")).otherwise(pl.lit("latest"))
        clock = clock.dt.replace_time_zone(zone, ambiguous=which, non_existent="null")
    else:  # standard time, which never runs backwards
        clock -= pl.duration(hours=is_summer.cast(pl.Int64))
    return fields.select(clock).to_series()


def _microseconds(series: pl.Series, seconds: int) -> pl.Series:
    return (series.cast(pl.Float64) * seconds * 1e6).round().cast(pl.Int64, strict=False)
