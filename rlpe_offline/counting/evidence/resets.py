"""Signs of Gymnasium's autoreset, which joins the end of an episode to the start of the next.

In next-step mode the row after an ending is a false step, without reward, to the next episode's first state.
In same-step mode that first state stands in the ending's own row, as its next state.
"""

import polars as pl

from rlpe_offline.counting.evidence.records import FIRST_ROWS, Doubt, Evidence, position
from rlpe_offline.steps.codes import matching
from rlpe_offline.steps.order import is_first, is_last
from rlpe_offline.steps.states import present

state, next_state, ends = pl.col("state"), pl.col("next_state"), pl.col("ends")

_MOVE = ["state", "next_state"]
_FEWEST = 3
_MOST_ENVIRONMENTS = 8192
_PROBES = 30  # rows whose sequel is searched for


def check_turns(log: Evidence) -> Doubt | None:
    """Find environments that take turns in a log without ids, and whose rows run on through their endings.

    As loose steps, their resets would pass for real steps.
    """
    rules = log.rules
    if not (rules.undelimited and rules.flagged and log.counts.breaks.height):
        return None
    if rules.endings.autoreset or (turns := _count_environments(log)) is None:
        return None
    said = f"The rows of {turns:,} environments take turns, and run on through their endings."
    if name := _find_cycles(log).get(turns):
        return Doubt(
            f"{said} {name!r} is taken to name them. For loose steps, pass --autoreset off.",
            {"episode": name, "order": "", "after_terminal": "restart"},
        )
    return Doubt(
        f"{rules.sources[0]}: {said} A vector environment logs its resets that way, and they are no steps. "
        f"Pass --episode 'ROW_NUMBER() OVER () % {turns}' --order '' --after-terminal restart to tell the "
        "environments apart, or --autoreset off if every row is a real step."
    )


def check_turns_without_next_states(log: Evidence) -> Doubt | None:
    """Find environments that take turns where the row below would pass for each row's next state."""
    rules = log.rules
    if not (rules.undelimited and rules.flagged) or rules.has_next_state or log.plan.options.columns.episode:
        return None
    for turns, name in _find_cycles(log).items():
        is_tied = pl.col("order").diff().filter(~is_first) == 0
        share_moments = rules.orders and (log.rows.select(is_tied.mean()).item() or 0) > 0.8 - 1 / turns
        if share_moments or name.lower().startswith("env"):
            return Doubt(
                f"{rules.sources[0]}: The {turns:,} values of {name!r} take turns, as environments do that "
                f"run side by side. If so, pass --episode {name!r} --after-terminal restart. If each row "
                "does follow from the one above, pass --episode ''."
            )
    return None


def _find_cycles(log: Evidence) -> dict[int, str]:
    """The columns that go through all their values again and again, by how many those are."""
    cycles: dict[int, str] = {}
    for cells in log.first_cells.select(log.plan.tables[0].columns).drop(
        pl.selectors.nested(), pl.selectors.object()
    ):
        turns = cells.n_unique()
        if 1 < turns <= len(cells) // _FEWEST and cells[turns:].equals(cells[:-turns]):
            cycles.setdefault(turns, cells.name)
    return cycles


def _count_environments(log: Evidence) -> int | None:
    """How many rows below its own a step's next state comes back, if that holds at endings too."""
    steps = log.steps.select(position, state, next_state, ends).drop_nulls().sort(position)
    has_endings = steps["ends"].sum() >= _FEWEST
    wanted = _PROBES * log.tally["used"] // max(1, steps.height)  # a sample lacks most rows' sequels
    probes = (steps.filter(ends) if has_endings else steps).head(wanted)
    likely = _shares_going_on(probes, steps, range(1, _MOST_ENVIRONMENTS + 1))
    for lag in [lag for lag, share in likely.items() if share == 1][:_PROBES]:
        shares = _shares_going_on(steps.head(FIRST_ROWS), steps, range(lag, lag + 2))
        # Where one state is most of the log, any lag fits. Without endings, only a perfect fit tells.
        misses, by_chance = 1 - shares.get(lag, 0), 1 - shares.get(lag + 1, 1)
        if by_chance and misses <= has_endings * by_chance / 20:
            return lag if lag > 1 else None
    return None


def _shares_going_on(rows: pl.DataFrame, steps: pl.DataFrame, lags: range) -> dict[int, float]:
    """For each lag, the share of these rows whose next state is the state of the step that far below."""
    places, states = steps["position"], steps["state"]
    below = pl.int_ranges(*(places.search_sorted(rows["position"] + lag) for lag in (lags.start, lags.stop)))
    pairs = rows.with_columns(below=below).explode("below").drop_nulls("below")
    pairs = pairs.select(
        lag=places.gather(pairs["below"]) - position, fits=states.gather(pairs["below"]) == next_state
    )
    shares = pairs.group_by("lag").agg(pl.len(), pl.mean("fits")).filter(pl.col("len") >= _FEWEST)
    return dict(shares.drop("len").sort("lag").rows())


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
    before = lasts.select(position + int(stride), arrived=next_state, ended_in=pl.when(ends).then(state))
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
    if next_step != same_step and (same_step or stride == 1 or rules.ids_are_environments):
        mode = "next-step" if next_step else "same-step"
        return Doubt(
            "Each episode begins where the last one stopped, with a jump that the log's other steps do not "
            f"make. That is read as Gymnasium's {mode} autoreset. If it is not, pass --autoreset off.",
            {"autoreset": mode},
        )
    if not (next_step or same_step or (are_idle and (_start_late(log, firsts) or _start_as_ended(firsts)))):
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


def _start_as_ended(firsts: pl.DataFrame) -> bool:
    """Whether episodes begin in the state in which the one before ended, far more often than by chance."""
    pairs = firsts.drop_nulls(["state", "ended_in"])
    if pairs.height < 20:
        return False
    starts, endings = (pairs.group_by(state=side).len(side + "s") for side in ("state", "ended_in"))
    both = starts.join(endings, on="state")
    by_chance = both.select((pl.col("states") / pairs.height * pl.col("ended_ins")).sum()).item()
    surplus = pairs.filter(state == pl.col("ended_in")).height - by_chance
    return bool(surplus > max(0.2 * pairs.height, 4 * by_chance**0.5))


def _start_late(log: Evidence, firsts: pl.DataFrame) -> bool:
    """Whether the log's opening state is never the first of a later episode, but often its second."""
    rows = log.plan.parser.parse(log.plan.sample.head(1)).rows
    is_opening = matching(present(log.counts.states), log.rules.encoder.label(rows).drop_nulls())
    opening = log.plain_states.filter(is_opening).implode()
    first, second = (firsts[side].is_in(opening).sum() for side in _MOVE)
    fewest = _FEWEST if log.rules.has_next_state else 20  # then nothing else speaks for a reset
    return bool(not first and second >= max(fewest, firsts.height / 20))
