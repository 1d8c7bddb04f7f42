"""Signs of Gymnasium's autoreset, which joins the end of an episode to the start of the next.

In next-step mode the row after an ending is a false step, without reward, to the next episode's first state.
In same-step mode that first state stands in the ending's own row, as its next state.
"""

import polars as pl

from rlpe_offline.counting.evidence.records import Doubt, Evidence, position
from rlpe_offline.steps.codes import matching
from rlpe_offline.steps.order import is_first, is_last
from rlpe_offline.steps.states import present

state, next_state, ends = pl.col("state"), pl.col("next_state"), pl.col("ends")

_MOVE = ["state", "next_state"]
_FEWEST = 3


def check_autoreset(log: Evidence) -> Doubt | None:
    """Find episodes that begin where the one before stopped, with a jump on one side of the joint."""
    rules = log.rules
    if not rules.flagged or rules.row_is_episode or rules.endings.autoreset:
        return None
    if rules.rewards.reward_on == "enter":
        return None
    # Environments that are logged side by side take turns.
    stride = log.rows.select(position.diff().filter(~is_first).median()).item()
    if not stride or stride < 1:
        return None
    lasts = log.steps.filter(is_last)
    before = lasts.select(position + int(stride), arrived=next_state)
    firsts = log.steps.with_columns(alone=is_last).filter(is_first).join(before, on="position")
    if firsts.height < _FEWEST:
        return None
    paid = pl.col("reward") - (pl.col("arrival") if "arrival" in firsts.columns else 0)
    are_idle = firsts.select(((paid == 0) & ~(pl.col("alone") & ends)).all()).item()
    next_step = same_step = False
    if rules.has_next_state:
        if firsts.filter(state == pl.col("arrived")).height < 0.9 * firsts.height:
            return None
        inner = log.steps.filter(~is_first & ~is_last).select(_MOVE).drop_nulls()
        next_step, same_step = are_idle and _are_jumps(firsts, inner), _are_jumps(lasts.filter(~ends), inner)
    if next_step != same_step and (same_step or stride == 1):
        mode = "next-step" if next_step else "same-step"
        return Doubt(
            "Each episode begins where the last one stopped, with a jump that the log's other steps do not "
            f"make. That is read as Gymnasium's {mode} autoreset. If it is not, pass --autoreset off.",
            {"autoreset": mode},
        )
    if not (next_step or same_step or (are_idle and _start_late(log, firsts))):
        return None
    return Doubt(
        f"{log.place(firsts['position'].sort()[0])}: This row, like each after an ending, earns nothing and "
        "seems only to reset the environment. Pass --autoreset next-step to drop such rows, which "
        "Gymnasium's vector environments give; --autoreset same-step if each ending's next state is already "
        "the next episode's; or --autoreset off."
    )


def _are_jumps(steps: pl.DataFrame, inner: pl.DataFrame) -> bool:
    """Whether these steps go where the `inner` ones from the same states do not, or far more often."""
    moves = inner.group_by(_MOVE).len().with_columns(p=pl.col("len") / pl.col("len").sum().over("state"))
    steps = steps.select(_MOVE).drop_nulls().join(moves, on="state", how="semi")
    if steps.height < _FEWEST:
        return False
    unseen = steps.join(moves, on=_MOVE, how="anti").height
    by_chance = (moves["len"] == 1).sum() / inner.height  # Good and Turing's chance of an unseen move
    leaving = moves.join(steps.group_by("state").len("n"), on="state")
    expected = leaving.group_by("next_state").agg(usual=(pl.col("n") * pl.col("p")).sum())
    arrivals = steps.group_by("next_state").len("n").join(expected, on="next_state", how="left")
    usual = pl.col("usual").fill_null(0)
    surplus = arrivals.select((pl.col("n") - usual - 3 * usual.sqrt() - 1).clip(0).sum()).item()
    return bool(max(unseen - 2 * by_chance * steps.height - 1, surplus) > 0.3 * steps.height)


def _start_late(log: Evidence, firsts: pl.DataFrame) -> bool:
    """Whether the log's opening state is never the first of a later episode, but often its second."""
    rows = log.plan.parser.parse(log.plan.sample.head(1)).rows
    is_opening = matching(present(log.counts.states), log.rules.encoder.label(rows).drop_nulls())
    opening = log.plain_states.filter(is_opening).implode()
    first, second = (firsts[side].is_in(opening).sum() for side in _MOVE)
    fewest = _FEWEST if log.rules.has_next_state else 20  # then nothing else speaks for a reset
    return bool(not first and second >= max(fewest, firsts.height / 20))
