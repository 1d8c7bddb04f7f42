"""The random weights of the Bayesian bootstrap. See docs/forecast.md."""

import numpy as np
import polars as pl

from rlpe_offline.model.empirical import Floats


class Lots:
    """Draws what another log might have shown.

    Each kind of figure has a stream of its own, so a table gets the same draws however it is cut up.
    """

    def __init__(self, seed: int) -> None:
        self._weights, self._rewards, self._waits = np.random.default_rng(seed).spawn(3)

    def weights(self, n: Floats) -> Floats:
        """A weight for each group of n steps or episodes, which is n on average."""
        return self._weights.standard_gamma(n)

    def groups(self, weight: Floats, reward: Floats, n: Floats, error: Floats) -> tuple[Floats, Floats]:
        """Draw the weights and the mean rewards of groups of n steps."""
        reward, varies = reward.copy(), np.flatnonzero(error)
        reward[varies] += error[varies] * self._rewards.standard_normal(len(varies))
        return weight * self.weights(n) / n, reward

    def table(self, groups: pl.DataFrame) -> pl.DataFrame:
        """The same for a table of waits or of open episodes."""
        weight, reward = groups["weight_sum"].to_numpy(), groups["reward"].to_numpy()
        n = weight**2 / groups["weight_sq_sum"].to_numpy()
        m2 = groups["reward_m2"].to_numpy() if "reward_m2" in groups.columns else np.zeros(len(n))
        weight, reward = self.groups(weight, reward, n, np.sqrt(m2 / weight / n))
        groups = groups.with_columns(weight_sum=pl.Series(weight), reward=pl.Series(reward))
        if "wait_error" not in groups.columns:
            return groups
        longer = (pl.col("wait_error") * self._waits.standard_normal(len(n))).clip(-pl.col("wait"))
        wait = pl.col("wait") + longer
        return groups.with_columns(
            wait,
            pl.col("reward") + longer * pl.col("rate"),
            pl.col("wait_sq") + wait**2 - pl.col("wait") ** 2,
        )
