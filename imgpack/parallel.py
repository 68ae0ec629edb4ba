"""The one way in which work is spread over threads and comes back in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from imgpack.cpus import usable_cpus

T = TypeVar("T")


def ordered_map(function: Callable[[Any], T], items: Iterable[Any], threads: int | None = None) -> Iterator[T]:
    """`map`, by default on all CPUs. It runs a bounded way ahead, so that results do not pile up in memory."""
    threads = threads or usable_cpus()
    most_pending = 2 * threads + 4  # enough that one slow item leaves no thread idle
    pool, pending = ThreadPoolExecutor(threads, "imgpack-map"), deque[Future[T]]()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > most_pending:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
