"""The readers that people put in a torch DataLoader: ImageFolder, py-lmdb, h5py, pyarrow and webdataset."""

import functools
import http.client
import io
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import h5py
import lmdb
import pyarrow.parquet as pq
from PIL import Image
from torch.utils import data
from torchvision.datasets import ImageFolder

from imgpack.bench.job import Assignment
from imgpack.bench.loaders import with_fields
from imgpack.errors import Unsupported
from imgpack.layouts import datum, protobuf


def _preparer(job: Assignment) -> Callable[[Any], Any]:
    """From an image's bytes to what the stage wants."""
    if job.stage == "read":
        return len
    transform = (lambda image: image.width) if job.stage == "decode" else job.transform
    return lambda encoded: transform(Image.open(io.BytesIO(encoded)).convert("RGB"))


def _batches(job: Assignment, dataset: Any, collate: Any = None) -> data.DataLoader:
    return data.DataLoader(
        dataset,
        job.batch_size,
        shuffle=not isinstance(dataset, data.IterableDataset),
        num_workers=job.workers,
        collate_fn=collate,
        pin_memory=job.device == "cuda",
        persistent_workers=job.workers > 0,
        multiprocessing_context="fork" if job.workers else None,
    )


class _ByKey(data.Dataset):
    def __init__(self, job: Assignment, keys: Sequence[Any], read: Callable[[Any], tuple[Any, int]]) -> None:
        self.keys, self.read, self.prepare = keys, read, _preparer(job)

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        encoded, label = self.read(self.keys[index])
        return self.prepare(encoded), label


def image_folder(job: Assignment) -> Iterable[Any]:
    folder = ImageFolder(job.folder, job.transform, is_valid_file=lambda path: True)
    share = job.share(folder.targets).tolist()
    if job.stage in ("load", "train") and job.fields:
        if job.url:
            raise Unsupported("It is not set up to load fields from remote storage.")
        dataset = data.Subset(with_fields.baseline_dataset(job), share)
        return with_fields.ImagesAndLabels(_batches(job, dataset, with_fields.collate))
    if job.stage in ("load", "train") and not job.url:
        return _batches(job, data.Subset(folder, share))
    url = urlsplit(job.url)
    connection = functools.cache(lambda: http.client.HTTPConnection(url.netloc))  # one per worker

    def read(index: int) -> tuple[bytes, int]:
        path, label = folder.samples[index]
        if not job.url:
            return Path(path).read_bytes(), label
        connection().request("GET", f"{url.path}/{Path(path).relative_to(Path(job.folder).parent)}")
        return connection().getresponse().read(), label

    return _batches(job, _ByKey(job, share, read))


def lmdb_loader(job: Assignment) -> data.DataLoader:
    transaction = lmdb.open(job.path, readonly=True, lock=False, readahead=False).begin()

    def read(key: bytes) -> tuple[bytes, int]:
        value = transaction.get(key)
        fields: dict[int, Any] = dict(protobuf.fields(value, 0, len(value)))
        return value[fields[datum.DATA]], fields[datum.LABEL]

    return _batches(job, _ByKey(job, list(transaction.cursor().iternext(values=False)), read))


def hdf5_loader(job: Assignment) -> data.DataLoader:
    places = []
    for path in sorted(Path(job.path).glob("*.h5")):
        with h5py.File(path, locking=False) as file:
            offsets, labels = file["offsets"][:].tolist(), file["labels"][:].tolist()
        places += [(path, *place) for place in zip(offsets, offsets[1:], labels, strict=False)]
    images = functools.cache(lambda path: h5py.File(path, locking=False)["images"])  # opened in each worker
    return _batches(job, _ByKey(job, places, lambda place: (images(place[0])[place[1] : place[2]], place[3])))


class _RowGroups(data.IterableDataset):
    def __init__(self, job: Assignment) -> None:
        self.paths, self.prepare = sorted(Path(job.path).glob("*.parquet")), _preparer(job)

    def __iter__(self) -> Iterator[tuple[Any, int]]:
        worker = data.get_worker_info()
        files = map(pq.ParquetFile, self.paths[worker.id :: worker.num_workers] if worker else self.paths)
        groups = [(file, number) for file in files for number in range(file.num_row_groups)]
        for file, number in random.sample(groups, len(groups)):
            rows = file.read_row_group(number, ["image", "label"], use_threads=False).to_pylist()
            for row in random.sample(rows, len(rows)):
                yield self.prepare(row["image"]["bytes"]), row["label"]


def parquet_loader(job: Assignment) -> data.DataLoader:
    return _batches(job, _RowGroups(job))


def webdataset_loader(job: Assignment) -> data.DataLoader:
    import webdataset

    base = f"{job.url}/webdataset" if job.url else job.path
    shards = [f"{base}/{path.name}" for path in sorted(Path(job.path).glob("*.tar"))][job.rank :: job.ranks]
    prepare = _preparer(job)

    def item(sample: dict[str, Any]) -> tuple[Any, int]:
        (encoded,) = (value for key, value in sample.items() if key not in ("cls", "json") and key[0] != "_")
        return prepare(encoded), int(sample["cls"])

    stream = webdataset.WebDataset(shards, shardshuffle=len(shards), empty_check=False)
    if job.classes:
        stream = stream.select(lambda sample: int(sample["cls"]) < job.classes)
    return _batches(job, stream.shuffle(job.buffer, initial=job.buffer).map(item))
