"""Where episodes begin and stop, beyond what their ids say: at flags, terminals, pauses and limits."""

import polars as pl

from rlpe_offline.parsing.columns import BEGINS, ROW, SOURCE
from rlpe_offline.parsing.labels import common_type, spelling
from rlpe_offline.parsing.layouts import FIRST
from rlpe_offline.parsing.rows import BAD
from rlpe_offline.steps.account import Account
from rlpe_offline.steps.codes import differs, encode, encode_labels, look_up, matching
from rlpe_offline.steps.order import is_first, is_last
from rlpe_offline.steps.rules import Rules

# The columns that `code_states` adds. A flag that the log lacks is false throughout.
state = pl.col("state")  # null in a gap
logged_next = pl.col("logged_next")  # from a next-state column, if the log has one
at_terminal = pl.col("at_terminal")
into_terminal = pl.col("into_terminal")  # `logged_next` is a terminal
chains = pl.col("chains")  # `logged_next` is the state of the row below
terminated, truncated, finished, is_bad = map(pl.col, _FLAGS := ("terminated", "truncated", "finished", BAD))

# The row with which a terminal ends its episode: the terminal's own row, if it has one.
reaches_terminal = at_terminal | (into_terminal & (is_last | ~chains))
# A flag right before a terminal's own row leaves the ending to that row.
has_end_flag = (terminated | truncated) & (is_last | at_terminal | ~at_terminal.shift(-1, fill_value=False))


def rows_since(start: pl.Expr) -> pl.Expr:
    """How many rows lie between each row and the last one, itself included, on which `start` is true."""
    row = pl.int_range(pl.len(), dtype=pl.UInt32)
    return row - pl.when(start).then(row).forward_fill()


def of_first_row(column: pl.Expr) -> pl.Expr:
    """The value on the first row of each row's episode."""
    return column.gather(pl.when(is_first).then(pl.int_range(pl.len(), dtype=pl.UInt32)).forward_fill())


def code_states(rows: pl.DataFrame, rules: Rules) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Add the columns that the rules above read. Returns the rows, and the label of each state's code."""
    sides = [rules.encoder.encode(rows, role) for role in ("state", "next_state")[: 1 + rules.has_next_state]]
    types = pl.Schema({name: common_type({side.schema[name] for side in sides}) for name in sides[0].columns})
    codes, labels = encode_labels(pl.concat(side.cast(types) for side in sides) if sides[1:] else sides[0])
    if all(part.has_nulls() for part in labels):
        is_empty = labels.select(pl.all_horizontal(pl.all().is_null())).to_series()
        codes = codes.set(is_empty.gather(codes), None)
    terminal = matching(labels, rules.endings.terminal, rules.encoder.names)

    def is_terminal(code: pl.Expr) -> pl.Expr:
        return look_up(terminal, code).fill_null(False) if terminal.any() else pl.lit(False)

    absent = {flag: False for flag in (*_FLAGS, "into_terminal", "chains") if flag not in rows.columns}
    rows = _with_observations(rows, rules).drop(pl.selectors.starts_with("state:", "next_state:"))
    rows = rows.with_columns(state=codes[: rows.height], **absent).with_columns(
        at_terminal=is_terminal(state)
    )
    if rules.skips:  # a bad row that shows a terminal still ends its episode
        rows = rows.with_columns(state=pl.when(~is_bad | at_terminal).then(state))
    if rules.has_next_state:
        rows = rows.with_columns(logged_next=codes[rows.height :])
        if rules.endings.autoreset == "same-step":  # what follows a flag is the next episode's first state
            rows = rows.with_columns(pl.when(~terminated & ~truncated).then(logged_next))
        rows = rows.with_columns(into_terminal=is_terminal(logged_next), chains=_chains(labels))
        if rules.encoder.tree:  # two observations may share a leaf by chance
            rows = rows.with_columns(chains=_same_observation_below(rules))
    return rows, labels


def _with_observations(rows: pl.DataFrame, rules: Rules) -> pl.DataFrame:
    """Where states stand for ranges of numbers, keep the cells in `observation` and `next_observation`."""
    if not rules.encoder.numeric:
        return rows
    roles = {"observation": "state"} | ({"next_observation": "next_state"} if rules.has_next_state else {})
    return rows.with_columns(
        rules.encoder.observe(rows, role).to_struct(name) for name, role in roles.items()
    )


def _same_observation_below(rules: Rules) -> pl.Expr:
    """Compare each next observation's numbers with those of the row below, to single precision."""
    ahead, own = (
        [pl.col(side).struct[at].cast(pl.Float32) for at in rules.encoder.numeric]
        for side in ("next_observation", "observation")
    )
    return pl.all_horizontal(one.eq_missing(other.shift(-1)) for one, other in zip(ahead, own, strict=True))


def _chains(labels: pl.DataFrame) -> pl.Expr:
    """Compare each next state with the state below, be it written as 4 or as 4.0."""
    texts = labels.select(pl.selectors.string()).iter_columns()
    if not any(text.str.ends_with(".0").any() for text in texts):
        return logged_next.eq_missing(state.shift(-1))
    alike, _ = encode(labels.with_columns(spelling(pl.col(pl.String))))
    return look_up(alike, logged_next).eq_missing(look_up(alike, state.shift(-1)))


def split_after(rows: pl.DataFrame, stops: pl.Expr) -> pl.DataFrame:
    """Begin a new episode after each row on which `stops` is true."""
    return rows.with_columns((is_first | stops.shift(fill_value=False)).alias(FIRST))


