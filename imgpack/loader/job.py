"""One batch's way through the pool: plan it, read and render it in chunks, and gather the arrays."""

import dataclasses
import functools
import math
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, NamedTuple

import numpy as np

from imgpack import hashing
from imgpack.augment.ops import UnfitImage
from imgpack.augment.plan import Plan
from imgpack.augment.recipe import Recipe, draw_plan, outline
from imgpack.augment.rendering import BackendOptions, Renderer
from imgpack.dataset import Blobs, FieldStore, Source, unfit, unreadable
from imgpack.dataset.held import Held
from imgpack.errors import DamagedError, ImgpackError
from imgpack.fields import OBJECTS, OUTLINES, Array, Captions, ObjectRows, StoredObjects, array_fields, grid_of
from imgpack.fields.outline_table import OutlineTable, parse_outlines
from imgpack.images import holds_pixels, sizes_of
from imgpack.loader.arrays import ArrayReader, ReadArrays
from imgpack.loader.reading import ChunkReader
from imgpack.loader.tracks import IMAGES, Planned, RenderTools, Track, tracks_of

# A chunk's cost is in JPEG bytes, or the equivalent in other work. Small chunks stay in the CPU's cache, but each takes
# time under the interpreter lock, which matters more with more threads.
_LEAST_CHUNK_COST = 8 << 20  # about sixty photos
_CHUNK_COST_PER_THREAD = 3 << 20
_OUTPUT_PIXELS_PER_COST = 4  # as much work as one byte of JPEG
_RAW_BYTE_COST = 2  # not their work, which is little: a chunk of pixels must stay in the CPU's cache once it is read
_CHUNKS_PER_THREAD = 1.5  # in flight, so that none waits for the slowest
_MOST_CHUNK_PIXELS = 26 << 20  # so that a thread keeps its work space
_LARGEST_CHUNK = 128  # samples; more would save no time


@dataclasses.dataclass(frozen=True)
class BatchSpec:
    """What all of a loader's batches are made from."""

    source: Source
    store: FieldStore  # the fields that are delivered, or that steps go by
    parts: list[str]  # that are delivered
    recipes: tuple[Recipe, ...]
    backend: str
    options: BackendOptions
    prefetch: int
    has_images: bool = True

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def reading(self, held: Held) -> "BatchSpec":
        view = held.view()
        parts = [part for field in self.store.fields for part in field.parts]
        return dataclasses.replace(self, source=view.source, store=view.fields.needed_for(parts))

    @functools.cached_property
    def tracks(self) -> list[Track]:
        return tracks_of(self.source, self.store.needed_for(self.parts)) if self.has_images else []

    @functools.cached_property
    def arrays(self) -> list[Array]:
        return array_fields(self.store.fields)

    @functools.cached_property
    def is_remote(self) -> bool:
        blobs = [*(track.blobs for track in self.tracks), *(self.store.blobs[array.name] for array in self.arrays)]
        return any(each.source.is_remote for each in blobs)

    @functools.cached_property
    def objects(self) -> StoredObjects | None:
        return self.store.objects.stored_in(self.store.values[OBJECTS]) if self.store.objects else None

    @functools.cached_property
    def outlines(self) -> Blobs | None:
        """The objects' outlines, if a step of a recipe needs them."""
        if OUTLINES not in self.store.blobs:  # a stream has a spec for each job, so draw no plan in vain
            return None
        is_read = any(outline(recipe).reads_outlines for recipe in self.recipes)
        return self.store.blobs[OUTLINES] if is_read else None

    @functools.cached_property
    def grid(self) -> int:
        return grid_of(self.store.fields)


class Request(NamedTuple):
    """Which batch to make."""

    rows: np.ndarray  # of the source
    positions: np.ndarray  # in the epoch
    key: int  # of the epoch's random choices
    in_flight: int  # about how many samples the pool has in the making
    held: Held | None = None  # a stream's samples, which then are the source


class RenderedBatch(NamedTuple):
    """A batch as the pool leaves it."""

    arrays: dict[
        tuple[int, str], Any
    ]  # by recipe and track; all are in the pool's memory. Array fields go under recipe 0
    plans: list[Plan]  # each recipe's, with only its geometry and finishing
    captions: dict[str, list[str]]
    failures: dict[int, ImgpackError]  # by source
    is_divisible: bool = True  # into smaller batches; see `Renderer`
    edges: dict[str, np.ndarray] = {}  # noqa: RUF012  # for each array field, the samples' byte offsets


