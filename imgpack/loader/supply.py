"""One pass's batches in their order, and the user's function on each, a batch ahead of the trainer."""

import itertools
import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from imgpack.loader.batch import Batch
from imgpack.loader.batch_maker import BatchMaker, Ticket
from imgpack.loader.feed import TableFeed
from imgpack.loader.streams.feed import StreamFeed

Supply = Generator[Any, None, None]


def batches_of(maker: BatchMaker, feed: TableFeed | StreamFeed, steps: range, skipped: list[str]) -> Supply:
    """It holds no batch that it has given, so that the memory is free once the user drops it."""
    pending: deque[Ticket] = deque()
    pid = os.getpid()
    getpid = os.getpid  # at exit, this module's names may be gone
    is_exiting = sys.is_finalizing
    try:
        for step in steps:
            feed.fill(pending, step)
            batches = [maker.batch(pending[0], pending[0].positions < feed.count, skipped)]
            pending.popleft()
            yield batches.pop()
    finally:
        if getpid() == pid:  # after a fork, the batches in the making are the parent's
            for ticket in pending:
                ticket.job.cancel()
            if not is_exiting():
                feed.close()


class Preparer:
    """One thread runs the function for all of a loader's passes, so it need not be thread-safe."""

    def __init__(self, function: Callable[[Batch], Any]) -> None:
        self._function = function
        self._threads: dict[int, ThreadPoolExecutor] = {}  # by process, since a fork has none of its parent's

    def __reduce__(self) -> tuple[Any, ...]:
        return Preparer, (self._function,)

    def prepared(self, batches: Supply) -> Supply:
        futures = self._submitted(batches)
        coming: deque[Future[Any]] = deque()
        try:
            coming.extend(itertools.islice(futures, 1))
            while coming:
                coming.extend(itertools.islice(futures, 1))
                yield coming.popleft().result()
        finally:
            batches.close()

    def _submitted(self, batches: Supply) -> Iterator[Future[Any]]:
        function = self._function

        def apply(batch: Batch) -> Any:
            return batch if (result := function(batch)) is None else result

        thread = self._threads.setdefault(os.getpid(), ThreadPoolExecutor(1, "imgpack-prepare"))  # it ends when dropped
        try:
            yield from map(lambda batch: thread.submit(apply, batch), batches)  # noqa: C417 - a loop would hold the batch
        except Exception as error:  # a batch's error waits for that batch's turn
            failed: Future[Any] = Future()
            failed.set_exception(error)
            yield failed
