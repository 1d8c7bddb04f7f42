"""How time counts: discounts and horizons by the clock. See docs/time.md#discounts-and-horizons-in-time."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import polars as pl

from rlpe_offline.counting.counts import Counts
from rlpe_offline.errors import DataError, UsageError
from rlpe_offline.model.empirical import Floats
from rlpe_offline.options.groups import ModelOptions
from rlpe_offline.options.parsers import rate_a_second, seconds_in

Steps: TypeAlias = pl.DataFrame  # waits or sampled steps: anything with a `wait`, a `reward` and a `rate`

SLACK = 1 + 1e-9  # so that a wait that ends at the horizon is within it, however it was rounded


@dataclass(frozen=True)
class Timing:
    """How time counts. What is earned t seconds on is worth exp(−decay × t), up to the horizon."""

    decay: float
    horizon: float
    gamma: float

    @classmethod
    def of(cls, options: ModelOptions) -> Timing:
        horizon = seconds_in(options.horizon) if isinstance(options.horizon, str) else math.inf
        return cls(rate_a_second(options.discount) if options.discount else 0.0, horizon, options.gamma)

    def factors(self, wait: Floats) -> Floats:
        """The discount on what follows each wait."""
        return self.gamma * np.exp(-self.decay * wait)

    def annuity(self, time: Floats) -> Floats:
        """What a rate of 1 is worth over this time: (1 − exp(−decay × t)) / decay."""
        return -np.expm1(-self.decay * time) / self.decay if self.decay else time

    def at_end(self, wait: Floats, left: Floats | float) -> Floats:
        """The worth of 1 that is paid when each wait ends, with so much time left."""
        return np.exp(-self.decay * wait) * (wait <= left + self.horizon * (SLACK - 1))

    def earned(self, steps: Steps, left: Floats | float) -> Floats:
        """Each step's reward as it is worth when its wait begins. A rate is earned along the way."""
        wait, reward, rate = (steps[name].to_numpy() for name in ("wait", "reward", "rate"))
        earned: Floats = (reward - rate * wait) * self.at_end(wait, left)
        if rate.any():
            earned += rate * self.annuity(np.minimum(wait, left))
        return earned


def common_divisor(times: Iterable[Floats], shortest: float) -> float | None:
    """The longest time that divides all these, to the millisecond. None if it is under `shortest`."""
    common = 0
    for some in times:
        common = math.gcd(common, np.gcd.reduce(np.rint(1000 * some).astype(np.int64)))
        if 0 < common / 1000 < shortest:
            return None
    return common / 1000 or None


def check_waits(counts: Counts, options: ModelOptions, flag: str) -> None:
    """Refuse counts or options with which `flag` cannot go by time."""
    if counts.waits is None:
        raise DataError(
            f"{flag} needs the time that each step took, which was not kept when this log was counted. "
            "Evaluate the log itself with this option. To keep the times for later, add --time-unit."
        )
    if counts.provenance.wait_unit != "seconds":
        raise DataError(
            f"{flag} needs to know what the log's times count, and they are plain numbers. Evaluate the log "
            "with --time-unit, such as --time-unit years."
        )
    if "ratio" in counts.waits.columns and options.policy is not None and options.smoothing != "none":
        raise UsageError(
            f"{flag} cannot weight the waits by their propensities. If the logger saw nothing but the state, "
            "leave them out with --propensity ''."
        )
    if options.gamma != 1 and Timing.of(options).decay:
        raise UsageError("--discount takes the place of --gamma. Give one of them, or pass --gamma 1.")
