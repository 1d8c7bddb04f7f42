"""Logs whose episodes overlap but are soon over, as sessions are in a log that is sorted by time."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import count, islice, takewhile

from rlpe_offline.counting.batches import id_hashes, joined, set_apart
from rlpe_offline.counting.streaming import Interleaved
from rlpe_offline.parsing.rows import Batch
from rlpe_offline.steps.rules import Rules

TRIAL_CHUNKS = 4
_FARTHEST_CHUNK = 8


def are_soon_over(first: list[Batch], rules: Rules) -> bool:
    """Whether, of a log's first chunks, the last has no episode in common with the first."""
    if len(first) < TRIAL_CHUNKS:
        return True
    common, _ = set_apart(first[-1], id_hashes(first[0], rules), rules)
    return common.rows.is_empty()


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
        for position in takewhile(has_chunk, count()):
            own, ahead[position] = set_apart(ahead[position], under_way, rules)
            if own.rows.is_empty():
                break
            if position == _FARTHEST_CHUNK:
                raise Interleaved
            held.append(own)
        yield joined(held)
