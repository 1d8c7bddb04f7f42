"""Numbers and flags from cells, typed or as people write them. A cell that is neither becomes null."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from rlpe_offline.parsing.labels import trimmed
from rlpe_offline.sources.tables import Table

_MISSING = ["", "na", "n/a", "nan", "null", "none", "<na>", "\\n"]
_FLAGS = dict.fromkeys(["true", "t", "yes", "y", "1", "1.0", "1.00", "1,0", "1,00"], True) | dict.fromkeys(
    ["false", "f", "no", "n", "0", "0.0", "0.00", "0,0", "0,00"], False
)
_EITHER_MARK = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"  # 1,234 is about one, or over a thousand
_WRITTEN_WITH = {
    ".": r"^[+-]?([1-9]\d{0,2}(,\d{3})+|\d*)(\.\d*)?([eE][+-]?\d+)?$",
    ",": r"^[+-]?([1-9]\d{0,2}(\.\d{3})+|\d*)(,\d*)?([eE][+-]?\d+)?$",
}


def missing(text: pl.Expr) -> pl.Expr:
    """Empty, or one of the words that programs write for a missing number."""
    return text.str.strip_chars().str.to_lowercase().is_in(_MISSING).fill_null(True)


def is_missing(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.String:
        return pl.select(missing(pl.lit(cells))).to_series()
    return cells.is_nan().fill_null(True) if cells.dtype.is_float() else cells.is_null()


def bare(text: pl.Expr) -> pl.Expr:
    """Without the spaces or apostrophes that group digits, and with a plain minus for (5), 5- and −5."""
    text = text.str.strip_chars().str.replace(r"^(?:−(.+)|\(([\d.,]+)\)|([\d.,]+)-)$", "-${1}${2}${3}")
    return text.str.replace_all(r"[ '’\u{a0}\u{202f}](\d{3})", "${1}")


def decimal_marks(text: pl.Series) -> frozenset[str]:
    """The decimal marks that these cells prove to be in use."""
    marked = text.filter(text.str.contains_any([".", ","]))
    if marked.is_empty():
        return frozenset()
    point, comma = (bare(pl.lit(marked)).str.contains(_WRITTEN_WITH[mark]) for mark in ".,")
    found = pl.select((point & ~comma).any().alias("."), (comma & ~point).any().alias(","))
    return frozenset(mark for mark in ".," if found[mark].item())


def is_ambiguous(cell: str) -> bool:
    return bool(re.match(_EITHER_MARK, cell.strip()) or re.fullmatch(r"[+-]?[\d.]*\d,\d+", cell.strip()))


@dataclass(frozen=True)
class NumberStyle:
    """What settles whether 1,234 is about one or over a thousand."""

    decimal: str | None = None  # the user's word
    proven: frozenset[str] = frozenset()  # marks that other cells have shown
    foreign: bool = False  # with no proof either way a point is decimal, unless the file looks foreign

    def shown(self, text: pl.Series) -> "NumberStyle":
        return replace(self, proven=self.proven | decimal_marks(text))

    @property
    def points_are_decimal(self) -> bool:
        if self.decimal or self.proven:
            return self.decimal == "." if self.decimal else self.proven == {"."}
        return not self.foreign

    def plain(self, text: pl.Expr) -> pl.Expr:
        """The cells that need no more than a cast, as most do."""
        if self.points_are_decimal:
            return text.cast(pl.Float64, strict=False)
        if self.decimal == "," or self.proven == {","}:
            text = text.str.replace(".", "?", literal=True).str.replace(",", ".", literal=True)
            return text.cast(pl.Float64, strict=False)
        return text.cast(pl.Int64, strict=False).cast(pl.Float64)

    def number(self, text: pl.Expr) -> pl.Expr:
        plain = self.plain(text)
        return pl.coalesce(plain, self._by_pattern(pl.when(plain.is_null()).then(text)))

    def _by_pattern(self, text: pl.Expr) -> pl.Expr:
        cell = bare(text)

        def read_with(mark: str) -> pl.Expr:
            digits = cell.str.replace_all("," if mark == "." else ".", "", literal=True).str.replace(",", ".")
            return pl.when(cell.str.contains(_WRITTEN_WITH[mark])).then(digits.cast(pl.Float64, strict=False))

        if self.decimal:
            return read_with(self.decimal)
        number = pl.coalesce(map(read_with, ",." if self.proven == {","} else ".,"))
        if len(self.proven) == 1:
            return number
        if not self.proven and not self.foreign:  # a late decimal comma would put earlier points in doubt
            return pl.when(~cell.str.contains(_EITHER_MARK) | ~cell.str.contains(",")).then(read_with("."))
        return pl.when(~cell.str.contains(_EITHER_MARK)).then(number)


def numbers(cells: pl.Series, style: NumberStyle | None = None) -> pl.Series:
    """Without a style, these cells settle their own decimal mark."""
    if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
        return cells.cast(pl.Float64)
    text = cells.cast(pl.String)
    style = style or NumberStyle().shown(text)
    plain = pl.select(style.plain(pl.lit(text))).to_series()
    if plain.null_count() == text.null_count():
        return plain
    written = text.unique().drop_nulls()
    cell = pl.lit(written)
    word = cell.str.strip_chars().str.to_lowercase().replace_strict({"true": 1.0, "false": 0.0}, default=None)
    meaning = pl.select(pl.coalesce(style.number(cell), word)).to_series()
    return text.replace_strict(written, meaning, default=None, return_dtype=pl.Float64)


def flags(cells: pl.Series) -> pl.Series:
    if cells.dtype in (pl.Boolean, pl.Null):
        return cells.cast(pl.Boolean)
    if cells.dtype.is_numeric():
        return (cells == 1).set((cells != 0) & (cells != 1), None)
    text = cells.cast(pl.String)
    written = text.unique().drop_nulls()
    meaning = pl.select(
        trimmed(pl.lit(written)).str.to_lowercase().replace_strict(_FLAGS, default=None)
    ).to_series()
    if meaning.null_count() == 0 and meaning.sum() == 1:  # the usual case, at a fraction of the cost
        return text == str(written.filter(meaning).item())
    return text.replace_strict(written, meaning, default=None, return_dtype=pl.Boolean)


NUMERIC_ROLES = ("reward", "weight", "survey_weight", "propensity", "conversions", "nulls")
_ENOUGH_CELLS = 10_000


def hinted_style(tables: Sequence[Table], decimal: str | None) -> NumberStyle:
    return NumberStyle(decimal, foreign=any(table.hints.get("foreign_numbers") for table in tables))


def proven_style(
    style: NumberStyle, tables: Sequence[Table], cells: pl.LazyFrame, sample: pl.DataFrame
) -> NumberStyle:
    """`cells` are the columns of numbers, and `sample` their first rows. Those mostly settle it."""
    text = [name for name, dtype in sample.schema.items() if dtype == pl.String]
    if style.decimal or not text:
        return style
    marks = _marks(sample.select(text))
    if not marks and (style.foreign or any(table.hints.get("commas_in_cells") for table in tables)):
        marked = pl.any_horizontal(pl.col(text).str.contains_any([".", ","]))
        marks = _marks(cells.select(text).filter(marked).head(_ENOUGH_CELLS).collect())
    if not marks and style.foreign:  # in other columns only a comma is proof: 2.1 may be a version
        marks = _marks(tables[0].frame.head(100).select(pl.selectors.string()).collect()) - {"."}
    return replace(style, proven=marks)


def _marks(text: pl.DataFrame) -> frozenset[str]:
    return decimal_marks(pl.concat(text.iter_columns())) if text.width else frozenset()
