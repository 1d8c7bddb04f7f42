"""The sufficient statistics of a log: all that the model needs."""

from dataclasses import dataclass, field
from typing import Any

import polars as pl


@dataclass(frozen=True)
class Counts:
    """Steps grouped by (state, action, next_state, ends). A code is a row number of `states` or `actions`.

    `states`, sorted by label, has a row for every state that was logged or declared:
        state       the label; a composite state's parts follow as columns of their own (see `parts`)
        terminal    named by --terminal. Its own rows are steps that end; a step into it does not end
        starts      weight of the episodes that start here (Float64); all 0 for loose steps

    `steps` is sorted by its first four columns:
        state, action   UInt32 codes
        next_state      UInt32 code. Null where it was not logged: an ending, or a cut step if not `ends`
        ends            nothing is earned after this step, whatever `next_state` says
        n               how many steps (Int64)
        mass, mass2     sum of their survey weights, and of the squares (Float64); both equal n without any
        reward          weighted mean reward
        spread          weighted sum of squared deviations from that mean
    """

    states: pl.DataFrame
    actions: pl.Series  # labels; null is the empty action, and the only one in a log without actions
    steps: pl.DataFrame
    episodes: int | None  # None for loose steps
    effective_episodes: float | None  # Kish's effective number under survey weights, else `episodes`
    # Plain JSON that goes into the summary as it is: "rows" (the row account), "assumptions" and
    # "notes" (sentences), "sources", "mapping" and "log_options".
    account: dict[str, Any] = field(default_factory=dict)
    # The state and action, if they were polars expressions: the account has only their printed form.
    expressions: dict[str, Any] = field(default_factory=dict, compare=False)

    @property
    def parts(self) -> list[str]:
        """The columns of `states` that hold the parts of a composite state."""
        return [name for name in self.states.columns if name not in ("state", "terminal", "starts")]

    def __add__(self, other: "Counts") -> "Counts":
        """The counts of both logs together. No episode may have rows in both."""
        from rlpe_offline.counting.adding import sum_of

        return sum_of(self, other)
