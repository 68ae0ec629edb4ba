"""Loaders for `imgpack.bench.run` that it does not have built in, each at its best documented settings."""

import multiprocessing
import random
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.io import decode_image
from torchvision.transforms import v2

import imgpack
from imgpack.augment import ColorJitter
from imgpack.augment.finishing import IMAGENET_MEAN, IMAGENET_STD
from imgpack.bench import Job


class Epochs:
    """Starts the generator again for each pass."""

    def __init__(self, one_epoch: Callable[[], Iterator[Any]]) -> None:
        self.one_epoch = one_epoch

    def __iter__(self) -> Iterator[Any]:
        return self.one_epoch()


def _size(job: Job) -> int:
    return job.recipe.steps[0].size


def _on_tensors(job: Job) -> v2.Compose:
    steps = [v2.RandomResizedCrop(_size(job), antialias=True), v2.RandomHorizontalFlip()]
    steps += [
        v2.ColorJitter(x.brightness, x.contrast, x.saturation) for x in job.recipe.steps if type(x) is ColorJitter
    ]
    return v2.Compose([*steps, *_normalising(job)])


def _normalising(job: Job) -> list[v2.Transform]:
    if job.recipe.dtype == "uint8":
        return []
    return [v2.ToDtype(torch.float32, scale=True), v2.Normalize(IMAGENET_MEAN, IMAGENET_STD, inplace=True)]


def in_workers(dataset: Any, job: Job, **options: Any) -> DataLoader:
    workers = {"num_workers": job.workers, "persistent_workers": True, "multiprocessing_context": "fork"}
    return DataLoader(dataset, job.batch_size, shuffle=True, **workers, **options)


def image_folder(job: Job) -> DataLoader:
    return in_workers(ImageFolder(job.folder, job.transform), job)


def torchvision_v2(job: Job) -> DataLoader:
    return in_workers(ImageFolder(job.folder, _on_tensors(job), loader=lambda path: decode_image(path, "RGB")), job)


def torchcodec(job: Job) -> DataLoader:
    """torchvision now recommends this decoder. It gives uint8 with channels last, which v2 resizes fastest."""
    from torchcodec.decoders import decode_jpeg

    return in_workers(ImageFolder(job.folder, _on_tensors(job), loader=decode_jpeg), job)


def _spdl_pipeline(job: Job, load_images: Callable[[tuple[str, ...]], torch.Tensor]) -> Epochs:
    """As in SPDL's ImageNet example: a task loads a whole batch, each core has a thread, and batches keep no order."""
    from spdl.pipeline import PipelineBuilder

    samples = ImageFolder(job.folder).samples

    def load(batch: list[tuple[str, int]]) -> Any:
        torch.set_num_threads(1)  # each thread has its own setting, and the pipeline's already fill the cores
        paths, labels = zip(*batch, strict=True)
        return load_images(paths), torch.tensor(labels)

    def one_epoch() -> Iterator[Any]:
        batches = PipelineBuilder().add_source(random.sample(samples, len(samples))).aggregate(job.batch_size)
        pipeline = batches.pipe(load, concurrency=job.workers).add_sink(3).build(num_threads=job.workers)
        with pipeline.auto_stop():
            yield from pipeline

    return Epochs(one_epoch)


def spdl_with_torchcodec(job: Job) -> Epochs:
    """SPDL's other documented way: torch's own operations in its threads. libjpeg-turbo decodes faster than FFmpeg."""
    from torchcodec.decoders import decode_jpeg

    transform = _on_tensors(job)
    return _spdl_pipeline(job, lambda paths: torch.stack([transform(decode_jpeg(path)) for path in paths]))


def spdl_with_ffmpeg(job: Job) -> Epochs:
    """As its best practices say: filters crop and scale, and frames become one batch with no tensor in between."""
    import spdl.io

    no_probing = spdl.io.demux_config(format="image2")  # which halves the time to open a file
    scaling = f"scale={_size(job)}:{_size(job)}:flags=bilinear"
    finish = v2.Compose([v2.Identity(), *_normalising(job)])

    def decode(path: str) -> Any:
        packets = spdl.io.demux_image(path, demux_config=no_probing)
        left, top, width, height = _random_box(packets.width, packets.height)
        flip = ",hflip" if random.random() < 0.5 else ""
        filters = f"crop={width}:{height}:{left}:{top},{scaling},format=pix_fmts=rgb24{flip}"
        return spdl.io.decode_packets(packets, filter_desc=filters)

    def load_images(paths: tuple[str, ...]) -> torch.Tensor:
        images = spdl.io.to_torch(spdl.io.convert_frames([decode(path) for path in paths]))
        return finish(images.permute(0, 3, 1, 2))

    return _spdl_pipeline(job, load_images)


