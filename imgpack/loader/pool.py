"""Turns requests into images on threads, in three stages: plan and read ahead; read and render in chunks; finish."""

import dataclasses
import math
import os
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from imgpack.augment.backend import Backend, Rendering, Settings
from imgpack.augment.ops import Op
from imgpack.augment.plan import UnfitImage
from imgpack.augment.recipe import Recipe, draw_plan
from imgpack.dataset import Source, around_damage, unreadable
from imgpack.errors import DamagedError, ImageError, ImgpackError
from imgpack.images import FACTS, UNKNOWN_FACTS, holds_pixels, sizes_of
from imgpack.loader.buffers import Buffers

_CHUNK_COST = 8 << 20  # JPEG bytes, or their like in other work: about sixty photos
_OUTPUT_PIXELS_PER_COST = 4  # as much work as one byte of JPEG
_RAW_BYTE_COST = 2  # not their work, which is little: a chunk of pixels must stay in the CPU's cache once it is read
_LARGEST_CHUNK = 64  # samples; more would save no time
_MOST_HELD = 24 << 20  # of a batch's bytes that were read for their headers; more are read again when needed


class Request(NamedTuple):
    rows: np.ndarray
    positions: np.ndarray
    key: int  # of the epoch's random choices


class Rendered(NamedTuple):
    views: list[Any]  # one batch of images per recipe
    finishing: list[list[Op]]
    failures: dict[int, ImgpackError]  # by place in the batch; those images are black


@dataclasses.dataclass(frozen=True)
class Setup:
    source: Source
    recipes: tuple[Recipe, ...]
    backend: str
    settings: Settings
    prefetch: int

    def backends(self) -> list[Backend]:
        if self.backend == "dali":
            from imgpack.augment.dali.backend import DaliBackend

            return [DaliBackend(recipe, self.settings) for recipe in self.recipes]
        from imgpack.augment.cpu.backend import CpuBackend

        return [CpuBackend(recipe, self.settings) for recipe in self.recipes]


class Pool:
    """Its threads end when it is collected."""

    def __init__(self, setup: Setup, buffers: Buffers | None = None) -> None:
        self.setup, self.pid, self.backends = setup, os.getpid(), setup.backends()
        self.buffers = buffers or Buffers(spare=len(setup.recipes))
        waits = setup.source.is_remote or setup.source.column("decoder") is None
        self.planners = ThreadPoolExecutor(setup.prefetch if waits else 1, "imgpack-plan")
        self.seekers = ThreadPoolExecutor(setup.prefetch, "imgpack-seek")  # a remote batch waits once, not twice
        self.workers = ThreadPoolExecutor(setup.settings.threads, "imgpack-work")
        self.finisher = ThreadPoolExecutor(1, "imgpack-dali") if setup.backend == "dali" else None

    @property
    def is_usable(self) -> bool:
        return self.pid == os.getpid()  # a fork has none of its threads

    def submit(self, request: Request) -> "Task":
        return Task(self, request)

    def close(self) -> None:
        for executor in filter(None, (self.planners, self.seekers, self.workers, self.finisher)):
            executor.shutdown(cancel_futures=True)


class Task:
    """One batch in the making."""

    def __init__(self, pool: Pool, request: Request) -> None:
        self._work = _Work(pool, request)  # apart, so that no cycle through the futures keeps a batch's memory
        self._planned = pool.planners.submit(self._work.plan)
        self._finished = pool.finisher.submit(self._work.finish, self._planned) if pool.finisher else None

    def result(self) -> Rendered:
        return self._finished.result() if self._finished else self._work.finish(self._planned)

    def cancel(self) -> None:
        self._work.cancelled = True


