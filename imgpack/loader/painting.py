"""One batch's masks, on their way from bytes to an array for each recipe. It is the same for both back ends."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from imgpack.augment.plan import Plan
from imgpack.augment.rendering import Allocate, Chunk, Renderer
from imgpack.errors import DamagedError, ImageError
from imgpack.fields import Mask, ObjectRows
from imgpack.fields.drawing import draw_objects
from imgpack.fields.nearest import needed_part, paint
from imgpack.fields.outline_table import parse_outlines
from imgpack.fields.png_masks import PAINTED_TYPES, MaskReading, paint_pngs
from imgpack.images import Decoder, Frame, sizes_of
from imgpack.images.png.rows import png_work
from imgpack.images.rasters import Raster, Region, frame_of_file
from imgpack.loader.reading import ChunkReader

_TYPES = (*PAINTED_TYPES, np.float32)  # those that torch computes with. Each holds the numbers of the one before


class OutlineRenderer(Renderer):
    """Draws instance masks. Its arrays have a plane for each object."""

    def __init__(self, plans: list[Plan], facts: np.ndarray, allocate: Allocate) -> None:
        self._plans = plans
        self._sizes = sizes_of(facts)
        self._arrays = [_new_planes(allocate, len(_objects_of(plan).owners), plan, np.uint8) for plan in plans]
        self.failures = {}

    def render(self, chunk: Chunk) -> None:
        sources = chunk.sources
        table, errors = parse_outlines(chunk.files.take(sources), self._sizes[sources])
        self.failures.update({int(sources[place]): error for place, error in errors.items()})
        for plan, planes in zip(self._plans, self._arrays, strict=True):
            objects = _objects_of(plan)
            rows = slice(*objects.owners.searchsorted((chunk.images.start, chunk.images.stop)).tolist())
            routes = objects.routes[rows]
            places = objects.places[rows]
            for source in draw_objects(table, sources, plan.routes, routes, places, planes[rows]).tolist():
                self.failures.setdefault(source, ImageError("it has fewer outlines than boxes"))

    def finish(self) -> list[Any]:
        return self._arrays


class MaskRenderer(Renderer):
    """Its arrays have a plane for each image."""

    def __init__(
        self,
        mask: Mask,
        reading: MaskReading,
        batches: list["MaskBatch"],
        facts: np.ndarray,
        images: ChunkReader,
    ) -> None:
        self._mask = mask
        self._reading = reading
        self._batches = batches
        self._facts = facts
        self._images = images
        self.failures = {}

    def render(self, chunk: Chunk) -> None:
        raster_of = functools.cache(functools.partial(self._raster, chunk))

        def mask_of(source: int, part: Region) -> np.ndarray | None:
            try:
                return raster_of(source).read(part)[0]
            except (ImageError, DamagedError) as error:
                self.failures[source] = error
                return None

        for batch in self._batches:
            for image in batch.paint_pngs(chunk, self._reading):
                batch.paint_decoded(image, mask_of)

    def finish(self) -> list[Any]:
        self.is_divisible = all(batch.has_one_type for batch in self._batches)
        return [batch.finish() for batch in self._batches]

    def _raster(self, chunk: Chunk, source: int) -> Raster:
        """The source's mask, turned upright like its picture."""
        width, height, orientation, decoder = self._facts[source].tolist()
        raster = chunk.raster(source, self._mask.raster)
        if raster.size == (width, height):
            return raster
        frame = Frame(width, height, orientation)
        if decoder == Decoder.PILLOW:  # which turns the picture itself, so the facts do not say how
            frame = frame_of_file(self._images.file(source), self._reading.max_pixels)
        return self._mask.upright(raster, frame)


class MaskBatch:
    """One recipe's masks, in the first of the types that holds them all.

    Only the files tell which that is. So each mask goes to an array of the type that it needs, and in the rare batch
    that needs several, those are joined at the end.
    """

    def __init__(self, plan: Plan, fill: float, allocate: Allocate) -> None:
        self._plan = plan
        self._routes = plan.routes
        self._fill = float(fill)
        self._allocate = allocate
        self._least_type = _type_for_fills([self._fill, *self._routes.mask_fills])
        self._types = np.full(len(plan.sizes), self._least_type)  # for each image, an index into _TYPES
        self._arrays: dict[int, np.ndarray] = {}
        self._lock = threading.Lock()

    def paint_pngs(self, chunk: Chunk, reading: MaskReading) -> list[int]:
        """Paints the masks that the PNG kernel can take, and returns the images that are left for `paint_decoded`."""
        images = np.arange(chunk.images.start, chunk.images.stop)
        work = png_work()
        for kind in range(self._least_type, len(PAINTED_TYPES)):
            self._types[images] = kind
            images = paint_pngs(chunk.files, reading, self._routes, images, self._fill, work, self._array(kind))
            if len(images) == 0:
                break
        return images.tolist()

    def paint_decoded(self, image: int, mask_of: Callable[[int, Region], np.ndarray | None]) -> None:
        """`mask_of` gives a part of a source's mask, or None if that is damaged."""
        routes = self._routes.of_image(image)
        parts = [needed_part(self._routes, route) for route in routes]
        masks = list(map(mask_of, self._routes.sources[routes].tolist(), parts))
        kind = max([self._least_type, *(_type_for(mask) for mask in masks if mask is not None)])
        self._types[image] = kind
        out = self._array(kind)[image]
        out[:] = self._fill
        for route, part, mask in zip(routes, parts, masks, strict=True):
            if mask is not None:
                paint(mask, self._routes, route, out, part)

    @property
    def has_one_type(self) -> bool:
        return bool((self._types == self._types[0]).all())

    def finish(self) -> np.ndarray:
        widest = next(iter(self._arrays)) if len(self._arrays) == 1 else int(self._types.max())
        out = self._arrays.pop(widest)
        for kind, array in self._arrays.items():
            if kind < widest:
                np.copyto(out, array, "unsafe", where=(self._types == kind)[:, None, None])
        return out

    def _array(self, kind: int) -> np.ndarray:
        with self._lock:
            if kind not in self._arrays:
                self._arrays[kind] = _new_planes(self._allocate, len(self._types), self._plan, _TYPES[kind])
            return self._arrays[kind]


def _type_for_fills(fills: list[float]) -> int:
    if any(fill % 1 for fill in fills):
        return _TYPES.index(np.float32)
    return _TYPES.index(np.uint8 if all(0 <= fill <= 255 for fill in fills) else np.int32)


def _type_for(mask: np.ndarray) -> int:
    if mask.dtype.kind == "f":
        return _TYPES.index(np.float32)
    return _TYPES.index(np.uint8 if mask.dtype == np.uint8 else np.int32)


def _new_planes(allocate: Allocate, count: int, plan: Plan, dtype: type) -> np.ndarray:
    width, height = plan.sizes[0].tolist()
    size = count * height * width * np.dtype(dtype).itemsize
    # With few sizes of buffer, a batch of instance masks is likely to find one free.
    return allocate(1 << size.bit_length())[:size].view(dtype).reshape(count, height, width)


def _objects_of(plan: Plan) -> ObjectRows:
    assert plan.objects is not None
    return plan.objects
