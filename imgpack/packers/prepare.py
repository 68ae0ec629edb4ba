"""The workers' part of packing: read a sample, prove that it decodes, rewrite it if asked, and index it."""

import io
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from crc32c import crc32c
from PIL import Image

from imgpack.cpus import usable_cpus
from imgpack.dataset import Dataset, Sample
from imgpack.dataset.source import Rejection
from imgpack.errors import DamagedError, ImageError, MissingExtraError
from imgpack.images import stored_png
from imgpack.images.decode import Decoder, Facts, decode_image, extension
from imgpack.images.examine import Examined, examine
from imgpack.layouts import beton
from imgpack.options import PackOptions
from imgpack.packers.formats.base import Record, to_json

_TASK_BYTES, _TASK_SAMPLES = 2 << 20, 64
_TINY_BYTES, _QUICK_SECONDS, _SLACK_SECONDS = 8192, 250e-6, 0.5
_REWRITE_QUALITY = 95


class Prepared(NamedTuple):
    record: Record
    crc: int
    source_size: int
    source_crc: int
    seek: bytes
    ordinary: bool

    @property
    def rewritten(self) -> bool:
        return (self.source_size, self.source_crc) != (len(self.record.data), self.crc)


def _target_size(width: int, height: int, options: PackOptions) -> tuple[int, int]:
    """Never larger. The long side is truncated, as torchvision's Resize does it."""
    if not (options.short_side or options.max_side):
        return width, height
    fractions = [(1, 1), (options.short_side, min(width, height)), (options.max_side, max(width, height))]
    wanted, side = min(((a, b) for a, b in fractions if a), key=lambda fraction: fraction[0] / fraction[1])
    return max(width * wanted // side, 1), max(height * wanted // side, 1)


def _save(image: Image.Image, kind: str, **settings: Any) -> bytes:
    out = io.BytesIO()
    image.info.clear()  # EXIF would rotate it again, and a CMYK profile no longer fits
    try:
        image.save(out, kind, **settings)
    except (OSError, ValueError) as error:
        raise ImageError(f"it cannot be stored as {kind} ({error}); try --max-side") from error
    return out.getvalue()


def _stored_form(data: bytes, options: PackOptions, max_pixels: int) -> tuple[bytes, Examined]:
    found = examine(data, max_pixels)
    size, in_beton = _target_size(*found.facts[:2], options), options.format == "beton"
    if in_beton and (max(size) > beton.MAX_SIDE or 3 * size[0] * size[1] >= 2**31 - 2**20):
        raise ImageError(f"its {size[0]} x {size[1]} pixels are more than beton can hold; use --max-side")
    resized = size != found.facts[:2]
    # FFCV silently shows a wrong picture for anything but a plain, upright JPEG.
    unfit = found.facts[2:] != (1, Decoder.JPEG) if in_beton else options.rewrite_unusual and not found.ordinary
    if options.encode == "keep" and not resized and not unfit:
        return data, found
    image = decode_image(data, max_pixels)
    if resized:
        image = image.resize(size, Image.Resampling.BILINEAR)
    if options.encode == "jpeg" or (options.encode == "keep" and extension(data) == "jpg"):
        quality = options.quality if options.encode == "jpeg" or resized else _REWRITE_QUALITY
        data = _save(image, "JPEG", quality=quality, subsampling="4:4:4" if quality >= 95 else "4:2:0")
    elif in_beton:
        return image.tobytes(), Examined(Facts(*size, 1, Decoder.RAW), b"", True)
    else:
        data = stored_png.encode(np.asarray(image)) if options.encode == "pixels" else _save(image, "PNG")
    return data, examine(data, max_pixels)


def _prepare(dataset: Dataset, position: int, sample: Sample, options: PackOptions) -> Prepared:
    data, found = _stored_form(sample.data, options, dataset._max_pixels)
    label, classes, checksum = sample.label, dataset._classes, crc32c(data)
    source_crc = checksum if data is sample.data else crc32c(sample.data)
    meta = {"key": sample.key, "position": position, "label": label.tolist() if hasattr(label, "ndim") else label}
    if isinstance(label, int) and 0 <= label < len(classes):
        meta["class"] = classes[label]
    if sample.extras:
        meta["extras"] = sample.extras
    if data is not sample.data:
        meta["source"] = [len(sample.data), source_crc]
    record = Record(position, sample.key, label, data, found.facts, to_json(meta))
    seek = found.seek if options.seek_index else b""
    return Prepared(record, checksum, len(sample.data), source_crc, seek, found.ordinary)


def prepare(dataset: Dataset, indices: np.ndarray, options: PackOptions, first: int = 0) -> list[Prepared | Rejection]:
    """Sample i gets the position `first + i`."""
    try:
        samples = dataset.read(indices)
    except DamagedError as error:
        if len(indices) == 1:
            return [Rejection(dataset._source.keys(dataset._rows(indices))[0], str(error).rstrip("."))]
        return [outcome for one in indices.reshape(-1, 1) for outcome in prepare(dataset, one, options, first)]
    outcomes: list[Prepared | Rejection] = []
    for position, sample in zip((indices + first).tolist(), samples, strict=True):
        try:
            outcomes.append(_prepare(dataset, position, sample, options))
        except (ImageError, MissingExtraError) as error:
            if isinstance(error, MissingExtraError) and options.on_error != "skip":
                raise MissingExtraError(f"{sample.key}: {error} Or leave such files out: --on-error skip.") from error
            outcomes.append(Rejection(sample.key, str(error).rstrip(".")))
    return outcomes


def in_tasks(dataset: Dataset, indices: np.ndarray, growth: float = 1.0) -> list[np.ndarray]:
    """Runs of `indices` that are worth handing to a thread, yet small enough to hold in memory."""
    sizes = dataset._source.values("size", dataset._rows(indices)) * max(growth, 1.0)
    tasks = np.maximum(sizes, _TASK_BYTES / _TASK_SAMPLES).cumsum() // _TASK_BYTES
    return np.split(indices, np.flatnonzero(np.diff(tasks)) + 1)


def prepare_in_order(
    dataset: Dataset, indices: np.ndarray, options: PackOptions, growth: float = 1.0, first: int = 0
) -> Iterator[Prepared | Rejection]:
    """Prepare on all cores, a bounded way ahead. `growth` is the expected ratio of stored to source bytes."""
    workers = options.workers or usable_cpus()
    tasks = deque(in_tasks(dataset, indices, growth))
    # For tiny images, passing the interpreter lock between threads costs more than they gain. So do without
    # them for as long as samples come quickly, which from slow storage they will not.
    is_tiny = dataset._source.values("size", dataset._rows(indices)).sum() < _TINY_BYTES * len(indices)
    slack = _SLACK_SECONDS if is_tiny and (options.workers or 1) == 1 and not dataset._source.is_remote else 0
    if slack:
        yield from prepare(dataset, tasks.popleft(), options, first)  # not timed: it may load the kernels
    while tasks and slack > 0:
        started, outcomes = time.perf_counter(), prepare(dataset, tasks.popleft(), options, first)
        slack = min(slack + _QUICK_SECONDS * len(outcomes) - (time.perf_counter() - started), _SLACK_SECONDS)
        yield from outcomes
    pool = ThreadPoolExecutor(workers, "imgpack-pack")
    pending: deque[Future[list[Prepared | Rejection]]] = deque()
    try:
        for task in tasks:
            pending.append(pool.submit(prepare, dataset, task, options, first))
            if len(pending) > 2 * workers + 4:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
