"""One view of one batch's masks, on their way from bytes to an array. It is the same for both back ends."""

from typing import Any

import numpy as np

from imgpack.augment.backend import Allocate
from imgpack.errors import ImageError
from imgpack.fields import Geometry, PaintedField
from imgpack.images import Decoder, Frame, frame_of


class Painting:
    """It is used as a `Rendering` is."""

    def __init__(
        self,
        field: PaintedField,
        geometry: Geometry,
        facts: np.ndarray,
        fill: float,
        max_pixels: int,
        allocate: Allocate,
    ) -> None:
        self._field, self._geometry, self._facts = field, geometry, facts
        self._fill, self._max_pixels, self._allocate = fill, max_pixels, allocate
        self._opened: dict[int, Any] = {}
        self._painted: dict[int, np.ndarray] = {}
        self.failures: dict[int, ImageError] = {}
        self.combines = len(geometry.routes) > 1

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

    def finish(self) -> np.ndarray:
        """A row for each sample, or for each object."""
        pieces = list(map(self._piece, range(len(self._facts))))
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
            if all(route.sources[sample] in self._opened for route in self._geometry.routes):
                self._painted[sample] = self._field.painted(self._opened, self._geometry, sample, self._fill)
        except ImageError as error:
            self.failures[sample] = error

    def _piece(self, sample: int) -> np.ndarray:
        """Zeros, for one that failed."""
        if sample in self._painted:
            return self._painted[sample]
        routes, objects = self._geometry
        count = np.count_nonzero(objects.owners == sample) if objects and self._field.is_per_object else 1
        return np.zeros((count, *routes[0].sizes[sample][::-1]), np.uint8)
