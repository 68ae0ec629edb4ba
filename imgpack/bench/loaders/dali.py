"""DALI as its own examples use it: its readers, its random numbers, and a decoder that crops."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from nvidia.dali import Pipeline, fn, tfrecord, types
from nvidia.dali.plugin.pytorch import DALIGenericIterator, LastBatchPolicy

from imgpack import augment
from imgpack.augment import arguments
from imgpack.augment.recipe import statistics
from imgpack.bench.job import Assignment
from imgpack.errors import Unsupported

_FILTERS = {"bilinear": types.INTERP_LINEAR, "bicubic": types.INTERP_CUBIC}


def _read(job: Assignment) -> tuple[Any, Any]:
    root = Path(job.path)
    # A mapped file that nothing decodes would never be read.
    common = {"name": "reader", "pad_last_batch": True, "dont_use_mmap": job.stage == "read"}
    if job.storage == "folder":
        files = sorted(map(str, root.glob("*/*")))
        share = job.share(job.labels)
        labels = job.labels[share].tolist()
        common |= {"shuffle_after_epoch": True, "shuffle_after_epoch_seed": job.seed}
        return fn.readers.file(files=[files[at] for at in share], labels=labels, **common)
    common |= {"random_shuffle": True, "initial_fill": job.buffer}
    indexes = sorted(map(str, root.glob("*.idx")))
    if job.storage == "lmdb":
        return fn.readers.caffe(path=str(root), **common)
    if job.storage == "webdataset":
        paths = sorted(map(str, root.glob("*.tar")))
        suffixes = ";".join({path.suffix[1:] for path in Path(job.folder).glob("*/*")})
        encoded, text = fn.readers.webdataset(paths=paths, index_paths=indexes, ext=[suffixes, "cls"], **common)
        return encoded, fn.pad(text, fill_value=ord(" "))
    features = {
        "image/encoded": tfrecord.FixedLenFeature((), tfrecord.string, ""),
        "image/class/label": tfrecord.FixedLenFeature([1], tfrecord.int64, -1),
    }
    paths = sorted(map(str, root.glob("*.tfrecord")))
    record = fn.readers.tfrecord(path=paths, index_path=indexes, features=features, **common)
    return record["image/encoded"], record["image/class/label"]


def _resize(images: Any, step: Any) -> Any:
    width, height = arguments.width_and_height(step.size)
    by_short_side = isinstance(step, augment.Resize) and isinstance(step.size, int)
    size = {"resize_shorter": width} if by_short_side else {"resize_x": width, "resize_y": height}
    return fn.resize(images, interp_type=_FILTERS[arguments.filter_name(step.interpolation, *_FILTERS)], **size)


def _apply(images: Any, step: Any) -> Any:
    match step:
        case augment.Resize(max_size=None):
            return _resize(images, step)
        case augment.CenterCrop():
            return fn.crop(images, crop=arguments.width_and_height(step.size)[::-1], out_of_bounds_policy="pad")
        case augment.RandomVerticalFlip():
            return fn.flip(images, horizontal=0, vertical=fn.random.coin_flip(probability=step.p))
        case augment.ColorJitter(float(), float(), float(), None):
            spans = {name: getattr(step, name) for name in ("brightness", "contrast", "saturation")}
            factors = {name: fn.random.uniform(range=(max(1 - by, 0), 1 + by)) for name, by in spans.items()}
            return fn.color_twist(images, **factors)
        case augment.Pad(int(margin), 0, "constant"):
            size = fn.cast(images.shape()[:2] + 2 * margin, dtype=types.INT32)
            return fn.slice(images, start=[-margin] * 2, shape=size, axes=[0, 1], out_of_bounds_policy="pad")
        case augment.RandomRotation(int(degrees) | float(degrees), "bilinear", False, None, 0):
            return fn.rotate(images, angle=fn.random.uniform(range=(-degrees, degrees)), keep_size=True, fill_value=0)
        case augment.GaussianNoise():
            return fn.noise.gaussian(images, mean=255 * step.mean, stddev=255 * step.sigma)
    raise Unsupported(f"The harness has no DALI counterpart of this {type(step).__name__}.")


def _augment(encoded: Any, job: Assignment) -> Any:
    steps = list(job.recipe.steps)
    mirror = 0
    device = "mixed" if job.device == "cuda" else "cpu"
    if steps and isinstance(crop := steps[0], augment.RandomResizedCrop):
        ranges = {"random_area": crop.scale, "random_aspect_ratio": crop.ratio}
        images = _resize(fn.decoders.image_random_crop(encoded, device=device, **ranges), steps.pop(0))
    else:
        images = fn.decoders.image(encoded, device=device)
    for step in steps:
        if isinstance(step, augment.RandomHorizontalFlip):
            mirror = fn.random.coin_flip(probability=step.p)
        elif not isinstance(step, augment.Normalize):
            images = _apply(images, step)
    mean, std = ((255 * values).tolist() for values in statistics(job.recipe))
    return fn.crop_mirror_normalize(images, mean=mean, std=std, mirror=mirror, dtype=types.FLOAT)


def pipeline(job: Assignment, device_id: int | None) -> Pipeline:
    with Pipeline(job.batch_size, job.workers, device_id) as graph:
        encoded, labels = _read(job)
        graph.set_outputs(encoded.shape() if job.stage == "read" else _augment(encoded, job), labels)
    return graph


class Epochs:
    def __init__(self, job: Assignment) -> None:
        graph = pipeline(job, torch.cuda.current_device() if job.device == "cuda" else None)
        exact = {"reader_name": "reader", "last_batch_policy": LastBatchPolicy.PARTIAL, "auto_reset": True}
        self.batches = DALIGenericIterator(graph, ["images", "labels"], **exact)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        for (batch,) in self.batches:
            labels = batch["labels"]
            if labels.dtype == torch.uint8:  # the text of a .cls file
                labels = torch.tensor([int(row.tobytes()) for row in labels.numpy()])
            yield batch["images"], labels
