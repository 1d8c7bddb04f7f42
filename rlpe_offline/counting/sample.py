"""A bounded sample of whole episodes, for the questions that counts cannot answer.

Each episode has a rank, which is a hash of its id. The sample is the episodes whose rank is at most a bound,
and the bound is the lowest that still keeps `MOST_ROWS` rows. So the sample does not depend on the order of
the rows, and the samples of batches, workers and appends merge into that of the whole log.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from threading import Lock

import numpy as np
import polars as pl

from rlpe_offline.counting.batches import stack
from rlpe_offline.counting.group_by import with_weights
from rlpe_offline.parsing.columns import ROW, SOURCE, key_columns
from rlpe_offline.parsing.labels import label_text
from rlpe_offline.parsing.layouts import FIRST
from rlpe_offline.steps.codes import differs, stable_order
from rlpe_offline.steps.episodes import rows_since
from rlpe_offline.steps.rules import Rules
from rlpe_offline.steps.transitions import WEIGHTS, Steps, has_weight

MOST_ROWS = 1_000_000
_MOST_OBSERVATIONS, _MOST_CELLS = 200_000, 4_000_000  # values are fitted to them, which takes far more room
HIGHEST_RANK = 2**64 - 1

_LEVELS_A_HALVING = 16  # the bound falls in steps of 4%, so that a histogram finds it without a sort
_LEVELS = 64 * _LEVELS_A_HALVING + 1
_SLACK = 4  # a sample may grow to so many times its size before it is trimmed
_SEED = 1
_ROW_COLUMNS = ("is_step", "open", "state", "action", "next_state", "ends", "reward", "arrival", "propensity")
OBSERVATIONS = ("observation", "next_observation")
_POLICY_COLUMNS = ("target_probability", *OBSERVATIONS)
_TIME_COLUMNS = ("wait", "bin", "rate", "since")


@dataclass(frozen=True)
class SampledRows:
    """The rows of the sampled episodes, while a log is being counted.

    Both tables have the columns of `Steps`. `episodes` also has each one's `rank`, and its ids are in
    `episode:0` … `rows` holds one episode after another, with their `position` in the files and their
    `order` if the log has one. Of an episode that is longer than the whole sample it holds the beginning.
    """

    rows: pl.DataFrame
    episodes: pl.DataFrame
    bound: int = HIGHEST_RANK

    @property
    def most_rows(self) -> int:
        """How many rows the sample is to hold: fewer if they have observations."""
        if "observation" not in self.rows:
            return MOST_ROWS
        return min(_MOST_OBSERVATIONS, _MOST_CELLS // len(self.rows["observation"].struct.fields))

    def only(self, condition: pl.Expr) -> "SampledRows":
        """The episodes that meet a condition, each with at most `most_rows` rows."""
        meets, sizes = self.episodes.select(condition).to_series(), self.episodes["size"]
        if (sizes > self.most_rows).any():
            return self.take(meets.arg_true())
        if meets.all():
            return self
        rows = self.rows.filter(np.repeat(meets.to_numpy(), sizes.to_numpy()))  # far quicker than `take`
        return replace(self, rows=rows, episodes=self.episodes.filter(meets))

    def take(self, positions: pl.Series) -> "SampledRows":
        """The episodes at these positions, each with at most `most_rows` rows."""
        sizes = self.episodes["size"].to_numpy()
        offsets, sizes = (np.cumsum(sizes, dtype=np.uint32) - sizes)[positions], sizes[positions]
        sizes = sizes.clip(max=self.most_rows)
        rows = np.repeat(offsets - (np.cumsum(sizes, dtype=np.uint32) - sizes), sizes)
        rows += np.arange(len(rows), dtype=np.uint32)
        return replace(
            self, rows=self.rows.rechunk()[rows], episodes=self.episodes[positions].with_columns(size=sizes)
        )

    def trim(self) -> "SampledRows":
        """Lower the bound as far as it goes."""
        return Sampler(self.bound).draw(self)


class Sampler:
    """Lowers the bound as it sees more episodes. Threads may share it."""

    def __init__(self, bound: int = HIGHEST_RANK) -> None:
        self._bound = bound
        self._rows_by_level = np.zeros(_LEVELS)
        self._lock = Lock()

    def draw(self, candidates: SampledRows) -> SampledRows:
        """Keep the episodes that can still be in the sample, given all those seen so far."""
        rank, most = pl.col("rank"), candidates.most_rows
        seen = candidates.episodes.select("rank", "size").filter(rank <= self._bound)
        depth = 64 - np.log2(seen["rank"].to_numpy() + 1.0)
        level = (depth * _LEVELS_A_HALVING).astype(int)
        rows = np.bincount(level, seen["size"].to_numpy().clip(max=most), _LEVELS)
        with self._lock:
            self._rows_by_level += rows
            enough = np.flatnonzero(np.cumsum(self._rows_by_level[::-1])[::-1] >= most)
            self._bound = bound = min(self._bound, int(2 ** (64 - enough.max(initial=0) / _LEVELS_A_HALVING)))
        return replace(candidates.only(rank <= bound), bound=bound)


def sample_steps(steps: Steps, ranks: pl.Series, rules: Rules, sampler: Sampler) -> SampledRows:
    """Draw from the episodes of one batch."""
    kept = pl.selectors.by_name(
        FIRST, *_ROW_COLUMNS, *_POLICY_COLUMNS, *_TIME_COLUMNS, *WEIGHTS, require_all=False
    )
    order = {"order": rules.orders[0]} if rules.orders else {}
    place = pl.selectors.by_name(ROW, SOURCE, require_all=False)
    rows = steps.rows.select(kept, place, **order)
    about = pl.selectors.by_name("state", "size", "segment", *WEIGHTS, require_all=False)
    episodes = steps.episodes.select(about, *key_columns(rules.columns, "episode"), rank=ranks)
    drawn = sampler.draw(SampledRows(rows, episodes))
    return replace(drawn, rows=drawn.rows.with_columns(position=rules.position).drop(place))


def merge_samples(samples: Sequence[SampledRows]) -> SampledRows:
    """Stack the samples of several logs, which must have the same codes. `trim` makes it their sample."""
    bound = min(sample.bound for sample in samples)
    rows, episodes = stack([own.rows for own in samples]), stack([own.episodes for own in samples])
    both = SampledRows(rows, episodes, bound)
    return both.trim() if rows.height > _SLACK * both.most_rows else both


def rank_episodes(episodes: pl.DataFrame, rules: Rules) -> pl.Series:
    """Hash each episode's id or, if it has none, the place of its first row."""
    if not rules.ids:
        return episodes.select(rules.position.hash(_SEED)).to_series()
    ranks = rank_ids(episodes.select(key_columns(rules.ids, "episode")))
    # A rank must not change when a second file arrives, so the first file and the first piece add nothing.
    extras = [pl.col(SOURCE)] if SOURCE in rules.ids else []
    if rules.session_gap is not None or rules.endings.after_terminal == "restart":
        extras.append(rows_since(differs(rules.ids)))
    for seed, extra in enumerate(extras, _SEED + 1):
        ranks = ranks + episodes.select(pl.when(extra > 0).then(extra.hash(seed)).otherwise(0)).to_series()
    return ranks


