"""What a table of known chances must meet. See "Known chances" in docs/meaning.md."""

import polars as pl

from rlpe_offline.counting.counts import Counts
from rlpe_offline.errors import DataError

TOLERANCE = 0.002  # 0.333 three times passes, and 0.33 does not


def check_chances(counts: Counts) -> None:
    """Refuse a table that leaves anything to estimate."""
    source, steps, labels = counts.provenance.sources[0], counts.steps, counts.states["state"]
    pairs = steps.group_by("state", "action", maintain_order=True).agg(pl.col("weight_sum").sum())
    odd = pairs.filter((pl.col("weight_sum") - 1).abs() > TOLERANCE)
    for state, action, total in odd.head(1).rows():
        under = f" under the action {counts.actions[action]!r}" * (counts.actions[action] is not None)
        others = f" Nor do those of {odd.height - 1:,} more." * (odd.height > 1)
        raise DataError(
            f"{source}: The chances from the state {labels[state]!r}{under} sum to {total:.6g}, not to 1."
            f"{others} Give every outcome a row, with an empty next state for an ending, and name any "
            "actions with --action."
        )
    goes_on = steps.filter(~pl.col("ends"))
    for state in goes_on.filter(pl.col("next_state").is_null())["state"].head(1):
        raise DataError(
            f"{source}: A row of the state {labels[state]!r} has no next state, and does not end. Give it "
            "one, or mark it as an ending."
        )
    is_known = counts.states["terminal"].clone().scatter(pairs["state"], True)
    for state in goes_on["next_state"].filter(~is_known.gather(goes_on["next_state"])).head(1):
        raise DataError(
            f"{source}: The state {labels[state]!r} is reached, but has no chances of its own. Give it "
            "rows, or name it with --terminal."
        )
