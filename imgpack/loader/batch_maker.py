"""Makes batches of the samples that it is asked for. Which those are is up to the Loader, or to torch's DataLoader."""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from imgpack import hashing
from imgpack.augment.native.checks import check_fits_pixels
from imgpack.augment.recipe import Recipe, has_one_size, outline, picks_of
from imgpack.augment.rendering import BackendOptions
from imgpack.cpus import cpus_per_rank
from imgpack.dataset import FieldStore, View
from imgpack.dataset.held import Held
from imgpack.dataset.stream import Lost
from imgpack.errors import ImgpackError, LeftOutError, warn
from imgpack.fields import OUTLINES, array_fields
from imgpack.loader.arrays import deliver_arrays
from imgpack.loader.batch import Batch, Provenance
from imgpack.loader.checks import check_recipes, fields_to_load, parts_without_images
from imgpack.loader.delivery import Destination, Handover
from imgpack.loader.job import BatchSpec, PendingBatch, RenderedBatch, Request, UnfitSampleError
from imgpack.loader.pool import ThreadPool
from imgpack.loader.process import ProcessPool
from imgpack.loader.shaping import FixedShapes
from imgpack.loader.tracks import IMAGES
from imgpack.option_values import parse_bands

_IMAGES_PER_THREAD = 96  # in flight: more than one chunk, so that no thread waits for the slowest
_IMAGES_PER_THREAD_OF_MANY = 192  # with many threads, chunks are larger
_FEW_THREADS = 8
_LEAST_PREFETCH = 3  # batches
_LEAST_REMOTE_PREFETCH = 8  # remote batches spend most of their time waiting
# The memory limit for the batches in flight. The minimum prefetch may exceed it.
_BYTES_FOR_FEW_THREADS = 1 << 30
_BYTES_FOR_MANY = 2 << 30
_USUAL_OBJECTS = 7  # in an image, as in COCO
_SMALL_BATCH = 16  # smaller ones are not prefetched any further
_JOB_IMAGES = 64  # smaller batches are made several at once, since planning costs as much for few images as for many
_JOB_ARRAYS = 2048  # the same for a job without images
_JOB_BYTES = 4 << 20  # of such a job; more would not stay in the CPU's cache
_PARTNERS = 1  # numbers the partners' own sequence of random numbers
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
    layout: str = "NCHW"
    fixed_shapes: bool = False
    max_objects: int | None = None
    images: bool = True
    bands: Sequence[int] | None = None


class Ticket(NamedTuple):
    """A handle on one batch that is being made."""

    job: PendingBatch  # which may make other batches too
    first: int  # its first sample's place in the job
    indices: np.ndarray
    positions: np.ndarray
    view: View  # in which `indices` are looked up
    resubmit: Callable[[], list["Ticket"]] | None  # starts a job for it alone, if it shares one
    surplus: Sequence[Lost] = ()  # samples that a stream's pieces held beyond their counts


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


def _tickets(
    job: PendingBatch, batches: list[tuple[np.ndarray, np.ndarray]], view: View, alone: Callable[[int], list[Ticket]]
) -> list[Ticket]:
    """`alone` starts a job for just one of the batches."""
    if len(batches) == 1:
        return [Ticket(job, 0, *batches[0], view, None)]
    job = _once(job)
    firsts = list(itertools.accumulate((len(own) for own, _ in batches), initial=0))
    return [Ticket(job, firsts[at], *batch, view, functools.partial(alone, at)) for at, batch in enumerate(batches)]


def _batches_per_job(spec: BatchSpec) -> int:
    """A job makes several batches only if no image depends on the other images of its batch."""
    plans = list(map(outline, spec.recipes))
    ops = [op for plan in plans for op in plan.all_ops]
    if spec.backend != "cpu" or any(op.needs_batch or op.runs_python for op in ops):
        return 1
    if any(plan.unpadded_sizes is not None for plan in plans):  # PadToBatch
        return 1
    most = min(_JOB_IMAGES // spec.options.batch_size, spec.prefetch // 3)
    return most if most > 1 and all(has_one_size(recipe, spec.grid) for recipe in spec.recipes) else 1


def _sample_bytes(recipes: Sequence[Recipe], view: View, parts: list[str], gpu: int | None) -> int:
    """About how much of the pool's memory one sample takes. Images for a GPU stay uint8 until they reach it."""
    masks = {mask.name for mask in view.fields.masks}.intersection(parts)
    of_masks = len(masks) + (_USUAL_OBJECTS if OUTLINES in parts else 0)
    total = 0
    for recipe in recipes:
        value_bytes = _VALUE_BYTES.get(recipe.dtype, 2) if gpu is None or view.bands else 1
        total += int(outline(recipe).sizes[0].prod()) * (view.bands.count * value_bytes + of_masks)
    return total


def _array_bytes(store: FieldStore) -> int:
    """The average size of one sample's array fields."""
    sizes = (store.blobs[array.name].source.column("size") for array in array_fields(store.fields))
    return sum(int(each[:_JOB_ARRAYS].mean()) for each in sizes if each is not None)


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
        bands=view.bands,
    )


