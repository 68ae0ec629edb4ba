"""Each contender of the peer benchmark, at its best documented settings. One process runs one of them.

A case takes the corpus's folder and returns a function that does one pass and yields each batch's size.
"""

import json
import multiprocessing
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

BATCH = 64
CPUS = len(os.sched_getaffinity(0))
Pass = Callable[[], Iterator[int]]


def listing(corpus: Path) -> list[tuple[str, int]]:
    folders = sorted((corpus / "loose").iterdir())
    return [(str(path), label) for label, folder in enumerate(folders) for path in sorted(folder.iterdir())]


def imgpack_loader(corpus: Path, pack: str, size: int = 224, jitter: float = 0, **options: Any) -> Any:
    import imgpack

    recipe = imgpack.augment.training(size, jitter, dtype="uint8")
    return imgpack.Loader(imgpack.open(corpus / pack), BATCH, recipe, shuffle=True, **options)


def ours(corpus: Path, **options: Any) -> Pass:
    return _sizes(imgpack_loader(corpus, **options))


def _sizes(loader: Any) -> Pass:
    return lambda: (len(batch[0]) for batch in loader)


def _transform(size: int, jitter: float, tensors: bool) -> Any:
    from torchvision import transforms
    from torchvision.transforms import v2

    kind = v2 if tensors else transforms
    steps = [kind.RandomResizedCrop(size, antialias=True), kind.RandomHorizontalFlip()]
    steps += [kind.ColorJitter(jitter, jitter, jitter)] * bool(jitter) + [kind.PILToTensor()] * (not tensors)
    return kind.Compose(steps)


def image_folder(corpus: Path, size: int = 224, jitter: float = 0, tensors: bool = False) -> Pass:
    from torch.utils.data import DataLoader
    from torchvision import datasets, io

    loader = {"loader": lambda path: io.decode_image(path, "RGB")} if tensors else {}
    dataset = datasets.ImageFolder(corpus / "loose", _transform(size, jitter, tensors), **loader)
    return _sizes(DataLoader(dataset, BATCH, shuffle=True, num_workers=CPUS, persistent_workers=True))


def webdataset(corpus: Path) -> Pass:
    import webdataset as wds
    from torch.utils.data import DataLoader

    shards = sorted(map(str, (corpus / "sharded").glob("*.tar")))
    dataset = wds.WebDataset(shards, shardshuffle=len(shards)).shuffle(1000).decode("pil").to_tuple("jpg", "cls")
    dataset = dataset.map_tuple(_transform(224, 0, False), int).batched(BATCH)
    return _sizes(DataLoader(dataset, None, num_workers=CPUS, persistent_workers=True))


def dali(corpus: Path, reader: str, jitter: float = 0) -> Pass:
    from nvidia.dali import fn, pipeline_def, types

    @pipeline_def(batch_size=BATCH, num_threads=CPUS, device_id=None)
    def graph() -> Any:
        if reader == "file":
            encoded, labels = fn.readers.file(file_root=str(corpus / "loose"), random_shuffle=True)
        else:
            encoded, labels = fn.readers.caffe(path=str(corpus / "lmdb"), random_shuffle=True)
        images = fn.decoders.image_random_crop(encoded, random_area=[0.08, 1], random_aspect_ratio=[3 / 4, 4 / 3])
        images = fn.resize(images, size=[224, 224], antialias=True)
        if jitter:
            names = ("brightness", "contrast", "saturation")
            images = fn.color_twist(images, **{n: fn.random.uniform(range=[1 - jitter, 1 + jitter]) for n in names})
        return fn.crop_mirror_normalize(images, mirror=fn.random.coin_flip(), dtype=types.UINT8), labels

    pipeline, steps = graph(), len(listing(corpus)) // BATCH
    return lambda: (len(pipeline.run()[0]) for _ in range(steps))


def _write_beton(corpus: Path, path: Path, mode: str) -> None:
    from ffcv.fields import IntField, RGBImageField
    from ffcv.writer import DatasetWriter
    from torchvision.datasets import ImageFolder

    fields = {"image": RGBImageField(write_mode=mode), "label": IntField()}
    DatasetWriter(str(path), fields, num_workers=CPUS).from_indexed_dataset(ImageFolder(corpus / "loose"))