class PendingBatch(NamedTuple):
    """What a pool gives for a request."""

    result: Callable[[], RenderedBatch]
    cancel: Callable[[], None]


class UnfitSampleError(ImgpackError):
    """The recipe cannot take a sample, or leaves it at another size than the others."""


class BatchJob:
    """Makes one request's arrays. A planner thread calls `plan`, workers render its chunks, and `finish` waits."""

    def __init__(self, spec: BatchSpec, array_reader: ArrayReader, request: Request) -> None:
        self._spec = spec
        self._array_reader = array_reader
        self._request = request
        self._readers: list[ChunkReader] = []  # one for each track
        self._renderers: list[Renderer] = []
        self._plans: list[Plan] = []
        self._arrays: dict[str, ReadArrays] = {}
        self._outline_failures: dict[int, ImgpackError] = {}  # in the outlines that steps need
        self._is_cancelled = False

    def plan(self, tools: RenderTools, readers: Executor, workers: Executor) -> list[Future[None]]:
        """Draw the plans, start reading what they need, and hand the chunks to the workers."""
        if self._is_cancelled:
            return []
        spec = self._spec
        rows = self._request.rows
        array_threads = readers if spec.is_remote else workers
        of_arrays = [array_threads.submit(self._read_arrays)] if spec.arrays else []
        for track in spec.tracks:
            self._readers.append(ChunkReader(track.blobs.source, track.blobs.rows(rows), spec.options, track.as_files))
        if spec.backend == "cpu":
            self._readers[0].leave_large_files()
        facts = self._readers[0].facts()
        sizes = sizes_of(facts)
        for track, reader in zip(spec.tracks, self._readers, strict=True):
            track.prepare(reader, sizes)
        objects = spec.objects.take(rows) if spec.objects else None
        outlines = self._read_outlines(spec.outlines, sizes) if spec.outlines else None
        self._plans = [self._draw(number, sizes, objects, outlines) for number in range(len(spec.recipes))]

        count = len(self._request.positions)
        sources = self._sources_of(0, count)
        for reader in self._readers:
            reader.start(sources, readers)
        for reader in self._readers:
            reader.wait()

        planned = Planned(spec.recipes, self._plans, facts, self._readers[0])
        for track, reader in zip(spec.tracks, self._readers, strict=True):
            self._renderers.append(track.start(planned, reader, tools))
        step = self._chunk_size(facts, sources)
        chunks = (workers.submit(self._render, start, min(start + step, count)) for start in range(0, count, step))
        return [*of_arrays, *chunks]

    def without_images(self) -> RenderedBatch:
        """Runs the whole job for a loader with `images=False`, which has nothing to plan or render."""
        if not self._is_cancelled:
            self._read_arrays()
        return self._gathered()

    def finish(self, planned: Future[list[Future[None]]]) -> RenderedBatch:
        for chunk in planned.result():
            chunk.result()
        return self._gathered()

    def _gathered(self) -> RenderedBatch:
        if self._is_cancelled:
            return RenderedBatch({}, [], {}, {})
        arrays: dict[tuple[int, str], Any] = {(0, name): each.memory for name, each in self._arrays.items()}
        edges = {name: each.edges for name, each in self._arrays.items()}
        for track, renderer in zip(self._spec.tracks, self._renderers, strict=True):
            arrays |= {(number, track.name): array for number, array in enumerate(renderer.finish())}
        plans = [plan.for_delivery() for plan in self._plans]
        is_divisible = all(renderer.is_divisible for renderer in self._renderers)
        return RenderedBatch(arrays, plans, self._captions(), self._failures(), is_divisible, edges)

    def cancel(self) -> None:
        self._is_cancelled = True

    def _read_arrays(self) -> None:
        spec = self._spec
        rows = self._request.rows[: len(self._request.positions)]
        for array in spec.arrays:
            self._arrays[array.name] = self._array_reader.read(array, spec.store.blobs[array.name], rows)

    def _read_outlines(self, blobs: Blobs, sizes: np.ndarray) -> OutlineTable:
        reader = ChunkReader(blobs.source, blobs.rows(self._request.rows), self._spec.options, as_files=True)
        table, errors = parse_outlines(reader.files(np.arange(len(sizes))), sizes)
        self._outline_failures = {**errors, **reader.failures}
        return table

    def _draw(self, number: int, sizes: np.ndarray, objects: ObjectRows | None, outlines: OutlineTable | None) -> Plan:
        positions = self._request.positions
        key = self._request.key
        recipe = self._spec.recipes[number]
        try:
            plan = draw_plan(recipe, key + number, positions, sizes, self._spec.grid, objects, outlines)
            self._check_one_size(plan.sizes)
        except UnfitImage as error:
            raise self._named(error) from None
        return plan

    def _sources_of(self, start: int, stop: int) -> np.ndarray:
        """The source pictures that these images need, in any recipe."""
        images = np.arange(start, stop)
        return functools.reduce(np.union1d, [plan.sources_of(images) for plan in self._plans])

    def _chunk_size(self, facts: np.ndarray, sources: np.ndarray) -> int:
        spec = self._spec
        count = len(self._request.positions)
        cost = int(self._readers[0].costs(sources).sum()) / count
        if holds_pixels(facts["decoder"][0]):
            cost *= _RAW_BYTE_COST
        output_pixels = sum(math.prod(plan.sizes[0].tolist()) for plan in self._plans)
        if bands := spec.options.bands:
            output_pixels *= bands.count
        cost += output_pixels / _OUTPUT_PIXELS_PER_COST
        threads = spec.options.threads
        affordable = max(_LEAST_CHUNK_COST, _CHUNK_COST_PER_THREAD * threads) / cost
        most = max(
            min(
                affordable,
                _MOST_CHUNK_PIXELS / output_pixels,
                self._request.in_flight / (_CHUNKS_PER_THREAD * threads),
                _LARGEST_CHUNK,
            ),
            1,
        )
        return math.ceil(count / math.ceil(count / most))

    def _render(self, start: int, stop: int) -> None:
        if self._is_cancelled:
            return
        sources = self._sources_of(start, stop)
        try:
            for reader, renderer in zip(self._readers, self._renderers, strict=True):
                renderer.render(reader.chunk(slice(start, stop), sources))
        except UnfitImage as error:
            raise self._named(error) from error.__cause__

    def _captions(self) -> dict[str, list[str]]:
        """Picks one caption for each sample. The random draws are independent of the recipe's."""
        rows, positions, key, *_ = self._request
        chosen = {}
        for field in self._spec.store.fields:
            if isinstance(field, Captions):
                draws = hashing.uniform(hashing.derive(key, *field.name.encode()), positions).tolist()
                each = zip(self._spec.store.contents_of(field, rows[: len(positions)]), draws, strict=True)
                chosen[field.name] = [texts[int(draw * len(texts))] for texts, draw in each]
        return chosen

    def _failures(self) -> dict[int, ImgpackError]:
        """Keeps each source's first error, which is the cause. So reading errors come before rendering errors."""
        names = [track.name for track in self._spec.tracks]
        of_reading = zip(names, (reader.failures for reader in self._readers), strict=True)
        of_rendering = zip(names, (renderer.failures for renderer in self._renderers), strict=True)
        found: list[tuple[str, Any]] = [*of_reading, *of_rendering, (OUTLINES, self._outline_failures)]
        found += [(name, each.failures) for name, each in self._arrays.items()]
        failures: dict[int, ImgpackError] = {}
        for name, errors in found:
            for source, error in errors.items():
                failures.setdefault(source, _with_key(self._key(source), name, error))
        return failures

    def _check_one_size(self, sizes: np.ndarray) -> None:
        if np.count_nonzero(differs := sizes != sizes[0]):
            at = int(differs.any(axis=1).argmax())
            shapes = "{} x {}, but {} comes out as {} x {}".format(*sizes[at], self._key(0), *sizes[0])
            remedy = "End the recipe's geometry with a crop, a fixed resize or PadToBatch"
            raise UnfitImage(at, f"it comes out as {shapes}. {remedy}")

    def _key(self, source: int) -> str:
        return self._spec.source.keys(self._request.rows[source : source + 1])[0]

    def _named(self, error: UnfitImage) -> UnfitSampleError:
        return UnfitSampleError(f"{self._key(error.sample)}: {error.cause}.")


def _with_key(key: str, track: str, error: ImgpackError) -> ImgpackError:
    if isinstance(error, DamagedError):
        return error if key in str(error) else DamagedError(f"{key}: {error}")
    return unreadable(key, error) if track == IMAGES else unfit(key, track, error)
