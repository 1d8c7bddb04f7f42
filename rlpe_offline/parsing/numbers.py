"""Reads numbers and flags from cells, typed or as people write them. A cell that is neither becomes null."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from rlpe_offline.parsing.labels import trimmed
from rlpe_offline.sources.tables import Table

NUMERIC_ROLES = (
    "reward",
    "weight",
    "survey_weight",
    "probability",
    "propensity",
    "target_probability",
    "duration",
    "conversions",
    "nulls",
)
_ENOUGH_CELLS = 10_000
_MISSING = ["", "na", "n/a", "nan", "null", "none", "<na>", "\\n"]
_FLAGS = dict.fromkeys(["true", "t", "yes", "y", "1", "1.0", "1.00", "1,0", "1,00"], True) | dict.fromkeys(
    ["false", "f", "no", "n", "0", "0.0", "0.00", "0,0", "0,00"], False
)
_USUAL_FLAGS = (("true", "false"), ("True", "False"), ("TRUE", "FALSE"), ("1", "0"), ("1.0", "0.0"))
_CODES = "USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|NZD|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|HUF|ZAR|KRW|SGD|HKD"
_CURRENCY = rf"(?:[A-Z]{{0,2}}\p{{Sc}}|{_CODES}|kr\.?|zł|Kč)"
_EITHER_MARK = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"  # 1,234 is about one, or over a thousand
_WRITTEN_WITH = {
    ".": r"^[+-]?([1-9]\d{0,2}(,\d{3})+|\d*)(\.\d*)?([eE][+-]?\d+)?$",
    ",": r"^[+-]?([1-9]\d{0,2}(\.\d{3})+|\d*)(,\d*)?([eE][+-]?\d+)?$",
}


def missing(text: pl.Expr) -> pl.Expr:
    """Is true on a cell that is empty, or one of the words that programs write for a missing number."""
    return text.str.strip_chars().str.to_lowercase().is_in(_MISSING).fill_null(True)


def is_missing(cells: pl.Series) -> pl.Series:
    """Tells which cells, of any type, hold no value."""
    if cells.dtype == pl.String:
        return pl.select(missing(pl.lit(cells))).to_series()
    return cells.is_nan().fill_null(True) if cells.dtype.is_float() else cells.is_null()


def _digits(text: pl.Expr) -> pl.Expr:
    """Strips currency, percent and the spaces that group digits, and writes (5), 5- and −5 as -5."""
    return (
        text.str.strip_chars()
        .str.replace(rf"^{_CURRENCY}\s*-$|^-\s*{_CURRENCY}$", "0")  # as accountants write it
        .str.replace(rf"^([-−+(]?)\s*{_CURRENCY}\s*", "${1}")
        .str.replace(rf"\s*(?:{_CURRENCY}|%)(\)?)$", "${1}")
        .str.replace_all(r"[ '’\u{a0}\u{202f}](\d{3})", "${1}")
        .str.replace(r"^(?:−(.+)|\(([\d.,]+)\)|([\d.,]+)-)$", "-${1}${2}${3}")
    )


def _currency(text: pl.Expr) -> pl.Expr:
    return text.str.extract(_CURRENCY, 0)


def _evidence(text: pl.Series) -> tuple[frozenset[str], str | None]:
    """Returns the decimal marks that these cells prove to be in use, and the first currency among them."""
    shapes = text.str.replace_many(list("23456789"), ["1"] * 8).unique(maintain_order=True)  # far fewer
    cells = shapes.to_frame("cell").with_columns(digits=_digits(pl.col("cell")))
    point, comma = (pl.col("digits").str.contains(_WRITTEN_WITH[mark]) for mark in ".,")
    has_point, has_comma, currency = cells.select(
        point=(point & ~comma).any(),
        comma=(comma & ~point).any(),
        currency=_currency(pl.col("cell")).filter(point | comma).drop_nulls().first(),
    ).row(0)
    return frozenset("." * has_point + "," * has_comma), currency


@dataclass(frozen=True)
class NumberStyle:
    """How a log writes its numbers: whether 1,234 is about one or over a thousand, and in which currency."""

    decimal: str | None = None  # the user's word
    proven: frozenset[str] = frozenset()  # marks that other cells have shown
    foreign: bool = False  # with no proof either way a point is decimal, unless the file looks foreign
    currency: str | None = None  # amounts in any other cannot be added to these

    def shown(self, text: pl.Series) -> "NumberStyle":
        """Adds what these cells prove."""
        marks, currency = _evidence(text)
        return replace(self, proven=self.proven | marks, currency=self.currency or currency)

    def doubt(self, cell: str) -> str | None:
        """Says why a cell that looks like a number was not read as one, and what to do."""
        digits, currency = pl.select(a=_digits(pl.lit(cell)), b=_currency(pl.lit(cell))).row(0)
        if not any(re.match(pattern, digits) for pattern in _WRITTEN_WITH.values()):
            return None
        if currency not in (None, self.currency):
            return (
                f"is in {currency}, and the first amounts are in {self.currency or 'no currency'}. "
                "Convert them to one currency, or keep one with --where."
            )
        if re.match(_EITHER_MARK, digits) or "," in digits:
            return "may have a decimal mark or a thousands mark. Pass --decimal . or --decimal ,"
        return None

    @property
    def points_are_decimal(self) -> bool:
        if self.decimal or self.proven:
            return self.decimal == "." if self.decimal else self.proven == {"."}
        return not self.foreign

    def plain(self, text: pl.Expr) -> pl.Expr:
        """Reads the cells that need no more than a cast, as most do."""
        if self.points_are_decimal:
            return text.cast(pl.Float64, strict=False)
        if self.decimal == "," or self.proven == {","}:
            text = text.str.replace(".", "?", literal=True).str.replace(",", ".", literal=True)
            return text.cast(pl.Float64, strict=False)
        return text.cast(pl.Int64, strict=False).cast(pl.Float64)

    def number(self, text: pl.Expr) -> pl.Expr:
        """Reads every cell that is a number in this style. 5% is 0.05."""
        plain = self.plain(text)
        rest = pl.when(plain.is_null()).then(text)
        currency = _currency(rest)
        amount = self._by_pattern(rest) / pl.when(rest.str.contains("%", literal=True)).then(100).otherwise(1)
        return pl.coalesce(
            plain, pl.when(currency.is_null() | currency.eq_missing(self.currency)).then(amount)
        )

    def _by_pattern(self, text: pl.Expr) -> pl.Expr:
        cell = _digits(text)

        def read_with(mark: str) -> pl.Expr:
            digits = cell.str.replace_all("," if mark == "." else ".", "", literal=True).str.replace(",", ".")
            return pl.when(cell.str.contains(_WRITTEN_WITH[mark])).then(digits.cast(pl.Float64, strict=False))

        if self.decimal:
            return read_with(self.decimal)
        number = pl.coalesce(map(read_with, ",." if self.proven == {","} else ".,"))
        if len(self.proven) == 1:
            return number
        # Money seldom has three decimals, so €1.200 is in doubt in any file.
        if not (
            self.proven or self.foreign or self.currency
        ):  # a late comma would put earlier points in doubt
            return pl.when(~cell.str.contains(_EITHER_MARK) | ~cell.str.contains(",")).then(read_with("."))
        return pl.when(~cell.str.contains(_EITHER_MARK)).then(number)


def numbers(cells: pl.Series, style: NumberStyle | None = None) -> pl.Series:
    """Reads a column as floats. Without a style, its cells settle their own."""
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
    """Reads a column as booleans."""
    if cells.dtype in (pl.Boolean, pl.Null):
        return cells.cast(pl.Boolean)
    if cells.dtype.is_numeric():
        return (cells == 1).set((cells != 0) & (cells != 1), None)
    text = cells.cast(pl.String)
    for yes, no in _USUAL_FLAGS:  # two comparisons cost a fraction of finding the distinct cells
        if text.first() in (yes, no) and ((is_yes := text == yes) | (text == no)).all():
            return is_yes
    written = text.unique().drop_nulls()
    meaning = pl.select(
        trimmed(pl.lit(written)).str.to_lowercase().replace_strict(_FLAGS, default=None)
    ).to_series()
    return text.replace_strict(written, meaning, default=None, return_dtype=pl.Boolean)


def hinted_style(tables: Sequence[Table], decimal: str | None) -> NumberStyle:
    """Returns the style that the user's option and the formats give, before any cell is seen."""
    return NumberStyle(decimal, foreign=any(table.hints.get("foreign_numbers") for table in tables))


