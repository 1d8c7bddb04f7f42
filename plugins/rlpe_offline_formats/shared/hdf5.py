"""Reads HDF5 arrays, but only those that lie wholly inside the file."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5g, h5l, h5o, h5s

from rlpe_offline import DataError
from rlpe_offline_formats.shared.arrays import MAX_WIDTH, Values, check_whole, check_width

MAX_DEPTH = 16
MAX_EXPANSION = 5000
"""How much larger than its stored bytes an array may claim to be. Deflate cannot pass 1,032."""
_SMALL_BYTES = 1 << 16
_CACHE_BYTES = 1 << 18


class Group:
    """A group's members by path, such as `infos/qpos`. Links are never followed."""

    def __init__(self, handle: Any, path: str = "") -> None:
        self._handle, self._path = handle, path

    def __contains__(self, name: str) -> bool:
        return bool(self._handle.links.exists(name.encode()))

    def names(self) -> list[str]:
        found: list[bytes] = []
        self._handle.links.iterate(found.append)
        return [name.decode(errors="replace") for name in found]

    def attribute(self, name: str) -> Any:
        return h5py.Group(self._handle).attrs.get(name)

    def member(self, path: str) -> "Group | Array":
        name, _, rest = path.partition("/")
        full, key = self._path + name, name.encode()
        if not key or not self._handle.links.exists(key):
            some = ", ".join(self.names()[:12]) or "nothing"
            raise DataError(f"It has no {full!r}. {self._path or 'The file'} holds: {some}.")
        if self._handle.links.get_info(key).type != h5l.TYPE_HARD:
            raise _link_error(full)
        handle = h5o.open(self._handle, key)
        if isinstance(handle, h5g.GroupID):
            group = Group(handle, f"{full}/")
            return group.member(rest) if rest else group
        if rest or not isinstance(handle, h5d.DatasetID):
            raise DataError(f"It has no array {self._path + path!r}.")
        return Array(handle, full)

    def group(self, path: str) -> "Group":
        found = self.member(path)
        if not isinstance(found, Group):
            raise DataError(f"{found.path} is an array where a group is expected. Is --format right?")
        return found

    def array(self, path: str) -> "Array":
        found = self.member(path)
        if not isinstance(found, Array):
            raise DataError(
                f"{self._path}{path} is a group of {', '.join(found.names()[:12])}, not one array."
            )
        return found

    def leaves(self, path: str) -> dict[str, "Array"]:
        """The arrays at or under a path, by the rest of their path."""
        found: dict[str, Array] = {}
        waiting = [("", self.member(path))]
        for rest, member in waiting:
            if isinstance(member, Array):
                found[rest] = member
            elif rest.count("/") >= MAX_DEPTH or len(waiting) > MAX_WIDTH:  # a group can contain itself
                raise DataError(
                    f"{self._path}{path} nests over {MAX_DEPTH} deep or has over {MAX_WIDTH:,} parts."
                )
            else:
                waiting += [(f"{rest}/{name}", member.member(name)) for name in member.names()]
        return found


class Array:
    """A dataset whose claims have been checked."""

    def __init__(self, handle: Any, path: str) -> None:
        settings = handle.get_create_plist()
        # Asked first: even the shape of a virtual dataset can open its sources.
        if settings.get_layout() == h5d.VIRTUAL or settings.get_external_count():
            raise _link_error(path)
        self._handle, self.path = handle, path
        self.shape: tuple[int, ...] = handle.shape or ()
        self.dtype: np.dtype[Any] = handle.dtype
        if self.dtype.kind not in "biuf" and not h5py.check_string_dtype(self.dtype):
            raise DataError(f"{path} holds neither numbers nor text, but encoded images or records.")
        self._size = prod(self.shape) * self.dtype.itemsize
        self._settings, self._is_checked = settings, False

    def _check_written(self) -> None:
        self._is_checked = self._is_checked or self._is_written(self._settings)
        if not self._is_checked:
            raise DataError(
                f"{self.path} claims the shape {self.shape}, but the file does not hold that much: it was "
                "cut, or space was reserved and never filled. Save only the rows that were written."
            )

    def _is_written(self, settings: Any) -> bool:
        if settings.get_layout() == h5d.CHUNKED:
            chunk = settings.get_chunk()
            check_whole(f"A chunk of {self.path}", prod(chunk) * self.dtype.itemsize)
            if self._handle.get_num_chunks() < prod(
                -(-n // c) for n, c in zip(self.shape, chunk, strict=True)
            ):
                return False
        return bool(self._size <= MAX_EXPANSION * self._handle.get_storage_size())

    def narrow(self, remedy: str = "") -> "Array":
        check_width(self.path, self.shape[1:], remedy)
        return self

    def __getitem__(self, rows: slice) -> Values:
        self._check_written()
        check_whole(self.path, self._size // self.shape[0] * (rows.stop - rows.start))
        return np.asarray(h5py.Dataset(self._handle)[rows])

    def read(self) -> Values:
        if self._size > _SMALL_BYTES:  # the check would double the cost of a short episode
            self._check_written()
            check_whole(self.path, self._size)
        values = np.zeros(self.shape, self.dtype)
        self._handle.read(h5s.ALL, h5s.ALL, values)
        return values


@contextmanager
def open_hdf5(source: str) -> Iterator[Group]:
    with h5py.File(source, "r", locking="best-effort") as file:
        # Each episode is visited once, and the default cache of their headers grows to 500 MB.
        cache = file.id.get_mdc_config()
        cache.set_initial_size, cache.initial_size = True, _CACHE_BYTES
        cache.min_size = _CACHE_BYTES
        file.id.set_mdc_config(cache)
        yield Group(h5g.open(file.id, b"/"))


def _link_error(path: str) -> DataError:
    return DataError(
        f"{path} is a link, or keeps its data in other files, and only this file's own data is read. "
        "Copy the arrays into one file, as h5repack --merge does."
    )
