"""The group-by: steps by (state, action, next state, ends), with their count and their rewards' moments.

A table of groups has the key's columns and:
    n                           how many steps
    reward                      their weighted mean reward
    reward_m2                   Σ weight × (reward − mean)²
    weight_sum, weight_sq_sum   Σ weight and Σ weight², under survey weights; otherwise both equal n
    arrival                     the mean of the part of the reward that depends on the next state, if any
    rated, ratio, …             more means, if the steps have propensities: see `ratios`
Where waits are kept, their `bin` is a further key, and `wait`, `wait_sq` and `rate` are further means.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import polars as pl

from rlpe_offline.counting.batches import map_in_threads
from rlpe_offline.counting.ratios import RATIO_MEANS, with_ratios
from rlpe_offline.steps.codes import changes, encode, look_up, stable_order
from rlpe_offline.steps.transitions import WEIGHTS, has_weight

KEY = ("state", "action", "next_state", "ends")
SEGMENTS = ("segment", "own_segment")  # further keys, where segments are compared
_FURTHER_KEYS = (*SEGMENTS, "bin")
WAIT_MEANS = ("wait", "wait_sq", "rate")
MEANS = ("arrival", *RATIO_MEANS, *WAIT_MEANS)
MEASURES = (*WEIGHTS, "reward", "reward_m2", *MEANS)

n, reward = pl.col("n"), pl.col("reward")

MANY_STATES = 100_000  # among so many, steps seldom repeat
LONG_TABLE = 4_000_000
_RANGES = 4  # for each `LONG_TABLE` rows


def select_steps(rows: pl.DataFrame) -> pl.DataFrame:
    """The rows of `Steps` that are steps, with only the columns that are grouped."""
    steps = with_ratios(rows).select(_present(*KEY, *_FURTHER_KEYS, *MEASURES))
    return steps if rows["is_step"].all() else steps.filter(rows["is_step"])


def select_starts(episodes: pl.DataFrame) -> pl.DataFrame:
    """The episodes of `Steps` that count, with only the columns that are grouped."""
    return episodes.select(_present("state", "segment", *WEIGHTS)).filter(has_weight(episodes.columns))


def count_transitions(steps: pl.DataFrame, states: int) -> pl.DataFrame:
    """Group single steps, in no fixed order. Among very many states they wait, each as a group of one.

    A state counts once for each bin of the waits.
    """
    if states * (steps["bin"].n_unique() if "bin" in steps else 1) > MANY_STATES:
        implied = {"n": pl.lit(1, pl.Int64), "reward_m2": pl.lit(0.0)}
        groups = steps.with_columns(**{name: value for name, value in implied.items() if name not in steps})
        return groups.select(_present(*KEY, *_FURTHER_KEYS, *MEASURES))
    return merge_groups(steps) if any(name in steps for name in WEIGHTS) else _group_by_hashing(steps)


def merge_groups(groups: pl.DataFrame) -> pl.DataFrame:
    """Pool the groups, or single steps, that share a key, and sort by it."""
    if "reward_m2" in groups and (groups["n"] == 1).all() and (groups["reward_m2"] == 0).all():
        groups = pl.DataFrame([own for own in groups if own.name not in ("n", "reward_m2")])
    if groups.height <= LONG_TABLE:
        return _group_by_sorting(groups)
    # Ranges of states are pooled apart, side by side: sorting takes several times a table's room.
    states = groups["state"].gather_every(1 + groups.height // 10_000).to_numpy()
    shares = np.linspace(0, 1, 1 + _RANGES * groups.height // LONG_TABLE)[1:-1]
    bounds = np.unique([0, *np.quantile(states, shares).astype(int), 2**32 - 1])
    ranges = (pl.col("state").is_between(low, high, closed="left") for low, high in pairwise(bounds.tolist()))
    rows = groups.lazy()  # an eager filter would first copy the whole table, if its columns' pieces differ
    return pl.concat(map_in_threads(lambda within: _group_by_sorting(rows.filter(within).collect()), ranges))


def _group_by_hashing(steps: pl.DataFrame) -> pl.DataFrame:
    key = _pack_key(steps)
    groups = (
        steps.lazy()
        .group_by(key.packed)
        .agg(_present(*MEASURES).mean(), n=pl.len(), variance=reward.var(ddof=0), least=reward.min())
        .with_columns(
            n.cast(pl.Int64),
            reward=pl.when(variance=0).then("least").otherwise(reward),  # a sum rounds equal rewards
            reward_m2=pl.col("variance") * n,
        )
    )
    return groups.select(*key.unpacked, _present(*MEASURES)).collect()


def _group_by_sorting(table: pl.DataFrame) -> pl.DataFrame:
    """Sort by the key, and add up each run. A group whose steps were all taken back is dropped.

    Rewards are summed as offsets d from their group's first, so that those near 1e9 keep their variance:

        mean = first + Σ w d / Σ w        m2 = Σ (m2 + w d²) − (Σ w d)² / Σ w
    """
    key = _pack_key(table)
    packed = table.lazy().select(key.packed).collect().to_series()
    is_wide = key.size >= 2**63
    ranks, size = (packed.rank("dense"), table.height + 1) if is_wide else (packed, key.size)
    order, runs = stable_order(ranks.to_numpy(), size)
    heads = np.flatnonzero(changes(runs))
    rows = {own.name: own.to_numpy().take(order) for own in table.select(_present(*MEASURES))}
    firsts, sizes = rows["reward"].take(heads), np.diff(heads, append=len(runs))
    rows["reward"] -= np.repeat(firsts, sizes)

    m2, means = pl.col("reward_m2"), _present(*MEANS)
    total = pl.col("weight_sum") if "weight_sum" in rows else n
    weight = total if total.meta.output_name() in rows else 1.0
    terms = pl.LazyFrame(rows).with_columns(
        means * weight,
        reward * weight,
        reward_m2=weight * reward * reward + (m2 if "reward_m2" in rows else 0.0),
    )
    sums = pl.DataFrame(
        {"run": runs.take(heads), "n": sizes}
        | {own.name: np.add.reduceat(own.to_numpy(), heads) for own in terms.collect()}
    )
    keys = packed.gather(order.take(heads)) if is_wide else pl.col("run")
    moments = (
        sums.with_columns(key=keys, first=firsts)
        .lazy()
        .with_columns(
            means / total,
            reward=pl.col("first") + reward / total,
            reward_m2=(m2 - reward * reward / total).clip(0),
        )
    )
    return moments.filter(n != 0).select(*key.unpacked, _present(*MEASURES)).collect()


def count_starts(episodes: pl.DataFrame) -> pl.DataFrame:
    """Group episodes, or groups of them, by the state in which they start."""
    starts = episodes if "n" in episodes.columns else episodes.with_columns(n=pl.lit(1, pl.Int64))
    keys = pl.selectors.by_name("state", "segment", require_all=False)
    sums = starts.lazy().group_by(keys).agg(_present(*WEIGHTS).sum())
    return sums.filter(pl.col("n") != 0).collect()


@dataclass(frozen=True)
class _PackedKey:
    """A table's key as one integer below `size`, which sorts as its columns do, and the way back."""

    packed: pl.Expr
    unpacked: list[pl.Expr]
    size: int


