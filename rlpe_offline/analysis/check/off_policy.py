"""Another policy's start value by reweighting the logged episodes, beside the model's."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from rlpe_offline.analysis.check.episodes import model_errors, need_episodes
from rlpe_offline.analysis.check.outcome import CannotCheck, CheckOutcome
from rlpe_offline.analysis.wording import count, percent, with_interval
from rlpe_offline.findings import Finding
from rlpe_offline.model.empirical import Floats, ratio, totals
from rlpe_offline.model.episodes import FEW_EPISODES, Returns, StepArrays
from rlpe_offline.model.estimate import Estimate
from rlpe_offline.model.intervals import critical_value
from rlpe_offline.model.result import Evaluation
from rlpe_offline.steps.codes import Codes, changes, linear_recurrence

COLUMNS = pl.Schema(
    {"method": pl.String}
    | dict.fromkeys(
        ("start_value", "low", "high", "standard_error", "effective_episodes", "model_share"), pl.Float64
    )
)
_REACHES = 20  # beyond so many, the discount leaves nothing
_FEWEST = 2  # effective episodes for any estimate
_HEAVIEST_TAIL = 0.7


@dataclass(frozen=True, eq=False)
class _Episodes:
    """The logged episodes, each from the start to its first cut or the horizon."""

    origin: Codes  # for each episode, the position of its first step
    length: Codes
    weight_sum: Floats
    weight_sq_sum: Floats
    owner: Codes  # for each of their steps, its episode
    lag: Codes
    at: Codes

    @property
    def lasts(self) -> Codes:
        return np.cumsum(self.length) - 1

    def deviation(self, influence: Floats) -> float:
        """The standard error of a sum over the episodes: √(Σ weight² × influence²)."""
        return math.sqrt(self.weight_sq_sum @ influence**2)

    def effective(self, weight: Floats) -> float:
        """Kish's effective number of episodes: (Σ w)² / Σ w²."""
        weight = weight / (weight.max() or 1)
        return float((self.weight_sum @ weight) ** 2 / (self.weight_sq_sum @ weight**2 or 1))

    @property
    def copies(self) -> Floats:
        """How many episodes each one stands for."""
        return self.weight_sum * ratio(self.weight_sum, self.weight_sq_sum)

    def freedom(self, influence: Floats) -> float:
        """Satterthwaite's degrees of freedom for `deviation`: few, if a few episodes make most of it."""
        squares = self.weight_sq_sum * (influence / (np.abs(influence).max() or 1)) ** 2
        return float(squares.sum() ** 2 / ratio(squares**2, self.copies).sum()) if squares.any() else math.inf

    def tail_index(self, weight: Floats) -> float:
        """Hill's estimate: the mean log of the largest min(n / 5, 3 √n) weights over the next one."""
        order = np.argsort(-weight)[: np.count_nonzero(weight > 0)]
        copies = self.copies[order]
        room = min(copies.sum() / 5, 3 * math.sqrt(copies.sum()))
        counted = np.diff(np.cumsum(copies).clip(max=room), prepend=0)
        logs = np.log(weight[order])
        return float(counted @ (logs - logs[np.count_nonzero(counted) - 1]) / room)

    def fall_short(self, weight: Floats) -> bool:
        """Whether the weights average clearly under 1, as when the log lacks some kinds of episode."""
        total = self.weight_sum.sum()
        mean = self.weight_sum @ weight / total
        return bool(1 - mean > 2 * self.deviation(weight - mean) / total + 1e-3)


def off_policy_check(sample: StepArrays, result: Evaluation) -> CheckOutcome:
    """Estimates the start value by importance sampling and by the doubly robust method."""
    need_episodes(sample)
    estimate = result.estimate
    if estimate.options.has_time_horizon:
        raise CannotCheck("it cannot follow a --horizon in time")
    if not estimate.has_start:
        raise CannotCheck("the policy has no finite start value")
    returns = Returns(sample, estimate)
    episodes = _episodes(sample, returns, estimate)
    ratios, source = _ratios(sample, estimate, episodes.at)
    with np.errstate(all="ignore"):
        weight = linear_recurrence(ratios * (episodes.lag == 0), ratios * (episodes.lag > 0))
    if not np.isfinite(weight).all():
        raise CannotCheck("the importance weights overflow. Check --propensity")
    estimates = {
        "importance sampling": _importance_sampling(episodes, weight, returns),
        "doubly robust": _doubly_robust(episodes, weight, returns, sample, estimate),
    }
    rows: list[tuple[str | float | None, ...]] = [
        ("model", result.start_value, result.start_low, result.start_high, None, None, None)
    ]
    partial = episodes.fall_short(weight[episodes.lasts]) or result.uncertainty.support.start_unsupported
    rows += [(name, *_row(episodes, *found, returns, result, partial)) for name, found in estimates.items()]
    table = pl.DataFrame(rows, COLUMNS, orient="row")
    apart = table.filter((pl.col("low") > pl.col("high").first()) | (pl.col("high") < pl.col("low").first()))
    sentences = _describe(table, source, apart.height > 0, result)
    findings = tuple(Finding("off_policy", text) for text in sentences)
    return CheckOutcome(table, findings, doubt="reweighted episodes disagree" if apart.height else None)


