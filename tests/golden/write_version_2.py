"""Writes the golden files of what has fields or buckets: `python -m tests.golden.write_version_2 NEW_FOLDER`.

A folder that has been committed is never written again.
"""

import json
import os
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np

import imgpack
from imgpack import augment as A
from imgpack.cli import main
from tests.golden import observe
from tests.golden.write import FORMATS, unrooted
from tests.support import shapes

RECIPES = {
    "detection": A.detection(48, jitter=0.2, dtype="uint8"),
    "segmentation": A.segmentation(48, dtype="uint8"),
    "letterbox": A.detection(48, train=False, dtype="uint8"),
    "buckets": A.Recipe([A.AspectBuckets(48, 8, random_crop=True)], dtype="uint8"),
    "every-new-step": A.Recipe(
        [
            *(A.RandomZoomOut(side_range=(1, 2)), A.RandomIoUCrop(), A.RandomPhotometricDistort()),
            *(A.Mosaic(48, 0.8), A.RandomAffine(10, (0.1, 0.1), (0.9, 1.1), 5), A.RandomRotate90()),
            *(A.RandomShortestSize([40, 50]), A.PadToBatch(8)),
        ],
        dtype="uint8",
        mask_fill={"depth": 0},
    ),
}


def digest_of(value):
    """Positions are rounded, since the order of a matrix product's sums depends on the machine."""
    array = np.asarray(value)
    return observe.digest(repr((array.round(2) if array.dtype.kind == "f" else array).tolist()).encode())


def samples(dataset):
    fields = [{name: digest_of(value) for name, value in sample.fields.items()} for sample in dataset]
    return observe.samples(dataset) | {"fields": fields, "category_ids": dataset.category_ids}


def loader(dataset, recipe):
    fields = [name for name in dataset.fields if name != "caption" or recipe != RECIPES["every-new-step"]]
    return imgpack.Loader(dataset, 2, recipe, fields=fields, shuffle=True, seed=7, output="numpy")


def batches(loader):
    def of(batch):
        arrays = (batch.images, batch.matrices, *(each for name in sorted(batch.fields) for each in batch.fields[name]))
        return [batch.keys, digest_of(list(map(digest_of, arrays)))]

    return list(map(of, loader))


def write(folder):
    folder.mkdir()
    os.chdir(folder)
    options = shapes.write(Path("source"), 4, first=3)
    for format in FORMATS:
        imgpack.pack("source/images", f"packs/{format}", format, **options)
    shutil.rmtree("source")
    dataset = imgpack.open("packs/webdataset")

    shutil.copy("packs/tfrecord/shard-00000.tfrecord", "alone.tfrecord")
    os.utime("alone.tfrecord", ns=(observe.TIME, observe.TIME))
    main(["index", "alone.tfrecord", "--index-dir", "scratch"], standalone_mode=False)
    saved = Path(shutil.move(*Path("scratch").iterdir(), "saved-index"), "saved.json")
    saved.write_bytes(unrooted(saved.read_bytes()))
    os.rmdir("scratch")

    Path("recipes.pickle").write_bytes(pickle.dumps(RECIPES))
    joined = imgpack.open([dataset.subset([0, 1]), imgpack.open("packs/lmdb").subset([2, 3])])
    Path("joined.pickle").write_bytes(unrooted(pickle.dumps(joined, 0)))
    in_buckets = loader(dataset, RECIPES["buckets"])
    next(iter(in_buckets))
    expected = {
        "samples": samples(dataset),
        "batches": {name: batches(loader(dataset, recipe)) for name, recipe in RECIPES.items()},
        "state": in_buckets.state_dict(),
        "names": {name: observe.parameters(thing) for name, thing in observe.public_objects().items()},
        "flags": observe.command_line(),
    }
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in expected.items())
    Path("expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]).resolve())
