"""Makes batches of the samples that it is asked for. Which those are is up to the Loader, or to torch's DataLoader."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from imgpack import hashing
from imgpack.augment.recipe import Recipe, has_one_size, outline, picks_of
from imgpack.augment.rendering import BackendOptions
from imgpack.cpus import cpus_per_rank
from imgpack.dataset import View
from imgpack.errors import ImgpackError, warn
from imgpack.fields import OUTLINES
from imgpack.loader.batch import Batch
from imgpack.loader.checks import check_recipes, fields_to_load
from imgpack.loader.delivery import Destination, Handover
from imgpack.loader.job import BatchSpec, PendingBatch, RenderedBatch, Request, UnfitSampleError
from imgpack.loader.pool import ThreadPool
from imgpack.loader.process import ProcessPool
from imgpack.loader.tracks import IMAGES

# In flight: more than a chunk each, so that no thread waits for the slowest. Many threads take larger chunks.
_IMAGES_PER_THREAD, _IMAGES_PER_THREAD_OF_MANY = 96, 192
_FEW_THREADS = 8
_LEAST_PREFETCH, _LEAST_REMOTE_PREFETCH = 3, 8  # batches; remote ones spend most of their time waiting
# For the batches in flight, unless the least number of them needs more.
_BYTES_FOR_FEW_THREADS, _BYTES_FOR_MANY = 1 << 30, 2 << 30
_USUAL_OBJECTS = 7  # in an image, as in COCO
_SMALL_BATCH = 16  # smaller ones are not prefetched any further
_JOB_IMAGES = 64  # smaller batches are made several at once, since planning costs as much for few images as for many
_PARTNERS = 1  # a stream of random numbers, apart from those of the recipes
_VALUE_BYTES = {"uint8": 1, "float32": 4}  # the others have 2


class BatchOptions(NamedTuple):
    """The Loader's options of these names."""

    fields: Sequence[str] | None = None
    backend: str = "cpu"
    device: Any = "cpu"
    output: str = "torch"
    threads: int | None = None
    prefetch: int | None = None
    process: bool = False
    cut: bool | None = None
    dct_scaling: bool = True
    on_error: str = "fail"


class Ticket(NamedTuple):
    """For one batch that is in the making."""

    job: PendingBatch  # which may make other batches too
    first: int  # its first sample's place in the job
    indices: np.ndarray
    positions: np.ndarray
    resubmit: Callable[[], list["Ticket"]] | None  # starts a job for it alone, if it shares one


def _once(job: PendingBatch) -> PendingBatch:
    """A job that several tickets can ask for its result, or for its error."""

    @functools.cache
    def outcome() -> RenderedBatch | UnfitSampleError:
        try:
            return job.result()
        except UnfitSampleError as error:
            return error

    def result() -> RenderedBatch:
        if isinstance(found := outcome(), UnfitSampleError):
            raise found
        return found

    return job._replace(result=result)


