"""Fills in the page: its sentences, charts and table of states."""

from __future__ import annotations

import base64
import hashlib
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import altair as alt
import jinja2
import polars as pl
import vl_convert
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup, escape

from rlpe_offline.report import words
from rlpe_offline.report.charts.grid import find_grid
from rlpe_offline.report.charts.map import map_chart
from rlpe_offline.report.plots import Plots
from rlpe_offline.report.states import busiest, plain_values, with_readable_states
from rlpe_offline.report.web import findings
from rlpe_offline.version import __version__

if TYPE_CHECKING:
    from rlpe_offline.analysis.records import Check, Comparison
    from rlpe_offline.model.result import Evaluation


_LISTED = 8  # rows of a small table
_LONGEST_SENTENCE = 700

MOST_ROWS, MOST_BYTES, LONGEST_LABEL = 10_000, 1_800_000, 200


@dataclass(frozen=True)
class Report:
    """What a page shows."""

    result: Evaluation
    check: Check | None
    why_unchecked: str
    comparison: Comparison | None
    command: str | None  # None if no command can say what was passed from Python


@dataclass(frozen=True)
class _Figure:
    title: str
    key: str  # how to read the chart
    spec: Mapping[str, Any]  # Vega-Lite


def render_page(report: Report) -> str:
    """The whole page as HTML, with its scripts and styles inside."""
    result, summary = report.result, report.result.summary
    scripts = [_vega(), _asset("page.js")]
    lacking = result.coverage.filter(pl.col("needed") > 0)
    upcoming = lacking if lacking.height else result.coverage.filter(pl.col("variance_share") > 0)
    return _template().render(
        **vars(report),
        summary=summary,
        options=result.options,
        headline=findings.headline(summary),
        meaning=findings.meaning(result),
        doubts=findings.doubts(result, report.check),
        figures={name: _figure(chart) for name, chart in _charts(report).items()},
        lacking=lacking.height,
        to_log=_first_rows(result, upcoming),
        by_state=_first_rows(result, report.comparison.state_differences) if report.comparison else [],
        states=_state_rows(result),
        style=Markup(_asset("page.css")),
        scripts=[*map(Markup, scripts)],
        script_hashes=[base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in scripts],
        version=__version__,
    )


def _charts(report: Report) -> dict[str, alt.LayerChart]:
    """The charts that have something to show, by name."""
    result, check, compared = report.result, report.check, report.comparison
    plots, summary = Plots(result), result.summary
    charts = {"graph": plots.graph()}
    if summary["ok"] + summary["starved"] + summary["endless"]:
        charts |= {"values": plots.values(), "coverage": plots.coverage()}
    if grid := find_grid(result):
        charts["map"] = map_chart(result, grid)
    if check and check.monte_carlo.height:
        charts["monte_carlo"] = plots.monte_carlo(check)
    if check and check.learning_curve.height:
        charts["learning_curve"] = plots.learning_curve(check)
    if compared and compared.differences["difference"].count():
        charts |= {"comparison": plots.comparison(compared), "differences": plots.differences(compared)}
    return charts


def _figure(chart: alt.LayerChart) -> _Figure:
    """Takes a chart's title and key out as the page's own text, which can wrap to any width."""
    spec = chart.to_dict(validate=False)
    title = spec.pop("title")
    spec.pop("usermeta", None)  # where a theme of the user's would put its own options for the page
    return _Figure(title["text"], " ".join(title["subtitle"]), spec)


def _first_rows(result: Evaluation, table: pl.DataFrame) -> list[SimpleNamespace]:
    """A table's first rows as objects. On a dict, a template would take `row.clear` for the method."""
    rows = with_readable_states(result, table.head(_LISTED))
    return [SimpleNamespace(**row) for row in rows.iter_rows(named=True)]


def _sentence(text: str) -> Markup:
    """Escapes a sentence, and sets the options that it names as code."""
    escaped = str(escape(words.label(text, _LONGEST_SENTENCE)))
    return Markup(re.sub(r"(?<!\S)--[a-z][a-z-]{1,20}", r"<code>\g<0></code>", escaped))


def _asset(name: str) -> str:
    return (files(__package__) / "templates" / name).read_text(encoding="utf-8")


@cache
def _vega() -> str:
    """Vega, Vega-Lite and Vega-Embed as one script. Making it takes seconds."""
    return vl_convert.javascript_bundle()  # type: ignore[call-arg]  # its stub lacks the default


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {
        "separators": (",", ":"),
        "allow_nan": False,
        "ensure_ascii": False,
    }
    environment.filters["sentence"] = _sentence
    environment.globals["words"] = words
    return environment.get_template("page.html")


def _state_rows(result: Evaluation) -> list[list[Any]]:
    """The table of states: as many of the most visited as a small page can hold.

    Each row is its cells' texts, then the numbers that the columns of figures are sorted by.
    """
    rows, size = [], 0
    for state in with_readable_states(result, busiest(plain_values(result), MOST_ROWS)).iter_rows(named=True):
        value, low, high = state["value"], state["low"], state["high"]
        texts = [
            words.label(state["state"], LONGEST_LABEL),
            words.number(value, low, high),
            words.interval(low, high) * (low != high),
            words.count(state["n"]),
            state["status"],
            words.percent(state["exposure"]),
            f"{state['visits']:,.0f}" if state["visits"] >= 100 else f"{state['visits']:.3g}",
        ]
        width = None if low is None else high - low
        keys = [None, value, width, state["n"], None, state["exposure"], state["visits"]]
        row = [texts, [*map(_sort_key, keys)]]
        if (size := size + len(htmlsafe_json_dumps(row))) > MOST_BYTES:
            break
        rows.append(row)
    return rows


def _sort_key(number: float | None) -> float | None:
    """JSON has no infinity, so the largest floats stand in."""
    if number is None or math.isnan(number):
        return None
    return math.copysign(1e308, number) if math.isinf(number) else float(f"{number:.9g}")
