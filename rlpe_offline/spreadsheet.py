"""CSV that is safe to open in a spreadsheet: no cell of text is taken for a formula."""

import io

import polars as pl

_FORMULA = r"^'*(\s*[=+\-@]|[\t\r])"  # a leading ' gets another, so that `restored` can tell them apart
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def _is_risky(text: pl.Expr) -> pl.Expr:
    return text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)


def _defused(text: pl.Expr) -> pl.Expr:
    return pl.when(_is_risky(text)).then("'" + text).otherwise(text).name.keep()


def restored(text: pl.Expr) -> pl.Expr:
    """The text without the `'` that `safe_csv` gave it."""
    bare = text.str.strip_prefix("'")
    return pl.when(_is_risky(bare)).then(bare).otherwise(text).name.keep()


def safe_csv(frame: pl.DataFrame) -> bytes:
    """The frame as CSV in UTF-8. Text that starts like a formula, in a cell or the header, gets a `'`."""
    names = pl.DataFrame({"name": frame.columns}).select(_defused(pl.col("name")))["name"]
    frame = frame.with_columns(_defused(pl.col(pl.String)))
    content = io.BytesIO()
    frame.rename(dict(zip(frame.columns, names, strict=True))).write_csv(content)
    return content.getvalue()
