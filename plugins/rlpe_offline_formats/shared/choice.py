"""Picks the sheet, table or object that holds the log, and asks where that is not clear."""

from collections.abc import Callable, Collection, Sequence
from difflib import get_close_matches

from rlpe_offline import DataError, UsageError

Wanted = Callable[[Sequence[str]], int]

_SHOWN = 12


def anything(names: Sequence[str]) -> int:
    """The `wanted` of a caller that needs no particular column."""
    return 0


def choose_part(names: Collection[str], asked: object, option: str, merit: Callable[[str], int]) -> str:
    """The part that `-O option=asked` names, else the only one that can be the log.

    `merit` counts the columns in use that a part has. A lookup table has one; two make a rival.
    """
    if not names:
        raise DataError("It holds no table. Check what wrote it.")
    if asked is not None:
        return _named(str(asked), names, option)
    if len(names) == 1:
        return next(iter(names))
    merits = {name: merit(name) for name in names}
    bar = min(2, max(merits.values()))
    rivals = [name for name in names if merits[name] >= bar]
    if len(rivals) > 1:
        raise DataError(f"The log could be {_listed(rivals, 'or')}. Choose with -O {option}=NAME.")
    return rivals[0]


def refuse_both(table: str | None, query: str | None) -> None:
    if table is not None and query is not None:
        raise UsageError("Give -O table or -O query, not both.")


def _named(asked: str, names: Collection[str], option: str) -> str:
    if asked in names:
        return asked
    alike = [name for name in names if name.strip().casefold() == asked.strip().casefold()]
    if len(alike) == 1:
        return alike[0]
    guess = "".join(f" Did you mean {name!r}?" for name in get_close_matches(asked, names, n=1))
    raise DataError(f"-O {option}: there is no {asked!r}.{guess} It has {_listed(list(names), 'and')}.")


def _listed(names: Sequence[str], conjunction: str) -> str:
    shown = [repr(name) for name in names[:_SHOWN]]
    if len(names) > _SHOWN:
        shown.append(f"{len(names) - _SHOWN} more")
    return f"{', '.join(shown[:-1])} {conjunction} {shown[-1]}" if shown[1:] else shown[0]
