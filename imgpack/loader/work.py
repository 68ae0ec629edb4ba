"""One batch's work, in three stages: plan and read ahead; read and render in chunks; finish."""

import dataclasses
import functools
import math
from concurrent.futures import Executor, Future
from typing import Any, NamedTuple

import numpy as np

from imgpack import hashing
from imgpack.augment.backend import Allocate, Backend, Rendering, Settings
from imgpack.augment.plan import Plan, UnfitImage
from imgpack.augment.recipe import Recipe, draw_plan, mask_fill_of
from imgpack.dataset import FieldStore, Source, unfit, unreadable
from imgpack.errors import DamagedError, ImageError, ImgpackError
from imgpack.fields import Captions, Geometry, ObjectRows, PaintedField, Pair, blob_fields, grid_of
from imgpack.images import Facts, holds_pixels, sizes_of
from imgpack.loader.fetch import Fetch
from imgpack.loader.painting import Painting

IMAGES = ""  # in the place of a field's name
_CHUNK_COST = 8 << 20  # JPEG bytes, or their like in other work: about sixty photos
_OUTPUT_PIXELS_PER_COST = 4  # as much work as one byte of JPEG
_RAW_BYTE_COST = 2  # not their work, which is little: a chunk of pixels must stay in the CPU's cache once it is read
_LARGEST_CHUNK = 128  # samples; more would save no time


class Request(NamedTuple):
    rows: np.ndarray
    positions: np.ndarray
    key: int  # of the epoch's random choices


class Rendered(NamedTuple):
    arrays: dict[tuple[int, str], Any]  # by view and field; all are in the pool's memory
    plans: list[Plan]  # each view's, with only its geometry and finishing, and the objects where they end up
    captions: dict[str, list[str]]
    failures: dict[int, ImgpackError]  # by place in the batch; those images are black


@dataclasses.dataclass(frozen=True)
class Setup:
    source: Source
    store: FieldStore  # the fields that are wanted
    recipes: tuple[Recipe, ...]
    backend: str
    settings: Settings
    prefetch: int


class Means(NamedTuple):
    """What a pool lends to each batch's work."""

    backend: Backend
    pair_backend: Backend
    readers: Executor
    workers: Executor
    allocate: Allocate


