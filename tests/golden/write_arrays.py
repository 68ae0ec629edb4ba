"""Writes version 3's packs with arrays, once: `python -m tests.golden.write_arrays NEW_FOLDER`."""

import sys
from pathlib import Path

import numpy as np

import imgpack
from imgpack.options import FORMATS
from tests.support import encoded, picture

COUNT = 3


def in_shards(number):
    return {
        "latent": (np.arange(6, dtype=np.float16) / 4 + number).reshape(2, 3),
        "scores": np.arange(3, dtype=np.float32) - number,
        "tokens": np.arange(number, dtype=np.int64),
    }


def added(number):
    return {
        "embedding": np.arange(4, dtype=np.float32) * number,
        "patches": np.full((number, 2), number, np.uint8),
        "mask": np.full((8, 12), number, np.uint8),
        "caption": [f"caption {number}"],
    }


def write(folder):
    images = [encoded(picture(number, 12, 8), quality=30) for number in range(COUNT)]
    for name in FORMATS:
        items = [{"image": images[n], "key": f"{n}.jpg", "label": n % 2, **in_shards(n)} for n in range(COUNT)]
        imgpack.pack(items, folder / name, name, classes=["even", "odd"])
    values = {name: [added(number)[name] for number in range(COUNT)] for name in added(0)}
    imgpack.edit(folder / "webdataset", add_fields=values | {"stars": [5, 3, 1]}, drop_fields="scores")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
