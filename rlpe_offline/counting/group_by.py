"""The group-by: steps by (state, action, next state, ends), with their count and their rewards' moments.

A table of groups has the key's columns and:
    n                           how many steps
    reward                      their weighted mean reward
    reward_m2                   Σ weight × (reward − mean)²
    weight_sum, weight_sq_sum   Σ weight and Σ weight², under survey weights; otherwise both equal n
    arrival                     the mean of the part of the reward that depends on the next state, if any
    rated, ratio, …             more means, if the steps have propensities: see `ratios`
Where waits are kept, their `bin` is a further key, and `wait`, `wait_sq` and `rate` are further means.
A long table may leave out the columns that it implies: see `with_implied`.
"""

import math
import typing
from itertools import pairwise

import numpy as np
import polars as pl

from rlpe_offline.counting.batches import map_in_threads, stack
from rlpe_offline.counting.ratios import with_ratios
from rlpe_offline.counting.sums import MEASURES, GroupSums, measures_of
from rlpe_offline.steps.codes import Codes, densify, encode, pack
from rlpe_offline.steps.transitions import WEIGHTS, has_weight

KEY = ("state", "action", "next_state", "ends")
SEGMENTS = ("segment", "own_segment")  # further keys, where segments are compared
_FURTHER_KEYS = (*SEGMENTS, "bin")

n, reward = pl.col("n"), pl.col("reward")

SELDOM_REPEATED = 0.95  # of `_ENOUGH` steps have distinct states, among 100,000 equally likely ones
LONG_TABLE = 500_000  # rows, whose sorting the processor's cache can still hold
_ENOUGH = 10_000  # rows, to see how they are spread
_MOST_RANGES = 8  # each takes a pass over the table


def select_steps(rows: pl.DataFrame, *, has_rates: bool) -> pl.DataFrame:
    """The rows of `Steps` that are steps, with only the columns that are grouped and not implied."""
    steps = with_ratios(rows).select(_present(*KEY, *_FURTHER_KEYS, *MEASURES))
    steps = steps if has_rates else steps.drop("rate", strict=False)
    return steps if rows["is_step"].all() else steps.filter(rows["is_step"])


def with_implied(table: pl.DataFrame) -> pl.DataFrame:
    """The table with what goes without saying: that a row is one step, and that its wait pays nothing."""
    implied = {"n": pl.lit(1, pl.Int64), "reward_m2": pl.lit(0.0)}
    if "wait" in table:
        implied |= {"wait_sq": pl.col("wait") * pl.col("wait"), "rate": pl.lit(0.0)}
    return table.with_columns(**{name: value for name, value in implied.items() if name not in table})


def stack_groups(tables: list[pl.DataFrame]) -> pl.DataFrame:
    """Stack tables of groups or of single steps."""
    tables = [table for table in tables if table.height] or tables
    alike = all(table.columns == tables[0].columns for table in tables)
    return stack(tables if alike else [with_implied(table) for table in tables])


def select_starts(episodes: pl.DataFrame) -> pl.DataFrame:
    """The episodes of `Steps` that count, with only the columns that are grouped."""
    return episodes.select(_present("state", "segment", *WEIGHTS)).filter(has_weight(episodes.columns))


def seldom_repeat(steps: pl.DataFrame, *columns: str) -> bool:
    """Whether nearly all of the first steps differ in those of these columns that they have."""
    return steps.head(_ENOUGH).select(_present(*columns)).n_unique() > SELDOM_REPEATED * _ENOUGH


def count_transitions(steps: pl.DataFrame, states: int) -> pl.DataFrame:
    """Group single steps, in no fixed order. Where they seldom repeat, they stay as they are."""
    if seldom_repeat(steps, "state", "bin"):
        return steps
    actions = 1 + int(steps[["action"]].max().item() or 0)
    is_plain = not any(name in steps for name in (*WEIGHTS, *_FURTHER_KEYS))
    if is_plain and (states + 1) ** 2 * actions * 3 < 2**32:
        return _group_by_hashing(steps, states, actions)
    return merge_groups(steps)


def pool_steps(groups: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame | None]:
    """Pool groups by transition and, if they have waits, by transition and bin."""
    groups = merge_groups(groups)
    if "bin" not in groups:
        return groups, None
    return merge_groups(groups.drop("bin", "wait_sq", "rate", strict=False)), groups