class Work:
    def __init__(self, setup: Setup, means: Means, request: Request) -> None:
        self.setup, self.means, self.request = setup, means, request
        self.cancelled = False
        self.failures: dict[int, ImgpackError] = {}
        self.fetches: dict[str, Fetch] = {}  # by field
        self.outputs: dict[str, Rendering] = {}
        self.plans: list[Plan] = []
        self.parts: list[slice] = []

    def plan(self) -> list[Future[None]]:
        if self.cancelled:
            return []
        setup, rows = self.setup, self.request.rows
        self._start_fetching()
        facts, objects = self.fetches[IMAGES].facts(), setup.store.object_rows(rows)
        plans = [self._draw(view, facts, objects) for view in range(len(setup.recipes))]
        self._start_outputs(plans, facts)
        chunk = self._chunk_size(facts, sum(plan.sizes[0].prod() for plan in plans))
        self.parts = [slice(start, start + chunk) for start in range(0, len(rows), chunk)]
        return [self.means.workers.submit(self._render, part) for part in self.parts]

    def finish(self, planned: Future[list[Future[None]]]) -> Rendered:
        for chunk in planned.result():
            chunk.result()
        if any(output.combines for output in self.outputs.values()):
            list(self.means.workers.map(self._combine, self.parts))
        if self.cancelled:
            return Rendered({}, [], {}, {})
        arrays = {(view, field): x for field, output in self.outputs.items() for view, x in enumerate(output.finish())}
        for field, output in self.outputs.items():
            for at, cause in output.failures.items():
                _note_failure(self.failures, self.setup.source, self.request.rows, field, at, cause)
        return Rendered(arrays, self.plans, self._captions(), self.failures)

    def _start_fetching(self) -> None:
        setup, rows = self.setup, self.request.rows
        fail = functools.partial(_note_failure, self.failures, setup.source, rows)  # no cycle, which would keep memory
        self.fetches[IMAGES] = Fetch(setup.source, rows, setup.settings, functools.partial(fail, IMAGES))
        for field in blob_fields(setup.store.fields):
            blobs, its_fail = setup.store.blobs[field.name], functools.partial(fail, field.name)
            as_files = isinstance(field, PaintedField)
            self.fetches[field.name] = Fetch(blobs.source, blobs.rows(rows), setup.settings, its_fail, as_files)
        for fetch in self.fetches.values():
            fetch.start(self.means.readers)
        for fetch in self.fetches.values():
            fetch.wait()

    def _pair_facts(self, pair: Pair, image_facts: np.ndarray) -> np.ndarray:
        facts = self.fetches[pair.name].facts()
        for at, (size, image_size) in enumerate(
            zip(sizes_of(facts).tolist(), sizes_of(image_facts).tolist(), strict=True)
        ):
            try:
                pair.check_size(size, image_size)
            except ImageError as error:
                _note_failure(self.failures, self.setup.source, self.request.rows, pair.name, at, error)
                facts[at] = Facts(*(max(pair.scaled(side), 1) for side in image_size))
        return facts

    def _draw(self, view: int, facts: np.ndarray, objects: ObjectRows | None) -> Plan:
        request, recipe, grid = self.request, self.setup.recipes[view], grid_of(self.setup.store.fields)
        try:
            plan = draw_plan(recipe, request.key + view, request.positions, sizes_of(facts), grid, objects)
            self._check_one_size(plan.sizes)
        except UnfitImage as error:
            raise self._named(error) from None
        return plan

    def _start_outputs(self, plans: list[Plan], facts: np.ndarray) -> None:
        setup, allocate, geometries = self.setup, self.means.allocate, []
        self.outputs[IMAGES] = self.means.backend.start(plans, facts, allocate)
        for plan in plans:
            routes = plan.routes() if setup.store.fields else []
            geometries.append(Geometry(routes, plan.objects_along(routes)))
            self.plans.append(plan.for_delivery(geometries[-1].objects))
        for field in setup.store.fields:
            if isinstance(field, Pair):
                its_plans, its_facts = [plan.for_pair(field) for plan in plans], self._pair_facts(field, facts)
                self.outputs[field.name] = self.means.pair_backend.start(its_plans, its_facts, allocate)
            elif isinstance(field, PaintedField):
                fills = [mask_fill_of(recipe, field.name) for recipe in setup.recipes]
                max_pixels = setup.settings.max_pixels
                self.outputs[field.name] = Painting(field, geometries, fills, facts, max_pixels, allocate)

    def _chunk_size(self, facts: np.ndarray, output_pixels: int) -> int:
        """Each chunk costs time under the interpreter lock, but every thread needs a couple to work on."""
        count, cost = len(facts), self.setup.source.values("size", self.request.rows).mean()
        if holds_pixels(facts["decoder"][0]):
            cost *= _RAW_BYTE_COST
        cost = (cost + output_pixels / _OUTPUT_PIXELS_PER_COST) * len(self.outputs)
        in_flight = (self.setup.prefetch + 1) * count
        most = max(min(_CHUNK_COST / cost, in_flight / (2 * self.setup.settings.threads), _LARGEST_CHUNK), 1)
        return math.ceil(count / math.ceil(count / most))

    def _render(self, part: slice) -> None:
        if self.cancelled:
            return
        chunks = {field: fetch.chunk(part) for field, fetch in self.fetches.items()}
        if self.failures:
            for field, (items, records) in chunks.items():
                chunks[field] = [None if at in self.failures else x for at, x in enumerate(items, part.start)], records
        try:
            for field, output in self.outputs.items():
                items, records = chunks[field]
                output.add(part.start, items, chunks[IMAGES][0] if isinstance(output, Painting) else records)
        except UnfitImage as error:
            raise self._named(error) from error.__cause__

    def _combine(self, part: slice) -> None:
        try:
            for output in self.outputs.values():
                if output.combines and not self.cancelled:
                    output.combine(part)
        except UnfitImage as error:
            raise self._named(error) from error.__cause__

    def _captions(self) -> dict[str, list[str]]:
        """One of each sample's. The draws are apart from the recipe's."""
        rows, positions, key = self.request
        chosen = {}
        for field in (field for field in self.setup.store.fields if isinstance(field, Captions)):
            draws = hashing.uniform(hashing.derive(key, *field.name.encode()), positions)
            each = zip(self.setup.store.contents_of(field, rows), draws, strict=True)
            chosen[field.name] = [texts[int(draw * len(texts))] for texts, draw in each]
        return chosen

    def _check_one_size(self, sizes: np.ndarray) -> None:
        if (differs := (sizes != sizes[0]).any(axis=1)).any():
            at = int(differs.argmax())
            shapes = "{} x {}, but {} comes out as {} x {}".format(*sizes[at], self._key(0), *sizes[0])
            remedy = "End the recipe's geometry with a crop, a fixed resize or PadToBatch"
            raise UnfitImage(at, f"it comes out as {shapes}. {remedy}")

    def _key(self, at: int) -> str:
        return self.setup.source.keys(self.request.rows[at : at + 1])[0]

    def _named(self, error: UnfitImage) -> ImgpackError:
        return ImgpackError(f"{self._key(error.sample)}: {error.cause}.")


def _note_failure(
    failures: dict[int, ImgpackError], source: Source, rows: np.ndarray, field: str, at: int, error: ImgpackError
) -> None:
    """A sample's first is its cause."""
    (key,) = source.keys(rows[at : at + 1])
    if isinstance(error, DamagedError):
        failures.setdefault(at, error if key in str(error) else DamagedError(f"{key}: {error}"))
    else:
        failures.setdefault(at, unfit(key, field, error) if field else unreadable(key, error))
