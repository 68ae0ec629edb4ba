"""Loader: exact epochs of augmented batches, for any number of ranks, resumable at any batch."""

import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from imgpack import hashing
from imgpack.augment.recipe import Recipe
from imgpack.cpus import group_rank
from imgpack.dataset import Dataset, view_of
from imgpack.dataset.stream_dataset import stream_of
from imgpack.errors import ImgpackError, OptionError, check_at_least, check_choice, warn
from imgpack.loader import order
from imgpack.loader.batch import Batch
from imgpack.loader.batch_maker import BatchMaker, BatchOptions
from imgpack.loader.checks import check_dataset, hint_at_index
from imgpack.loader.drift import LONG_PASS, DriftWatch, group_store
from imgpack.loader.lightning import EpochSetter, sampler_for
from imgpack.loader.orderings import EpochOrder, StreamOrdering, TableOrdering
from imgpack.loader.passes import Iteration, OrderCheck, Passes
from imgpack.loader.ranks import resolve_rank, warn_of_misfit
from imgpack.loader.schedule import Progress, Schedule
from imgpack.loader.state import read_state, write_state
from imgpack.loader.supply import Preparer, Supply, batches_of

if TYPE_CHECKING:
    import torch

_CHOICES = 1  # numbers the augmentations' own sequence of random numbers


