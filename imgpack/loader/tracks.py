"""A track is anything with pixels that follows a plan: the image, a pair, a mask, or instance masks.

Each says where its bytes are, what renders them, and in what form users get them. The loader's stages loop over the
tracks, and know no kinds.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from imgpack.augment.plan import Plan
from imgpack.augment.recipe import Recipe, mask_fill_of
from imgpack.augment.rendering import Allocate, Backend, Renderer
from imgpack.dataset import Blobs, FieldStore, Source
from imgpack.errors import ImageError
from imgpack.fields import Mask, Outlines, Pair
from imgpack.fields.drawing import draw_objects
from imgpack.fields.outline_table import read_outlines
from imgpack.fields.png_masks import MaskReading, paint_pngs
from imgpack.images import Facts, sizes_of
from imgpack.images.rasters import LARGE
from imgpack.loader.delivery import Handover
from imgpack.loader.painting import MaskBatch, MaskRenderer, OutlineRenderer
from imgpack.loader.reading import ChunkReader

IMAGES = "images"  # no field may have that name


class Planned(NamedTuple):
    """What is known of a batch when its tracks start."""

    recipes: tuple[Recipe, ...]
    plans: list[Plan]  # one for each recipe
    facts: np.ndarray  # of the sources' images
    images: ChunkReader


class RenderTools(NamedTuple):
    backend: Backend  # the one that the user chose
    cpu_backend: Backend
    allocate: Allocate
    max_pixels: int


class Track(ABC):
    as_files = False  # whether it takes image files, rather than whatever form a back end decodes best
    spare_buffers = 1  # that are kept for its next batches
    kernels: tuple[Any, ...] = ()  # that it will need, beside the back end's

    def __init__(self, name: str, blobs: Blobs) -> None:
        self.name = name
        self.blobs = blobs

    def prepare(self, reader: ChunkReader, sizes: np.ndarray) -> None:  # noqa: B027
        """Called before anything is read. `sizes` are the sizes of the source pictures."""

    @abstractmethod
    def start(self, planned: Planned, reader: ChunkReader, tools: RenderTools) -> Renderer: ...

    @abstractmethod
    def deliver(self, array: Any, handover: Handover) -> Any: ...


class ImageTrack(Track):
    def start(self, planned: Planned, reader: ChunkReader, tools: RenderTools) -> Renderer:
        return tools.backend.start(planned.plans, planned.facts, tools.allocate)

    def deliver(self, array: Any, handover: Handover) -> Any:
        return handover.images(array)


class PairTrack(Track):
    """It gets the plan's geometry alone, at its own scale."""

    def __init__(self, pair: Pair, blobs: Blobs) -> None:
        super().__init__(pair.name, blobs)
        self._pair = pair

    def prepare(self, reader: ChunkReader, sizes: np.ndarray) -> None:
        reader.leave_large_files()

    def start(self, planned: Planned, reader: ChunkReader, tools: RenderTools) -> Renderer:
        pair = self._pair
        facts = reader.facts()
        sizes = sizes_of(facts)
        image_sizes = sizes_of(planned.facts)
        for source in np.flatnonzero((sizes * pair.smaller != image_sizes * pair.larger).any(axis=1)).tolist():
            try:
                pair.check_size(sizes[source].tolist(), image_sizes[source].tolist())
            except ImageError as error:
                reader.failures.setdefault(source, error)
                facts[source] = Facts(*np.maximum(pair.scaled(image_sizes[source]), 1))
        return tools.cpu_backend.start([plan.for_pair(pair) for plan in planned.plans], facts, tools.allocate)

    def deliver(self, array: Any, handover: Handover) -> Any:
        return handover.pair(array, self._pair)


class MaskTrack(Track):
    as_files = True
    kernels = (paint_pngs,)

    def __init__(self, mask: Mask, blobs: Blobs) -> None:
        super().__init__(mask.name, blobs)
        self._mask = mask
        self._colours = np.array(mask.colours, np.int64)

    def prepare(self, reader: ChunkReader, sizes: np.ndarray) -> None:
        reader.leave_large_files(np.flatnonzero(sizes[:, 0] * sizes[:, 1] >= LARGE))

    def start(self, planned: Planned, reader: ChunkReader, tools: RenderTools) -> Renderer:
        fills = [mask_fill_of(recipe, self.name) for recipe in planned.recipes]
        batches = [MaskBatch(plan, fill, tools.allocate) for plan, fill in zip(planned.plans, fills, strict=True)]
        reading = MaskReading(self._colours, self.blobs.is_proven, tools.max_pixels)
        return MaskRenderer(self._mask, reading, batches, planned.facts, planned.images)

    def deliver(self, array: Any, handover: Handover) -> Any:
        return handover.by_image(array, self._mask)


class OutlineTrack(Track):
    """Instance masks."""

    as_files = True
    spare_buffers = 4  # since every batch has another size
    kernels = (draw_objects, read_outlines)

    def __init__(self, outlines: Outlines, blobs: Blobs) -> None:
        super().__init__(outlines.name, blobs)
        self._outlines = outlines

    def start(self, planned: Planned, reader: ChunkReader, tools: RenderTools) -> Renderer:
        return OutlineRenderer(planned.plans, planned.facts, tools.allocate)

    def deliver(self, array: Any, handover: Handover) -> Any:
        return handover.by_object(array, self._outlines, self.name)


def tracks_of(source: Source, store: FieldStore) -> list[Track]:
    """The image's track comes first."""
    tracks: list[Track] = [ImageTrack(IMAGES, Blobs(source))]
    for field in store.fields:
        if isinstance(field, Pair):
            tracks.append(PairTrack(field, store.blobs[field.name]))
        elif isinstance(field, Mask):
            tracks.append(MaskTrack(field, store.blobs[field.name]))
        elif isinstance(field, Outlines):
            tracks.append(OutlineTrack(field, store.blobs[field.name]))
    return tracks
