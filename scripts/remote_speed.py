"""Loading from S3 with a delay added to each request, against the same pack on a disk and against loose objects.

    python scripts/remote_speed.py PHOTOS

PHOTOS is an image folder of a few thousand photos. SeaweedFS's `weed` must be on PATH; it runs in a network
namespace that holds only loopback. A real store does not use the trainer's CPUs, so the server and the delaying
proxy get half of the CPUs and every contender gets the other half, unless --share-cpus is given.
Exits with 1 if a target is missed.
"""

import argparse
import io
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import imgpack
from tests.support.servers import S3, Proxy, seaweedfs

BATCH, SIZE = 64, 224
LOOSE_OBJECTS, LOOSE_PER_WORKER, MANY_WORKERS = 512, 64, 8


class CountingProxy:
    """In a process of its own, so that it does not hold the loader's interpreter lock."""

    def __init__(self, port: int, delay: float) -> None:
        context = multiprocessing.get_context("fork")
        self._pipe, theirs = context.Pipe()
        context.Process(target=self._serve, args=(theirs, port, delay), daemon=True).start()
        self.port = self._pipe.recv()

    def _serve(self, pipe: Any, port: int, delay: float) -> None:
        self._pipe.close()
        with Proxy(port, delay) as proxy:
            pipe.send(proxy.port)
            while pipe.recv():
                pipe.send(len(proxy.requests))

    def count(self) -> int:
        self._pipe.send(True)
        return self._pipe.recv()


class LooseObjects:
    """ImageFolder with its `open` swapped for one GET."""

    def __init__(self, objects: list[tuple[str, int]], options: dict[str, Any]) -> None:
        from torchvision import transforms as t

        self.objects, self.options = objects, options
        normalise = t.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
        self.transform = t.Compose([t.RandomResizedCrop(SIZE), t.RandomHorizontalFlip(), t.ToTensor(), normalise])

    def __len__(self) -> int:
        return len(self.objects)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        import s3fs
        from PIL import Image

        url, label = self.objects[index]
        data = s3fs.S3FileSystem(**self.options).cat_file(url, start=0)  # without `start`, a HEAD comes first
        return self.transform(Image.open(io.BytesIO(data)).convert("RGB")), label


def stock_loader(objects: LooseObjects, workers: int) -> Iterable[Any]:
    from torch.utils.data import DataLoader, RandomSampler

    sampler = RandomSampler(objects, num_samples=LOOSE_PER_WORKER * workers)
    return DataLoader(objects, BATCH, sampler=sampler, num_workers=workers, persistent_workers=True)


def measure(s3: S3, folder: Path, cpus: set[int], delay: float, rounds: int) -> dict[str, list[Any]]:
    """For each contender and round: images a second, this process's CPU ms per image, and requests per image."""
    proxy = CountingProxy(s3.port, delay)
    url, options, local = s3.upload(folder / "pack", "pack"), s3.options(proxy), imgpack.open(folder / "pack")
    some = local.subset(range(0, len(local), max(len(local) // LOOSE_OBJECTS, 1)))
    objects = [(s3.url(f"loose/{sample.key}"), sample.label) for sample in some]
    s3.fs.pipe({s3.url(f"loose/{sample.key}"): sample.data for sample in some}, batch_size=16)
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), cpus)

    def ours(dataset: imgpack.Dataset) -> imgpack.Loader:
        return imgpack.Loader(dataset, BATCH, imgpack.augment.training(SIZE), shuffle="block", threads=len(cpus))

    contenders = {
        f"loose objects, DataLoader, workers={workers}": stock_loader(LooseObjects(objects, options), workers)
        for workers in (len(cpus), max(MANY_WORKERS, 2 * len(cpus)))
    } | {
        "local": ours(local),
        "S3": ours(imgpack.open(url, storage_options=options)),
    }
    for loader in contenders.values():  # start workers, compile kernels and connect
        next(iter(loader))
    cached = ours(imgpack.open(url, storage_options=options, cache_dir=folder / "cache"))
    caching = {name: [one_epoch(cached, proxy.count)] for name in ("S3, filling the cache", "S3, cached")}
    results: dict[str, list[Any]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, loader in contenders.items():
            results[name].append(one_epoch(loader, proxy.count))
    return results | caching


def one_epoch(loader: Iterable[Any], count_requests: Callable[[], int]) -> tuple[float, float, float]:
    requests, cpu, started = count_requests(), time.process_time(), time.perf_counter()
    count = sum(len(labels) for _, labels in loader)
    seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
    return count / seconds, 1000 * cpu / count, (count_requests() - requests) / count


def report(results: dict[str, list[Any]]) -> bool:
    print("| Reading | Images/s, median (range) | CPU ms per image | Requests per image |\n|---|---|---|---|")
    for name, runs in results.items():
        rates, cpu, requests = zip(*runs, strict=True)
        own_cpu = "" if name.startswith("loose") else f"{statistics.median(cpu):.2f}"  # theirs is in the workers
        spread = f"{statistics.median(rates):,.0f} ({min(rates):,.0f} to {max(rates):,.0f})"
        print(f"| {name} | {spread} | {own_cpu} | {statistics.mean(requests):.2f} |")
    print()
    met = [not any(requests for _, _, requests in results["S3, cached"])]
    print(f"No request in a cached epoch: {'met' if met[0] else 'MISSED'}")
    for name, target in {"local": 0.8, **{name: 5 for name in results if name.startswith("loose")}}.items():
        ratio = statistics.median(a[0] / b[0] for a, b in zip(results["S3"], results[name], strict=True))
        met.append(ratio >= target)
        print(f"S3 against {name}: {ratio:.2f} times; target {target}: {'met' if met[-1] else 'MISSED'}")
    return all(met)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--format", default="webdataset")
    parser.add_argument("--delay", type=float, default=30, help="milliseconds added to each request")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--share-cpus", action="store_true", help="let the servers and the contenders use all CPUs")
    given = parser.parse_args()
    cpus = sorted(os.sched_getaffinity(0))
    half = 0 if given.share_cpus else len(cpus) // 2
    ours, theirs = set(cpus[half:]), set(cpus[:half] or cpus)
    with tempfile.TemporaryDirectory() as folder:
        count = imgpack.pack(given.photos, Path(folder, "pack"), given.format).count
        print(f"{count:,} images as {given.format}, {given.delay:g} ms a request.", end=" ")
        print(f"CPUs: contenders {sorted(ours)}, servers {sorted(theirs)}.\n", flush=True)
        os.sched_setaffinity(0, theirs)
        arguments = Path(folder), ours, given.delay / 1000, given.rounds
        return 0 if report(seaweedfs().run(measure, *arguments, timeout=1800)) else 1


if __name__ == "__main__":
    sys.exit(main())
