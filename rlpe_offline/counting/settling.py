"""The rules that need the whole log. They apply to single steps and to grouped ones alike."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from rlpe_offline.counting import naming
from rlpe_offline.counting.counts import Counts
from rlpe_offline.counting.grouping import KEY, grouped
from rlpe_offline.errors import DataError
from rlpe_offline.options.groups import Shaping
from rlpe_offline.steps.codes import NONE, Mask, encode, looked_up, nullable
from rlpe_offline.steps.endings import ENDS, ENDS_IF_NEVER_LEFT, GOES_ON
from rlpe_offline.steps.pairing import Steps
from rlpe_offline.steps.rules import Rules
from rlpe_offline.steps.walk import matching


@dataclass(frozen=True)
class Settled:
    steps: Steps
    states: pl.DataFrame  # as in `Counts`, without `starts`
    loose: bool
    notes: list[str]

    def counts(self) -> Counts:
        """Without the account."""
        steps = grouped(self.steps)
        table, starts = map(with_weights, (steps.table, steps.starts))
        known = starts.filter(pl.col("state") != NONE).head(0 if self.loose else starts.height)
        weights = np.bincount(known["state"].to_numpy(), known["weight_sum"].to_numpy(), self.states.height)
        mass, mass2 = float(starts["weight_sum"].sum()), float(starts["weight_sq_sum"].sum())
        return Counts(
            states=self.states.with_columns(pl.Series("starts", weights, pl.Float64)),
            actions=steps.actions.to_series(),
            steps=public(table).select(*KEY, "n", "weight_sum", "weight_sq_sum", "reward", "reward_m2"),
            episodes=None if self.loose else int(starts["n"].sum()),
            effective_episodes=None if self.loose else mass * (mass / mass2) if mass2 else 0.0,
        )


def with_weights(table: pl.DataFrame) -> pl.DataFrame:
    table = table if "n" in table.columns else table.with_columns(n=pl.lit(1, pl.Int64))
    n = pl.col("n").cast(pl.Float64)
    return table if "weight_sum" in table.columns else table.with_columns(weight_sum=n, weight_sq_sum=n)


def public(table: pl.DataFrame) -> pl.DataFrame:
    """With the types that `Counts` promises."""
    codes = (nullable(table[name].to_numpy()).alias(name) for name in KEY[:3] if name in table.columns)
    return table.with_columns(*codes, pl.selectors.by_name("ends", require_all=False) == ENDS)


def settled(steps: Steps, rules: Rules, shaping: Shaping) -> Settled:
    steps = replace(steps, table=with_weights(steps.table))
    logged = naming.with_final_labels(steps, rules)
    if shaping.bins != 0:
        naming.check_discrete(logged, rules)
    notes = []
    if shaping.states is None:
        steps = logged
    else:
        steps = naming.with_final_labels(
            logged, rules, declared := naming.declared_states(shaping.states, logged.states)
        )
        if extra := steps.states.height - declared.n_unique():
            notes.append(f"{extra:,} logged states are not in --states.")
    notes += _check_typed(steps.states, rules)
    terminal = matching(naming.present(steps.states), rules.endings.terminal)
    left = np.bincount(steps.table["state"].to_numpy(), minlength=len(terminal)) > 0
    if rules.history > 1:  # it is the state itself that is left or not, whatever its past
        now, _ = encode(naming.present(steps.states))
        left = np.isin(now, now[left])
    loose = bool((left & ~terminal)[steps.breaks].any()) or bool(steps.account.tally["breaks_in_history"])
    _raise_problems(steps, rules, loose)
    table = _with_arrivals_filled(_with_endings(steps.table, left), terminal)
    states = naming.named_states(steps.states, rules).with_columns(terminal=pl.Series(terminal))
    return Settled(replace(steps, table=table), states, loose, notes)


def _check_typed(states: pl.DataFrame, rules: Rules) -> list[str]:
    paid = [label for label, _ in rules.rewards.reward_for]
    return naming.check_typed(states, rules.endings.terminal, "--terminal") + naming.check_typed(
        states, paid, "--reward-for"
    )


def _raise_problems(steps: Steps, rules: Rules, loose: bool) -> None:
    problems, tally = dict(steps.account.problems), steps.account.tally
    if loose:
        problems.pop("unsettled", None)
        need_episodes = {
            "--history": rules.history > 1,
            "--elapsed-reward": rules.elapsed_unit,
            "--step-limit": rules.endings.step_limit,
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
    if steps.table.is_empty():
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


def _with_endings(table: pl.DataFrame, left: Mask) -> pl.DataFrame:
    ends = table["ends"].to_numpy()
    if not (pending := ends == ENDS_IF_NEVER_LEFT).any():
        return table
    goes_on = looked_up(left, table["next_state"].to_numpy(), False)
    return table.with_columns(
        ends=pl.Series(np.where(pending, np.where(goes_on, GOES_ON, ENDS), ends), dtype=pl.Int8)
    )


def _with_arrivals_filled(table: pl.DataFrame, terminal: Mask) -> pl.DataFrame:
    """A cut step arrived somewhere, so it earns what the steps that share out its mass earned by arriving."""
    if "arrival" not in table.columns:
        return table
    next_state, goes_on = table["next_state"].to_numpy(), table["ends"].to_numpy() == GOES_ON
    if not (cut := goes_on & (next_state == NONE)).any():
        return table.drop("arrival")
    sharing = table.with_columns(
        pl.col("weight_sum") * pl.Series(goes_on & ~looked_up(terminal, next_state, True))
    )
    mean = ((pl.col("weight_sum") * pl.col("arrival")).sum() / pl.col("weight_sum").sum()).fill_nan(None)
    usual = pl.coalesce(mean.over("state", "action"), mean.over("state"), mean, 0.0)
    earned = sharing.lazy().with_columns(usual=usual).collect(engine="in-memory")["usual"]
    return table.with_columns(pl.col("reward") + earned * pl.Series(cut)).drop("arrival")
