"""The recipes that people train with: imgpack's speed beside its peers', and the cores that the lock allows it."""

import argparse
import dataclasses
import functools
import itertools
import os
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch

import imgpack
import peer_data
import peer_fields
import peer_loaders
import peer_lock
import peer_timm
from imgpack import augment
from imgpack.augment.recipe import outline
from imgpack.bench import Job
from imgpack.bench.job import Assignment
from imgpack.bench.loaders import ALBUMENTATIONS, FOLDER, ULTRALYTICS, built_in
from imgpack.bench.measuring import page_cache
from imgpack.bench.measuring.forks import Forks, Outcome
from imgpack.cpus import usable_cpus
from imgpack.tools.compiling import compile_everything
from peer_harness import spread, take_turns

Build = Callable[[Assignment], Iterable[Any]]
OURS = "imgpack"
LOCK_THREADS = 16
_CLASSIFICATION = "webdataset"  # the pack of the ImageNet photos; the others are COCO's
_LOCK_ROUNDS = 3  # shares of CPU time vary less than speeds do


@dataclasses.dataclass(frozen=True)
class Work:
    title: str
    recipe: Callable[[], augment.Recipe]
    batch_size: int
    pack: str = _CLASSIFICATION
    fields: tuple[str, ...] = ()
    peers: dict[str, Build] = dataclasses.field(default_factory=dict)
    ours: Build | None = None  # if it is not a Loader

    def loader(self, job: Job, **options: Any) -> imgpack.Loader:
        dataset = imgpack.open(job.packs[self.pack])
        return imgpack.Loader(dataset, job.batch_size, job.recipe, fields=self.fields, shuffle=True, **options)


_detection = functools.partial(augment.detection, peer_fields.DETECTION_SIZE, dtype="uint8")
WITH_FIELDS = {
    "yolo": Work(
        "`yolo(640)`",
        lambda: augment.yolo(peer_fields.DETECTION_SIZE, dtype="uint8"),
        batch_size=16,
        pack="yolo",
        fields=("boxes", "labels"),
        peers={"Ultralytics": built_in(ULTRALYTICS)},
    ),
    "detection": Work(
        "`detection(640)`",
        _detection,
        batch_size=16,
        pack="instances",
        fields=("boxes", "labels"),
        peers={
            "torchvision v2": peer_fields.torchvision_detection,
            "Albumentations": built_in(ALBUMENTATIONS),
        },
    ),
    "segmentation": Work(
        "`segmentation(512)`",
        lambda: augment.segmentation(peer_fields.SEGMENTATION_SIZE, dtype="uint8"),
        batch_size=16,
        pack="masks",
        fields=("mask",),
        peers={
            "torchvision v2": peer_fields.torchvision_segmentation,
            "Albumentations": built_in(ALBUMENTATIONS),
        },
    ),
    "instances": Work(
        "`detection(640)` with instance masks",
        _detection,
        batch_size=16,
        pack="instances",
        fields=("boxes", "labels", "masks"),
        peers={
            "torchvision v2": peer_fields.torchvision_detection,
            "Albumentations": built_in(ALBUMENTATIONS),
        },
    ),
}
SPEED_ROWS = {
    **WITH_FIELDS,
    "to_torch": Work(
        "`to_torch(training(224))` in a DataLoader",
        lambda: augment.training(224),
        batch_size=64,
        peers={"ImageFolder": peer_loaders.image_folder},
        ours=peer_timm.plain,
    ),
    "uint8": Work(
        "`training(224)` as uint8",
        lambda: augment.training(224, dtype="uint8"),
        batch_size=64,
        peers={
            "tf.data": peer_loaders.tf_data,
            "torchvision v2, TorchCodec": peer_loaders.torchcodec,
            "SPDL, TorchCodec": peer_loaders.spdl_with_torchcodec,
            "SPDL, FFmpeg": peer_loaders.spdl_with_ffmpeg,
        },
    ),
}
LOCK_ROWS = {
    "lock-training": Work("`training(224)`", lambda: augment.training(224), batch_size=256),
    "lock-timm": Work("timm's recipe", peer_timm.recipe, batch_size=256),
    **{f"lock-{name}": work for name, work in WITH_FIELDS.items()},
}
ROW_NAMES = [*SPEED_ROWS, *LOCK_ROWS]


