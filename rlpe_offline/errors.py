"""The one family of exceptions that the library raises."""

from collections.abc import Callable, Iterable
from difflib import get_close_matches
from typing import ClassVar


class RlpeError(Exception):
    """The base of the library's errors. The message says what is wrong, where, and what to do next.

    A message is written with command-line flags, and with the user's own text in quotes (`{label!r}`).
    """

    exit_code = 1
    # How messages are shown. The package sets it to name keywords, and the CLI sets it back to flags.
    respell: ClassVar[Callable[[str], str]] = str

    def __str__(self) -> str:
        return RlpeError.respell(super().__str__())


class DataError(RlpeError):
    """A log, a store or another file is at fault."""


class UsageError(RlpeError):
    """The options are wrong whatever the data."""

    exit_code = 2


class SolverError(RlpeError):
    """The values could not be certified."""


def nearest(word: str, choices: Iterable[object], cutoff: float = 0.6) -> str | None:
    """The choice that `word` is most likely a misspelling of."""
    by_folded = {str(choice).casefold(): str(choice) for choice in choices}
    matches = get_close_matches(word.casefold(), by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None


def did_you_mean(word: str, choices: Iterable[object]) -> str:
    """A sentence to append to a message, or nothing."""
    match = nearest(word, choices)
    return "" if match is None else f" Did you mean {match!r}?"
