"""The source that DALI calls for each batch, with threads that read ahead."""

import contextlib
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from imgpack.adapters.dali.options import ReaderOptions
from imgpack.adapters.dali.outputs import Output, ReaderOutputs
from imgpack.adapters.dali.steps import ReaderSteps
from imgpack.errors import OptionError, warn
from imgpack.loader.drift import group_store

_LEAST_AHEAD = 2  # batches
_LEAST_REMOTE_AHEAD = 8  # remote batches spend most of their time waiting


class Feeder:
    """A batch depends on its step's number alone, which is all that DALI's checkpoints keep of a source."""

    def __init__(self, options: ReaderOptions, batch_size: int, threads: int) -> None:
        self.outputs = ReaderOutputs(options.open(), options)
        self.steps = ReaderSteps(self.outputs.view, options, batch_size, self.outputs.weights)
        self.has_started = False
        least = _LEAST_REMOTE_AHEAD if self.outputs.view.source.is_remote else _LEAST_AHEAD
        self._ahead = options.prefetch_queue_depth or max(threads, least)
        self._threads = ThreadPoolExecutor(self._ahead, "imgpack-dali")
        self._coming: dict[int, Future[list[Output]]] = {}  # by step

    def __call__(self, info: Any) -> list[Output]:
        if info.epoch_idx:
            cause = "Another source has ended the pipeline's epoch, so imgpack's reader would repeat its batches"
            raise OptionError(f"{cause}. Let that source go on without StopIteration, as DALI's readers do.")
        if not self.has_started:
            self.has_started = True
            self._compare_seed_with_ranks()
        for step in range(info.iteration, info.iteration + self._ahead + 1):
            if step not in self._coming:
                self._coming[step] = self._threads.submit(self.outputs.of, *self.steps.samples(step))
        return self._coming.pop(info.iteration).result()

    def _compare_seed_with_ranks(self) -> None:
        """DALI's readers are often given a seed for each rank. No rank waits here: the first leaves its seed."""
        steps = self.steps
        options = self.steps.options
        if options.num_shards == 1 or not steps.is_random or (store := group_store()) is None:
            return
        with contextlib.suppress(RuntimeError):  # the store ends with rank 0, which may be done already
            name = f"imgpack/dali/{len(steps.view)} samples in {options.num_shards} shards"
            number = store.add(f"{name}/readers of {options.shard_id}", 1)
            if (first := int(store.compare_set(f"{name}/{number}", "", str(steps.seed)))) != steps.seed:
                warn(f"{unequal_seeds(first, steps.seed)}.")


def unequal_seeds(first: int, second: int) -> str:
    cause = f"The ranks' readers have the seeds {first} and {second}, so samples would be missed and others repeated"
    return f"{cause}. Give them all one seed; each pipeline may keep a seed of its own"
