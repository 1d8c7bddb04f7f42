"""RLlib's episodes, each saved as msgpack, with numpy's values as msgpack-numpy writes them."""

from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from rlpe_offline import DataError
from rlpe_offline_formats._arrays import Values, changes_shape, check_width
from rlpe_offline_formats._episodes import Episode
from rlpe_offline_formats._packed import numeric_type
from rlpe_offline_formats._rllib_columns import MAX_DEPTH, parts_of


class _Buffer(msgspec.Struct):
    data: Any
    lookback: int = 0
    """How many of the first items repeat the end of the episode's previous piece."""


class _Outputs(msgspec.Struct):
    action_logp: _Buffer | None = None


class _State(msgspec.Struct):
    id_: str | int
    observations: _Buffer
    actions: _Buffer
    rewards: _Buffer
    is_terminated: bool
    is_truncated: bool
    t_started: int = 0
    extra_model_outputs: _Outputs | None = None


_DECODER = msgspec.msgpack.Decoder(_State)


def episode_of(item: bytes) -> Episode | None:
    """None for a piece that holds no step."""
    try:
        state = _DECODER.decode(item)
        rewards = _read("rewards", state.rewards)[""] if state.rewards.data != [] else np.zeros(0)
        if not len(rewards):
            return None
        episode = Episode(
            label=str(state.id_),
            observations=_read("observations", state.observations),
            actions=_read("actions", state.actions),
            rewards=rewards,
            terminated=state.is_terminated,
            first_step=state.t_started,
            whole=state.is_truncated,
        )
        logp = state.extra_model_outputs and state.extra_model_outputs.action_logp
        return replace(episode, log_propensities=_read("action_logp", logp)[""]) if logp else episode
    except (msgspec.DecodeError, ValueError, TypeError, LookupError, RecursionError) as error:
        raise DataError(f"An item is no RLlib episode ({str(error)[:200]}). Get a fresh copy.") from None


def _read(name: str, buffer: _Buffer) -> dict[str, Values]:
    if buffer.lookback < 0:
        raise ValueError("negative lookback")
    parts = _by_step(name, buffer.data) if isinstance(buffer.data, list) else _by_part(name, buffer.data)
    return {key: part[buffer.lookback :] for key, part in parts.items()}


def _by_step(name: str, items: list[Any], depth: int = 0) -> dict[str, Values]:
    """A list with an item for each step, as the recorder writes it."""
    first = items[0]
    if isinstance(first, dict) and b"nd" in first:
        kind, shape = first[b"type"], first.get(b"shape", [])
        if all(isinstance(i, dict) and i[b"type"] == kind and i.get(b"shape", []) == shape for i in items):
            check_width(name, shape)
            numbers = np.frombuffer(b"".join([item[b"data"] for item in items]), numeric_type(kind))
            return {"": numbers.reshape(len(items), *shape)}
    elif isinstance(first, dict | list) and first and depth < MAX_DEPTH:
        if any(len(item) != len(first) for item in items):
            raise changes_shape(name)
        keys = sorted(first) if isinstance(first, dict) else range(len(first))
        return _joined({key: _by_step(name, [item[key] for item in items], depth + 1) for key in keys})
    return parts_of(name, [_array(item).tolist() if isinstance(item, dict) else item for item in items])


def _by_part(name: str, data: dict[Any, Any], depth: int = 0) -> dict[str, Values]:
    """Arrays over all steps, as `to_numpy()` leaves them."""
    if b"nd" in data or depth >= MAX_DEPTH:
        return {"": _array(data)}
    return _joined({key: _by_part(name, data[key], depth + 1) for key in sorted(data)})


def _array(packed: dict[bytes, Any]) -> Values:
    return np.frombuffer(packed[b"data"], numeric_type(packed[b"type"])).reshape(packed.get(b"shape", ()))


def _joined(inner: dict[Any, dict[str, Values]]) -> dict[str, Values]:
    return {f"{key}_{rest}" if rest else str(key): part for key in inner for rest, part in inner[key].items()}
