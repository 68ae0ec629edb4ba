"""Opens a folder of slides, takes its tiles and loads some: `python scripts/benchmarks/large_slide.py FOLDER`.

It imports no torch, so that the peak of memory is imgpack's own.
"""

import itertools
import re
import sys
import time
from pathlib import Path

import imgpack


def main(folder: str) -> None:
    started = time.perf_counter()
    dataset = imgpack.open(folder)
    sides = dataset.table["width"][0], dataset.table["height"][0]
    print("A slide of {} x {}".format(*sides), f"opens in {time.perf_counter() - started:.2f} s, imports included.")
    started = time.perf_counter()
    tiles = dataset.tiles(256)
    print(f"Its {len(tiles):,} tiles are listed in {time.perf_counter() - started:.2f} s.")
    loader = imgpack.Loader(tiles, 32, imgpack.augment.training(224), shuffle=True, output="numpy")
    count = sum(len(batch.images) for batch in itertools.islice(loader, 200))
    peak = int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1000
    print(f"Loading {count:,} of them as float32 takes a peak of {peak:.0f} MB.")


if __name__ == "__main__":
    main(sys.argv[1])
