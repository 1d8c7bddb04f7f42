"""What was read, how it was understood, and what became of each row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rlpe_offline.report.words import count, label, listed, number, shortened

if TYPE_CHECKING:  # a CSV's row account is spared the time to import rich
    from rlpe_offline.report.terminal.page import Page

_FATES = {
    "used": "used",
    "filtered": "left out by --where",
    "repeated": "dropped as repeats",
    "after_terminal": "after an ending",
    "gap": "in a gap",
    "open": "last rows of open episodes",
    "weightless": "of weight 0",
    "skipped": "bad and skipped",
}
_ENDINGS = {"at_terminal": "reached a terminal state", "ended": "ended", "cut": "cut short or still open"}
_MOST_LISTED = 4
_LONGEST_SENTENCE = 300


def draw_account(page: Page, summary: Mapping[str, Any]) -> None:
    draw_size(page, summary)
    page.fact("Columns", mapping_in_words(summary.get("mapping", {})))
    draw_understanding(page, summary)


def draw_size(page: Page, summary: Mapping[str, Any]) -> None:
    size = count(summary["steps"], "step")
    size += "" if summary["episodes"] is None else f" in {count(summary['episodes'], 'episode')}"
    size += f", {count(summary['states'], 'state')}"
    size += f", {count(summary['actions'], 'action')}" if summary["actions"] else ""
    page.fact("Read", f"{sources_in_words(summary.get('sources', ()))}: {size}")


def draw_understanding(page: Page, summary: Mapping[str, Any]) -> None:
    page.fact("Rows", *rows_in_words(summary))
    page.fact("Episodes", _parts(summary.get("endings") or {}, _ENDINGS))
    page.fact("Bins", *_bins(summary.get("edges", {})))
    draw_assumptions(page, summary)


def draw_assumptions(page: Page, summary: Mapping[str, Any]) -> None:
    page.fact("Assumed", *(shortened(text, _LONGEST_SENTENCE) for text in summary.get("assumptions", ())))


def sources_in_words(sources: Sequence[str]) -> str:
    shown = sources if len(sources) <= 2 else sources[:1]
    return listed([label(source, 60) for source in shown], len(sources))


def mapping_in_words(mapping: Mapping[str, Sequence[str]]) -> str:
    def role(name: str, columns: Sequence[str]) -> str:
        if name == "wide":
            return f"wide={label(columns[0])}:{label(columns[-1])}"
        shown = "+".join(label(column) for column in columns[:_MOST_LISTED])
        more = f"+{len(columns) - _MOST_LISTED:,} more" if len(columns) > _MOST_LISTED else ""
        return name if list(columns) == [name] else f"{name}={shown}{more}"

    return ", ".join(role(name, columns) for name, columns in mapping.items())


def _parts(tally: Mapping[str, float], words: Mapping[str, str]) -> str:
    return ", ".join(f"{count(tally[name])} {text}" for name, text in words.items() if tally.get(name))


def rows_in_words(summary: Mapping[str, Any]) -> list[str]:
    if not (rows := summary.get("rows")):
        return []
    fates = ", all used" if rows["used"] == rows["read"] else f": {_parts(rows, _FATES)}"
    remarks = _parts(rows, {"tied": "tied in order", "empty_rewards": "with no reward (taken as 0)"})
    causes = summary.get("skipped_by_cause", {})
    worst = [f"{label(cause, 60)} ({count(n)})" for cause, n in list(causes.items())[:3]]
    lines = [f"{count(rows['read'])} read{fates}" + (f"; {remarks}" if remarks else "")]
    if causes:
        lines.append(f"Skipped: {listed(worst, len(causes))}")
    if summary.get("first_row_reward"):
        mean = number(summary["first_row_reward"])
        lines.append(f"An episode's first row brings {mean} on average, which no value includes.")
    return lines


def _bins(edges: Mapping[str, Sequence[float]]) -> list[str]:
    def part(name: str, cuts: Sequence[float]) -> str:
        texts = [f"{cut:.4g}" for cut in cuts]
        texts = texts if len(set(texts)) == len(texts) else [f"{cut:.15g}" for cut in cuts]
        shown = texts if len(texts) <= 9 else [*texts[:4], "...", *texts[-2:]]
        return f"{label(name)}: {count(len(cuts) + 1, 'bin')}" + f", cut at {', '.join(shown)}" * bool(cuts)

    lines = [part(name, cuts) for name, cuts in list(edges.items())[:_MOST_LISTED]]
    rest = len(edges) - _MOST_LISTED
    return lines + [f"and {count(rest, 'more part')}; --json has every edge"] * (rest > 0)