def ffcv(corpus: Path, mode: str) -> Pass:
    from ffcv import transforms
    from ffcv.fields.decoders import IntDecoder, RandomResizedCropRGBImageDecoder
    from ffcv.loader import Loader, OrderOption

    if not (path := corpus / f"ffcv-{mode}" / "data.beton").exists():
        path.parent.mkdir()
        _write_beton(corpus, path, mode)
    image = [RandomResizedCropRGBImageDecoder((224, 224)), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    pipelines = {"image": image, "label": [IntDecoder(), transforms.ToTensor()]}
    return _sizes(Loader(str(path), BATCH, CPUS, order=OrderOption.RANDOM, pipelines=pipelines, drop_last=False))


def tf_data(corpus: Path, antialias: bool) -> Pass:
    import tensorflow as tf

    kinds = {"image/encoded": tf.string, "image/class/label": tf.int64}

    def load(record: Any) -> Any:
        example = tf.io.parse_single_example(record, {key: tf.io.FixedLenFeature([], kinds[key]) for key in kinds})
        data, ranges = example["image/encoded"], {"aspect_ratio_range": (3 / 4, 4 / 3), "area_range": (0.08, 1.0)}
        whole = tf.constant([[[0.0, 0.0, 1.0, 1.0]]])
        start, size, _ = tf.image.sample_distorted_bounding_box(
            tf.image.extract_jpeg_shape(data), whole, min_object_covered=0.0, max_attempts=10, **ranges
        )
        image = tf.io.decode_and_crop_jpeg(data, tf.concat([start[:2], size[:2]], 0), channels=3)
        image = tf.cast(tf.image.resize(image, (224, 224), antialias=antialias), tf.uint8)
        return tf.image.random_flip_left_right(image), example["image/class/label"]

    dataset = tf.data.TFRecordDataset(sorted(map(str, (corpus / "tfrecord").glob("*.tfrecord")))).shuffle(1000)
    return _sizes(dataset.map(load, tf.data.AUTOTUNE, deterministic=False).batch(BATCH).prefetch(tf.data.AUTOTUNE))


def _read_file(item: tuple[str, int]) -> tuple[bytes, int]:
    return Path(item[0]).read_bytes(), item[1]


def litdata(corpus: Path) -> Pass:
    import litdata
    import torch
    from torchvision.io import decode_image

    if not (path := corpus / "litdata").exists():
        litdata.optimize(_read_file, listing(corpus), str(path), chunk_bytes="64MB", num_workers=CPUS)
        multiprocessing.set_start_method("fork", force=True)  # optimize leaves it at spawn
    transform = _transform(224, 0, True)

    def load(item: tuple[bytes, int]) -> Any:
        return transform(decode_image(torch.frombuffer(item[0], dtype=torch.uint8), "RGB")), item[1]

    dataset = litdata.StreamingDataset(str(path), shuffle=True, transform=load)
    return _sizes(litdata.StreamingDataLoader(dataset, batch_size=BATCH, num_workers=CPUS))


def turboloader(corpus: Path, antialias: bool) -> Pass:
    import turboloader

    options = {"image_size": 224, "output_format": "pytorch", "train_aug": True, "antialias": antialias}
    return _sizes(turboloader.DataLoader(str(corpus / "webdataset/shard-00000.tar"), BATCH, CPUS, True, **options))


def packing(corpus: Path, format: str) -> Pass:
    import imgpack

    def write() -> Iterator[int]:
        if format == "ffcv":
            _write_beton(corpus, target / "data.beton", "jpg")
        else:
            imgpack.pack(corpus / "loose", target, format)
        yield count

    target, count = corpus / f"scratch-{format}", len(listing(corpus))
    target.mkdir(exist_ok=True)
    return write


def busy_consumer(corpus: Path, process: bool) -> Pass:
    """Yields, in place of a batch's size, the seconds that it waited for the batch."""
    loader = imgpack_loader(corpus, "lmdb", process=process)

    def consume() -> Iterator[Any]:
        batches = iter(loader)
        while True:
            asked = time.perf_counter()
            if next(batches, None) is None:
                return
            yield time.perf_counter() - asked
            until = time.thread_time() + 0.12
            while time.thread_time() < until:
                sum(range(2000))

    return consume


def serve(name: str, corpus: str, options: str) -> None:
    """For each line of input, time a whole "pass", or a few batches as a warm-up."""
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # peers print
    one_pass = globals()[name](Path(corpus), **json.loads(options))
    for line in sys.stdin:
        started = time.perf_counter()
        total = sum(one_pass() if line == "pass\n" else islice(one_pass(), 3))
        seconds = time.perf_counter() - started
        for scratch in Path(corpus).glob("scratch-*"):
            shutil.rmtree(scratch)
            scratch.mkdir()
        print(total / seconds, file=answers)
    os._exit(0)


if __name__ == "__main__":
    serve(*sys.argv[1:])
