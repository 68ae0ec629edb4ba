"""Which step and rank take each position of an epoch."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from imgpack import hashing
from imgpack.errors import OptionError


class Leg(NamedTuple):
    """A stretch of a stream's epoch with one number of ranks."""

    ranks: int
    done: int  # samples that each has handed out


class Progress(NamedTuple):
    epoch: int
    position: int = 0  # samples handed out in it, on all ranks
    buckets: tuple[int, ...] = ()  # the same for each bucket, if there are any
    legs: tuple[Leg, ...] = ()  # of a stream


def dealt(count: int, rank: Any, ranks: int) -> Any:
    """How many of `count` cards a rank gets, when they are dealt out in turn. `rank` may be an array."""
    return (count - rank + ranks - 1) // ranks


@dataclass(frozen=True)
class Schedule:
    """Positions `start` to `count`. Each step takes the next run of them and divides it among the ranks."""

    count: int
    batch_size: int
    world_size: int
    drop_last: bool = False
    pad: bool = False
    start: int = 0

    def evened(self, what: str = "samples") -> "Schedule":
        """A schedule that gives every rank a sample in every step.

        It pads a resumed epoch if needed, or else raises.
        """
        if self.is_even:
            return self
        if self.start:  # a resumed epoch, whose remainder nobody chose
            return dataclasses.replace(self, pad=True)
        cause = f"{self.count} {what} cannot give {self.world_size} ranks the same number of batches"
        remedy = "Give pad=True, which marks the repeats in batch.valid, or drop_last=True."
        raise OptionError(f"{cause} of 1 to {self.batch_size}. {remedy}")

    @property
    def is_even(self) -> bool:
        """Whether every rank can have a sample in every step."""
        return self.total >= self.steps * self.world_size

    @property
    def total(self) -> int:
        """How many positions are dealt out."""
        left = self.count - self.start
        if self.drop_last:
            return left - left % (self.batch_size * self.world_size)
        return left + -left % self.world_size if self.pad else left

    @property
    def steps(self) -> int:
        return -(-self.total // (self.batch_size * self.world_size))

    def boundary(self, step: int) -> int:
        """The first position of `step`. Steps are full, except to leave each later one a sample for every rank."""
        full = step * self.batch_size * self.world_size
        return self.start + min(full, self.total - (self.steps - step) * self.world_size)

    def progress(self, epoch: int, step: int) -> Progress:
        """The progress at the start of `step`."""
        return Progress(epoch, self.boundary(step))

    def positions(self, step: int, rank: int) -> np.ndarray:
        """The rank's positions in this step. Positions from `count` on are padding."""
        low = self.boundary(step)
        size = self.boundary(step + 1) - self.boundary(step)
        return np.arange(low + size * rank // self.world_size, low + size * (rank + 1) // self.world_size)


class BucketSchedule:
    """A schedule for each bucket. Their steps are spread evenly through the epoch, each with a random offset.

    A step's turn follows from its own place in its bucket, so an epoch resumes with any batch size and any ranks.
    """

    def __init__(self, whole: Schedule, buckets: np.ndarray, starts: Sequence[int], key: int) -> None:
        """`buckets` has each position's bucket. `starts` has each bucket's progress, or is empty."""
        self._count = len(buckets)
        counts = np.bincount(buckets)
        self._members = np.split(np.argsort(buckets, kind="stable"), counts.cumsum()[:-1])
        self._schedules = [
            dataclasses.replace(whole, count=count, start=start).evened("samples of one bucket")
            for count, start in zip(counts.tolist(), starts or [0] * len(counts), strict=True)
        ]
        turns = []
        for bucket, schedule in enumerate(self._schedules):
            ends = np.array([schedule.boundary(step) for step in range(schedule.steps + 1)])
            offsets = hashing.uniform(hashing.derive(key, bucket), ends[:-1]) * np.diff(ends)
            turns.append((ends[:-1] + offsets) / max(schedule.count, 1))
        order = np.argsort(np.concatenate(turns), kind="stable")
        self._bucket_of_step = np.repeat(np.arange(len(turns)), list(map(len, turns)))[order]
        self._steps_of = [np.flatnonzero(self._bucket_of_step == bucket) for bucket in range(len(turns))]
        self.steps = len(order)
        self.pad = any(schedule.pad for schedule in self._schedules)

    def progress(self, epoch: int, step: int) -> Progress:
        each = enumerate(self._schedules)
        starts = tuple(min(schedule.boundary(self._taken(bucket, step)), schedule.count) for bucket, schedule in each)
        return Progress(epoch, sum(starts), starts)

    def positions(self, step: int, rank: int) -> np.ndarray:
        """Padding repeats a position of the bucket, plus the epoch's length."""
        bucket = self._bucket_of_step[step]
        places = self._schedules[bucket].positions(self._taken(bucket, step), rank)
        members = self._members[bucket]
        return members[places % len(members)] + self._count * (places >= len(members))

    def _taken(self, bucket: int, step: int) -> int:
        """The bucket's steps that come before this one."""
        return int(np.searchsorted(self._steps_of[bucket], step))


class StreamSchedule:
    """Each rank goes through samples of its own. All take equally many in each step but the last."""

    def __init__(self, whole: Schedule, legs: Sequence[Leg]) -> None:
        """If the number of ranks is the same as in the last leg, that leg continues."""
        self._whole = whole
        goes_on = bool(legs) and legs[-1].ranks == whole.world_size
        self.earlier_legs = tuple(legs[:-1] if goes_on else legs)
        self.done = legs[-1].done if goes_on else 0  # by each rank, in this leg
        self.world_size = whole.world_size
        self.steps = whole.steps
        self.pad = whole.pad

    def progress(self, epoch: int, step: int) -> Progress:
        ranks = self.world_size
        taken = self._taken(step)
        legs = (*self.earlier_legs, Leg(ranks, self.done + taken))
        return Progress(epoch, self._whole.start + ranks * taken, legs=legs)

    def sizes(self, step: int, rank: int) -> tuple[int, int]:
        """The samples that the rank takes in this step, and the repeats that pad them."""
        whole = self._whole
        start = self._taken(step)
        stop = self._taken(step + 1) if step + 1 < self.steps else dealt(whole.total, rank, whole.world_size)
        padding = max(stop - dealt(whole.count - whole.start, rank, whole.world_size), 0)
        return stop - start - padding, padding

    def _taken(self, step: int) -> int:
        """The samples that each rank takes before `step`. Steps are full, except to leave each later one a sample."""
        return min(step * self._whole.batch_size, self._whole.total // self._whole.world_size - (self.steps - step))
