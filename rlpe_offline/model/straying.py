"""Whether another policy leads to observations unlike any in the log, where no fit can know its value.

Each of its actions may be well logged at every observation, and still add up to a drift that the logger
always corrected. So episodes are pieced together from the nearest logged steps (xⱼ, xⱼ') of each action:

    x' = xⱼ' + B (x − xⱼ)        B is the linear fit of x' to x
"""

import math

import numpy as np
import polars as pl

from rlpe_offline.counting.counts import Counts
from rlpe_offline.model.empirical import Codes, Floats
from rlpe_offline.steps.states import SPAN_MARGIN

_EPISODES, _MOST_STEPS, _MOST_LOGGED = 100, 150, 5000


def chance_of_straying(counts: Counts, chances: Floats, gamma: float) -> float:
    """The discounted chance that the policy leaves the span of the logged observations.

    `chances` has a row for each sampled step. What the logged actions give is the method's own error, and is
    taken off.
    """
    assert counts.sample
    steps, random = counts.sample.steps, np.random.default_rng(0)
    x, after = (
        steps[name].struct.unnest()[:, counts.encoder.numeric].cast(pl.Float64).to_numpy()
        for name in ("observation", "next_observation")
    )
    ends, is_whole = steps["ends"].to_numpy(), np.isfinite(x).all(1)
    goes_on = is_whole & np.isfinite(after).all(1) & steps["next_state"].is_not_null().to_numpy() & ~ends
    starts = np.flatnonzero(is_whole & steps["first"].to_numpy())
    if not (goes_on.any() and len(starts)):
        return 0.0
    centre, unit = x[is_whole].mean(0), x[is_whole].std(0).clip(1e-300)
    x, after = (x - centre) / unit, (after - centre) / unit
    low, high = x[is_whole].min(0), x[is_whole].max(0)
    low, high = low - SPAN_MARGIN * (high - low), high + SPAN_MARGIN * (high - low)
    known = random.permutation(np.flatnonzero(goes_on | (is_whole & ends)))[:_MOST_LOGGED]
    action, moving = steps["action"].to_numpy(), known[goes_on[known]]
    marks = np.eye(chances.shape[1])
    slopes = np.linalg.lstsq(np.hstack([x[moving], marks[action[moving]]]), after[moving])[0][: x.shape[1]]
    logged, taken = x[known].astype(np.float32), action[known]
    squares = (logged**2).sum(1) / 2

    def follow(policy: Floats) -> float:
        at, strayed = x[random.choice(starts, _EPISODES)], 0.0
        for step in range(min(_MOST_STEPS, math.ceil(1.5 / max(1 - gamma, 1e-9)))):
            distance = squares - at.astype(np.float32) @ logged.T
            wanted = _draw(policy[known[distance.argmin(1)]], random)
            like = known[np.where(taken == wanted[:, None], distance, np.inf).argmin(1)]
            at = (after[like] + (at - x[like]) @ slopes)[~ends[like]]
            is_outside = ((at < low) | (at > high)).any(1)
            at, strayed = at[~is_outside], strayed + gamma**step * is_outside.sum() / _EPISODES
        return strayed

    strayed = follow(chances)
    return strayed and max(0.0, strayed - follow(marks[action]))


def _draw(chances: Floats, random: np.random.Generator) -> Codes:
    drawn: Codes = (random.random((len(chances), 1)) > chances.cumsum(1)[:, :-1]).sum(1)
    return drawn