def _random_box(width: int, height: int) -> tuple[int, int, int, int]:
    """Left, top, width and height for a random resized crop. torchvision's own would hold the lock for longer."""
    for _ in range(10):
        area = width * height * random.uniform(0.08, 1)
        aspect = (4 / 3) ** random.uniform(-1, 1)
        across, down = round((area * aspect) ** 0.5), round((area / aspect) ** 0.5)
        if 0 < across <= width and 0 < down <= height:
            return random.randint(0, width - across), random.randint(0, height - down), across, down
    return 0, 0, width, height


def tf_data(job: Job) -> Epochs:
    import tensorflow as tf

    kinds = {"image/encoded": tf.string, "image/class/label": tf.int64}
    ranges = {"aspect_ratio_range": (3 / 4, 4 / 3), "area_range": (0.08, 1.0), "max_attempts": 10}
    quick = {"dct_method": "INTEGER_FAST", "fancy_upscaling": False}
    # As whole pictures, since broadcasting three numbers takes TensorFlow a quarter of its time.
    mean, std = (np.full((_size(job), _size(job), 3), each, np.float32) * 255 for each in (IMAGENET_MEAN, IMAGENET_STD))

    def load(record: Any) -> Any:
        example = tf.io.parse_single_example(record, {key: tf.io.FixedLenFeature([], kinds[key]) for key in kinds})
        data, whole = example["image/encoded"], tf.constant([[[0.0, 0.0, 1.0, 1.0]]])
        shape = tf.image.extract_jpeg_shape(data)
        start, size, _ = tf.image.sample_distorted_bounding_box(shape, whole, min_object_covered=0.0, **ranges)
        image = tf.io.decode_and_crop_jpeg(data, tf.concat([start[:2], size[:2]], 0), channels=3, **quick)
        image = tf.image.resize(image, (_size(job), _size(job)))  # which gives floats
        if job.recipe.dtype == "uint8":
            return tf.image.random_flip_left_right(tf.cast(image, tf.uint8)), example["image/class/label"]
        return (tf.image.random_flip_left_right(image) - mean) * (1 / std), example["image/class/label"]

    records = tf.data.TFRecordDataset(sorted(map(str, Path(job.packs["tfrecord"]).glob("*.tfrecord")))).shuffle(250)
    options = tf.data.Options()
    options.autotune.enabled = False  # it finds nothing faster, and holds up the end of each epoch
    options.threading.max_intra_op_parallelism = 1
    options.threading.private_threadpool_size = job.workers
    images = records.map(load, 4 * job.workers, deterministic=False)
    batches = images.batch(job.batch_size).prefetch(2).with_options(options)
    return Epochs(lambda: ((np.from_dlpack(x).transpose(0, 3, 1, 2), labels.numpy()) for x, labels in batches))


def _read_file(item: tuple[str, int]) -> tuple[bytes, int]:
    return Path(item[0]).read_bytes(), item[1]


def litdata(job: Job) -> Any:
    import litdata

    if not (path := Path(job.folder).with_name("litdata")).exists():
        litdata.optimize(_read_file, ImageFolder(job.folder).samples, str(path), chunk_bytes="64MB", num_workers=1)
    multiprocessing.set_start_method("fork", force=True)  # optimize leaves it at spawn
    transform = _on_tensors(job)

    def load(item: tuple[bytes, int]) -> Any:
        return transform(decode_image(torch.frombuffer(item[0], dtype=torch.uint8), "RGB")), item[1]

    dataset = litdata.StreamingDataset(str(path), shuffle=True, transform=load)
    return litdata.StreamingDataLoader(dataset, batch_size=job.batch_size, num_workers=job.workers)


def turboloader(job: Job) -> Epochs:
    """It reads one tar, and gives places in it for labels."""
    import turboloader

    if not (path := Path(job.folder).with_name("one-tar")).exists():
        imgpack.pack(job.folder, path, shuffle=False, shard_size="100GB", seek_index=False)
    options = {"image_size": _size(job), "output_format": "pytorch", "train_aug": True, "antialias": True}
    options["transform"] = turboloader.ImageNetNormalize()
    loader = turboloader.DataLoader(str(path / "shard-00000.tar"), job.batch_size, job.workers, True, **options)
    labels = imgpack.open(path).labels
    return Epochs(lambda: ((images, labels[np.asarray(about["indices"])]) for images, about in loader))


def beside_python(job: Job, process: bool, milliseconds: float) -> Epochs:
    """imgpack's loader, under a trainer that runs pure Python for this long a batch."""
    dataset = imgpack.open(job.packs["webdataset"])
    loader = imgpack.Loader(dataset, job.batch_size, job.recipe, shuffle=True, process=process)

    def train() -> Iterator[Any]:
        for batch in loader:
            until = time.thread_time() + milliseconds / 1000
            while time.thread_time() < until:
                sum(range(2000))
            yield batch

    return Epochs(train)
