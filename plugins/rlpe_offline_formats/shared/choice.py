"""Finds the log within a file: the sheet, table or object that holds it, and the row that is its header."""

from collections.abc import Callable, Collection, Sequence
from difflib import get_close_matches
from typing import Any, Protocol

from rlpe_offline import DataError


class Wanted(Protocol):
    """Counts the names that the run can use: for anything, or for a role such as `state`."""

    def __call__(self, names: Sequence[str], role: str | None = None, /) -> int: ...


Merit = tuple[int, bool, int]

HEADER_WITHIN_ROWS = 100
_BEYOND_DOUBT = 7  # the merit of a full first row that names two columns in use
_SHOWN = 12


def anything(names: Sequence[str], role: str | None = None) -> int:
    """The `wanted` of a caller that needs no particular column."""
    return 0


def add_note(hints: dict[str, Any] | None, note: str) -> None:
    """Add a sentence to the run's summary."""
    if hints is not None:
        hints.setdefault("notes", []).append(note)


def find_header(rows: Sequence[Sequence[str]], wanted: Wanted) -> tuple[Merit, int]:
    """Find the row that names the most columns in use. Returns its merit, higher if better, and its index."""

    def merit(index: int) -> Merit:
        names = rows[index]
        filled = sum(map(bool, names))
        # A first row that is as full as the rows below it is no title.
        leads = index == 0 and filled > 1 and {len(row) for row in rows[1:4] if any(row)} == {filled}
        letters = wanted([name for name in names if len(name) == 1])  # which cells hold too, so count half
        return 2 * wanted(names) - letters + 3 * leads, filled > 1, min(filled, 1) if index else filled

    best = 0 if merit(0)[0] >= _BEYOND_DOUBT else max(range(len(rows)), key=merit)
    return merit(best), best


def choose_part(
    names: Collection[str],
    asked: object,
    option: str,
    merit: Callable[[str], int],
    hints: dict[str, Any] | None = None,
) -> str:
    """Choose the part that `-O option=asked` names, else the only one that can be the log, with a note.

    `merit` counts the columns in use that a part has. A lookup table has one; two make a rival.
    """
    if not names:
        raise DataError("It holds no table. Check what wrote it.")
    if asked is not None:
        return find_part(str(asked), names, option)
    if len(names) == 1:
        return next(iter(names))
    merits = {name: merit(name) for name in names}
    bar = min(2, max(merits.values()))
    rivals = [name for name in names if merits[name] >= bar]
    if len(rivals) > 1:
        raise DataError(f"The log could be {_list_names(rivals, 'or')}. Choose with -O {option}=NAME.")
    others = _list_names([name for name in names if name != rivals[0]], "or")
    add_note(
        hints, f"The {option} {rivals[0]!r} was read, not {others}. Choose another with -O {option}=NAME."
    )
    return rivals[0]


def find_part(asked: str, names: Collection[str], option: str) -> str:
    """Find the part that `-O option=asked` names, in any case."""
    if asked in names:
        return asked
    alike = [name for name in names if name.strip().casefold() == asked.strip().casefold()]
    if len(alike) == 1:
        return alike[0]
    guess = "".join(f" Did you mean {name!r}?" for name in get_close_matches(asked, names, n=1))
    raise DataError(f"-O {option}: there is no {asked!r}.{guess} It has {_list_names(list(names), 'and')}.")


def _list_names(names: Sequence[str], conjunction: str) -> str:
    shown = [repr(name) for name in names[:_SHOWN]]
    if len(names) > _SHOWN:
        shown.append(f"{len(names) - _SHOWN} more")
    return f"{', '.join(shown[:-1])} {conjunction} {shown[-1]}" if shown[1:] else shown[0]
