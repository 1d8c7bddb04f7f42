"""Signs that episodes did not end where they were taken to: at a time limit, an export, or a lasting flag."""

import polars as pl

from rlpe_offline.counting.evidence.records import Doubt, Evidence, order, position
from rlpe_offline.steps.order import is_first, is_last
from rlpe_offline.steps.rules import is_guessed_as

state, ends = pl.col("state"), pl.col("ends")


def check_done(log: Evidence) -> Doubt | None:
    """A `done` that is missing at some time limits marks true endings, also where one falls on a limit."""
    if not (log.tally["cut_and_done"] and log.tally["cut_not_done"]):
        return None
    done, cut = log.name("terminated"), log.name("truncated")
    if log.tally["cut_and_done"] > log.tally["cut_not_done"]:
        return Doubt(
            f"{log.rules.sources[0]}: {done!r} is true on most rows where {cut!r} is, but not on all. Pass "
            f"--terminated {done!r} if it marks only true endings, or else an expression that does."
        )
    said = f"{done!r} is mostly false where {cut!r} is true, so it is taken to mark only true endings."
    return Doubt(said, {"terminated": done})


def check_lasting_flag(log: Evidence) -> Doubt | None:
    """Without ids, a flag that stays on at the goal makes each further row there an episode."""
    rules = log.rules
    if not (rules.undelimited and rules.has("terminated")) or rules.endings.after_terminal:
        return None
    if log.counts.breaks.height or not (log.counts.sample.episodes["size"] == 1).any():
        return None
    lasts = log.steps.filter(is_last & ends)
    singles, longer = lasts.filter(is_first), lasts.filter(~is_first)
    starts = log.steps.filter(is_first & ~is_last)["state"]
    before = lasts.select(position + 1, goal=pl.coalesce("next_state", "state"))
    following = singles.join(before, on="position")
    lingering = following.filter(state == pl.col("goal"), ~state.is_in(starts.implode()))
    are_many = 0 < longer.height <= 2 * singles.height
    if not (are_many and lingering.height >= 3 and 2 * lingering.height > following.height):
        return None
    return Doubt(
        f"{log.place(lingering['position'].sort()[0])}: {log.name('terminated')!r} stays on after an ending, "
        "in a state where no longer episode starts. Pass --after-terminal drop if such rows only linger at "
        "the goal, or --after-terminal restart if each is an episode."
    )


def check_lengths(log: Evidence) -> Doubt | None:
    """Episodes that pile up at the greatest length, in states that elsewhere go on, may have been cut."""
    rules = log.rules
    may_be_gyms = is_guessed_as(log.plan, "terminated", "done") and not rules.has("truncated")
    is_unsure = _is_taken_as_complete(log) or (may_be_gyms and rules.endings.finished is None)
    if not is_unsure or rules.endings.step_limit or log.counts.breaks.height:
        return None
    sizes = log.counts.sample.episodes["size"]
    if (longest := int(sizes.to_numpy().max())) < 3:
        return None
    ended = sizes.filter(log.counts.sample.rows["ends"].gather(sizes.cum_sum() - 1))
    piled, *shorter = (int((ended == longest - fewer).sum()) for fewer in range(3))
    in_pile = is_last & is_first.shift(longest - 1, fill_value=False)
    if not (_is_pile(piled, max(shorter), len(sizes)) and _go_on_elsewhere(log, in_pile)):
        return None
    believe = f"--terminated {log.name('terminated')!r}" if may_be_gyms else "--finished true"
    limit = longest - (rules.rewards.reward_on == "enter")
    return Doubt(
        f"{rules.sources[0]}: {piled / len(sizes):.0%} of the episodes stop after exactly {limit:,} steps, "
        f"in states that elsewhere go on, and none is longer. Pass --step-limit {limit} if a limit cut them, "
        f"or {believe} if they did end there."
    )


def check_last_date(log: Evidence) -> Doubt | None:
    """Episodes that pile up at the log's last date, in states that elsewhere go on, may still be open."""
    if not _is_taken_as_complete(log) or len(log.rules.orders) != 1:
        return None
    sizes, rows = log.counts.sample.episodes["size"], log.counts.sample.rows
    begun, ended = (rows["order"].gather(at) for at in (sizes.cum_sum() - sizes, sizes.cum_sum() - 1))
    if begun.dtype.is_integer() and begun.is_between(0, 1).all():
        return None  # it counts steps
    gaps = rows.select(order.diff().filter(~is_first)).to_series()
    if not (wait := gaps.filter(gaps > 0).quantile(0.9, "lower")):
        return None
    # How many usual waits before the log's end each episode stopped, of those that lasted as long as one.
    latest = ended.to_numpy().max().item()
    ago = (latest - ended).filter((ended - begun >= wait) & rows["ends"].gather(sizes.cum_sum() - 1)) // wait
    piled, *earlier = (int((ago == waits).sum()) for waits in range(3))
    if not (_is_pile(piled, max(earlier), len(sizes)) and _go_on_elsewhere(log, latest - order < wait)):
        return None
    return Doubt(
        f"{log.rules.sources[0]}: {piled / len(sizes):.0%} of the episodes stop at the log's last "
        f"{log.name('order:0')!r}, in states that elsewhere go on, so they may still be open. Say which are "
        "over with --finished COLUMN, or with --terminal STATE and --finished false. If all are, pass "
        "--finished true."
    )


def _is_taken_as_complete(log: Evidence) -> bool:
    return not (log.rules.marks_endings or log.rules.has_next_state)


def _is_pile(piled: int, nearby: int, episodes: int) -> bool:
    """Whether so many episodes matter, and are more than those nearby can explain."""
    return bool(piled >= max(5, episodes / 100, 1.5 * nearby + 3 * nearby**0.5))


def _go_on_elsewhere(log: Evidence, in_pile: pl.Expr) -> bool:
    """Whether over a quarter of the pile's endings are in states that mostly go on outside it."""
    rows = log.steps.with_columns(in_pile=in_pile).filter("is_step")
    outside = rows.filter(~pl.col("in_pile"))
    lasts = rows.filter("in_pile", ends)
    if log.rules.has_next_state:  # an episode stops where its last step arrives
        lasts = lasts.select(state="next_state")
    going_on = outside.group_by("state").agg(ends.mean()).filter(ends < 0.5)
    return 4 * lasts.join(going_on, on="state", how="semi").height > lasts.height
