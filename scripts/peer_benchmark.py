"""Makes docs/performance.md's speed figures with the harness of `imgpack bench`. Run by scripts/peers."""

import argparse
import functools
import random
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from PIL import Image

import imgpack
import peer_fields
import peer_loaders
from imgpack.bench.api import run_cases
from imgpack.bench.results import Case, Results
from imgpack.cpus import usable_cpus
from imgpack.options import FORMATS

OURS, BASELINE = ("imgpack-cpu", "webdataset"), ("torchvision", "folder")
PEERS = {
    "torchvision v2": peer_loaders.torchvision_v2,
    "tf.data": peer_loaders.tf_data,
    "LitData": peer_loaders.litdata,
    "TurboLoader": peer_loaders.turboloader,
}
HEADLINE = [
    *(("imgpack-cpu", storage) for storage in (*FORMATS, "folder")),
    *(("imgpack-cpu-no-seek", "webdataset"), ("imgpack-dali", "webdataset"), (*OURS, "cold")),
    *(("dali", "folder"), ("dali", "lmdb"), ("ffcv", "beton"), ("webdataset", "webdataset")),
]


def measure(args: argparse.Namespace, source: Path, rows: list[tuple[str, ...]], **options: Any) -> Results:
    """Loading by the baseline, by `loaders` if given, and by `rows`: a loader, a storage, and a cache unless warm."""
    wanted = {(*row, "warm")[:3] for row in (BASELINE, *rows)}
    wanted |= {(name, "own", "warm") for name in options.get("loaders", ())}

    def is_wanted(case: Case) -> bool:
        return case.stage == "load" and (case.loader, case.storage, case.cache) in wanted

    formats = [name for name in FORMATS if any(name == storage for _, storage, _ in wanted)] or FORMATS[:1]
    options = {"samples": 4000, "batch_size": 64, "seconds": 1, "formats": formats, **options}
    with tempfile.TemporaryDirectory(dir=args.work) as output:
        results = run_cases(source, output, is_wanted, repeats=args.rounds, minutes=600, case_timeout=600, **options)
    print("| Loader | Images/s | Range | First batch | Peak memory |")
    for row in sorted(results.rows, key=lambda row: -row.rate):
        name = f"{row.case.loader}, {row.case.storage}, {row.case.cache}, {row.case.workers} workers"
        if not row.rate:
            print(f"| {name} | {row.status}: {row.reason} |")
            continue
        start, memory = row.median("first_batch_s"), row.median("peak_memory") / 1e6
        low, high = row.range
        print(f"| {name} | {row.rate:,.0f} | {low:,.0f}-{high:,.0f} | {start:.2f} s | {memory:.0f} MB |")
    return results


def headline(args: argparse.Namespace) -> None:
    from matplotlib.figure import Figure

    results = measure(args, args.photos, HEADLINE, loaders=PEERS)
    if not args.chart:
        return
    names = {"torchvision": "ImageFolder", "dali": "DALI on the CPU", "ffcv": "FFCV", "webdataset": "webdataset"}
    rates = {names.get(name, name): results.best(loader=name, cache="warm").rate for name in (*names, *PEERS)}
    rates["imgpack, loose files"] = results.best(loader=OURS[0], storage="folder").rate
    packed = (results.best(loader=OURS[0], storage=name, cache="warm").rate for name in FORMATS)
    rates["imgpack, slowest of six formats"] = min(packed)
    titles = sorted(rates, key=rates.get)
    figure = Figure((8, 4), layout="constrained")
    axes = figure.subplots()
    colours = ["#1f6feb" if "imgpack" in title else "#9aa4af" for title in titles]
    axes.bar_label(axes.barh(titles, [rates[title] for title in titles], color=colours), fmt=" {:,.0f}")
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.set_xticks([])
    figure.suptitle(f"Images a second on {usable_cpus()} cores: ImageNet JPEGs, random resized crop to 224")
    figure.savefig(args.chart, dpi=110)


def extensive(args: argparse.Namespace) -> None:
    loaders = {"torchvision v2": peer_loaders.torchvision_v2}
    measure(args, args.photos, [OURS, ("dali", "folder")], recipe="extensive", loaders=loaders)


