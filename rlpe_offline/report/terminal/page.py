"""Lays out sentences, facts and tables for a stream. Nothing given to it is ever read as markup."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import TextIO

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from rlpe_offline.report.words import shortened, visible

_WIDEST_PROSE = 100
_TERM_WIDTH = 9
_GAP = "  "
_NARROWEST_LABEL = 12
_STYLES = {"starved": "yellow", "unseen": "red", "endless": "magenta", "terminal": "dim"}


@dataclass(frozen=True)
class Column:
    """Numbers stand to the right, and are never cut. Labels share the room that is left."""

    header: str
    cells: Sequence[str]
    kind: str = "number"  # or "label", "prose" (which loses its end, not its middle), "word" or "status"


class Page:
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
        self._lines += [Text.assemble(" " * margin, line) for line in self._wrapped(text, style, margin)]

    def legend(self, *sentences: str) -> None:
        """As many whole sentences on a line as fit."""
        lines: list[str] = []
        for sentence in filter(None, sentences):
            if lines and len(lines[-1]) + len(sentence) < min(self._console.width, _WIDEST_PROSE):
                sentence = f"{lines.pop()} {sentence}"
            lines.append(sentence)
        for line in lines:
            self.say(line, "dim")

    def verbatim(self, line: str) -> None:
        """Unbroken, so that it can be copied."""
        self._lines.append(Text(self._safe(line)))

    def fact(self, term: str, *sentences: str, margin: int = _TERM_WIDTH) -> None:
        """`term` in the margin, and beside it each sentence on lines of its own."""
        lead = Text.assemble((self._safe(term), "bold"), " " * max(1, margin - len(term)))
        for line in (line for text in sentences if text for line in self._wrapped(text, "", margin)):
            self._lines.append(Text.assemble(lead, line))
            lead = Text(" " * margin)

    def table(self, *columns: Column | None, skips: Container[int] = ()) -> None:
        """`skips` are the rows above which others were left out."""
        shown = [column for column in columns if column]
        texts = [[self._safe(text) for text in (column.header, *column.cells)] for column in shown]
        widths = self._fitted([max(map(cell_len, cells)) for cells in texts], shown)
        for number, row in enumerate(zip(*texts, strict=True)):
            self._lines += [Text("...", "dim")] * (number - 1 in skips)
            cells = map(_cell, row, widths, shown)
            line = Text(_GAP, style="" if number else "dim").join(cells)
            line.rstrip()
            self._lines.append(line)

    def _fitted(self, widths: list[int], columns: Sequence[Column]) -> list[int]:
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

    def _wrapped(self, text: str, style: str, margin: int) -> list[Text]:
        width = max(20, min(self._console.width, _WIDEST_PROSE) - margin)
        lines = list(Text(self._safe(text), style).wrap(self._console, width))
        for line in lines:
            line.rstrip()
        return lines

    def _safe(self, text: str) -> str:
        """Escaped before it is measured, so that columns line up in any encoding."""
        encoding = self._console.encoding
        return visible(text).encode(encoding, "backslashreplace").decode(encoding)


def _cell(text: str, width: int, column: Column) -> Text:
    if column.kind == "prose" and cell_len(text) > width:
        text = set_cell_size(text, width - 3) + "..."
    text = shortened(text, width)
    padding = " " * (width - cell_len(text))
    style = _STYLES.get(text, "") if column.kind == "status" else ""
    return Text.assemble(padding, text) if column.kind == "number" else Text.assemble((text, style), padding)
