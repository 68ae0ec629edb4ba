"""Writes version 3's packs of native pixels, once: `python -m tests.golden.write_native NEW_FOLDER`."""

import sys
from pathlib import Path

import numpy as np

import imgpack
from imgpack.options import FORMATS


def small(number):
    return (np.arange(6 * 8 * 5).reshape(6, 8, 5) * 100 - number).astype(np.int16)


def large():
    """Enough bytes to be read in parts, and a mask that is large enough for strips."""
    mask = (np.add.outer(np.arange(2048) // 100, np.arange(2048) // 300) % 3).astype(np.uint8)
    pixels = mask[..., None].astype(np.uint16)
    pixels[:390, :390] = np.random.default_rng(0).integers(0, 65536, (390, 390, 1))
    return pixels, mask


def write(folder):
    for name in FORMATS:
        items = [(small(number), number) for number in range(2)]
        imgpack.pack(items, folder / name, name, pixels="native", nodata=100)
    pixels, mask = large()
    imgpack.pack([{"image": pixels, "mask": mask}], folder / "large", "tfrecord", pixels="native")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