def pixels(args: argparse.Namespace) -> None:
    imgpack.pack(args.photos, args.work / "pixels", encode="pixels")
    measure(args, args.work / "pixels", [OURS, ("ffcv", "beton")], samples=2048)


def large(args: argparse.Namespace) -> None:
    """12-megapixel JPEGs with a real photo's detail throughout."""
    photos = sorted(args.photos.glob("*/*"))
    for number in range(16):
        canvas = Image.new("RGB", (4000, 3000))
        for at, path in enumerate(random.Random(number).choices(photos, k=64)):
            canvas.paste(Image.open(path).convert("RGB").resize((500, 375)), (at % 8 * 500, at // 8 * 375))
        (folder := args.work / "mosaics" / f"class-{number}").mkdir(parents=True)
        canvas.save(folder / "mosaic.jpg", quality=90)
    measure(args, args.work / "mosaics", [OURS], samples=128, batch_size=8)


def remote(args: argparse.Namespace) -> None:
    measure(args, args.photos, [OURS, (*OURS, "remote"), (*BASELINE, "remote")], studies=["remote"])


def process(args: argparse.Namespace) -> None:
    for source, samples, batch_size, milliseconds in ((args.photos, 4000, 64, 30), (args.cifar10, 20000, 256, 10)):
        trainer = functools.partial(peer_loaders.beside_python, milliseconds=milliseconds)
        loaders = {f"process={choice}": functools.partial(trainer, process=choice) for choice in (False, True)}
        measure(args, source, [], loaders=loaders, samples=samples, batch_size=batch_size)


def packing(args: argparse.Namespace) -> None:
    from ffcv.fields import IntField, RGBImageField
    from ffcv.writer import DatasetWriter
    from torchvision.datasets import ImageFolder

    def by_ffcv(target: str) -> None:
        fields = {"image": RGBImageField(write_mode="jpg"), "label": IntField()}
        DatasetWriter(f"{target}/data.beton", fields, num_workers=usable_cpus()).from_indexed_dataset(
            ImageFolder(source)
        )

    source, copies = args.work / "copies", -(-4000 // len(imgpack.open(args.photos)))
    for copy in range(copies):
        shutil.copytree(args.photos, source / f"copy-{copy}")
    count = len(imgpack.open(source, class_depth=1))
    writers = {
        "FFCV": by_ffcv,
        **{name: functools.partial(imgpack.pack, source, format=name, class_depth=1) for name in FORMATS},
    }
    rates: dict[str, list[float]] = {name: [] for name in writers}
    for _ in range(args.rounds):
        for name, write in writers.items():
            with tempfile.TemporaryDirectory(dir=args.work) as target:
                started = time.perf_counter()
                write(target)
                rates[name].append(count / (time.perf_counter() - started))
    for name, values in rates.items():
        print(f"| {name} | {statistics.median(values):,.0f} | {min(values):,.0f}-{max(values):,.0f} |")


GROUPS: dict[str, Callable[[argparse.Namespace], Any]] = {
    **{group.__name__: group for group in (headline, extensive, pixels, large, remote, process, packing)},
    "cifar10": lambda args: measure(args, args.cifar10, [OURS], samples=20000),
    "fields": lambda args: (
        peer_fields.measure(args.yolo, args.work, args.rounds) if args.yolo else print("needs --yolo")
    ),
    "pillow": lambda args: measure(args, args.photos, [OURS, ("webdataset", "webdataset")]),  # for Pillow-SIMD
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="class folders of ImageNet-like JPEGs; repeated or cut to 4,000")
    parser.add_argument("cifar10", type=Path, help="class folders of 32 x 32 JPEGs")
    parser.add_argument("--yolo", type=Path, help="a YOLO set with images/, labels/ and masks/, each with its splits")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=[name for name in GROUPS if name != "pillow"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chart", type=Path, help="draw the headline to this PNG")
    args = parser.parse_args()
    for group in args.only:
        print(f"\n{group}\n", flush=True)
        with tempfile.TemporaryDirectory(dir="/var/tmp") as work:  # /tmp is often in memory, and so never cold
            args.work = Path(work)
            GROUPS[group](args)


if __name__ == "__main__":
    main()
