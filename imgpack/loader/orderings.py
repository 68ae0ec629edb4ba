"""The two ways in which a Loader orders an epoch: as an array of indices, or as a stream's deal.

Both classes have the same methods, so the Loader need not know which it has.
"""

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from crc32c import crc32c

from imgpack import hashing
from imgpack.augment.recipe import Recipe
from imgpack.augment.scaling import AspectBuckets
from imgpack.dataset import View
from imgpack.dataset.frames import picture_sizes
from imgpack.dataset.stream import Stream
from imgpack.dataset.stream_dataset import needs_whole_table
from imgpack.errors import OptionError, warn
from imgpack.loader import order
from imgpack.loader.batch_maker import BatchMaker
from imgpack.loader.feed import TableFeed
from imgpack.loader.lightning import calling_trainers, is_overfitting
from imgpack.loader.sampling import Sampling
from imgpack.loader.schedule import BucketSchedule, Progress, Schedule, StreamSchedule
from imgpack.loader.state import OF_A_STREAM, WITH_BUCKETS
from imgpack.loader.streams.deal import StreamOrder
from imgpack.loader.streams.feed import StreamFeed

_BUCKETS = -1  # numbers the buckets' own sequence of random numbers
Shuffle = bool | Literal["block"]


class EpochOrder(NamedTuple):
    epoch: int
    seed: int
    checksum: int  # a saved state has it, to show that the order is still the same
    indices: np.ndarray  # of the samples; empty for a stream, whose order is never held as an array


class TableOrdering:
    """For a dataset that has an index of all its samples."""

    def __init__(self, view: View, shuffle: Shuffle, weights: np.ndarray | None, sampler: Any) -> None:
        self.buckets: np.ndarray | None = None  # each sample's, if the recipe starts with AspectBuckets
        self._view = view
        self._shuffle = shuffle
        self._weights = weights
        self._sampler = sampler
        self._sampling = Sampling(sampler, view)

    def __len__(self) -> int:
        """The samples in an epoch."""
        return len(self._view if self._sampler is None else self._sampler)

    @property
    def sampler_ranks(self) -> int:
        """The number of ranks among which the user's sampler has already divided the samples."""
        return getattr(self._sampler, "num_replicas", 1)

    @property
    def is_random(self) -> bool:
        return bool(self._shuffle) or self._chooses_samples or self.buckets is not None

    @property
    def may_remember(self) -> bool:
        """Whether an epoch's order may depend on the epochs before it."""
        return self._sampler is not None and self._sampling.may_remember

    @property
    def _chooses_samples(self) -> bool:
        return self._sampler is not None or self._weights is not None

    def fingerprint(self) -> str:
        return self._view.fingerprint()

    def buckets_for(self, recipe: Recipe) -> np.ndarray | None:
        if (step := _bucket_step(recipe)) is None:
            return None
        if self.sampler_ranks > 1:
            cause = "With AspectBuckets the loader deals out the samples"
            raise OptionError(f"{cause}. Give shuffle=True, not that sampler.")
        view = self._view
        return step.buckets_of(picture_sizes(view.source, view.rows(), view.max_pixels))

    def draw(self, epoch: int, seed: int) -> EpochOrder:
        if self._sampler is not None:
            indices = self._sampling.order(_shuffled_as(epoch), seed)
        elif is_overfitting():
            indices = np.arange(len(self._view))
        else:
            indices = order.epoch_order(self._view, seed, epoch, self._shuffle, self._weights)
        if self.sampler_ranks > 1:  # each rank has its own order, but all must save the same state
            return EpochOrder(epoch, seed, self.sampler_ranks, indices)
        checksum = crc32c(indices.data, 0 if self.buckets is None else crc32c(self.buckets.data))
        return EpochOrder(epoch, seed, checksum, indices)

    def steps(self, whole: Schedule, epoch: int, seed: int) -> int:
        """The steps of a whole epoch. The order is drawn only if it decides the buckets' sizes."""
        if self.buckets is None:
            return whole.evened().steps
        buckets = self.buckets[self.draw(epoch, seed).indices] if self._chooses_samples else self.buckets
        return BucketSchedule(whole, buckets, (), _bucket_key(epoch, seed)).steps

    def schedule(self, whole: Schedule, start: Progress, drawn: EpochOrder) -> Schedule | BucketSchedule:
        if self.buckets is None:
            return whole.evened()
        buckets = self.buckets[drawn.indices]
        if calling_trainers() and not np.array_equal(np.bincount(buckets), np.bincount(self.buckets)):
            cause = "With AspectBuckets, weights or a sampler can give each epoch another number of batches"
            effect = "Lightning counts once, so it cuts longer epochs short and skips validation after shorter ones"
            warn(f"{cause}. {effect}. Use shuffle=True, or a recipe without buckets.")
        return BucketSchedule(whole, buckets, start.buckets, _bucket_key(drawn.epoch, drawn.seed))

    def feeds(
        self, maker: BatchMaker, schedule: Any, drawn: EpochOrder, rank: int, key: int
    ) -> Callable[[int], TableFeed]:
        """Returns a function that makes the rank's feed, given the step that the feed starts at."""
        return lambda first_step: TableFeed(maker, schedule, drawn.indices, rank, key)

    def fits(self, progress: Progress, drawn: EpochOrder) -> bool:
        """Whether a loaded state has a valid position for each bucket."""
        counts = [] if self.buckets is None else np.bincount(self.buckets[drawn.indices]).tolist()
        if len(progress.buckets) != len(counts):
            return False
        return all(start in range(count + 1) for start, count in zip(progress.buckets, counts, strict=True))

    def state_entries(self, reached: Progress) -> dict[str, Any]:
        return {} if self.buckets is None else {"version": WITH_BUCKETS, "buckets": list(reached.buckets)}