def merge_groups(table: pl.DataFrame) -> pl.DataFrame:
    """Pool the groups, or single steps, that share a key, and sort by it.

    A long table is split into ranges of states, as often as it takes, and those are pooled side by side.
    If it is sorted, the ranges are slices, and those that are pooled already take no copy.
    """
    count = min(_MOST_RANGES, math.ceil(table.height / LONG_TABLE))
    if count < 2:
        return _pool(table)
    states = table["state"].gather_every(1 + table.height // _ENOUGH).to_numpy()
    cuts = np.unique(np.quantile(states, np.arange(1, count) / count, method="lower"))
    if not len(cuts := cuts[cuts > states.min()]):
        return _pool(table)
    if table["state"].is_sorted():
        bounds = pairwise([0, *table["state"].search_sorted(pl.Series(cuts), "left"), table.height])
        slices = [table[start:stop] for start, stop in bounds]
        may_be_pooled = "reward_m2" in table and _keys_rise(table.head(_ENOUGH))
        if may_be_pooled and all(map_in_threads(_keys_rise, slices)):
            return table[[name for name in (*KEY, *_FURTHER_KEYS, *MEASURES) if name in table]]
        return pl.concat(map_in_threads(merge_groups, slices))
    ranges = (pl.col("state").is_between(*ends, closed="left") for ends in pairwise([0, *cuts, 2**32 - 1]))
    rows = table.lazy()  # an eager filter would first copy the whole table, if its columns' pieces differ
    return pl.concat(map_in_threads(lambda within: merge_groups(rows.filter(within).collect()), ranges))


def _keys_rise(table: pl.DataFrame) -> bool:
    """Whether each row's key comes after that of the row above."""
    key = pack_keys(keys_of(table))[0]
    return bool((key[1:] > key[:-1]).all())


def _group_by_hashing(steps: pl.DataFrame, states: int, actions: int) -> pl.DataFrame:
    """polars' own group-by, which is the quicker for plain steps whose key fits 32 bits."""
    pair, key = pl.col("state") * actions + pl.col("action"), pl.col("key")
    outcome = pl.col("next_state").fill_null(states) * 3 + pl.col("ends").cast(pl.UInt32).fill_null(2)
    outcomes = 3 * (states + 1)
    groups = (
        steps.lazy()
        .group_by(key=pair * outcomes + outcome)
        .agg(_present(*MEASURES).mean(), n=pl.len(), variance=reward.var(ddof=0), least=reward.min())
        .with_columns(
            n.cast(pl.Int64),
            state=key // outcomes // actions,
            action=key // outcomes % actions,
            next_state=pl.when(key % outcomes // 3 < states).then(key % outcomes // 3),
            ends=pl.when(key % 3 < 2).then(key % 3 == 1),
            reward=pl.when(variance=0).then("least").otherwise(reward),  # a sum rounds equal rewards
            reward_m2=pl.col("variance") * n,
        )
    )
    return groups.select(*KEY, _present(*MEASURES)).collect()


def _pool(table: pl.DataFrame) -> pl.DataFrame:
    """Add up the rows of each key, in its order. A group whose steps were all taken back is dropped."""
    keys, rows, sums = keys_of(table).rechunk(), measures_of(table), GroupSums()
    group, example = densify(*pack_keys(keys))
    sums.open(rows["reward"].take(example))
    sums.add(group, rows)
    groups = keys[example.astype(np.uint32)].hstack(sums.finish())
    return groups.filter(n != 0) if (groups["n"] == 0).any() else groups


def keys_of(table: pl.DataFrame) -> pl.DataFrame:
    """The columns that tell a table's groups apart."""
    return table[[name for name in (*KEY, *_FURTHER_KEYS) if name in table]]


def pack_keys(keys: pl.DataFrame) -> tuple[Codes, int]:
    """Each row's keys as one number that sorts as groups do, and the bound of those numbers."""
    return pack(map(_digit, keys))


def _digit(key: pl.Series) -> tuple[Codes, int]:
    """A column of the key as codes that sort alike, and their bound. A missing next state comes first."""
    if key.name == "next_state":
        key = (key + 1).fill_null(0)
    elif key.name == "ends":
        no, yes, unknown = (pl.lit(code, pl.UInt8) for code in range(3))  # a cast is several times slower
        key = pl.select(pl.when(key).then(yes).when(~key).then(no).otherwise(unknown)).to_series()
    elif key.name == "bin":
        low, high = (typing.cast(int, own or 0) for own in (key.min(), key.max()))
        key = key.fill_null(high + 1) - low
    elif key.name in SEGMENTS:
        key = encode(key.to_frame())[0]
    codes: Codes = key.to_numpy()
    return codes, 1 + int(codes.max(initial=0))


def count_starts(episodes: pl.DataFrame) -> pl.DataFrame:
    """Group episodes, or groups of them, by the state in which they start."""
    starts = episodes if "n" in episodes.columns else episodes.with_columns(n=pl.lit(1, pl.Int64))
    keys = pl.selectors.by_name("state", "segment", require_all=False)
    sums = starts.lazy().group_by(keys).agg(_present(*WEIGHTS).sum())
    return sums.filter(pl.col("n") != 0).collect()


def _present(*names: str) -> pl.Expr:
    """Those of these columns that a table has."""
    return pl.selectors.by_name(names, require_all=False).as_expr()


def with_weights(table: pl.DataFrame) -> pl.DataFrame:
    """The table with all three of `n`, `weight_sum` and `weight_sq_sum`."""
    table = table if "n" in table.columns else table.with_columns(n=pl.lit(1, pl.Int64))
    if "weight_sum" in table:
        return table
    return table.with_columns(weight_sum=n.cast(pl.Float64)).with_columns(weight_sq_sum="weight_sum")
