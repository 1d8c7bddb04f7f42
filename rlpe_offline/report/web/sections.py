"""The page's sections: for each question, its answer in a sentence and the tables behind that."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import polars as pl

from rlpe_offline.analysis.what_if import ALL_ELSE
from rlpe_offline.findings import of_kind
from rlpe_offline.report import words
from rlpe_offline.report.units import Unit
from rlpe_offline.report.web import tables
from rlpe_offline.report.web.answers import PERIODS
from rlpe_offline.report.web.findings import state_name
from rlpe_offline.report.web.tables import MOST_ROWS, Column, Plot, Row, Table
from rlpe_offline.report.words import count, percent, quoted

if TYPE_CHECKING:
    from rlpe_offline.analysis.records import Check, Comparison, Credit, Forecast, Improvement
    from rlpe_offline.model.result import Evaluation

_MOST_LEVERS = 20
_LEAST_LISTED = 0.01  # episodes that a forecast expects in a state
_PERIOD_NAMES = {"m": "minute", "h": "hour", "d": "day", "w": "week", "mo": "month", "y": "year"}
_UNCORRECTED = "These are the model's figures, before the correction."


@dataclass(frozen=True)
class Section:
    """A question and its answer. `table` is in view, and the reader unfolds the others."""

    name: str  # its id
    link: str  # in the navigation
    title: str
    lead: str
    notes: Sequence[str] = ()
    table: Table | None = None
    folded: Sequence[Table] = ()

    @property
    def tables(self) -> list[Table]:
        return [table for table in (self.table, *self.folded) if table and table.data.height]


def _estimate_table(
    name: str, title: str, data: pl.DataFrame, unit: Unit, confidence: float, *, key: Sequence[str] = ()
) -> Table:
    """Rows with a `name`, a `start_value` and its interval, and the size of the log behind each."""
    size = "steps" if data["episodes"].has_nulls() else "episodes"
    columns = [
        tables.labels("Of", "name"),
        *tables.estimates("Start value", "start_value", unit, data, confidence),
        tables.counts("Steps" if size == "steps" else f"{unit.episode.capitalize()}s", size),
    ]
    return Table(name, title, data, columns, key, Plot("start_value", "dot", unit), first=12)


def _clear_tag(row: Row) -> str:
    return "clear" * bool(row["clear"])


def _points(unit: Unit) -> str:
    return "The figures are in percentage points." * (unit.kind == "chance")


def comparison_section(compared: Comparison, unit: Unit, call: Callable[[str], str]) -> Section:
    """`call` gives what the page calls a side, such as 'sex = 1'."""
    confidence = compared.result.options.confidence
    sides = pl.selectors.by_name("name", "baseline", require_all=False)
    renamed = sides.replace_strict({name: call(name) for name in compared.sides["name"]})
    ranked = compared.sides.sort(-pl.col("start_value").fill_nan(None), nulls_last=True, maintain_order=True)
    differences = compared.differences.with_columns(renamed)
    by_state = compared.state_differences.head(MOST_ROWS).with_columns(renamed)
    clear = "A difference is clear if its interval leaves out 0." * bool(differences["low"].count())
    lead, *_ = compared.findings
    others = [
        found for found in compared.findings if found.kind not in ("start_difference", "state_differences")
    ]
    return Section(
        "comparison",
        "Comparison",
        f"The {compared.compared} compared",
        _best_side(compared, unit, call) if differences["difference"].count() else lead,
        others,
        _estimate_table("sides", "", ranked.with_columns(renamed), unit, confidence),
        [
            Table(
                "differences",
                "The differences between them",
                differences,
                [
                    tables.labels("This", "name"),
                    tables.labels("Less this", "baseline"),
                    *tables.estimates("Difference", "difference", unit, differences, confidence),
                ],
                [clear, _points(unit)],
                Plot("difference", "dot", unit),
                _clear_tag,
            ),
            Table(
                "state-differences",
                "Where they differ, state by state",
                by_state,
                [
                    tables.states(),
                    tables.labels("Under", "name"),
                    *tables.estimates("Difference", "difference", unit, by_state, confidence),
                ],
                [
                    f"Each value less that under {quoted(call(compared.baseline))}.",
                    clear,
                    f"Between equals, about {percent(1 - confidence)} would be." * bool(clear),
                    _points(unit),
                ],
                Plot("difference", "dot", unit),
                _clear_tag,
                total=compared.state_differences.height,
            ),
        ],
    )


def _best_side(compared: Comparison, unit: Unit, call: Callable[[str], str]) -> str:
    best, result = compared.best, compared.results[compared.best or ""]
    assert best is not None
    if not result.summary["start_supported"]:
        return "The log cannot tell the start value of any of them."
    figure = unit.spoken(result.start_value, result.start_low, result.start_high)
    is_first = pl.col("name") == best
    rivals = compared.differences.filter(is_first | (pl.col("baseline") == best)).select(
        rival=pl.when(is_first).then("baseline").otherwise("name"),
        beaten=pl.when(is_first).then(pl.col("low") > 0).otherwise(pl.col("high") < 0).fill_null(False),
    )
    guessed = any(not side.summary["start_supported"] for side in compared.results.values())
    said = f"{quoted(call(best))} has the highest start value{' that the log can tell' * guessed}, {figure}"
    close = [quoted(call(name)) for name in rivals.filter(~pl.col("beaten"))["rival"]]
    if not compared.differences["low"].count():
        return f"{said}."
    if close:
        return f"{said}, but is not clearly ahead of {words.listed(close[:3], len(close))}."
    return f"{said}, and is clearly ahead of {'the other' if rivals.height == 1 else 'every other'}."


def credit_section(credit: Credit, unit: Unit) -> Section:
    result, data = credit.result, credit.credits
    state, share = data.select("state", "share").row(0)
    what = "conversions" if unit.name == "convert" else "that were earned"
    whole = f"the {words.number(credit.total)} {what}" if result.options.start is None else "the start value"
    columns = [
        tables.states(),
        tables.shares("Share", "share"),
        tables.amounts(
            "Conversions" if unit.name == "convert" else "Earned", "earned", Unit(), data["earned"]
        ),
        tables.shares("Lost without it", "removal_effect"),
    ]
    key = [
        f"Lost without it: the part of the start value that would go if {unit.episode}s stopped there and "
        "found no other way. The shares are these losses, scaled to sum to 100%.",
        _UNCORRECTED * result.corrected.applied,
    ]
    lead = f"Of {whole}, {state_name(result, state)} gets the most credit: {percent(share)}."
    table = Table("credits", "", data, columns, key, Plot("share", "bar"), first=12)
    return Section("credit", "Credit", "Where the credit goes", lead, table=table)


def improvement_section(found: Improvement, unit: Unit) -> Section:
    lead, changes = found.findings[0].text, found.changes
    if changes.height:
        span = unit.interval(found.gain_low, found.gain_high)
        gain = found.gain if span else float(f"{found.gain:.2g}"), found.gain_low, found.gain_high
        verb = "would raise" if found.clear else "may change"
        lead = "The log shows no clear gain. " * (found.clear is False)
        lead += f"Changing the action in {count(changes.height, 'state')} {verb} the start value by "
        lead += unit.change(*gain) + (f" ({span})." if span else ". No interval says how sure that is.")
    columns = [
        tables.states(),
        tables.labels("Take", "action"),
        tables.labels("Instead of", "instead_of"),
        Column(
            "How often",
            "probability",
            lambda row: f"{percent(row['logged'])} → {percent(row['probability'])}",
        ),
        tables.counts("Steps", "n"),
        tables.amounts("Gain", "worth", unit, changes["worth"]),
    ]
    policy = Table(
        "policy",
        "The new policy, as --policy reads it",
        found.policy[: found.policy.height * bool(changes.height)],
        [tables.states(), tables.labels("Action", "action"), tables.shares("Chance", "probability")],
        ["All other states stay as logged."],
    )
    notes = [note for note in found.findings if note.kind not in ("gain", "changes")]
    key = [
        "How often: the action's chance as logged, and after the change. Steps: how many show it.",
        _points(unit),
    ]
    table = Table(
        "changes", "The changes that look best", changes, columns, key, Plot("worth", "bar"), first=6
    )
    shown, folded = (table, [policy]) if found.clear else (None, [table, policy])
    return Section("improve", "Improve", "What to do differently", lead, notes, shown, folded)


def levers_section(result: Evaluation, levers: pl.DataFrame, unit: Unit) -> Section:
    state, target, _, gain = levers.row(0)
    move = "ending" if target is None else f"moving on to {state_name(result, target)}"
    move = "staying" if target == state else move
    whose = "the model's" if result.corrected.applied else "the"
    lead = (
        f"If in {state_name(result, state)} {move} were a tenth more likely, {whose} start value would "
        f"rise by about {unit.change(float(f'{gain:.2g}'))}."
    )
    columns = [
        tables.states("From"),
        Column("To", "next_state", lambda row: "The end" * (row["next_state"] is None), "state"),
        tables.shares("Chance now", "probability"),
        tables.amounts("Gain", "gain", unit, levers["gain"]),
    ]
    key = [
        f"These are the best {_MOST_LEVERS}." * (levers.height > _MOST_LEVERS),
        "Gain: what the start value would gain if that move's chance rose by a tenth of itself, or to 100%.",
        ALL_ELSE,
        "Gains are in percentage points." * (unit.kind == "chance"),
        _UNCORRECTED * result.corrected.applied,
    ]
    table = Table("best-levers", "", levers.head(_MOST_LEVERS), columns, key, Plot("gain", "bar"), first=5)
    return Section("levers", "Levers", "Which moves matter most", lead, table=table)


def forecast_section(found: Forecast, unit: Unit) -> Section:
    def after(step: int) -> str:
        if found.every is None:
            return count(step, "step")
        symbol = found.every.lstrip("0123456789")
        return count(step * int(found.every.removesuffix(symbol)), _PERIOD_NAMES[symbol])

    confidence, stride = found.result.options.confidence, found.steps // PERIODS
    still_open = found.states.group_by("step").agg(open=pl.col("expected").filter(~pl.col("ended")).sum())
    data = (
        found.rewards.select("step", "total", low="total_low", high="total_high")
        .join(still_open, on="step", maintain_order="left")
        .gather_every(stride, offset=stride)
    )
    who = f"the {count(found.episodes, f'open {unit.episode}')}"
    total = words.with_interval(found.total, found.low, found.high)
    discounted = ", discounted to now" * found.result.options.is_discounted
    if unit.kind == "chance":
        lead = f"Of {who}, {total} are expected to {unit.name} within {after(found.steps)}."
    else:
        name = unit.name.removeprefix("discounted ")
        earned = (
            f"add {total} {name}" if unit.kind == "length" else f"earn {total}" + f" in {name}" * bool(name)
        )
        lead = f"In the next {after(found.steps)}, {who} can expect to {earned} in all{discounted}."
    columns = [
        Column("Within", "step", lambda row: after(row["step"]), "text"),
        *tables.estimates("Expected in all", "total", Unit(), data, confidence),
        tables.counts("Still open", "open"),
    ]
    last = (
        found.states.filter(pl.col("expected") >= _LEAST_LISTED, step=found.steps)
        .drop_nulls("state")
        .sort("expected", descending=True)
    )
    places = Table(
        "forecast-states",
        f"Where they will be after {after(found.steps)}",
        last,
        [tables.states(), *tables.estimates("Expected", "expected", Unit(), last, confidence)],
        [
            f"Not listed: states that expect under {_LEAST_LISTED}, and those that end without a terminal "
            "state or have no logged next state."
        ],
        Plot("expected", "bar"),
    )
    table = Table("forecast-totals", "", data, columns, plot=Plot("total", "bar"))
    title = f"What the open {unit.episode}s will bring"
    return Section("forecast", "Forecast", title, lead, found.findings[1:], table, [places])


def checks_section(result: Evaluation, check: Check | None, why_unchecked: str, unit: Unit) -> Section:
    """The verdict and the correction, with each check's table folded under them."""
    title, notes = "Should the values be believed?", [_correction(result, unit)]
    if check is None:
        return Section("checks", "Checks", title, f"The checks could not be made. {why_unchecked}", notes)
    confidence, returns = result.options.confidence, check.monte_carlo
    figures = (
        {"value_model": "Model alone", "value": "Corrected"}
        if result.corrected.applied
        else {"value": "Value"}
    )
    figures |= {"monte_carlo": "Earned", "gap": "Gap"}
    monte_carlo = Table(
        "monte-carlo",
        "The values against what really followed",
        returns,
        [
            tables.states(),
            *(tables.amounts(name, field, unit, returns["value"]) for field, name in figures.items()),
            tables.counts(f"{unit.episode.capitalize()}s", "episodes"),
        ],
        [
            f"Earned: the average of what {unit.episode}s went on to earn after each visit to the state.",
            "What a cut or open one would still have earned is estimated, so this is no plain average."
            * bool(returns["cut"].sum()),
            "The gap is that less the value. A clear gap is more than chance explains.",
            "All are for the logged policy." * (result.options.policy is not None),
        ],
        tag=lambda row: "clear gap" * row["clear"],
    )
    parts = pl.Series(
        "name", [f"{percent(share)} of the log" for share in check.learning_curve["share"]], pl.String
    )
    key = [
        "The start value from ever larger parts of the log. If it still moves, more data may move it further."
    ]
    curve = check.learning_curve.with_columns(parts)
    settling = _estimate_table("learning-curve", "Has the answer settled?", curve, unit, confidence, key=key)
    notes += of_kind(check.findings, "remedy")
    return Section("checks", "Checks", title, check.findings[0], notes, folded=[monte_carlo, settling])


