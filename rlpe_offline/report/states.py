"""Picks the rows of the values table that a chart or a page has room for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import polars as pl

from rlpe_offline.model.empirical import Codes
from rlpe_offline.report import words

if TYPE_CHECKING:
    from rlpe_offline.model.result import Evaluation


def with_readable_states(result: Evaluation, table: pl.DataFrame) -> pl.DataFrame:
    """A table of a result, with each binned `state` and `next_state` as its ranges."""
    return result.model.counts.readable_table(table)


def plain_values(result: Evaluation) -> pl.DataFrame:
    """The values with each state's `code`, and without the state's parts, which may have any name."""
    columns = ("state", "value", "low", "high", "n", "status", "exposure", "visits")
    return result.values.select(columns).with_row_index("code")


def busiest(values: pl.DataFrame, top: int) -> pl.DataFrame:
    """The most visited of some plain values, in that order."""
    order = ["visits", "n", "code"]
    return values.top_k(top, by=order, reverse=[False, False, True]).sort(
        order, descending=[True, True, False]
    )


def busiest_with(chosen: pl.DataFrame, values: pl.DataFrame, top: int) -> pl.DataFrame:
    """The chosen rows, filled up to `top` with the most visited of the others."""
    others = busiest(values, top).join(chosen, on="code", how="anti", maintain_order="left")
    return busiest(pl.concat([chosen, others]).head(top), top)


def with_names(result: Evaluation, rows: pl.DataFrame) -> pl.DataFrame:
    """Adds the `name` of each row's `state`, which has ranges in place of the numbers of bins."""
    return rows.with_columns(name=result.model.counts.readable(rows["state"]).cast(pl.String))


def with_prizes(result: Evaluation, codes: Codes) -> pl.DataFrame:
    """Plain values with `name` and `prize`: the reward for entering a terminal state, if it never varies."""
    chosen, steps = with_names(result, plain_values(result)[codes]), result.estimate.empirical.steps
    terminals = chosen.filter(status="terminal")["code"]
    prizes = (
        steps.filter(pl.col("next_state").is_in(terminals.implode()))
        .group_by(code="next_state")
        .agg(prize=pl.col("reward").first(), varies=pl.col("reward").var(ddof=0) + pl.col("reward_m2").sum())
        .filter(pl.col("varies") <= 1e-12 * pl.col("prize") ** 2)
    )
    return chosen.join(prizes.drop("varies"), on="code", how="left", maintain_order="left")


def forecast_names(states: pl.DataFrame) -> pl.Series:
    """The labels of some rows of a forecast's states, with words for the two that have none."""
    nowhere = pl.when("ended").then(pl.lit("(ended)")).otherwise(pl.lit("(not logged)"))
    return states.select(pl.col("state").cast(pl.String).fill_null(nowhere)).to_series()


def prize_text(terminal: Mapping[str, Any]) -> str:
    """What a terminal state is worth or pays, from its row of `with_prizes`."""
    if terminal["value"]:
        return f"worth {words.number(terminal['value'], terminal['low'], terminal['high'])}"
    return f"pays {words.number(terminal['prize'])}" if terminal["prize"] else ""
