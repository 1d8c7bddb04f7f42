"""The same two steps, scatter and count, as tasks on an executor or a Dask cluster."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import polars as pl

from rlpe_offline.counting.batches import placed
from rlpe_offline.counting.grouping import grouped
from rlpe_offline.counting.scattering import Scattered, bucket_loads, pair_load, scatter, with_account
from rlpe_offline.counting.streaming import count_in_one_pass
from rlpe_offline.counting.totalling import total
from rlpe_offline.errors import DataError, UsageError
from rlpe_offline.options.groups import Resources
from rlpe_offline.parsing.columns import Selection
from rlpe_offline.parsing.plan import ReadPlan, batches_of
from rlpe_offline.parsing.rows import Batch, Parser
from rlpe_offline.parsing.selection import blame
from rlpe_offline.sources.plugins import install_command
from rlpe_offline.sources.tables import LINE, POLARS_FAILURES
from rlpe_offline.steps.pairing import Steps
from rlpe_offline.steps.rules import Rules

_BATCHES_A_TASK = 8
_MOST_TEXT_TASKS = 8  # a task has to read past all the text before its own


@contextmanager
def executor_for(resources: Resources) -> Iterator[Executor]:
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


def count_on(executor: Executor, rows: ReadPlan, rules: Rules, scratch: Callable[[], Path]) -> Steps:
    memory, shares = rows.options.resources.memory, list(_shares(rows))
    read = partial(_batches, parser=rows.parser, size=rows.batch_rows)
    if rules.row_is_episode:
        return total(executor.map(partial(_count_share, read=read, rules=rules, memory=memory), shares))
    task = partial(_scatter_share, read=read, rules=rules, memory=memory, folder=scratch())
    scattered = Scattered(pl.DataFrame())
    for part in executor.map(task, shares):
        scattered.empty = part.empty
        scattered.pieces += part.pieces
        scattered.account.add(part.account)
    loads = list(bucket_loads(scattered, rows.batch_rows))
    return with_account(executor.map(partial(_count_load, rules=rules), loads), scattered)


def _shares(rows: ReadPlan) -> Iterator[Selection]:
    for selection in rows.selections:
        try:
            height = selection.frame.select(pl.len()).collect().item()
        except POLARS_FAILURES as error:
            raise blame(selection.tables, error) from error
        tasks = -(-height // (_BATCHES_A_TASK * rows.batch_rows))
        tasks = min(tasks, _MOST_TEXT_TASKS) if LINE in rows.columns else tasks
        for start, stop in pairwise(np.linspace(0, height, tasks + 1, dtype=int).tolist()):
            yield replace(selection, frame=selection.frame.slice(start, stop - start))


def _batches(share: Selection, parser: Parser, size: int) -> Iterator[Batch]:
    return placed(map(parser.parse, batches_of(share, size)), parser)


def _count_share(
    share: Selection, read: Callable[[Selection], Iterator[Batch]], rules: Rules, memory: int
) -> Steps:
    return count_in_one_pass(read(share), rules, 1, memory)


def _count_load(parts: list[pl.DataFrame | Path], rules: Rules) -> Steps:
    return grouped(pair_load(parts, rules))


def _scatter_share(
    share: Selection, read: Callable[[Selection], Iterator[Batch]], rules: Rules, memory: int, folder: Path
) -> Scattered:
    """Each attempt writes to folders of its own, so a task that is run again counts once."""
    if not folder.is_dir():
        raise DataError(f"A worker cannot see {folder.parent}. Name a folder that all share with --scratch.")
    return scatter(read(share), rules, memory, lambda: Path(mkdtemp(dir=folder)), on_disk=True)