class Loader:
    """Batches of a Dataset. Each pass over it is the next epoch. docs/loader.md says more.

    batch_size: Samples in a batch, on each rank.
    recipe: The augmentations; or a list of recipes, for that many views of each image. It can be reassigned.
    fields: The names that `batch.fields` is to have. By default, all but instance masks.
    shuffle: True for a full shuffle, or "block" for runs of neighbours, which suit remote storage.
    weights: "balanced", or one for each sample or each joined source: draw with replacement. For objects and
        multi-label rows, "balanced" is repeat-factor sampling. In a stream or a block shuffle there is one for each
        source, and a source repeats no sample until it has given all of them.
    sampler: A torch sampler with a length, in place of `shuffle` and `weights`.
    seed: With the epoch, it decides the order and every random choice.
    drop_last, pad: End an uneven epoch by dropping samples, or by repeating some and marking them in `batch.valid`.
    rank, world_size: By default, those of torch.distributed.
    backend, device, output: What decodes and augments, where batches go, and whether they are tensors.
    threads, prefetch: By default, this rank's CPUs; and enough batches in the making to keep them busy.
    process: Run the threads in a process of their own.
    cut: Decode only the crop, by the seek index where there is one. By default on, but not for DALI on a GPU.
    dct_scaling: Decode large JPEGs at a reduced scale, which changes pixels slightly.
    on_error: "skip" leaves damaged samples out and lists them in `skipped`.
    prepare: A function that a thread runs on each batch ahead of the trainer, such as a tokeniser. The loader yields
        what it returns; or the batch, if that is None.
    layout: With "NHWC", images and pairs have the shape N x H x W x C.
    fixed_shapes, max_objects: Pad every batch to `batch_size` samples, and every image to `max_objects` objects.
        `batch.valid` and `batch.fields["object_valid"]` are false for the padding.
    images: False reads no picture, for training on arrays alone. `batch.images` is then None.
    bands: For a dataset with pixels="native": the bands to load and their order, numbered from 0.
    """

    batch_sampler = None  # Lightning reads this attribute of any loader that has a `sampler`
    _preparer: Preparer | None = None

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
        prepare: Callable[[Batch], Any] | None = None,
        layout: Literal["NCHW", "NHWC"] = "NCHW",
        fixed_shapes: bool = False,
        max_objects: int | None = None,
        images: bool = True,
        bands: Sequence[int] | None = None,
    ) -> None:
        check_dataset(dataset)
        check_choice("shuffle", shuffle, (False, True, "block"))
        check_choice("images", images, (True, False))
        check_choice("on_error", on_error, ("fail", "skip"))
        check_choice("layout", layout, ("NCHW", "NHWC"))
        if prepare is not None and not callable(prepare):
            raise OptionError(f"prepare is {prepare!r}; expected a function that takes a batch.")
        if max_objects is not None and not fixed_shapes:
            raise OptionError("max_objects goes with fixed_shapes=True. Give that too, or leave it out.")
        for name, value in {"batch_size": batch_size, "threads": threads, "prefetch": prefetch}.items():
            check_at_least(name, 1 if value is None else value, 1)
        check_at_least("seed", seed, 0)
        if sampler is not None and (shuffle or weights is not None):
            raise OptionError("A sampler sets the order itself. Give one of it and shuffle or weights.")
        if sampler is not None and not (hasattr(sampler, "__len__") and len(sampler)):
            raise OptionError("The sampler must have a length above 0, so that every rank knows the epoch's.")
        if drop_last and pad:
            raise OptionError("drop_last and pad settle an uneven end in opposite ways. Give one of them.")

        self.dataset = dataset
        self.batch_size = batch_size
        self.skipped: list[str] = []  # keys of the damaged samples that on_error="skip" passed over
        stream = stream_of(dataset)
        self._view = view_of(dataset) if stream is None else stream.specimen.view()  # of a stream, just one sample
        self._seed = int(seed)
        self._has_sampler = sampler is not None
        checked_weights = None if weights is None else order.checked_weights(self._view, stream, weights, shuffle)
        self._ordering: TableOrdering | StreamOrdering
        if stream is None:
            self._ordering = TableOrdering(self._view, shuffle, checked_weights, sampler)
        else:
            self._ordering = StreamOrdering(stream, shuffle, checked_weights, sampler)
        self._take_rank(*resolve_rank(rank, world_size))
        self._ranked_in = os.getpid() if rank is None else None  # the process that found its own rank
        options = BatchOptions(
            fields=fields,
            backend=backend,
            device=device,
            output=output,
            threads=threads,
            prefetch=prefetch,
            process=process,
            cut=cut,
            dct_scaling=dct_scaling,
            on_error=on_error,
            layout=layout,
            fixed_shapes=fixed_shapes,
            max_objects=max_objects,
            images=images,
            bands=bands,
        )
        self._maker = BatchMaker(self._view, recipe, batch_size, options)
        self._preparer = None if prepare is None else Preparer(prepare)
        self._ordering.buckets = self._ordering.buckets_for(self._maker.spec.recipes[0])
        self._checked_order: OrderCheck | None = None  # of the order that was drawn last
        self._passes = Passes()
        self._drift = DriftWatch()
        self._ending = {"drop_last": drop_last, "pad": pad or (fixed_shapes and not drop_last)}
        self._check_has_batches()
        if stream is not None and not images:
            warn(f"{stream.path}: a stream fetches the pictures even with images=False. Open it without stream=True.")
        if images and self._maker.spec.options.cut and self._rank == 0:
            hint_at_index(self._view)

    def __setattr__(self, name: str, value: Any) -> None:
        """An assignment takes effect or is refused. Other names, and options on a subclass, are the user's own."""
        is_made = "_ending" in vars(self)
        is_fixed = name == "dataset" or (name in _FIXED and type(self) is Loader)
        if is_made and is_fixed and value is not getattr(self, name, ...):
            remedy = "Make a new Loader, and carry on with new.set_epoch(old.epoch)."
            raise OptionError(f"A Loader's {name} cannot be changed; only its recipe and batch_size can. {remedy}")
        if is_made and name == "batch_size":
            self._set_batch_size(value)
        else:
            super().__setattr__(name, value)

    @property
    def recipe(self) -> Recipe | Sequence[Recipe] | None:
        return self._maker.recipe

    @recipe.setter
    def recipe(self, recipe: Recipe | Sequence[Recipe] | None) -> None:
        """The change takes effect with the next pass."""
        maker = BatchMaker(self._view, recipe, self.batch_size, self._maker.options)
        buckets = self._ordering.buckets_for(maker.spec.recipes[0])
        if self._passes.next.position and not np.array_equal(buckets, self._ordering.buckets):  # type: ignore[arg-type]
            raise OptionError("The state that was loaded has other buckets. Set the recipe first, or between epochs.")
        self._maker = maker
        self._ordering.buckets = buckets

    @property
    def sampler(self) -> EpochSetter:
        """Lightning calls `set_epoch` on this object."""
        return sampler_for(self._set_epoch_forwards)

    def __len__(self) -> int:
        """The batches in a whole epoch, which is the same on every rank."""
        self._follow_process_group()
        return self._ordering.steps(self._whole_schedule(), self.epoch, self._seed)

    @property
    def epoch(self) -> int:
        """The epoch under way; between epochs, the one that comes next."""
        return self._passes.reached.epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. A loaded state keeps its place if it is in that epoch."""
        check_at_least("epoch", epoch, 0)
        peek = self._passes.peek
        start = peek.start if peek and peek.epoch == epoch else self._passes.next
        self._passes.choose(start if start.epoch == epoch else Progress(int(epoch)))

    def __iter__(self) -> Iterator[Batch]:
        self._follow_process_group()
        if self._ranked_in is not None and self._ordering.sampler_ranks == 1:
            warn_of_misfit(self._world_size)
        if self.batch_size != self._maker.spec.options.batch_size:
            self.recipe = self.recipe
        start = self._start()
        epoch = start.epoch
        maker = self._maker
        drawn = self._draw(epoch, self._seed)
        schedule = self._ordering.schedule(self._whole_schedule(start.position), start, drawn)
        key = hashing.derive(self._seed, epoch, self._choices)
        new_feed = self._ordering.feeds(maker, schedule, drawn, self._rank, key)

        def supply_from(step: int) -> Supply:
            batches = batches_of(maker, new_feed(step), range(step, schedule.steps), self.skipped)
            return batches if self._preparer is None else self._preparer.prepared(batches)

        supply = supply_from(0)
        end = Progress(epoch + 1)
        pid = os.getpid()
        this = self._passes.begin(start, self._checked_order, is_empty=schedule.steps == 0)
        is_exiting = sys.is_finalizing  # a pass that is open at exit ends when this module's names are gone
        try:
            for step in range(schedule.steps):
                if pid != os.getpid():  # after a fork, the batches in the making are the parent's
                    pid = os.getpid()
                    supply = supply_from(step)
                batches = [next(supply)]
                self._passes.advance(this, schedule.progress(epoch, step + 1) if step + 1 < schedule.steps else end)
                if this.is_finished or this.batches == LONG_PASS:
                    self._compare_with_ranks(this)
                yield batches.pop()  # holding no reference, so that its memory is free once the user drops it
        finally:
            supply.close()
            if not is_exiting():
                self._passes.end(this)
                self._compare_with_ranks(this)

    def state_dict(self) -> dict[str, Any]:
        """Small JSON that counts the batches handed out. It is the same on every rank."""
        reached = self._passes.reached
        checked = self._passes.order
        state = write_state(self._fingerprint, self._seed, reached, checked[1] if checked else None)
        if not reached.position and checked and self._ordering.may_remember:
            state["earlier_order"] = list(checked)
        return state | self._ordering.state_entries(reached)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next pass starts at the very next sample, whatever the threads, batch size and world size are now."""
        seed, progress = read_state(state, self._fingerprint, self._view.path)
        if progress.position:
            self._check_resumes(progress, seed, state.get("order"))
        elif (earlier := state.get("earlier_order")) and self._has_sampler:
            self._draw(earlier[0], seed)
            if self._checked_order != tuple(earlier):
                cause = "The sampler does not repeat its earlier epochs, so the next ones will not be those of that run"
                warn(f"{cause}. Resume with a new sampler, and seed any generator of its own.")
        self._seed = seed
        self._passes.choose(progress)
        self._passes.order = self._checked_order

    def close(self) -> None:
        """Stop the threads or the process now, rather than when the loader is collected. It can still be used."""
        self._maker.close()

    @functools.cached_property
    def _fingerprint(self) -> str:
        return self._ordering.fingerprint()

    @property
    def _is_shared(self) -> bool:
        """Whether other ranks read the rest of each epoch."""
        return self._world_size > 1 or self._ordering.sampler_ranks > 1

    def _set_batch_size(self, batch_size: int) -> None:
        """The change takes effect with the next pass."""
        check_at_least("batch_size", batch_size, 1)
        former = self.batch_size
        super().__setattr__("batch_size", batch_size)
        try:
            self._check_has_batches()
        except OptionError:
            super().__setattr__("batch_size", former)
            raise

    def _check_has_batches(self) -> None:
        if len(self) == 0:
            raise OptionError(f"drop_last leaves no batch of {self.batch_size} for each rank. Lower batch_size.")

    def _set_epoch_forwards(self, epoch: int) -> None:
        """Ignores an earlier epoch, so that a trainer that restarts its count does not repeat augmentations.

        Only the epoch of a peek (a pass that took one batch) can be chosen again.
        """
        peek = self._passes.peek if self._is_shared else None
        if epoch >= (peek.epoch if peek else self._passes.next.epoch):
            self.set_epoch(epoch)

    def _start(self) -> Progress:
        """Where a new pass starts.

        A peek is a pass that takes one batch, as `next(iter(loader))` does.
        It must not put one rank an epoch ahead. Yet a loop may also take one batch an epoch, and then wants
        a new order each time. So a peek's epoch is run again only if it was chosen, or if no drift could be noticed.
        """
        peek = self._passes.peek
        # A pass that is still open may not be a peek, but the first iterator of `zip(loader, loader)`.
        if peek and not peek.is_open and self._is_shared and (peek.is_chosen or group_store() is None):
            return peek.start
        if self._ordering.may_remember:  # its epochs can only be drawn in turn
            return self._passes.next
        return self._passes.fresh_start()

    def _compare_with_ranks(self, this: Iteration) -> None:
        if self._ordering.is_random and self._is_shared and this is self._passes.main:
            self._drift.note(self._passes.recent, f"{len(self.dataset)} samples, seed {self._seed}")
            if (stream := stream_of(self.dataset)) is not None:
                self._drift.compare_stream(stream.path, self._fingerprint)

    def _take_rank(self, rank: int, world_size: int) -> None:
        is_dealt = self._ordering.sampler_ranks > 1  # the sampler has done that already
        self._choices = _CHOICES + rank if is_dealt else _CHOICES
        self._rank, self._world_size = (0, 1) if is_dealt else (rank, world_size)

    def _follow_process_group(self) -> None:
        """A launcher that spawns or forks its ranks gives each a copy of a loader that was made before them."""
        if self._ranked_in not in (None, os.getpid()) and (found := group_rank()):
            self._take_rank(*found)
            self._ranked_in = os.getpid()
            self.recipe = self.recipe  # with this rank's GPU, and its share of the CPUs

    def _whole_schedule(self, position: int = 0) -> Schedule:
        return Schedule(len(self._ordering), self.batch_size, self._world_size, start=position, **self._ending)

    def _draw(self, epoch: int, seed: int) -> EpochOrder:
        drawn = self._ordering.draw(epoch, seed)
        self._checked_order = epoch, drawn.checksum
        return drawn

    def _check_resumes(self, progress: Progress, seed: int, checksum: Any) -> None:
        drawn = self._draw(progress.epoch, seed)
        left = len(self._ordering) - progress.position
        if left <= 0 or checksum != drawn.checksum or not self._ordering.fits(progress, drawn):
            remedy = "Give the same shuffle, weights or sampler, and the same buckets."
            raise ImgpackError(f"The loader state is from another order. {remedy}")
        schedule = self._ordering.schedule(self._whole_schedule(progress.position), progress, drawn)
        if schedule.pad and not self._ending["pad"]:
            cause = f"The epoch's last {left} samples cannot give {self._world_size} ranks a batch each"
            warn(f"{cause}, so some are repeated this once, and marked in batch.valid. drop_last=True drops them.")


_FIXED = {*inspect.signature(Loader).parameters, "batch_sampler"} - {"recipe", "batch_size"}
