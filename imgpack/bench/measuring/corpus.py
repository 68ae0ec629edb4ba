"""Lays a random sample of the source out as an ImageFolder tree, and packs that in each format."""

import contextlib
import dataclasses
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from rich.filesize import decimal

import imgpack
from imgpack import hashing
from imgpack.bench.loaders import FOLDER
from imgpack.bench.measuring.machine import file_system
from imgpack.bench.options import BenchOptions
from imgpack.cpus import usable_cpus
from imgpack.dataset import Dataset
from imgpack.errors import DamagedError, ImageError, ImgpackError
from imgpack.images.decode import Decoder, extension
from imgpack.images.examine import examine

_BYTES_PER_CPU, _IMAGES_PER_CPU = 60e6, 2048  # either takes ImageFolder about two seconds
_MOST_BYTES = 2e9
_FRAMING = 8192  # the most that a format or a file system adds to an image
_SHOWN = 10


@dataclasses.dataclass(frozen=True)
class Sample:
    scratch: Path
    labels: np.ndarray  # in ImageFolder's order
    facts: dict[str, Any]  # as results.json has them

    def files(self, storage: str) -> list[Path]:
        return [path for path in (self.scratch / storage).rglob("*") if path.is_file()]


def _count(dataset: Dataset, options: BenchOptions) -> int:
    """Enough for epochs well past any prefetch queue, few enough to be quick."""
    if options.samples:
        return options.samples
    scale, mean = max(usable_cpus(), 2) * (4 if options.full else 1), max(_sizes(dataset).mean(), 1)
    count = min(min(_BYTES_PER_CPU * scale, _MOST_BYTES) / mean, _IMAGES_PER_CPU * min(scale, 16))
    return max(int(count) // options.batch_size, 4) * options.batch_size


def _sizes(dataset: Dataset) -> np.ndarray:
    return dataset._column("size").to_numpy()


def check_space(scratch: Path, needed: float) -> None:
    if (free := shutil.disk_usage(scratch).free) < needed:
        raise ImgpackError(
            f"{scratch.parent}: the scratch packs need about {decimal(int(needed))}, but {decimal(free)} is free. "
            "Name another place with --scratch, or lower --samples."
        )


def draw(dataset: Dataset, scratch: Path, options: BenchOptions) -> Sample:
    """Links to the source's own files where it can, so that the baseline reads the source's storage.

    A small source is repeated, and as copies: a second link to a file would not be cold.
    """
    count, source = _count(dataset, options), Path(dataset._source.path)
    is_folder = dataset._source.format == "folder" and len(dataset._source.roots) == 1 and source.is_dir()
    linked, mean = is_folder and count <= len(dataset), float(_sizes(dataset).mean())
    check_space(scratch, count * (1.1 * mean + _FRAMING) * (len(options.formats) + 2))
    given = dataset.labels
    labels = given if given is not None and given.ndim == 1 and given.dtype.kind == "i" else np.zeros(len(dataset), int)
    order = hashing.permutation(hashing.derive(0, len(dataset)), len(dataset))[:count]
    sound, unreadable, sides, unusual, decoded = {}, [], [], 0, 0
    for index in order.tolist():
        try:
            data = dataset[index].data
            facts, _, ordinary = examine(data, dataset._max_pixels)
        except (ImageError, DamagedError):
            unreadable += dataset._source.keys(dataset._rows(np.array([index])))
            continue
        sound[index], unusual = extension(data), unusual + (not ordinary)
        sides.append(min(facts.width, facts.height))
        decoded += 0 if facts.decoder == Decoder.JPEG else 3 * facts.width * facts.height
    if not sound:
        raise ImgpackError(f"{source}: no sampled image can be read, such as {unreadable[0]}. Check the files.")
    chosen = np.array(list(sound)) if linked else np.resize(list(sound), count)
    if "beton" in options.formats:  # it stores all but JPEGs as pixels
        check_space(scratch, (decoded / len(sound) + mean * (len(options.formats) + 2)) * len(chosen))
    present, numbers = np.unique(labels[chosen], return_inverse=True)
    for place, (index, number) in enumerate(zip(chosen.tolist(), numbers.tolist(), strict=True)):
        path = scratch / FOLDER / f"c{number:07d}" / f"{place:09d}.{sound[index]}"
        path.parent.mkdir(parents=True, exist_ok=True)
        _place(dataset, index, path, linked)
    described = {
        "count": len(chosen),
        "distinct": len(sound),
        "bytes": int(_sizes(dataset)[chosen].sum()),
        "classes": len(present),
        "has_classes": labels is given,
        "short_side": int(np.median(sides)),
        "linked": linked,
        "unusual": unusual,
        "unreadable": len(unreadable),
        "unreadable_names": sorted(unreadable)[:_SHOWN],
        "source_file_system": file_system(source) if source.exists() else {"type": "URL", "networked": True},
        "scratch_file_system": file_system(scratch),
        "same_device": source.exists() and source.stat().st_dev == scratch.stat().st_dev,
    }
    return Sample(scratch, np.sort(numbers), described)


def _place(dataset: Dataset, index: int, path: Path, linked: bool) -> None:
    if linked:
        (key,) = dataset._source.keys(dataset._rows(np.array([index])))
        try:
            path.symlink_to(Path(dataset._source.path, key))
        except OSError as error:
            raise ImgpackError(f"{path}: {error.strerror}. Give --scratch a place that allows links.") from error
        return
    with path.open("wb") as file:
        file.write(dataset[index].data)
        file.flush()
        os.fsync(file.fileno())  # unwritten pages cannot be evicted


def pack_all(sample: Sample, formats: list[str], announce: Callable[[str], None]) -> dict[str, dict[str, Any]]:
    """Each format's pack time and size. Streaming readers deal out whole shards, so every worker gets some."""
    dataset, packs = imgpack.open(sample.scratch / FOLDER), dict[str, dict[str, Any]]()
    shard_size = -(-(sample.facts["bytes"] + 2048 * len(dataset)) // (2 * max(usable_cpus(), 2)))
    with contextlib.suppress(ImgpackError):  # untimed, so that the first format does not pay for starting up
        imgpack.pack(dataset.subset([0]), sample.scratch / "first", formats[0], progress=False)
    for format in formats:
        announce(f"Packing {format}")
        shards = None if format in ("lmdb", "beton") else shard_size
        started = time.perf_counter()
        try:
            summary = imgpack.pack(dataset, sample.scratch / format, format, shard_size=shards, progress=False)
        except ImgpackError as error:
            packs[format] = {"error": str(error).replace(str(sample.scratch), "SCRATCH")}
        else:
            seconds = time.perf_counter() - started
            packs[format] = {"seconds": seconds, "bytes": summary.size, "rewritten": summary.rewritten}
    return packs
