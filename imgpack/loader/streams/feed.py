"""Reads one rank's windows ahead of the loader, and hands their samples to the batch maker."""

import itertools
import sys
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from imgpack.dataset.held import Held
from imgpack.dataset.stream import Lost
from imgpack.dataset.stream_reader import ReadWindow, StreamReader
from imgpack.loader.batch_maker import BatchMaker, Ticket
from imgpack.loader.schedule import StreamSchedule
from imgpack.loader.streams.deal import Deal, StreamOrder
from imgpack.loader.streams.span import ShuffledWindow


class _Queued:
    """A window that has been asked for."""

    def __init__(self, read: Future[ReadWindow], round_number: int, start: int, stop: int) -> None:
        self.read = read
        self.round_number = round_number
        self.start = start  # of what has not been taken yet
        self.stop = stop
        self._has_told = False

    def surplus(self) -> list[Lost]:
        """The samples that pieces held beyond their counts.

        Only the first call returns them, so that they are reported once, even if the pass stops within this window.
        """
        has_told = self._has_told
        self._has_told = True
        return [] if has_told else self.read.result().surplus


class _Taken(NamedTuple):
    window: Held
    places: np.ndarray
    round_number: int


class _SourceQueue:
    """One source's windows."""

    def __init__(self, reader: StreamReader, windows: Iterator[tuple[int, ShuffledWindow]], needs_whole: bool) -> None:
        """With `needs_whole`, a resumed window is read whole, including the samples that were already handed out."""
        self._reader = reader
        self._windows = windows
        self._needs_whole = needs_whole
        self._thread = ThreadPoolExecutor(1, "imgpack-window")
        self._queue: deque[_Queued] = deque()

    def ask_for(self, count: int, prepares: bool) -> None:
        """Start to read the next `count` samples."""
        count -= sum(queued.stop - queued.start for queued in self._queue)
        while count > 0 and (found := next(self._windows, None)):
            round_number, window = found
            start = window.done if self._needs_whole else 0
            numbers = window.numbers[window.done - start :]
            read = self._thread.submit(self._reader.read, numbers, window.finished_pieces)
            self._queue.append(_Queued(read, round_number, start, len(numbers)))
            count -= len(numbers) - start
            if prepares:
                self._thread.submit(self._reader.prepare, window.entries)

    def has(self, count: int) -> bool:
        """Whether `count` samples can be taken without waiting."""
        ready = itertools.takewhile(lambda queued: queued.read.done(), self._queue)
        return sum(queued.stop - queued.start for queued in ready) >= count

    def take(self, count: int, on_surplus: Callable[[list[Lost]], None]) -> Iterator[_Taken]:
        while count:
            queued = self._queue[0]
            on_surplus(queued.surplus())
            places = np.arange(queued.start, min(queued.start + count, queued.stop))
            yield _Taken(queued.read.result().held, places, queued.round_number)
            count -= len(places)
            queued.start += len(places)
            if queued.start == queued.stop:
                self._queue.popleft()

    def surplus_of_rest(self) -> list[Lost]:
        """`drop_last` may leave out the last windows, in which the pieces end."""
        self.ask_for(sys.maxsize, prepares=False)
        return [lost for queued in self._queue for lost in queued.surplus()]

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
        self._reader.close()


class StreamFeed:
    """For one pass over the loader, from its step `first_step` on."""

    count = 2**62  # positions from here on are padding

    def __init__(
        self,
        maker: BatchMaker,
        order: StreamOrder,
        deal: Deal,
        schedule: StreamSchedule,
        rank: int,
        key: int,
        first_step: int,
    ) -> None:
        self._maker = maker
        self._order = order
        self._schedule = schedule
        self._rank = rank
        self._key = key
        self._first_step = first_step
        done = schedule.progress(0, first_step).legs[-1].done
        self._more_sources = deal.sources(rank, done)
        self._sources = np.arange(0)  # of the next samples
        self._queues = [
            _SourceQueue(StreamReader(order.stream), deal.windows(rank, source, given), maker.takes_partners)
            for source, given in enumerate(deal.given(rank, done).tolist())
        ]

    def fill(self, pending: deque[Ticket], step: int) -> None:
        """Submit the steps that come after the pending ones. It waits for a window only if no step is pending."""
        is_first = step == self._first_step  # until that batch is out, nothing else may take the network's time
        while steps := self._maker.next_steps(step, len(pending), step + 1 if is_first else self._schedule.steps):
            sizes = [self._schedule.sizes(each, self._rank) for each in steps]
            sources = self._next_sources(sum(own for own, _ in sizes))
            counts = np.bincount(sources, minlength=len(self._queues)).tolist()
            for queue, count, mixing in zip(self._queues, counts, self._order.mixings, strict=True):
                queue.ask_for(count if is_first else count + mixing.window // 2, prepares=not is_first)
            if pending and not all(map(_SourceQueue.has, self._queues, counts)):
                return
            self._sources = self._sources[len(sources) :]
            pending += self._submit(sources, counts, sizes, is_last=steps.stop == self._schedule.steps)

    def close(self) -> None:
        for queue in self._queues:
            queue.close()

    def _next_sources(self, count: int) -> np.ndarray:
        while len(self._sources) < count:
            self._sources = np.concatenate([self._sources, next(self._more_sources)])
        return self._sources[:count]

    def _submit(
        self, sources: np.ndarray, counts: list[int], sizes: list[tuple[int, int]], is_last: bool
    ) -> list[Ticket]:
        stream = self._order.stream
        surplus: list[Lost] = []
        by_source = zip(self._queues, counts, strict=True)
        taken = [each for queue, count in by_source for each in queue.take(count, surplus.extend)]
        if is_last:
            surplus += [lost for queue in self._queues for lost in queue.surplus_of_rest()]
        # A sample's random choices go by its number, so that they do not depend on the ranks.
        positions = [each.window.numbers[each.places] + each.round_number % 2**20 * len(stream) for each in taken]
        if padding := sizes[-1][1]:
            taken.append(_Taken(stream.specimen, np.zeros(padding, np.int64), 0))
            positions.append(self.count + np.arange(padding))
        parts: list[Held] = []
        rows = []
        for (window, places, _), own_positions in zip(taken, positions, strict=True):
            with_partners = self._maker.with_partners(places, own_positions, self._key, self._partners_in(window))
            rows.append(sum(map(len, parts)) + np.arange(len(with_partners)).reshape(-1, len(places)))
            parts.append(window.take(with_partners))
            if not self._maker.takes_partners and window is not stream.specimen:
                window.forget(places)
        in_turn = np.argsort(np.argsort(np.append(sources, [len(counts)] * padding), kind="stable"))
        cuts = np.cumsum([sum(size) for size in sizes[:-1]], dtype=int)
        by_step = np.split(np.hstack(rows)[:, in_turn], cuts, axis=1)
        batches = zip(by_step, np.split(np.concatenate(positions)[in_turn], cuts), strict=True)
        first, *others = self._maker.submit_held(Held.joined(parts), list(batches), self._key)
        return [first._replace(surplus=surplus), *others]

    def _partners_in(self, window: Held) -> np.ndarray | None:
        if not self._maker.takes_partners:
            return None
        return window.sound if len(window.sound) else np.arange(1)
