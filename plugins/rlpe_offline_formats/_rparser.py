"""The rdata package's parser, with a faster way through character vectors."""

import struct
from typing import Any

from rdata.parser import DEFAULT_ALTREP_MAP, RData, parse_data
from rdata.parser._xdr import ParserXDR

_PORTABLE_STARTS = (b"RDX2\nX\n", b"RDX3\nX\n", b"X\n")
_CHARACTERS = 9  # R's CHARSXP


def parsed(data: bytes, is_workspace: bool) -> RData:
    start = next((start for start in _PORTABLE_STARTS if data.startswith(start)), None)
    if start is None:
        return parse_data(data, extension=".rda" if is_workspace else ".rds")
    parser = _Parser(
        memoryview(data)[len(start) :], expand_altrep=True, altrep_constructor_dict=DEFAULT_ALTREP_MAP
    )
    file = parser.parse_all()
    if parser.file.read(1):
        raise ValueError("there is more after its end")
    return file


class _Parser(ParserXDR):
    def _parse_array_values(self, dtype: Any, length: int) -> Any:
        values = super()._parse_array_values(dtype, length)
        if len(values) != length:
            raise EOFError("it is cut short")
        return values

    def _parse_vector_value(self, reference_list: Any, bytecode_rep_list: Any = None) -> list[Any]:
        """A log repeats its strings, so each different one is parsed once."""
        read, items = self.file.read, []
        known: dict[bytes, Any] = {}
        for _ in range(self.parse_int()):
            entry = read(8)
            if len(entry) == 8 and entry[3] == _CHARACTERS:
                entry += read(max(0, struct.unpack(">4xi", entry)[0]))
                if (item := known.get(entry)) is not None:
                    items.append(item)
                    continue
            self.file.seek(-len(entry), 1)
            items.append(self.parse_R_object(reference_list, bytecode_rep_list))
            if entry[3] == _CHARACTERS:
                known[entry] = items[-1]
        return items
