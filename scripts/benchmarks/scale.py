"""Checks packing and loading at ImageNet's count and beyond. Exits 1 if a limit is missed.

    timing   pack 130,000 and 1.3 million small samples; time opening and a first batch; watch DataLoader workers
    memory   peak memory of packing 1.3 million in each format
    shards   a pack of 2,000 shards under `ulimit -n 256`
    big      a data file over 4 GB in every format

The sources (5 GB) are made once and kept in WORK. Packs are removed as soon as they have been checked.
"""

import argparse
import contextlib
import io
import json
import multiprocessing
import os
import resource
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import imgpack
from imgpack.options import FORMATS

CLASSES, PER_CLASS = 1000, 1300
missed: list[str] = []


def report(what: str, value: float, limit: float | None = None, holds: bool = True) -> None:
    holds = holds and (limit is None or value <= limit)
    print(f"{what}: {value:,.3f}".rstrip("0").rstrip(".") + (f" (limit {limit:,g})" if limit else ""), end="")
    print("" if holds else "  MISSED", flush=True)
    missed.extend([] if holds else [what])


def tiny_jpeg(seed: int) -> bytes:
    out, coarse = io.BytesIO(), np.random.default_rng(seed).integers(0, 256, (6, 6, 3), np.uint8)
    Image.fromarray(coarse).resize((32, 32), Image.Resampling.BICUBIC).save(out, "JPEG", quality=85)
    return out.getvalue()


