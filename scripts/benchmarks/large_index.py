"""Measures what a large index costs: the time to open a pack, and each rank's memory. Linux only.

    pack      a pack of COUNT samples with 600 bytes of metadata each, loaded by two ranks
    convert   `imgpack pack` from Parquet files of COUNT such samples

The pack's index is made up: its rows point at 1,024 real images, over and over. Everything is written in a temporary
folder inside WORK and then removed; `pack` needs about 1.4 kB a sample there. Memory is `Anonymous` in
/proc/self/smaps_rollup, which leaves out mapped files, since their pages are shared and can be dropped. A figure for
each sample is the excess over the same run on 1,024 samples.
"""

import argparse
import dataclasses
import io
import json
import multiprocessing
import os
import pickle
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from PIL import Image

import imgpack
from imgpack import augment
from imgpack.dataset.index import parse_index, write_index
from imgpack.dataset.manifest import MANIFEST, Manifest
from imgpack.dataset.spill import spilled_table
from imgpack.packers.shard import file_entry

REAL = 1024
SHARD_ROWS = 10_000
CAPTION = "a photograph of something ordinary, taken from some way off on a dull day, number "
NOTE = "x" * 365  # with the key, the caption and the other extras, 600 bytes

Figures = dict[str, float]


def memory(name: str = "Anonymous") -> int:
    lines = Path("/proc/self/smaps_rollup").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


class Peak(threading.Thread):
    """Looks every 20 ms."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.bytes = 0
        self.start()

    def run(self) -> None:
        while True:
            self.bytes = max(self.bytes, memory())
            time.sleep(0.02)


def tiny_jpeg(seed: int) -> bytes:
    out = io.BytesIO()
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (16, 16, 3), np.uint8)).save(out, "JPEG")
    return out.getvalue()


def write_parquet(folder: Path, count: int) -> Path:
    folder.mkdir()
    images = [tiny_jpeg(seed) for seed in range(REAL)]
    for start in range(0, count, SHARD_ROWS):
        numbers = range(start, min(start + SHARD_ROWS, count))
        columns = {
            "image": [{"bytes": images[n % REAL], "path": f"{n:012d}.jpg"} for n in numbers],
            "label": [n % 1000 for n in numbers],
            "text": [f"{CAPTION}{n:012d}" for n in numbers],
            "url": [f"https://images.example/photographs/{n:012d}/original.jpg" for n in numbers],
            "similarity": [n % 100 / 100 for n in numbers],
            "note": [NOTE] * len(numbers),
        }
        pq.write_table(pa.table(columns), folder / f"{start:012d}.parquet", compression="none", use_dictionary=False)
    return folder


def repeated(index: pa.Table, count: int) -> Iterator[pa.Table]:
    for start in range(0, count, 16 * REAL):
        numbers = np.arange(start, min(start + 16 * REAL, count))
        keys = pc.utf8_lpad(pa.array(numbers).cast(pa.large_string()), 16, "0")
        yield index.take(numbers % REAL).set_column(0, "key", keys.cast(pa.large_binary()))


def make_pack(source: Path, pack: Path, count: int) -> None:
    imgpack.pack(source, pack, captions="text", progress=False)
    manifest = Manifest.parse((pack / MANIFEST).read_bytes(), str(pack))
    path = pack / manifest.indexes[0]
    index = parse_index(pa.py_buffer(path.read_bytes()))
    write_index(spilled_table(repeated(index, count), index.schema), path)
    files = manifest.files | {path.name: file_entry(path)}
    grown = dataclasses.replace(manifest, shards=[manifest.shards[0] | {"count": count}], files=files)
    (pack / MANIFEST).write_bytes(grown.to_bytes())


def timed(figures: Figures, name: str, work: Callable[[], Any]) -> Any:
    started, cpu = time.perf_counter(), time.process_time()
    result = work()
    figures[f"{name}, s"] = time.perf_counter() - started
    figures[f"{name}, s of CPU"] = time.process_time() - cpu
    return result


def first_open(pack: Path) -> Figures:
    figures, peak, open_pack = Figures(), Peak(), imgpack.open
    timed(figures, "open", lambda: open_pack(pack))
    return figures | {"peak bytes": peak.bytes}


def rank(packs: list[Path], number: int, shuffle: Any) -> Figures:
    figures, peak, open_pack = Figures(), Peak(), imgpack.open
    dataset = timed(figures, "open", lambda: open_pack(packs if len(packs) > 1 else packs[0]))
    recipe = augment.Recipe([augment.RandomResizedCrop(16)])
    options: dict[str, Any] = {"rank": number, "world_size": 2, "threads": 1, "output": "numpy"}
    loader = imgpack.Loader(dataset, 64, recipe, shuffle=shuffle, **options)
    for epoch in range(2):
        loader.set_epoch(epoch)
        batches = iter(loader)
        timed(figures, "first batch of an epoch", batches.__next__)
        for _, batch in zip(range(6), batches, strict=False):
            assert all(text.startswith(CAPTION) for text in batch.fields["caption"])
            assert len(batch.extras["url"]) == 64
        loader.state_dict()
        figures["running bytes"] = memory()
        del batches
    return figures | {"peak bytes": peak.bytes, "pickle, kB": len(pickle.dumps(dataset)) / 1000}


def filtering(pack: Path) -> Figures:
    figures, peak, dataset = Figures(), Peak(), imgpack.open(pack)
    kept = timed(figures, "by an extra", lambda: dataset.filter(where=pc.field("similarity") > 0.3))
    timed(figures, "by width", lambda: dataset.filter(where=pc.field("width") > 100))
    return figures | {"share kept": len(kept) / len(dataset), "peak bytes": peak.bytes}


def converting(source: Path) -> Figures:
    figures, peak = Figures(), Peak()
    options: dict[str, Any] = {"captions": "text", "shard_size": "20MB", "progress": False}
    timed(figures, "pack", lambda: imgpack.pack(source, source.with_suffix(".pack"), **options))
    return figures | {"peak bytes": peak.bytes}


def in_processes(work: Callable[..., Any], *calls: tuple[Any, ...]) -> Any:
    """The first call's result. All run at once, each in a new process."""
    with ProcessPoolExecutor(len(calls), multiprocessing.get_context("spawn")) as pool:
        return [each.result() for each in [pool.submit(work, *call) for call in calls]][0]  # noqa: RUF015


