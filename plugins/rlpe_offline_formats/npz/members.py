"""An npz file's arrays, a slice at a time. numpy's own reader takes a header's word for the size."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from math import prod
from typing import IO
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy

from rlpe_offline import DataError
from rlpe_offline_formats.shared.arrays import Values, check_whole

MAX_ARRAYS = 2048
_DEFLATE_LIMIT = 1032
_SKIPPED_AT_ONCE = 2**24


class Member:
    def __init__(self, open_stream: Callable[[], IO[bytes]], entry: ZipInfo) -> None:
        self.name, self._open = entry.filename.removesuffix(".npy"), open_stream
        self._stream = stream = open_stream()
        read_header = (
            npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        )
        self.shape, self._by_columns, self.dtype = read_header(stream)
        self._start, self._size = stream.tell(), prod(self.shape) * self.dtype.itemsize
        self._whole: Values | None = None
        held = min(entry.file_size, _DEFLATE_LIMIT * entry.compress_size) - self._start
        fits = self._size <= held and min(self.shape, default=0) >= 0
        if not (fits or self.is_pickled):
            raise DataError(
                f"{self.name} claims the shape {self.shape}, but holds {held:,} bytes. Get a fresh copy."
            )

    @property
    def is_pickled(self) -> bool:
        return self.dtype.hasobject

    def __getitem__(self, rows: slice) -> Values:
        if self._by_columns or self._whole is not None:
            return self.read()[rows]
        start, stop, _ = rows.indices(self.shape[0])
        row_size = self._size // self.shape[0]
        return self._numbers(start * row_size, (stop - start) * row_size).reshape(
            stop - start, *self.shape[1:]
        )

    def read(self) -> Values:
        if self._whole is None:
            self._whole = self._numbers(0, self._size).reshape(
                self.shape, order="F" if self._by_columns else "C"
            )
        return self._whole

    def _numbers(self, offset: int, size: int) -> Values:
        if self.is_pickled:
            raise DataError(
                f"{self.name} is a pickle of Python objects, and loading one runs whatever code it holds. "
                "Save it as an array of numbers or text."
            )
        check_whole(self.name, size)
        self._go_to(self._start + offset)
        return np.frombuffer(self._stream.read(size), self.dtype)

    def _go_to(self, place: int) -> None:
        """Read up to a byte. After a `seek`, newer versions of zipfile no longer compare the checksum."""
        if self._stream.tell() > place:
            self._stream = self._open()
        for at in range(self._stream.tell(), place, _SKIPPED_AT_ONCE):
            self._stream.read(min(_SKIPPED_AT_ONCE, place - at))


@contextmanager
def open_arrays(source: str) -> Iterator[dict[str, Member]]:
    with ExitStack() as stack:
        archive = stack.enter_context(ZipFile(source))
        entries = [entry for entry in archive.infolist() if entry.filename.endswith(".npy")]
        if len(entries) > MAX_ARRAYS or any(
            e.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for e in entries
        ):
            raise DataError(
                f"It must hold at most {MAX_ARRAYS:,} arrays, saved by numpy.savez or savez_compressed."
            )

        def open_stream(entry: ZipInfo) -> IO[bytes]:
            return stack.enter_context(archive.open(entry))

        members = (Member(partial(open_stream, entry), entry) for entry in entries)
        yield {member.name: member for member in members}
