"""RLlib's recordings: JSON batches from the old API stack, and Parquet episodes or steps from the new one.

Episodes may span lines and files. Name the folder of a Parquet recording, not its files: a worker can write
the same rows again in each run, and in a folder they are counted once. Each agent of a multi-agent episode
has an episode of its own. An episode whose first steps were not recorded does not count as a start.

Old `dones` are set at a time limit too. Gym's `TimeLimit.truncated` in `infos` tells them apart; without it,
reading stops and asks if lengths pile up at their maximum.

Options:
    policy: whose steps to read from a multi-agent log. It is needed if there are several policies.
    step_limit: the environment's time limit, or `none`; `--step-limit` sets it too.
    encoding: the text encoding of JSON, if it is not detected.

Limits: 2,048 numbers a step, so no images; 256 MiB for a line, and for a packed column once unpacked; spaces
nest 16 deep. Packed columns must be numpy arrays of numbers: any other pickle is refused, and none is run.
"""

import re
from pathlib import Path
from typing import Any

import polars as pl

from rlpe_offline_formats.parquet import may_have_odd_offset
from rlpe_offline_formats.shared.files import file_contains, read_head

name = "rllib"
extensions = (".json", ".jsonl", ".parquet")
description = "RLlib's recordings: JSON batches (also multi-agent), and Parquet episodes or steps"

_BATCH = rb'"type"\s*:\s*"(Sample|MultiAgent)Batch"'
_RUN = r"run-\d+-\d+"


def recognises(source: str) -> bool:
    if Path(source).is_dir():
        entries = (entry for entry in Path(source).iterdir() if not entry.name.startswith("."))
        return all(re.fullmatch(_RUN, entry.name) for entry in entries) and any(
            Path(source).glob("*/*.parquet")
        )
    if not _is_parquet(source):
        return re.search(_BATCH, _first_lines(source).replace(b"\0", b"")) is not None
    schema = {} if may_have_odd_offset(source) else pl.read_parquet_schema(source)
    if dict(schema) == {"item": pl.Binary}:
        return True
    return {"eps_id", "obs", "new_obs", "rewards"} <= set(schema) and (
        "terminateds" in schema or "dones" in schema
    )


def hints(source: str) -> dict[str, Any]:
    # Steps are saved without their number, and files are cut in mid-episode. The ids are random.
    hinted = {"episode_scope": "all"} if _is_parquet(source) else {}
    return hinted | ({"propensity": "propensity"} if _has_propensities(source) else {})


def scan(
    source: str,
    *,
    scratch: Path,
    policy: str | None = None,
    step_limit: object = None,
    encoding: str | None = None,
) -> pl.LazyFrame:
    from rlpe_offline_formats.rllib.batches import batch_tables, json_batches, rename_to_steps
    from rlpe_offline_formats.shared.batches import concat_arrays
    from rlpe_offline_formats.shared.episodes import parse_limit
    from rlpe_offline_formats.shared.files import ensure_utf8

    path, limit = Path(source), parse_limit(step_limit)
    if path.is_dir() or _is_parquet(source):
        from rlpe_offline_formats.rllib.parquet import parquet_steps, recorded_files

        return parquet_steps(recorded_files(path) if path.is_dir() else [path], scratch, limit, policy)
    batches = json_batches(ensure_utf8(source, encoding, scratch))
    return rename_to_steps(concat_arrays(batch_tables(batches, policy), scratch), limit)


def _first_lines(source: str) -> bytes:
    """RLlib writes `type` first, but sorting the keys moves it to the end of a long line."""
    with Path(source).open("rb") as file:
        start = file.read(1024)
        return start + file.readline(1 << 26) if start.startswith(b"{") and b"\n" not in start else start


def _has_propensities(source: str) -> bool:
    names = "action_logp", "action_prob"
    file = str(min(Path(source).glob("*/*.parquet"))) if Path(source).is_dir() else source
    if not _is_parquet(file):
        return any(file_contains(file, name.encode()) for name in names)
    rows = pl.scan_parquet(file, glob=False, hive_partitioning=False)
    if "item" in rows.collect_schema():
        return bool(rows.head(1).select(pl.col("item").bin.contains(b"action_logp").any()).collect().item())
    return any(name in rows.collect_schema() for name in names)


def _is_parquet(source: str) -> bool:
    return read_head(source, 4) == b"PAR1"
