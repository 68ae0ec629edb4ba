"""Times what lies off the headline's path: other kinds of file, several views, many shards, and the first batch."""

import argparse
import functools
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from PIL import Image

import imgpack
import peer_views
from imgpack.bench import Job
from imgpack.bench.results import Results
from peer_harness import BASELINE, OURS, measure

SHARDS, DESCRIPTORS = 300, 1024
FIRST_BATCH = """import sys, imgpack
imgpack.pack(sys.argv[1], sys.argv[2])
recipe = imgpack.augment.training(224, jitter=0.4)
next(iter(imgpack.Loader(imgpack.open(sys.argv[2]), 64, recipe, shuffle=True, output="numpy")))"""


def _saved_again(photos: Path, target: Path, as_png: bool) -> Path:
    for path in photos.glob("*/*"):
        (folder := target / path.parent.name).mkdir(parents=True, exist_ok=True)
        with Image.open(path) as image:
            if as_png:
                image.convert("RGB").save(folder / f"{path.stem}.png")
            else:
                image.save(folder / path.name, quality="keep", progressive=True)
    return target


def _from_own_pack(job: Job, name: str, **packing: Any) -> imgpack.Loader:
    if not (path := Path(job.folder).with_name(name)).exists():
        imgpack.pack(job.folder, path, **packing)
    return imgpack.Loader(imgpack.open(path), job.batch_size, job.recipe, shuffle=True)


def _lead(results: Results, ours: str, theirs: str = BASELINE[0]) -> float:
    return results.best(loader=ours).rate / results.best(loader=theirs).rate


def leads(args: argparse.Namespace) -> dict[str, float]:
    """imgpack's speed over ImageFolder's, by the kind of work."""
    png = _saved_again(args.photos, args.work / "png", as_png=True)
    progressive = _saved_again(args.photos, args.work / "progressive", as_png=False)
    found = {"PNG": _lead(measure(args, png, [OURS], samples=1000, batch_size=32), OURS[0])}
    lossless = {"lossless": functools.partial(_from_own_pack, name="lossless", encode="lossless")}
    results = measure(args, progressive, [OURS], loaders=lossless, samples=1500, batch_size=32)
    found["Progressive JPEG"] = _lead(results, OURS[0])
    found["Progressive JPEG, --encode lossless"] = _lead(results, "lossless")
    if args.phone:
        found["Phone photos"] = _lead(measure(args, args.phone, [OURS], samples=96, batch_size=4), OURS[0])
    views = {"imgpack, DINO": peer_views.by_imgpack, "ImageFolder, DINO": peer_views.by_image_folder}
    for kind, source in {"baseline JPEG": args.photos, "progressive JPEG": progressive, "PNG": png}.items():
        results = measure(args, source, [], loaders=views, samples=1024)
        found[f"DINO's 10 views, {kind}"] = _lead(results, *views)
    for name, lead in found.items():
        print(f"| {name} | {lead:.1f} times |")
    return found


def _with_few_descriptors(job: Job, shards: int) -> imgpack.Loader:
    resource.setrlimit(resource.RLIMIT_NOFILE, (DESCRIPTORS, DESCRIPTORS))  # each trial has a process of its own
    size = sum(path.stat().st_size for path in Path(job.packs["webdataset"]).glob("*.tar"))
    return _from_own_pack(job, f"shards-{shards}", shard_size=size // shards if shards > 1 else "100GB")


def many_shards(args: argparse.Namespace) -> None:
    loaders = {f"{count} shards": functools.partial(_with_few_descriptors, shards=count) for count in (1, SHARDS)}
    for source, samples, batch_size in ((args.photos, 4000, 64), (args.cifar10, 20000, 256)):
        results = measure(args, source, [], loaders=loaders, samples=samples, batch_size=batch_size, seconds=3)
        rows = (results.best(loader=name) for name in loaders)
        one, many = (statistics.median(run["cpu_cores"] / run["rate"] for run in row.runs) for row in rows)
        print(f"{SHARDS} shards take {many / one - 1:+.1%} CPU time against one")


def first_batch(args: argparse.Namespace) -> None:
    """With nothing compiled. `--earlier` names a checkout to take turns with."""
    checkouts = [Path(imgpack.__file__).parents[1], *filter(None, [args.earlier])]
    seconds: dict[Path, list[float]] = {checkout: [] for checkout in checkouts}
    for _ in range(args.rounds):
        for checkout in checkouts:
            with tempfile.TemporaryDirectory(dir=args.work) as work:
                command = [sys.executable, "-c", FIRST_BATCH, args.photos.resolve(), f"{work}/pack"]
                started = time.perf_counter()
                subprocess.run(command, cwd=checkout, env=os.environ | {"NUMBA_CACHE_DIR": work}, check=True)
                seconds[checkout].append(time.perf_counter() - started)
    for checkout, values in seconds.items():
        print(f"| {checkout} | {statistics.median(values):.1f} s | {min(values):.1f}-{max(values):.1f} |")
