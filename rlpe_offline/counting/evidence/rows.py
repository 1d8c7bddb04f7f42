"""Rows that are not what they seem: words for an empty cell, overlapping exports, and ids that restart."""

import polars as pl

from rlpe_offline.counting.chances import TOLERANCE
from rlpe_offline.counting.evidence.records import (
    FIRST_ROWS,
    Doubt,
    Evidence,
    episode,
    order,
    position,
    source,
)
from rlpe_offline.parsing.columns import ROW, SOURCE, row_digest
from rlpe_offline.parsing.labels import MISSING_WORDS
from rlpe_offline.parsing.numbers import NumberStyle, numbers
from rlpe_offline.parsing.plan import named_states
from rlpe_offline.steps.codes import differs
from rlpe_offline.steps.order import is_last, is_tied
from rlpe_offline.steps.rules import ROWS_A_SOURCE
from rlpe_offline.steps.states import present

_CONFIRMED = 100  # so many repeats are read anew, with their unused columns
_SHORTEST_BLOCK = 20  # of repeated rows, where only their number shows that they are no chance


def check_missing_ids(log: Evidence) -> Doubt | None:
    """NULL as an id joins rows that have nothing to do with each other."""
    words = [word for word in MISSING_WORDS if log.tally[f"id {word}"] > 0]
    if not words or log.plan.options.reading.missing:
        return None
    if not (words := _unlike_others(words, log.counts.sample.episodes["episode:0"])):
        return None
    return Doubt(
        f"{log.rules.sources[0]}, column {log.name('episode:0')!r}: Some rows have the id {words[0]!r}, and "
        f"would be one episode. If it means that they have none, leave them out with --missing '{words[0]}' "
        "and --on-error skip. If it is an id, pass --missing ''."
    )


def check_missing_states(log: Evidence) -> Doubt | None:
    """NULL as a state is a gap among numbers, and may be one among words."""
    options, states = log.plan.options, present(log.counts.states)
    if states.dtypes != [pl.String] or options.reading.missing or options.shaping.states is not None:
        return None
    if not states.to_series().is_in(MISSING_WORDS).any():
        return None
    labels = present(log.counts.used_states()[1]).to_series().drop_nulls()
    words = [word for word in MISSING_WORDS if word in labels and word not in named_states(options)]
    if not (words := _unlike_others(words, labels)):
        return None
    others = labels.filter(~labels.is_in(words))
    if words == ["\\N"] or (len(others) and not others.cast(pl.Float64, strict=False).has_nulls()):
        said = f"{' and '.join(map(repr, words))} is read as an empty cell. To keep it, pass --missing ''."
        return Doubt(said, {"missing": [*words, *log.plan.parser.padding]})
    return Doubt(
        f"{log.rules.sources[0]}: One of the states is {words[0]!r}. If it means that the state was not "
        f"logged, pass --missing '{words[0]}'. If it is a state like the others, pass --missing ''."
    )


def _unlike_others(words: list[str], labels: pl.Series) -> list[str]:
    """The words, but for NA among codes such as EU and AS, or 007 and 7."""
    others = labels.filter(~labels.is_in(MISSING_WORDS)).drop_nulls()
    are_codes = others.str.contains(r"^[A-Z]{1,5}$").all() and (others.str.len_bytes() <= 2).any()
    unpadded = others.filter(others.str.contains(r"^0+\d+$")).str.strip_chars_start("0")
    are_codes = are_codes or unpadded.is_in(others.implode()).any()
    return [word for word in words if not (word == "NA" and are_codes)]


def check_repeats(log: Evidence) -> Doubt | None:
    """Overlapping exports repeat whole stretches of rows. Ids that restart repeat only their order."""
    rules, chosen = log.rules, log.plan.options.reading.duplicates
    is_ordered = bool(rules.ids and rules.orders)
    if not (log.tally["tied"] if is_ordered else chosen is None):
        return None
    if chosen == "drop" or not (pair := _find_doubled_stretch(log) if is_ordered else _find_block(log)):
        return _check_restarts(log) if is_ordered else None
    if chosen == "keep":
        return None
    scope = " If ids start anew in each file, pass --episode-scope file." * (len(rules.sources) > 1)
    return Doubt(
        f"{log.place(pair[1])}: This row repeats {log.place(pair[0])} in full, as others do, so exports seem "
        "to overlap. Pass --duplicates drop to keep only the first of all rows that are alike, or "
        f"--duplicates keep if they did happen again.{scope * bool(rules.ids)}"
    )