class BatchMaker:
    """Owns the pool. `submit` starts batches in the pool, and `batch` waits for one and assembles it."""

    _fixed: FixedShapes | None = None

    def __init__(
        self, view: View, recipe: Recipe | Sequence[Recipe] | None, batch_size: int, options: BatchOptions
    ) -> None:
        self.recipe = recipe
        self.options = options
        if options.bands is not None:
            view = view.changed(new_bands=view.bands.choosing(parse_bands(options.bands), view.path))
        self._view = view
        recipes = tuple(recipe) if isinstance(recipe, Sequence) else (recipe or Recipe(),)
        check_recipes(recipes, options.backend, options.process)
        for each in recipes if options.images else ():
            check_fits_pixels(each, view.bands, options.backend, view.path)
        if options.layout == "NHWC":  # so that delivering needs no copy
            recipes = tuple(dataclasses.replace(each, channels_last=True) for each in recipes)
        self._parts = view.fields.chosen_parts(options.fields, view.path)
        if not options.images:
            self._parts = parts_without_images(view, self._parts, recipe, options)
        store = fields_to_load(view, self._parts, recipes, options.on_error)
        self._destination = Destination(options.output, options.device, recipes)
        if options.fixed_shapes:
            self._fixed = FixedShapes(view, self._parts, batch_size, options.max_objects, self._destination)
        of_backend = _backend_options(view, batch_size, options, self._destination.gpu)
        threads = of_backend.threads
        is_remote = view.source.is_remote
        spec = functools.partial(BatchSpec, view.source, store, self._parts, recipes, options.backend, of_backend)
        if options.images:
            sample_bytes = _sample_bytes(recipes, view, self._parts, self._destination.gpu) + _array_bytes(store)
            self.spec = spec(options.prefetch or _prefetch(batch_size, sample_bytes, threads, is_remote))
            self._batches_per_job = _batches_per_job(self.spec)
        else:
            per_job = max(min(_JOB_BYTES // max(_array_bytes(store), 1), _JOB_ARRAYS) // batch_size, 1)
            jobs = max(threads + 1, _LEAST_REMOTE_PREFETCH if is_remote else _LEAST_PREFETCH)
            self.spec = spec(options.prefetch or per_job * jobs, has_images=False)
            self._batches_per_job = max(min(per_job, self.spec.prefetch // 3), 1)
        self._picks = np.array(max(map(picks_of, recipes), key=len))
        self._pool: ThreadPool | ProcessPool | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_pool": None}

    def _usable_pool(self) -> ThreadPool | ProcessPool:
        if self._pool is None or not self._pool.is_usable:
            self._pool = (ProcessPool if self.options.process else ThreadPool)(self.spec)
        return self._pool

    def next_steps(self, step: int, pending: int, count: int) -> range:
        """The steps to submit now.

        The epoch has `count` steps, and `pending` of them, from `step` on, are under way.
        """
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
        rows = self._view.rows(self.with_partners(indices, positions, key, among))
        job = self._usable_pool().submit(Request(rows, positions, key, in_flight))
        return _tickets(job, batches, self._view, lambda at: self.submit([batches[at]], key, among))

    def submit_held(self, held: Held, batches: list[tuple[np.ndarray, np.ndarray]], key: int) -> list[Ticket]:
        """For a stream. A batch is its sources' places in `held`, with a row for each pick, and its positions."""
        rows = np.hstack([places for places, _ in batches]).reshape(-1)
        positions = np.concatenate([own for _, own in batches])
        in_flight = (self.spec.prefetch + 1) * len(batches[0][1])
        job = self._usable_pool().submit(Request(rows, positions, key, in_flight, held))
        numbered = [(held.numbers[places[0]], own) for places, own in batches]
        return _tickets(job, numbered, held.view_by_numbers(), lambda at: self.submit_held(held, [batches[at]], key))

    @property
    def takes_partners(self) -> bool:
        return len(self._picks) > 1

    def with_partners(
        self, indices: np.ndarray, positions: np.ndarray, key: int, among: np.ndarray | None
    ) -> np.ndarray:
        """The indices of the samples, followed by those of any partners that a step such as Mosaic needs."""
        if len(self._picks) == 1:
            return indices
        picks = self._picks[:, None]
        count = len(self._view if among is None else among)
        keys = hashing.hashes(hashing.derive(key, _PARTNERS), positions)
        drawn = (hashing.hashes(keys, picks) % np.uint64(count)).astype(np.int64)
        return np.where(picks == 0, indices, drawn if among is None else among[drawn]).reshape(-1)

    def close(self) -> None:
        if self._pool is not None and self._pool.is_usable:
            self._pool.close()
        self._pool = None

    def batch(self, ticket: Ticket, valid: np.ndarray, skipped: list[str]) -> Batch:
        """Wait for the ticket's batch, and deliver it. The keys of damaged samples go to `skipped`."""
        if ticket.surplus:
            self._pass_over([lost.error for lost in ticket.surplus], [lost.key for lost in ticket.surplus], skipped)
        ticket, rendered = self._waited_for(ticket)
        destination = self._destination
        indices = ticket.indices
        kept = np.arange(ticket.first, ticket.first + len(indices))
        if rendered.failures and (failures := _failures_among(rendered, kept)):
            is_sound = self._skip(failures, ticket, skipped)
            stays = np.flatnonzero(is_sound) if is_sound.any() else np.arange(1)  # so that the ranks stay in step
            kept = kept[stays]
            indices = indices[stays]
            valid = (valid & is_sound)[stays]
        unmoved = self._unmoved_fields(rendered, kept)
        by_recipe = [self._delivered(rendered, number, kept, unmoved) for number in range(len(rendered.plans))]
        by_recipe = by_recipe or [{IMAGES: None, **unmoved}]
        finishing = rendered.plans[0].finishing if rendered.plans else []
        labels = destination.labels(ticket.view.labels_at(indices), finishing)
        if fixed := self._fixed:
            by_recipe = [fixed.padded(number, each, ticket.view, indices) for number, each in enumerate(by_recipe)]
            labels, kept, indices = map(fixed.filled, (labels, kept, indices))
            valid = np.pad(valid, (0, len(indices) - len(valid)))
        images: Any = [each.pop(IMAGES) for each in by_recipe]
        fields: Any = by_recipe
        if not isinstance(self.recipe, Sequence):
            images = images[0]
            fields = fields[0]
        places = destination.on_host(indices), destination.on_device(valid)
        is_reshaped = bool(fixed) or self.options.layout == "NHWC"
        provenance = Provenance(ticket.view, rendered.plans, kept, is_reshaped)
        return Batch(images, labels, *places, fields=fields, _provenance=provenance)

    def _waited_for(self, ticket: Ticket) -> tuple[Ticket, RenderedBatch]:
        """Wait for a batch, and make it again alone if the other batches of its job affected it.

        That happens when a step changes the size of only a few images, or when only a few masks need a wider type.
        """
        if ticket.resubmit is None:
            return ticket, ticket.job.result()
        with contextlib.suppress(UnfitSampleError):
            if (rendered := ticket.job.result()).is_divisible:
                return ticket, rendered
        self._batches_per_job = 1
        (ticket,) = ticket.resubmit()
        return ticket, ticket.job.result()

    def _unmoved_fields(self, rendered: RenderedBatch, kept: np.ndarray) -> dict[str, Any]:
        """Captions and arrays, which are the same for every recipe."""
        fields: dict[str, Any] = {
            name: [texts[at] for at in kept.tolist()] for name, texts in rendered.captions.items()
        }
        for array in self.spec.arrays:
            memory = rendered.arrays[0, array.name]
            edges = rendered.edges[array.name]
            fields[array.name] = deliver_arrays(array, memory, edges, kept, self._destination)
        return fields

    def _delivered(
        self, rendered: RenderedBatch, number: int, kept: np.ndarray, unmoved: dict[str, Any]
    ) -> dict[str, Any]:
        """One recipe's images and fields, by name."""
        spec = self.spec
        plan = rendered.plans[number]
        handover = Handover(self._destination, spec.recipes[number], plan, kept, spec.backend, self.options.layout)
        done = {track.name: track.deliver(rendered.arrays[number, track.name], handover) for track in spec.tracks}
        done |= {name: values.copy() if isinstance(values, list) else values for name, values in unmoved.items()}
        if plan.objects and spec.store.objects:
            for name in plan.objects.columns.keys() & self._parts:
                done[name] = handover.by_object(plan.objects.columns[name], spec.store.objects, name)
        return {name: done[name] for name in (IMAGES, *self._parts)}

    def _skip(self, failures: dict[int, ImgpackError], ticket: Ticket, skipped: list[str]) -> np.ndarray:
        """Returns which of the batch's samples are sound."""
        is_sound = ~np.isin(ticket.first + np.arange(len(ticket.indices)), list(failures))
        errors = [failures[source] for source in sorted(failures)]
        self._pass_over(errors, ticket.view.keys(ticket.indices[~is_sound]), skipped)
        return is_sound

    def _pass_over(self, errors: Sequence[ImgpackError], keys: list[str], skipped: list[str]) -> None:
        fatal = [error for error in errors if not isinstance(error, LeftOutError)]
        if fatal and self.options.on_error == "fail":
            raise fatal[0]
        if not skipped:
            warn(f"Skipping damaged samples; loader.skipped lists them. {errors[0]}")
        skipped += keys


def _failures_among(rendered: RenderedBatch, images: np.ndarray) -> dict[int, ImgpackError]:
    """The failures of the source pictures that these images are made from."""
    sources = {source for plan in rendered.plans for source in plan.sources_of(images).tolist()}
    sources = sources or set(images.tolist())  # with no images, there are no plans
    return {source: error for source, error in rendered.failures.items() if source in sources}
