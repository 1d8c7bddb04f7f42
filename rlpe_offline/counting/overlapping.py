"""Logs whose episodes overlap but are soon over, as sessions are in a log that is sorted by time."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count, islice

import polars as pl

from rlpe_offline.counting.batches import id_hashes, joined
from rlpe_offline.counting.streaming import Interleaved
from rlpe_offline.reading.parsing import Batch
from rlpe_offline.steps.rules import Rules

TRIAL_CHUNKS = 4
_FARTHEST_CHUNK = 8


def are_soon_over(first: list[Batch], rules: Rules) -> bool:
    """Whether, of a log's first chunks, the last has no episode in common with the first."""
    return len(first) < TRIAL_CHUNKS or not _belongs(first[-1], id_hashes(first[0], rules), rules).any()


def with_their_later_rows(chunks: Iterable[Batch], rules: Rules, size: int) -> Iterator[Batch]:
    """Batches of about `size` rows, and the rows of their episodes that follow without a chunk's pause."""
    chunks = iter(chunks)
    ahead = deque(islice(chunks, 1))

    def has_chunk(position: int) -> bool:
        ahead.extend(islice(chunks, position + 1 - len(ahead)) if position >= len(ahead) else ())
        return position < len(ahead)

    while has_chunk(0):
        held: list[Batch] = []
        while sum(chunk.rows.height for chunk in held) < size and has_chunk(0):
            held.append(ahead.popleft())
        under_way = id_hashes(held[-1], rules)
        for position in count():
            if not (has_chunk(position) and (own := _belongs(ahead[position], under_way, rules)).any()):
                break
            if position == _FARTHEST_CHUNK:
                raise Interleaved
            rows = ahead[position].rows
            held.append(Batch(rows.filter(own)))
            ahead[position] = replace(ahead[position], rows=rows.filter(~own))
        yield joined(held)


def _belongs(chunk: Batch, ids: pl.Series, rules: Rules) -> pl.Series:
    """An episode that only shares a hash is merely counted a batch earlier, and whole."""
    return id_hashes(chunk, rules).is_in(ids.implode())