class _Work:
    def __init__(self, pool: Pool, request: Request) -> None:
        self.pool, self.request = pool, request
        self.source, self.settings = pool.setup.source, pool.setup.settings
        self.cancelled = False
        self.failures: dict[int, ImgpackError] = {}
        self.renderings: list[Rendering] = []

    def plan(self) -> list[Future[None]]:
        if self.cancelled:
            return []
        rows, source = self.request.rows, self.source
        facts, items, records = source.facts(rows), None, None
        if source.is_remote:
            sought = self.pool.seekers.submit(self._records, rows)
            items, records = self._read(0, rows), sought.result()
        else:
            source.read_ahead(rows)
        if facts is None:
            facts, items = self._probe(items)
        for view, (recipe, backend) in enumerate(zip(self.pool.setup.recipes, self.pool.backends, strict=True)):
            try:
                plan = draw_plan(recipe, self.request.key + view, self.request.positions, sizes_of(facts))
                self._check_one_size(plan.sizes)
            except UnfitImage as error:
                raise self._named(error) from None
            self.renderings.append(backend.start(plan, facts, self.pool.buffers.allocate))
        chunk = self._chunk_size(facts, plan.sizes[0].prod())
        parts = [slice(start, start + chunk) for start in range(0, len(rows), chunk)]
        submit = self.pool.workers.submit
        return [submit(self._render, part, items and items[part], records and records[part]) for part in parts]

    def _chunk_size(self, facts: np.ndarray, output_pixels: int) -> int:
        """Each chunk costs time under the interpreter lock, but every thread needs a couple to work on."""
        count, cost = len(facts), self.source.values("size", self.request.rows).mean()
        if holds_pixels(facts["decoder"][0]):
            cost *= _RAW_BYTE_COST
        cost = (cost + output_pixels / _OUTPUT_PIXELS_PER_COST) * len(self.renderings)
        in_flight = (self.pool.setup.prefetch + 1) * count
        most = max(min(_CHUNK_COST / cost, in_flight / (2 * self.settings.threads), _LARGEST_CHUNK), 1)
        return math.ceil(count / math.ceil(count / most))

    def finish(self, planned: Future[list[Future[None]]]) -> Rendered:
        for chunk in planned.result():
            chunk.result()
        if self.cancelled:
            return Rendered([], [], {})
        views = [rendering.finish() for rendering in self.renderings]
        for rendering in self.renderings:
            self.failures |= {at: unreadable(self._key(at), cause) for at, cause in rendering.failures.items()}
        return Rendered(views, [rendering.plan.finishing for rendering in self.renderings], self.failures)

    def _render(self, part: slice, items: list[Any] | None, records: list[Any] | None) -> None:
        if self.cancelled:
            return
        rows = self.request.rows[part]
        items, records = items or self._read(part.start, rows), records or self._records(rows)
        if self.failures:
            items = [None if at in self.failures else item for at, item in enumerate(items, part.start)]
        try:
            for rendering in self.renderings:
                rendering.add(part.start, items, records)
        except UnfitImage as error:
            raise self._named(error) from error.__cause__

    def _records(self, rows: np.ndarray) -> list[Any]:
        return self.source.seek_records(rows) if self.settings.cut else [b""] * len(rows)

    def _read(self, start: int, rows: np.ndarray) -> list[Any]:
        """With None for each damaged sample."""
        items = around_damage(lambda some: self.source.read(some, bulk=True), rows)
        for at, item in enumerate(items):
            if isinstance(item, DamagedError):
                key = self._key(start + at)
                self.failures[start + at] = item if key in str(item) else DamagedError(f"{key}: {item}")
                items[at] = None
        return items

    def _probe(self, items: list[Any] | None) -> tuple[np.ndarray, list[Any] | None]:
        """The facts from the images' headers, and the images if they are few enough bytes to hold on to."""
        from imgpack.images.examine import probe

        rows, facts = self.request.rows, {}
        if items is None and self.source.values("size", rows).sum() <= _MOST_HELD:
            items = self._read(0, rows)
        for at in range(len(rows)):
            if (data := items[at] if items else self._read(at, rows[at : at + 1])[0]) is not None:
                try:
                    facts[at] = probe(data, self.settings.max_pixels)
                except ImageError as error:
                    self.failures[at] = unreadable(self._key(at), error)
        stand_in = next(iter(facts.values()), UNKNOWN_FACTS)
        return np.array([facts.get(at, stand_in) for at in range(len(rows))], FACTS), items

    def _check_one_size(self, sizes: np.ndarray) -> None:
        if (differs := (sizes != sizes[0]).any(axis=1)).any():
            at = int(differs.argmax())
            shapes = "{} x {}, but {} comes out as {} x {}".format(*sizes[at], self._key(0), *sizes[0])
            raise UnfitImage(at, f"it comes out as {shapes}. End the recipe's geometry with a crop or a fixed resize")

    def _key(self, at: int) -> str:
        return self.source.keys(self.request.rows[at : at + 1])[0]

    def _named(self, error: UnfitImage) -> ImgpackError:
        return ImgpackError(f"{self._key(error.sample)}: {error.cause}.")