def _pack_key(table: pl.DataFrame) -> _PackedKey:
    """Make each column a digit of the key. A missing next state comes first."""
    lowest, *highest = (
        table.select(pl.col("state").min().alias("lowest"), pl.col(KEY[:3]).max()).fill_null(0).row(0)
    )
    # For each column: its digit, how many values that has, and how to get the column back from it.
    digits: dict[str, tuple[pl.Expr, int, Callable[[pl.Expr], pl.Expr]]] = {
        "state": (pl.col("state") - lowest, highest[0] - lowest + 1, lambda digit: digit + lowest),
        "action": (pl.col("action"), highest[1] + 1, lambda digit: digit),
        "next_state": (
            (pl.col("next_state") + 1).fill_null(0),
            highest[2] + 2,
            lambda digit: pl.when(digit > 0).then(digit - 1),
        ),
        "ends": (
            pl.col("ends").cast(pl.UInt8).fill_null(2),
            3,
            lambda digit: pl.when(digit < 2).then(digit == 1),
        ),
    }
    for name in (name for name in _FURTHER_KEYS if name in table):
        codes, labels = encode(table.select(name))
        digits[name] = (pl.lit(codes), labels.height or 1, partial(look_up, labels.to_series()))
    size = stride = math.prod(base for _, base, _ in digits.values())
    dtype = pl.UInt32 if size < 2**32 else pl.Int64 if size < 2**63 else pl.Int128
    packed, unpacked = pl.lit(0, dtype), []
    for name, (digit, base, restore) in digits.items():
        stride //= base
        packed = packed * base + digit.cast(dtype)
        unpacked.append(restore((pl.col("key") // stride % base).cast(pl.UInt32)).alias(name))
    return _PackedKey(packed.alias("key"), unpacked, size)


def _present(*names: str) -> pl.Expr:
    """Those of these columns that a table has."""
    return pl.selectors.by_name(names, require_all=False).as_expr()


def with_weights(table: pl.DataFrame) -> pl.DataFrame:
    """The table with all three of `n`, `weight_sum` and `weight_sq_sum`."""
    table = table if "n" in table.columns else table.with_columns(n=pl.lit(1, pl.Int64))
    each = n.cast(pl.Float64)
    return table if "weight_sum" in table else table.with_columns(weight_sum=each, weight_sq_sum=each)
