"""The readers that people put in a torch DataLoader: ImageFolder, py-lmdb, h5py, pyarrow and webdataset."""

import dataclasses
import functools
import gc
import http.client
import io
import json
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
from imgpack.bench.loaders import ALBUMENTATIONS, TORCHVISION
from imgpack.bench.loaders.torchvision_fields import TorchvisionPreparer
from imgpack.bench.loaders.with_fields import ImagesAndLabels, field_files
from imgpack.layouts import datum, protobuf

Stored = tuple[Any, int, str, dict[str, Any]]  # an image's bytes, label and key, and the bytes of its masks and pairs


def _preparer(job: Assignment) -> Callable[..., Any]:
    """From what is stored of a sample to the item that the stage wants. It may have a `collate` for those."""
    if job.stage == "read":
        return lambda encoded, label, *_: (len(encoded), label)
    if job.stage == "decode" and job.library != TORCHVISION:
        from imgpack.bench.loaders import opencv

        return lambda encoded, label, *_: (len(opencv.decode(encoded)), label)
    if job.library == ALBUMENTATIONS:
        from imgpack.bench.loaders.albumentations import AlbumentationsPreparer

        return AlbumentationsPreparer(job)
    if job.stage != "decode" and job.fields:
        return TorchvisionPreparer(job)
    transform = (lambda image: image.width) if job.stage == "decode" else job.transform
    return lambda encoded, label, *_: (transform(Image.open(io.BytesIO(encoded)).convert("RGB")), label)


def _batches(job: Assignment, dataset: Any, prepare: Any = None) -> Iterable[Any]:
    if job.workers:
        gc.freeze()  # or each worker's collector would walk, and so copy, all the annotations
    loader = data.DataLoader(
        dataset,
        job.batch_size,
        shuffle=not isinstance(dataset, data.IterableDataset),
        num_workers=job.workers,
        collate_fn=getattr(prepare, "collate", None),
        pin_memory=job.device == "cuda",
        persistent_workers=job.workers > 0,
        multiprocessing_context="fork" if job.workers else None,
    )
    return ImagesAndLabels(loader)


@dataclasses.dataclass
class _ByKey(data.Dataset):
    keys: Sequence[Any]
    read: Callable[[Any], Stored]
    prepare: Callable[..., Any]

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: int) -> Any:
        return self.prepare(*self.read(self.keys[index]))


def _by_key(job: Assignment, keys: Sequence[Any], read: Callable[[Any], Stored]) -> Iterable[Any]:
    prepare = _preparer(job)
    return _batches(job, _ByKey(keys, read, prepare), prepare)


def image_folder(job: Assignment) -> Iterable[Any]:
    is_plain = job.stage in ("load", "train") and job.library == TORCHVISION and not (job.fields or job.url)
    folder = ImageFolder(job.folder, job.transform if is_plain else None, is_valid_file=lambda path: True)
    share = job.share(folder.targets).tolist()
    if is_plain:
        return _batches(job, data.Subset(folder, share))
    url = urlsplit(job.url)
    files = field_files(job)
    connection = functools.cache(lambda: http.client.HTTPConnection(url.netloc))  # one per worker

    def fetch(path: Path) -> bytes:
        if not job.url:
            return path.read_bytes()
        connection().request("GET", f"{url.path}/{path.relative_to(Path(job.folder).parent)}")
        return connection().getresponse().read()

    def read(index: int) -> Stored:
        path, label = folder.samples[index]
        key = path[len(job.folder) + 1 :]
        return fetch(Path(path)), label, key, {name: fetch(file) for name, file in files(key).items()}

    return _by_key(job, share, read)


def torchvision_loader(job: Assignment) -> Iterable[Any]:
    return image_folder(dataclasses.replace(job, library=TORCHVISION))


def albumentations_loader(job: Assignment) -> Iterable[Any]:
    return image_folder(dataclasses.replace(job, library=ALBUMENTATIONS))


