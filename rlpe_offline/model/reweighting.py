"""Weights the steps by their propensities, to judge another policy. See docs/method.md#propensities.

A logger that saw more than the state took each action where it suited. Weighting a pair's steps by
u = 1 / propensity gives what the action does over all that the state hides.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import polars as pl

from rlpe_offline.counting.ratios import RATIO_MEANS
from rlpe_offline.findings import Finding
from rlpe_offline.model.empirical import EmpiricalModel, Flags, Floats, ratio
from rlpe_offline.model.policy import Policy

_ROUNDING = 1e-10
_SURE = 3  # standard errors


def reweigh(plain: EmpiricalModel, policy: Policy, smoothing: str) -> tuple[EmpiricalModel, Policy]:
    """The model and the policy to solve. They change only if the log has propensities and a policy is given.

    Each pair keeps its total weight, so the logged policy and the rows of every table stay as they are.
    """
    is_by_rows = policy.rows is not None or policy.fitted_rows is not None  # the fit weights the steps itself
    if "ratio" not in plain.steps.columns or not policy.given.any() or is_by_rows:
        return plain, policy
    if smoothing == "none":
        return plain, _noted(policy, "--smoothing none gives the plain counts, without the propensities.")
    means = plain.steps.select(RATIO_MEANS)
    chosen = policy.given[plain.pair_state] & plain.counts.actions.is_not_null().to_numpy()[plain.pair_action]
    rated = plain.per_transition(chosen.astype(float)) * means["rated"].to_numpy()
    rated[rated < _ROUNDING] = 0
    weights, squares = _weights(plain, means, rated)
    scale = plain.per_transition(plain.pair_weight / plain.by_pair(weights))
    reward, variance = _rewards(plain, means, rated)
    steps = plain.steps.with_columns(
        weight_sum=weights * scale,
        weight_sq_sum=squares * scale**2,
        reward=reward,
        reward_m2=variance * weights * scale,
    )
    weighted = EmpiricalModel(replace(plain.counts, steps=steps), plain)
    if plain.counts.has_target:  # its chances came from these ratios, with what they show to be missing
        return weighted, policy
    withheld = plain.by_state(policy.chance * _withheld(plain, weights, squares, plain.by_pair(rated) > 0))
    policy = _noted(replace(policy, withheld=withheld), "Steps are weighted by their propensities.")
    taken = plain.per_transition(chosen * policy.chance) > 0
    if unrated := round(float(plain.steps["n"].to_numpy() @ (taken * (1 - rated)))):
        said = (
            f"Steps whose propensity is empty or 0 ({unrated:,}) are weighted like the others of their kind."
        )
        policy = _noted(policy, said)
    if withheld.any():
        state = plain.counts.in_words(int(np.argmax(withheld * plain.weight_sum)))
        policy = _noted(
            policy,
            f"The propensities show that in some cases, as in {state!r}, the logger never took an action "
            "that the policy takes. There it counts as an action that the log lacks.",
        )
    return weighted, policy


def _weights(plain: EmpiricalModel, means: pl.DataFrame, rated: Floats) -> tuple[Floats, Floats]:
    """Σ weight × u and Σ (weight × u)² for each transition, of whose steps the share `rated` has a ratio.

    Those steps stand for the others. A transition without any takes its pair's mean ratio, or else 1.
    """
    transitions = plain.transitions
    weights = transitions.weight_sum * ratio(means["ratio"].to_numpy(), rated)
    squares = transitions.weight_sum * ratio(means["ratio_sq"].to_numpy(), rated**2)
    logged = plain.logged.transitions  # where waits weight the steps, those weights are squared too
    squares *= (transitions.weight_sq_sum / transitions.weight_sum) / (
        logged.weight_sq_sum / logged.weight_sum
    )
    usual = ratio(plain.by_pair(weights), plain.by_pair(transitions.weight_sum * (rated > 0)))
    usual = plain.per_transition(np.where(usual > 0, usual, 1.0)) * (rated == 0)
    return weights + usual * transitions.weight_sum, squares + usual**2 * transitions.weight_sq_sum


def _rewards(plain: EmpiricalModel, means: pl.DataFrame, rated: Floats) -> tuple[Floats, Floats]:
    """Each transition's mean reward m under the weights u, and the variance that sets its error:

    Σ u² (r − m)² / Σ u²
    """
    mean = pl.col("ratio_reward") / pl.col("ratio")
    square = (pl.col("ratio_sq_reward_sq") - 2 * mean * pl.col("ratio_sq_reward")) / pl.col("ratio_sq")
    # A shift keeps whatever was added to the rewards after they were counted.
    moments = means.select(mean=mean, shift=mean - pl.col("rated_reward") / pl.col("rated"), square=square)
    centre, shift, variance = (column.to_numpy() for column in moments)
    variance, transitions = variance + centre**2, plain.transitions
    varies = (rated > 0) & (transitions.reward_m2 > 0)
    has_digits = varies & (variance > _ROUNDING * centre**2)
    reward = transitions.reward + np.where(varies, shift, 0.0)
    return reward, np.where(has_digits, variance, transitions.reward_variance)


def _withheld(plain: EmpiricalModel, weights: Floats, squares: Floats, is_rated: Flags) -> Floats:
    """For each pair, the share of its state's cases in which the logger surely never took the action.

    If it could always have, Σ u over the pair's steps would be about the number of the state's steps.
    """
    total, cases = plain.by_pair(weights), plain.weight_sum[plain.pair_state]
    error = np.sqrt(plain.by_pair(squares) / total / cases)
    withheld: Floats = is_rated * (1 - total / cases - _SURE * error).clip(0)
    return withheld


def _noted(policy: Policy, text: str) -> Policy:
    return replace(policy, notes=(*policy.notes, Finding("policy", text)))
