"""RLlib's packed arrays: base64 of lz4 of a pickle. Nothing that it names is imported or called."""

import io
import pickle
import pickletools
from binascii import a2b_base64
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import lz4.frame
import numpy as np

from rlpe_offline import DataError
from rlpe_offline_formats.shared.arrays import Values, check_width, shape_error

MAX_UNPACKED_BYTES = 256 << 20
PACKED_START = "BCJNG"  # lz4's signature in base64
_LZ4_LIMIT = 256  # the most that it can expand
_MAX_OPERATIONS = 200
# No lists, dicts or sets: hashing their keys can take for ever.
_ARRAY_OPERATIONS = frozenset(
    """PROTO FRAME STOP MARK MEMOIZE BINPUT BINGET GLOBAL STACK_GLOBAL REDUCE BUILD NONE NEWTRUE NEWFALSE
    BININT BININT1 BININT2 EMPTY_TUPLE TUPLE TUPLE1 TUPLE2 TUPLE3 BINUNICODE SHORT_BINUNICODE
    SHORT_BINBYTES BINBYTES BYTEARRAY8 READONLY_BUFFER""".split()  # noqa: SIM905
)


def numeric_type(code: object) -> np.dtype[Any]:
    if not (isinstance(code, str) and len(code) <= 4 and code.lstrip("<>|=")[:1] in tuple("biuf")):
        raise _refusal("an array of something other than numbers")
    return np.dtype(code)


class _Type:
    """Stands in for numpy.dtype."""

    def __init__(self, code: object, *flags: object) -> None:
        self.dtype = numeric_type(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    """Stands in for numpy's `_frombuffer`, and for `_reconstruct`, whose result is filled in later."""

    def __init__(self, *arguments: Any) -> None:
        if len(arguments) == 4:
            self.data, self.type, self.shape, self.order = arguments

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, self.shape, self.type, by_columns, self.data = state
        self.order = "F" if by_columns else "C"


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] != "numpy" or name not in (
            "dtype",
            "ndarray",
            "_frombuffer",
            "_reconstruct",
        ):
            raise _refusal(ascii(f"{module}.{name}"[:80]))
        # A new function each time: a pickle can set attributes on what it is handed.
        return lambda *arguments: (_Type if name == "dtype" else _Array)(*arguments)


@dataclass(frozen=True)
class _Layout:
    """A checked pickle without its numbers. Others that differ only in theirs need not be parsed."""

    before: bytes
    after: bytes
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    by_columns: bool


class Unpacker:
    def __init__(self) -> None:
        self._layouts: dict[int, _Layout] = {}

    def batch(self, name: str, text: str) -> Values:
        """A packed array of many steps."""
        layout, data = self._split(text)
        check_width(name, layout.shape[1:])
        return np.frombuffer(data, layout.dtype).reshape(
            layout.shape, order="F" if layout.by_columns else "C"
        )

    def rows(self, name: str, texts: Sequence[str]) -> Values:
        """Packed arrays of one step each."""
        first = self._split(texts[0])[0]
        check_width(name, first.shape)
        numbers = []
        for text in texts:
            layout, data = self._split(text)
            if layout is not first and (layout.shape != first.shape or layout.dtype != first.dtype):
                raise shape_error(name)
            if layout.by_columns:
                data = np.frombuffer(data, layout.dtype).reshape(layout.shape, order="F").tobytes()
            numbers.append(data)
        return np.frombuffer(b"".join(numbers), first.dtype).reshape(len(texts), *first.shape)

    def _split(self, text: str) -> tuple[_Layout, bytes]:
        blob = _decompress(text)
        layout = self._layouts.get(len(blob))
        if not (layout and blob.startswith(layout.before) and blob.endswith(layout.after)):
            layout = self._layouts[len(blob)] = _parse_layout(blob)
        return layout, blob[len(layout.before) : -len(layout.after)]


def _decompress(text: str) -> bytes:
    try:
        packed = a2b_base64(text)
        limit = min(_LZ4_LIMIT * len(packed), MAX_UNPACKED_BYTES)
        blob, _, is_whole = lz4.frame.decompress_chunk(
            lz4.frame.create_decompression_context(), packed, limit
        )
    except (ValueError, TypeError, RuntimeError):
        blob, is_whole = b"", False
    if len(blob) >= MAX_UNPACKED_BYTES:
        raise DataError(
            f"A packed column expands past {MAX_UNPACKED_BYTES >> 20} MiB. Record smaller batches."
        )
    if not is_whole:
        raise DataError("A packed column is cut or damaged. Get a fresh copy.")
    return bytes(blob)


def _parse_layout(blob: bytes) -> _Layout:
    try:
        operations = list(islice(pickletools.genops(blob), _MAX_OPERATIONS))
        if operations[-1][0].name != "STOP" or any(
            op.name not in _ARRAY_OPERATIONS for op, _, _ in operations
        ):
            raise _refusal("other Python objects")
        array = _ArraysOnly(io.BytesIO(blob)).load()
        shape = np.frombuffer(array.data, array.type.dtype).reshape(array.shape).shape
        [end] = [
            following or 0
            for (_, value, _), (_, _, following) in zip(operations, operations[1:], strict=False)  # noqa: RUF007
            if isinstance(value, bytes | bytearray) and value == array.data
        ][-1:]
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, pickle.UnpicklingError):
        raise _refusal("no plain array") from None
    return _Layout(blob[: end - len(array.data)], blob[end:], array.type.dtype, shape, array.order == "F")


def _refusal(content: str) -> DataError:
    return DataError(
        f"A packed column holds {content}. Only numpy arrays of numbers are unpacked, because loading any "
        "other pickle can run code. Record again with output_compress_columns=[]."
    )
