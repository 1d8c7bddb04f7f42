"""What one of the checks comes to."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

LEVEL = 0.05  # of every test


@dataclass(frozen=True)
class CheckOutcome:
    table: pl.DataFrame
    findings: list[str]
    figures: dict[str, Any] = field(default_factory=dict)
    doubtful: bool = False


class CannotCheck(Exception):
    """The log cannot answer this check. The message says why, and becomes a finding."""


def seeded_rng() -> np.random.Generator:
    return np.random.default_rng(0)


def permutation_p(observed: Any, shuffled: Any) -> Any:
    """The permutation p-value. `shuffled` includes the observed statistic; rounding must not break ties."""
    return 1 - np.searchsorted(np.sort(shuffled), observed - 1e-7) / len(shuffled)
