"""Runs a function over a stream of batches on a few threads, in order and in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

import polars as pl

A = TypeVar("A")
B = TypeVar("B")

_MOST_THREADS = 4  # each holds a batch, and polars has threads of its own beneath them


def mapped(function: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
    items = iter(items)
    head = list(islice(items, 2))
    if len(head) < 2:
        yield from map(function, head)
        return
    threads = min(pl.thread_pool_size(), _MOST_THREADS)
    pending: deque[Future[B]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in chain((head.pop(0) for _ in range(2)), items):
            pending.append(pool.submit(function, item))
            if len(pending) >= threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def each_beside(function: Callable[[A], object], items: Iterable[A]) -> None:
    """One item at a time and in order, on another thread, while this one fetches the next."""
    with ThreadPoolExecutor(1) as pool:
        running: Future[object] | None = None
        for item in items:
            if running:
                running.result()
            running = pool.submit(function, item)
        if running:
            running.result()
