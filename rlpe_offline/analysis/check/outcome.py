"""What all checks share: their outcome, their level, and the permutation p-value."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from rlpe_offline.findings import Finding

MARKOV_LEVEL = 0.05  # this test alone gives no reason for doubt
# The tests that do share a level of 5%. The rest of it is for the gaps taken together, and another policy.
GAP_LEVEL, DRIFT_LEVEL = 0.01, 0.02


@dataclass(frozen=True, eq=False)
class CheckOutcome:
    """What one check found."""

    table: pl.DataFrame
    findings: tuple[Finding, ...] = ()
    figure: float | None = None  # its one number, such as a p-value
    doubt: str | None = None  # why the values should be doubted, as a clause
    remedy: str | None = None  # what would help, as a sentence


class CannotCheck(Exception):
    """The log cannot answer this check. The message says why, and becomes a finding."""


def seeded_rng() -> np.random.Generator:
    """A new generator with a fixed seed, so that a check gives the same answer each time."""
    return np.random.default_rng(0)


def permutation_p(observed: Any, shuffled: Any) -> Any:
    """The permutation p-value. `shuffled` includes the observed statistic; rounding must not break ties."""
    return 1 - np.searchsorted(np.sort(shuffled), observed - 1e-7) / len(shuffled)
