"""The sample's fields as other tools' users hold them: annotations parsed beforehand, and masks in files."""

import dataclasses
import json
import posixpath
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pycocotools.mask
import torch
from torch.utils.data import default_collate

import imgpack
from imgpack.bench.job import Assignment
from imgpack.dataset import view_of
from imgpack.fields import OBJECTS, OUTLINES, Captions


@dataclasses.dataclass
class Photo:
    key: str  # its path in the folder
    objects: dict[str, np.ndarray]  # columns, with a row for each object
    outlines: list[Any] | None  # as COCO has them, if instance masks are wanted
    captions: dict[str, list[str]]

    def draw_masks(self, height: int, width: int) -> np.ndarray:
        """Objects x height x width, in one call of pycocotools. Transforms are faster with rows in order."""
        if not self.outlines:
            return np.zeros((0, height, width), np.uint8)
        runs = [_run_lengths(outline, height, width) for outline in self.outlines]
        return np.ascontiguousarray(pycocotools.mask.decode(runs).transpose(2, 0, 1))


def _run_lengths(outline: Any, height: int, width: int) -> dict[str, Any]:
    if isinstance(outline, dict):
        is_compressed = isinstance(outline["counts"], str)
        return outline if is_compressed else pycocotools.mask.frPyObjects(outline, height, width)
    if polygons := [polygon for polygon in outline if len(polygon) >= 6]:
        return pycocotools.mask.merge(pycocotools.mask.frPyObjects(polygons, height, width))
    return _run_lengths({"size": [height, width], "counts": [height * width]}, height, width)


class Annotations:
    """The parsed annotations of `job.fields`, for each loose file."""

    def __init__(self, job: Assignment) -> None:
        view = view_of(imgpack.open(job.folder, **job.opening))
        store = view.fields.needed_for(job.fields)
        self.classes = store.classes
        self.kinds = {field.name: field for field in store.fields if field.name in job.file_fields}
        parsed = [field for field in store.fields if field.name not in self.kinds]
        contents = {field.name: store.contents_of(field, view.rows()) for field in parsed}
        self.photos: dict[str, Photo] = {}
        for at, key in enumerate(view.keys()):
            objects = contents[OBJECTS][at] if store.objects else {}
            self.photos[key] = Photo(
                key,
                objects={name: np.array(values) for name, values in objects.items() if name in job.fields},
                outlines=json.loads(contents[OUTLINES][at]) if OUTLINES in contents else None,
                captions={field.name: contents[field.name][at] for field in parsed if isinstance(field, Captions)},
            )


def field_files(job: Assignment) -> Callable[[str], dict[str, Path]]:
    """From a loose file's key to the files of its masks and pairs."""
    files = {name: _by_stem(Path(folder)) for name, folder in job.file_fields.items()}
    return lambda key: {name: paths[posixpath.splitext(key)[0]] for name, paths in files.items()}


def _by_stem(folder: Path) -> dict[str, Path]:
    return {path.relative_to(folder).with_suffix("").as_posix(): path for path in folder.rglob("*.*")}


def collate(items: list[tuple[Any, int, dict[str, Any]]]) -> tuple[Any, Any, dict[str, Any]]:
    """As imgpack's batches are: masks and pairs in one tensor, and objects in lists.

    Objects' columns are arrays, which cross from a worker faster than many tensors.
    """
    images, labels, targets = zip(*items, strict=True)
    fields: dict[str, Any] = {name: [target[name] for target in targets] for name in targets[0]}
    stacked = [name for name in fields if name != OUTLINES and torch.is_tensor(targets[0][name])]
    batched = {name: default_collate(fields[name]) for name in stacked}
    return default_collate(images), torch.tensor(labels), fields | batched


class ImagesAndLabels:
    """Yields a loader's batches as (images, labels). Batches without labels, as in detection, get class 0."""

    def __init__(self, loader: Any, take: Callable[[Any], tuple[Any, Any]] = lambda batch: (batch[0], batch[1])):
        self.loader = loader
        self._take = take

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        for images, labels in map(self._take, self.loader):
            if labels is None:
                labels = torch.zeros(len(images), dtype=torch.int64, device=images.device)
            yield images, labels