def _episodes(sample: StepArrays, returns: Returns, estimate: Estimate) -> _Episodes:
    assert estimate.start is not None
    if estimate.options.start is None:
        began = sample.logged.episodes["state"].is_not_null().to_numpy()
        origin = np.flatnonzero(sample.column("first"))
        origin = origin[began[sample.episode[origin]]]
    else:
        origin = np.flatnonzero(estimate.start[sample.state])
        origin = origin[changes(sample.episode[origin])]
    if not len(origin):
        raise CannotCheck("no episode has a step from its start")
    # An episode that was cut before its first step still counts toward where episodes start.
    state = sample.state[origin]
    scale = ratio(estimate.start, totals(state, sample.weight_sum[origin], sample.empirical.size))[state]
    length = np.minimum(returns.lengths(origin), min(returns.horizon, _REACHES * returns.reach)).astype(
        np.int64
    )
    owner = np.repeat(np.arange(len(origin)), length)
    lag = np.arange(len(owner)) - (np.cumsum(length) - length)[owner]
    mass, mass2 = sample.weight_sum[origin] * scale, sample.weight_sq_sum[origin] * scale**2
    return _Episodes(origin, length, mass, mass2, owner, lag, origin[owner] + lag)


def _ratios(sample: StepArrays, estimate: Estimate, at: Codes) -> tuple[Floats, str]:
    """Each action's chance under the policy over its chance as logged, and where the latter comes from."""
    empirical, policy, pair = sample.empirical, estimate.policy, sample.empirical.pair[sample.row[at]]
    chance = policy.chance[pair] if policy.rows is None else policy.rows[at, sample.column("action")[at]]
    if "target_probability" in sample.logged.steps.columns:
        chance = np.nan_to_num(sample.column("target_probability")[at], nan=1.0)
    is_by_row = policy.rows is not None or empirical.counts.has_target
    ratios = (chance if is_by_row else policy.mix[pair]) / empirical.frequency[pair]
    if "propensity" not in sample.logged.steps.columns or np.isnan(sample.column("propensity")).all():
        if policy.rows is not None:
            raise CannotCheck(
                "the logger's chances at each observation are unknown. Name them with --propensity"
            )
        return ratios, "the logged frequencies"
    chosen = (
        policy.given[empirical.pair_state]
        & empirical.counts.actions.is_not_null().to_numpy()[empirical.pair_action]
    )
    propensity = sample.column("propensity")[at]
    if lacking := int(np.count_nonzero(chosen[pair] & (chance > 0) & ~(propensity > 0))):
        raise CannotCheck(
            f"the propensity is empty or 0 on {count(lacking, 'step')} that the policy could take"
        )
    return np.where(chosen[pair], ratio(chance, propensity), ratios), "the logged propensities"


def _importance_sampling(
    episodes: _Episodes, weight: Floats, returns: Returns
) -> tuple[float, Floats, Floats]:
    """V = Σ w G / Σ w, where G is an episode's return and w the product of its ratios.

    Gives the estimate, each episode's influence on it, and each one's share in it.
    """
    final, found = weight[episodes.lasts], returns.following(episodes.origin)
    share = final / (episodes.weight_sum @ final or 1)
    value = float(episodes.weight_sum * share @ found)
    return value, share * (found - value), share


