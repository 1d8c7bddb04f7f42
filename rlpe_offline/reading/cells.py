"""Numbers and flags from cells, typed or as people write them. A cell that is neither becomes null."""

import polars as pl

from rlpe_offline.reading.labels import trimmed

_MISSING = ["", "na", "n/a", "nan", "null", "none", "<na>", "\\n"]
_FLAGS = dict.fromkeys(["true", "t", "yes", "y", "1", "1.0", "1.00", "1,0", "1,00"], True) | dict.fromkeys(
    ["false", "f", "no", "n", "0", "0.0", "0.00", "0,0", "0,00"], False
)
_EITHER_MARK = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"  # 1,234 is about one, or over a thousand
_WRITTEN_WITH = {
    ".": r"^[+-]?([1-9]\d{0,2}(,\d{3})+|\d*)(\.\d*)?([eE][+-]?\d+)?$",
    ",": r"^[+-]?([1-9]\d{0,2}(\.\d{3})+|\d*)(,\d*)?([eE][+-]?\d+)?$",
}


def is_missing(cells: pl.Series) -> pl.Series:
    """Empty, NaN, or one of the words that programs write for a missing number."""
    if cells.dtype == pl.String:
        return cells.str.strip_chars().str.to_lowercase().is_in(_MISSING).fill_null(True)
    return cells.is_nan().fill_null(True) if cells.dtype.is_float() else cells.is_null()


def _bare(text: pl.Series) -> pl.Series:
    """Without the spaces or apostrophes that group digits, and with a plain minus."""
    text = text.str.strip_chars().str.replace("−", "-", literal=True)
    return text.str.replace_all(r"[ '’\u{a0}\u{202f}](\d{3})", "${1}")


def decimal_marks(text: pl.Series) -> set[str]:
    """The decimal marks that these cells prove to be in use."""
    marked = _bare(text.filter(text.str.contains_any([".", ","])))
    fits = {mark: marked.str.contains(pattern) for mark, pattern in _WRITTEN_WITH.items()}
    return {mark for mark, other in (".,", ",.") if (fits[mark] & ~fits[other]).any()}


def is_ambiguous(text: pl.Series) -> pl.Series:
    return _bare(text).str.contains(_EITHER_MARK)


def numbers(
    cells: pl.Series, decimal: str | None = None, *, proven: frozenset[str] = frozenset(), foreign: bool = False
) -> pl.Series:
    """Float64. Without `decimal`, the marks `proven` elsewhere or in these cells settle what 1,234 is.

    With no proof either way a point is a decimal point, unless the file looks `foreign`.
    """
    if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
        return cells.cast(pl.Float64)
    text = cells.cast(pl.String)
    plain = text.cast(pl.Float64, strict=False)
    points_are_decimal = decimal == "." or (decimal is None and "," not in proven and not foreign)
    if plain.null_count() == text.null_count() and points_are_decimal:
        return plain
    marks = {decimal} if decimal else decimal_marks(text) | proven
    cell = pl.col("cell")

    def read_with(mark: str) -> pl.Expr:
        digits = cell.str.replace_all("," if mark == "." else ".", "", literal=True).str.replace(",", ".")
        return pl.when(cell.str.contains(_WRITTEN_WITH[mark])).then(digits.cast(pl.Float64, strict=False))

    if len(marks) == 1:
        number = read_with(*marks)
        if not decimal:
            number = pl.coalesce(number, read_with("."), read_with(","))
    else:
        settled = ~cell.str.contains(_EITHER_MARK) | (cell.str.contains(r"\.") & (not marks and not foreign))
        number = pl.when(settled).then(pl.coalesce(read_with("."), read_with(",")))
    word = cell.str.to_lowercase().replace_strict({"true": 1.0, "false": 0.0}, default=None)
    return _bare(text).to_frame("cell").select(pl.coalesce(number, word).alias(cells.name)).to_series()


def flags(cells: pl.Series) -> pl.Series:
    if cells.dtype in (pl.Boolean, pl.Null):
        return cells.cast(pl.Boolean)
    if cells.dtype.is_numeric():
        return (cells == 1).set((cells != 0) & (cells != 1), None)
    text = cells.cast(pl.String)
    written = text.unique().drop_nulls()
    meaning = trimmed(pl.lit(written)).str.to_lowercase().replace_strict(_FLAGS, default=None)
    return text.replace_strict(written, pl.select(meaning).to_series(), default=None, return_dtype=pl.Boolean)
