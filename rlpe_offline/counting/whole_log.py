"""The rules that need the whole log. They turn the sum of its batches into its `Counts`."""

from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np
import polars as pl

from rlpe_offline.counting.as_of import check_unwatched, settle_as_of
from rlpe_offline.counting.chances import check_chances
from rlpe_offline.counting.counts import Counts
from rlpe_offline.counting.group_by import SEGMENTS, pool_steps
from rlpe_offline.counting.labels import (
    check_discrete,
    check_twins,
    check_typed,
    declared_states,
    with_final_labels,
)
from rlpe_offline.counting.open_episodes import NONE_OPEN
from rlpe_offline.counting.partial import PartialCounts, occurring
from rlpe_offline.counting.provenance import describe_reading
from rlpe_offline.counting.sample import finish_sample
from rlpe_offline.errors import DataError
from rlpe_offline.findings import Finding
from rlpe_offline.options.groups import Shaping
from rlpe_offline.parsing.labels import cleaned
from rlpe_offline.parsing.plan import ReadPlan
from rlpe_offline.steps.codes import encode, look_up, matching
from rlpe_offline.steps.endings import ends, has_no_successor, next_state
from rlpe_offline.steps.rules import Rules
from rlpe_offline.steps.states import present

is_cut_short = ends.eq_missing(False) & has_no_successor  # it went on, to a state that was not logged


def finish_counts(counts: PartialCounts, plan: ReadPlan, rules: Rules) -> Counts:
    """Give the states their final labels, raise what the batches noted, and settle the open endings."""
    counts, notes = _label_states(counts, rules, plan.options.shaping)
    terminal = matching(present(counts.states), rules.endings.terminal, rules.encoder.names)
    is_left = _find_left(counts, rules)
    # A break in the chain shows loose steps, unless it comes where an episode may well have ended.
    loose = (is_left & ~terminal).gather(counts.breaks["state"]).any()
    loose = loose or bool(counts.account.tally["breaks_in_history"]) or rules.has("probability")
    _raise_problems(counts, rules, loose)

    groups, rows = (_settle_endings(table, is_left) for table in (counts.groups, counts.sample.rows))
    steps, waits = pool_steps(groups)
    complete = _completion(steps, terminal, rules)
    steps, rows, waits = complete(steps), complete(rows), None if waits is None else complete(waits)
    groups = steps if waits is None else waits
    as_of = settle_as_of(counts, plan, rules)
    sample = finish_sample(replace(counts.sample, rows=rows), timed=rules.timed, as_of=as_of)
    still_open = NONE_OPEN.to_frame() if loose else counts.open.aged(as_of)
    states = rules.encoder.name_states(counts.states).with_columns(terminal=terminal)
    actions, starts = counts.actions.to_series(), None if loose else counts.starts
    pooled = pool_steps(groups.drop(SEGMENTS, strict=False)) if "segment" in groups else (steps, waits)
    whole = replace(
        Counts.from_pooled(states, actions, *pooled, starts),
        provenance=describe_reading(counts, plan, rules, notes, loose=loose, as_of=as_of),
        encoder=rules.encoder.having_seen(sample.steps),
        sample=sample,
        open_episodes=still_open.drop("segment", strict=False),
    )
    if rules.has("probability"):
        check_chances(whole)
    if as_of is None:
        check_unwatched(whole, counts, rules)
    return _with_segments(whole, groups, starts, still_open) if "segment" in groups.columns else whole


def _label_states(
    counts: PartialCounts, rules: Rules, shaping: Shaping
) -> tuple[PartialCounts, list[Finding]]:
    counts, notes = with_final_labels(counts, rules), []
    check_discrete(counts, rules, shaping)
    if shaping.states is not None:
        declared = declared_states(shaping.states, counts.states)
        counts = with_final_labels(counts, rules, declared)
        if extra := counts.states.height - declared.n_unique():
            notes.append(Finding("reading", f"{extra:,} logged states are not in --states."))
    named = {
        "--terminal": list(rules.endings.terminal),
        "--reward-for": [label for label, _ in rules.rewards.reward_for],
        "--reward-rate": [label for label, _ in rules.rewards.reward_rate],
    }
    notes += check_twins(
        present(counts.states), "states", named if shaping.states is None else {}, rules.encoder.names
    )
    notes += check_twins(counts.actions, "actions", {})
    for flag, labels in named.items():
        notes += check_typed(counts.states, labels, flag, rules.encoder)
    return counts, notes


def _find_left(counts: PartialCounts, rules: Rules) -> pl.Series:
    """Which states some step leaves."""
    left = occurring(counts.states.height, counts.groups["state"])
    if rules.encoder.history > 1:  # it is the state itself that is left or not, whatever its past
        now = encode(present(counts.states))[0].to_numpy()
        left = np.isin(now, now[left])
    return pl.Series(left)


