"""Packing from Python, adding arrays to a pack, and loading them, beside the peers that do the same."""

import argparse
import functools
import io
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision.datasets import ImageFolder

import imgpack
from imgpack import augment
from imgpack.bench.measuring.forks import Outcome
from imgpack.cpus import usable_cpus
from peer_harness import OURS_BY_NAME, compare, endlessly, time_batches

LATENT, LATENT_COUNT, LATENT_BATCH = (4, 32, 32), 100_000, 256
ADDED_COUNT, ADDED_WIDTH = 1_000_000, 768


def _photos(args: argparse.Namespace) -> Path:
    copies = -(-args.samples // len(imgpack.open(args.photos)))
    for copy in range(copies):
        shutil.copytree(args.photos, args.work / f"photos/copy-{copy}")
    return args.work / "photos"


def _read_bytes(path: str) -> bytes:
    return Path(path).read_bytes()


class _AsArray(Dataset):
    """FFCV's bytes field takes arrays."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        data, label = self._dataset[index]
        return np.frombuffer(data, np.uint8), label


def _by_ffcv(dataset: Any, target: Path) -> None:
    from ffcv.fields import BytesField, IntField, RGBImageField
    from ffcv.writer import DatasetWriter

    is_encoded = isinstance(dataset[0][0], bytes)
    fields = {"image": BytesField() if is_encoded else RGBImageField(write_mode="jpg"), "label": IntField()}
    writer = DatasetWriter(str(target / "data.beton"), fields, num_workers=usable_cpus())
    writer.from_indexed_dataset(_AsArray(dataset) if is_encoded else dataset)


def _by_litdata(dataset: Any, target: Path) -> None:
    import litdata

    options = {"chunk_bytes": "64MB", "num_workers": usable_cpus(), "start_method": "fork"}
    litdata.optimize(dataset.__getitem__, list(range(len(dataset))), str(target), **options)


def _by_webdataset(dataset: Any, target: Path) -> None:
    """A process for each core, each with shards of its own."""
    import webdataset

    def write(part: int) -> None:
        with webdataset.ShardWriter(f"{target}/{part}-%05d.tar", verbose=0) as writer:
            for index in range(part, len(dataset), usable_cpus()):
                image, label = dataset[index]
                writer.write({"__key__": f"{index:09d}", "jpg": image, "cls": label})

    workers = [multiprocessing.get_context("fork").Process(target=write, args=(n,)) for n in range(usable_cpus())]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def _time_writer(write: Callable[[Any, Path], Any], folder: Path, is_encoded: bool, _: Any) -> Outcome:
    """Until the files are on the disk, which imgpack always waits for."""
    dataset = ImageFolder(folder, loader=_read_bytes) if is_encoded else ImageFolder(folder)
    shutil.rmtree(target := folder.with_name("written"), ignore_errors=True)
    target.mkdir()
    imgpack.pack([dataset[0]], target / "warm-up", dry_run=True)  # which loads the kernels
    os.sync()
    started = time.perf_counter()
    write(dataset, target)
    os.sync()
    return {"rate": len(dataset) / (time.perf_counter() - started)}


def packing(args: argparse.Namespace) -> None:
    folder = _photos(args)
    writers = {OURS_BY_NAME: imgpack.pack, "FFCV": _by_ffcv, "LitData": _by_litdata, "webdataset": _by_webdataset}
    for title, is_encoded in (("An ImageFolder", False), ("A dataset of JPEGs' bytes", True)):
        tasks = {name: functools.partial(_time_writer, write, folder, is_encoded) for name, write in writers.items()}
        compare(args, tasks, title)


def _tiny_jpeg() -> bytes:
    Image.new("RGB", (8, 8)).save(out := io.BytesIO(), "JPEG")
    return out.getvalue()


def _add(pack: str, form: str) -> None:
    """In a process of its own, so that its peak of memory is its own."""
    dataset = imgpack.open(pack)
    count = len(dataset)

    def batches() -> Iterator[tuple[list[str], np.ndarray]]:
        values = np.random.default_rng(0).random((1024, ADDED_WIDTH), np.float32)
        for batch in imgpack.Loader(dataset, 1024, images=False, shuffle=True, fields=[], output="numpy"):
            yield batch.keys, values[: len(batch.keys)]

    before = sum(file.stat().st_size for file in Path(pack).iterdir())
    started = time.perf_counter()
    imgpack.edit(
        pack, add_fields={"embedding": batches() if form == "batches" else np.load(form, mmap_mode="r")[:count]}
    )
    seconds = time.perf_counter() - started
    peak = int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1000
    growth = (sum(file.stat().st_size for file in Path(pack).iterdir()) - before) / (count * ADDED_WIDTH * 4)
    title = "shuffled batches with keys" if form == "batches" else "a memory map"
    print(f"| {count:,}, from {title} | {seconds:.0f} s | {growth:.3f} | {peak:,.0f} MB |", flush=True)
    imgpack.edit(pack, drop_fields="embedding")


def adding(args: argparse.Namespace) -> None:
    values, jpeg = args.work / "values.npy", _tiny_jpeg()
    mapped = np.lib.format.open_memmap(values, "w+", np.float32, (ADDED_COUNT, ADDED_WIDTH))
    for piece in np.array_split(mapped, 100):
        piece[:] = np.random.default_rng(0).random(piece.shape, np.float32)
    del mapped, piece
    print("| Samples | Time | Bytes, as a multiple of the raw | Peak memory |\n|---|---|---|---|")
    for count in (ADDED_COUNT // 10, ADDED_COUNT):
        items = ({"image": jpeg, "key": f"n{number % 1000:08d}/{number:012d}.JPEG"} for number in range(count))
        imgpack.pack(items, pack := args.work / str(count), "hdf5")
        for form in (str(values), "batches"):
            os.sync()
            code = f"import {__name__} as benchmark; benchmark._add({str(pack)!r}, {form!r})"
            subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent, check=True)


class _Mapped(Dataset):
    """A memory map, read a batch at a time."""

    def __init__(self, path: Path) -> None:
        self._latents = np.load(path, mmap_mode="r")

    def __len__(self) -> int:
        return len(self._latents)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        return np.array(self._latents[index]), index % 1000

    def __getitems__(self, indices: list[int]) -> tuple[torch.Tensor, torch.Tensor]:
        return torch.from_numpy(self._latents[indices]), torch.tensor(indices) % 1000


def _as_it_is(batch: Any) -> Any:
    return batch


def _from_map(work: Path, workers: int) -> Iterable[Any]:
    options = {"num_workers": workers, "persistent_workers": workers > 0, "collate_fn": _as_it_is}
    return (batch[0] for batch in endlessly(DataLoader(_Mapped(work / "latents.npy"), LATENT_BATCH, True, **options)))


def _from_ffcv(work: Path) -> Iterable[Any]:
    """Its compiled code has no float16, so the bits are stored as int16."""
    from ffcv.fields import IntField, NDArrayField
    from ffcv.fields.decoders import IntDecoder, NDArrayDecoder
    from ffcv.loader import Loader, OrderOption
    from ffcv.transforms import ToTensor
    from ffcv.writer import DatasetWriter

    if not (path := work / "latents.beton").exists():
        bits = np.load(work / "latents.npy", mmap_mode="r").view(np.int16)
        fields = {"latent": NDArrayField(bits.dtype, LATENT), "label": IntField()}
        DatasetWriter(str(path), fields).from_indexed_dataset([(row, n % 1000) for n, row in enumerate(bits)])
    pipelines = {"latent": [NDArrayDecoder(), ToTensor()], "label": [IntDecoder(), ToTensor()]}
    loader = Loader(str(path), LATENT_BATCH, usable_cpus(), order=OrderOption.RANDOM, pipelines=pipelines)
    return (batch[0].view(torch.float16) for batch in endlessly(loader))


def _from_litdata(work: Path) -> Iterable[Any]:
    import litdata

    if not (path := work / "litdata").exists():
        item = _Mapped(work / "latents.npy").__getitem__
        litdata.optimize(item, list(range(LATENT_COUNT)), str(path), chunk_bytes="64MB", start_method="fork")
    dataset = litdata.StreamingDataset(str(path), shuffle=True)
    loader = litdata.StreamingDataLoader(dataset, batch_size=LATENT_BATCH, num_workers=usable_cpus())
    return (batch[0] for batch in endlessly(loader))


def _from_imgpack(work: Path, verify: bool) -> Iterable[Any]:
    loader = imgpack.Loader(imgpack.open(work / "pack", verify=verify), LATENT_BATCH, shuffle=True, images=False)
    return (batch.fields["latent"] for batch in endlessly(loader))


def latents(args: argparse.Namespace) -> None:
    work, jpeg = args.work, _tiny_jpeg()
    values = np.random.default_rng(0).standard_normal((LATENT_COUNT, *LATENT), np.float32).astype(np.float16)
    np.save(work / "latents.npy", values)
    imgpack.pack(((jpeg, number % 1000) for number in range(LATENT_COUNT)), work / "pack")
    imgpack.edit(work / "pack", add_fields={"latent": values})
    del values
    loaders = {
        OURS_BY_NAME: functools.partial(_from_imgpack, work, True),
        f"{OURS_BY_NAME}, verify=False": functools.partial(_from_imgpack, work, False),
        "FFCV": functools.partial(_from_ffcv, work),
        "LitData": functools.partial(_from_litdata, work),
        "A memory map in a DataLoader, with no workers": functools.partial(_from_map, work, 0),
        "A memory map in a DataLoader, with a worker a core": functools.partial(_from_map, work, usable_cpus()),
    }
    timed = {name: functools.partial(time_batches, make, LATENT_COUNT, args.seconds) for name, make in loaders.items()}
    compare(args, timed, "Shuffled latents")


def _images(pack: Path, fields: list[str]) -> Iterable[Any]:
    loader = imgpack.Loader(imgpack.open(pack), 64, augment.training(224), fields=fields, shuffle=True)
    return (batch.images for batch in endlessly(loader))


def beside_images(args: argparse.Namespace) -> None:
    count = imgpack.pack(_photos(args), pack := args.work / "pack", class_depth=1).count
    imgpack.edit(pack, add_fields={"latent": np.ones((count, *LATENT), np.float16)})
    loaders = {f"{OURS_BY_NAME}, with latents": ["latent"], "Images alone": []}
    makers = {name: functools.partial(_images, pack, fields) for name, fields in loaders.items()}
    timed = {name: functools.partial(time_batches, make, count, args.seconds) for name, make in makers.items()}
    compare(args, timed, "training(224)")
