"""Lays out sentences, facts and tables for a stream. Nothing given to it is ever read as markup."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Literal, TextIO

import polars as pl
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from rlpe_offline.report import words

_WIDEST_PROSE = 100
_TERM_WIDTH = 9
_GAP = "  "
_NARROWEST_LABEL = 12
_STYLES = {"starved": "yellow", "unseen": "red", "endless": "magenta", "terminal": "dim"}

_WIDEST_LABEL = 200


@dataclass(frozen=True)
class Column:
    """A column of a table, as text.

    Numbers stand to the right, and are never cut. Labels share the room that is left, and lose their
    middle if they must; prose loses its end.
    """

    header: str
    cells: Sequence[str]
    kind: Literal["number", "label", "prose", "word", "status"] = "number"


class Page:
    """Collects lines for a terminal, and gives them as one text."""

    def __init__(self, stream: TextIO) -> None:
        """`stream` gives the width, the colours and the encoding. Nothing is written to it."""
        self._console = Console(file=stream)
        self._lines: list[Text] = []

    def text(self) -> str:
        while self._lines and not self._lines[-1]:
            self._lines.pop()
        with self._console.capture() as capture:
            self._console.print(Text("\n").join(self._lines), soft_wrap=True)
        return capture.get()

    def gap(self) -> None:
        if self._lines and self._lines[-1]:
            self._lines.append(Text())

    def heading(self, text: str) -> None:
        self.gap()
        self.say(text, "bold")

    def say(self, text: str, style: str = "", margin: int = 0) -> None:
        self._lines += [Text.assemble(" " * margin, line) for line in self._wrap(text, style, margin)]

    def legend(self, *sentences: str) -> None:
        """Adds dim sentences under a table, as many whole ones on a line as fit."""
        lines: list[str] = []
        for sentence in filter(None, sentences):
            if lines and len(lines[-1]) + len(sentence) < min(self._console.width, _WIDEST_PROSE):
                sentence = f"{lines.pop()} {sentence}"
            lines.append(sentence)
        for line in lines:
            self.say(line, "dim")

    def verbatim(self, line: str) -> None:
        """Adds a line unbroken, so that it can be copied."""
        self._lines.append(Text(self._escape(line)))

    def fact(self, term: str, *sentences: str, margin: int = _TERM_WIDTH) -> None:
        """`term` in the margin, and beside it each sentence on lines of its own."""
        lead = Text.assemble((self._escape(term), "bold"), " " * max(1, margin - len(term)))
        for line in (line for text in sentences if text for line in self._wrap(text, "", margin)):
            self._lines.append(Text.assemble(lead, line))
            lead = Text(" " * margin)

    def table(self, *columns: Column | None, skips: Container[int] = ()) -> None:
        """Adds a table. `skips` are the rows above which others were left out."""
        shown = [column for column in columns if column]
        texts = [[self._escape(text) for text in (column.header, *column.cells)] for column in shown]
        widths = self._fit_widths([max(map(cell_len, cells)) for cells in texts], shown)
        for own, width, column in zip(texts, widths, shown, strict=True):
            if column.kind == "label":
                own[1:] = words.distinct_labels(own[1:], width)
        for number, row in enumerate(zip(*texts, strict=True)):
            self._lines += [Text("...", "dim")] * (number - 1 in skips)
            cells = map(_cell, row, widths, shown)
            line = Text(_GAP, style="" if number else "dim").join(cells)
            line.rstrip()
            self._lines.append(line)

    def _fit_widths(self, widths: list[int], columns: Sequence[Column]) -> list[int]:
        elastic = [index for index, column in enumerate(columns) if column.kind in ("label", "prose")]
        room = self._console.width - len(_GAP) * (len(widths) - 1)
        room -= sum(width for index, width in enumerate(widths) if index not in elastic)
        elastic.sort(key=lambda index: (columns[index].kind == "prose", widths[index]))
        for done, index in enumerate(elastic):
            waiting = [columns[other].kind for other in elastic[done + 1 :]]
            share = (room - _NARROWEST_LABEL * waiting.count("prose")) // (1 + waiting.count("label"))
            widths[index] = min(widths[index], max(_NARROWEST_LABEL, share))
            room -= widths[index]
        return widths

    def _wrap(self, text: str, style: str, margin: int) -> list[Text]:
        width = max(20, min(self._console.width, _WIDEST_PROSE) - margin)
        lines = list(Text(self._escape(text), style).wrap(self._console, width))
        for line in lines:
            line.rstrip()
        return lines

    def _escape(self, text: str) -> str:
        """Escapes what the stream cannot show. This comes before measuring, so that columns line up."""
        encoding = self._console.encoding
        return words.visible(text).encode(encoding, "backslashreplace").decode(encoding)


def _cell(text: str, width: int, column: Column) -> Text:
    if column.kind == "prose" and cell_len(text) > width:
        text = set_cell_size(text, width - 3) + "..."
    text = words.shortened(text, width)
    padding = " " * (width - cell_len(text))
    style = _STYLES.get(text, "") if column.kind == "status" else ""
    return Text.assemble(padding, text) if column.kind == "number" else Text.assemble((text, style), padding)


def labels(cells: pl.Series, header: str = "") -> Column:
    return Column(header or cells.name, words.distinct_labels(cells, _WIDEST_LABEL), "label")


def counts(cells: pl.Series, header: str = "") -> Column:
    return Column(header or cells.name, [words.count(cell) for cell in cells])


def shares(cells: pl.Series, header: str = "") -> Column:
    return Column(header or cells.name, [words.percent(cell) for cell in cells])


def numbers(cells: pl.Series, header: str = "", within: pl.Series | None = None) -> Column:
    """Numbers, with the digits that errors of the size `within` bear out or that suit the largest."""
    if within is not None:
        texts = [
            words.number(cell, error and -error, error) for cell, error in zip(cells, within, strict=True)
        ]
        return Column(header or cells.name, _align(texts, "."))
    sizes = [abs(cell) for cell in cells.filter(cells.is_finite())]
    places = words.decimals(max(sizes, default=0))
    while places and all(round(size, places - 1) == round(size, places) for size in sizes):
        places -= 1
    return Column(header or cells.name, [words.fixed(cell, places) for cell in cells])


def statuses(cells: pl.Series) -> Column:
    return Column(cells.name, cells.to_list(), "status")


def marks(cells: pl.Series, mark: str) -> Column | None:
    return Column("", [mark * bool(cell) for cell in cells], "word") if cells.any() else None


def estimates(rows: pl.DataFrame, name: str, confidence: float) -> list[Column | None]:
    """The column `name`, and its interval from `low` and `high`. One that is known exactly shows none."""
    cells = rows.select(name, "low", "high").rows()
    spans = [words.interval(low, high) * (low != high) for _, low, high in cells]
    return [
        Column(name.replace("_", " "), _align([words.number(*row) for row in cells], ".")),
        Column(f"{words.level(confidence)} interval", _align(spans, " to ")) if any(spans) else None,
    ]


def _align(texts: list[str], at: str) -> list[str]:
    tails = {text: len(text) - len(text.partition(at)[0]) for text in texts}
    longest = max(tails.values(), default=0)
    return [text + " " * (longest - tails[text]) for text in texts]


def some_of(shown: pl.DataFrame, total: int, noun: str) -> str:
    """Such as '10 of 20 states', or '7 states' if that is all."""
    return f"{shown.height:,} of " * (shown.height < total) + words.count(total, noun)
