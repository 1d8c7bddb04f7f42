"""A group's mean and spread, by way of terms that simply add up."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from rlpe_offline.steps.pairing import Arrays

Floats: TypeAlias = NDArray[np.float64]

MEASURES = ("n", "weight_sum", "weight_sq_sum", "reward", "reward_m2", "arrival")


def terms_of(rows: Arrays, pivots: Floats) -> Arrays:
    """Each row's pivot is a typical reward of its group, so rewards near 1e9 keep their variance.

    `pivots` is overwritten.
    """
    offset = np.subtract(rows["reward"], pivots, out=pivots)
    terms, mass = rows | {"reward": offset}, rows.get("weight_sum", rows.get("n"))
    if mass is not None:
        terms |= {name: mass * terms[name] for name in ("reward", "arrival") if name in terms}
    squares = terms["reward"] * offset
    if "reward_m2" in terms:
        squares += terms["reward_m2"]
    return terms | {"reward_m2": squares}


def moments_of(sums: Arrays, pivots: Floats) -> Arrays:
    """From the sums of each group's terms, and its pivot."""
    mass = np.where(sums["n"] == 0, 1, sums.get("weight_sum", sums["n"]))
    offset = sums["reward"] / mass
    moments = {"reward": pivots + offset, "reward_m2": (sums["reward_m2"] - sums["reward"] * offset).clip(0)}
    return sums | moments | ({"arrival": sums["arrival"] / mass} if "arrival" in sums else {})
