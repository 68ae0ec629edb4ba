"""Measures imgpack against its peers, interleaved, and prints docs/performance.md's tables. Run by scripts/peers."""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

import imgpack
from imgpack.bench.measuring.page_cache import evict
from imgpack.options import FORMATS


class Case(NamedTuple):
    title: str
    function: str
    options: dict[str, Any]
    reads: str = "loose"
    overlay: str = ""
    cold: bool = False


def ours(title: str, pack: str, cold: bool = False, **options: Any) -> Case:
    return Case(f"imgpack, {title}", "ours", {"pack": pack, **options}, pack, cold=cold)


def image_folders(**options: Any) -> list[Case]:
    return [
        Case("ImageFolder, Pillow", "image_folder", options),
        Case("ImageFolder, Pillow-SIMD", "image_folder", options, overlay="pillow-simd"),
        Case("ImageFolder, decode_image + v2", "image_folder", {**options, "tensors": True}),
    ]


# Each group's corpus and cases.
GROUPS = {
    "few": ("photos", [
        *image_folders(),
        Case("webdataset, Pillow-SIMD", "webdataset", {}, "sharded", "pillow-simd"),
        Case("LitData", "litdata", {}, "litdata", "litdata"),
        Case("DALI on CPU, file reader", "dali", {"reader": "file"}),
        Case("DALI on CPU, Caffe reader", "dali", {"reader": "caffe"}, "lmdb"),
        Case("TurboLoader", "turboloader", {"antialias": True}, "webdataset", "turboloader"),
        Case("FFCV, JPEG", "ffcv", {"mode": "jpg"}, "ffcv-jpg"),
        Case("tf.data, aliased", "tf_data", {"antialias": False}, "tfrecord"),
        ours("dali back end", "webdataset", backend="dali"),
        ours("loose files", "loose"),
        *(ours(name, name) for name in FORMATS),
    ]),
    "extensive": ("photos", [
        *image_folders(jitter=0.4)[::2],
        Case("DALI on CPU, file reader", "dali", {"reader": "file", "jitter": 0.4}),
        ours("webdataset", "webdataset", jitter=0.4),
    ]),
    "pixels": ("photos", [Case("FFCV, raw", "ffcv", {"mode": "raw"}, "ffcv-raw"), ours("--encode pixels", "pixels")]),
    "large": ("large", [image_folders()[0], ours("webdataset", "webdataset")]),
    "cifar10": ("cifar10", [image_folders(size=32)[0], ours("webdataset", "webdataset", size=32)]),
    "cold": ("photos", [ours("warm", "webdataset"), ours("cold", "webdataset", cold=True)]),
    "consumer": ("photos", [Case(f"process={p}", "busy_consumer", {"process": p}, "lmdb") for p in (False, True)]),
    "packing": ("photos", [
        Case("FFCV's writer" if name == "ffcv" else f"imgpack, {name}", "packing", {"format": name})
        for name in ("ffcv", "webdataset", "beton")
    ]),
}  # fmt: skip
PACKS = {"sharded": {"shard_size": "60MB"}, "pixels": {"encode": "pixels"}} | {n: {"format": n} for n in FORMATS}


