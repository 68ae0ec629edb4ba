"""Which samples each step of a pipeline takes. Steps count on through the epochs, as DALI's readers never end."""

import dataclasses
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from crc32c import crc32c

from imgpack.adapters.dali.options import ReaderOptions
from imgpack.dataset import View
from imgpack.errors import ImgpackError, OptionError
from imgpack.loader import order
from imgpack.loader.schedule import Progress, Schedule
from imgpack.loader.state import read_state, write_state


class _FullSteps(Schedule):
    """Only the last step is short, and may leave a rank with nothing. DALI's iterators count on that."""

    def boundary(self, step: int) -> int:
        return self.start + min(step * self.batch_size * self.world_size, self.total)


class EpochStep(NamedTuple):
    epoch: int
    schedule: Schedule  # of the epoch, or of what a loaded state has left of it
    step: int  # in that


class ReaderSteps:
    def __init__(self, view: View, options: ReaderOptions, batch_size: int, weights: Any) -> None:
        self.view = view
        self.options = options
        self.seed = options.seed
        self.whole = _FullSteps(len(view), batch_size, options.num_shards)
        self._start = Progress(0)
        self._weights = None if weights is None else order.checked_weights(view, None, weights, options.shuffle)
        self._orders: dict[int, np.ndarray] = {}  # by epoch

    @cached_property
    def fingerprint(self) -> str:
        return self.view.fingerprint()

    @property
    def is_random(self) -> bool:
        return bool(self.options.shuffle) or self._weights is not None

    def drop_last(self) -> None:
        whole = dataclasses.replace(self.whole, drop_last=True)
        if whole.steps == 0:
            cause = f"LastBatchPolicy.DROP leaves no batch of {whole.batch_size} for each rank"
            raise OptionError(f"{self.view.path}: {cause}. Lower batch_size, or use PARTIAL.")
        self.whole = whole

    def locate(self, step: int) -> EpochStep:
        first = dataclasses.replace(self.whole, start=self._start.position)
        if step < first.steps:
            return EpochStep(self._start.epoch, first, step)
        epochs, within = divmod(step - first.steps, self.whole.steps)
        return EpochStep(self._start.epoch + 1 + epochs, self.whole, within)

    def samples(self, step: int) -> tuple[np.ndarray, int]:
        """The indices of this rank's full batch, and how many of them come before the fillers."""
        epoch, schedule, within = self.locate(step)
        indices = self._order(epoch)
        own = schedule.positions(within, self.options.shard_id)
        missing = schedule.batch_size - len(own)
        if self.options.pad_last_batch:
            fillers = np.full(missing, own[-1] if len(own) else -1)
        else:
            fillers = np.arange(missing) * schedule.world_size + self.options.shard_id
        return indices[np.concatenate([own, fillers]) % len(indices)], len(own)

    def state_after(self, steps: int) -> dict[str, Any]:
        epoch, schedule, within = self.locate(steps)
        progress = schedule.progress(epoch, within)
        checksum = crc32c(self._order(epoch).data) if progress.position else None
        return write_state(self.fingerprint, self.seed, progress, checksum)

    def start_from(self, state: Mapping[str, Any]) -> None:
        seed, progress = read_state(state, self.fingerprint, self.view.path)
        if progress.position:
            indices = order.epoch_order(self.view, seed, progress.epoch, self.options.shuffle, self._weights)
            if progress.position >= len(indices) or state.get("order") != crc32c(indices.data):
                raise ImgpackError("The loader state is from another order. Give the same random_shuffle or weights.")
        self.seed = seed
        self._start = progress
        self._orders = {}

    def _order(self, epoch: int) -> np.ndarray:
        """The epoch's order. Two epochs are cached, since reading ahead enters the next one before the trainer does."""
        if epoch not in self._orders:
            self._orders = {near: kept for near, kept in self._orders.items() if abs(near - epoch) == 1}
            self._orders[epoch] = order.epoch_order(self.view, self.seed, epoch, self.options.shuffle, self._weights)
        return self._orders[epoch]
