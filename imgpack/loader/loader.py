"""Loader: exact epochs of augmented batches, for any number of ranks, resumable at any batch."""

import math
import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from crc32c import crc32c
from numpy.typing import ArrayLike

from imgpack import hashing
from imgpack.augment.backend import Settings
from imgpack.augment.recipe import Recipe
from imgpack.augment.scaling import AspectBuckets
from imgpack.cpus import cpus_per_rank
from imgpack.dataset import Dataset, view_of
from imgpack.dataset.frames import picture_sizes
from imgpack.errors import ImgpackError, OptionError, check_at_least, check_choice, warn
from imgpack.loader import order
from imgpack.loader.batch import Batch
from imgpack.loader.checks import check_parts, fields_to_load, hint_at_index
from imgpack.loader.delivery import Delivery, only
from imgpack.loader.pool import Pool
from imgpack.loader.process import ProcessPool
from imgpack.loader.schedule import BucketSchedule, Progress, Schedule
from imgpack.loader.work import IMAGES, Rendered, Request, Setup

if TYPE_CHECKING:
    import torch

STATE_VERSION = 2  # only a loader with buckets writes it; all others write version 1
_BUCKETS, _ORDER, _CHOICES = -1, 0, 1  # streams of random numbers
_IMAGES_PER_THREAD = 48  # in flight: a few chunks each, so that no thread waits for the slowest
_LEAST_PREFETCH, _LEAST_REMOTE_PREFETCH = 3, 8  # batches; remote ones spend most of their time waiting
_SMALL_BATCH = 16  # smaller ones are not prefetched any further


