"""The group-by: steps by (state, action, next state, ends), with their count and their rewards' moments.

A table of groups has the key's columns and:
    n                           how many steps
    reward                      their weighted mean reward
    reward_m2                   Σ weight × (reward − mean)²
    weight_sum, weight_sq_sum   Σ weight and Σ weight², under survey weights; otherwise both equal n
    arrival                     the mean of the part of the reward that depends on the next state, if any
    rated, ratio, …             more means, if the steps have propensities: see `ratios`
"""

from itertools import pairwise

import numpy as np
import polars as pl

from rlpe_offline.counting.batches import map_in_threads
from rlpe_offline.counting.ratios import RATIO_MEANS, with_ratios
from rlpe_offline.steps.codes import Codes, changes, encode, pack, stable_order
from rlpe_offline.steps.transitions import WEIGHTS

KEY = ("state", "action", "next_state", "ends")
SEGMENTS = ("segment", "own_segment")  # further keys, where segments are compared
MEANS = ("arrival", *RATIO_MEANS)
MEASURES = (*WEIGHTS, "reward", "reward_m2", *MEANS)

n, reward = pl.col("n"), pl.col("reward")

FEW_GROUPS = 3000  # so many stay in the processor's cache, where hashing beats sorting
LONG_TABLE = 1_000_000


def count_transitions(steps: pl.DataFrame) -> pl.DataFrame:
    """Group single steps. A weighted step is a group already, of equal steps."""
    steps = with_ratios(steps)
    key, size = _pack_key(steps)
    is_weighted = any(name in steps for name in WEIGHTS)
    if is_weighted or len(np.unique(key[:: 1 + len(key) // (5 * FEW_GROUPS)])) > FEW_GROUPS:
        return _group_by_sorting(steps, key, size)
    return _group_by_hashing(steps, key)


def merge_groups(groups: pl.DataFrame) -> pl.DataFrame:
    """Pool the groups, or single steps, that share a key, and sort by it."""
    if groups.height <= LONG_TABLE:
        return _group_by_sorting(groups, *_pack_key(groups))
    # Ranges of states are pooled apart: sorting takes several times a table's room.
    states = groups["state"].gather_every(1 + groups.height // 10_000).to_numpy()
    shares = np.linspace(0, 1, 2 + groups.height // LONG_TABLE, endpoint=False)[1:]
    bounds = np.unique([0, *np.quantile(states, shares).astype(int), 2**32 - 1]).tolist()
    ranges = (pl.col("state").is_between(low, high, closed="left") for low, high in pairwise(bounds))
    portions = map(groups.filter, ranges)
    return pl.concat(map_in_threads(lambda own: _group_by_sorting(own, *_pack_key(own)), portions))


def _group_by_hashing(steps: pl.DataFrame, key: Codes) -> pl.DataFrame:
    """Group steps without weights, in no fixed order."""
    rows = steps.select(_measures("reward", *MEANS)).with_columns(key=key).with_row_index("row")
    groups = (
        rows.lazy()
        .group_by("key")
        .agg(pl.col("row").first(), _measures("reward", *MEANS).mean(), n=pl.len(), var=reward.var(ddof=0))
        .collect()
    )
    example = steps["reward"].gather(groups["row"])  # the sum of equal rewards would round their mean
    moments = groups.with_columns(
        n.cast(pl.Int64),
        reward=pl.when(pl.col("var") == 0).then(example).otherwise(reward),
        reward_m2=pl.col("var") * n,
    )
    return _with_keys(moments, steps)


def _group_by_sorting(table: pl.DataFrame, key: Codes, size: int) -> pl.DataFrame:
    """Group steps or pool groups, in the order of the key. A group that was all taken back is dropped.

    Rewards are summed as offsets d from their group's first, so that those near 1e9 keep their variance:

        mean = first + Σ w d / Σ w        m2 = Σ (m2 + w d²) − (Σ w d)² / Σ w
    """
    order, key = stable_order(key, size)
    measures = {own.name: own.to_numpy().take(order) for own in table.select(_measures(*MEASURES))}
    rows = pl.DataFrame({"key": key, "row": order, **measures})
    first, offset, m2, means = pl.col("first"), pl.col("offset"), pl.col("reward_m2"), _measures(*MEANS)
    total = pl.col("weight_sum") if "weight_sum" in rows else n
    weight = total if total.meta.output_name() in rows else 1.0
    terms = (
        rows.with_columns(first=pl.when(pl.Series(changes(key))).then(reward).forward_fill())
        .with_columns(offset=reward - first)
        .with_columns(
            means * weight,
            reward=weight * offset,
            reward_m2=weight * offset * offset + (m2 if "reward_m2" in rows else 0.0),
        )
    )
    counted = [] if "n" in rows else [pl.len().cast(pl.Int64).alias("n")]
    sums = (
        terms.lazy()
        .set_sorted("key")
        .group_by("key", maintain_order=True)
        .agg(pl.col("row", "first").first(), _measures(*MEASURES).sum(), *counted)
    )
    moments = sums.filter(n != 0).with_columns(
        means / total, reward=first + reward / total, reward_m2=(m2 - reward * reward / total).clip(0)
    )
    return _with_keys(moments.collect(), table)


def count_starts(episodes: pl.DataFrame) -> pl.DataFrame:
    """Group episodes, or groups of them, by the state in which they start."""
    starts = episodes if "n" in episodes.columns else episodes.with_columns(n=pl.lit(1, pl.Int64))
    keys = pl.selectors.by_name("state", "segment", require_all=False)
    sums = starts.lazy().group_by(keys).agg(_measures(*WEIGHTS).sum())
    return sums.filter(pl.col("n") != 0).collect()


def _pack_key(table: pl.DataFrame) -> tuple[Codes, int]:
    """One integer for each row that sorts as its key does, with no next state first."""
    codes = [
        table["state"],
        table["action"],
        (table["next_state"] + 1).fill_null(0),
        table["ends"].cast(pl.UInt8).fill_null(2),
        *(encode(table.select(name))[0] for name in SEGMENTS if name in table.columns),
    ]
    return pack((own, int(own.max(initial=0)) + 1) for own in map(pl.Series.to_numpy, codes))


def _measures(*names: str) -> pl.Expr:
    """Those of these columns that a table has."""
    return pl.selectors.by_name(names, require_all=False).as_expr()


def _with_keys(groups: pl.DataFrame, table: pl.DataFrame) -> pl.DataFrame:
    """Put the key's columns in place of `row`, which names a row of `table` in each group."""
    keys = table.select(pl.selectors.by_name(*KEY, *SEGMENTS, require_all=False)).rechunk()[groups["row"]]
    return keys.hstack(groups.select(_measures(*MEASURES)))


def with_weights(table: pl.DataFrame) -> pl.DataFrame:
    """The table with all three of `n`, `weight_sum` and `weight_sq_sum`."""
    table = table if "n" in table.columns else table.with_columns(n=pl.lit(1, pl.Int64))
    each = n.cast(pl.Float64)
    return table if "weight_sum" in table else table.with_columns(weight_sum=each, weight_sq_sum=each)
