"""One batch's masks, on their way from bytes to an array for each recipe. It is the same for both back ends."""

from typing import Any

import numpy as np

from imgpack.augment.rendering import Allocate, Chunk, Renderer
from imgpack.errors import ImageError
from imgpack.fields import Geometry, PaintedField
from imgpack.images import Buffer, Decoder, Frame, frame_of
from imgpack.loader.reading import ChunkReader


class Painting(Renderer):
    def __init__(
        self,
        field: PaintedField,
        geometries: list[Geometry],
        fills: list[float],
        facts: np.ndarray,
        images: ChunkReader,
        max_pixels: int,
        allocate: Allocate,
    ) -> None:
        """Each recipe has a geometry and a fill."""
        self._field, self._geometries, self._fills = field, geometries, fills
        self._facts, self._images, self._max_pixels, self._allocate = facts, images, max_pixels, allocate
        self._painted: dict[tuple[int, int], np.ndarray] = {}  # by recipe and image
        self.failures = {}

    def render(self, chunk: Chunk) -> None:
        opened = {}
        for source in chunk.sources.tolist():
            try:
                opened[source] = self._opened(source, chunk.files.item(source))
            except ImageError as error:
                self.failures[source] = error
        for image in range(chunk.images.start, chunk.images.stop):
            for number, (geometry, fill) in enumerate(zip(self._geometries, self._fills, strict=True)):
                if all(geometry.routes.sources[route] in opened for route in geometry.routes.of_image(image)):
                    self._painted[number, image] = self._field.painted(opened, geometry, image, fill)

    def finish(self) -> list[Any]:
        return list(map(self._joined, range(len(self._geometries))))

    def _opened(self, source: int, data: Buffer) -> Any:
        width, height, orientation, decoder = self._facts[source].tolist()
        try:
            return self._field.opened(data, Frame(width, height, orientation), self._max_pixels)
        except ImageError:
            if decoder != Decoder.PILLOW:  # which turns the picture itself, so the facts do not say how
                raise
        image = self._images.files(np.array([source])).item(source)
        return self._field.opened(data, frame_of(image, self._max_pixels), self._max_pixels)

    def _joined(self, number: int) -> np.ndarray:
        """A row for each image, or for each object."""
        pieces = [self._piece(number, image) for image in range(self._geometries[number].routes.owners[-1] + 1)]
        kinds = {piece.dtype for piece in pieces}
        dtype = np.dtype(np.float32) if np.dtype(np.float32) in kinds else np.result_type(*kinds)
        size = sum(piece.size for piece in pieces) * dtype.itemsize
        out = self._allocate(max(size, 1))[:size].view(dtype).reshape(sum(map(len, pieces)), *pieces[0].shape[1:])
        return np.concatenate(pieces, out=out, casting="unsafe")

    def _piece(self, number: int, image: int) -> np.ndarray:
        """Zeros, for one that failed."""
        if (number, image) in self._painted:
            return self._painted[number, image]
        routes, objects = self._geometries[number]
        count = np.count_nonzero(objects.owners == image) if objects and self._field.is_per_object else 1
        return np.zeros((count, *routes.end_sizes[0][::-1]), np.uint8)