def make_sources(work: Path) -> None:
    """`large` has 1.3 million 32-pixel JPEGs, each ending in its number. `small` links to a tenth of its classes."""
    if (work / "small").exists():
        return
    pictures = [tiny_jpeg(seed) for seed in range(1009)]
    for label in range(CLASSES):
        (folder := work / "large" / f"c{label:04d}").mkdir(parents=True, exist_ok=True)
        for number in range(label * PER_CLASS, (label + 1) * PER_CLASS):
            (folder / f"{number:07d}.jpg").write_bytes(pictures[number % len(pictures)] + b"%d" % number)
    (work / "small").mkdir()
    for label in range(CLASSES // 10):
        (work / "small" / f"c{label:04d}").symlink_to(f"../large/c{label:04d}")


@contextlib.contextmanager
def packed(source: Path, format: str, *options: str) -> Iterator[tuple[Path, float, float]]:
    """The pack, and the whole command's seconds and peak resident MB."""
    pack, started = source.with_name(f"pack-{os.getpid()}"), time.perf_counter()
    command = [sys.executable, "-m", "imgpack", "pack", source, pack, "--format", format, *options]
    try:
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        assert status == 0, command
        yield pack, time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6
    finally:
        shutil.rmtree(pack, ignore_errors=True)


def fresh(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call it in a new interpreter."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def open_and_first_batch(pack: Path) -> tuple[float, float]:
    import torch  # noqa: F401  (imports are not timed)

    open_pack, make_loader, recipe = imgpack.open, imgpack.Loader, imgpack.augment.training(32)
    started = time.perf_counter()
    dataset = open_pack(pack)
    opened = time.perf_counter()
    next(iter(make_loader(dataset, 256, recipe, shuffle=True)))
    return opened - started, time.perf_counter() - started


def timing(work: Path, formats: list[str]) -> None:
    subprocess.run(["find", work / "large", "-type", "f", "-exec", "cat", "{}", "+"], stdout=subprocess.DEVNULL)
    with packed(work / "large/c0000", formats[0]) as (pack, _, _):  # compiles the kernels
        fresh(open_and_first_batch, pack)
    with packed(work / "small", formats[0]) as (_, small, _):
        report(f"{formats[0]}: seconds to pack 130,000, source in the page cache", small)
    with packed(work / "large", formats[0]) as (pack, large, peak):
        report("seconds to pack 1,300,000", large)
        report("growth in time", large / small, 12)
        report("peak MB", peak, 1000)
        opens, batches = zip(*(fresh(open_and_first_batch, pack) for _ in range(3)), strict=True)
        report("seconds to open, median of 3 new processes", statistics.median(opens), 0.2)
        report("seconds to open and take a first shuffled batch", statistics.median(batches), 2)
        total, growth = fresh(worker_growth, pack)
        report("most MB that a DataLoader worker grew in an epoch", growth, 20, total == CLASSES * PER_CLASS)


class WorkerMemory:
    """A dataset that reads as `to_torch` does, and answers each batch with its worker's private MB."""

    def __init__(self, dataset: imgpack.Dataset) -> None:
        self.inner = dataset.to_torch()

    def __len__(self) -> int:
        return len(self.inner)

    def __getitems__(self, indices: list[int]) -> tuple[int, int, float]:
        count = len(self.inner.__getitems__(indices))
        lines = Path("/proc/self/smaps_rollup").read_text().splitlines()
        return os.getpid(), count, next(int(x.split()[1]) for x in lines if x.startswith("Private_Dirty")) * 1024 / 1e6


def worker_growth(pack: Path) -> tuple[int, float]:
    from torch.utils.data import DataLoader

    first, growth, total = dict[int, float](), 0.0, 0
    dataset = WorkerMemory(imgpack.open(pack))
    for worker, count, private in DataLoader(
        dataset, 256, True, num_workers=2, collate_fn=tuple, multiprocessing_context="fork"
    ):
        growth, total = max(growth, private - first.setdefault(worker, private)), total + count
    return total, growth


def memory(work: Path, formats: list[str]) -> None:
    for format in formats:
        with packed(work / "large", format) as (pack, _, peak):
            report(f"{format}: peak MB to pack 1,300,000", peak, 1000)
            report("  index bytes per sample", (pack / "index-00000.arrow").stat().st_size / (CLASSES * PER_CLASS))


def load_with_few_files(pack: Path) -> int:
    """The distinct samples of a shuffled epoch that have the right label."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    dataset = imgpack.open(pack)
    loader = imgpack.Loader(dataset, 256, imgpack.augment.training(32), shuffle=True, output="numpy")
    pairs = (pair for batch in loader for pair in zip(batch.keys, batch.labels, strict=True))
    return len({key for key, label in pairs if key.startswith(dataset.classes[label])})


def shards(work: Path, formats: list[str]) -> None:
    (source := work / "few").mkdir(exist_ok=True)
    for name in {"c0000", "c0001"} - set(os.listdir(source)):
        (source / name).symlink_to(f"../large/{name}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    for format in formats:
        with packed(source, format, "--shard-size", "3800") as (pack, _, _):
            count = len(json.loads((pack / "imgpack.json").read_bytes())["shards"])
            holds = count >= 2000 and fresh(load_with_few_files, pack) == 2 * PER_CLASS
            report(f"{format}: shards packed and loaded under ulimit -n 256", count, holds=holds)


def big(work: Path, formats: list[str]) -> None:
    """The source is 450 links to nine JPEGs that 10 MB of noise follow."""
    source, rng = work / "big", np.random.default_rng(0)
    shutil.rmtree(source, ignore_errors=True)
    paths = [source / f"c{number % 9}/{number:03d}.jpg" for number in range(450)]
    for number, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        if number < 9:
            path.write_bytes(tiny_jpeg(number) + rng.bytes(10**7 + number))
        else:
            path.hardlink_to(paths[number % 9])
    for format in formats:
        with packed(source, format, "--shard-size", "8GB") as (pack, _, _):
            size, dataset = max(path.stat().st_size for path in pack.iterdir()), imgpack.open(pack)
            holds = size > 2**32 and all(a == b for a, b in zip(dataset, imgpack.open(source), strict=True))
            loader = imgpack.Loader(dataset, 4, imgpack.augment.training(32), output="numpy")
            holds &= sum(len(batch.keys) for batch in loader) == len(paths)
            verify = subprocess.run([sys.executable, "-m", "imgpack", "verify", pack], stdout=subprocess.DEVNULL)
            report(
                f"{format}: GB in one file, read, loaded and verified",
                size / 1e9,
                holds=holds and not verify.returncode,
            )
    shutil.rmtree(source)


def main() -> int:
    checks = {check.__name__: check for check in (timing, memory, shards, big)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", metavar="WORK", type=Path)
    parser.add_argument("--checks", nargs="+", choices=checks, default=list(checks))
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS, help="timing uses the first")
    arguments = parser.parse_args()
    make_sources(arguments.work)
    for name in arguments.checks:
        checks[name](arguments.work.resolve(), arguments.formats)
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
