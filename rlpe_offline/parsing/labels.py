"""Labels as users write them: cleaning a column of them, joining parts, and finding a typed one."""

from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl

from rlpe_offline.errors import DataError

# What programs write for an empty cell.
MISSING_WORDS = ("NA", "<NA>", "N/A", "#N/A", "NULL", "null", "\\N", "NaN", "nan")
_WHOLE_NUMBER = r"^[+-]?\d+(\.0)?$"


def trimmed(text: pl.Expr) -> pl.Expr:
    """Without surrounding spaces, and null where nothing is left."""
    stripped = text.str.strip_chars()
    return pl.when(stripped != "").then(stripped)


def normalized(text: pl.Expr) -> pl.Expr:
    """Trimmed, and in one Unicode form: é is the same, be it one character or two."""
    return trimmed(text).str.normalize("NFC")


def may_be_untidy(text: pl.Series) -> bool:
    """False if `normalized` would surely change nothing, which is quicker to see than to do."""
    return text.str.contains(r"^ | $|^$|[^ -~]").any()


def cleaned(labels: pl.Series) -> pl.Series:
    """Normalized, and without a trailing `.0` if the whole column holds whole numbers."""
    if labels.dtype.is_float():
        labels = labels.fill_nan(None)
        whole = ((labels == labels.floor()) & (labels.abs() < 2.0**63)).all()
        return labels.cast(pl.Int64) if whole else labels
    if labels.dtype != pl.String:
        return labels
    if may_be_untidy(labels):
        labels = pl.select(normalized(pl.lit(labels))).to_series().alias(labels.name)
    if labels.str.ends_with(".0").any() and labels.str.contains(_WHOLE_NUMBER).all():
        return labels.str.strip_suffix(".0")
    return labels


def joined(parts: Sequence[pl.Expr]) -> pl.Expr:
    """One label for several parts, escaped so that two tuples never merge."""
    escaped = (part.cast(pl.String).str.replace_many(["\\", "|"], ["\\\\", "\\|"]) for part in parts)
    return pl.concat_str([part.fill_null("") for part in escaped], separator="|")


def label_text(parts: Sequence[str]) -> pl.Expr:
    return joined([pl.col(part) for part in parts]) if len(parts) > 1 else pl.col(parts).cast(pl.String)


def spelling(text: pl.Expr) -> pl.Expr:
    """What a label has in common with the other ways to type it: 4, '4.0' and ' 4' share one."""
    return (
        normalized(text)
        .str.replace_all(r"(^|\|)([+-]?\d+)\.0(\||$)", "${1}${2}${3}")
        .str.replace_all(r"(\|[+-]?\d+)\.0(\||$)", "${1}${2}")
        .replace(BOOLEANS)
    )


BOOLEANS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}


def as_typed(labels: Iterable[Any] | pl.Series) -> pl.Series:
    """Labels from Python or a file as text. A tuple stands for a composite label."""
    if isinstance(labels, pl.Series) and not labels.dtype.is_nested():
        return labels.cast(pl.String)
    return pl.Series([_text(label) for label in labels], dtype=pl.String)


def _text(label: Any) -> str | None:
    if isinstance(label, tuple | list | pl.Series) or getattr(label, "ndim", 0) > 0:
        return str(pl.select(joined([pl.lit(_text(part), pl.String) for part in label])).item())
    if label is None or isinstance(label, str):
        return label
    cell = pl.Series([label])
    if cell.dtype == pl.Object or cell.dtype.is_nested():
        return str(label)
    return str((cell.dt.to_string("polars") if cell.dtype == pl.Duration else cell.cast(pl.String)).item())


def find_labels(labels: pl.Series, wanted: Iterable[Any] | pl.Series) -> pl.Series:
    """The position in `labels` of each wanted label, or null. An empty label finds the null one."""
    known = pl.DataFrame({"text": labels.cast(pl.String)}).with_row_index("exact")
    asked = pl.DataFrame({"text": as_typed(wanted)}).select(trimmed(pl.col("text")))
    found = asked.join(known, on="text", how="left", nulls_equal=True, maintain_order="left")
    if not found["exact"].has_nulls():
        return found["exact"]
    alike = known.group_by(like=spelling(pl.col("text"))).agg(near=pl.col("exact").first(), ways=pl.len())
    found = found.with_columns(like=spelling(pl.col("text")))
    found = found.join(alike, on="like", how="left", maintain_order="left")
    unclear = found.filter(pl.col("exact").is_null() & (pl.col("ways") > 1))["text"]
    if len(unclear):
        raise DataError(f"{unclear[0]!r} could mean several labels. Type it exactly as the log has it.")
    return found["exact"].fill_null(found["near"])


def common_type(dtypes: set[pl.DataType]) -> pl.DataType:
    """One type for labels or cells that come in several: a number if all are, else text."""
    if len(dtypes) == 1:
        return next(iter(dtypes))
    if all(dtype.is_integer() for dtype in dtypes):
        return pl.Int128() if dtypes & {pl.UInt64(), pl.Int128()} else pl.Int64()
    return pl.Float64() if all(dtype.is_numeric() for dtype in dtypes) else pl.String()