def _raise_problems(counts: PartialCounts, rules: Rules, loose: bool) -> None:
    problems, tally = dict(counts.account.problems), counts.account.tally
    if loose:
        problems.pop("unsettled", None)
        need_episodes = {
            "--history": rules.encoder.history > 1,
            "--elapsed-reward": rules.pays_until_next_row and rules.rewards.elapsed_reward,
            "Time without --duration": rules.clock and not rules.has("duration"),
            "--step-limit": rules.endings.step_limit,
            "--autoreset next-step": rules.endings.autoreset == "next-step",
            "--finished": rules.endings.finished is True or rules.has("finished"),
            "--truncated without --terminated": rules.flagged and not rules.has("terminated"),
        }
        for flag in (flag for flag, given in need_episodes.items() if given):
            problems["loose"] = (
                f"{rules.sources[0]}: {flag} needs episodes, and these rows do not chain into any. "
                "Name their column with --episode."
            )
    if problems:
        raise DataError(problems.get("scope") or next(iter(problems.values())))
    if counts.groups.is_empty():
        causes = [
            f"{tally[cause]:,} {cause}"
            for cause in ("filtered", "gap", "open", "skipped", "weightless")
            if tally[cause]
        ]
        raise DataError(f"{rules.sources[0]}: No row gives a step ({', '.join(causes)}). See `rlpe inspect`.")
    if tally["empty_rewards"] and not tally["rewards"] and not rules.derives_rewards:
        raise DataError(
            f"{rules.sources[0]}: Every reward is empty. Name another column with --reward, or pass "
            "--reward-for STATE=X, --step-reward X or --elapsed-reward UNIT."
        )


def _settle_endings(steps: pl.DataFrame, is_left: pl.Series) -> pl.DataFrame:
    """Where nothing marked it, a step ends its episode if no step ever leaves its next state."""
    if not steps["ends"].has_nulls():
        return steps
    return steps.with_columns(ends.fill_null(~look_up(is_left, next_state).fill_null(False)))


def _completion(steps: pl.DataFrame, terminal: pl.Series, rules: Rules) -> Callable[..., pl.DataFrame]:
    """A function that gives the steps that were cut short their usual reward on arrival and wait.

    Such a step did take time and arrive somewhere, so 0 would be a bias.
    """
    usual = {"reward": _usual(steps, terminal, "arrival")} if "arrival" in steps else {}
    if "wait" in steps and not rules.has("duration"):
        usual["wait"] = _usual(steps, terminal, "wait")

    def complete(table: pl.DataFrame) -> pl.DataFrame:
        for column, amounts in usual.items():
            table = _add_usual(table, amounts, column)
        return table.drop("arrival") if "arrival" in table else table

    return complete


def _usual(groups: pl.DataFrame, terminal: pl.Series, column: str) -> pl.DataFrame:
    """For each pair with a step that was cut short, a column's mean over the steps that stand in for it.

    They are the steps that went on to a state that is no terminal: the pair's, else the state's, else all.
    """
    cut = groups.lazy().filter(is_cut_short).select("state", "action").unique().collect()
    if cut.is_empty():
        return cut
    weight = pl.col("weight_sum" if "weight_sum" in groups else "n")
    weight *= ~ends & ~look_up(terminal, next_state).fill_null(True)
    shares = groups.lazy().select("state", "action", weight=weight, earned=weight * pl.col(column))
    mean = (pl.col("earned").sum() / pl.col("weight").sum()).fill_nan(None)
    is_cut = pl.repeat(False, len(terminal), eager=True).scatter(cut["state"].unique().sort(), True)
    pairs = shares.filter(look_up(is_cut, pl.col("state"))).group_by("state", "action").sum().collect()
    usual = pl.coalesce(mean.over("state", "action"), mean.over("state"))
    pairs = pairs.select("state", "action", usual=usual).join(cut, on=["state", "action"])
    if not pairs["usual"].has_nulls():
        return pairs
    return pairs.with_columns(pl.col("usual").fill_null(shares.select(mean).collect().item() or 0.0))


def _add_usual(steps: pl.DataFrame, usual: pl.DataFrame, column: str) -> pl.DataFrame:
    """Add what `_usual` found to a column of the steps that were cut short."""
    if usual.is_empty():
        return steps
    at = steps.select(is_cut_short.arg_true()).to_series()
    cut = steps.select("state", "action", column)[at]
    cut = cut.join(usual, on=["state", "action"], how="left", maintain_order="left")
    settled = steps[column].clone().scatter(at, cut[column] + cut["usual"].fill_null(0.0))
    # In the table's own pieces, or else polars would copy all its columns to match them.
    bounds = pairwise(accumulate(steps[column].chunk_lengths(), initial=0))
    return steps.with_columns(pl.concat([settled[start:stop] for start, stop in bounds], rechunk=False))


def _with_segments(
    whole: Counts, groups: pl.DataFrame, starts: pl.DataFrame | None, still_open: pl.DataFrame
) -> Counts:
    """Add the counts of each segment, in the order of their labels. A loose step goes by its own row."""
    assert whole.sample
    of_groups = groups["own_segment" if starts is None else "segment"]
    episodes = whole.sample.episodes
    columns = [of_groups, episodes["segment"], *([] if starts is None else [starts["segment"]])]
    written = pl.concat(columns).unique().sort(nulls_last=True)
    names = cleaned(written).cast(pl.String)
    groups = groups.drop(SEGMENTS, strict=False)
    named_groups, named_episodes, *named_starts = (own.replace_strict(written, names) for own in columns)
    segments = {}
    for name in names.unique(maintain_order=True):
        if (own := groups.filter(named_groups.eq_missing(name))).height:
            begun = None if starts is None else starts.filter(named_starts[0].eq_missing(name))
            counts = Counts.from_groups(whole.states, whole.actions, own, begun)
            if starts is not None:
                is_own = still_open["segment"].replace_strict(written, names, default=None).eq_missing(name)
                counts = replace(counts, open_episodes=still_open.filter(is_own).drop("segment"))
            segments[name] = replace(counts, provenance=whole.provenance, encoder=whole.encoder)
    sample = replace(whole.sample, episodes=episodes.with_columns(segment=named_episodes))
    return replace(whole, sample=sample, segments=segments)
