"""imgpack's own loader, and the replayed batch that gives a model's ceiling."""

import functools
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

import imgpack
from imgpack.augment.recipe import outline
from imgpack.bench.job import Assignment, is_yolo
from imgpack.bench.loaders import FOLDER
from imgpack.bench.loaders.with_fields import ImagesAndLabels
from imgpack.dataset import View, view_of
from imgpack.errors import FallbackWarning
from imgpack.parallel import ordered_map


def cpu(job: Assignment, **options: Any) -> Iterable[Any]:
    opening = job.opening if job.storage == FOLDER and job.fields else {}
    dataset = imgpack.open(f"{job.url}/{job.storage}" if job.url else job.path, **opening)
    if job.classes and dataset.labels is not None:
        dataset = dataset.filter(classes=range(job.classes))
    if job.stage == "read":
        return _Bytes(view_of(dataset), job)
    common: dict[str, Any] = {"rank": job.rank, "world_size": job.ranks, "threads": job.workers, "device": job.device}
    common |= {"shuffle": "block" if job.url else True, "seed": job.seed}
    loader = imgpack.Loader(dataset, job.batch_size, job.recipe, fields=job.fields, **common, **options)
    if is_yolo(job.recipe):  # with the targets that Ultralytics' loader gives
        return ImagesAndLabels(loader, lambda batch: (batch.targets("ultralytics")["img"], None))
    return ImagesAndLabels(loader) if job.fields else loader


cpu_unindexed = functools.partial(cpu, cut=False)


def dali(job: Assignment) -> Iterable[Any]:
    warnings.simplefilter("error", FallbackWarning)  # or the row would be Pillow's
    return cpu(job, backend="dali")


class _Bytes:
    """Reads as the loader does, checksums included, and decodes nothing."""

    def __init__(self, view: View, job: Assignment) -> None:
        self.view = view
        self.job = job

    def _read(self, indices: np.ndarray) -> tuple[Any, Any]:
        source = self.view.source
        rows = self.view.rows(indices)
        source.read_ahead(rows)
        labels = self.view.labels_at(indices)
        return source.read_chunk(rows), labels.values if labels.exist else np.zeros(len(rows), int)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        order = np.random.default_rng().permutation(len(self.view))
        size = self.job.batch_size
        return ordered_map(self._read, np.split(order, range(size, len(order), size)), self.job.workers)


class Replay:
    def __init__(self, job: Assignment) -> None:
        self.images = blank_batch(job)
        self.labels = torch.tensor(job.labels).split(job.batch_size)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return ((self.images[: len(labels)], labels) for labels in self.labels)


def blank_batch(job: Assignment) -> torch.Tensor:
    """Noise in the shape of the recipe's batches."""
    width, height = outline(job.recipe).sizes[0].tolist()
    shape = job.batch_size, 3, height, width
    if job.recipe.dtype == "uint8":
        return torch.randint(256, shape, dtype=torch.uint8, device=job.device)
    return torch.randn(shape, device=job.device)
