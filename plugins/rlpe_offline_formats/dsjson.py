"""Vowpal Wabbit's dsjson, as Azure Personalizer writes it too: one contextual-bandit decision a line.

The reward is minus `_label_cost`, and the propensity is `_label_probability`. The action is the chosen one's
`_tag`, else its `id` feature, else all its features; with no `_multi`, its number. Each feature of the shared
context is a column such as `c.FromUrl.weather`, and the state is all of them unless `--state` picks some.
As in Vowpal Wabbit, `_skipLearn` events are left out, and one with `pdrop` weighs 1 / (1 − pdrop).

Options:
    encoding: the text encoding, if it is not detected.

Limits: 16 MiB a line, 1,000 context features, nested 32 deep. Logs of several slots or continuous actions
are refused.
"""

import re
from pathlib import Path
from typing import Any

import polars as pl

from rlpe_offline_formats._sniff import head, mentions

name = "dsjson"
extensions = (".dsjson", ".json", ".jsonl")
description = "Vowpal Wabbit's and Azure Personalizer's contextual-bandit logs"


def recognises(source: str) -> bool:
    return re.search(rb'"_label_(cost|ca)"\s*:', head(source).replace(b"\0", b"")) is not None


def hints(source: str) -> dict[str, Any]:
    # The weight is named even where it is 1 throughout, since another file of the log may be thinned.
    hinted: dict[str, Any] = {"one_step": True, "propensity": "propensity", "survey_weight": "survey_weight"}
    if _has_key(source, "_skipLearn"):
        hinted["notes"] = ["Events with _skipLearn set were never shown, and are left out."]
    return hinted


def scan(source: str, *, scratch: Path, encoding: str | None = None) -> pl.LazyFrame:
    from rlpe_offline_formats._dsjson_events import event_tables
    from rlpe_offline_formats._spool import spooled
    from rlpe_offline_formats._text import as_utf8

    events = spooled(event_tables(as_utf8(source, encoding, scratch)), scratch)
    context = sorted(name for name in events.collect_schema() if name.startswith("c."))
    if len(context) > 1:
        return events.with_columns(state=pl.struct(pl.col(name).alias(name[2:]) for name in context))
    return events.with_columns(state=pl.col(context[0]) if context else pl.lit("all"))


def _has_key(source: str, key: str) -> bool:
    is_wide = b"\0" in head(source, 8)
    return mentions(source, f'"{key}"'.encode("utf-16-le")[:-1] if is_wide else f'"{key}"'.encode())