def lmdb_loader(job: Assignment) -> Iterable[Any]:
    transaction = lmdb.open(job.path, readonly=True, lock=False, readahead=False).begin()
    names = list(job.file_fields)

    def read(key: bytes) -> Stored:
        value = transaction.get(key)
        fields: dict[int, Any] = dict(protobuf.fields(value, 0, len(value)))
        places = datum.blobs_in(value) if names else {}
        blobs = {name: value[places[name]] for name in names}
        return value[fields[datum.DATA]], fields.get(datum.LABEL, 0), key.partition(b"_")[2].decode(), blobs

    return _by_key(job, list(transaction.cursor().iternext(values=False)), read)


def hdf5_loader(job: Assignment) -> Iterable[Any]:
    paths = sorted(Path(job.path).glob("*.h5"))
    groups = {"images": "offsets", **{f"{name}/bytes": f"{name}/offsets" for name in job.file_fields}}
    places = []
    for path in paths:
        with h5py.File(path, locking=False) as file:
            offsets = {name: file[ends][:].tolist() for name, ends in groups.items()}
            keys = file["names"].asstr()[:].tolist()
            labels = file["labels"][:].tolist() if "labels" in file else [0] * len(keys)
        for at, (label, key) in enumerate(zip(labels, keys, strict=True)):
            places.append((path, label, key, {name: slice(*ends[at : at + 2]) for name, ends in offsets.items()}))
    opened = functools.cache(lambda path, name: h5py.File(path, locking=False)[name])  # in each worker

    def read(place: tuple[Path, int, str, dict[str, slice]]) -> Stored:
        path, label, key, spans = place
        encoded, *blobs = (opened(path, name)[span] for name, span in spans.items())
        return encoded, label, key, dict(zip(job.file_fields, blobs, strict=True))

    return _by_key(job, places, read)


class _RowGroups(data.IterableDataset):
    def __init__(self, job: Assignment) -> None:
        self.paths = sorted(Path(job.path).glob("*.parquet"))
        self.prepare = _preparer(job)
        self.names = list(job.file_fields)

    def __iter__(self) -> Iterator[Any]:
        worker = data.get_worker_info()
        files = map(pq.ParquetFile, self.paths[worker.id :: worker.num_workers] if worker else self.paths)
        groups = [(file, number) for file in files for number in range(file.num_row_groups)]
        for file, number in random.sample(groups, len(groups)):
            rows = file.read_row_group(number, ["image", "label", *self.names], use_threads=False).to_pylist()
            for row in random.sample(rows, len(rows)):
                blobs = {name: row[name]["bytes"] for name in self.names}
                yield self.prepare(row["image"]["bytes"], row.get("label", 0), row["image"]["path"], blobs)


def parquet_loader(job: Assignment) -> Iterable[Any]:
    groups = _RowGroups(job)
    return _batches(job, groups, groups.prepare)


def webdataset_loader(job: Assignment) -> Iterable[Any]:
    import webdataset

    base = f"{job.url}/webdataset" if job.url else job.path
    shards = [f"{base}/{path.name}" for path in sorted(Path(job.path).glob("*.tar"))][job.rank :: job.ranks]
    prepare = _preparer(job)
    names = list(job.file_fields)

    def item(sample: dict[str, Any]) -> Any:
        members = {suffix: value for suffix, value in sample.items() if suffix[0] != "_"}
        encoded = next(iter(members.values()))  # the image comes first
        blobs = {name: value for suffix, value in members.items() if (name := suffix.rpartition(".")[0]) in names}
        key = json.loads(sample["json"])["key"] if job.fields else ""
        return prepare(encoded, int(sample.get("cls", 0)), key, blobs)

    stream = webdataset.WebDataset(shards, shardshuffle=len(shards), empty_check=False)
    if job.classes:
        stream = stream.select(lambda sample: int(sample.get("cls", 0)) < job.classes)
    return _batches(job, stream.shuffle(job.buffer, initial=job.buffer).map(item), prepare)
