"""Makes docs/performance.md's speed figures with the harness of `imgpack bench`. Run by scripts/peers."""

import argparse
import functools
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import imgpack
import peer_arrays
import peer_chart
import peer_deep
import peer_files
import peer_loaders
import peer_recipes
import peer_streams
import peer_timm
from imgpack.cpus import usable_cpus
from imgpack.options import FORMATS
from peer_harness import BASELINE, OURS, measure

PEERS = {
    "torchvision v2": peer_loaders.torchvision_v2,
    "TorchCodec": peer_loaders.torchcodec,
    "SPDL, FFmpeg": peer_loaders.spdl_with_ffmpeg,
    "SPDL, TorchCodec": peer_loaders.spdl_with_torchcodec,
    "tf.data": peer_loaders.tf_data,
    "LitData": peer_loaders.litdata,
    "TurboLoader": peer_loaders.turboloader,
}
HEADLINE = [
    *(("imgpack-cpu", storage) for storage in (*FORMATS, "folder")),
    *(("imgpack-cpu-no-seek", "webdataset"), ("imgpack-dali", "webdataset"), (*OURS, "cold")),
    *(("dali", "folder"), ("dali", "lmdb"), ("ffcv", "beton"), ("webdataset", "webdataset")),
]


def headline(args: argparse.Namespace) -> None:
    """All of the chart, so that its figures are from one run."""
    results = measure(args, args.photos, HEADLINE, loaders=PEERS)
    names = {"torchvision": "ImageFolder", "dali": "DALI on the CPU", "ffcv": "FFCV", "webdataset": "webdataset"}
    rates = {names.get(name, name): results.best(loader=name, cache="warm").rate for name in (*names, *PEERS)}
    fastest_peer = max(rates.values())
    rates["imgpack, loose files"] = results.best(loader=OURS[0], storage="folder").rate
    packed = [results.best(loader=OURS[0], storage=name, cache="warm").rate for name in FORMATS]
    rates["imgpack, median of six formats"] = statistics.median(packed)
    cold, warm = (results.best(loader=OURS[0], storage=OURS[1], cache=cache).rate for cache in ("cold", "warm"))
    print(f"\n{statistics.median(packed) / fastest_peer:.2f} times the fastest peer; cold is {cold / warm:.2f} of warm")
    leads = peer_files.leads(args)
    if args.chart:
        peer_chart.draw(rates, leads, args.chart)


def extensive(args: argparse.Namespace) -> None:
    loaders = {"torchvision v2": peer_loaders.torchvision_v2}
    measure(args, args.photos, [OURS, ("dali", "folder")], recipe="extensive", loaders=loaders)


def pixels(args: argparse.Namespace) -> None:
    imgpack.pack(args.photos, args.work / "pixels", encode="pixels")
    measure(args, args.work / "pixels", [OURS, ("ffcv", "beton")], samples=2048)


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
    **{group.__name__: group for group in (headline, extensive, pixels, remote, process, packing)},
    "shards": peer_files.many_shards,
    "first-batch": peer_files.first_batch,
    "stock": lambda args: measure(args, args.photos, [OURS], loaders=peer_timm.LOADERS, samples=2000),
    "cifar10": lambda args: measure(args, args.cifar10, [OURS], samples=20000),
    "recipes": peer_recipes.measure,
    "streams": peer_streams.measure,
    "from-python": peer_arrays.packing,
    "adding": peer_arrays.adding,
    "latents": peer_arrays.latents,
    "with-latents": peer_arrays.beside_images,
    "hydro": peer_deep.hydro,
    "slide": peer_deep.slide,
    "large-jpeg": peer_deep.large_jpeg,
    "files": peer_files.leads,  # which the headline includes
    "pillow": lambda args: measure(args, args.photos, [OURS, ("webdataset", "webdataset")]),  # for Pillow-SIMD
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="class folders of ImageNet-like JPEGs; repeated or cut to 4,000")
    parser.add_argument("cifar10", type=Path, help="class folders of 32 x 32 JPEGs")
    parser.add_argument("--coco", type=Path, help="a COCO set: annotations/instances_SPLIT.json, and SPLIT/*.jpg")
    parser.add_argument("--deep", type=Path, help="has hydro/*.tif of 256 x 256 x 12, and slide/*.svs")
    parser.add_argument("--phone", type=Path, help="a folder of full-size phone photos")
    parser.add_argument("--earlier", type=Path, help="another checkout, whose first batch is timed in turn")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS)[:-2])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--rows", nargs="+", choices=peer_recipes.ROW_NAMES, help="of recipes: only these")
    parser.add_argument("--loaders", nargs="+", choices=peer_streams.LOADERS, help="of streams: only these")
    parser.add_argument("--samples", type=int, default=4000, help="of recipes; COCO has half, streams twice as many")
    parser.add_argument("--seconds", type=float, default=2.5, help="of recipes: the least time of a loader's turn")
    parser.add_argument("--chart", type=Path, help="draw the headline to this PNG")
    args = parser.parse_args()
    for group in args.only:
        if group in ("hydro", "slide") and args.deep is None:
            print(f"\nLeaving out {group}, which needs --deep.")
            continue
        print(f"\n{group}\n", flush=True)
        with tempfile.TemporaryDirectory(dir="/var/tmp") as work:  # /tmp is often in memory, and so never cold
            args.work = Path(work)
            GROUPS[group](args)


if __name__ == "__main__":
    main()
