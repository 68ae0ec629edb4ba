"""`fixed_shapes`: pads every batch to the same shapes, for compilers such as JAX's, which compile for each shape."""

from typing import Any

import numpy as np

from imgpack.dataset import View
from imgpack.errors import ImgpackError, OptionError, check_at_least
from imgpack.fields import OUTLINES, array_fields
from imgpack.loader.delivery import Destination

OBJECT_VALID = "object_valid"
_NO_CLASS = -1


class FixedShapes:
    def __init__(
        self, view: View, parts: list[str], batch_size: int, max_objects: int | None, destination: Destination
    ) -> None:
        objects = view.fields.objects
        self._object_parts = [name for name in parts if objects and name in (*objects.parts, OUTLINES)]
        self._batch_size = batch_size
        self._max_objects = max_objects or 0
        self._destination = destination
        self._first: dict[tuple[int, str], str] = {}  # the form of each recipe's arrays in the first batch
        if varying := [array.name for array in array_fields(view.fields.needed_for(parts).fields) if array.varies]:
            raise OptionError(f"fixed_shapes cannot pad {varying[0]!r}, whose length varies. Store it padded.")
        if self._object_parts and max_objects is None:
            raise OptionError("With objects, fixed_shapes needs max_objects: the most that an image may have.")
        if max_objects is not None:
            check_at_least("max_objects", max_objects, 1)
            if not self._object_parts:
                raise OptionError("max_objects is for boxes and other objects, and none are loaded. Leave it out.")

    def filled(self, values: Any) -> Any:
        """Pads an array or a list of samples to the batch size, by repeating the last sample."""
        if values is None or len(values) == self._batch_size:
            return values
        rows = np.minimum(np.arange(self._batch_size), len(values) - 1)
        return [values[row] for row in rows.tolist()] if isinstance(values, list) else values[rows]

    def padded(self, recipe: int, delivered: dict[str, Any], view: View, indices: np.ndarray) -> dict[str, Any]:
        """One recipe's images and fields, of the samples at these indices."""
        padded = {name: self.filled(values) for name, values in delivered.items()}
        if self._object_parts:
            counts = np.zeros(self._batch_size, np.int64)
            counts[: len(indices)] = list(map(len, delivered[self._object_parts[0]]))
            if (most := counts.max()) > self._max_objects:
                (key,) = view.keys(indices[[counts.argmax()]])
                cause = f"the image made from {key!r} has {most} objects, but max_objects is {self._max_objects}"
                raise ImgpackError(f"{view.path}: {cause}. Raise max_objects.")
            is_object = self._destination.on_device(np.arange(self._max_objects) < counts[:, None])
            for name in self._object_parts:
                fill = _NO_CLASS if name == "labels" else 0
                padded[name] = self._destination.scattered(delivered[name], is_object, fill)
            padded[OBJECT_VALID] = is_object
        self._check_like_first(recipe, padded)
        return padded

    def _check_like_first(self, recipe: int, delivered: dict[str, Any]) -> None:
        for name, values in delivered.items():
            if values is None:  # there are no images
                continue
            form = "a list" if isinstance(values, list) else f"{tuple(values.shape)} of {values.dtype}"
            if (first := self._first.setdefault((recipe, name), form)) != form:
                cause = f"fixed_shapes is on, but {name!r} was {first} in the first batch, and is now {form}"
                raise OptionError(f"{cause}. Use a recipe that gives one size, without AspectBuckets or PadToBatch.")
