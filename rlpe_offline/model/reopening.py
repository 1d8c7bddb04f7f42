"""Reading a saved result back, with the model behind it."""

from __future__ import annotations

import os
import zlib
from pathlib import Path
from typing import Any

import polars as pl

from rlpe_offline import atomic
from rlpe_offline.counting.counts import Counts
from rlpe_offline.errors import DataError, UsageError
from rlpe_offline.model.model import Model
from rlpe_offline.model.result import Result
from rlpe_offline.options.groups import ModelOptions
from rlpe_offline.store.result_folder import (
    ACTIONS_FILE,
    FILES,
    POLICY_FILE,
    STATES_FILE,
    SUMMARY_FILE,
    TABLES,
    read_summary,
)

_REMEDY = "Restore it, or run `rlpe evaluate` with --out in a new folder."


def read_result(folder: str | os.PathLike[str]) -> Result:
    """The result that `Result.save` or --out wrote."""
    folder = Path(folder)
    summary = read_summary(folder)
    try:
        saved = summary.pop("saved")
        frames = {name: _read_part(folder, name, saved["crc32"][name]) for name in FILES}
        model = Model(_counts(frames, summary, saved), _options(summary, frames[POLICY_FILE]))
        if isinstance(summary["start_value"], str):
            summary["start_value"] = float(summary["start_value"])
    except (KeyError, TypeError, ValueError, UsageError) as error:
        raise DataError(f"{folder / SUMMARY_FILE} is damaged ({error}). {_REMEDY}") from None
    result = Result(model, model.options)
    # What was saved takes the place of what the result would work out.
    vars(result).update({table: frames[f"{table}.parquet"] for table in TABLES})
    vars(result).update(summary=summary, start_value=summary["start_value"])
    return result


def read_model(folder: str | os.PathLike[str]) -> Model:
    """The model of a saved result, with that result's options, to solve again without the log."""
    return read_result(folder).model


def _read_part(folder: Path, name: str, checksum: int) -> pl.DataFrame:
    path = atomic.current(folder, name)
    if not path.exists():
        raise DataError(f"{path} is missing. {_REMEDY}")
    content = atomic.read(path)
    if zlib.crc32(content) != checksum:
        raise DataError(f"{path} is damaged, or was changed after it was saved. {_REMEDY}")
    return pl.read_parquet(content)


def _options(summary: dict[str, Any], policy: pl.DataFrame) -> ModelOptions:
    options = ModelOptions().updated(**summary["model_options"])
    return options.updated(policy=policy) if len(policy) else options


def _counts(frames: dict[str, pl.DataFrame], summary: dict[str, Any], saved: dict[str, Any]) -> Counts:
    """The rewards table holds all the sufficient statistics."""
    states, actions, rows = frames[STATES_FILE], frames[ACTIONS_FILE]["action"], frames["rewards.parquet"]
    n, mass, mass2 = map(
        pl.col, ("steps", "weight", "weight_squared") if "weight" in rows else ("n", "n", "n")
    )
    steps = rows.select(
        state=_codes(rows["state"], states["state"]),
        action=_codes(rows["action"], actions),
        next_state=_codes(rows["next_state"], states["state"]),
        ends="ends",
        n=n,
        weight_sum=mass.cast(pl.Float64),
        weight_sq_sum=mass2.cast(pl.Float64),
        reward="reward_raw",
        reward_m2=pl.col("reward_sd").fill_null(0) ** 2 * (mass - mass2 / mass),
    )
    account = {key: summary[key] for key in saved["account_keys"]}
    if "notes" in account:
        account["notes"] = account["notes"][: saved["log_notes"]]
    return Counts(states, actions, steps, summary["episodes"], saved["effective_episodes"], account)


def _codes(column: pl.Series, labels: pl.Series) -> pl.Series:
    known = labels.to_frame("label").with_row_index("code")
    return column.to_frame("label").join(
        known, on="label", how="left", nulls_equal=True, maintain_order="left"
    )["code"]