def _batches_per_job(spec: BatchSpec) -> int:
    """Several only if no image depends on which others share its batch."""
    plans = list(map(outline, spec.recipes))
    if spec.backend != "cpu" or any(op.needs_batch or op.runs_python for plan in plans for op in plan.all_ops):
        return 1
    if any(plan.unpadded_sizes is not None for plan in plans):  # PadToBatch
        return 1
    most = min(_JOB_IMAGES // spec.options.batch_size, spec.prefetch // 3)
    return most if most > 1 and all(has_one_size(recipe, spec.grid) for recipe in spec.recipes) else 1


def _sample_bytes(recipes: Sequence[Recipe], view: View, parts: list[str], gpu: int | None) -> int:
    """About how much of the pool's memory one takes. Images for a GPU are bytes until they are there."""
    masks = {mask.name for mask in view.fields.masks}.intersection(parts)
    of_masks = len(masks) + (_USUAL_OBJECTS if OUTLINES in parts else 0)
    total = 0
    for recipe in recipes:
        value_bytes = _VALUE_BYTES.get(recipe.dtype, 2) if gpu is None else 1
        total += int(outline(recipe).sizes[0].prod()) * (3 * value_bytes + of_masks)
    return total


def _prefetch(batch_size: int, sample_bytes: int, threads: int, is_remote: bool) -> int:
    are_few = threads <= _FEW_THREADS
    affordable = (_BYTES_FOR_FEW_THREADS if are_few else _BYTES_FOR_MANY) // (batch_size * sample_bytes)
    images = threads * (_IMAGES_PER_THREAD if are_few else _IMAGES_PER_THREAD_OF_MANY)
    wanted = math.ceil(images / max(batch_size, _SMALL_BATCH))
    return max(min(wanted, affordable), _LEAST_REMOTE_PREFETCH if is_remote else _LEAST_PREFETCH)


def _backend_options(view: View, batch_size: int, options: BatchOptions, gpu: int | None) -> BackendOptions:
    is_dali = options.backend == "dali"
    cut = options.cut
    if cut is None:
        cut = not (is_dali and gpu is not None)
    is_packed = view.source.manifest is not None
    return BackendOptions(
        threads=options.threads or cpus_per_rank(),
        batch_size=batch_size,
        cut=cut,
        dct_scaling=options.dct_scaling,
        max_pixels=view.max_pixels,
        gpu=gpu,
        is_proven=is_packed,
        reads_records=cut or (is_dali and not is_packed),
    )


class BatchMaker:
    """It owns the pool. `submit` starts batches there, and `batch` waits for one and puts it together."""

    def __init__(
        self, view: View, recipe: Recipe | Sequence[Recipe] | None, batch_size: int, options: BatchOptions
    ) -> None:
        self.recipe = recipe
        self.options = options
        self._view = view
        recipes = tuple(recipe) if isinstance(recipe, Sequence) else (recipe or Recipe(),)
        check_recipes(recipes, options.backend, options.process)
        self._parts = view.fields.chosen_parts(options.fields, view.path)
        store = fields_to_load(view, self._parts, recipes, options.on_error)
        self._destination = Destination(options.output, options.device, recipes)
        of_backend = _backend_options(view, batch_size, options, self._destination.gpu)
        sample_bytes = _sample_bytes(recipes, view, self._parts, self._destination.gpu)
        prefetch = options.prefetch or _prefetch(batch_size, sample_bytes, of_backend.threads, view.source.is_remote)
        self.spec = BatchSpec(view.source, store, self._parts, recipes, options.backend, of_backend, prefetch)
        self._batches_per_job = _batches_per_job(self.spec)
        self._picks = np.array(max(map(picks_of, recipes), key=len))
        self._pool: ThreadPool | ProcessPool | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_pool": None}

    def _usable_pool(self) -> ThreadPool | ProcessPool:
        if self._pool is None or not self._pool.is_usable:
            self._pool = (ProcessPool if self.options.process else ThreadPool)(self.spec)
        return self._pool

    def next_steps(self, step: int, pending: int, count: int) -> range:
        """Of an epoch of `count` steps, those to submit now, when `pending` from `step` on are in the making."""
        has_room = pending + self._batches_per_job <= self.spec.prefetch + 1
        return range(step + pending, min(step + pending + self._batches_per_job, count) if has_room else 0)

    def submit(
        self, batches: list[tuple[np.ndarray, np.ndarray]], key: int, among: np.ndarray | None = None
    ) -> list[Ticket]:
        """Start one job for some batches, each given by its samples' indices and their positions in the epoch.

        `among` has the indices of the whole epoch, from which any partners are drawn. Without it, they come from the
        whole dataset, and the job has the pool to itself.
        """
        indices, positions = map(np.concatenate, zip(*batches, strict=True))
        if among is None:
            in_flight = 2 * len(indices)
        else:
            in_flight = min((self.spec.prefetch + 1) * len(batches[0][0]), len(among))
        rows = self._view.rows(self._with_partners(indices, positions, key, among))
        job = self._usable_pool().submit(Request(rows, positions, key, in_flight))
        if len(batches) == 1:
            return [Ticket(job, 0, indices, positions, None)]
        job = _once(job)
        firsts = itertools.accumulate((len(own) for own, _ in batches), initial=0)
        return [
            Ticket(job, first, *batch, functools.partial(self.submit, [batch], key, among))
            for first, batch in zip(firsts, batches, strict=False)
        ]

    def _with_partners(
        self, indices: np.ndarray, positions: np.ndarray, key: int, among: np.ndarray | None
    ) -> np.ndarray:
        """The indices of all the sources."""
        if len(self._picks) == 1:
            return indices
        picks, count = self._picks[:, None], len(self._view if among is None else among)
        keys = hashing.hashes(hashing.derive(key, _PARTNERS), positions)
        drawn = (hashing.hashes(keys, picks) % np.uint64(count)).astype(np.int64)
        return np.where(picks == 0, indices, drawn if among is None else among[drawn]).reshape(-1)

    def close(self) -> None:
        if self._pool is not None and self._pool.is_usable:
            self._pool.close()
        self._pool = None

    def batch(self, ticket: Ticket, valid: np.ndarray, skipped: list[str]) -> Batch:
        """Wait for it, and deliver it. The keys of damaged samples go to `skipped`."""
        ticket, rendered = self._waited_for(ticket)
        destination = self._destination
        indices = ticket.indices
        kept = np.arange(ticket.first, ticket.first + len(indices))
        if rendered.failures and (failures := _failures_among(rendered, kept)):
            is_sound = self._skip(failures, ticket, skipped)
            stays = np.flatnonzero(is_sound) if is_sound.any() else np.arange(1)  # so that the ranks stay in step
            kept, indices, valid = kept[stays], indices[stays], (valid & is_sound)[stays]
        by_recipe = [self._delivered(rendered, number, kept) for number in range(len(rendered.plans))]
        images: Any = [each.pop(IMAGES) for each in by_recipe]
        fields: Any = [{name: each[name] for name in self._parts} for each in by_recipe]
        if not isinstance(self.recipe, Sequence):
            images, fields = images[0], fields[0]
        labels = destination.labels(self._view.labels_at(indices), rendered.plans[0].finishing)
        places = destination.on_host(indices), destination.on_device(valid)
        return Batch(images, labels, *places, self._view, fields, rendered.plans, kept)

    def _waited_for(self, ticket: Ticket) -> tuple[Ticket, RenderedBatch]:
        """It is made again by itself if the other batches of its job have had a say in it.

        They have when a step changes the size of only a few images, or when only a few masks need a wider type.
        """
        if ticket.resubmit is None:
            return ticket, ticket.job.result()
        with contextlib.suppress(UnfitSampleError):
            if (rendered := ticket.job.result()).is_divisible:
                return ticket, rendered
        self._batches_per_job = 1
        (ticket,) = ticket.resubmit()
        return ticket, ticket.job.result()

    def _delivered(self, rendered: RenderedBatch, number: int, kept: np.ndarray) -> dict[str, Any]:
        """One recipe's images and fields, by name."""
        spec, plan = self.spec, rendered.plans[number]
        handover = Handover(self._destination, spec.recipes[number], plan, kept, spec.backend)
        done = {track.name: track.deliver(rendered.arrays[number, track.name], handover) for track in spec.tracks}
        done |= {name: [texts[at] for at in kept.tolist()] for name, texts in rendered.captions.items()}
        if plan.objects and spec.store.objects:
            for name in plan.objects.columns.keys() & self._parts:
                done[name] = handover.by_object(plan.objects.columns[name], spec.store.objects, name)
        return done

    def _skip(self, failures: dict[int, ImgpackError], ticket: Ticket, skipped: list[str]) -> np.ndarray:
        """Returns which of the batch's samples are sound."""
        first = failures[min(failures)]
        if self.options.on_error == "fail":
            raise first
        if not skipped:
            warn(f"Skipping damaged samples; loader.skipped lists them. {first}")
        is_sound = ~np.isin(ticket.first + np.arange(len(ticket.indices)), list(failures))
        skipped += self._view.keys(ticket.indices[~is_sound])
        return is_sound


def _failures_among(rendered: RenderedBatch, images: np.ndarray) -> dict[int, ImgpackError]:
    """Those of the sources that these images are made from."""
    sources = {source for plan in rendered.plans for source in plan.sources_of(images).tolist()}
    return {source: error for source, error in rendered.failures.items() if source in sources}
