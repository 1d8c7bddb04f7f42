"""Puts the page together: its sections in the order that suits the log, and its data within its size."""

from __future__ import annotations

import base64
import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, partial
from importlib.resources import files
from typing import TYPE_CHECKING

import jinja2
import polars as pl
from markupsafe import Markup, escape

from rlpe_offline.report import words
from rlpe_offline.report.charts import diagram
from rlpe_offline.report.units import Unit, find_unit
from rlpe_offline.report.web import findings, sections
from rlpe_offline.report.web.answers import Answers, find_answers
from rlpe_offline.report.web.drawings import Map, Shades, draw_graphs
from rlpe_offline.report.web.explorer import Explorer
from rlpe_offline.report.web.sections import Section
from rlpe_offline.report.web.tables import STATE_FIELDS, PackedTable, size_of, to_json, within
from rlpe_offline.version import __version__

if TYPE_CHECKING:
    from rlpe_offline.analysis.records import Comparison
    from rlpe_offline.model.result import Evaluation

_LONGEST_SENTENCE = 700
_ROOM_FOR_DATA = 4_000_000  # bytes; the map, the command and the rest take under a million
_MENTIONED_ROWS = 100  # of each table, whose states the page holds before any others


@dataclass(frozen=True)
class Report:
    """What a page is about."""

    result: Evaluation
    comparison: Comparison | None
    by: str | None  # the column or expression of the segments
    command: str | None  # None if no command can say what was passed from Python
    file_names: Mapping[str, str]  # what to show in place of each path


def render_page(report: Report) -> str:
    """The whole page as HTML, with its script and style inside."""
    result, unit = report.result, find_unit(report.result)
    answers = find_answers(result, is_chance=unit.kind == "chance")
    leading, later = _sections(report, answers, unit)
    graphs, grid = draw_graphs(result, unit), Map.of(result, unit)
    tables = [table for section in (*leading, *later) for table in section.tables]
    mentions = [graph.flow.states for graph in graphs] + [
        table.data.head(_MENTIONED_ROWS) for table in tables
    ]
    mentions += [grid.cells.table] if grid else []
    explorer = Explorer.of(
        result, unit, [own[name] for own in mentions for name in STATE_FIELDS if name in own]
    )

    labels = to_json(explorer.held.select("key", "name").rows())
    whole = [
        PackedTable.of(table, explorer.places, None)
        for table in (
            explorer.states(beside_a_map=bool(grid and grid.grid.is_a_place)),
            explorer.ways_out(),
            explorer.ways_in(),
        )
    ]
    others = [PackedTable.of(table, explorer.places) for table in (*tables, explorer.actions()) if table]
    others = within(others, _ROOM_FOR_DATA - size_of(labels) - sum(packed.size for packed in whole))

    script = _asset("page.js")
    return _template().render(
        report=report,
        result=result,
        summary=result.summary,
        unit=unit,
        answers=answers,
        headline=findings.headline(result.summary, unit),
        meaning=findings.meaning(result.summary, unit),
        spread=findings.describe_spread(answers.spread, unit),
        doubts=findings.doubts(result, answers.check),
        extremes=findings.extremes(result, unit),
        leading=leading,
        later=later,
        graphs=graphs,
        grid=grid,
        packed={packed.table.name: packed for packed in (*whole, *others)},
        labels=Markup(labels),
        places=dict(zip(explorer.held["code"], range(explorer.held.height), strict=True)),
        sentence=partial(_sentence, renamed=_renamed(report, explorer)),
        style=Markup(_asset("page.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _sections(report: Report, answers: Answers, unit: Unit) -> tuple[list[Section], list[Section]]:
    """The sections that come before the states and their graph, and those after."""
    result = report.result
    leading: list[Section] = []
    later: list[Section] = []
    if report.comparison:
        leading.append(sections.comparison_section(report.comparison, unit, partial(_side_name, report)))
    if answers.credit:
        leading.append(sections.credit_section(answers.credit, unit))
    if answers.improvement:
        section = sections.improvement_section(answers.improvement, unit)
        (leading if answers.improvement.clear else later).append(section)
    if answers.levers is not None and answers.levers.height:
        later.append(sections.levers_section(result, answers.levers, unit))
    if answers.forecast:
        later.append(sections.forecast_section(answers.forecast, unit))
    if result.model.counts.provenance.is_model:  # nothing was logged, so there is nothing to check or to log
        return leading, later
    checks = sections.checks_section(result, answers.check, dict(answers.skipped).get("check", ""), unit)
    return leading, [*later, checks, sections.plan_section(result)]


def _side_name(report: Report, name: str) -> str:
    """A policy's file, or a segment with its column: 'sex = 1'."""
    if report.by is None:
        return report.file_names.get(name, name)
    return f"({report.by}) = {name}" if re.search("[<=>]", report.by) else f"{report.by} = {name}"


def _renamed(report: Report, explorer: Explorer) -> dict[str, str]:
    """What the analyses' sentences say, and the page says otherwise: paths, and states by their bins."""
    paths = sorted(report.file_names.items(), key=lambda item: -len(item[0]))
    is_binned = bool(report.result.model.counts.encoder.edges)
    states = explorer.held.select(pl.col("state").cast(pl.String), "name").rows() if is_binned else []
    return dict(paths) | {repr(label): words.quoted(name) for label, name in states}


def _sentence(text: str, longest: int = _LONGEST_SENTENCE, *, renamed: Mapping[str, str]) -> Markup:
    """Escapes a sentence, and sets the options and commands that it names as code."""
    for old, new in renamed.items():
        text = text.replace(old, new)
    escaped = str(escape(words.label(text, longest)))
    code = r"(?<!\S)(--[a-z][a-z-]{1,20})|`(rlpe [a-z -]+)`"
    return Markup(re.sub(code, lambda found: f"<code>{found[1] or found[2]}</code>", escaped))


def _asset(name: str) -> str:
    return (files(__package__) / "templates" / name).read_text(encoding="utf-8")


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"words": words, "shapes": diagram, "Shades": Shades, "version": __version__}
    return environment.get_template("page.html")
