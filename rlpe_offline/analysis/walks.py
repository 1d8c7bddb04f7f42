"""A log's single steps as arrays, cut into stretches in which each step leads to the next."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlpe_offline.analysis.outcome import CannotCheck
from rlpe_offline.counting.trajectories import Trajectories
from rlpe_offline.model.empirical import EmpiricalModel, Flags, Floats
from rlpe_offline.steps.codes import Codes, changes, densified, packed, stable_order


class Walks:
    """Arrays are over steps unless they say otherwise. Codes, rows and pairs are those of `logged`."""

    def __init__(self, trajectories: Trajectories, logged: EmpiricalModel) -> None:
        self.trajectories, self.logged = trajectories, logged
        self.size = trajectories.steps.height
        self.episode: Codes = self.column("episode")
        self.state: Codes = self.column("state").view(np.int32)
        self.reward: Floats = self.column("reward")
        self.n, self.weight_sum, self.weight_sq_sum = map(self.column, ("n", "weight_sum", "weight_sq_sum"))

    def column(self, name: str) -> NDArray[Any]:
        return self.trajectories.steps[name].to_numpy()

    @cached_property
    def row(self) -> Codes:
        steps, states = self.trajectories.steps, self.logged.size
        key = [
            (self.state, states),
            (self.column("action"), len(self.logged.counts.actions)),
            ((steps["next_state"] + 1).fill_null(0).to_numpy(), states),
            (self.column("ends"), 2),
        ]
        return densified(*packed(key))[0]

    @cached_property
    def row_stops(self) -> Flags:
        """For each row, whether its step ends the episode or enters a terminal."""
        rows = self.logged.rows
        stops: Flags = rows.ends | self.logged.terminal[rows.next_state]
        return stops

    @cached_property
    def row_hidden(self) -> Flags:
        """For each row, whether its step was cut before its next state was logged."""
        hidden: Flags = ~self.logged.rows.ends & (self.logged.rows.next_state == self.logged.somewhere)
        return hidden

    @cached_property
    def linked(self) -> Flags:
        """The step above led here. Where rows are missing, it names another next state."""
        rows = self.logged.rows
        linked = self.column("linked").copy()
        linked[1:] &= (
            np.where(rows.ends, -1, rows.next_state).astype(np.int32)[self.row[:-1]] == self.state[1:]
        )
        return linked

    @cached_property
    def stretch(self) -> Codes:
        return np.cumsum(~self.linked, dtype=np.int32) - 1

    @cached_property
    def stops(self) -> Codes:
        """For each stretch, the position just after its last step."""
        return np.append(np.flatnonzero(~self.linked)[1:], self.size)

    @cached_property
    def no_episodes(self) -> str | None:
        """Why the steps cannot be followed through episodes, if they cannot."""
        if self.logged.counts.episodes is None:
            return "the rows are loose steps, not episodes. If a column names the episodes, pass --episode"
        if self.repeats and (changes(self.n) & ~changes(self.episode)).any():
            return "--weight changes within an episode, so its rows are not one episode's steps"
        return None

    @cached_property
    def repeats(self) -> bool:
        """Whether some rows stand for several."""
        return bool(self.n.max() > 1)

    def need_episodes(self) -> None:
        if self.no_episodes:
            raise CannotCheck(self.no_episodes)

    def first_visits(self, piece: Codes) -> Codes:
        """The position at which each state first occurs in each piece of the log."""
        key = [(piece, int(piece.max()) + 1), (self.state, self.logged.size)]
        order, ordered = stable_order(*packed(key))
        return order[changes(ordered)]


def carried(amounts: Floats, factors: Floats, *, backwards: bool = False) -> Floats:
    """x[i] = amounts[i] + factors[i] × x[i − 1]; or backwards, x[i] = amounts[i] + factors[i + 1] × x[i + 1].

    It is a triangular system with one band, which BLAS solves in a single pass.
    """
    from scipy.linalg.blas import dtbsv

    bands = np.empty((2, len(amounts)), order="F")
    np.negative(factors, out=bands[0])
    return np.asarray(dtbsv(1, bands, amounts, trans=int(not backwards), diag=1))