def proven_style(
    style: NumberStyle, tables: Sequence[Table], cells: pl.LazyFrame, sample: pl.DataFrame
) -> NumberStyle:
    """Adds what the log's cells prove. `sample` has the first rows of its columns of numbers.

    Those mostly settle it. Only where they do not is more of `cells` read.
    """
    text = [name for name, dtype in sample.schema.items() if dtype == pl.String]
    if not text:
        return style
    style = style.shown(_stacked(sample.select(text)))
    if "reward" in text and not sample["reward"].str.contains("[1-9]").any():  # the first amount is far down
        paid = cells.select("reward").filter(pl.col("reward").str.contains("[1-9]")).head(1).collect()
        style = replace(style, currency=style.shown(paid.to_series()).currency)
    if style.decimal:
        return replace(style, proven=frozenset())
    if not style.proven and (style.foreign or any(table.hints.get("commas_in_cells") for table in tables)):
        marked = pl.any_horizontal(pl.col(text).str.contains_any([".", ","]))
        style = style.shown(_stacked(cells.select(text).filter(marked).head(_ENOUGH_CELLS).collect()))
    if not style.proven and style.foreign:  # in other columns only a comma is proof: 2.1 may be a version
        others = tables[0].frame.head(100).select(pl.selectors.string()).collect()
        style = replace(style, proven=_evidence(_stacked(others))[0] - {"."})
    return style


def _stacked(text: pl.DataFrame) -> pl.Series:
    return pl.concat([pl.Series(dtype=pl.String), *text.iter_columns()])
