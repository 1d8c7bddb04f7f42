"""The counts that a store keeps in its cache, and how steps are taken back out of them."""

import io
import json
from collections import Counter
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import polars as pl

from rlpe_offline.counting.group_by import with_implied
from rlpe_offline.counting.open_episodes import SUMS, OpenEpisodes
from rlpe_offline.counting.partial import PartialCounts, merge_counts
from rlpe_offline.counting.sample import SampledRows
from rlpe_offline.counting.sums import MEASURES
from rlpe_offline.steps.account import Account
from rlpe_offline.steps.transitions import WEIGHTS
from rlpe_offline.store.cache import Cache

WAYS_KEPT = 8  # the sets of log options that a store keeps counts for
_KIND = "counts"
_MOST_CANCELLED = 1e6  # a sum may shrink by this factor, which leaves it ten digits
_ROUNDING = 1e-14


@dataclass(frozen=True)
class KeptCounts:
    """Pooled counts, and a digest of each part that they were counted from."""

    counts: PartialCounts
    parts: frozenset[str]


def write_counts(cache: Cache, way: str, kept: KeptCounts) -> None:
    """Keep counts as a line of JSON, followed by the tables as Arrow."""
    own, sample = kept.counts, kept.counts.sample
    tables = (own.states, own.actions, own.groups, own.starts, own.breaks, sample.rows, sample.episodes)
    pieces = [table.write_ipc(None).getvalue() for table in (*tables, own.open.groups)]
    header = {
        "parts": sorted(kept.parts),
        "tally": own.account.tally,
        "bound": sample.bound,
        "latest": own.open.latest,
        "sizes": list(map(len, pieces)),
    }
    line = json.dumps(header).encode()
    cache.put(_KIND, way, b"".join([line, b"\n", *pieces]))
    cache.drop(_KIND, keep=WAYS_KEPT)


def read_counts(cache: Cache, way: str) -> KeptCounts | None:
    """The counts that were kept for this way of counting, if any."""
    if (content := cache.get(_KIND, way)) is None:
        return None
    line = io.BytesIO(content).readline()
    header = json.loads(line)
    bounds = pairwise(accumulate(header["sizes"], initial=len(line)))
    states, actions, groups, starts, breaks, rows, episodes, open_groups = (
        pl.read_ipc(bytes(content[start:stop])) for start, stop in bounds
    )
    sample, account = SampledRows(rows, episodes, header["bound"]), Account(Counter(header["tally"]))
    still_open = OpenEpisodes(open_groups, header["latest"])
    counts = PartialCounts(states, actions, groups, starts, breaks, sample, account, still_open)
    return KeptCounts(counts, frozenset(header["parts"]))


def exchange_steps(total: PartialCounts, out: PartialCounts, into: PartialCounts) -> PartialCounts | None:
    """Take some episodes out of a total, and put others in.

    Returns None if a huge reward or weight went out of a group, and took the digits of the others with it.
    """
    stays = ~pl.col("rank").is_in(out.sample.episodes["rank"].implode())
    net = merge_counts([replace(total, sample=total.sample.only(stays)), _negate(out), into]).pool()
    # The groups that lose steps, under the same codes. Their rounding errors scale with these sums.
    left = out.states[out.groups["state"].unique()]
    gross = merge_counts([_only_from(left, part) for part in (total, out, into)]).pool().groups
    keys = net.groups.drop(MEASURES, strict=False)
    gross = keys.join(gross, on=keys.columns, how="left", nulls_equal=True, maintain_order="left")
    groups, noise = net.groups, gross["reward_m2"].fill_null(0)
    if (
        "weight_sq_sum" in groups
        and (gross["weight_sq_sum"] > _MOST_CANCELLED * groups["weight_sq_sum"]).any()
    ):
        return None
    if "ratio_sq" in groups and (gross["ratio_sq"] > _MOST_CANCELLED * groups["ratio_sq"]).any():
        return None
    cancelled = gross["n"].ne_missing(groups["n"]) & (noise > _MOST_CANCELLED * groups["reward_m2"])
    sizes = groups["reward"].abs()
    usual = sizes.filter(~cancelled & (sizes > 0)).quantile(0.5, "lower") or 0.0
    if (noise.filter(cancelled) > _MOST_CANCELLED * usual**2).any():
        return None
    # What is left of a group whose other rewards were all equal, or all 0, is rounding.
    reward, m2, noise = pl.col("reward"), pl.col("reward_m2"), noise * cancelled
    groups = groups.with_columns(
        reward * (reward.abs() > _ROUNDING * noise.sqrt()) + 0.0, m2 * (m2 > _ROUNDING * noise)
    )
    return replace(net, groups=groups)


def _only_from(states: pl.DataFrame, counts: PartialCounts) -> PartialCounts:
    labels = counts.states.with_row_index("code")
    codes = labels.join(states, on=states.columns, how="semi", nulls_equal=True)["code"]
    groups = counts.groups.filter(pl.col("state").is_in(codes.implode()))
    return replace(counts, groups=groups, sample=_no_sample(counts))


def _negate(counts: PartialCounts) -> PartialCounts:
    sums = -pl.selectors.by_name(*WEIGHTS, "reward_m2", require_all=False).as_expr()
    tally = Counter[str]()
    tally.subtract(counts.account.tally)
    groups, starts = with_implied(counts.groups).with_columns(sums), counts.starts.with_columns(sums)
    counts = replace(counts, open=OpenEpisodes(counts.open.groups.with_columns(-pl.col(SUMS))))
    return replace(counts, groups=groups, starts=starts, sample=_no_sample(counts), account=Account(tally))


def _no_sample(counts: PartialCounts) -> SampledRows:
    return SampledRows(counts.sample.rows.clear(), counts.sample.episodes.clear())
