"""OpenTelemetry traces in OTLP's JSON encoding, read by the GenAI semantic conventions.

Spans come in any order, so what is needed of them is held until the file ends.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any

import polars as pl

from rlpe_offline import DataError
from rlpe_offline_formats.agents import REPLY, Record, json_opens_with, read_documents, to_table, with_states
from rlpe_offline_formats.shared.choice import add_note
from rlpe_offline_formats.shared.files import ensure_utf8
from rlpe_offline_formats.shared.records import FAULT

name = "otlp"
extensions = (".json", ".jsonl", ".ndjson")
description = "Agents' traces: OpenTelemetry's JSON with the GenAI conventions"

_MODEL_CALLS = ("chat", "text_completion", "generate_content")
_AGENT_CALLS = ("invoke_agent", "invoke_workflow")
_TOKENS = ("input_tokens", "output_tokens")
_LONGEST_TEXT = 200  # longer attributes are prompts and results
_ERROR_CODES = (2, "STATUS_CODE_ERROR")


@dataclass(frozen=True, slots=True)
class _Span:
    name: str
    operation: str | None
    start: int
    end: int
    is_root: bool
    failed: bool
    attributes: Record
    resource: Record
    scores: list[tuple[str, float]]


def recognises(source: str) -> bool:
    return json_opens_with(source, rb'^[\[\s]*\{\s*"resource(Spans|_spans)"')


def scan(
    source: str, *, scratch: Path, hints: dict[str, Any] | None = None, encoding: str | None = None
) -> pl.LazyFrame:
    traces, faults = defaultdict[str, dict[str, _Span]](dict), []
    for document in read_documents(ensure_utf8(source, encoding, scratch)):
        for batch in document if isinstance(document, list) else [document]:
            if FAULT in batch:
                faults.append(batch)
            for span, resource in _find_spans(batch):  # a batch that was sent twice counts once
                traces[span["traceId"]][span["spanId"]] = _read_span(span, resource)
    runs = {trace: spans for trace, spans in traces.items() if any(span.operation for span in spans.values())}
    if not runs:
        raise DataError(
            "No span has gen_ai.operation.name. Export traces in OTLP's JSON encoding, with camelCase keys "
            "and the GenAI conventions."
        )
    if others := len(traces) - len(runs):
        add_note(hints, f"Traces without a GenAI span were left out: {others:,}.")
    records = (_to_run(trace, list(spans.values())) for trace, spans in runs.items())
    return to_table(chain(records, faults), scratch, hints)


def _find_spans(batch: Record) -> Iterator[tuple[Record, Record]]:
    """Each span, with the attributes of the resource that made it."""
    for group in batch.get("resourceSpans") or ():
        resource = _attributes(group.get("resource") or {})
        for scope in group.get("scopeSpans") or ():
            yield from ((span, resource) for span in scope.get("spans") or ())


def _attributes(owner: Record) -> Record:
    """The attributes that are numbers, flags or short text."""
    found = {}
    for attribute in owner.get("attributes") or ():
        for kind, value in (attribute.get("value") or {}).items():
            if kind in ("intValue", "doubleValue"):  # either may be written as text
                found[attribute["key"]] = int(value) if kind == "intValue" else float(value)
            elif kind == "boolValue" or (kind == "stringValue" and len(value) <= _LONGEST_TEXT):
                found[attribute["key"]] = value
    return found


def _read_span(span: Record, resource: Record) -> _Span:
    attributes = _attributes(span)
    return _Span(
        name=span.get("name", ""),
        operation=attributes.get("gen_ai.operation.name"),
        start=int(span.get("startTimeUnixNano", 0)),
        end=int(span.get("endTimeUnixNano", 0)),
        is_root=not span.get("parentSpanId"),
        failed=(span.get("status") or {}).get("code") in _ERROR_CODES or "error.type" in attributes,
        attributes=attributes,
        resource=resource,
        scores=[
            (event.get("gen_ai.evaluation.name", "score"), event["gen_ai.evaluation.score.value"])
            for event in (attributes, *map(_attributes, span.get("events") or ()))
            if "gen_ai.evaluation.score.value" in event
        ],
    )


def _to_run(trace: str, spans: list[_Span]) -> Record:
    spans.sort(key=lambda span: (span.start, span.end))
    # A span is written when it ends, so these come after all that happened within them.
    outer = [span for span in spans if span.is_root or span.operation in _AGENT_CALLS]
    if not outer:
        return {
            "episode": trace,
            FAULT: f"the trace {trace!r} has no root or agent span (join the files that it lies in)",
        }
    outer.sort(key=lambda span: (not span.is_root, span.start - span.end))
    fields, scores = dict(outer[0].resource), defaultdict[str, list[float]](list)
    for span in reversed(outer):  # the outermost has the last word
        fields |= span.attributes
    for evaluation, score in chain.from_iterable(span.scores for span in spans):
        scores[f"evaluation.{evaluation}"].append(score)
    fields |= {column: fmean(values) for column, values in scores.items()}
    return fields | {"episode": trace, "steps": with_states(_find_calls(spans, outer[0].failed))}


def _find_calls(spans: list[_Span], run_failed: bool) -> Iterator[Record]:
    """The tool calls and the final reply, each with the tokens of the model calls that led to it."""
    tokens = Counter(dict.fromkeys(_TOKENS, 0))
    for span in spans:
        if span.operation in _MODEL_CALLS:
            tokens.update({kind: span.attributes.get(f"gen_ai.usage.{kind}", 0) for kind in _TOKENS})
        elif span.operation == "execute_tool":
            tool = span.attributes.get("gen_ai.tool.name") or span.name.removeprefix("execute_tool ")
            yield {**span.attributes, **tokens, "action": tool, "failed": span.failed}
            tokens = Counter(dict.fromkeys(_TOKENS, 0))
    yield {**tokens, "action": REPLY, "failed": run_failed}
