"""Loader: exact epochs of augmented batches, for any number of ranks, resumable at any batch."""

import warnings
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from crc32c import crc32c

from imgpack import hashing
from imgpack.augment.backend import Settings
from imgpack.augment.recipe import Recipe
from imgpack.cpus import cpus_per_rank
from imgpack.dataset import Dataset
from imgpack.errors import ImgpackError, ImgpackWarning, OptionError, check_at_least, check_choice, require
from imgpack.loader import order
from imgpack.loader.batch import Batch
from imgpack.loader.delivery import Delivery
from imgpack.loader.pool import Job, Pool, Rendered, Setup
from imgpack.loader.process import ProcessPool
from imgpack.loader.ranks import resolve_rank
from imgpack.loader.schedule import Schedule

STATE_VERSION = 1
_ORDER, _CHOICES = 0, 1  # streams of random numbers


class Loader:
    """Batches of a Dataset. Each pass over it is the next epoch. docs/training.md explains every option.

    `batch_size` is per rank. `recipe` may be a list, which gives that many views of each image. `shuffle` is
    False, True or "block"; or give `weights` ("balanced", or one per sample), or a torch `sampler`.
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int = 1,
        recipe: Recipe | Sequence[Recipe] | None = None,
        *,
        shuffle: bool | str = False,
        weights: Any = None,
        sampler: Any = None,
        seed: int = 0,
        drop_last: bool = False,
        pad: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        backend: str = "cpu",
        device: Any = "cpu",
        output: str = "torch",
        threads: int | None = None,
        prefetch: int | None = None,
        process: bool = False,
        cut: bool | None = None,
        dct_scaling: bool = True,
        on_error: str = "fail",
    ) -> None:
        self._has_views = isinstance(recipe, Sequence)
        recipes = tuple(recipe) if isinstance(recipe, Sequence) else (recipe or Recipe(),)
        _check_parts(dataset, recipes, backend, process)
        check_choice("shuffle", shuffle, (False, True, "block"))
        check_choice("on_error", on_error, ("fail", "skip"))
        for name, value in {"batch_size": batch_size, "threads": threads, "prefetch": prefetch}.items():
            check_at_least(name, 1 if value is None else value, 1)
        check_at_least("seed", seed, 0)
        if (sampler is not None and (shuffle or weights is not None)) or (weights is not None and shuffle == "block"):
            raise OptionError("shuffle, weights and sampler each set the order. Give one of them.")
        if sampler is not None and not (hasattr(sampler, "__len__") and len(sampler)):
            raise OptionError("The sampler must have a length above 0, so that every rank knows the epoch's.")
        if drop_last and pad:
            raise OptionError("drop_last and pad settle an uneven end in opposite ways. Give one of them.")

        self.dataset, self.batch_size = dataset, batch_size
        self.skipped: list[str] = []  # keys of the damaged samples that on_error="skip" passed over
        self._shuffle, self._sampler, self._seed, self._on_error = shuffle, sampler, int(seed), on_error
        self._weights = None if weights is None else order.sample_weights(dataset, weights)
        self._rank, self._world_size = resolve_rank(rank, world_size)
        self._stream = _CHOICES
        if getattr(sampler, "num_replicas", 1) > 1:  # it has dealt out the samples already
            self._rank, self._world_size, self._stream = 0, 1, _CHOICES + self._rank
        self._ending = {"drop_last": drop_last, "pad": pad}
        if len(self) == 0:
            raise OptionError(f"drop_last leaves no batch of {batch_size} for each rank. Lower batch_size.")

        self._delivery = Delivery(output, device, recipes, len(dataset.classes))
        gpu, threads = self._delivery.gpu, threads or cpus_per_rank()
        cut = backend == "cpu" or gpu is None if cut is None else cut
        settings = Settings(threads, cut, dct_scaling, dataset._max_pixels, gpu)
        prefetch = prefetch or max(8 if dataset._source.is_remote else 3, -(-48 * threads // max(batch_size, 16)))
        self._setup = Setup(dataset._source, recipes, backend, settings, batch_size, prefetch)
        self._pool_type = ProcessPool if process else Pool
        self._pool: Pool | ProcessPool | None = None
        self._next = self._reached = (0, 0)  # epoch and position: where the next pass starts; how far this one is
        self._checked_order: tuple[int, int] | None = None  # the latest epoch's number, and its order's checksum

    def __len__(self) -> int:
        """The batches in a whole epoch, which is the same on every rank."""
        return self._schedule(0).steps

    @property
    def epoch(self) -> int:
        """The epoch under way; between epochs, the one that comes next."""
        return self._reached[0]

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. A loaded state keeps its place if it is in that epoch."""
        check_at_least("epoch", epoch, 0)
        self._next = self._reached = self._next if self._next[0] == epoch else (int(epoch), 0)

    def __iter__(self) -> Iterator[Batch]:
        epoch, start = self._next
        indices, schedule = self._order(epoch, self._seed), self._schedule(start)
        self._next, self._reached = (epoch + 1, 0), (epoch, start) if schedule.steps else (epoch + 1, 0)
        if self._pool is None or not self._pool.is_usable:
            self._pool = self._pool_type(self._setup)
        pool, key = self._pool, hashing.derive(self._seed, epoch, self._stream)
        pending: deque[tuple[Any, np.ndarray, np.ndarray]] = deque()
        try:
            for step in range(schedule.steps):
                for ahead in range(step + len(pending), min(step + self._setup.prefetch + 1, schedule.steps)):
                    positions = schedule.positions(ahead, self._rank)
                    chosen = indices[positions % len(indices)]
                    task = pool.submit(Job(self.dataset._rows(chosen), positions, key))
                    pending.append((task, chosen, positions < len(indices)))
                batches = [self._batch(pending[0][0].result(), *pending[0][1:])]
                pending.popleft()
                self._reached = (epoch, schedule.boundary(step + 1)) if step + 1 < schedule.steps else (epoch + 1, 0)
                yield batches.pop()  # holding no reference, so that its memory is free once the user drops it
        finally:
            for task, _, _ in pending:
                task.cancel()

    def state_dict(self) -> dict[str, Any]:
        """Small JSON that counts the batches handed out. It is the same on every rank."""
        epoch, position = self._reached
        checksum = self._checked_order[1] if position and self._checked_order else None
        where = {"seed": self._seed, "epoch": epoch, "position": position, "order": checksum}
        return {"version": STATE_VERSION, "dataset": self._fingerprint, **where}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next pass starts at the very next sample, whatever the threads, batch size and world size are now."""
        numbers = (
            [state.get(name) for name in ("version", "seed", "epoch", "position")] if hasattr(state, "get") else []
        )
        if numbers and isinstance(numbers[0], int) and numbers[0] > STATE_VERSION:
            raise ImgpackError(f"The loader state has version {numbers[0]}, newer than this imgpack. Upgrade imgpack.")
        if not numbers or not all(isinstance(number, int) and number >= 0 for number in numbers):
            raise ImgpackError("This is not a loader state. Give what Loader.state_dict() returned.")
        seed, epoch, position = state["seed"], state["epoch"], state["position"]
        if state.get("dataset") != self._fingerprint:
            raise ImgpackError(
                f"{self.dataset._source.path}: the loader state is from a dataset with other samples or labels. "
                "Open that one, or start a new epoch with set_epoch."
            )
        if position and (
            position >= len(self._order(epoch, seed)) or (epoch, state.get("order")) != self._checked_order
        ):
            raise ImgpackError("The loader state is from another order. Give the same shuffle, weights or sampler.")
        self._schedule(position)
        self._seed, self._next, self._reached = seed, (epoch, position), (epoch, position)

    def close(self) -> None:
        """Stop the threads or the process now, rather than when the loader is collected. It can still be used."""
        if self._pool is not None and self._pool.is_usable:
            self._pool.close()
        self._pool = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_pool": None}

    @cached_property
    def _fingerprint(self) -> str:
        return self.dataset._fingerprint()

    def _schedule(self, start: int) -> Schedule:
        count = len(self.dataset if self._sampler is None else self._sampler)
        return Schedule(count, self.batch_size, self._world_size, start=start, **self._ending)

    def _order(self, epoch: int, seed: int) -> np.ndarray:
        key = hashing.derive(seed, epoch, _ORDER)
        if self._sampler is not None:
            indices = order.sampler_order(self.dataset, self._sampler, key, epoch)
        elif self._weights is not None:
            indices = order.weighted_order(self._weights, key)
        elif self._shuffle == "block":
            indices = order.block_order(self.dataset, key)
        else:
            indices = hashing.permutation(key, len(self.dataset)) if self._shuffle else np.arange(len(self.dataset))
        is_shared = getattr(self._sampler, "num_replicas", 1) == 1
        self._checked_order = epoch, crc32c(indices.data) if is_shared else self._sampler.num_replicas
        return indices

    def _batch(self, rendered: Rendered, indices: np.ndarray, valid: np.ndarray) -> Batch:
        delivery, kept, views = self._delivery, np.arange(len(indices)), rendered.views
        if rendered.failures:
            kept = self._skip(rendered.failures, indices)
            valid = valid[kept] & ~np.isin(kept, list(rendered.failures))
            indices, views = indices[kept], [view[kept] for view in views]
        parts = zip(views, self._setup.recipes, rendered.finishing, strict=True)
        images = [delivery.finish(delivery.images(view, recipe), ops, kept) for view, recipe, ops in parts]
        labels = delivery.labels(self.dataset._labels_at(indices), rendered.finishing[0])
        shown = images if self._has_views else images[0]
        return Batch(shown, labels, delivery.on_host(indices), delivery.on_device(valid), self.dataset)

    def _skip(self, failures: dict[int, ImgpackError], indices: np.ndarray) -> np.ndarray:
        """The places that stay. A batch with none keeps one, black and not valid, so that the ranks stay in step."""
        first = failures[min(failures)]
        if self._on_error == "fail":
            raise first
        if not self.skipped:
            warnings.warn(f"Skipping damaged samples; loader.skipped lists them. {first}", ImgpackWarning, stacklevel=4)
        self.skipped += self.dataset._source.keys(self.dataset._rows(indices[sorted(failures)]))
        return np.array([at for at in range(len(indices)) if at not in failures] or [0])


def _check_parts(dataset: Dataset, recipes: tuple[Recipe, ...], backend: str, process: bool) -> None:
    check_choice("backend", backend, ("cpu", "dali"))
    if not isinstance(dataset, Dataset):
        raise OptionError(f"Expected a Dataset, not {type(dataset).__name__}. Open the data with imgpack.open.")
    if len(dataset) == 0:
        raise OptionError(f"{dataset._source.path}: the dataset is empty. Check the subset or filter.")
    if not recipes or not all(isinstance(recipe, Recipe) for recipe in recipes):
        raise OptionError(
            "Expected a Recipe, or a list of them for several views. Wrap steps in augment.Recipe([...])."
        )
    kinds = {op.kind for recipe in recipes for plan in [recipe._outline()] for op in (*plan.ops, *plan.finishing)}
    if len(recipes) > 1 and kinds & {"mixup", "cutmix"}:
        raise OptionError("Views share one set of labels, so they cannot be mixed. Leave out MixUp and CutMix.")
    if backend == "dali":
        if "function" in kinds or process:
            raise OptionError("Your own functions, and process=True, need backend='cpu'.")
        require("nvidia.dali", "dali", "The DALI back end")