def _correction(result: Evaluation, unit: Unit) -> str:
    found = result.summary.get("correction")
    if not found or found["status"] != "applied":
        return words.correction(result.summary)
    mean, largest = (unit.change(float(f"{found[name]:.2g}")) for name in ("mean_gap", "largest_gap"))
    where = found["largest_gap_state"]
    most = "" if where is None else f", and by {largest} in {state_name(result, where)}"
    moved = f"moved its values by {mean} on average{most}"
    return f"The model alone was off. What {unit.episode}s really earned {moved}."


def plan_section(result: Evaluation) -> Section:
    """What is short of steps or, if nothing is, where more would narrow the interval most."""
    summary, options = result.summary, result.options
    lacking = result.coverage.filter(pl.col("needed") > 0)
    noun = "state–action pair" if summary["actions"] else "state"
    lead = f"No {noun} is short of steps."
    if lacking.height:
        are, each = ("is", "it") if lacking.height == 1 else ("are", "each")
        goal = "meet --target-width" if options.target_width else f"bring {each} to {options.min_count:,}"
        more = count(int(lacking["needed"].sum()), "more step")
        lead = f"{count(lacking.height, noun)} {are} short of steps. In all, {more} would {goal}."
    data = lacking if lacking.height else result.coverage.filter(pl.col("variance_share") > 0)
    has_doubt = bool((data["variance_share"] > 0).any())
    columns = [
        tables.states(),
        tables.labels("Action", "action") if summary["actions"] else None,
        tables.counts("Steps", "n"),
        tables.counts("More needed", "needed") if lacking.height else None,
        tables.shares("Traffic", "traffic"),
        tables.shares("Doubt", "variance_share") if has_doubt else None,
    ]
    key = [
        f"Traffic: its share of {words.steps_meant(summary)}.",
        "Doubt: its share of the variance of the model's start value." * has_doubt,
    ]
    fields = ["state", *["action"] * bool(summary["actions"]), "n", "needed", "traffic", "variance_share"]
    title = "" if lacking.height else "Where more steps would narrow the interval most"
    table = Table("logging-plan", title, data.select(fields), columns, key, first=5)
    shown, folded = (table, []) if lacking.height else (None, [table])
    return Section("plan", "Log next", "What to log next", lead, [words.target(summary)], shown, folded)