def rank_ids(ids: pl.DataFrame) -> pl.Series:
    """Hash each row of ids, alike for integers and for their text."""
    ranks, *others = map(_hash_id, ids)
    for part in others:
        ranks = ranks.hash(_SEED) + part
    return ranks


def _hash_id(ids: pl.Series) -> pl.Series:
    """A number has the same hash as text, so that a CSV file has the same sample as its Parquet twin."""
    if ids.dtype.is_integer() or (ids.dtype == pl.String and _may_be_numbers(ids)):
        numbers = ids.cast(pl.Int64, strict=False)
        if ids.dtype == pl.String and numbers.count():
            numbers = numbers.set(ids.str.starts_with("0") & (ids != "0"), None)  # 007 is not 7
        hashes = numbers.hash(_SEED)
        return hashes.zip_with(numbers.is_not_null(), ids.hash(_SEED)) if numbers.has_nulls() else hashes
    return ids.hash(_SEED)


def _may_be_numbers(ids: pl.Series) -> bool:
    """Whether some id begins with a sign, or is short and begins with a digit. Parsing them is slower."""
    is_short = ids.str.len_bytes() <= len(str(2**63))
    return bool(((ids < "0") | ((ids < ":") & is_short)).any())


@dataclass(frozen=True)
class EpisodeSample:
    """Whole episodes of a log, in the order of its files, with the codes of its `Counts`.

    It is the whole log, up to about a million rows, or 200,000 with observations.
    Loose steps are many short episodes.

    `steps` has a row for each step, with each episode's steps together and in order:
        state, action, next_state, ends, reward, n, weight_sum, weight_sq_sum   as in `Counts`
        episode      its row in `episodes`
        first        it leaves its episode's first row
        linked       the row above is the step that led here; false at a start and after a gap
        time         sorts steps by when they happened: by the clock if `timed`, else by the files
        propensity   if the log has one; NaN where it is empty. Likewise `target_probability`
        observation, next_observation   as in `Steps`, if the states are binned or learned
        wait, bin, rate   as in `Counts.waits`, if those are kept

    `episodes` has a row for each episode, also for one without a step:
        state        where it starts; null if that is unknown
        n, weight_sum, weight_sq_sum, time, segment   from its first row
        size         how many steps it has
        name         its id, if it has one
        age          how long it has been waiting since its last step, if open episodes have ages
        rank         see above
    """

    steps: pl.DataFrame
    episodes: pl.DataFrame
    timed: bool
    bound: int = HIGHEST_RANK

    @property
    def has_observations(self) -> bool:
        return "observation" in self.steps and not self.steps["observation"].has_nulls()