def report(title: str, large: Figures, small: Figures, extra_samples: int) -> None:
    figures = {}
    for name, value in large.items():
        if name.endswith("bytes"):
            figures[name.replace("bytes", "MB")] = value / 1e6
            figures[f"{name} a sample"] = (value - small[name]) / extra_samples
        else:
            figures[name] = value
    print(f"{title}: {json.dumps({name: round(value, 3) for name, value in figures.items()})}", flush=True)


def measure_pack(work: Path, count: int, filters: bool) -> None:
    source = write_parquet(work / "source", REAL)
    large, small = work / "large", work / "small"
    in_processes(make_pack, (source, large, count))
    in_processes(make_pack, (source, small, REAL))
    print(f"index: {next(large.glob('index-*')).stat().st_size / count:.0f} bytes a sample", flush=True)
    report("first open", in_processes(first_open, (large,)), in_processes(first_open, (small,)), count - REAL)
    copied = sum(path.stat().st_size for path in (work / "cache").rglob("*.arrow"))
    print(f"the machine's copy: {copied / count:.0f} bytes a sample", flush=True)
    for shuffle in (True, "block"):
        runs = [in_processes(rank, ([pack], 0, shuffle), ([pack], 1, shuffle)) for pack in (small, large)]
        report(f"a rank, shuffle={shuffle}", runs[1], runs[0], count - REAL)
    if filters:
        report("filter", in_processes(filtering, (large,)), in_processes(filtering, (small,)), count - REAL)
    imgpack.pack(source, work / "other", captions="text", progress=False)
    runs = [in_processes(rank, ([pack, work / "other"], 0, True)) for pack in (small, large)]
    report("a rank, joined with a small pack", runs[1], runs[0], count - REAL)


def measure_converting(work: Path, count: int) -> None:
    """The figure for each sample is the excess over half as many, since a shard's writer takes memory of its own."""
    sources = write_parquet(work / "all", count), write_parquet(work / "half", count // 2)
    large, small = (in_processes(converting, (source,)) for source in sources)
    report("converting", large, small, count - count // 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["pack", "convert"])
    parser.add_argument("work", type=Path, metavar="WORK")
    parser.add_argument("--count", type=int, default=10_000_000)
    parser.add_argument("--filter", action="store_true", help="also filter the pack, which reads all its extras")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.work) as work:
        os.environ |= {"XDG_CACHE_HOME": f"{work}/cache", "TMPDIR": work}
        if arguments.what == "pack":
            measure_pack(Path(work), arguments.count, arguments.filter)
        else:
            measure_converting(Path(work), arguments.count)


if __name__ == "__main__":
    main()
