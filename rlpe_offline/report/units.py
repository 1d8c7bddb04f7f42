"""What a value is in the reader's terms: a chance, a length of time, a number of steps, or a sum."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import polars as pl

from rlpe_offline.options.parsers import SECONDS
from rlpe_offline.report import words

if TYPE_CHECKING:
    from rlpe_offline.model.result import Evaluation

_EPISODES = (
    "session|case|patient|customer|user|visitor|visit|journey|game|ticket|application|loan|order|account|"
    "student|conversation|trip"
)
_REWARD_OPTIONS = ("reward_for", "step_reward", "elapsed_reward", "reward_rate")


@dataclass(frozen=True)
class Unit:
    """How to write the values of one result."""

    kind: Literal["chance", "length", "sum"] = "sum"
    name: str = ""  # what it is a chance of ('reach purchase'), a length in ('years') or a sum of ('revenue')
    episode: str = "episode"  # what the log calls one

    @property
    def title(self) -> str:
        """The heading of a column of values."""
        return {"chance": "Chance", "length": f"{self.name.capitalize()} to go", "sum": "Value"}[self.kind]

    @property
    def an_episode(self) -> str:
        return f"{'an' if self.episode[0] in 'aeo' else 'a'} {self.episode}"

    def number(self, value: float | None, low: float | None = None, high: float | None = None) -> str:
        """Such as '12.3%' or '11.5', with no more digits than the interval bears out."""
        if value is not None and low is not None and high is not None and math.isinf(high - low):
            value = float(f"{value:.2g}")  # a guess
        return self._marked(words.number(*map(self._scaled, (value, low, high))))

    def fixed(self, value: float | None, places: int) -> str:
        """As precise as a plain number with that many decimal places."""
        return self._marked(words.fixed(self._scaled(value), max(0, places - 2 * (self.kind == "chance"))))

    def interval(self, low: float | None, high: float | None) -> str:
        return self._marked(words.interval(self._scaled(low), self._scaled(high)))

    def spoken(self, value: float | None, low: float | None = None, high: float | None = None) -> str:
        """The number with its unit, for a sentence: '12.3%', '11.5 years' or '57 in revenue'."""
        after = {"chance": "", "length": f" {self.name}", "sum": f" in {self.name}" * bool(self.name)}
        return self.number(value, low, high) + after[self.kind]

    def change(self, value: float, low: float | None = None, high: float | None = None) -> str:
        """A difference between values, for a sentence. That between chances is in percentage points."""
        return self.spoken(value, low, high).replace("%", " percentage points")

    def _scaled(self, value: float | None) -> float | None:
        return value * 100 if value is not None and self.kind == "chance" else value

    def _marked(self, text: str) -> str:
        return re.sub(r"(?<=\d)(?= |$)", "%", text) if self.kind == "chance" else text


def find_unit(result: Evaluation) -> Unit:
    """Works out the unit from how the log was read and what its steps paid. If in doubt, a plain sum."""
    provenance, is_discounted = result.model.counts.provenance, result.options.is_discounted
    given, mapping = provenance.log_options, provenance.mapping
    episode, column = _episode_noun(given, mapping), _reward_column(mapping)
    paid_by = [name for name in _REWARD_OPTIONS if given.get(name)] + ["reward"] * ("reward" in mapping)
    once, always = _how_it_pays(result)
    if once and not is_discounted:
        if paid_by == ["reward_for"] and not _starts_at_an_end(result):
            goals = [words.label(state, 60) for state, amount in given["reward_for"] if amount]
            return Unit("chance", f"reach {' or '.join(goals) if len(goals) <= 3 else 'a goal'}", episode)
        if not paid_by and "conversions" in mapping:
            return Unit("chance", "convert", episode)
        outcome = f"{column} = 1" if column and paid_by == ["reward"] else "a reward of 1"
        return Unit("chance", f"end with {outcome}", episode)
    length = _time_unit(given, mapping) if paid_by == ["elapsed_reward"] else "steps" * always
    if length:
        return Unit("length", "discounted " * is_discounted + length, episode)
    if column and paid_by == ["reward"]:
        return Unit("sum", "discounted " * is_discounted + column, episode)
    return Unit(episode=episode)


def say_start_value(unit: Unit, summary: Mapping[str, Any]) -> str:
    """A finite start value as a sentence without its full stop: '12.3% of sessions reach purchase'."""
    options, horizon = summary["model_options"], summary["horizon"]
    figure = unit.spoken(summary["start_value"], summary["start_low"], summary["start_high"])
    is_cut = bool((summary.get("endings") or {}).get("cut"))
    span = words.describe_horizon(horizon) if horizon else ""
    if unit.kind == "chance":
        verb = "would " if options["policy"] is not None else "are expected to " * is_cut
        said = f"{figure} of {unit.episode}s {verb}{unit.name}" + f" within {span}" * bool(span)
    else:
        lasts = unit.kind == "length" and not unit.name.startswith("discounted") and not span
        verb = "lasts" if options["start"] is None else "goes on for"
        said = f"{unit.an_episode} {verb if lasts else 'is worth'} {figure} on average"
        said += f" over {span}" * bool(span)
    if options["start"] is not None:
        said = f"from {words.quoted(options['start'])}, {said}"
    if options["policy"] is not None:
        said = f"{'acting at random' if options['policy'] == 'uniform' else 'under the given policy'}, {said}"
    return said[0].upper() + said[1:]


def _episode_noun(given: Mapping[str, Any], mapping: Mapping[str, Any]) -> str:
    if given.get("after_terminal") == "restart":
        return "episode"  # one id may have several
    if given.get("session_gap"):
        return "session"
    if "conversions" in mapping:
        return "journey"
    ids = " ".join(map(str, mapping.get("episode", ()))).lower()
    found = re.fullmatch(rf"({_EPISODES})([ _:.-]?(id|key|no|number|index|concept:name))?", ids)
    return found[1] if found else "episode"


def _reward_column(mapping: Mapping[str, Any]) -> str:
    """Its name, if that says more than 'reward' and is no expression."""
    name = " ".join(map(str, mapping.get("reward", ())))
    return name if re.fullmatch(r"\w{2,40}", name) and not name.lower().startswith("rew") else ""


def _time_unit(given: Mapping[str, Any], mapping: Mapping[str, Any]) -> str:
    """The unit that the options name, or else the name of the time column if that is one."""
    columns = mapping.get("duration") or mapping.get("order") or ()
    names = (given["elapsed_reward"], given.get("time_unit"), *(str(name).lower() for name in columns[:1]))
    return next((name for name in names if name in SECONDS), "units of time")


def _how_it_pays(result: Evaluation) -> tuple[bool, bool]:
    """Whether an episode earns either 0 or a single 1 at its end, and whether every step pays 1."""
    empirical, reward = result.model.empirical, pl.col("reward")
    if not 0 <= empirical.transitions.reward.min() <= empirical.transitions.reward.max() <= 1 + 1e-9:
        return False, False
    terminal = pl.lit(pl.Series(empirical.terminal))
    variance = pl.col("reward_m2") / pl.col("weight_sum")
    is_last = pl.col("ends") | terminal.gather("next_state").fill_null(False)
    is_binary = (variance - reward * (1 - reward)).abs() < 1e-9 * reward + 1e-15
    in_terminal, pays = terminal.gather("state"), reward != 0
    paid_twice = (pays & in_terminal).any() & (pays & ~pl.col("ends")).any()
    once, always = empirical.steps.select(
        once=pays.any() & (is_binary & (is_last | ~pays)).all() & ~paid_twice,
        always=(~in_terminal).any() & ((reward == (~in_terminal).cast(pl.Float64)) & (variance == 0)).all(),
    ).row(0)
    return once, always


def _starts_at_an_end(result: Evaluation) -> bool:
    """An episode that starts in its goal has reached it, and yet is paid nothing."""
    start = result.estimate.start
    return start is not None and not math.isclose(start @ result.model.empirical.terminal, 0, abs_tol=1e-4)
