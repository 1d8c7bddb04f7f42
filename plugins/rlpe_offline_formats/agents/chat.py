"""Conversations with tool calls, as the chat messages of OpenAI's and Anthropic's APIs.

A conversation is an array of messages, alone or in a record with other fields, such as `reward`.
Where the state is among the file's own keys, as with `--state role`, it is read as plain JSON.
"""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from rlpe_offline import DataError
from rlpe_offline_formats import json, jsonl
from rlpe_offline_formats.agents import REPLY, Record, json_opens_with, read_documents, to_table, with_states
from rlpe_offline_formats.shared.choice import Wanted, anything
from rlpe_offline_formats.shared.files import ensure_utf8
from rlpe_offline_formats.shared.records import FAULT

name = "chat"
extensions = (".json", ".jsonl", ".ndjson")
description = "Agents' conversations: OpenAI's or Anthropic's messages with tool calls"

_STEP_COLUMNS = ["state", "action", "failed"]
_CALL_BLOCKS = ("tool_use", "server_tool_use", "mcp_tool_use")
_PROMPT_KEYS = ("system", "tools", "functions")


def recognises(source: str) -> bool:
    return json_opens_with(source, rb'"role"\s*:\s*"assistant"')


def scan(
    source: str,
    *,
    scratch: Path,
    wanted: Wanted = anything,
    hints: dict[str, Any] | None = None,
    records: str | None = None,
    steps: str | None = None,
    encoding: str | None = None,
) -> pl.LazyFrame:
    path = ensure_utf8(source, encoding, scratch)
    documents = (document for document in read_documents(path) if not _is_fault(document))
    if records is None and steps is None and _needs_steps(next(documents, []), wanted):
        return to_table(_read_runs(path), scratch, hints)
    if jsonl.recognises(path):
        return jsonl.scan(path, scratch=scratch, hints=hints, steps=steps)
    return json.scan(path, scratch=scratch, wanted=wanted, hints=hints, records=records, steps=steps)


def _is_fault(document: Any) -> bool:
    return isinstance(document, dict) and FAULT in document


def _needs_steps(document: Any, wanted: Wanted) -> bool:
    """Whether this holds a conversation, and the run's state is not to be had from its own keys."""
    fields, messages = next(_find_conversations(document), ({}, []))
    own = [*fields, *chain.from_iterable(messages)]
    if not (found := wanted(own, "state")):
        return bool(messages)
    is_guessed = wanted(["state", "observation"], "state") == 2
    return not is_guessed and wanted([*own, *_STEP_COLUMNS], "state") > found


def _read_runs(path: str) -> Iterator[Record]:
    for document in read_documents(path):
        if found := list(_find_conversations(document)):
            for fields, messages in found:
                yield fields | {"steps": with_states(_find_calls(messages))}
        else:
            record = document if isinstance(document, dict) else {}
            yield {FAULT: record.get(FAULT, "no array of messages"), "__line__": record.get("__line__")}


def _is_conversation(value: Any) -> bool:
    return (
        isinstance(value, list) and set(map(type, value)) == {dict} and any("role" in item for item in value)
    )


def _find_conversations(value: Any) -> Iterator[tuple[Record, list[Record]]]:
    """The arrays of messages at any depth, each with the other fields of the objects that it lies in."""
    if _is_conversation(value):
        yield {}, value
    elif isinstance(value, list):
        yield from chain.from_iterable(map(_find_conversations, value))
    elif isinstance(value, dict):
        found = {key: held for key, member in value.items() if (held := list(_find_conversations(member)))}
        if "messages" not in found and len(found) > 1:
            raise DataError(
                f"The conversation could be {' or '.join(map(repr, found))}. Call one of them 'messages'."
            )
        fields = {key: member for key, member in value.items() if key not in (*found, *_PROMPT_KEYS)}
        for inner, messages in found.get("messages") or chain(*found.values()):
            yield fields | inner, messages


def _find_calls(messages: list[Record]) -> Iterator[Record]:
    """The assistant's tool calls, and its replies without any."""
    failures = {block.get("tool_use_id") for block in chain(*map(_blocks, messages)) if block.get("is_error")}
    for message in messages:
        if message.get("type") in ("function_call", "custom_tool_call"):  # OpenAI's Responses API
            yield {"action": message["name"], "failed": False}
        elif message.get("role") == "assistant":
            calls = [
                call.get("function") or call.get("custom") or call for call in message.get("tool_calls") or ()
            ]
            calls += [block for block in _blocks(message) if block.get("type") in _CALL_BLOCKS]
            for call in calls or [message.get("function_call") or {"name": REPLY}]:
                yield {"action": call["name"], "failed": "id" in call and call["id"] in failures}


def _blocks(message: Record) -> list[Record]:
    content = message.get("content")
    return [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []
