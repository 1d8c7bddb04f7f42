"""A log's model, ready to be solved for any policy and discount."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from rlpe_offline.counting.counts import Counts
from rlpe_offline.model.empirical import EmpiricalModel
from rlpe_offline.model.matrices import Matrices, matrices
from rlpe_offline.model.moves import Moves
from rlpe_offline.model.result import Result
from rlpe_offline.options.groups import ModelOptions

_DEFAULTS = ModelOptions()


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    counts: Counts
    options: ModelOptions = _DEFAULTS

    def solve(self, **options: Any) -> Result:
        """Keywords such as gamma, policy, horizon, start and intervals override the model's own."""
        result = Result(self, self.options.updated(**options))
        _ = result.start_value  # so that a fault shows here, not at the first table
        return result

    def matrices(self, **options: Any) -> Matrices:
        """The model as scipy matrices with their labels. It takes the keywords of `solve`."""
        return matrices(self.solve(**options).estimate)

    @cached_property
    def logged(self) -> EmpiricalModel:
        return EmpiricalModel(self.counts)

    @cached_property
    def moves(self) -> Moves:
        return Moves(self.logged)

    def __repr__(self) -> str:
        states, actions, steps = self.counts.states, self.counts.actions, self.counts.steps
        return f"Model(states={len(states):,}, actions={actions.count():,}, steps={steps['n'].sum():,})"


def fit(counts: Counts, options: ModelOptions = _DEFAULTS) -> Model:
    # In one piece, numpy shares the columns instead of keeping a copy.
    model = Model(replace(counts, steps=counts.steps.rechunk()), options)
    _ = model.moves
    return model