def _doubly_robust(
    episodes: _Episodes, weight: Floats, returns: Returns, sample: StepArrays, estimate: Estimate
) -> tuple[float, Floats, Floats]:
    """V = mean V(s₀) + Σₜ γᵗ Σ wₜ (r + γ V(s') − Q(s, a)) / Σ wₜ, with wₜ the product of ratios up to t.

    Gives the same three things as `_importance_sampling`.
    """
    at, lag, owner, lasts, values = (
        episodes.at,
        episodes.lag,
        episodes.owner,
        episodes.lasts,
        estimate.chain.values,
    )
    ahead = values[sample.state[np.minimum(at + 1, sample.size - 1)]]
    ahead[lasts] = returns.worth(
        returns.place[sample.stretch[episodes.origin]], returns.horizon - episodes.length
    )
    q = np.nan_to_num(
        estimate.q, posinf=0, neginf=0
    )  # the policy never takes a pair that has no finite value
    surprise = returns.discount(at - lag, at) * (
        sample.reward[at] + returns.factors[at] * ahead - q[sample.empirical.pair[sample.row[at]]]
    )

    # An episode that is over keeps its last weight, and surprises no more.
    longest, count, mass = int(episodes.length.max()), len(lasts), episodes.weight_sum[owner]
    final = weight[lasts]
    whole = (
        totals(lag, mass * weight, longest)
        + np.cumsum(totals(episodes.length, episodes.weight_sum * final, longest + 1))[:-1]
    )
    share = ratio(weight, whole[lag])
    means = totals(lag, mass * share * surprise, longest)
    later = np.append(np.cumsum(ratio(means, np.where(whole > 1e-250, whole, 0))[::-1])[::-1], 0)
    start = values[sample.state[episodes.origin]]
    mean_start = episodes.weight_sum @ start / episodes.weight_sum.sum()
    influence = totals(owner, share * (surprise - means[lag]), count) - final * later[episodes.length]
    # Each lag counts by how much of the policy's time is spent there.
    busy = totals(lag, mass * share, longest) * returns.usual_factor ** np.arange(longest)
    after = np.append(np.cumsum(ratio(busy, np.where(whole > 1e-250, whole, 0))[::-1])[::-1], 0)
    overall = (totals(owner, share * busy[lag], count) + final * after[episodes.length]) / (busy.sum() or 1)
    if (
        returns.usual_factor ** np.arange(longest) * (whole == 0) > 0.01
    ).any():  # no episode follows the policy so far
        overall[:] = 0
    return (
        float(mean_start + means.sum()),
        influence + (start - mean_start) / episodes.weight_sum.sum(),
        overall,
    )


def _row(
    episodes: _Episodes,
    value: float,
    influence: Floats,
    share: Floats,
    returns: Returns,
    result: Evaluation,
    partial: bool,
) -> tuple[float | None, ...]:
    """An estimate's row. `partial` says that the log shows only some of what the policy does."""
    effective = episodes.effective(share)
    if effective < _FEWEST:
        return None, None, None, None, effective, None
    unshown = episodes.weight_sum * share * returns.unshown(episodes.origin)
    borrowed = float(unshown.sum())
    # In each case the spread of these episodes says little about that of the policy's.
    if effective < FEW_EPISODES or partial or episodes.tail_index(share) > _HEAVIEST_TAIL:
        return value, None, None, None, effective, borrowed
    error = episodes.deviation(influence) * math.sqrt(effective / (effective - 1))
    # The model errs with the same episodes.
    cut = unshown > 0
    error += float(unshown[cut] @ model_errors(result)[returns.cut_states(episodes.origin[cut])])
    freedom = min(effective - 1, episodes.freedom(influence))
    half = (
        critical_value(result.options.confidence, freedom) * error
        + result.uncertainty.influence.missing.sum()
    )
    return value, value - half, value + half, error, effective, borrowed


def _describe(table: pl.DataFrame, source: str, apart: bool, result: Evaluation) -> list[str]:
    def told(row: dict[str, float]) -> str:
        size = count(row["effective_episodes"], "effective episode")
        if row["start_value"] is None:
            return f"{row['method']} gives no estimate from {size}"
        why = "too few" if row["effective_episodes"] < FEW_EPISODES else "too unlike the policy's own"
        rough = f", {why} for an interval" if row["low"] is None else ""
        value = with_interval(row["start_value"], row["low"], row["high"])
        return f"{row['method']} gives {value} from {size}{rough}"

    _, *others = table.iter_rows(named=True)
    findings = [
        f"For the other policy the model gives {with_interval(*table.row(0)[1:4])}. "
        f"With weights from {source}, {'; '.join(map(told, others))}."
    ]
    if apart:
        findings.append("The reweighted episodes disagree with the model about the other policy.")
    if (lacking := result.summary["unseen_pair_traffic"]) > 0.001:
        findings.append(
            f"On {percent(lacking)} of its steps the policy takes an action that the log lacks there. "
            "No reweighting can show what those do."
        )
    if (borrowed := table["model_share"].fill_null(0).to_numpy().max()) > 0.05:
        findings.append(
            f"Up to {percent(borrowed)} of the reweighted returns lies beyond a cut, and is the model's."
        )
    return findings