def _jobs(args: argparse.Namespace, rows: dict[str, Work]) -> dict[str, Job]:
    """Writes the data that these rows need."""
    packs = {}
    if any(work.pack == _CLASSIFICATION for work in rows.values()):
        packs |= peer_data.classification(args.photos, args.work / "photos", args.samples)
    if any(work.pack != _CLASSIFICATION for work in rows.values()):
        packs |= peer_data.coco(args.coco, args.work / "coco", args.samples // 2)
    os.sync()  # or the disk's writing would compete with the first turns
    page_cache.warm([path for path in args.work.rglob("*") if path.is_file()])
    return {
        name: Assignment(
            folder=str(args.work / ("photos/images" if work.pack == _CLASSIFICATION else "coco/images")),
            packs=packs,
            recipe=work.recipe(),
            batch_size=work.batch_size,
            workers=usable_cpus(),
            device="cpu",
            stage="load",
            storage=FOLDER,
            labels=np.zeros(args.samples, int),
            fields=work.fields,
            opening=peer_data.opening(args.work / "coco") if work.fields else {},
        )
        for name, work in rows.items()
    }


def _batch_sizes(loader: Iterable[Any], job: Job) -> Iterator[int]:
    """Of one epoch after another. The shape and type of every batch's images are checked."""
    expected = (3, *outline(job.recipe).sizes[0].tolist(), job.recipe.dtype)
    while True:
        for batch in loader:
            count, *shape = batch[0].shape
            found = (*shape, str(batch[0].dtype).removeprefix("torch."))
            if found != expected:
                raise ValueError(f"the images are {found}, not {expected}")
            del batch  # so that its memory can be used again
            yield count


def _take(sizes: Iterator[int], seconds: float, bursts: int, workers: int) -> int:
    """The images in at least that time and that many bursts. Workers deliver in bursts, of one batch each."""
    until = time.perf_counter() + seconds
    images = sum(itertools.islice(sizes, bursts * workers))
    while time.perf_counter() < until:
        images += sum(itertools.islice(sizes, workers))
    return images


def _speed(build: Build, job: Job, seconds: float, _wait_for_others: Any) -> Outcome:
    torch.seed()  # every fork starts with the same one
    sizes = _batch_sizes(build(job), job)
    _take(sizes, seconds / 4, 2, job.workers)
    started = time.perf_counter()
    images = _take(sizes, seconds, 6, job.workers)
    return {"rate": images / (time.perf_counter() - started), "keep_alive": sizes}


def _lock(work: Work, job: Job, seconds: float, _wait_for_others: Any) -> Outcome:
    sizes = _batch_sizes(work.loader(job, threads=LOCK_THREADS, output="numpy"), job)
    _take(sizes, seconds / 4, 8, 1)
    before = (time.process_time(), *peer_lock.counters())
    images = _take(sizes, seconds / 2, 12, 1)
    after = (time.process_time(), *peer_lock.counters())
    cpu, held, releases = ((now - then) / images for now, then in zip(after, before, strict=True))
    return {"cpu_us": 1e6 * cpu, "held_us": 1e6 * held, "releases": releases, "cores": cpu / held, "keep_alive": sizes}


def _speed_table(args: argparse.Namespace, rows: dict[str, Work], jobs: dict[str, Job]) -> None:
    tasks = {
        (name, loader): functools.partial(_speed, build, jobs[name], args.seconds)
        for name, work in rows.items()
        for loader, build in {OURS: work.ours or work.loader, **work.peers}.items()
    }
    outcomes = take_turns(Forks(args.work / "log"), args.work, tasks, args.rounds)
    rates = {key: [turn["rate"] for turn in turns] for key, turns in outcomes.items()}
    print("\n| Work | imgpack, images/s | Peer | Peer, images/s | Times as fast |\n|---|---|---|---|---|")
    for name, work in rows.items():
        if not (ours := rates.get((name, OURS))):
            continue
        peers = {peer: rates[name, peer] for peer in work.peers if (name, peer) in rates}
        for place, peer in enumerate(sorted(peers, key=lambda peer: -statistics.median(peers[peer]))):
            ratios = [own / other for own, other in zip(ours, peers[peer], strict=True)]
            opening = f"{work.title} | {spread(ours)}" if place == 0 else "|"
            print(f"| {opening} | {peer} | {spread(peers[peer])} | {spread(ratios, 1)} |")
    taken = [turn["other_cores"] for turns in outcomes.values() for turn in turns]
    print(f"\nCores that other work took during a turn: {spread(taken or [0], 2)}.")


def _lock_table(args: argparse.Namespace, rows: dict[str, Work], jobs: dict[str, Job]) -> None:
    tasks = {name: functools.partial(_lock, work, jobs[name], args.seconds) for name, work in rows.items()}
    outcomes = take_turns(peer_lock.watched_forks(args.work), args.work, tasks, min(args.rounds, _LOCK_ROUNDS))
    print("\n| Work | Batch | CPU, µs an image | Under the lock | Releases an image | Cores that the lock allows |")
    print("|---|---|---|---|---|---|")
    for name, turns in outcomes.items():
        cpu, held, releases = (statistics.median(x[key] for x in turns) for key in ("cpu_us", "held_us", "releases"))
        cores = spread([turn["cores"] for turn in turns])
        print(f"| {rows[name].title} | {rows[name].batch_size} | {cpu:,.0f} | {held:,.1f} | {releases:.2f} | {cores} |")


def measure(args: argparse.Namespace) -> None:
    rows = {name: work for name, work in (SPEED_ROWS | LOCK_ROWS).items() if name in (args.rows or ROW_NAMES)}
    if not args.coco and (left_out := [name for name, work in rows.items() if work.pack != _CLASSIFICATION]):
        print(f"Left out, since they need --coco: {', '.join(left_out)}")
        rows = {name: work for name, work in rows.items() if name not in left_out}
    compile_everything()
    jobs = _jobs(args, rows)
    for table, names in ((_speed_table, SPEED_ROWS), (_lock_table, LOCK_ROWS)):
        if chosen := {name: work for name, work in rows.items() if name in names}:
            table(args, chosen, jobs)
