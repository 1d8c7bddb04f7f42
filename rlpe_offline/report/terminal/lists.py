"""The installed formats and the bundled samples."""

import polars as pl

from rlpe_offline.report.terminal.page import Page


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
