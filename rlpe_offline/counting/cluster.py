"""Counts by buckets on an executor or a Dask cluster: scattering and counting both run as tasks."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, TypeVar

import numpy as np
import polars as pl

from rlpe_offline.counting.batches import place_skipped_rows
from rlpe_offline.counting.buckets import Buckets, load_steps, scatter
from rlpe_offline.counting.counter import count_steps
from rlpe_offline.counting.partial import PartialCounts, merge_stream
from rlpe_offline.errors import DataError, UsageError
from rlpe_offline.options.groups import Resources
from rlpe_offline.parsing.columns import Selection
from rlpe_offline.parsing.plan import ReadPlan, batches_of
from rlpe_offline.parsing.rows import Parser
from rlpe_offline.parsing.selection import blame
from rlpe_offline.sources.plugins import install_command
from rlpe_offline.sources.tables import LINE, POLARS_FAILURES
from rlpe_offline.steps.rules import Rules

T = TypeVar("T")

_BATCHES_A_TASK = 16
_BATCHES_A_LOAD = 2
_MOST_TEXT_TASKS = 8  # a task has to read past all the text before its own


def count_on_executor(plan: ReadPlan, rules: Rules, scratch: Callable[[], Path]) -> PartialCounts:
    """Count a log on the executor or the scheduler that its options name."""
    resources, checked = plan.options.resources, partial(_run_if_alike, _versions())
    with _executor(resources) as executor:
        executor.submit(checked, int, 0).result()  # another version may not even unpickle a real task
        task = partial(
            _scatter_share,
            parser=plan.parser,
            size=plan.batch_rows,
            rules=rules,
            memory=resources.memory,
            folder=scratch(),
        )
        buckets = Buckets()
        for share in executor.map(partial(checked, task), list(_shares(plan))):
            buckets.add(share)
        count = partial(_count_load, empty=buckets.empty, rules=rules)
        counts = executor.map(partial(checked, count), list(buckets.loads(plan.batch_rows * _BATCHES_A_LOAD)))
        return buckets.with_account(merge_stream(counts))


@contextmanager
def _executor(resources: Resources) -> Iterator[Executor]:
    if resources.executor is not None:
        yield resources.executor
        return
    if resources.scratch is None:
        raise UsageError("--scheduler needs --scratch, a folder that all the workers share.")
    try:
        from distributed import Client
    except ModuleNotFoundError:
        raise DataError(f"--scheduler needs Dask. Install it with: {install_command('cluster')}") from None
    try:
        client = Client(resources.scheduler, timeout=10, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise DataError(f"No Dask scheduler answers at {resources.scheduler}: {error}") from None
    with client:
        yield client.get_executor(pure=False)  # type: ignore[no-untyped-call]


def _versions() -> str:
    return f"rlpe_offline {version('rlpe-offline')} with polars {pl.__version__}"


def _run_if_alike(versions: str, task: Callable[[Any], T], item: Any) -> T:
    """Run a task, unless the worker has other versions: its hashes would tear episodes apart."""
    if _versions() != versions:
        raise DataError(
            f"A worker has {_versions()}, and this process has {versions}. Install the same on all."
        )
    return task(item)


def _shares(plan: ReadPlan) -> Iterator[Selection]:
    for selection in plan.selections:
        try:
            height = selection.frame.select(pl.len()).collect().item()
        except POLARS_FAILURES as error:
            raise blame(selection.tables, error) from error
        tasks = -(-height // (_BATCHES_A_TASK * plan.batch_rows))
        tasks = min(tasks, _MOST_TEXT_TASKS) if LINE in plan.columns else tasks
        for start, stop in pairwise(np.linspace(0, height, tasks + 1, dtype=int).tolist()):
            yield replace(selection, frame=selection.frame.slice(start, stop - start), blocks=())


def _scatter_share(
    share: Selection, parser: Parser, size: int, rules: Rules, memory: int, folder: Path
) -> Buckets:
    """Each attempt writes to folders of its own, so a task that is run again counts once."""
    if not folder.is_dir():
        raise DataError(f"A worker cannot see {folder.parent}. Name a folder that all share with --scratch.")
    batches = place_skipped_rows(map(parser.parse, batches_of(share, size)), parser)
    return scatter(batches, rules, memory, lambda: Path(mkdtemp(dir=folder)), on_disk=True)


def _count_load(parts: list[pl.DataFrame | Path], empty: pl.DataFrame, rules: Rules) -> PartialCounts:
    return count_steps(load_steps(parts, empty, rules), rules)
