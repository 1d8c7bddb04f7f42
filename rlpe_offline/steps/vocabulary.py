"""Text as polars' categorical codes, which take a fraction of the room and move faster."""

from collections.abc import Sequence
from threading import Lock
from typing import TypeAlias

import polars as pl


class Vocabulary:
    def __init__(self) -> None:
        self._dtype = pl.Categorical(pl.Categories.random())  # the default ones are shared by the process
        self._lock = Lock()

    def coded(self, text: pl.Series) -> pl.Series:
        with self._lock:  # so that no lower code is still waiting for its text when these are read
            return text.cast(self._dtype)


Vocabularies: TypeAlias = dict[str, Vocabulary]


def vocabularies_for(columns: Sequence[str]) -> Vocabularies:
    """A state and a next state share one."""
    shared = {column.removeprefix("next_"): Vocabulary() for column in columns}
    return {column: shared[column.removeprefix("next_")] for column in columns}


def coded(rows: pl.DataFrame, vocabularies: Vocabularies) -> pl.DataFrame:
    texts = [(column, vocabularies.get(column.name)) for column in rows if column.dtype == pl.String]
    codes = [vocabulary.coded(text) for text, vocabulary in texts if vocabulary]
    return rows.with_columns(codes) if codes else rows


def as_text(frame: pl.DataFrame) -> pl.DataFrame:
    coded = {name: pl.String for name, dtype in frame.schema.items() if isinstance(dtype, pl.Categorical)}
    return frame.cast(coded) if coded else frame  # type: ignore[arg-type]
