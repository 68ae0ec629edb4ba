"""The baseline for data with boxes, masks or captions: torchvision's v2 transforms on loose files."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.utils import data

import imgpack
from imgpack.bench.job import Assignment
from imgpack.bench.loaders.transforms import to_torchvision_v2


def baseline_dataset(job: Assignment) -> data.Dataset:
    return imgpack.open(job.folder, **job.opening).to_torch(to_torchvision_v2(job.recipe), job.fields)


def collate(items: list[tuple[Any, dict[str, Any]]]) -> tuple[Any, Any, dict[str, Any]]:
    """As imgpack's batches are: masks in one tensor, and objects in lists."""
    images, targets = zip(*items, strict=True)
    labels = torch.tensor([target.pop("label", 0) for target in targets])
    is_dense = {name: getattr(x, "shape", ())[-2:] == images[0].shape[1:] for name, x in targets[0].items()}
    fields = {name: [target[name] for target in targets] for name in is_dense}
    return torch.stack(images), labels, {name: torch.stack(x) if is_dense[name] else x for name, x in fields.items()}


class ImagesAndLabels:
    """What the comparison takes of a loader's batches, once they are made. Objects' pictures are all of one class."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        for images, labels, *_ in self._loader:
            if labels is None:
                labels = torch.zeros(len(images), dtype=torch.int64, device=images.device)
            yield images, labels
