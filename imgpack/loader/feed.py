"""Submits one rank's batches ahead of the trainer, where the whole epoch's order is an array."""

from collections import deque

import numpy as np

from imgpack.loader.batch_maker import BatchMaker, Ticket
from imgpack.loader.schedule import BucketSchedule, Schedule


class TableFeed:
    """Feeds one pass over the loader. `streams/feed.py` has the counterpart for streams."""

    def __init__(
        self, maker: BatchMaker, schedule: Schedule | BucketSchedule, indices: np.ndarray, rank: int, key: int
    ) -> None:
        self._maker = maker
        self._schedule = schedule
        self._indices = indices
        self._rank = rank
        self._key = key
        self.count = len(indices)  # positions from here on are padding

    def fill(self, pending: deque[Ticket], step: int) -> None:
        """Submit the steps that come after the pending ones."""
        while steps := self._maker.next_steps(step, len(pending), self._schedule.steps):
            positions = [self._schedule.positions(ahead, self._rank) for ahead in steps]
            batches = [(self._indices[own % self.count], own) for own in positions]
            pending += self._maker.submit(batches, self._key, self._indices)

    def close(self) -> None:
        pass
