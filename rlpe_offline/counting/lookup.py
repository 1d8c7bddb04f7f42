"""Finds many integer keys at once among some that are known. Unlike a join, it builds its table only once."""

import numpy as np

from rlpe_offline.steps.codes import Codes

_SLOTS_A_KEY = 4
_GOLDEN_RATIO = 0x9E3779B97F4A7C15  # of 2**64; multiplying by it spreads neighbouring keys apart


class Lookup:
    """A hash table with linear probing. Keys are distinct and not negative."""

    def __init__(self, keys: Codes) -> None:
        self.absent = len(keys)
        self._keys = np.append(keys, keys.dtype.type(-1))
        self._bits = (_SLOTS_A_KEY * len(keys) + 1).bit_length()
        self._table = np.full(2**self._bits, self.absent, np.int32)
        waiting, slots = np.arange(len(keys)), self._slots(keys)
        while len(waiting):
            free = self._table.take(slots, mode="wrap") == self.absent
            self._table.put(slots[free], waiting[free], mode="wrap")
            displaced = self._table.take(slots, mode="wrap") != waiting
            waiting, slots = waiting[displaced], slots[displaced] + 1

    def find(self, keys: Codes) -> Codes:
        """The position of each key among the known ones, or `absent`."""
        slots = self._slots(keys)
        found = self._table.take(slots, mode="wrap").astype(np.intp)
        rows = np.flatnonzero(self._keys.take(found, mode="wrap") != keys)
        keys, slots, here = keys[rows], slots[rows], found[rows]
        while len(again := np.flatnonzero((here != self.absent) & (self._keys.take(here) != keys))):
            rows, keys, slots = rows[again], keys[again], slots[again] + 1
            found[rows] = here = self._table.take(slots, mode="wrap")
        return found

    def _slots(self, keys: Codes) -> Codes:
        mixed = np.multiply(keys, np.uint64(_GOLDEN_RATIO), dtype=np.uint64, casting="unsafe")
        mixed >>= np.uint64(64 - self._bits)
        return mixed.view(np.int64)
