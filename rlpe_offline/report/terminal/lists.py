"""Plain lists: the formats, the samples, and a store's sources."""

import polars as pl
from rich import filesize

from rlpe_offline.report.terminal.page import Column, Page, counts, labels, marks, some_of
from rlpe_offline.report.words import count, label

_MOST_SOURCES = 20


def draw_formats(page: Page, formats: pl.DataFrame) -> None:
    for row in formats.iter_rows(named=True):
        details = [" ".join(row["extensions"]), "-O " * bool(row["options"]) + ", ".join(row["options"])]
        problem = f"Not usable: it {row['problem']}" if row["problem"] else ""
        page.fact(row["name"], row["description"], "; ".join(filter(None, details)), problem)
    page.gap()
    page.say("Any of these may be compressed, or come from a URL. --format NAME picks one by hand.", "dim")


def draw_samples(page: Page, samples: pl.DataFrame) -> None:
    for name, description in samples.select("name", "description").rows():
        page.say(name, "bold")
        page.say(description, margin=2)
    page.gap()
    page.say(f"Each stands wherever a log is asked for: `rlpe evaluate {samples['name'][0]}`.", "dim")


def draw_ingested(page: Page, outcomes: pl.DataFrame) -> None:
    changed_first = outcomes.sort(pl.col("outcome") == "unchanged", maintain_order=True)
    shown = changed_first.head(_MOST_SOURCES)
    renamed = [
        label(name, 200) if name not in (None, own) else ""
        for own, name in shown["source", "stored_as"].rows()
    ]
    page.table(
        labels(shown["source"]),
        Column("outcome", shown["outcome"].to_list(), "word"),
        counts(shown["rows"]),
        counts(shown["new_rows"], "new rows"),
        Column("stored as", renamed, "label") if any(renamed) else None,
    )
    if shown.height < outcomes.height:
        new_rows = count(int(outcomes["new_rows"].sum()), "new row")
        page.say(f"These are {some_of(shown, outcomes.height, 'source')}, with {new_rows} in all.")


def draw_sources(page: Page, sources: pl.DataFrame) -> None:
    """Names are never shortened, since `rlpe remove` takes them."""
    page.table(
        Column("ingested", sources["ingested"].to_list(), "word"),
        counts(sources["rows"]),
        Column("size", [filesize.decimal(size) for size in sources["bytes"]]),
        marks(sources["problem"].is_not_null(), "damaged"),
        Column("source", sources["source"].to_list(), "word"),
    )
    page.gap()
    page.say(f"{count(sources.height, 'source')}, {count(int(sources['rows'].sum()), 'row')}")