def keep_rows(rows: pl.DataFrame, is_kept: pl.Expr) -> pl.DataFrame:
    """Drop the other rows. An episode that loses its first row begins with the next."""
    numbered = rows.with_columns(is_first.cum_sum()).filter(rows.select(is_kept).to_series())
    return numbered.with_columns(differs([FIRST]).alias(FIRST))


def _drop_last_rows(rows: pl.DataFrame, is_dropped: pl.Expr, rules: Rules) -> pl.DataFrame:
    """Drop rows at the end of episodes. An episode's own reward and flags go to its new last row."""
    is_new_last = ~is_last & is_dropped.shift(-1, fill_value=False)
    moved = (
        pl.when(is_new_last).then(pl.when(is_last).then(role).backward_fill()).otherwise(role)
        for role in rules.episode_roles
    )
    return rows.with_columns(moved).filter(~is_dropped)


def split_episodes(rows: pl.DataFrame, rules: Rules, account: Account) -> pl.DataFrame:
    """Mark the beginnings that no id shows.

    Without ids, a log with next states also gains `broken`: the row below does not go on from this one.
    """
    if rules.has("probability"):  # no row of a model follows another
        return rows.with_columns(pl.lit(True).alias(FIRST))
    if rules.session_gap is not None:
        pause = pl.col("order:0").forward_fill().diff().shift(-1)
        rows = split_after(rows, (pause >= rules.session_gap * (1 - 1e-12)).fill_null(False))
    if not rules.undelimited:
        return rows
    terminals_split = rules.has_next_state or rules.endings.after_terminal == "restart"
    stops = has_end_flag
    if rules.endings.after_terminal == "drop" and not rules.endings.terminal:  # the flag may stay on
        stops &= truncated | ~terminated.shift(-1, fill_value=False)
    if rules.has(BEGINS):
        stops |= pl.col(BEGINS).shift(-1, fill_value=False)
    rows = split_after(rows, stops | (reaches_terminal & terminals_split))
    if rules.has_next_state:
        new_weight = differs(["weight"] if rules.has("weight") else []).shift(-1, fill_value=False)
        rows = rows.with_columns(broken=~is_last & (~chains | new_weight))
        rows = split_after(rows, pl.col("broken") | logged_next.is_null())
        beside_gap = logged_next.is_null() | state.is_null() | state.shift(-1).is_null()
        rows = rows.with_columns(pl.col("broken") & ~beside_gap)
    if limit := rules.row_limit:
        is_full = rows_since(is_first) % limit == limit - 1
        rows = rows.with_columns(pl.col("broken") & ~is_full) if rules.has_next_state else rows
        rows = split_after(rows, is_full & ~at_terminal.shift(-1, fill_value=False))
    if not rules.has_next_state and rules.scope is None and rules.has(SOURCE):
        _check_file_ends(rows, rules, account)
    return rows


def _check_file_ends(rows: pl.DataFrame, rules: Rules, account: Account) -> None:
    if (index := rules.find(rows, differs([SOURCE]) & ~is_first)) is not None:
        account.problems["scope"] = (
            f"{rules.place(rows, index - 1)}: The file ends within an episode. Pass "
            "--episode-scope all if the next file goes on with it, or --episode-scope file if it was cut."
        )


def settle_late_rows(rows: pl.DataFrame, rules: Rules, account: Account) -> pl.DataFrame:
    """Deal with the rows after a terminal or an end flag: drop them, start anew, or note a problem."""
    if not (rules.flagged or rules.endings.terminal):
        return rows
    stops = (reaches_terminal | (has_end_flag & (rules.endings.finished is None))) & ~is_last
    if not rows.select(stops.any()).item():
        return rows
    if rules.endings.after_terminal == "restart":
        return split_after(rows, stops)
    rows = rows.with_columns(late=rows_since(stops.shift(fill_value=True)) < rows_since(is_first))
    late = pl.col("late")
    unexplained = stops & ~reaches_terminal & ~late & ~is_bad.shift(-1, fill_value=False)
    if rules.endings.after_terminal is None and (index := rules.find(rows, unexplained)) is not None:
        account.problems["after flag"] = (
            f"{rules.place(rows, index)}: More rows follow an end flag. Pass "
            "--after-terminal drop or restart; or --episode-scope file if ids start anew in each file; or "
            f"--finished COLUMN if the flag describes the whole episode; or --duplicates drop if "
            f"exports overlap.{rules.guessed_flags}"
        )
    account.count(rows, after_terminal=late & ~is_bad, skipped=late & is_bad)
    return _drop_last_rows(rows, late, rules)


def drop_blank_ends(rows: pl.DataFrame, rules: Rules, account: Account) -> pl.DataFrame:
    """Where a record has its own reward or flags, its last rows without a state are no part of it."""
    if not rules.episode_roles or not rows["state"].has_nulls():
        return rows
    episode = is_first.cum_sum()
    owner = pl.when(state.is_not_null() | is_bad).then(episode)
    is_blank_end = episode.eq_missing(owner.forward_fill()) & episode.ne_missing(owner.backward_fill())
    account.count(rows, gap=is_blank_end)
    return _drop_last_rows(rows.with_columns(blank_end=is_blank_end), pl.col("blank_end"), rules)


def drop_resets(rows: pl.DataFrame, rules: Rules, account: Account) -> pl.DataFrame:
    """Under next-step autoreset, drop the false step from each ending to the next episode's first state."""
    if rules.endings.autoreset != "next-step":
        return rows
    is_idle = ~terminated & ~truncated & ~is_bad & (pl.col("reward") == 0 if rules.has("reward") else True)
    follows_another = ~differs(rules.ids) if rules.ids_are_environments else pl.col(ROW) > 1
    is_reset = is_first & is_idle & follows_another
    account.count(rows, after_terminal=is_reset)
    return keep_rows(rows, ~is_reset)