class Loader:
    """Batches of a Dataset. Each pass over it is the next epoch. docs/training.md says more.

    batch_size: Samples in a batch, on each rank.
    recipe: The augmentations; or a list of recipes, for that many views of each image.
    fields: The names that `batch.fields` is to have. By default, all but instance masks.
    shuffle: True for a full shuffle, or "block" for runs of neighbours, which suit remote storage.
    weights: "balanced", or one for each sample: draw with replacement.
    sampler: A torch sampler with a length, in place of `shuffle` and `weights`.
    seed: With the epoch, it decides the order and every random choice.
    drop_last, pad: End an uneven epoch by dropping samples, or by repeating some and marking them in `batch.valid`.
    rank, world_size: By default, those of torch.distributed.
    backend, device, output: What decodes and augments, where batches go, and whether they are tensors.
    threads, prefetch: By default, this rank's CPUs; and enough batches in the making to keep them busy.
    process: Run the threads in a process of their own.
    cut: Use the seek index. By default on, but not for DALI on a GPU.
    dct_scaling: Decode large JPEGs at a reduced scale, which changes pixels slightly.
    on_error: "skip" leaves damaged samples out and lists them in `skipped`.
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int = 1,
        recipe: Recipe | Sequence[Recipe] | None = None,
        *,
        fields: Sequence[str] | None = None,
        shuffle: bool | Literal["block"] = False,
        weights: Literal["balanced"] | ArrayLike | None = None,
        sampler: "torch.utils.data.Sampler[int] | Sequence[int] | None" = None,
        seed: int = 0,
        drop_last: bool = False,
        pad: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        backend: Literal["cpu", "dali"] = "cpu",
        device: "str | int | torch.device" = "cpu",
        output: Literal["torch", "numpy"] = "torch",
        threads: int | None = None,
        prefetch: int | None = None,
        process: bool = False,
        cut: bool | None = None,
        dct_scaling: bool = True,
        on_error: Literal["fail", "skip"] = "fail",
    ) -> None:
        self._has_views = isinstance(recipe, Sequence)
        recipes = tuple(recipe) if isinstance(recipe, Sequence) else (recipe or Recipe(),)
        check_parts(dataset, recipes, backend, process)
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
        self._view = view_of(dataset)
        self._shuffle, self._seed, self._on_error = shuffle, int(seed), on_error
        self._sampler: Any = sampler
        self._weights = None if weights is None else order.sample_weights(self._view, weights)
        self._rank, self._world_size = order.resolve_rank(rank, world_size)
        self._stream = _CHOICES
        if getattr(sampler, "num_replicas", 1) > 1:  # it has dealt out the samples already
            self._stream += self._rank
            self._rank, self._world_size = 0, 1
        self._parts = self._view.fields.chosen_parts(fields, self._view.path)
        store = fields_to_load(self._view, self._parts, recipes, on_error)
        self._buckets = self._buckets_for(recipes[0])
        self._checked_order: tuple[int, int] | None = None  # the latest epoch's number, and its order's checksum
        self._next = Progress(0)  # where the next pass starts
        self._reached = Progress(0)  # how far this one is
        self._ending = {"drop_last": drop_last, "pad": pad}
        if len(self) == 0:
            raise OptionError(f"drop_last leaves no batch of {batch_size} for each rank. Lower batch_size.")

        self._delivery = Delivery(output, device, recipes)
        gpu, source, threads = self._delivery.gpu, self._view.source, threads or cpus_per_rank()
        if cut is None:
            cut = backend == "cpu" or gpu is None
        if cut and self._rank == 0:
            hint_at_index(self._view)
        if prefetch is None:
            least = _LEAST_REMOTE_PREFETCH if source.is_remote else _LEAST_PREFETCH
            prefetch = max(least, math.ceil(_IMAGES_PER_THREAD * threads / max(batch_size, _SMALL_BATCH)))
        is_packed = source.manifest is not None
        settings = Settings(threads, batch_size, cut, dct_scaling, self._view.max_pixels, gpu, is_packed)
        self._setup = Setup(source, store, recipes, backend, settings, prefetch)
        self._pool_type = ProcessPool if process else Pool
        self._pool: Pool | ProcessPool | None = None

    def __len__(self) -> int:
        """The batches in a whole epoch, which is the same on every rank."""
        is_drawn = self._buckets is not None and (self._sampler is not None or self._weights is not None)
        indices = self._order(self.epoch, self._seed) if is_drawn else slice(None)  # which then fill the buckets
        return self._schedule(Progress(self.epoch), indices, self._seed).steps

    @property
    def epoch(self) -> int:
        """The epoch under way; between epochs, the one that comes next."""
        return self._reached.epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. A loaded state keeps its place if it is in that epoch."""
        check_at_least("epoch", epoch, 0)
        if epoch != self._next.epoch:
            self._next = Progress(int(epoch))
        self._reached = self._next

    def __iter__(self) -> Iterator[Batch]:
        start, epoch = self._next, self._next.epoch
        indices = self._order(epoch, self._seed)
        schedule = self._schedule(start, indices, self._seed)
        self._next = end = Progress(epoch + 1)
        self._reached = start if schedule.steps else end
        pool, pid, key = self._usable_pool(), os.getpid(), hashing.derive(self._seed, epoch, self._stream)
        pending: deque[tuple[Any, np.ndarray, np.ndarray]] = deque()
        try:
            for step in range(schedule.steps):
                if pid != os.getpid():  # after a fork, the batches in the making are the parent's
                    pool, pid = self._usable_pool(), os.getpid()
                    pending.clear()
                for ahead in range(step + len(pending), min(step + self._setup.prefetch + 1, schedule.steps)):
                    positions = schedule.positions(ahead, self._rank)
                    chosen = indices[positions % len(indices)]
                    request = Request(self._view.rows(chosen), positions, key)
                    pending.append((pool.submit(request), chosen, positions < len(indices)))
                batches = [self._batch(*pending[0])]
                pending.popleft()
                self._reached = schedule.progress(epoch, step + 1) if step + 1 < schedule.steps else end
                yield batches.pop()  # holding no reference, so that its memory is free once the user drops it
        finally:
            for task, _, _ in pending:
                task.cancel()

    def state_dict(self) -> dict[str, Any]:
        """Small JSON that counts the batches handed out. It is the same on every rank."""
        epoch, position, buckets = self._reached
        checksum = self._checked_order[1] if position and self._checked_order else None
        where = {"seed": self._seed, "epoch": epoch, "position": position, "order": checksum}
        state = {"version": 1, "dataset": self._fingerprint, **where}
        return state if self._buckets is None else state | {"version": STATE_VERSION, "buckets": list(buckets)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next pass starts at the very next sample, whatever the threads, batch size and world size are now."""
        fields = state if hasattr(state, "get") else {}
        version, seed, epoch, position = (fields.get(name, -1) for name in ("version", "seed", "epoch", "position"))
        if isinstance(version, int) and version > STATE_VERSION:
            raise ImgpackError(f"The loader state has version {version}, newer than this imgpack. Upgrade imgpack.")
        if not all(isinstance(number, int) and number >= 0 for number in (version, seed, epoch, position)):
            raise ImgpackError("This is not a loader state. Give what Loader.state_dict() returned.")
        if state.get("dataset") != self._fingerprint:
            cause = "the loader state is from a dataset with other samples or labels"
            raise ImgpackError(f"{self._view.path}: {cause}. Open that one, or start a new epoch with set_epoch.")
        progress = Progress(epoch, position, tuple(state.get("buckets") or ()))
        if position:
            self._check_resumes(progress, seed, state.get("order"))
        self._seed = seed
        self._next = self._reached = progress

    def close(self) -> None:
        """Stop the threads or the process now, rather than when the loader is collected. It can still be used."""
        if self._pool is not None and self._pool.is_usable:
            self._pool.close()
        self._pool = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_pool": None}

    @cached_property
    def _fingerprint(self) -> str:
        return self._view.fingerprint()

    def _usable_pool(self) -> Pool | ProcessPool:
        if self._pool is None or not self._pool.is_usable:
            self._pool = self._pool_type(self._setup)
        return self._pool

    def _buckets_for(self, recipe: Recipe) -> np.ndarray | None:
        """Each sample's."""
        if not (recipe.steps and isinstance(recipe.steps[0], AspectBuckets)):
            return None
        if getattr(self._sampler, "num_replicas", 1) > 1:
            raise OptionError(
                "With AspectBuckets the loader deals out the samples. Give shuffle=True, not that sampler."
            )
        view = self._view
        return recipe.steps[0].buckets_of(picture_sizes(view.source, view.rows(), view.max_pixels))

    def _schedule(self, start: Progress, indices: np.ndarray | slice, seed: int) -> Schedule | BucketSchedule:
        count = len(self.dataset if self._sampler is None else self._sampler)
        whole = Schedule(count, self.batch_size, self._world_size, start=start.position, **self._ending)
        if self._buckets is None:
            return whole.evened()
        return BucketSchedule(whole, self._buckets[indices], start.buckets, hashing.derive(seed, start.epoch, _BUCKETS))

    def _check_resumes(self, progress: Progress, seed: int, checksum: Any) -> None:
        indices = self._order(progress.epoch, seed)
        counts = [] if self._buckets is None else np.bincount(self._buckets[indices]).tolist()
        starts, left = progress.buckets, len(indices) - progress.position
        are_within = (start in range(count + 1) for start, count in zip(starts, counts, strict=False))
        fits = len(starts) == len(counts) and all(are_within)
        if left <= 0 or not fits or (progress.epoch, checksum) != self._checked_order:
            remedy = "Give the same shuffle, weights or sampler, and the same buckets."
            raise ImgpackError(f"The loader state is from another order. {remedy}")
        if self._schedule(progress, indices, seed).pad and not self._ending["pad"]:
            cause = f"The epoch's last {left} samples cannot give {self._world_size} ranks a batch each"
            warn(f"{cause}, so some are repeated this once, and marked in batch.valid. drop_last=True drops them.")

    def _order(self, epoch: int, seed: int) -> np.ndarray:
        key = hashing.derive(seed, epoch, _ORDER)
        if self._sampler is not None:
            indices = order.sampler_order(self._view, self._sampler, key, epoch)
        elif self._weights is not None:
            indices = order.weighted_order(self._weights, key)
        elif self._shuffle == "block":
            indices = order.block_order(self._view, key)
        else:
            indices = hashing.permutation(key, len(self.dataset)) if self._shuffle else np.arange(len(self.dataset))
        is_shared = getattr(self._sampler, "num_replicas", 1) == 1
        checksum = crc32c(indices.data, 0 if self._buckets is None else crc32c(self._buckets.data))
        self._checked_order = epoch, checksum if is_shared else self._sampler.num_replicas
        return indices

    def _batch(self, task: Any, indices: np.ndarray, valid: np.ndarray) -> Batch:
        rendered: Rendered = task.result()
        delivery, kept = self._delivery, np.arange(len(indices))
        if rendered.failures:
            kept = self._skip(rendered.failures, indices)
            valid = valid[kept] & ~np.isin(kept, list(rendered.failures))
            indices = indices[kept]
        images, fields = [], []
        for view, (recipe, plan) in enumerate(zip(self._setup.recipes, rendered.plans, strict=True)):
            pixels = delivery.images(only(rendered.arrays[view, IMAGES], kept), recipe)
            images.append(delivery.finish(pixels, plan.finishing, kept))
            carried = delivery.fields(rendered, view, recipe, self._setup.store.fields, kept)
            fields.append({name: carried[name] for name in self._parts})
        labels = delivery.labels(self._view.labels_at(indices), rendered.plans[0].finishing)
        shown: Any = slice(None) if self._has_views else 0
        places = delivery.on_host(indices), delivery.on_device(valid)
        return Batch(images[shown], labels, *places, self._view, fields[shown], rendered.plans, kept)

    def _skip(self, failures: dict[int, ImgpackError], indices: np.ndarray) -> np.ndarray:
        """The places that stay. A batch with none keeps one, black and not valid, so that the ranks stay in step."""
        first = failures[min(failures)]
        if self._on_error == "fail":
            raise first
        if not self.skipped:
            warn(f"Skipping damaged samples; loader.skipped lists them. {first}")
        self.skipped += self._view.keys(indices[sorted(failures)])
        return np.array([at for at in range(len(indices)) if at not in failures] or [0])