def _find_doubled_stretch(log: Evidence) -> tuple[int, int] | None:
    """Find the positions of a row and its copy, if copies are no scattered double clicks.

    A moment is the rows of an episode that share their order. It is doubled if each is there twice, or each
    three times.
    """
    rows = log.steps if log.rules.encoder.history > 1 else log.rows
    cells, tied = ["episode", "order", "state", "action"], is_tied(["order"])
    if not rows.filter(tied | tied.shift(-1)).select(cells).is_duplicated().any():
        return None
    if log.tally["after_terminal"]:  # the copies of an ending were dropped
        rows = rows.filter(~is_last)
    alike = rows.group_by(cells).agg(n=pl.len(), first=position.min(), copy=position.max())
    n, first, copy = pl.col("n"), pl.col("first"), pl.col("copy")
    moments = (
        alike.with_columns(twice=n % 2 == 0, thrice=n == 3)
        .group_by("episode", "order")
        .agg(
            first.min(),
            doubled=pl.col("twice").all() | pl.col("thrice").all(),
            apart=copy.max() - first.min() >= n.sum(),
        )
    )
    doubled = pl.col("doubled")
    views = [([first.min().over("episode"), order], doubled), ([first], doubled & pl.col("apart"))]
    views += [([order, first], doubled)] * log.rules.timed
    stretches = (_stretches(moments.sort(keys), flag) for keys, flag in views)
    suspects = next((found for found in stretches if found.height), moments.clear())
    in_two_files = alike.filter(first // ROWS_A_SOURCE != copy // ROWS_A_SOURCE)
    for pairs in (in_two_files, alike.join(suspects, on=["episode", "order"], how="semi")):
        pairs = pairs.sort("copy").head(_CONFIRMED)
        positions = pl.concat([pairs["first"], pairs["copy"]])
        if pairs.height and 2 * (len(positions) - log.digests(positions).n_unique()) > pairs.height:
            return pairs["first"][0], pairs["copy"][0]
    return None


def _stretches(moments: pl.DataFrame, flag: pl.Expr) -> pl.DataFrame:
    """The flagged moments, if their runs break off at most a quarter as often as chance would have it."""
    flagged, breaks = moments.select(flag.sum(), breaks=(flag & ~flag.shift(-1)).sum()).row(0)
    by_chance = flagged * (1 - flagged / max(1, moments.height))
    has_run = moments.select((flag & flag.shift(-1)).any()).item()
    return moments.filter(flag) if has_run and breaks - 1 <= by_chance / 4 else moments.clear()


def _find_block(log: Evidence) -> tuple[int, int] | None:
    """Without both ids and an order, find where a block of the first rows and its copy are."""
    table, ids = log.plan.tables[0], log.plain_ids
    if (log.rules.ids and not ids) or (log.rules.scope == "file" and len(log.rules.sources) > 1):
        return None
    digest, at = pl.col("digest"), pl.col(ROW)
    hashes = {
        "digest": row_digest(table.columns, table.folder_columns),
        "id": pl.struct(ids or SOURCE).hash(),
    }
    rows = log.first_cells.select(ROW, SOURCE, run=differs(ids).cum_sum(), **hashes)
    # Rows that are otherwise all different come again, in their order.
    copies = rows.with_columns(first=at.first().over(digest)).filter(at != pl.col("first"))
    in_block = (at.diff() == 1) & (pl.col("first").diff() == 1)
    is_all_twice = 2 * copies.height == rows.height and not ids and rows[SOURCE].n_unique() == 1
    if (
        copies.height >= _SHORTEST_BLOCK
        and copies.select(in_block.sum()).item() >= 0.9 * copies.height
        and copies["digest"].n_unique() >= 0.9 * copies.height
        and not is_all_twice  # as are two runs of a deterministic simulator
    ):
        return copies["first"][0], copies[ROW][0]
    if not ids:
        return None
    # Episodes that lie together come again, under the same id.
    runs = rows.group_by("run", maintain_order=True).agg(pl.col("id", ROW).first(), digest)
    again = runs.with_columns(first=at.first().over("id"), like=digest.first().over("id"))
    again = again.filter(at != pl.col("first"))
    copies = again.filter(digest == pl.col("like"))
    if copies.height >= 0.9 * again.height and (copies["digest"].list.n_unique() > 1).any():
        return copies["first"][0], copies[ROW][0]
    return None


def _check_restarts(log: Evidence) -> Doubt | None:
    """Find episodes whose counter only rises, but for going back to where it began."""
    rules = log.rules
    if rules.timed or len(rules.orders) > 1 or rules.scope == "all":
        return None
    rows = log.rows.filter(is_tied(["order"]).any().over(episode)).sort(episode, position)
    follows = (episode == episode.shift()) & (source == source.shift())
    at_start = order == order.first().over(episode)
    restarts = rows.filter(follows & at_start & (order < order.shift()))
    others = rows.filter(follows & ~at_start & (order <= order.shift()))
    # Rows in no order come back to their first value too, but that is seldom the lowest.
    unordered = rows.filter(order < order.first().over(episode))
    if restarts.height <= 9 * (others.height + unordered.height):
        return None
    return Doubt(
        f"{log.place(restarts['position'].sort()[0])}: {log.name('order:0')!r} starts again within one id, "
        "so two episodes seem to share it. Name what tells them apart too, as in --episode run --episode "
        f"{log.name('episode:0')!r}. If they are one episode, pass --episode-scope all."
    )


def check_unused_chances(log: Evidence) -> Doubt | None:
    """Steps without ids or weights have an unused column of unequal chances that sum to 1 in each pair."""
    rules, roles = log.rules, log.plan.selections[0].roles
    is_settled = rules.ids or rules.has("weight") or rules.has("survey_weight")
    if is_settled or not rules.has_next_state or log.plan.options.columns.probability is not None:
        return None
    if log.tally["read"] > FIRST_ROWS:
        return None
    used = {name for names in roles.values() for name in names if isinstance(name, str)}
    cells, pair, chance = log.first_cells, ("state", "action"), pl.col("chance")
    for name in (name for name in log.plan.tables[0].columns if name not in used):
        if not (cells[name].dtype.is_float() or cells[name].dtype == pl.String):
            continue
        chances = pl.DataFrame(
            {"position": cells[ROW], "chance": numbers(cells[name], NumberStyle(proven=frozenset(".")))}
        )
        pairs = (
            log.rows.join(chances, on="position")
            .group_by(pair)
            .agg(total=chance.sum(), ways=chance.n_unique())
        )
        if (pairs["ways"] > 1).any() and ((pairs["total"] - 1).abs() <= TOLERANCE).all():
            return Doubt(
                f"{rules.sources[0]}: {name!r} sums to 1 over the rows of each state and action. Pass "
                f"--probability {name!r} if the rows are a model, or --probability '' if each happened once."
            )
    return None