def mosaics(photos: list[Path], folder: Path) -> list[Path]:
    """12-megapixel JPEGs with a real photo's detail throughout."""
    for number in range(16):
        canvas = Image.new("RGB", (4000, 3000))
        for at, path in enumerate(random.Random(number).choices(photos, k=64)):
            canvas.paste(Image.open(path).convert("RGB").resize((500, 375)), (at % 8 * 500, at // 8 * 375))
        (folder / str(number)).mkdir(parents=True, exist_ok=True)
        canvas.save(folder / str(number) / "mosaic.jpg", quality=90)
    return sorted(folder.glob("*/*"))


def make_corpus(name: str, cases: list[Case], args: argparse.Namespace) -> Path:
    corpus = args.work / name
    if not (corpus / "loose").exists():
        files = sorted((args.cifar10 if name == "cifar10" else args.photos).glob("*/*"))
        files = mosaics(files, corpus / "mosaics") if name == "large" else files
        for number in range({"photos": 4000, "large": 128, "cifar10": 20000}[name]):
            source = files[number % len(files)]
            (folder := corpus / "loose" / f"class-{source.parent.name}").mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, folder / f"{number}.jpg")
    for pack in {case.reads for case in cases} & PACKS.keys():
        if not (corpus / pack).exists():
            imgpack.pack(corpus / "loose", corpus / pack, **PACKS[pack])
    return corpus


def set_cache(folder: Path, cold: bool) -> None:
    files = [path for path in folder.rglob("*") if path.is_file()]
    if cold:
        if problem := evict(files):
            raise SystemExit(problem)
    else:
        subprocess.run(
            ["xargs", "-0", "cat"], input=b"\0".join(map(bytes, files)), stdout=subprocess.DEVNULL, check=True
        )


def start(case: Case, corpus: Path, args: argparse.Namespace) -> subprocess.Popen[str]:
    command = [sys.executable, str(Path(__file__).with_name("peer_cases.py")), case.function, str(corpus)]
    environment = os.environ | ({"PYTHONPATH": str(args.overlays / case.overlay)} if case.overlay else {})
    with (args.work / "log").open("a") as log:
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
        process = subprocess.Popen([*command, json.dumps(case.options)], env=environment, text=True, **pipes)
    ask(process, "warm-up", case, args)
    return process


def ask(process: Any, order: str, case: Case, args: argparse.Namespace) -> float:
    print(order, file=process.stdin, flush=True)
    if not (line := process.stdout.readline()):
        raise SystemExit(f"{case.title} failed:\n{(args.work / 'log').read_text()[-3000:]}")
    return float(line)


def measure(group: str, args: argparse.Namespace) -> dict[str, list[float]]:
    name, cases = GROUPS[group]
    corpus = make_corpus(name, cases, args)
    processes, rates = [start(case, corpus, args) for case in cases], {case.title: [] for case in cases}
    for _ in range(args.rounds):
        for case, process in zip(cases, processes, strict=True):
            if group != "packing":  # an idle process may have had its code paged out
                ask(process, "warm-up", case, args)
            os.sync()
            time.sleep(0.4)  # it may still be filling its queue
            set_cache(corpus / case.reads, case.cold)
            rates[case.title].append(ask(process, "pass", case, args))
    for process in processes:
        process.communicate()
    return rates


RESOURCES = """
import sys, time, psutil, torch, imgpack
dataset, me = imgpack.open(sys.argv[1]), psutil.Process()
def own(): return (me.memory_info().rss - me.memory_info().shared) / 1e6
before, started = own(), time.perf_counter()
loader = imgpack.Loader(dataset, 64, imgpack.augment.training(224, dtype=sys.argv[2]), shuffle=True)
next(iter(loader))
first = time.perf_counter() - started
peaks = [round(max(own() for _ in loader) - before) for _ in range(4)]
print(f"{sys.argv[2]}: first batch after {first:.2f} s; peak MB in four epochs {peaks}", flush=True)
while sys.argv[3:]:
    started = time.perf_counter()
    print(sum(len(labels) for _, labels in loader) / (time.perf_counter() - started), flush=True)
"""


def resources(args: argparse.Namespace) -> None:
    """Start-up, memory, and the share of time in which py-spy sees the interpreter lock held."""
    pack = make_corpus("photos", [ours("", "webdataset")], args) / "webdataset"
    set_cache(pack, False)
    subprocess.run([sys.executable, "-c", RESOURCES, pack, "float32"], check=True)
    with subprocess.Popen(
        [sys.executable, "-c", RESOURCES, pack, "uint8", "loop"], stdout=subprocess.PIPE, text=True
    ) as run:
        print(run.stdout.readline(), end="")
        seconds, rate, profile = 15, 200, args.work / "profile"
        spy = f"py-spy record --gil --nonblocking --format raw -d {seconds} -r {rate} -p {run.pid} -o".split()
        subprocess.run([*spy, profile], check=True, stdout=subprocess.DEVNULL)
        run.kill()
        speed = statistics.median(map(float, run.stdout))
    share = sum(int(line.split()[-1]) for line in profile.read_text().splitlines()) / seconds / rate
    print(
        f"interpreter lock: held {share:.1%} of the time, {speed:,.0f} images/s, {share / speed * 1e6:.1f} µs an image"
    )


def draw(rates: dict[str, list[float]], path: Path) -> None:
    from matplotlib.figure import Figure

    medians = {title: statistics.median(values) for title, values in rates.items()}
    slowest = min(medians.pop(f"imgpack, {name}") for name in FORMATS)
    titles, values = zip(
        *sorted([*medians.items(), ("imgpack, slowest of six formats", slowest)], key=lambda x: x[1]), strict=True
    )
    figure = Figure((8, 4.4), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(
        axes.barh(titles, values, color=["#1f6feb" if "imgpack" in t else "#9aa4af" for t in titles]), fmt=" {:,.0f}"
    )
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.set_xticks([])
    figure.suptitle(
        f"Images a second on {len(os.sched_getaffinity(0))} cores: ImageNet JPEGs, random resized crop to 224"
    )
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="class folders of ImageNet-like JPEGs; repeated or cut to 4,000")
    parser.add_argument("cifar10", type=Path, help="class folders of 32 x 32 JPEGs")
    parser.add_argument("--only", nargs="+", choices=[*GROUPS, "resources"], default=[*GROUPS, "resources"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--work", type=Path, help="keep the corpora (about 9 GB) here, for the next run")
    parser.add_argument("--chart", type=Path, help="draw the `few` group to this PNG")
    parser.add_argument("--overlays", type=Path, required=True)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        args.work = (args.work or Path(scratch)).resolve()
        for group in args.only:
            print(f"\n{group}\n", flush=True)
            if group == "resources":
                resources(args)
                continue
            rates, form = measure(group, args), ".1%" if group == "consumer" else ",.0f"
            for title, values in rates.items():
                print(
                    f"| {title} | {statistics.median(values):{form}} | {min(values):{form}}-{max(values):{form}} |",
                    flush=True,
                )
            if group == "few" and args.chart:
                draw(rates, args.chart)


if __name__ == "__main__":
    main()