def finish_sample(sampled: SampledRows, *, timed: bool, as_of: float | None = None) -> EpisodeSample:
    """Put the episodes in the order of the files, and keep the rows that are steps."""
    sampled = sampled.trim()
    sizes = sampled.episodes["size"]
    began = sampled.rows["position"].gather(sizes.cum_sum() - sizes)
    if not began.is_sorted():
        sampled = sampled.take(pl.Series(stable_order(began.to_numpy(), 1 + int(began.to_numpy().max()))[0]))
    rows = with_weights(sampled.rows).rename({FIRST: "first"})
    rows = rows.with_columns(time=pl.col("order" if timed else "position"))
    # An episode without weight has no start. Any later step of it goes with the episode before.
    weighs = has_weight(rows.columns)
    rows = rows.with_columns(
        episode=(pl.col("first") & weighs).cum_sum().clip(1) - 1,
        linked=~pl.col("first") & pl.col("is_step").shift(fill_value=False),
    )
    steps = rows.filter("is_step").drop("is_step", "open", "order", "position", "since", strict=False)
    ids = key_columns(sampled.episodes.columns, "episode")
    episodes = with_weights(sampled.episodes).with_columns(rows["time"].filter(rows["first"])).filter(weighs)
    if as_of is not None:
        waiting = rows.filter(pl.col("since").is_not_null() & weighs)
        ages = pl.repeat(None, episodes.height, dtype=pl.Float64, eager=True)
        episodes = episodes.with_columns(age=ages.scatter(waiting["episode"], as_of - waiting["since"]))
    episodes = episodes.with_columns(name=label_text(ids)).drop(ids) if ids else episodes
    size = np.bincount(steps["episode"].to_numpy(), minlength=episodes.height)[: episodes.height]
    episodes = episodes.with_columns(size=pl.Series(size, dtype=pl.UInt32))
    return EpisodeSample(steps.rechunk(), episodes.rechunk(), timed, sampled.bound)
