"""One batch's masks, on their way from bytes to an array for each view. It is the same for both back ends."""

from typing import Any

import numpy as np

from imgpack.augment.backend import Allocate, Rendering
from imgpack.errors import ImageError
from imgpack.fields import Geometry, PaintedField
from imgpack.images import Decoder, Frame, frame_of


class Painting(Rendering):
    def __init__(
        self,
        field: PaintedField,
        geometries: list[Geometry],
        fills: list[float],
        facts: np.ndarray,
        max_pixels: int,
        allocate: Allocate,
    ) -> None:
        """Each view has a geometry and a fill."""
        self._field, self._geometries, self._fills = field, geometries, fills
        self._facts, self._max_pixels, self._allocate = facts, max_pixels, allocate
        self._opened: dict[int, Any] = {}
        self._painted: dict[tuple[int, int], np.ndarray] = {}  # by view and sample
        self.failures = {}
        self.combines = any(len(geometry.routes) > 1 for geometry in geometries)

    def add(self, start: int, items: list[Any], images: list[Any]) -> None:
        """`images` are the pictures' own bytes."""
        for sample, (data, image) in enumerate(zip(items, images, strict=True), start):
            try:
                if data is not None and image is not None:
                    self._opened[sample] = self._field.opened(data, self._frame(sample, image), self._max_pixels)
            except ImageError as error:
                self.failures[sample] = error
            if not self.combines:
                self._paint(sample)
                self._opened.pop(sample, None)

    def combine(self, part: slice) -> None:
        for sample in range(len(self._facts))[part]:
            self._paint(sample)

    def finish(self) -> list[Any]:
        return list(map(self._joined, range(len(self._geometries))))

    def _joined(self, view: int) -> np.ndarray:
        """A row for each sample, or for each object."""
        pieces = [self._piece(view, sample) for sample in range(len(self._facts))]
        kinds = {piece.dtype for piece in pieces}
        dtype = np.dtype(np.float32) if np.dtype(np.float32) in kinds else np.result_type(*kinds)
        size = sum(piece.size for piece in pieces) * dtype.itemsize
        out = self._allocate(max(size, 1))[:size].view(dtype).reshape(sum(map(len, pieces)), *pieces[0].shape[1:])
        return np.concatenate(pieces, out=out, casting="unsafe")

    def _frame(self, sample: int, image: Any) -> Frame:
        width, height, orientation, decoder = self._facts[sample].tolist()
        if decoder == Decoder.PILLOW:  # which turns the picture itself, so the facts do not say how
            orientation = frame_of(image, self._max_pixels).orientation
        return Frame(width, height, orientation)

    def _paint(self, sample: int) -> None:
        try:
            for view, (geometry, fill) in enumerate(zip(self._geometries, self._fills, strict=True)):
                if all(route.sources[sample] in self._opened for route in geometry.routes):
                    self._painted[view, sample] = self._field.painted(self._opened, geometry, sample, fill)
        except ImageError as error:
            self.failures[sample] = error

    def _piece(self, view: int, sample: int) -> np.ndarray:
        """Zeros, for one that failed."""
        if (view, sample) in self._painted:
            return self._painted[view, sample]
        routes, objects = self._geometries[view]
        count = np.count_nonzero(objects.owners == sample) if objects and self._field.is_per_object else 1
        return np.zeros((count, *routes[0].sizes[sample][::-1]), np.uint8)
