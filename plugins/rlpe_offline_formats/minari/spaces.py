"""What a Minari dataset declares about itself, and how the parts of its spaces are named."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from rlpe_offline import DataError
from rlpe_offline_formats.shared.arrays import MAX_WIDTH, too_wide_error

MAX_STATES = 100_000
MAX_DEPTH = 16
MAX_METADATA_BYTES = 64 << 20
OTHER_STATE = "Choose what to take as the state with -O state=observations/NAME or -O state=infos/NAME."
T = TypeVar("T")


def name_parts(leaves: Mapping[str, T], paths: Sequence[str]) -> dict[str, T]:
    """Leaves, given by their full paths, under the same names and in the same order in every storage."""
    if len(leaves) == 1 and list(leaves) == list(paths):
        return {"": leaves[paths[0]]}
    keys = {path: [key.removeprefix("_index_") for key in path.split("/")] for path in leaves}
    order = sorted(leaves, key=lambda path: [(len(k) if k.isdecimal() else 0, k) for k in keys[path]])
    return {"_".join(keys[path][keys[path][0] != "infos" :]): leaves[path] for path in order}


def is_under(leaf: str, paths: Sequence[str]) -> bool:
    return any(f"{leaf}/".startswith(f"{path}/") for path in paths)


@dataclass(frozen=True)
class _Space:
    shape: list[int]
    is_image: bool
    ranges: list[range]
    """The values of each of its numbers, if it is discrete."""


@dataclass(frozen=True)
class Declaration:
    storage: str = "hdf5"
    episodes: int = 0
    spaces: dict[str, _Space] = field(default_factory=dict)
    """The observation space's leaves, by path."""

    @classmethod
    def read(cls, data: Path | None) -> Self:
        if data is None:
            return cls()
        path = data / "metadata.json"
        if path.stat().st_size > MAX_METADATA_BYTES:
            raise DataError(f"Its metadata.json is over {MAX_METADATA_BYTES >> 20} MiB. Get a fresh copy.")
        try:
            metadata = json.loads(path.read_bytes())
            space = json.loads(metadata.get("observation_space") or "{}")
            storage, episodes = metadata.get("data_format", "hdf5"), int(metadata["total_episodes"])
            return cls(storage, episodes, dict(_leaves(space, "observations")))
        except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError) as error:
            raise DataError(f"Its metadata.json is damaged ({error}). Get a fresh copy.") from None

    def refuse_images(self, paths: Sequence[str]) -> None:
        """Minari saves images as JPEG, and a small one could pass for a vector of bytes."""
        for leaf, space in self.spaces.items():
            if is_under(leaf, paths) and (space.is_image or prod(space.shape) > MAX_WIDTH):
                raise too_wide_error(leaf, space.shape, OTHER_STATE)

    def states(self, paths: Sequence[str]) -> list[int] | list[str] | None:
        """Every label of a small, discrete space."""
        chosen = {leaf: space for leaf, space in self.spaces.items() if is_under(leaf, paths)}
        if not all(any(is_under(leaf, [path]) for leaf in chosen) for path in paths):
            return None
        each = [space.ranges for space in name_parts(chosen, paths).values()]
        ranges = [values for part in each for values in part]
        if not all(each) or not 0 < prod(map(len, ranges)) <= MAX_STATES:
            return None
        return list(ranges[0]) if len(ranges) == 1 else ["|".join(map(str, row)) for row in product(*ranges)]


def _leaves(space: dict[str, Any], path: str) -> Iterator[tuple[str, _Space]]:
    if path.count("/") > MAX_DEPTH:
        raise ValueError(f"its spaces nest over {MAX_DEPTH} deep")
    inner = space.get("subspaces")
    if inner is None:
        shape = [int(size) for size in space.get("shape", [])]
        is_image = space.get("dtype") == "uint8" and len(shape) > 1 and min(shape[:2]) >= 32
        yield path, _Space(shape, is_image, _ranges(space))
        return
    for key, subspace in inner.items() if isinstance(inner, dict) else enumerate(inner):
        yield from _leaves(subspace, f"{path}/{key}")


def _ranges(space: dict[str, Any]) -> list[range]:
    if space.get("type") not in ("Discrete", "MultiDiscrete"):
        return []
    sizes = np.array(space.get("nvec", space.get("n", 0)), np.int64).ravel()
    starts = np.broadcast_to(np.array(space.get("start", 0), np.int64).ravel(), sizes.shape)
    return [range(start, start + size) for start, size in zip(starts.tolist(), sizes.tolist(), strict=True)]
