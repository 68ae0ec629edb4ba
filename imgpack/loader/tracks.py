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
from imgpack.dataset import Blobs, FieldStore, Source, unfit, unreadable
from imgpack.errors import ImageError
from imgpack.fields import Geometry, PaintedField, Pair
from imgpack.images import Facts, sizes_of
from imgpack.loader.delivery import Handover
from imgpack.loader.painting import Painting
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

    def __init__(self, name: str, blobs: Blobs) -> None:
        self.name = name
        self.blobs = blobs

    @abstractmethod
    def start(self, planned: Planned, reader: ChunkReader, tools: RenderTools) -> Renderer: ...

    @abstractmethod
    def deliver(self, array: Any, handover: Handover) -> Any: ...

    def failure(self, key: str, cause: ImageError) -> ImageError:
        return unfit(key, self.name, cause)


class ImageTrack(Track):
    def start(self, planned: Planned, reader: ChunkReader, tools: RenderTools) -> Renderer:
        return tools.backend.start(planned.plans, planned.facts, tools.allocate)

    def deliver(self, array: Any, handover: Handover) -> Any:
        return handover.images(array)

    def failure(self, key: str, cause: ImageError) -> ImageError:
        return unreadable(key, cause)


class PairTrack(Track):
    """It gets the plan's geometry alone, at its own scale."""

    def __init__(self, pair: Pair, blobs: Blobs) -> None:
        super().__init__(pair.name, blobs)
        self._pair = pair

    def start(self, planned: Planned, reader: ChunkReader, tools: RenderTools) -> Renderer:
        pair, facts = self._pair, reader.facts()
        sizes, image_sizes = sizes_of(facts), sizes_of(planned.facts)
        for source in np.flatnonzero((sizes * pair.smaller != image_sizes * pair.larger).any(axis=1)).tolist():
            try:
                pair.check_size(sizes[source].tolist(), image_sizes[source].tolist())
            except ImageError as error:
                reader.failures.setdefault(source, error)
                facts[source] = Facts(*np.maximum(pair.scaled(image_sizes[source]), 1))
        return tools.cpu_backend.start([plan.for_pair(pair) for plan in planned.plans], facts, tools.allocate)

    def deliver(self, array: Any, handover: Handover) -> Any:
        return handover.pair(array, self._pair)


class PaintedTrack(Track):
    """Numbers that take the nearest pixel: a mask for each image, or one for each object."""

    as_files = True

    def __init__(self, field: PaintedField, blobs: Blobs) -> None:
        super().__init__(field.name, blobs)
        self._field = field

    def start(self, planned: Planned, reader: ChunkReader, tools: RenderTools) -> Renderer:
        geometries = [Geometry(plan.routes, plan.objects) for plan in planned.plans]
        fills = [mask_fill_of(recipe, self.name) for recipe in planned.recipes]
        return Painting(self._field, geometries, fills, planned.facts, planned.images, tools.max_pixels, tools.allocate)

    def deliver(self, array: Any, handover: Handover) -> Any:
        if self._field.is_per_object:
            return handover.by_object(array, self._field, self.name)
        return handover.by_image(array, self._field)


def tracks_of(source: Source, store: FieldStore) -> list[Track]:
    """The image's comes first."""
    tracks: list[Track] = [ImageTrack(IMAGES, Blobs(source))]
    for field in store.fields:
        if isinstance(field, Pair):
            tracks.append(PairTrack(field, store.blobs[field.name]))
        elif isinstance(field, PaintedField):
            tracks.append(PaintedTrack(field, store.blobs[field.name]))
    return tracks
