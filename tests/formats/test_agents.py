"""Two runs of an agent: one searches, books and earns 1. The other's search fails, and it earns 0.

agent_files/traces.jsonl holds them as OpenTelemetry's Python SDK 1.46 encodes them, four spans to a line.
"""

import json
from pathlib import Path

import pytest

import rlpe_offline as rlpe
from known_answers import values_of
from rlpe_offline.testing import check_format
from rlpe_offline_formats.agents import chat, otlp
from table_reading import steps_of, written

TRACES = Path(__file__).parent / "agent_files" / "traces.jsonl"
VALUES = {"start": 0.5, "search": 1, "book": 1, "search failed": 0}
ASK = {"role": "user", "content": "A table for two"}
REPLY = {"role": "assistant", "content": "Done", "tool_calls": None}


def openai(*tools):
    calls = [
        {"id": tool, "type": "function", "function": {"name": tool, "arguments": "{}"}} for tool in tools
    ]
    results = [{"role": "tool", "tool_call_id": tool, "content": "ok"} for tool in tools]
    return [{"role": "assistant", "content": None, "tool_calls": calls}, *results]


def anthropic(tool, failed=False):
    use = {"type": "tool_use", "id": tool, "name": tool, "input": {"state": "CA"}}
    result = {"type": "tool_result", "tool_use_id": tool, "content": "…", "is_error": failed}
    return [
        {"role": "assistant", "content": [{"type": "text", "text": "One moment"}, use]},
        {"role": "user", "content": [result]},
    ]


RUNS = [
    {"model": "m", "reward": 1, "messages": [ASK, *anthropic("search"), *anthropic("book"), REPLY]},
    {"model": "m", "reward": 0, "messages": [ASK, *anthropic("search", failed=True), REPLY]},
]
LINES = "\n".join(map(json.dumps, RUNS))


@pytest.mark.parametrize("text", [LINES, json.dumps(RUNS, indent=1), json.dumps({"runs": RUNS})])
def test_conversations_give_their_calls(tmp_path, text):
    check_format(chat, path := written(tmp_path / "runs.json", text), rows=2)
    assert values_of(path) == VALUES


@pytest.mark.parametrize(
    "calls",
    [
        openai("search") + openai("book"),
        openai("search", "book"),
        [{"role": "assistant", "function_call": {"name": tool}} for tool in ("search", "book")],
        [{"type": "function_call", "call_id": tool, "name": tool} for tool in ("search", "book")],
    ],
)
def test_openais_shapes_give_the_same_steps(tmp_path, calls):
    steps = steps_of(written(tmp_path / "run.json", json.dumps([ASK, *calls, REPLY])))
    assert steps.select("state", "action").rows() == [
        ("start", "search"),
        ("search", "book"),
        ("book", "reply"),
    ]


def test_a_state_of_the_files_own_is_believed(tmp_path):
    path = written(tmp_path / "runs.jsonl", LINES)
    assert values_of(path, state="role").keys() == {"user", "assistant"}
    assert values_of(path, state="model", one_step=True) == {"m": 0.5}
    assert values_of(path, state=["state", "model"]) == {
        f"{state}|m": value for state, value in VALUES.items()
    }
    assert values_of(written(path, LINES.replace("model", "obs")), one_step=True) == {"m": 0.5}


@pytest.mark.parametrize("line", ["cut", '{"reward": 1}'])
def test_a_line_without_messages_is_a_bad_row(tmp_path, line):
    path = written(tmp_path / "runs.jsonl", f"{LINES}\n{line}")
    with pytest.raises(rlpe.DataError, match="line 3"):
        values_of(path)
    assert values_of(path, on_error="skip") == VALUES


def test_traces_give_their_calls_scores_and_tokens():
    check_format(otlp, TRACES, rows=2)
    assert values_of(TRACES) == VALUES
    assert values_of(TRACES, reward="evaluation.helpful")["start"] == 2
    assert values_of(TRACES, reward="input_tokens + output_tokens")["start"] == 2.5 * 110


def test_batches_may_come_in_any_order_and_twice(tmp_path):
    assert (
        values_of(written(tmp_path / "log", "\n".join(TRACES.read_text().splitlines()[::-1] * 2))) == VALUES
    )


def test_a_trace_that_goes_on_elsewhere_is_refused(tmp_path):
    lines = TRACES.read_text().splitlines()
    with pytest.raises(rlpe.DataError, match="no root or agent span"):
        values_of(written(tmp_path / "log.jsonl", "\n".join(lines[:2])))
    with pytest.raises(rlpe.DataError, match="no root or agent span"):
        values_of(written(tmp_path / "log.jsonl", lines[0]))
