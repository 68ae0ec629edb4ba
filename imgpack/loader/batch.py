"""What the loader yields."""

import copy
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from imgpack.dataset import View

if TYPE_CHECKING:
    import torch


class Batch:
    """What a Loader yields. It unpacks as `images, labels`. With `output="numpy"` its tensors are arrays."""

    images: "torch.Tensor | list[torch.Tensor]"  # N x 3 x H x W; a list of those if the loader has several recipes
    labels: "torch.Tensor | None"  # int64 classes (N), or float32 targets (N or N x K)
    indices: "torch.Tensor"  # into the dataset as it was given; always on the CPU
    valid: "torch.Tensor"  # false for padding

    def __init__(self, images: Any, labels: Any, indices: Any, valid: Any, view: View) -> None:
        self.images, self.labels, self.indices, self.valid = images, labels, indices, valid
        self._view = view

    @cached_property
    def keys(self) -> list[str]:
        """Each sample's path in the source."""
        return self._view.keys(self.indices)

    @cached_property
    def extras(self) -> dict[str, list[Any]]:
        """Each extra column's values, with None where a sample lacks one."""
        rows = self._view.extras(np.asarray(self.indices))
        names = dict.fromkeys(name for row in rows for name in row)
        return {name: [row.get(name) for row in rows] for name in names}

    def to(self, device: "str | int | torch.device", non_blocking: bool = False) -> "Batch":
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