class StreamOrdering:
    """For a stream. It refuses samplers and buckets, which need an index."""

    buckets: np.ndarray | None = None
    sampler_ranks = 1
    may_remember = False

    def __init__(self, stream: Stream, shuffle: Shuffle, weights: np.ndarray | None, sampler: Any) -> None:
        if sampler is not None:
            raise needs_whole_table(stream, "A sampler")
        self._stream = stream
        self._order = StreamOrder(stream, bool(shuffle), weights)
        self.is_random = self._order.is_shuffled

    def __len__(self) -> int:
        return len(self._stream)

    def fingerprint(self) -> str:
        return self._stream.fingerprint()

    def buckets_for(self, recipe: Recipe) -> np.ndarray | None:
        if _bucket_step(recipe) is not None:
            raise needs_whole_table(self._stream, "AspectBuckets")
        return None

    def draw(self, epoch: int, seed: int) -> EpochOrder:
        return EpochOrder(epoch, seed, self._order.checksum, np.arange(0))

    def steps(self, whole: Schedule, epoch: int, seed: int) -> int:
        return whole.evened().steps

    def schedule(self, whole: Schedule, start: Progress, drawn: EpochOrder) -> StreamSchedule:
        return StreamSchedule(whole.evened(), start.legs)

    def feeds(
        self, maker: BatchMaker, schedule: Any, drawn: EpochOrder, rank: int, key: int
    ) -> Callable[[int], StreamFeed]:
        deal = self._order.deal(drawn.seed, _shuffled_as(drawn.epoch), schedule.earlier_legs, schedule.world_size)
        return functools.partial(StreamFeed, maker, self._order, deal, schedule, rank, key)

    def fits(self, progress: Progress, drawn: EpochOrder) -> bool:
        return not progress.buckets

    def state_entries(self, reached: Progress) -> dict[str, Any]:
        return {"version": OF_A_STREAM, "legs": [list(leg) for leg in reached.legs]}


def _bucket_step(recipe: Recipe) -> AspectBuckets | None:
    return recipe.steps[0] if recipe.steps and isinstance(recipe.steps[0], AspectBuckets) else None


def _bucket_key(epoch: int, seed: int) -> int:
    return hashing.derive(seed, _shuffled_as(epoch), _BUCKETS)


def _shuffled_as(epoch: int) -> int:
    """With Lightning's `overfit_batches`, every epoch has the order of the first."""
    return 0 if is_overfitting() else epoch
