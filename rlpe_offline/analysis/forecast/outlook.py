"""The forecast as users get it: whom it follows, its tables with their intervals, and its findings."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import polars as pl

from rlpe_offline.analysis import wording
from rlpe_offline.analysis.forecast.lots import Lots
from rlpe_offline.analysis.forecast.margins import Variation, count_intervals
from rlpe_offline.analysis.forecast.moves import Copies, MoveModel
from rlpe_offline.analysis.forecast.projection import (
    Projection,
    by_calendar,
    project_by_steps,
    project_by_time,
    whole_months,
)
from rlpe_offline.analysis.forecast.residuals import Cohort
from rlpe_offline.analysis.records import Forecast
from rlpe_offline.counting.batches import map_in_threads
from rlpe_offline.errors import DataError, UsageError
from rlpe_offline.findings import Finding
from rlpe_offline.model.empirical import Codes, Floats, too_few
from rlpe_offline.model.intervals import critical_value
from rlpe_offline.model.result import Evaluation
from rlpe_offline.model.timing import Timing, check_waits
from rlpe_offline.options.groups import ModelOptions
from rlpe_offline.options.parsers import seconds_in

_MOST_ROWS = 20_000_000  # periods × states
_MOST_WORK, _MOST_WORK_BY_TIME = 500_000_000, 200_000_000  # periods × moves
_WORK, _WORK_BY_TIME = 100_000_000, 10_000_000  # what the slices, and then the draws, may use
_SLICES, _DRAWN_SLICES = 360, 36  # in all the periods together
_FEWEST_DRAWS, _MOST_DRAWS = 4, 200
_DRAW_COST = 10  # in periods
_BATCH = 2_000_000  # moves, or periods × places, drawn at a time
_AT_ONCE = 2  # projections, each with about the memory of a model
_ROWS_AT_ONCE = 100_000
_BLANK = pl.lit(None, pl.Float64)
_BLIND = 0.05  # uses, for each episode, of what the log cannot tell


def check_options(options: ModelOptions, every: str | None) -> None:
    """Refuse a discount that does not go as the periods do."""
    if every is None and options.discount:
        raise UsageError("--discount goes by time. Give the periods a length with --every, such as 1mo.")
    if every is not None and options.gamma != 1:
        raise UsageError("--every goes by time, so it takes --discount in place of --gamma. Pass --gamma 1.")


def forecast(result: Evaluation, steps: int, every: str | None = None) -> Forecast:
    """Follow the open episodes, or else one new one, for so many steps, or periods of the length `every`."""
    check_options(result.options, every)
    if every is not None:
        check_waits(result.model.counts, result.options, "--every")
    outlook = _Outlook(result, steps, every)
    outlook.check_size()
    states, rewards = outlook.tables()
    total, low, high = rewards.select("total", "total_low", "total_high").row(-1)
    record = Forecast(
        result=result,
        findings=(),
        steps=steps,
        every=every,
        episodes=outlook.episodes,
        is_new=outlook.is_new,
        still_open=float(states.filter(step=steps, ended=False)["expected"].sum()),
        total=total,
        low=low,
        high=high,
        states=states,
        rewards=rewards,
    )
    return replace(record, findings=(*_answer(record), *outlook.caveats()))


@dataclass(frozen=True, eq=False)
class _Outlook:
    result: Evaluation
    steps: int
    every: str | None

    @cached_property
    def is_new(self) -> bool:
        return self.result.options.start is not None or self.result.model.counts.open_episodes.is_empty()

    @cached_property
    def model(self) -> MoveModel:
        process, counts = self.result.process, self.result.model.counts
        weighed = self.result.weighs_waits
        has_ages = weighed and not self.is_new and not process.successors.empirical.reweighted_from
        waiting = counts.open_episodes if weighed else counts.open_episodes.clear()
        return MoveModel(process.successors, process.policy, waiting if self.every or has_ages else None)

    @cached_property
    def cohort(self) -> Cohort:
        if self.is_new:
            if (start := self.result.process.start) is None:
                raise DataError("These steps form no episodes, so none is open. Name a state with --start.")
            state = np.flatnonzero(start)
            return Cohort(state, np.zeros(len(state)), start[state])
        age = pl.col("age").fill_null(0.0) * (self.model.waiting is not None)
        groups = self.result.model.counts.open_episodes.select("state", age, "weight_sum")
        state, ages, weight = (column.to_numpy() for column in groups.sort("state", "age"))
        return Cohort(state.astype(np.intp), ages, weight)

    @property
    def episodes(self) -> float:
        return 1.0 if self.is_new else float(self.cohort.weight.sum())

    def check_size(self) -> None:
        places, moves = self.model.places, self.model.move_count
        most = min(_MOST_ROWS // places, (_MOST_WORK_BY_TIME if self.every else _MOST_WORK) // moves)
        if self.steps > most:
            raise DataError(
                f"A model of {self.model.empirical.size - 1:,} states and {moves:,} kinds of step can be "
                f"forecast for at most {wording.count(most, 'period')}. Lower --steps, or use coarser states."
            )

    @cached_property
    def expected(self) -> Projection:
        return self._project(self.model.logged(), self.cohort, _SLICES)

    @cached_property
    def _is_monthly(self) -> bool:
        """Whether the periods and all the logged waits are whole months."""
        waits = self.result.model.counts.waits
        assert self.every
        assert waits is not None
        months = seconds_in(self.every) / seconds_in("1mo")
        logged = (own["wait"].filter(own["bin"].is_not_null()) for own in waits.iter_slices(_ROWS_AT_ONCE))
        differ = (np.isnan(whole_months(own.to_numpy())).any() for own in logged)
        return abs(months - round(months)) < 1e-9 * months and not any(differ)

    def _cuts(self, slices: int) -> int:
        """How many slices each period gets, for about so many in all if the model is small enough."""
        return max(1, min(slices, _WORK_BY_TIME // self.model.move_count) // self.steps)

    def _project(self, copies: Copies, cohort: Cohort, slices: int) -> Projection:
        options = self.result.options
        if self.every is None:
            return project_by_steps(copies, cohort, self.steps, options.gamma)
        if self._is_monthly:
            copies, cohort = by_calendar(copies, cohort)
        every, timing = seconds_in(self.every), Timing.of(options)
        return project_by_time(copies, cohort, self.steps, every, timing, self._cuts(slices))

    def _figures(self, projection: Projection) -> Iterator[tuple[Floats, Floats]]:
        """For each copy, by period: the episodes in each state; and the reward and the total."""
        present, earned = self.model.by_state(projection.present), projection.earned
        both = np.stack([earned, earned.cumsum(axis=0)], axis=-1)
        return zip(present.swapaxes(0, 1), both.swapaxes(0, 1), strict=True)

    def _batches(self) -> list[Callable[[], Projection]]:
        """Jobs that each draw some copies of the model, and project them."""
        model = self.model
        size = max(model.move_count, model.places)
        rounds = self.steps * (self._cuts(_DRAWN_SLICES) if self.every else 1)
        work = _WORK if model.waiting is None else _WORK_BY_TIME
        draws = int(np.clip(work // (size * (rounds + _DRAW_COST)), _FEWEST_DRAWS, _MOST_DRAWS))
        batch = max(1, _BATCH // max(size, rounds * model.places))

        def project(done: int) -> Projection:
            lots = Lots(seed=done)
            copies = model.drawn(min(batch, draws - done), lots)
            return self._project(copies, self._drawn_cohort(copies, lots), _DRAWN_SLICES)

        return [partial(project, done) for done in range(0, draws, batch)]

    def _drawn_cohort(self, copies: Copies, lots: Lots) -> Cohort:
        """Open episodes are where they are. Where a new one starts is itself an estimate."""
        cohort = self.cohort.in_each(copies)
        if not self.is_new:
            return cohort
        n = self.cohort.weight * (self.result.model.counts.effective_episodes or 1)
        weight = lots.weights(np.tile(n, (copies.count, 1)))
        return replace(cohort, weight=(weight / weight.sum(axis=1, keepdims=True)).ravel())

    def tables(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The tables of states and of rewards."""
        has_intervals = self.result.options.intervals and self.model.policy.has_intervals
        jobs = [lambda: self.expected, *(self._batches() if has_intervals else ())]
        pool = ThreadPoolExecutor(_AT_ONCE)
        try:
            projections = deque(map(pool.submit, jobs))
            # The caveats and the notes need the values. Solving them fills the wait for the last projection.
            solved = pool.submit(lambda: (self.result.estimate, self.result.as_logged.summary))
            tables = self._tabulate(projections)
            solved.result()
        finally:
            pool.shutdown(cancel_futures=True)
        return tables

    def _tabulate(self, projections: deque[Future[Projection]]) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Take the expected figures from the first projection, and their intervals from the others."""
        present, earned = map(np.ascontiguousarray, next(self._figures(projections.popleft().result())))
        of_states, of_rewards = Variation(present), Variation(earned)
        while projections and self._blind <= _BLIND:
            for drawn_present, drawn_earned in self._figures(projections.popleft().result()):
                of_states.add(drawn_present)
                of_rewards.add(drawn_earned)
        for unwanted in projections:
            unwanted.cancel()
        return self._states(present, of_states), self._rewards(earned, of_rewards)

    def _margins(self, variation: Variation, at: Codes) -> Floats:
        freedom = min(variation.draws - 1, max(1, self._steps_logged - 1))
        return variation.margins(critical_value(self.result.options.confidence, freedom), at)

    @cached_property
    def _steps_logged(self) -> float:
        return float(self.model.n.sum())

    def _states(self, present: Floats, variation: Variation) -> pl.DataFrame:
        empirical = self.model.empirical
        labels = empirical.counts.states["state"].extend_constant(None, 2).rechunk()
        ended = np.append(empirical.terminal, True)

        def rows_from(start: int) -> pl.DataFrame:
            at = start + np.flatnonzero(present.ravel()[start : start + _ROWS_AT_ONCE])
            (step, code), expected = np.divmod(at, len(labels)), present.take(at)
            rows = pl.DataFrame(
                {"step": step, "state": labels.gather(code), "ended": ended[code], "expected": expected}
            )
            if not variation.draws:
                return rows.with_columns(low=_BLANK, high=_BLANK)
            low, high = count_intervals(expected, self._margins(variation, at), self.episodes)
            return rows.with_columns(low=low, high=high)

        return pl.concat(map_in_threads(rows_from, range(0, present.size, _ROWS_AT_ONCE)))

    def _rewards(self, earned: Floats, variation: Variation) -> pl.DataFrame:
        rows = pl.DataFrame({"step": np.arange(len(earned)), "reward": earned[:, 0], "total": earned[:, 1]})
        ends = ("reward_low", "reward_high", "total_low", "total_high")
        if not variation.draws:
            return rows.with_columns(**dict.fromkeys(ends, _BLANK))
        margins = self._margins(variation, np.arange(earned.size)).reshape(earned.shape)
        sides = np.stack([earned - margins, earned + margins], axis=-1).reshape(-1, len(ends))
        return rows.with_columns(map(pl.Series, ends, sides.clip(*self._reward_range).T))

    @property
    def _reward_range(self) -> tuple[float, float]:
        """No interval crosses 0 unless some move pays, on average, on that side of it."""
        signs = [((own < 0).any(), (own > 0).any()) for own in self.model.payments()]
        loses, gains = np.any(signs, axis=0)
        return -np.inf if loses else 0.0, np.inf if gains else 0.0

    @cached_property
    def _departures(self) -> Floats:
        return self.expected.departures[: self.model.empirical.size]

    @cached_property
    def _stuck(self) -> Floats:
        """For each state that the log never leaves, the episodes that are there in the end."""
        empirical = self.model.empirical
        stuck: Floats = self.expected.present[-1, 0, : empirical.size] * empirical.unseen
        return stuck

    @cached_property
    def _blind(self) -> float:
        """How often an episode meets an unseen state, a missing action or a state with a single step."""
        model = self.model
        single = (model.n < 1.5) & ~model.empirical.terminal
        uses = self._departures @ np.maximum(model.policy.unlogged, single) + self._stuck.sum()
        return float(uses / self.episodes)

    def caveats(self) -> list[Finding]:
        options, model, found = self.result.options, self.model, []
        if (stuck := self._stuck.sum() / self.episodes) >= 0.001:
            counts = model.empirical.counts
            labels = counts.readable(counts.states["state"])
            worst = np.argsort(-self._stuck[:-1], kind="stable")[: np.count_nonzero(self._stuck[:-1])]
            text = (
                f"{wording.percent(stuck)} of the episodes come to a state that the log never leaves"
                + f" ({wording.named(labels.gather(worst))})" * bool(len(worst))
                + ", and are taken to stay there and earn nothing. If it ends an episode, name it with "
                + "--terminal."
            )
            found.append(Finding("coverage", text))
        steps = self._departures * ~model.empirical.terminal
        thin = float(steps @ too_few(model.n, options.min_count) / (steps.sum() or 1))
        if options.intervals and self._blind > _BLIND:
            text = (
                "No intervals are given: too many episodes come to an unseen state, a state with a single "
                "step, or an action that the log lacks."
            )
            found.append(Finding("intervals", text))
        elif thin >= 0.05:
            text = (
                f"{wording.percent(thin)} of the steps ahead leave a starved state. The forecast and its "
                "intervals know only the outcomes that were logged there."
            )
            found.append(Finding("coverage", text))
        if self.result.as_logged.corrected.applied:
            text = (
                "Episodes really earned other than the model says, and a forecast cannot be corrected for "
                "that, so it may be further off than its intervals. See `rlpe check`."
            )
            found.append(Finding("correction", text))
        if options.horizon is not None:
            found.append(Finding("skipped", "The forecast runs for its own periods, whatever the horizon."))
        if options.smoothing.startswith("laplace"):
            found.append(Finding("skipped", "A forecast is never smoothed, by Laplace's rule or any other."))
        return found


def _answer(found: Forecast) -> list[Finding]:
    options = found.result.options
    span = wording.count(found.steps, "step")
    if found.every:
        span = f"{wording.count(found.steps, 'period')} of {found.every}"
    who = f"the {wording.count(found.episodes, 'open episode')}"
    if found.is_new:
        who = "one new episode" + f" that starts in {options.start!r}" * (options.start is not None)
    total = wording.with_interval(found.total, found.low, found.high)
    discounted = ", discounted to now" * bool(options.discount or options.gamma != 1)
    share = wording.percent(found.still_open / found.episodes)
    then = f"{share} will still be open then."
    if found.is_new:
        then = f"Its chance of still being open then is {share}."
    return [Finding("forecast", f"In the next {span}, {who} can expect to earn {total}{discounted}. {then}")]
