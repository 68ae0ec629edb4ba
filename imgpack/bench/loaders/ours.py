"""imgpack's own loader, and the replayed batch that gives a model's ceiling."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

import imgpack
from imgpack.bench.job import Job


def _loader(job: Job, **options: Any) -> Iterable[Any]:
    dataset = imgpack.open(f"{job._url}/{job._storage}" if job._url else job._path)
    if job._classes:
        dataset = dataset.filter(classes=range(job._classes))
    if job._stage == "read":
        return _Bytes(dataset, job)
    place: dict[str, Any] = {"rank": job._rank, "world_size": job._ranks, "threads": job.workers, "device": job.device}
    return imgpack.Loader(
        dataset, job.batch_size, job.recipe, shuffle="block" if job._url else True, **place, **options
    )


def cpu(job: Job) -> Iterable[Any]:
    return _loader(job)


def cpu_unindexed(job: Job) -> Iterable[Any]:
    return _loader(job, cut=False)


def dali(job: Job) -> Iterable[Any]:
    return _loader(job, backend="dali")


class _Bytes:
    """Reads as the loader does, checksums included, and decodes nothing."""

    def __init__(self, dataset: imgpack.Dataset, job: Job) -> None:
        self.dataset, self.job, self.threads = dataset, job, ThreadPoolExecutor(job.workers)

    def _read(self, indices: np.ndarray) -> tuple[Any, Any]:
        source, rows = self.dataset._source, self.dataset._rows(indices)
        source.read_ahead(rows)
        return source.read(rows, bulk=True), self.dataset._labels_at(indices)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        order, pending = np.random.default_rng().permutation(len(self.dataset)), deque[Future[tuple[Any, Any]]]()
        for start in range(0, len(order), self.job.batch_size):
            pending.append(self.threads.submit(self._read, order[start : start + self.job.batch_size]))
            if len(pending) > self.job.workers:
                yield pending.popleft().result()
        yield from (task.result() for task in pending)


class Replay:
    def __init__(self, job: Job) -> None:
        self.images, self.labels = blank_batch(job), torch.tensor(job._labels).split(job.batch_size)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return ((self.images[: len(labels)], labels) for labels in self.labels)


def blank_batch(job: Job) -> torch.Tensor:
    """Noise in the shape of the recipe's batches."""
    width, height = job.recipe._outline().sizes[0].tolist()
    return torch.randn(job.batch_size, 3, height, width, device=job.device)
