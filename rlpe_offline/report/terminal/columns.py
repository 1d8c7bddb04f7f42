"""Columns of a frame as columns of a table on a page."""

import polars as pl

from rlpe_offline.report import words
from rlpe_offline.report.terminal.page import Column

_WIDEST_LABEL = 200


def labels(cells: pl.Series, header: str = "") -> Column:
    return Column(header or cells.name, [words.label(cell, _WIDEST_LABEL) for cell in cells], "label")


def counts(cells: pl.Series, header: str = "") -> Column:
    return Column(header or cells.name, [words.count(cell) for cell in cells])


def shares(cells: pl.Series, header: str = "") -> Column:
    return Column(header or cells.name, [words.percent(cell) for cell in cells])


def numbers(cells: pl.Series, header: str = "", within: pl.Series | None = None) -> Column:
    """With the digits that errors of the size `within` bear out, or else those that suit the largest."""
    if within is not None:
        texts = [
            words.number(cell, error and -error, error) for cell, error in zip(cells, within, strict=True)
        ]
        return Column(header or cells.name, _lined_up(texts, "."))
    sizes = [abs(cell) for cell in cells.filter(cells.is_finite())]
    places = words.decimals(max(sizes, default=0))
    while places and all(round(size, places - 1) == round(size, places) for size in sizes):
        places -= 1
    return Column(header or cells.name, [words.fixed(cell, places) for cell in cells])


def statuses(cells: pl.Series) -> Column:
    return Column(cells.name, cells.to_list(), "status")


def marks(cells: pl.Series, mark: str) -> Column | None:
    return Column("", [mark * bool(cell) for cell in cells], "word") if cells.any() else None


def estimates(rows: pl.DataFrame, name: str, confidence: float) -> list[Column | None]:
    """The column `name`, and its interval from `low` and `high`. One that is known exactly shows none."""
    cells = rows.select(name, "low", "high").rows()
    spans = [words.interval(low, high) * (low != high) for _, low, high in cells]
    return [
        Column(name.replace("_", " "), _lined_up([words.number(*row) for row in cells], ".")),
        Column(f"{words.level(confidence)} interval", _lined_up(spans, " to ")) if any(spans) else None,
    ]


def _lined_up(texts: list[str], at: str) -> list[str]:
    tails = {text: len(text) - len(text.partition(at)[0]) for text in texts}
    longest = max(tails.values(), default=0)
    return [text + " " * (longest - tails[text]) for text in texts]


def some_of(shown: pl.DataFrame, total: int, noun: str) -> str:
    """Such as '10 of 20 states', or '7 states' if that is all."""
    return f"{shown.height:,} of " * (shown.height < total) + words.count(total, noun)
