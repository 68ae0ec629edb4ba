"""The one way in which work is spread over threads and comes back in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from imgpack.cpus import usable_cpus

T = TypeVar("T")
_BYTES_PER_THREAD = 128 << 20  # limits the items in flight; an item over the whole limit runs alone


def ordered_map(
    function: Callable[[Any], T],
    items: Iterable[Any],
    threads: int | None = None,
    bytes_of: Callable[[Any], int] = lambda item: 0,
) -> Iterator[T]:
    """`map`, by default on all CPUs. It runs a bounded way ahead, so that results do not pile up in memory."""
    threads = threads or usable_cpus()
    most_pending = 2 * threads + 4  # enough that one slow item leaves no thread idle
    pool = ThreadPoolExecutor(threads, "imgpack-map")
    pending = deque[tuple[Future[T], int]]()
    held = 0
    is_abandoned = False
    try:
        for item in items:
            size = bytes_of(item)
            held += size
            while pending and (len(pending) > most_pending or held > threads * _BYTES_PER_THREAD):
                held -= pending[0][1]
                yield pending.popleft()[0].result()
            pending.append((pool.submit(function, item), size))
        while pending:
            yield pending.popleft()[0].result()
    except GeneratorExit:
        is_abandoned = True  # garbage collection may close this generator on a pool thread, which must not wait
        raise
    finally:
        pool.shutdown(wait=not is_abandoned, cancel_futures=True)
