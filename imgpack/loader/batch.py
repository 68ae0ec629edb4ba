"""What the loader yields."""

import copy
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from imgpack.dataset import Dataset


class Batch:
    """Unpacks as `images, labels`.

    `images` is N x 3 x H x W, or a list of those if the loader has several recipes. `labels` is None if there are
    none. `indices` point into the dataset as it was given. `valid` is false for padding.
    """

    def __init__(self, images: Any, labels: Any, indices: Any, valid: Any, dataset: Dataset) -> None:
        self.images, self.labels, self.indices, self.valid = images, labels, indices, valid
        self._dataset = dataset

    @cached_property
    def keys(self) -> list[str]:
        return self._dataset._source.keys(self._dataset._rows(np.asarray(self.indices)))

    @cached_property
    def extras(self) -> dict[str, list[Any]]:
        """Each extra column's values, with None where a sample lacks one."""
        rows = self._dataset._extras_at(np.asarray(self.indices))
        return {name: [row.get(name) for row in rows] for name in dict.fromkeys(name for row in rows for name in row)}

    def to(self, device: Any, non_blocking: bool = False) -> "Batch":
        """The batch with images, labels and `valid` on `device`. Lightning calls this."""

        def move(tensor: Any) -> Any:
            return None if tensor is None else tensor.to(device, non_blocking=non_blocking)

        moved = copy.copy(self)
        moved.images = list(map(move, self.images)) if isinstance(self.images, list) else move(self.images)
        moved.labels, moved.valid = move(self.labels), move(self.valid)
        return moved

    def __iter__(self) -> Iterator[Any]:
        return iter((self.images, self.labels))

    def __getitem__(self, index: int) -> Any:
        return (self.images, self.labels)[index]

    def __repr__(self) -> str:
        return f"<Batch of {len(self.indices)}>"
