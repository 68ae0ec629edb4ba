"""Measures a rank's start on a billion samples: 100,000 names for one real tar of 10,000 photos, over HTTP.

It needs about 1.2 GB in a temporary folder inside WORK. Memory is as in large_index.py. Linux only.
"""

import argparse
import itertools
import json
import tempfile
import time
from pathlib import Path

import imgpack
import peer_shards
from imgpack import augment
from imgpack.tools.compiling import compile_everything
from large_index import Figures, Peak, in_processes, memory

SHARDS, IN_A_SHARD, RANKS = 100_000, 10_000, 64
BATCH_SIZE, BATCHES = 64, 250


def rank(url: str, dtype: str) -> Figures:
    peak, fetched, started = Peak(), peer_shards.fetched_bytes(), time.perf_counter()
    dataset = imgpack.open(url, stream=True, captions="txt")
    opened = time.perf_counter()
    options = {"rank": 5, "world_size": RANKS, "output": "numpy"}
    loader = imgpack.Loader(dataset, BATCH_SIZE, augment.training(224, dtype=dtype), shuffle=True, **options)
    batches = iter(loader)
    next(batches)
    figures = {"samples": len(dataset), "open, s": opened - started, "first batch, s": time.perf_counter() - started}
    figures["fetched by then, MB"] = (peer_shards.fetched_bytes() - fetched) / 1e6
    for _ in itertools.islice(batches, BATCHES):
        pass
    return figures | {"peak private MB": peak.bytes / 1e6, "resident MB": memory("Rss") / 1e6}


def measure(images: list[bytes], holder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=holder) as work:
        shard = Path(work, "real/0.tar").absolute()
        peer_shards.write_tar(shard, peer_shards.rows(images, IN_A_SHARD))
        peer_shards.write_aliases(shard, Path(work, "many"), SHARDS, IN_A_SHARD)
        with peer_shards.server(Path(work)) as url:
            for dtype in ("float32", "uint8"):
                figures = in_processes(rank, (f"{url}/many/{{000000..{SHARDS - 1:06d}}}.tar", dtype))
                rounded = json.dumps({name: round(value, 1) for name, value in figures.items()})
                print(f"Shards of {shard.stat().st_size / 1e9:.2f} GB, {dtype}: {rounded}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path, help="class folders of ImageNet-like JPEGs")
    parser.add_argument("work", type=Path)
    args = parser.parse_args()
    compile_everything()
    for short_side in (256, None):
        measure(peer_shards.jpegs(args.photos, short_side), args.work)


if __name__ == "__main__":
    main()
