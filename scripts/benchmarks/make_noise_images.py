"""Write the noise set of "An Overview of the Data-Loader Landscape": 256 x 256 JPEGs of noise in 20 classes."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

SIDE, CLASSES = 256, 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder")
    parser.add_argument("--count", type=int, default=10_000)
    arguments = parser.parse_args()
    if arguments.folder.exists():
        parser.error(f"{arguments.folder} exists. Name a new folder.")
    rng = np.random.default_rng(0)
    for number in range(arguments.count):
        path = arguments.folder / f"class-{number % CLASSES:02d}" / f"{number:07d}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (SIDE, SIDE, 3), np.uint8)).save(path)
    print(f"Wrote {arguments.count:,} noise images")


if __name__ == "__main__":
    main()
