"""Parses SQL into polars expressions, and rewrites those where polars' dialect falls short."""

import io
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeAlias

import polars as pl

Node: TypeAlias = dict[str, Any]  # a part of an expression, as polars writes it in JSON

_ALIAS = r'(?is)(.+\S)\s+AS\s+(?:"([^"]+)"|(\w+))\s*'
_TIME_LITERAL = (
    r"(?i)(\b(?:date|timestamp|time)\s*)?'(\d{4}-\d\d-\d\d(?:[ T]\d\d?:[\d:.]+)?|\d\d?:\d\d[\d:.]*)'"
)
_DATE_PERIODS = {"year": "1y", "quarter": "1q", "month": "1mo", "week": "1w", "day": "1d"}
_PERIODS = _DATE_PERIODS | {"hour": "1h", "minute": "1m", "second": "1s"}
_DATE_TRUNC = rf"(?i)\bdate_trunc\s*\(\s*'({'|'.join(_PERIODS)})s?'\s*,"
_TESTS_FOR_BLANKS = ("Coalesce", "FillNull", {"Boolean": "IsNull"}, {"Boolean": "IsNotNull"})


def split_alias(text: str) -> tuple[str, str | None]:
    """Splits `expression AS name`. The name is None where there is none."""
    match = re.fullmatch(_ALIAS, text)
    return (match[1], match[2] or match[3]) if match else (text, None)


def parse_sql(text: str) -> Iterator[pl.Expr]:
    """Yields the expression as written, and then with its quoted dates as times if it has any."""
    yield _parse(text)
    if (timed := re.sub(_TIME_LITERAL, _as_timestamp, text)) != text:
        with suppress(pl.exceptions.PolarsError):
            yield _parse(timed)


def _as_timestamp(match: re.Match[str]) -> str:
    if match[1]:
        return match[0]
    day, _, clock = (
        match[2].replace("T", " ").partition(" ") if "-" in match[2] else ("1970-01-01", "", match[2])
    )
    hour, minute, second = [*(clock or "0:00").split(":"), "00"][:3]
    return f"TIMESTAMP '{day} {hour:0>2}:{minute}:{second}'"


def _parse(text: str) -> pl.Expr:
    # polars parses date_trunc only beside a typed table, so a marked coalesce holds its place.
    marked = re.sub(_DATE_TRUNC, lambda match: f"coalesce('date_trunc {match[1].lower()}',", text)
    value = pl.sql_expr(f"({marked})")  # the brackets keep a second word from passing as a name
    return value if marked == text else _rewrite(value, _truncate_time)


def _truncate_time(node: Node) -> Node:
    match node:
        case {"Function": {"input": [{"Literal": {"Scalar": {"String": str(mark)}}}, time]}}:
            if mark.startswith("date_trunc "):
                period = mark.removeprefix("date_trunc ")
                start = _expression(time).dt.truncate(_PERIODS[period])
                return _node(start.dt.date() if period in _DATE_PERIODS else start)
    return node


def count_blanks_as_zero(value: pl.Expr, schema: pl.Schema) -> pl.Expr:
    """Makes each blank term of a sum or difference of numbers count as 0.

    A window that has no value, such as `lead(x)` on a last row, is no blank term, and a blank time is
    not the year 1970. What stands within `coalesce` or `IS NULL` is left alone too, since the user has said
    there what a blank means.
    """

    def filled(term: pl.Expr) -> pl.Expr:
        is_number = pl.LazyFrame(schema=schema).select(term).collect_schema().dtypes()[0].is_numeric()
        return term.fill_null(0) if is_number and term.meta.is_row_separable(schema=schema) else term

    def has_time(term: pl.Expr) -> bool:
        return any(schema[name].is_temporal() for name in term.meta.root_names())

    def fill_terms(node: Node) -> Node:
        match node:
            case {"BinaryExpr": {"op": "Plus" | "Minus"} as operation}:
                terms = {side: _expression(operation[side]) for side in ("left", "right")}
                if not all(map(has_time, terms.values())):
                    return {"BinaryExpr": operation | {side: _node(filled(t)) for side, t in terms.items()}}
        return node

    total = _rewrite(value, fill_terms, skip=lambda node: node.get("function") in _TESTS_FOR_BLANKS)
    return pl.when((total != 0) | value.is_not_null()).then(total)  # blanks alone are still a blank


def _rewrite(
    value: pl.Expr, change: Callable[[Node], Node], skip: Callable[[Node], bool] = lambda node: False
) -> pl.Expr:
    """Applies `change` to each part of an expression, from the inside out."""

    def visit(part: Any) -> Any:
        if isinstance(part, list):
            return [visit(item) for item in part]
        if isinstance(part, dict) and not skip(part):
            return change({key: visit(item) for key, item in part.items()})
        return part

    return _expression(visit(_node(value)))


def _node(value: pl.Expr) -> Node:
    return dict(json.loads(value.meta.serialize(format="json")))


def _expression(node: Node) -> pl.Expr:
    return pl.Expr.deserialize(io.StringIO(json.dumps(node)), format="json")
