"""Loader: exact epochs of augmented batches, for any number of ranks, resumable at any batch."""

import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from crc32c import crc32c
from numpy.typing import ArrayLike

from imgpack import hashing
from imgpack.augment.recipe import Recipe
from imgpack.augment.scaling import AspectBuckets
from imgpack.cpus import group_rank
from imgpack.dataset import Dataset, view_of
from imgpack.dataset.frames import picture_sizes
from imgpack.errors import ImgpackError, OptionError, check_at_least, check_choice, warn
from imgpack.loader import order
from imgpack.loader.batch import Batch
from imgpack.loader.checks import check_dataset, hint_at_index
from imgpack.loader.maker import Maker, Making
from imgpack.loader.ranks import resolve_rank, warn_of_misfit
from imgpack.loader.sampling import Sampling
from imgpack.loader.schedule import BucketSchedule, Progress, Schedule

if TYPE_CHECKING:
    import torch

STATE_VERSION = 2  # only a loader with buckets writes it; all others write version 1
_BUCKETS, _ORDER, _CHOICES = -1, 0, 1  # streams of random numbers


class _EpochSetter(NamedTuple):
    loader: "Loader"

    def set_epoch(self, epoch: int) -> None:
        """Only forwards, so that a trainer that starts its count again does not repeat augmentations."""
        if epoch > self.loader.epoch:
            self.loader.set_epoch(epoch)


class Loader:
    """Batches of a Dataset. Each pass over it is the next epoch. docs/training.md says more.

    batch_size: Samples in a batch, on each rank.
    recipe: The augmentations; or a list of recipes, for that many views of each image. It may be set anew.
    fields: The names that `batch.fields` is to have. By default, all but instance masks.
    shuffle: True for a full shuffle, or "block" for runs of neighbours, which suit remote storage.
    weights: "balanced", or one for each sample or each joined source: draw with replacement.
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

    batch_sampler = None  # Lightning reads it of whatever has a `sampler`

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
        check_dataset(dataset)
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
        self._shuffle, self._seed = shuffle, int(seed)
        self._sampler: Any = sampler
        self._sampling = Sampling(sampler, self._view, _ORDER)
        self._weights = None if weights is None else order.sample_weights(self._view, weights)
        self._take_rank(*resolve_rank(rank, world_size))
        self._ranked_in = os.getpid() if rank is None else None  # the process that found its own rank
        how = Making(fields, backend, device, output, threads, prefetch, process, cut, dct_scaling, on_error)
        self._maker = Maker(self._view, recipe, batch_size, how)
        self._buckets = self._buckets_for(self._maker.setup.recipes[0])
        self._checked_order: tuple[int, int] | None = None  # the latest epoch's number, and its order's checksum
        self._next = Progress(0)  # where the next pass starts
        self._reached = Progress(0)  # how far this one is
        self._ending = {"drop_last": drop_last, "pad": pad}
        if len(self) == 0:
            raise OptionError(f"drop_last leaves no batch of {batch_size} for each rank. Lower batch_size.")
        if self._maker.setup.settings.cut and self._rank == 0:
            hint_at_index(self._view)

    @property
    def recipe(self) -> Recipe | Sequence[Recipe] | None:
        return self._maker.recipe

    @recipe.setter
    def recipe(self, recipe: Recipe | Sequence[Recipe] | None) -> None:
        """From the next pass on."""
        maker = Maker(self._view, recipe, self.batch_size, self._maker.how)
        buckets = self._buckets_for(maker.setup.recipes[0])
        if self._next.position and not np.array_equal(buckets, self._buckets):  # type: ignore[arg-type]
            raise OptionError("The state that was loaded has other buckets. Set the recipe first, or between epochs.")
        self._maker, self._buckets = maker, buckets

    @property
    def sampler(self) -> _EpochSetter:
        """Where Lightning looks for something to tell the epoch to."""
        return _EpochSetter(self)

    def __len__(self) -> int:
        """The batches in a whole epoch, which is the same on every rank."""
        self._follow_process_group()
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
        self._follow_process_group()
        if self._ranked_in is not None and getattr(self._sampler, "num_replicas", 1) == 1:
            warn_of_misfit(self._world_size)
        if self.batch_size != self._maker.setup.settings.batch_size:
            self.recipe = self.recipe
        start, epoch, maker = self._next, self._next.epoch, self._maker
        indices = self._order(epoch, self._seed)
        schedule = self._schedule(start, indices, self._seed)
        self._next = end = Progress(epoch + 1)
        self._reached = start if schedule.steps else end
        pool, pid, key = maker.usable_pool(), os.getpid(), hashing.derive(self._seed, epoch, self._stream)
        pending: deque[tuple[Any, np.ndarray, np.ndarray]] = deque()
        try:
            for step in range(schedule.steps):
                if pid != os.getpid():  # after a fork, the batches in the making are the parent's
                    pool, pid = maker.usable_pool(), os.getpid()
                    pending.clear()
                for ahead in range(step + len(pending), min(step + maker.setup.prefetch + 1, schedule.steps)):
                    positions = schedule.positions(ahead, self._rank)
                    chosen = indices[positions % len(indices)]
                    request = maker.request(chosen, positions, key)
                    pending.append((pool.submit(request), chosen, positions < len(indices)))
                batches = [maker.batch(*pending[0], self.skipped)]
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
        state: dict[str, Any] = {"version": 1, "dataset": self._fingerprint, **where}
        if not position and self._checked_order and self._sampler is not None and self._sampling.may_remember:
            state["earlier_order"] = list(self._checked_order)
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
        elif (earlier := state.get("earlier_order")) and self._sampler is not None:
            self._order(earlier[0], seed)
            if self._checked_order != tuple(earlier):
                cause = "The sampler does not repeat its earlier epochs, so the next ones will not be those of that run"
                warn(f"{cause}. Resume with a new sampler, and seed any generator of its own.")
        self._seed = seed
        self._next = self._reached = progress

    def close(self) -> None:
        """Stop the threads or the process now, rather than when the loader is collected. It can still be used."""
        self._maker.close()

    @cached_property
    def _fingerprint(self) -> str:
        return self._view.fingerprint()

    def _take_rank(self, rank: int, world_size: int) -> None:
        is_dealt = getattr(self._sampler, "num_replicas", 1) > 1  # the sampler has done that already
        self._stream = _CHOICES + rank if is_dealt else _CHOICES
        self._rank, self._world_size = (0, 1) if is_dealt else (rank, world_size)

    def _follow_process_group(self) -> None:
        """A launcher that spawns or forks its ranks gives each a copy of a loader that was made before them."""
        if self._ranked_in not in (None, os.getpid()) and (found := group_rank()):
            self._take_rank(*found)
            self._ranked_in = os.getpid()
            self.recipe = self.recipe  # with this rank's GPU, and its share of the CPUs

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
            indices = self._sampling.order(epoch, seed)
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
