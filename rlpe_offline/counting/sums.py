"""The sums behind a table of groups. See `group_by` for its columns."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from rlpe_offline.counting.ratios import RATIO_MEANS
from rlpe_offline.steps.codes import Codes, Runs
from rlpe_offline.steps.transitions import WEIGHTS

Columns: TypeAlias = Mapping[str, NDArray[Any]]

WAIT_MEANS = ("wait", "wait_sq", "rate")
MEANS = ("arrival", *RATIO_MEANS, *WAIT_MEANS)
MEASURES = (*WEIGHTS, "reward", "reward_m2", *MEANS)

_SPARE_BYTES = 2**26  # room that is never written takes no memory


def measures_of(table: pl.DataFrame) -> Columns:
    """Those of `MEASURES` that a table of groups or of single steps has."""
    return {name: table[name].to_numpy() for name in MEASURES if name in table}


def extend(array: NDArray[Any], start: int, stop: int, values: ArrayLike) -> NDArray[Any]:
    """Write the rows that follow those in use, in a longer copy if need be, with room for more."""
    if stop > len(array):
        spare = _SPARE_BYTES // array.strides[0] if start else 0
        longer = np.empty((stop + spare, *array.shape[1:]), array.dtype)
        longer[:start] = array[:start]
        array = longer
    array[start:stop] = values
    return array


class GroupSums:
    """Adds rows to numbered groups, all at once or as they come.

    Rewards are summed as offsets d from one of their group's, so that those near 1e9 keep their variance:

        mean = that one + Σ w d / Σ w        m2 = Σ (m2 + w d²) − (Σ w d)² / Σ w
    """

    def __init__(self) -> None:
        self.count = 0
        self._sums: dict[str, NDArray[Any]] = {"origin": np.zeros(0)}

    def open(self, rewards: NDArray[Any]) -> None:
        """Begin a new group for each of these rewards, which must be one of its own."""
        first, self.count = self.count, self.count + len(rewards)
        for name, sums in self._sums.items():
            self._sums[name] = extend(sums, first, self.count, rewards if name == "origin" else 0)

    def add(self, group: Codes, rows: Columns) -> None:
        """Add each row to its group."""
        group, origin = group.astype(np.intp, copy=False), self._sums["origin"]
        runs = Runs(group)
        for name, terms in _terms(rows, origin.take(group)):
            if name not in self._sums:
                self._sums[name] = np.zeros(len(origin), np.result_type(terms, np.int64))
            np.add.at(self._sums[name], runs.codes, runs.sums(terms))

    def finish(self, order: Codes | None = None) -> pl.DataFrame:
        """The groups' measures, by their numbers or in the order given. This uses the sums up."""
        sums = {name: own[: self.count] for name, own in self._sums.items()}
        if order is not None:
            order, spare = order.astype(np.intp), np.empty(self.count)
            # Each goes where the last was, since fresh memory is slow to get.
            # No place is out of range, but in its usual mode `take` would write through a buffer.
            for name, own in sums.items():
                sums[name], spare = own.take(order, out=spare.view(own.dtype), mode="clip"), own
        whole, shift, m2 = sums.get("weight_sum", sums["n"]), sums["shift"], sums["reward_m2"]
        with np.errstate(divide="ignore", invalid="ignore"):  # in a group whose steps were all taken back
            offset = shift / whole
            sums["reward"] = np.add(sums["origin"], offset, out=sums["origin"])
            m2 -= np.multiply(shift, offset, out=shift)
            m2.clip(0, out=m2)
            for name in sums.keys() & MEANS:
                sums[name] /= whole
        return pl.DataFrame({name: sums[name] for name in MEASURES if name in sums})


def _terms(rows: Columns, origin: NDArray[Any]) -> Iterator[tuple[str, Any]]:
    """What the rows add to each sum, one sum at a time. `origin` is overwritten."""
    weight = rows.get("weight_sum", rows.get("n"))

    def weighted(of_rows: NDArray[Any]) -> NDArray[Any]:
        return of_rows if weight is None else weight * of_rows

    yield from ({"n": 1} | {name: rows[name] for name in WEIGHTS if name in rows}).items()
    offset = np.subtract(rows["reward"], origin, out=origin)
    yield "shift", weighted(offset)
    yield "reward_m2", weighted(np.square(offset, out=offset))
    if "reward_m2" in rows:
        yield "reward_m2", rows["reward_m2"]
    yield from ((name, weighted(rows[name])) for name in MEANS if name in rows)
    if "wait" in rows and "reward_m2" not in rows:  # single steps
        yield "wait_sq", weighted(np.square(rows["wait"]))
